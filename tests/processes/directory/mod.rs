//! Teams' directories: the change feed, reading from afar and under faults, and moves between shards.

mod distance;
mod faults;
mod feed;
mod moves;
mod teams;

use std::{collections::BTreeMap, path::Path, time::Duration};

use lobby_protocol::{
    Limits,
    directory::{HostName, Publication},
};
use lobby_store::{Location, Quotas, Retention, Retry, StoreError, TeamId, directory::PublishError};
use serde_json::{Value, json};

use crate::{
    credentials::{ADMIN, KEY, issued_elsewhere, with_tokens},
    harness::*,
};

/// What the product promises for a credential's end.
const CREDENTIALS_END_WITHIN: Duration = Duration::from_secs(2);

/// A gateway's store, in the test's own process.
type Library = lobby_store::Store;

async fn serve(file: &ShardFile) -> Library {
    let file = lobby_store::cluster::ShardFile::read(Path::new(&file.path)).unwrap();
    ready(Location::Shards(file)).await
}

async fn ready(location: Location) -> Library {
    let store = Library::serve(location, Retention::default()).await.unwrap();
    eventually("the teams to be read", async || store.teams().is_ready()).await;
    store
}

async fn create(store: &Library, name: &str) -> TeamId {
    store.teams().create(name, None, Quotas::default()).await.unwrap().0.id
}

async fn try_publish(store: &Library, team: &TeamId, host: &str, channels: &Value) -> Result<(), StoreError> {
    let body = json!({ "login": "dev", "channels": channels }).to_string();
    let publication = Publication::parse(HostName::new(host).unwrap(), body.as_bytes(), 1, &Limits::default());
    match store.directory_of(team).publish(publication.unwrap(), &|_| Ok(())).await {
        Err(PublishError::Store(error)) => Err(error),
        Err(other) => panic!("{other}"),
        Ok(()) => Ok(()),
    }
}

async fn publish(store: &Library, team: &TeamId, host: &str, channels: Value) {
    Retry::within(PATIENCE).run(|| try_publish(store, team, host, &channels)).await.unwrap();
}

/// The team's listings by id.
async fn listings(store: &Library, team: &TeamId) -> BTreeMap<String, Value> {
    let directory = store.directory_of(team);
    let snapshot = Retry::within(PATIENCE).run(|| directory.read()).await.unwrap();
    let all = snapshot.hosts().iter().flat_map(|host| host.listings());
    all.map(|listing| (listing.id.into(), serde_json::from_str(listing.json).unwrap())).collect()
}

async fn share(store: &Library, team: &TeamId, person: &str) {
    let body = json!({ "project": "p", "person": person, "by": "ann", "shared": true }).to_string();
    let share = lobby_protocol::directory::Share::parse(body.as_bytes(), 1, &Limits::default()).unwrap();
    store.directory_of(team).share(&share).await.unwrap();
}

async fn gateway_with_tokens(flags: impl IntoIterator<Item = String>) -> Gateway {
    Gateway::start_program(with_tokens(Gateway::program(flags))).await
}

/// Flags for reaching `shard` at another address.
fn through(nats: String, shard: &Shard) -> [String; 6] {
    let mut flags = shard.flags();
    flags[1] = nats;
    flags
}

/// Ann's, for the host "mac" and the project `github:acme/web`.
fn token(id: &str) -> String {
    issued_elsewhere(KEY, "HS256", json!({ "jti": id }))
}

async fn revoke(gateway: &Gateway, id: &str) {
    gateway.request("POST", "/revocations").bearer(ADMIN).json(&json!({ "id": id })).send().await.expect(204);
}

/// The status of a request that needs nothing but a judgement of its credential: 404 if that passes.
async fn judge(gateway: &Gateway, credential: &str) -> u16 {
    gateway.request("GET", "/nothing").bearer(credential).send().await.status
}
