//! Listings in a file that another program writes: one JSON array, or JSON Lines.

mod debounce;
mod parse;

use std::{
    fs::{self, File, Metadata},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use lobby_protocol::text::printable;
use tokio::sync::mpsc;

use self::{
    debounce::Debouncer,
    parse::{Channels, Mistake},
};
use crate::Listing;

/// Polling sees renames, swapped symbolic links and network file systems, all of which watches can miss.
const POLL_EVERY: Duration = Duration::from_millis(100);
/// File times can be as coarse as 2 s, so a second write within that may leave no trace in them.
const COARSEST_TIME: Duration = Duration::from_millis(2500);
const MOST_BYTES: u64 = 128 << 20;

/// What is wrong with the file. Reading it again helps only once it is mended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadFile {
    #[error("cannot read {}: {cause}", printable(&.path.to_string_lossy()))]
    Unreadable { path: PathBuf, cause: String },
    #[error("{}, line {line}: {cause}", printable(&.path.to_string_lossy()))]
    Invalid { path: PathBuf, line: usize, cause: String },
}

/// The file's new listings, or what is wrong with it.
pub type Edit = Result<Vec<Listing>, BadFile>;

/// The listings that the file holds now.
pub fn read(path: &Path) -> Result<Vec<Listing>, BadFile> {
    Ok(parse_at(path, &load(path)?)?.listings)
}

/// Follows a file until it is dropped. The file need not exist yet.
#[derive(Debug)]
pub struct Edits {
    edits: mpsc::Receiver<Edit>,
    is_finishing: Arc<AtomicBool>,
}

impl Edits {
    pub fn follow(path: PathBuf) -> Self {
        let ((tell, edits), is_finishing) = (mpsc::channel(1), Arc::new(AtomicBool::new(false)));
        let following = Self { edits, is_finishing: is_finishing.clone() };
        thread::spawn(move || poll(&path, &tell, &is_finishing));
        following
    }

    /// Gives each edit once, beginning with what the file holds now. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Edit> {
        self.edits.recv().await
    }

    /// Reads the file a last time. [`Edits::next`] ends after what that finds.
    pub fn finish(&self) {
        self.is_finishing.store(true, Ordering::Release);
    }
}

fn poll(path: &Path, tell: &mpsc::Sender<Edit>, is_finishing: &AtomicBool) {
    let (mut debouncer, mut bytes, mut version, mut changed) = (Debouncer::default(), None, None, Instant::now());
    while !tell.is_closed() {
        let is_last = is_finishing.load(Ordering::Acquire);
        let fresh = fs::metadata(path).ok().map(version_of);
        if version != fresh {
            (version, changed) = (fresh, Instant::now());
        }
        if changed.elapsed() < COARSEST_TIME || debouncer.is_in_doubt() || matches!(bytes, Some(Err(_))) {
            let loaded = load(path);
            if bytes.as_ref() != Some(&loaded) || debouncer.is_in_doubt() {
                let parsed = loaded.as_ref().map_err(BadFile::clone).and_then(|bytes| parse_at(path, bytes));
                if let Some(edit) = debouncer.consider(Instant::now(), &parsed) {
                    let _ = tell.blocking_send(edit);
                }
                bytes = Some(loaded);
            }
        }
        if is_last && !debouncer.is_in_doubt() {
            break;
        }
        thread::sleep(POLL_EVERY);
    }
}

/// A copy can keep its original's size and modification time, but not these.
#[cfg(unix)]
fn version_of(file: Metadata) -> impl PartialEq {
    use std::os::unix::fs::MetadataExt;
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

#[cfg(not(unix))]
fn version_of(file: Metadata) -> impl PartialEq {
    (file.len(), file.modified().ok())
}

fn load(path: &Path) -> Result<Vec<u8>, BadFile> {
    let load = || {
        // Opening a pipe would wait for ever, and it could be read only once.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is no regular file"));
        }
        let mut bytes = Vec::new();
        if File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_BYTES {
            return Err(io::Error::other(format!("it has more than {} MiB", MOST_BYTES >> 20)));
        }
        Ok(bytes)
    };
    load().map_err(|error| BadFile::Unreadable { path: path.into(), cause: error.to_string() })
}

fn parse_at(path: &Path, bytes: &[u8]) -> Result<Channels, BadFile> {
    parse::parse(bytes).map_err(|Mistake { line, what }| BadFile::Invalid { path: path.into(), line, cause: what })
}
