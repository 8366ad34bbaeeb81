//! `e0140c5` holds one team as the binary of that release stored it: in SQLite, on two shards, and in their export.
//! Never change those files; a later release gets a folder of its own.
//!
//! With `--retain-events 3`, the team published three hosts, replaced one's listings and deleted another, shared a
//! project, revoked a token and a login, and wrote [`LOGS`]. The shards began as `us` alone. Then came
//! `lobby shards add eu`, `lobby shards apply` with a pin of `github:acme-eu/` to it, and the last event of `acme/web`.

use std::{fs, ops::RangeInclusive};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::streams::restore;
use crate::{
    credentials::{ADMIN, KEY, issued_elsewhere, with_tokens},
    harness::*,
};

/// Each project, the seqs that its log still holds, and its shard.
const LOGS: [(&str, RangeInclusive<u64>, &str); 4] = [
    ("github:acme/app", 3..=5, "us"),
    ("github:acme/web", 1..=3, "eu"),
    ("github:acme/api", 3..=5, "eu"),
    (PINNED, 1..=2, "eu"),
];
/// Without its pin it would be on `us`.
const PINNED: &str = "github:acme-eu/web";

/// What differs between the two runs that wrote the samples.
struct Run {
    /// Of [`LOGS`].
    epochs: [&'static str; 4],
    /// When the events of [`PINNED`] arrived.
    received: [u64; 2],
}

const EMBEDDED: Run = Run {
    epochs: ["9245d9020095", "18382d881aa4", "afaa763b19fd", "3a4d3f3a161b"],
    received: [1798217323030, 1798217323032],
};
const SHARDED: Run = Run {
    epochs: ["21f113794f04", "cea97efef0da", "4f4c4c246a85", "3d883402d6d3"],
    received: [1798217324048, 1798217324049],
};

/// The samples keep the times at which they were written, so nothing may expire.
async fn serve(version: Version, store_flags: &[String]) -> Gateway {
    let program = Gateway::program(store_flags).args(["--retain-age", "99y"]).version(version);
    Gateway::start_program(with_tokens(program)).await
}

fn in_folder(folder: &TempDir) -> [String; 2] {
    ["--data-dir".into(), folder.path().to_str().unwrap().into()]
}

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

async fn require_the_team(gateway: &Gateway, run: Run) {
    require_the_directory(gateway).await;
    require_the_revocations(gateway).await;

    let lobby = Request::new("GET", format!("{}/api/lobby?project={PINNED}", gateway.admin_url())).bearer(ADMIN);
    assert_eq!(column(&lobby.send().await.expect(200).json()["events"], "received"), json!(run.received));
    for ((project, held, _), epoch) in LOGS.into_iter().zip(run.epochs) {
        require_the_log(gateway, project, held, epoch).await;
    }
}

async fn require_the_directory(gateway: &Gateway) {
    let directory = gateway.directory().await;
    let channels = json!([{ "id": "c1", "name": "zoë", "repo": "acme/web" }, { "id": "c2", "root": "/notes" }]);
    assert_eq!(directory["channels"], channels);
    let hosts = ["name", "login"].map(|name| column(&directory["hosts"], name));
    assert_eq!(json!(hosts), json!([["mac", "pc"], ["ann", "bob"]]));
    let shares = ["project", "person", "by"].map(|name| column(&directory["shares"], name));
    assert_eq!(json!(shares), json!([["github:acme/web"], ["bob"], ["ann"]]));
}

async fn require_the_revocations(gateway: &Gateway) {
    for (id, login, status) in [("own-1", "ann", 401), ("own-2", "cy", 401), ("own-2", "ann", 200)] {
        let token = issued_elsewhere(KEY, "HS256", json!({ "jti": id, "sub": login, "iat": 1 }));
        gateway.request("GET", "/").bearer(&token).send().await.expect(status);
    }
}

async fn require_the_log(gateway: &Gateway, project: &str, held: RangeInclusive<u64>, epoch: &str) {
    let (first, last) = (*held.start(), *held.end());
    let resume =
        async |since| gateway.open(project).await.hello(json!({ "host": "pc", "since": since, "epoch": epoch })).await;
    if first > 1 {
        assert_eq!(resume(first - 2).await.answer(), (vec![], last, true), "{project} was pruned");
    }
    let mut host = resume(first - 1).await;
    assert_eq!(host.answer(), (held.clone().collect(), last, false), "{project}");
    let events: Value = held.map(|at| json!({ "channel": "c1", "kind": "ran", "at": at, "host": "mac" })).collect();
    assert_eq!(column(&json!(host.replayed), "event"), events, "{project}");
    assert_eq!(host.emit_one("new").await, last + 1, "{project}");
}

#[tokio::test]
async fn the_releases_embedded_store_opens_whole() {
    let folder = TempDir::new().unwrap();
    let database = rusqlite::Connection::open(folder.path().join("lobby.sqlite")).unwrap();
    database.execute_batch(include_str!("e0140c5/sqlite.sql")).unwrap();
    drop(database);
    require_the_team(&serve(Version::Current, &in_folder(&folder)).await, EMBEDDED).await;
}

#[tokio::test]
async fn the_releases_export_imports_whole_into_either_store() {
    let (folder, shard) = (TempDir::new().unwrap(), Shard::start("default").await);
    let export = folder.path().join("export.jsonl");
    fs::write(&export, include_str!("e0140c5/export.jsonl")).unwrap();
    for store_flags in [&in_folder(&folder)[..], &shard.flags()] {
        lobby(["import"]).arg(&export).args(store_flags).output().await;
        require_the_team(&serve(Version::Current, store_flags).await, SHARDED).await;
    }
}

/// The release reads them too, which shows that they were put back as it left them.
#[tokio::test]
async fn the_releases_two_shards_open_whole() {
    for version in [Version::Released, Version::Current] {
        let (us, eu) = tokio::join!(Shard::start("us"), Shard::start("eu"));
        restore(&us.nats, include_str!("e0140c5/shard-us.jsonl")).await;
        restore(&eu.nats, include_str!("e0140c5/shard-eu.jsonl")).await;
        // This file has no pin and another first shard, so only the stored map can place the projects and home.
        let file = ShardFile::of([&eu, &us]);
        require_the_team(&serve(version, &file.flags()).await, SHARDED).await;
        for (project, _, shard) in LOGS {
            assert_eq!(file.shards(&["locate", project]).version(version).output().await.trim_end(), shard);
        }
    }
}
