//! Hosts that follow `GET /changes`, on gateways that have it, lack it, or differ.

use lobby_host::{Client, Config, Credential, Directory, Host, HostName};
use serde_json::{Value, json};

use super::{front::Front, teammate::*};
use crate::harness::*;

fn client(url: &str) -> Client {
    Client::new(url.parse().unwrap(), Credential::fixed(SECRET)).unwrap()
}

/// A host that has published one channel, named after it, in [`APP`].
async fn start(url: &str, name: &str) -> Host {
    let (host, _) = Host::start(client(url), Config::new(HostName::new(name).unwrap(), name), None).unwrap();
    list(&host, listing(name, "first"));
    within(PATIENCE, "the first sync", host.settled()).await;
    host
}

fn list(host: &Host, listing: Value) {
    host.set_listings([listing.to_string().parse().unwrap()]);
}

/// The wait ends long before the five minutes after which a host without the feed would see it too.
async fn sees(host: &Host, what: &str, holds: impl Fn(&Directory) -> bool) {
    eventually(what, async || holds(host.snapshot().directory())).await;
}

async fn sees_state(host: &Host, channel: &str, state: &str) {
    sees(host, state, |copy| copy.channel(channel).and_then(|it| it.text("state")).as_deref() == Some(state)).await;
}

async fn changes_without_an_event_reach_a_teammate(store: Store) {
    let stack = Stack::start(store, &["--app-url", "https://app.example.com"]).await;
    let front = Front::to(stack.any()).await;
    let (bob, gateway) = (start(&front.url("http"), "bob").await, stack.any());
    let ann = start(&gateway.url(), "ann").await;
    assert_eq!(bob.snapshot().directory().url("app").unwrap(), "https://app.example.com");

    list(&ann, with(listing("ann", "first"), "state", "dormant"));
    sees_state(&bob, "ann", "dormant").await;
    gateway.publish("eve", json!([{ "id": "e1", "repo": "acme/new" }])).await;
    eventually_eq("the new project's lobby", 2, async || bob.snapshot().lobbies().len()).await;
    for (by, shared) in [("ann", true), ("eve", true), ("ann", false)] {
        let share = json!({ "project": APP, "person": "bob", "by": by, "shared": shared });
        gateway.request("POST", "/shares").json(&share).send().await.expect(204);
        let sharers =
            |copy: &Directory| Vec::from_iter(copy.shares().iter().map(|it| it.text("by").unwrap().to_string()));
        sees(&bob, "the share", |copy| sharers(copy) == Vec::from_iter(shared.then_some(by))).await;
    }
    gateway.request("DELETE", "/hosts/eve").send().await.expect(204);
    sees(&bob, "the deletion", |copy| copy.host("eve").is_none() && copy.channel("e1").is_none()).await;

    let counts = ["GET / ", "GET /changes?wait", "PUT "].map(|start| front.times_of(start).len());
    assert_eq!(counts, [0, 1, 1], "whole reads, requests without a cursor, and publications");
}

#[tokio::test]
async fn changes_without_an_event_reach_a_teammate_on_the_embedded_store() {
    changes_without_an_event_reach_a_teammate(Store::Embedded).await;
}

#[tokio::test]
async fn changes_without_an_event_reach_a_teammate_at_another_gateway() {
    changes_without_an_event_reach_a_teammate(Store::Cluster).await;
}

#[tokio::test]
async fn a_host_mends_a_late_put_and_its_own_removal() {
    let gateway = Gateway::start([""; 0]).await;
    let _hosts = (start(&gateway.url(), "ann").await, start(&gateway.url(), "bob").await);
    let late = json!({ "login": "ann", "as_of": 1, "channels": [{ "id": "stale", "host": "ann" }] });
    gateway.request("PUT", "/hosts/ann").json(&late).send().await.expect(204);
    gateway.request("DELETE", "/hosts/bob").send().await.expect(204);
    eventually_eq("the directory", vec!["ann".to_owned(), "bob".into()], async || gateway.channel_ids().await).await;
}

#[tokio::test]
async fn a_heartbeat_is_refused_unless_the_gateway_has_the_route_and_the_host() {
    let mut gateway = Gateway::start_program(Gateway::program([""; 0]).version(Version::Released)).await;
    gateway.publish("ann", json!([listing("c1", "first")])).await;
    let url = gateway.url();
    let beat = async |name| client(&url).heartbeat(&HostName::new(name).unwrap()).await.map_err(|it| it.status());
    assert_eq!(beat("ann").await, Err(Some(404)));
    gateway.restart_as(Version::Current).await;
    assert_eq!([beat("ann").await, beat("bob").await], [Ok(()), Err(Some(404))]);
    assert_eq!(gateway.channel_ids().await, ["c1"]);
}

#[tokio::test]
async fn a_host_works_with_a_released_gateway_and_finds_the_feed_after_the_upgrade() {
    let mut gateway = Gateway::start_program(Gateway::program([""; 0]).version(Version::Released)).await;
    let (ann, bob) = (start(&gateway.url(), "ann").await, start(&gateway.url(), "bob").await);
    list(&ann, with(listing("ann", "first"), "state", "archived"));
    sees_state(&bob, "ann", "archived").await;
    gateway.restart_as(Version::Current).await;
    for state in ["running", "dormant", "running"] {
        list(&ann, with(listing("ann", "first"), "state", state));
        sees_state(&bob, "ann", state).await;
    }
}

#[tokio::test]
async fn a_host_behind_a_balancer_copes_with_old_and_new_gateways_in_turn() {
    let shard = Shard::start("default").await;
    let old = Gateway::start_program(Gateway::program(shard.flags()).version(Version::Released)).await;
    let new = Gateway::start(shard.flags()).await;
    let front = Front::balancing(&[&old, &new]).await;
    let (ann, bob) = (start(&front.url("http"), "ann").await, start(&front.url("http"), "bob").await);
    for state in ["archived", "running", "archived"] {
        list(&ann, with(listing("ann", "first"), "state", state));
        sees_state(&bob, "ann", state).await;
    }
    front.send_to(&[&new]);
    for state in ["running", "dormant"] {
        list(&ann, with(listing("ann", "first"), "state", state));
        sees_state(&bob, "ann", state).await;
    }
}

#[tokio::test]
async fn two_people_who_use_one_host_name_are_both_told() {
    let gateway = Gateway::start([""; 0]).await;
    let ann = Teammate::start(&gateway.url(), "laptop", json!([listing("c1", "hers")])).await;
    let bob = command(&gateway.url(), &["host", "--once", "--name", "laptop", "--login", "bob", "--channels"]);
    let bob = bob.arg(&ann.file).run().await;
    assert!(bob.code == Some(0) && bob.stderr.contains("laptop also uses the host name laptop"), "{bob:?}");
    says(&ann.process, "bob also uses the host name laptop").await;
}
