//! A dead shard costs only its own projects.

use serde_json::json;

use super::{held_by, status, two_shards};
use crate::harness::*;

const IMPATIENT: &[&str] = &["--log-patience", "3s"];

#[tokio::test]
async fn a_dead_shard_closes_only_its_own_lobbies_and_fails_no_readiness() {
    let mut stack = two_shards(IMPATIENT).await;
    let (spared, hit) = (stack.file.project_on("home").await, stack.file.project_on("other").await);
    let traffic = Traffic::start(&stack.gateways, [&spared]).await;
    let mut ann = stack.any().join(&hit, "ann").await;
    ann.emit_one("before").await;

    stack.shards[1].nats.kill();
    stack.shards[1].redis.kill();
    assert_eq!(ann.closed().await, (1013, "log unavailable"));
    for gateway in &stack.gateways {
        assert_eq!(gateway.probe("/readyz").await, Some(200));
        assert_eq!(gateway.metrics().await.samples(r#"lobby_shard_up{shard="other",store="nats"}"#), [0.0]);
        gateway.publish("mac", json!([])).await;
    }
    let shards = status(&stack.file).await["shards"].take();
    assert_eq!(json!([shards[0]["up"]["nats"], shards[1]["up"]["nats"]]), json!([true, false]));
    assert_eq!(traffic.finish().await.closes, [0; 0]);

    stack.shards[1].nats.restart().await;
    assert_eq!(stack.any().resume_from(&hit, "ann", 0).await.answer(), (vec![1], 1, false));
}

#[tokio::test]
async fn with_home_dead_the_directory_answers_503_and_other_lobbies_go_on_even_on_a_new_gateway() {
    let mut stack = two_shards(IMPATIENT).await;
    let project = stack.file.project_on("other").await;
    stack.any().publish("mac", json!([{ "id": "kept" }])).await;
    let mut ann = stack.any().appear(&project, "ann").await;
    ann.emit_one("before").await;

    stack.shards[0].nats.kill();
    stack.shards[0].redis.kill();
    stack.gateways.push(Gateway::start(stack.file.flags()).await);
    let mut bob = stack.gateways[2].resume_from(&project, "bob", 0).await;
    bob.sees(&["ann"]).await;
    assert_eq!((bob.emit_one("during").await, seqs(&ann.events(1).await)), (2, vec![2]));
    let refuses = async |gateway: &Gateway| gateway.request("GET", "/").send().await.expect(503);
    tokio::join!(refuses(&stack.gateways[0]), refuses(&stack.gateways[2]));
    stack.file.shards(&["evacuate", "home", "--yes"]).run().await.expect_failure("is home");

    stack.shards[0].nats.restart().await;
    eventually("the directory", async || stack.gateways[2].request("GET", "/").send().await.status == 200).await;
    assert_eq!(stack.gateways[2].channel_ids().await, ["kept"]);
}

#[tokio::test]
async fn an_evacuated_shards_projects_carry_on_elsewhere_and_their_hosts_resync() {
    let mut stack = two_shards(&[]).await;
    let (spared, hit) = (stack.file.project_on("home").await, stack.file.project_on("other").await);
    let traffic = Traffic::start(&stack.gateways, [&spared]).await;
    let mut ann = stack.any().join(&hit, "ann").await;
    ann.emit(numbered(1..=3)).await;

    stack.shards[1].nats.kill();
    stack.file.shards(&["evacuate", "other"]).run().await.expect_failure("--yes");
    assert_eq!(stack.file.locate(&hit).await, "other");
    let said = stack.file.shards(&["evacuate", "other", "--yes"]).output().await;
    assert!(said.contains("every log on other is given up"), "{said}");

    let start = ann.resync().await["seq"].as_u64().unwrap();
    assert_eq!(start, 1 << 32);
    for count in 1..=5 {
        assert_eq!(ann.insist(&format!("new-{count}")).await, start + count);
    }
    // It sends no epoch, and the new log has more events than its cursor.
    assert_eq!(stack.any().resume_from(&hit, "bob", 2).await.answer(), (vec![], start + 5, true));
    assert_eq!(traffic.finish().await.closes, [0; 0]);

    stack.shards[1].nats.restart().await;
    stack.file.shards(&["add", "other"]).run().await.expect_failure("--wipe");
    stack.file.shards(&["add", "other", "--wipe"]).output().await;
    assert_eq!(held_by(&stack.shards[1]).await, [hit.clone()].into());
    assert_eq!(stack.any().resume_from(&hit, "bob", start + 4).await.answer(), (vec![start + 5], start + 5, false));
}

#[tokio::test]
async fn a_move_whose_target_dies_is_ended_by_giving_the_target_up() {
    use futures_util::StreamExt;
    let mut stack = Stack::sharded(vec![Shard::start("home").await], 1, &[]).await;
    super::list(&mut stack, Shard::start("other").await).await;
    let projects = super::projects(20);
    for project in &projects {
        stack.any().join(project, "ann").await.emit(numbered(1..=20)).await;
    }
    let client = stack.shards[1].nats.client().await;
    let mut copies = client.subscribe("lobby.segment.>").await.unwrap();
    client.request("$JS.API.INFO", "".into()).await.unwrap();
    let mut command = stack.file.shards(&["add", "other"]).spawn();
    within(PATIENCE, "a copy", copies.next()).await;
    stack.shards[1].nats.kill();
    command.kill();

    stack.file.shards(&["evacuate", "other", "--yes"]).output().await;
    assert_eq!(status(&stack.file).await["moving"], false);
    for project in &projects {
        let mut host = stack.any().resume_from(project, "ann", 19).await;
        let (replayed, last, resync) = host.answer();
        assert!(replayed == [20] || resync && last == 1 << 32, "{project}: {:?}", host.answer());
        assert_eq!(host.insist("next").await, last + 1);
    }
}
