//! Holds the crate to its layout: imports point down only.

use std::{fs, path::Path};

/// From the bottom up.
const LAYERS: [&str; 5] = ["domain", "engines", "cluster", "store", "archive"];

fn sources(folder: &Path) -> Vec<(String, String)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: &Path| (path.display().to_string(), fs::read_to_string(path).unwrap());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![read(&path)] }).collect()
}

#[test]
fn no_layer_imports_one_above_it() {
    for (index, layer) in LAYERS.iter().enumerate() {
        for (path, text) in sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer)) {
            let words: Vec<_> = text.split(|it: char| !(it.is_alphanumeric() || "_:".contains(it))).collect();
            for above in LAYERS[index + 1..].iter().chain(&["released"]) {
                let names_it = |word: &&str| word.trim_start_matches("crate::").starts_with(&format!("{above}::"));
                assert!(!words.iter().any(names_it), "{path} imports {above}");
            }
        }
    }
}
