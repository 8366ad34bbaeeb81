//! Logs sleep on every NATS that Lobby supports.

use serde_json::json;

use super::PROJECT;
use crate::harness::*;

#[tokio::test]
async fn hosts_on_two_gateways_cannot_tell_that_their_log_slept() {
    let mut stack = Stack::start(Store::Cluster, &["--sleep-after", "300ms"]).await;
    let mut hosts = [stack.any().join(PROJECT, "ann").await, stack.any().join(PROJECT, "bob").await];
    let mut log = Vec::new();
    for round in 0..4 {
        let echoes = hosts[0].emit(numbered(round * 3 + 1..=round * 3 + 3)).await;
        assert_eq!(hosts[1].events(3).await, echoes);
        log.extend(echoes);
        hosts.swap(0, 1);
        stack.shards[0].nats.has_asleep(1).await;
    }
    assert_eq!(seqs(&log), Vec::from_iter(1..=12));
    assert!(log.iter().all(|frame| frame["epoch"] == log[0]["epoch"]));

    stack.gateways[0].restart().await;
    let hello = json!({ "host": "cy", "since": 2, "epoch": log[0]["epoch"] });
    let mut cy = stack.gateways[0].open(PROJECT).await.hello(hello).await;
    assert_eq!(cy.replayed, log[2..]);
    assert_eq!(cy.emit_one("next").await, 13);
}
