//! Reaching NATS and Redis as production does: seed lists, credentials, TLS, Sentinel, Cluster, and limits.

mod accounts;
mod embedded;
mod nats;
mod permissions;
mod redis;
mod rotation;

use crate::harness::*;

/// Two gateways on one shard with these keys.
async fn gateways_with(keys: &str) -> (ShardFile, Vec<Gateway>) {
    let file = shard_with(keys);
    let (one, two) = tokio::join!(Gateway::start(file.flags()), Gateway::start(file.flags()));
    (file, vec![one, two])
}

fn shard_with(keys: &str) -> ShardFile {
    ShardFile::new(&format!("[[shard]]\nname = 'only'\n{keys}"))
}

/// An event crosses between gateways only through NATS, and presence only through Redis.
async fn share_a_lobby(gateways: &[Gateway], project: &str) -> (Host, Host) {
    let (mut ann, mut bob) = (gateways[0].appear(project, "ann").await, gateways[1].appear(project, "bob").await);
    ann.insist("c").await;
    bob.events_despite_faults(1).await;
    tokio::join!(ann.sees(&["ann", "bob"]), bob.sees(&["ann", "bob"]));
    (ann, bob)
}

/// Requires that a gateway with these keys logs why `store` is out of its reach.
async fn is_turned_away(keys: &str, store: &str, cause: &str) {
    let file = shard_with(keys);
    let gateway = Gateway::spawn(Gateway::program(file.flags()));
    eventually(&format!("{cause:?} in the log"), async || gateway.stderr().to_lowercase().contains(cause)).await;
    eventually_eq("it to be alive", Some(200), async || gateway.probe("/healthz").await).await;
    assert_eq!(gateway.metrics().await.samples(&format!("lobby_shard_up{{store={store:?}}}")), [0.0]);
}

fn keys_of(nats: &str, redis: &str) -> String {
    format!("nats = {nats:?}\nredis = {redis:?}\n")
}

async fn logs(gateway: &Gateway, words: &str) {
    eventually(&format!("{words:?} in the log"), async || gateway.stderr().contains(words)).await;
}

/// Text that does not compress.
fn noise(bytes: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect()
}
