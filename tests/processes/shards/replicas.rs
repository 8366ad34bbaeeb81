//! Changing `replicas` on a shard that has data.

use serde_json::{Value, json};

use super::projects;
use crate::harness::*;

/// Each stream's number of copies that have caught up.
async fn copies(shard: &Shard) -> Vec<usize> {
    let count = |stream: &Value| {
        let followers = stream["cluster"]["replicas"].as_array().into_iter().flatten();
        1 + followers.filter(|follower| follower["current"] == true).count()
    };
    shard.nats.streams().await.iter().map(count).collect()
}

#[tokio::test]
async fn a_raise_reaches_every_stream_under_writes_and_a_lowering_reaches_none() {
    let mut shard = Shard::replicated("home").await;
    let one_copy = shard.table().replace("replicas = 3", "replicas = 1");
    let file = ShardFile::new(&one_copy);
    let (one, other) = tokio::join!(Gateway::start(file.flags()), Gateway::start(file.flags()));
    let mut gateways = [one, other];
    gateways[0].publish("mac", json!([{ "id": "kept" }])).await;
    let traffic = Traffic::start(&gateways, projects(3)).await;
    // The map, the directory, the heads, the segments, the reserve and three logs.
    assert_eq!(copies(&shard).await, [1; 8]);
    let had_the_directory = shard.nats.leader("lobby_directory").await;

    file.write(&shard.table());
    eventually_eq("three copies of each stream", vec![3; 8], async || copies(&shard).await).await;
    let history = traffic.finish().await;

    // The retention shows when the gateway has been through the streams. The others would put theirs back.
    gateways.iter_mut().for_each(|gateway| gateway.kill());
    let lower = ShardFile::new(&one_copy);
    gateways[0] = Gateway::start_program(Gateway::program(lower.flags()).args(["--retain-events", "9999"])).await;
    let settings = async || {
        let of = |log: &Value| json!([log["config"]["max_msgs"], log["config"]["num_replicas"]]);
        shard.nats.logs().await.iter().map(of).collect::<Vec<_>>()
    };
    eventually("the new retention", async || settings().await == vec![json!([9999, 3]); 3]).await;

    shard.nats.nodes[had_the_directory].kill();
    history.is_stored(&mut gateways[0]).await;
    eventually("the directory", async || gateways[0].request("GET", "/").send().await.status == 200).await;
    assert_eq!(gateways[0].channel_ids().await, ["kept"]);
}

#[tokio::test]
async fn a_raise_that_one_server_cannot_meet_is_logged_and_harms_no_stream() {
    let stack = Stack::sharded(vec![Shard::start("home").await], 1, &[]).await;
    let mut ann = stack.any().join("project", "ann").await;
    ann.emit_one("before").await;
    stack.file.write(&stack.shards[0].table().replace("replicas = 1", "replicas = 3"));
    eventually("a warning", async || stack.any().stderr().contains("retention and replicas")).await;
    assert!(stack.shards[0].nats.streams().await.iter().all(|stream| stream["config"]["num_replicas"] == 1));
    assert_eq!(ann.insist("after").await, 2);
}

#[tokio::test]
async fn a_raise_reaches_sleeping_logs_without_waking_them() {
    let mut shard = Shard::replicated("home").await;
    let file = ShardFile::new(&shard.table().replace("replicas = 3", "replicas = 1"));
    let mut gateway = Gateway::start_program(Gateway::program(file.flags()).args(["--sleep-after", "300ms"])).await;
    let mut written = Written::new(&gateway, "project", 3).await;
    shard.nats.has_asleep(3).await;
    let had_the_events = shard.nats.leader("lobby_segments").await;

    file.write(&shard.table());
    eventually_eq("three copies of each shared stream", vec![3; 5], async || copies(&shard).await).await;
    written.add(&gateway, 1, 10).await;
    shard.nats.has_asleep(3).await;
    shard.nats.nodes[had_the_events].kill();
    for stream in ["lobby_meta", "lobby_heads", "lobby_segments"] {
        eventually("another leader", async || shard.nats.leader(stream).await != had_the_events).await;
    }
    written.is_stored(&mut gateway).await;
}
