//! The channels file, as programs and editors write it.

use std::{fs, os::unix::fs::symlink, time::SystemTime};

use serde_json::json;

use super::teammate::*;
use crate::harness::*;

async fn lists(gateway: &Gateway, ids: &[&str]) {
    eventually_eq("the directory", ids.join(" "), async || gateway.channel_ids().await.join(" ")).await;
}

#[tokio::test]
async fn edits_in_place_renames_and_swapped_links_are_followed() {
    let stack = Stack::start(Store::Embedded, &[]).await;
    let ann = Teammate::start(&stack.any().url(), "ann", json!([listing("c1", "zoë")])).await;
    let lines = format!("\u{feff}{}\r\n\r\n{}\r\n", listing("c2", "zoë"), listing("c3", "zoë"));
    fs::write(&ann.file, Vec::from_iter(lines.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    lists(stack.any(), &["c2", "c3"]).await;
    ann.list(json!([listing("c4", "zoë")]));
    lists(stack.any(), &["c4"]).await;
    let [target, link] = ["target", "link"].map(|name| ann.file.with_file_name(name));
    fs::write(&target, listing("c5", "zoë").to_string()).unwrap();
    symlink(&target, &link).and_then(|()| fs::rename(&link, &ann.file)).unwrap();
    lists(stack.any(), &["c5"]).await;
    assert_eq!(
        stack.any().directory().await["channels"],
        json!([{ "id": "c5", "name": "zoë", "repo": "Acme/App", "host": "ann" }])
    );
}

#[tokio::test]
async fn a_config_map_that_is_mounted_late_is_followed_through_swaps_that_keep_size_and_time() {
    let (stack, root) = (Stack::start(Store::Embedded, &[]).await, tempfile::tempdir().unwrap());
    let volume = root.path().join("volume");
    let arguments = ["host", "--name", "ann", "--login", "ann", "--channels"];
    let ann = command(&stack.any().url(), &arguments).arg(volume.join("channels.json")).spawn();
    says(&ann, "No such file").await;
    fs::create_dir(&volume).and_then(|()| symlink("..data/channels.json", volume.join("channels.json"))).unwrap();
    for id in ["c1", "c2"] {
        let (file, link) = (volume.join(id).join("channels.json"), volume.join("..data_tmp"));
        fs::create_dir(volume.join(id))
            .and_then(|()| fs::write(&file, json!([listing(id, "zoë")]).to_string()))
            .unwrap();
        fs::File::open(file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        symlink(id, &link).and_then(|()| fs::rename(&link, volume.join("..data"))).unwrap();
        lists(stack.any(), &[id]).await;
    }
    fs::write(volume.join("c2/channels.json"), json!([listing("c3", "zoë")]).to_string()).unwrap();
    lists(stack.any(), &["c3"]).await;
}

#[tokio::test]
async fn a_pipe_is_refused_without_waiting_for_its_writer() {
    let (stack, folder) = (Stack::start(Store::Embedded, &[]).await, tempfile::tempdir().unwrap());
    let pipe = folder.path().join("pipe");
    Program::new("mkfifo").arg(&pipe).output().await;
    let arguments = ["host", "--once", "--name", "ann", "--login", "ann", "--channels"];
    command(&stack.any().url(), &arguments).arg(&pipe).run().await.expect_failure("no regular file");
}

#[tokio::test]
async fn a_bad_file_is_reported_with_its_line_and_only_an_empty_array_deletes_everything() {
    let stack = Stack::start(Store::Embedded, &[]).await;
    let ann = Teammate::start(&stack.any().url(), "ann", json!([listing("c1", "first")])).await;
    let faults = [
        (Some(""), "channels.json, line 1: the file is empty"),
        (Some("[\n{\"id\":\"c2\"},\n{\"id\":"), "channels.json, line 3: the JSON stops halfway"),
        (Some("{\"id\":\"c2\"}\n{\"name\":\"c3\"}"), "channels.json, line 2: a listing needs an \"id\""),
        (None, "channels.json: No such file"),
    ];
    for (content, remark) in faults {
        content.map_or_else(|| fs::remove_file(&ann.file), |content| fs::write(&ann.file, content)).unwrap();
        says(&ann.process, remark).await;
        assert_eq!(stack.any().channel_ids().await, ["c1"]);
    }
    ann.list(json!([]));
    lists(stack.any(), &[]).await;
}

#[tokio::test]
async fn a_host_that_starts_on_a_bad_file_leaves_its_published_channels_alone() {
    let stack = Stack::start(Store::Embedded, &[]).await;
    stack.any().publish("ann", json!([{ "id": "c1", "host": "ann", "repo": "acme/app" }])).await;
    let ann = Teammate::spawn(command(&stack.any().url(), &["host"]), "ann", "");
    says(&ann.process, "the file is empty").await;
    ann.prints("connected").await;
    let mut once = Teammate::spawn(command(&stack.any().url(), &["host", "--once"]), "ann", "[");
    let outcome = once.process.outcome().await;
    assert!(outcome.code == Some(1) && outcome.stderr.contains("line 1"), "{outcome:?}");
    assert_eq!(stack.any().channel_ids().await, ["c1"]);
}

#[tokio::test]
async fn a_state_of_a_newer_release_stops_the_host_before_it_publishes() {
    let (stack, state) = (Stack::start(Store::Embedded, &[]).await, tempfile::tempdir().unwrap());
    fs::write(state.path().join("ann.state"), r#"{"format":2}"#).unwrap();
    let program = command(&stack.any().url(), &["host", "--state-dir"]).arg(state.path());
    let outcome = Teammate::spawn(program, "ann", "[]").process.outcome().await;
    assert!(outcome.code == Some(1) && outcome.stderr.contains("it has format 2"), "{outcome:?}");
    assert_eq!(stack.any().directory().await["hosts"], json!([]));
}
