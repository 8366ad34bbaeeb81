use std::fs;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use nkeys::KeyPair;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{gateways_with, is_turned_away, share_a_lobby};
use crate::harness::*;

#[tokio::test]
async fn a_seed_list_outlives_any_one_of_its_servers() {
    let (mut shard, nobody) = (Shard::replicated("only").await, Port::claim());
    let seeds: Value = shard.nats.nodes.iter().map(NatsNode::url).chain([format!("nats://{nobody}")]).collect();
    let (_file, gateways) =
        gateways_with(&format!("nats = {seeds}\nredis = {:?}\nreplicas = 3", shard.redis.url())).await;
    let traffic = Traffic::start(&gateways, ["project"]).await;

    let mut clients = Vec::new();
    for node in &shard.nats.nodes {
        clients.push(node.report("varz").await["connections"].as_u64().unwrap());
    }
    shard.nats.nodes[clients.iter().position(|count| *count > 0).unwrap()].kill();
    traffic.finish().await;
    eventually("the directory", async || gateways[0].try_publish("mac", json!([])).await.status == 204).await;
}

#[tokio::test]
async fn a_token_in_the_url_is_sent_and_a_wrong_one_is_explained() {
    let (nats, redis) = tokio::join!(Nats::start(1, "authorization { token: right }", ""), Redis::start());
    let keys = |token| format!("nats = 'nats://{token}@{}'\nredis = {:?}", nats.nodes[0].port, redis.url());
    share_a_lobby(&gateways_with(&keys("right")).await.1, "project").await;
    is_turned_away(&keys("wrong"), "nats", "authorization").await;
}

#[tokio::test]
async fn a_gateway_says_so_when_nats_has_no_jetstream_or_too_few_servers() {
    let (shard, port) = (Shard::start("only").await, Port::claim());
    let _plain = Program::server("nats-server").args(["-a", "127.0.0.1", "-p", &port.number().to_string()]).spawn();
    is_turned_away(&format!("nats = '{port}'\nredis = {:?}", shard.redis.url()), "nats", "is jetstream on").await;

    let gateway = Gateway::spawn(Gateway::program(&shard.flags()[..4]).args(["--replicas", "3"]));
    eventually("the cause in the log", async || gateway.stderr().contains("replicas > 1 not supported")).await;
    assert_eq!(gateway.probe("/readyz").await, Some(503));
}

#[tokio::test]
async fn a_command_waits_out_an_election_and_gives_up_on_a_closed_port() {
    let (mut shard, nobody) = (Shard::replicated("only").await, Port::claim());
    shard.nats.nodes[1..].iter_mut().for_each(|node| node.kill());
    let locate = |nats: &str| lobby(["shards", "locate", "p", "--nats", nats, "--redis", &shard.redis.url()]);
    let (waiting, hopeless) = (locate(&shard.nats.nodes[0].url()), locate(&nobody.to_string()));
    let mut waiting = waiting.spawn();
    hopeless.run().await.expect_failure("Connection refused");
    shard.nats.nodes[1].restart().await;
    shard.nats.nodes[2].restart().await;
    assert_eq!(waiting.outcome().await.stdout, "default\n");
}

#[tokio::test]
async fn a_closed_port_is_named_as_the_cause() {
    let (shard, nobody) = (Shard::start("only").await, Port::claim());
    let keys = |nats: &str, redis: &str| format!("nats = {nats:?}\nredis = {redis:?}");
    is_turned_away(&keys(&format!("nats://{nobody}"), &shard.redis.url()), "nats", "connection refused").await;
    is_turned_away(&keys(&shard.nats.url(), &format!("redis://{nobody}")), "redis", "(connection refused)").await;
}

#[tokio::test]
async fn tls_checks_the_server_and_shows_a_client_certificate() {
    let (ours, theirs) = tokio::join!(Certificates::make(), Certificates::make());
    let settings = format!("tls {{\n{}verify: true\n}}", ours.lines(["ca_file:", "cert_file:", "key_file:"]).concat());
    let (nats, redis) = tokio::join!(Nats::start(1, &settings, ""), Redis::start());
    let urls = format!("nats = 'tls://{}'\nredis = {:?}\n", nats.nodes[0].port, redis.url());
    let [[ca, cert, key], [other_ca, ..]] =
        [&ours, &theirs].map(|it| it.lines(["nats_ca =", "nats_cert =", "nats_key ="]));

    share_a_lobby(&gateways_with(&format!("{urls}{ca}{cert}{key}")).await.1, "project").await;
    is_turned_away(&format!("{urls}{other_ca}{cert}{key}"), "nats", "certificate").await;
    is_turned_away(&format!("{urls}{ca}"), "nats", "certificate").await;
}

/// A NATS JWT in which `issuer` vouches for `subject`.
fn vouch(issuer: &KeyPair, subject: &KeyPair, claims: Value) -> String {
    let body = json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "nats": with(claims, "version", 2) });
    let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), body];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

fn unlimited(names: &[&str]) -> Value {
    names.iter().map(|name| (*name, -1)).collect()
}

/// The `.creds` file of a new user of `account`, who may use only the subjects that Lobby needs.
pub fn credentials(account: &KeyPair) -> String {
    let (user, mut claims) = (KeyPair::new_user(), with(unlimited(&["subs", "data", "payload"]), "type", "user"));
    claims["pub"] = json!({ "allow": ["lobby.>", "$JS.API.>"] });
    claims["sub"] = json!({ "allow": ["lobby.>", "_INBOX.>", "$JS.EVENT.ADVISORY.>"] });
    let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
    block("NATS USER JWT", vouch(account, &user, claims)) + &block("USER NKEY SEED", user.seed().unwrap())
}

/// A server's settings for one account.
pub fn operator_with(team: &KeyPair) -> String {
    let (operator, system) = (KeyPair::new_operator(), KeyPair::new_account());
    let limits = unlimited(&["subs", "data", "payload", "conn", "disk_storage", "streams"]);
    let accounts = json!({
        system.public_key(): vouch(&operator, &system, json!({ "type": "account" })),
        team.public_key(): vouch(&operator, team, json!({ "type": "account", "limits": limits })),
    });
    let trusted = vouch(&operator, &operator, json!({ "type": "operator" }));
    let system = system.public_key();
    format!("operator: {trusted:?}\nsystem_account: {system}\nresolver: MEMORY\nresolver_preload: {accounts}")
}

#[tokio::test]
async fn a_credentials_file_admits_a_user_with_narrow_permissions_and_no_stranger() {
    let team = KeyPair::new_account();
    let settings = operator_with(&team);
    let (nats, redis) = tokio::join!(Nats::start(1, &settings, ""), Redis::start());
    let folder = TempDir::new().unwrap();
    let keys = |account: &KeyPair| {
        let path = folder.path().join(account.public_key());
        fs::write(&path, credentials(account)).unwrap();
        format!("nats = {:?}\nnats_credentials = {path:?}\nredis = {:?}", nats.url(), redis.url())
    };

    let (_file, gateways) = gateways_with(&keys(&team)).await;
    share_a_lobby(&gateways, "project").await;
    gateways[0].publish("mac", json!([{ "id": "c" }])).await;
    assert_eq!(gateways[1].channel_ids().await, ["c"]);
    assert!(!nats.nodes[0].stderr().contains("Violation"));
    is_turned_away(&keys(&KeyPair::new_account()), "nats", "authorization").await;
}
