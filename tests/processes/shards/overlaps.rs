//! Shard commands that overlap, stall or die.

use std::time::Duration;

use futures_util::StreamExt;
use rustix::process::Signal;

use super::{held_by, list, status, two_shards};
use crate::harness::*;

/// What a move sends, in order, and whether to the log's source.
const STEPS: [(bool, &str); 6] = [
    (true, "$JS.API.STREAM.UPDATE.*"),
    (true, "lobby.log.*.*.end"),
    (false, "lobby.segment.>"),
    (false, "lobby.head.*"),
    (true, "lobby.head.*"),
    (true, "$JS.API.STREAM.DELETE.*"),
];

/// Starts the command, and returns when it has sent to `subject`.
async fn run_until(command: &Program, shard: &Shard, subject: &str) -> Process {
    let mut requests = shard.nats.watch(subject).await;
    let command = command.spawn();
    within(PATIENCE, subject, requests.next()).await;
    // A gateway may have sent that, before the command had even read the map.
    eventually("the command's plan", async || command.stdout().contains("logs to move")).await;
    command
}

/// `WIPE_ROUNDS` sets how often.
#[tokio::test]
async fn two_adds_that_wipe_a_moment_apart_lose_no_log() {
    let mut stack = two_shards(&[]).await;
    Written::new(stack.any(), "stale", 8).await;
    for round in 0..std::env::var("WIPE_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap()) {
        stack.file.shards(&["evacuate", "other", "--yes"]).output().await;
        stack.gateways[0].restart().await;
        let written = Written::new(&stack.gateways[0], &format!("round-{round}"), 24).await;

        let add = stack.file.shards(&["add", "other", "--wipe"]);
        let (first, second) = tokio::join!(add.run(), async {
            tokio::time::sleep(Duration::from_millis(1 + round * 15 % 48)).await;
            add.run().await
        });
        assert_eq!([first.code, second.code], [Some(0); 2], "{first:?} {second:?}");
        written.is_stored(&mut stack.gateways[0]).await;
        assert!(held_by(&stack.shards[1]).await.iter().all(|project| !project.starts_with("stale") || round == 0));
    }
}

#[tokio::test]
async fn an_add_that_stalls_while_another_terminal_adds_and_drains_harms_no_log() {
    let mut stack = Stack::sharded(vec![Shard::start("home").await], 2, &[]).await;
    list(&mut stack, Shard::start("other").await).await;
    let mut written = Written::new(stack.any(), "quiet", 8).await;
    let traffic = Traffic::start(&stack.gateways, super::projects(1)).await;
    let [add, drain] = ["add", "drain"].map(|verb| stack.file.shards(&[verb, "other"]));
    for (is_source, subject) in STEPS {
        let mut stalled = run_until(&add, &stack.shards[usize::from(!is_source)], subject).await;
        stalled.signal_if_running(Signal::STOP);
        add.output().await;
        written.add(stack.any(), 1, 10).await;
        drain.output().await;
        written.add(stack.any(), 1, 10).await;
        stalled.signal_if_running(Signal::CONT);
        let outcome = stalled.outcome().await;
        assert!(outcome.code == Some(0) || outcome.stderr.contains("changed the shard map"), "{subject}: {outcome:?}");
        assert_eq!(status(&stack.file).await["moving"], false);
        assert_eq!(held_by(&stack.shards[1]).await, [].into(), "{subject}");
    }
    let history = traffic.finish().await;
    assert_eq!(history.closes, [0; 0]);
    history.is_stored(&mut stack.gateways[0]).await;
    written.is_served_by(&stack.gateways[0]).await;
}

#[tokio::test]
async fn a_rerun_does_not_ask_to_wipe_what_the_first_run_brought() {
    let mut stack = two_shards(&[]).await;
    Written::new(stack.any(), "stale", 8).await;
    stack.file.shards(&["evacuate", "other", "--yes"]).output().await;
    stack.gateways[0].restart().await;
    let written = Written::new(&stack.gateways[0], "project", 8).await;
    let [add, drain, cancel] =
        [&["add", "other"][..], &["drain", "other"], &["cancel"]].map(|it| stack.file.shards(it));
    add.run().await.expect_failure("--wipe");

    run_until(&add.clone().arg("--wipe"), &stack.shards[0], "$JS.API.STREAM.DELETE.*").await.kill();
    add.output().await;
    drain.output().await;
    run_until(&add, &stack.shards[1], "lobby.head.*").await.kill();
    cancel.output().await;
    add.output().await;
    written.is_stored(&mut stack.gateways[0]).await;
}

#[tokio::test]
async fn after_a_killed_drain_every_project_takes_events_and_cancel_brings_all_back() {
    let mut stack = two_shards(&[]).await;
    let mut written = Written::new(stack.any(), "project", 8).await;
    let before = held_by(&stack.shards[1]).await;
    let drain = stack.file.shards(&["drain", "other"]);
    for (is_source, subject) in STEPS {
        run_until(&drain, &stack.shards[usize::from(is_source)], subject).await.kill();
        written.add(stack.any(), 1, 10).await;
        // A drain that was too quick for the kill cannot be called off.
        stack.file.shards(&["cancel"]).output().await;
        stack.file.shards(&["add", "other"]).output().await;
        assert_eq!(held_by(&stack.shards[1]).await, before, "{subject}");
    }
    written.is_stored(&mut stack.gateways[0]).await;
}
