//! Starting a gateway: its secret, its folder, and data that it must not touch.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::PROJECT;
use crate::harness::*;

#[tokio::test]
async fn the_embedded_store_makes_a_private_secret_and_keeps_it() {
    let mut gateway = Gateway::start_program(lobby(["serve"])).await;
    let path = gateway.folder().join("lobby/secret");
    let secret = fs::read_to_string(&path).unwrap().trim().to_owned();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    gateway.restart().await;
    gateway.request("GET", "/").bearer(&secret).send().await.expect(200);
    gateway.request("GET", "/").send().await.expect(401);
    let said = gateway.stdout() + &gateway.stderr();
    assert!(said.contains(path.to_str().unwrap()) && !said.contains(&secret), "{said}");
}

#[tokio::test]
async fn the_secret_comes_from_a_file_or_either_variable_less_its_bom_and_newline() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("secret");
    fs::write(&file, format!("\u{feff}{SECRET}\r\n")).unwrap();
    let programs = [
        lobby(["serve", "--secret-file"]).arg(&file).env("LOBBY_SECRET", "loses"),
        lobby(["serve"]).env("LOBBY_SECRET", format!("{SECRET}\n")).env("ACE_SECRET", "loses"),
        lobby(["serve"]).env("ACE_SECRET", SECRET),
    ];
    for program in programs {
        let gateway = Gateway::start_program(program).await;
        gateway.request("GET", "/").send().await.expect(200);
        gateway.request("GET", "/").bearer("loses").send().await.expect(401);
    }
}

#[tokio::test]
async fn a_cluster_without_a_secret_refuses_to_start() {
    let shard = Shard::start("default").await;
    Gateway::spawn(lobby(["serve"]).args(shard.flags())).outcome().await.expect_failure("LOBBY_SECRET");
}

#[tokio::test]
async fn gateways_that_start_together_on_an_empty_nats_make_one_deployment() {
    for _ in 0..5 {
        let stack = Stack::on(Shard::start("default").await, 6, &[]).await;
        for (seq, gateway) in (1..).zip(&stack.gateways) {
            assert_eq!(gateway.join(PROJECT, &gateway.url()).await.emit_one("c").await, seq);
        }
    }
}

#[tokio::test]
async fn a_second_process_on_one_folder_is_refused_and_disturbs_nothing() {
    let first = Gateway::start([""; 0]).await;
    let mut ann = first.join(PROJECT, "ann").await;
    let second = Gateway::program(["--data-dir"]).arg(first.folder().join("lobby"));
    Gateway::spawn(second).outcome().await.expect_failure("another lobby is using it");
    assert_eq!(ann.emit_one("c").await, 1);
}

#[tokio::test]
async fn a_database_of_a_later_release_is_refused_and_left_as_it_is() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("lobby.sqlite");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 999).unwrap();
    let before = fs::read(&path).unwrap();
    Gateway::spawn(Gateway::program(["--data-dir"]).arg(folder.path())).outcome().await.expect_failure("upgrade lobby");
    assert!(fs::read(&path).unwrap() == before);
}

#[tokio::test]
async fn a_shard_map_of_a_later_release_is_refused() {
    let mut stack = Stack::on(Shard::start("default").await, 1, &[]).await;
    stack.gateways[0].kill();
    stack.shards[0].nats.client().await.request("lobby.meta.map", r#"{"format":999}"#.into()).await.unwrap();
    Gateway::spawn(Gateway::program(stack.shards[0].flags())).outcome().await.expect_failure("upgrade lobby");
}

#[tokio::test]
async fn a_log_or_directory_of_a_later_release_is_not_served_and_costs_no_other_log() {
    let mut stack = Stack::on(Shard::start("default").await, 1, &["--log-patience", "1s"]).await;
    stack.any().join(PROJECT, "ann").await.emit_one("c").await;
    stack.any().publish("mac", json!([])).await;
    let nats = &stack.shards[0].nats;
    for stream in nats.streams().await.into_iter().filter(|stream| stream["config"]["name"] != "lobby_meta") {
        let config = with(stream["config"].clone(), "description", r#"{"format":999}"#);
        let answer = nats.api(&format!("STREAM.UPDATE.{}", config["name"].as_str().unwrap()), config).await;
        assert_eq!(answer["error"], Value::Null);
    }
    stack.gateways[0].restart().await;

    let mut ann = stack.any().open(PROJECT).await;
    ann.send(json!({ "op": "hello", "host": "ann" })).await;
    ann.send_event(&event("d")).await;
    assert_eq!(ann.closed().await, (1013, "log unavailable"));
    assert_eq!(stack.shards[0].nats.logs().await[0]["state"]["last_seq"], 1);
    for answer in [stack.any().request("GET", "/").send().await, stack.any().try_publish("mac", json!([])).await] {
        let answer = answer.expect(500);
        assert!(answer.text().contains("upgrade lobby"), "{}", answer.text());
    }
    assert_eq!(stack.any().join("another", "ann").await.emit_one("c").await, 1);
    assert!(stack.any().stderr().contains("upgrade lobby"));
}

#[tokio::test]
async fn no_secret_or_password_reaches_a_log_an_answer_or_the_help() {
    let mut nats = Nats::start(1, "authorization { user: lobby, password: \"hush/nats\" }", "").await;
    let mut redis = Redis::with("requirepass hush/redis", &[]).await;
    let with_variables = |program: Program| {
        program
            .env("LOBBY_NATS", format!("nats://lobby:hush%2Fnats@{}", nats.nodes[0].port))
            .env("LOBBY_REDIS", format!("redis://:hush%2Fredis@{}", redis.port))
            .env("LOBBY_SECRET", "hush-secret")
            .env("RUST_LOG", "trace")
            .env("LOBBY_LOG", "trace")
    };
    let (serve, status) = (with_variables(lobby(["serve"])), with_variables(lobby(["shards", "status"])));
    let gateway = Gateway::start_program(serve.clone()).await;
    eventually_eq("both stores to be up", 2.0, async || gateway.metric("lobby_shard_up").await).await;
    let socket = Host::try_open(&gateway.port, &Host::path(PROJECT), "hush-secret").await.unwrap();
    socket.hello(json!({ "host": "ann" })).await.emit_one("c").await;
    let mut said = gateway.request("GET", "/").bearer("hush-mistyped").send().await.expect(401).text();
    said += &format!("{:?}{:?}", status.run().await, serve.arg("--help").run().await);

    nats.kill();
    redis.kill();
    eventually_eq("both stores to be down", 0.0, async || gateway.metric("lobby_shard_up").await).await;
    said += &gateway.request("GET", "/").bearer("hush-secret").send().await.expect(503).text();
    let mistyped = ["--nats", "nats://lobby:hush/nats@localhost", "--redis", "redis://:hush#@localhost"];
    said += &Gateway::spawn(Gateway::program(mistyped)).outcome().await.expect_failure("--nats").stderr;
    said += &(gateway.metrics().await.0 + &gateway.stdout() + &gateway.stderr());
    assert!(said.contains("out of reach"));
    // Libraries may trace bytes as numbers.
    for spelling in ["hush", "104, 117, 115, 104"] {
        assert_eq!(said.lines().find(|line| line.contains(spelling)), None);
    }
}
