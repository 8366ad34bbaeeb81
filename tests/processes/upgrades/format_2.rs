//! Taking a deployment of the released binary to the format in which logs sleep.

use futures_util::StreamExt;
use serde_json::Value;

use crate::harness::*;

/// The released binary ignores the variable, where it would refuse the flag.
async fn gateway(file: &ShardFile, version: Version) -> Gateway {
    Gateway::start_program(
        Gateway::program(file.flags()).env("LOBBY_LOG_PATIENCE", "10s").env("LOBBY_SLEEP_AFTER", "1s").version(version),
    )
    .await
}

/// A released gateway and one of today on the shard "home", and the shard "other" outside the ring.
async fn mixed() -> ([Shard; 2], ShardFile, [Gateway; 2]) {
    let (home, other) = tokio::join!(Shard::start("home"), Shard::start("other"));
    let file = ShardFile::of([&home]);
    let mut old = gateway(&file, Version::Released).await;
    file.append(&other.table());
    old.restart().await;
    let new = gateway(&file, Version::Current).await;
    ([home, other], file, [old, new])
}

async fn format(file: &ShardFile) -> Value {
    serde_json::from_str::<Value>(&file.shards(&["status", "--json"]).output().await).unwrap()["format"].take()
}

#[tokio::test]
async fn old_logs_are_served_by_both_versions_and_after_the_upgrade_sleep_wake_and_move() {
    let (shards, file, mut gateways) = mixed().await;
    let mut quiet = [Written::new(&gateways[0], "by-old", 6).await, Written::new(&gateways[1], "by-new", 6).await];
    let traffic = Traffic::start(&gateways, ["a", "b", "c", "d"]).await;

    file.shards(&["add", "other"]).version(Version::Released).output().await;
    assert!(!shards[1].nats.logs().await.is_empty());
    let refused = async |command: &[&str]| file.shards(command).run().await.expect_failure("earlier release");
    tokio::join!(refused(&["upgrade"]), refused(&["drain", "other"]));
    assert_eq!(format(&file).await, 1);
    assert_eq!(shards[0].nats.logs().await.len() + shards[1].nats.logs().await.len(), 16);
    quiet[0].add(&gateways[1], 2, 10).await;
    quiet[1].add(&gateways[0], 2, 10).await;
    quiet[0].is_served_by(&gateways[0]).await;
    let export = lobby(["export"]).args(file.flags()).version(Version::Released).output().await;
    assert!(export.contains(r#""logs":16"#));

    gateways[0].restart_as(Version::Current).await;
    assert!(file.shards(&["upgrade"]).output().await.contains("format 2"));
    assert_eq!(format(&file).await, 2);
    eventually_eq("awake logs", 4, async || shards[0].nats.logs().await.len() + shards[1].nats.logs().await.len())
        .await;
    quiet[0].add(&gateways[1], 2, 10).await;
    for command in [["drain", "other"], ["add", "other"], ["drain", "home"]] {
        file.shards(&command).output().await;
        traffic.advances().await;
    }
    quiet[1].add(&gateways[0], 2, 10).await;
    traffic.finish().await.is_stored(&mut gateways[0]).await;
    for logs in quiet {
        logs.is_served_by(&gateways[0]).await;
    }
}

#[tokio::test]
async fn an_old_gateway_that_was_paused_through_the_upgrade_loses_nothing() {
    let (shards, file, [mut old, mut new]) = mixed().await;
    let mut hosts = Vec::new();
    for project in ["slept", "woken", "unwritten"] {
        let mut host = old.join(project, "ann").await;
        let log = if project == "unwritten" { Vec::new() } else { host.emit(numbered(1..=3)).await };
        hosts.push((project, host, log));
    }
    old.pause();
    file.shards(&["upgrade"]).output().await;
    shards[0].nats.has_asleep(2).await;
    new.join("woken", "bob").await.emit_one("meanwhile").await;
    for (_, host, _) in &hosts {
        host.send_event(&event("late")).await;
    }
    old.resume();

    // Whatever the old gateway still echoes must be in the log. Its hosts go elsewhere once it closes them.
    futures_util::future::join_all(hosts.iter_mut().map(async |(project, host, log)| {
        while let Some(frame) = host.try_read().await {
            assert_ne!(frame["resync"], true, "{project}");
            let is_echo = frame["event"]["channel"] == "late";
            log.extend(Some(frame).filter(|frame| frame["kind"] == "lifecycle"));
            if is_echo {
                break;
            }
        }
    }))
    .await;
    new.restart().await;
    for (project, _, heard) in hosts {
        new.join(project, "ann").await.insist("late").await;
        let stored = new.resume_from(project, "cy", 0).await.replayed;
        assert!(stored.starts_with(&heard), "{project}: heard {heard:?}, stored {stored:?}");
        assert_eq!(stored.iter().filter(|frame| frame["event"]["channel"] == "late").count(), 1, "{project}");
    }
}

async fn finish_the_old_move(shard: usize, subject: &str) {
    let (shards, file, mut gateways) = mixed().await;
    let mut written = Written::none("project", 8);
    written.add(&gateways[0], 40, 10).await;
    let mut requests = shards[shard].nats.watch(subject).await;
    let mut old = file.shards(&["add", "other"]).version(Version::Released).spawn();
    within(PATIENCE, subject, requests.next()).await;
    old.kill();

    gateways[0].restart_as(Version::Current).await;
    written.is_served_by(&gateways[0]).await;
    assert!(file.shards(&["add", "other"]).output().await.contains("format 2"), "{subject}");
    written.add(&gateways[1], 1, 10).await;
    file.shards(&["drain", "other"]).output().await;
    shards[0].nats.has_asleep(8).await;
    shards[1].nats.has_asleep(0).await;
    written.is_stored(&mut gateways[0]).await;
}

#[tokio::test]
async fn a_move_that_the_old_binary_died_in_is_finished_by_the_new_one() {
    // The source is closed, the copy is under way, and the copy is opened.
    for (shard, subject) in [(0, "$JS.API.STREAM.UPDATE.*"), (1, "lobby.log.>"), (1, "$JS.API.STREAM.UPDATE.*")] {
        finish_the_old_move(shard, subject).await;
    }
}

#[tokio::test]
async fn the_old_binary_refuses_format_2_and_says_why() {
    let mut stack = Stack::on(Shard::start("default").await, 1, &[]).await;
    let written = Written::new(stack.any(), "project", 1).await;
    let refused = async |command: Program| command.version(Version::Released).run().await.expect_failure("upgrade");
    let serve = Gateway::program(stack.file.flags()).args(["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]);
    tokio::join!(
        refused(serve),
        refused(lobby(["export"]).args(stack.file.flags())),
        refused(stack.file.shards(&["apply"]))
    );
    written.is_stored(&mut stack.gateways[0]).await;
}
