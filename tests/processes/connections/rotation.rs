//! Certificates and credentials that are replaced under running gateways.

use std::fs;

use nkeys::KeyPair;
use tempfile::TempDir;

use super::{
    gateways_with, keys_of, logs,
    nats::{credentials, operator_with},
    share_a_lobby,
};
use crate::harness::*;

#[tokio::test]
async fn certificates_are_read_again_and_half_a_pair_is_not_used() {
    let (used, next) = tokio::join!(Certificates::make(), Certificates::make());
    let of_nats = format!("tls {{\n{}verify: true\n}}", used.lines(["ca_file:", "cert_file:", "key_file:"]).concat());
    let of_redis = used.lines(["port 0\ntls-port {port}\ntls-ca-cert-file", "tls-cert-file", "tls-key-file"]).concat();
    let (mut nats, mut redis) = tokio::join!(Nats::start(1, &of_nats, ""), Redis::with(&of_redis, &[]));
    let keys = keys_of(&format!("tls://{}", nats.nodes[0].port), &format!("rediss://{}", redis.port))
        + &used.lines(["nats_ca =", "nats_cert =", "nats_key ="]).concat()
        + &used.lines(["redis_ca =", "redis_cert =", "redis_key ="]).concat();
    let (_file, gateways) = gateways_with(&keys).await;
    let (ann, mut bob) = share_a_lobby(&gateways, "before").await;
    let replace = |name| fs::rename(next.path(name), used.path(name)).unwrap();

    replace("leaf.pem");
    logs(&gateways[0], "its last good content stays in use").await;
    share_a_lobby(&gateways, "between").await;
    replace("leaf.key");
    replace("ca.pem");
    tokio::join!(nats.restart(), redis.restart());
    share_a_lobby(&gateways, "after").await;
    ann.present(person("anna")).await;
    bob.sees(&["anna", "bob"]).await;
}

#[tokio::test]
async fn a_credentials_file_is_read_again_and_no_event_is_lost() {
    let (team, folder) = (KeyPair::new_account(), TempDir::new().unwrap());
    let settings = operator_with(&team);
    let (nats, redis) = tokio::join!(Nats::start(1, &settings, ""), Redis::start());
    let (path, draft) = (folder.path().join("user.creds"), folder.path().join("draft"));
    fs::write(&path, credentials(&team)).unwrap();
    let keys = format!("{}nats_credentials = {path:?}", keys_of(&nats.url(), &redis.url()));
    let (_file, gateways) = gateways_with(&keys).await;
    let traffic = Traffic::start(&gateways, ["project"]).await;

    let next = credentials(&team);
    fs::write(&draft, &next).unwrap();
    fs::rename(draft, path).unwrap();
    eventually("only the new user's connections", async || {
        let report = nats.nodes[0].report("connz?auth=1").await;
        let all = report["connections"].as_array().unwrap();
        all.len() >= 2 && all.iter().all(|it| it["jwt"].as_str().is_some_and(|jwt| next.contains(jwt)))
    })
    .await;
    traffic.finish().await;
}
