//! What an operator sees of sleeping logs.

use serde_json::{Value, json};

use super::{restart_with, sleepy};
use crate::harness::*;

async fn counts_are(stack: &Stack, awake: u64, asleep: u64) {
    let counts = |health: Value| json!([health["shards"][0]["streams"], health["shards"][0]["sleeping"]]);
    let status = stack.file.shards(&["status", "--json"]).output().await;
    assert_eq!(counts(serde_json::from_str(&status).unwrap()), json!([awake, asleep]));
    let table = stack.file.shards(&["status"]).output().await;
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!([row[2], row[4]], [awake.to_string(), asleep.to_string()], "{table}");

    let gateway = stack.any();
    eventually_eq("the console", json!([awake, asleep]), async || counts(gateway.console("shards").await)).await;
    eventually_eq("the metrics", [vec![awake as f64], vec![asleep as f64]], async || {
        let metrics = gateway.metrics().await;
        ["lobby_shard_streams", "lobby_shard_sleeping_logs"].map(|name| metrics.samples(name))
    })
    .await;
}

#[tokio::test]
async fn status_the_console_and_metrics_count_awake_and_sleeping_logs() {
    let mut stack = sleepy(&[]).await;
    Written::new(stack.any(), "project", 5).await;
    stack.shards[0].nats.has_asleep(5).await;
    restart_with(&mut stack, &[]).await;
    counts_are(&stack, 0, 5).await;

    for project in ["project-0", "new"] {
        stack.any().join(project, "ann").await.emit_one("wake").await;
    }
    counts_are(&stack, 2, 4).await;
}

#[tokio::test]
async fn logs_that_left_a_shard_are_not_counted_there() {
    let (one, other) = tokio::join!(Shard::start("a"), Shard::start("b"));
    let stack = Stack::sharded(vec![one, other], 1, &["--sleep-after", "300ms"]).await;
    Written::new(stack.any(), "project", 8).await;
    for (command, on_b) in [(["drain", "b"], false), (["add", "b"], true), (["drain", "a"], true)] {
        stack.file.shards(&command).output().await;
        eventually_eq("sleeping logs, and whether b has any", (8, on_b), async || {
            let status = stack.file.shards(&["status", "--json"]).output().await;
            let status: Value = serde_json::from_str(&status).unwrap();
            let [a, b] = [0, 1].map(|shard| status["shards"][shard]["sleeping"].as_u64().unwrap());
            (a + b, b > 0)
        })
        .await;
    }
}
