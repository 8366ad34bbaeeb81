//! `lobby export` and `lobby import`.

use std::{fs, path::PathBuf};

use futures_util::StreamExt;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{held_by, projects, two_shards};
use crate::harness::*;

/// The export of an embedded store that kept the last five of each project's eight events.
struct Export {
    folder: TempDir,
    path: PathBuf,
    logs: Vec<(String, Vec<Value>)>,
    directory: String,
}

impl Export {
    async fn make() -> Self {
        let (mut gateway, mut logs) = (Gateway::start(["--retain-events", "5"]).await, Vec::new());
        for project in projects(6) {
            let log = gateway.join(&project, "ann").await.emit(numbered(1..=8)).await;
            logs.push((project, log));
        }
        let body = "{\"login\":\"ann\",\"channels\":[{\"id\":\"\\ud83d\",\n\"n\":123456789012345678901234567890}]}";
        gateway.request("PUT", "/hosts/mac").body(body).send().await.expect(204);
        let share = json!({ "project": "p", "person": "bob", "by": "ann", "shared": true });
        gateway.request("POST", "/shares").json(&share).send().await.expect(204);
        let directory = gateway.request("GET", "/").send().await.text();
        gateway.kill();

        let folder = TempDir::new().unwrap();
        let path = folder.path().join("export.jsonl");
        lobby(["export"]).arg(&path).arg("--data-dir").arg(gateway.folder().join("lobby")).output().await;
        Self { folder, path, logs, directory }
    }

    fn import(&self, store: impl IntoIterator<Item = String>) -> Program {
        lobby(["import"]).arg(&self.path).args(store)
    }

    async fn is_served_by(&self, gateway: &Gateway) {
        assert_eq!(gateway.request("GET", "/").send().await.text(), self.directory);
        for (project, log) in &self.logs {
            let hello = json!({ "host": "bob", "since": 3, "epoch": log[0]["epoch"] });
            assert_eq!(gateway.open(project).await.hello(hello).await.replayed, log[3..]);
            assert_eq!(gateway.resume_from(project, "bob", 2).await.answer(), (vec![], 8, true));
        }
    }
}

#[tokio::test]
async fn a_team_moves_from_the_embedded_store_to_shards_and_back_with_its_cursors_valid() {
    let (export, stack) = tokio::join!(Export::make(), two_shards(&[]));
    // The second time, it finds everything there.
    for _ in 0..2 {
        export.import(stack.file.flags()).output().await;
        export.is_served_by(stack.any()).await;
    }
    assert!(!held_by(&stack.shards[0]).await.is_empty() && !held_by(&stack.shards[1]).await.is_empty());

    // A move keeps each event's time of receipt, which the second export shows.
    stack.file.shards(&["drain", "other"]).output().await;
    let (second, data) = (export.folder.path().join("second.jsonl"), export.folder.path().join("data"));
    lobby(["export"]).arg(&second).args(stack.file.flags()).output().await;
    assert_eq!(fs::read_to_string(&second).unwrap(), fs::read_to_string(&export.path).unwrap());
    lobby(["import"]).arg(&second).arg("--data-dir").arg(&data).output().await;
    let embedded = Gateway::start(["--data-dir", data.to_str().unwrap()]).await;
    export.is_served_by(&embedded).await;
    for gateway in [stack.any(), &embedded] {
        assert_eq!(gateway.join(&export.logs[0].0, "ann").await.emit_one("next").await, 9);
    }
}

#[tokio::test]
async fn an_import_that_cannot_be_whole_stores_nothing() {
    let (export, stack) = tokio::join!(Export::make(), Stack::start(Store::Cluster, &[]));
    let (whole, import) = (fs::read_to_string(&export.path).unwrap(), export.import(stack.shards[0].flags()));
    let without_line = |unwanted: usize| {
        let kept = whole.lines().enumerate().filter(|(index, _)| *index != unwanted);
        kept.map(|(_, line)| format!("{line}\n")).collect::<String>()
    };
    let damaged = [
        (without_line(whole.lines().count() - 1), "cut short"),
        (without_line(3), "line 4"),
        (whole.replacen(r#""format":1"#, r#""format":999"#, 1), "upgrade lobby"),
        (whole.replacen(r#"{"log""#, r#"{log""#, 1), "line 2: cannot be read (key must be a string at column 2)"),
        ("not an export\n".into(), "lobby export"),
    ];
    for (text, complaint) in damaged {
        fs::write(&export.path, text).unwrap();
        import.run().await.expect_failure(complaint);
    }

    fs::write(&export.path, whole).unwrap();
    let (in_the_way, _) = export.logs.last().unwrap();
    stack.any().join(in_the_way, "cy").await.emit_one("own").await;
    import.run().await.expect_failure("already has another log");
    assert_eq!(held_by(&stack.shards[0]).await, [in_the_way.clone()].into());
    assert_eq!(stack.any().directory().await, json!({ "hosts": [], "channels": [], "shares": [] }));
}

#[tokio::test]
async fn an_export_of_a_nats_that_no_gateway_has_used_is_refused_and_replaces_no_backup() {
    let (shard, folder) = (Shard::start("default").await, TempDir::new().unwrap());
    let path = folder.path().join("backup.jsonl");
    fs::write(&path, "yesterday's").unwrap();
    lobby(["export"]).arg(&path).args(shard.flags()).run().await.expect_failure("holds no deployment");
    assert_eq!((fs::read_to_string(&path).unwrap(), shard.nats.streams().await), ("yesterday's".into(), vec![]));
}

#[tokio::test]
async fn a_log_longer_and_older_than_the_default_retention_is_carried_whole() {
    let (shard, folder) = (Shard::start("default").await, TempDir::new().unwrap());
    let (path, data) = (folder.path().join("export.jsonl"), folder.path().join("data"));
    let mut gateway = Gateway::start(["--retain-events", "3000"]).await;
    gateway.join("project", "ann").await.emit(numbered(1..=2050)).await;
    gateway.kill();
    let export = lobby(["export", "--data-dir"]).arg(gateway.folder().join("lobby")).output().await;
    let mut lines: Vec<Value> = export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    lines[2]["event"]["received"] = 1000.into();
    fs::write(&path, lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();

    for store in [shard.flags().to_vec(), vec!["--data-dir".into(), data.display().to_string()]] {
        lobby(["import"]).arg(&path).args(&store).output().await;
        let events = async |flags: &[&str]| {
            lobby(["export"]).args(&store).args(flags).output().await.matches(r#"{"event":{"seq""#).count()
        };
        assert_eq!((events(&[]).await, events(&["--retain-age", "30d"]).await), (2050, 2049));
    }
}

#[tokio::test]
async fn home_gets_a_new_nats_by_export_and_import_while_the_other_shard_keeps_its_logs() {
    let (export, mut stack, new_home) = tokio::join!(Export::make(), two_shards(&[]), Shard::replicated("home"));
    export.import(stack.file.flags()).output().await;
    stack.gateways.iter_mut().for_each(|gateway| gateway.kill());
    lobby(["export"]).arg(&export.path).args(stack.file.flags()).output().await;

    stack.file.write(&(new_home.table() + &stack.shards[1].table()));
    export.import(stack.file.flags()).output().await;
    export.is_served_by(&Gateway::start(stack.file.flags()).await).await;
    assert_eq!(held_by(&new_home).await, held_by(&stack.shards[0]).await);
    assert!(new_home.nats.streams().await.iter().all(|stream| stream["config"]["num_replicas"] == 3));
}

#[tokio::test]
async fn an_export_that_a_move_overtakes_misses_no_log() {
    let mut stack = two_shards(&[]).await;
    stack.file.shards(&["drain", "other"]).output().await;
    for project in projects(40) {
        stack.any().join(&project, "ann").await.emit_one("c").await;
    }
    stack.gateways.iter_mut().for_each(|gateway| gateway.kill());
    let client = stack.shards[0].nats.client().await;
    let mut listings = client.subscribe("$JS.API.DIRECT.GET.lobby_heads").await.unwrap();
    client.request("$JS.API.INFO", "".into()).await.unwrap();

    let mut export = lobby(["export"]).args(stack.file.flags()).spawn();
    within(PATIENCE, "the export to list the logs", listings.next()).await;
    export.pause();
    stack.file.shards(&["add", "other"]).output().await;
    export.resume();
    let outcome = export.outcome().await;
    assert!(outcome.stderr.contains("40 logs with 40 events"), "{}", outcome.stderr);
}
