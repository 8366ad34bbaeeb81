//! The policies of a managed NATS account.

use serde_json::json;

use super::{gateways_with, is_turned_away, keys_of, logs, noise, shard_with, share_a_lobby};
use crate::{doctor::Report, harness::*};

/// A server whose one account has these JetStream limits, and the URL of its user.
async fn account(servers: usize, limits: &str) -> (Nats, Redis, String) {
    let team = format!("team {{ jetstream {{ {limits} }}, users: [{{ user: lobby, password: p }}] }}");
    let settings = format!("accounts {{ {team} }}\nno_auth_user: lobby");
    let (nats, redis) = tokio::join!(Nats::start(servers, &settings, ""), Redis::start());
    let url = nats.url();
    (nats, redis, url)
}

#[tokio::test]
async fn an_account_that_requires_max_bytes_names_the_options_and_works_with_them() {
    let limits = "max_bytes_required: true, disk_max_stream_bytes: 16MB, max_file: 1GB";
    let (nats, redis, url) = account(1, limits).await;
    let keys = |options: &str| keys_of(&format!("{url}{options}"), &redis.url());
    for (options, words) in [("", "max_bytes_required"), ("?log_bytes=1MiB&shared_bytes=1GiB", "disk_max_stream_bytes")]
    {
        let file = shard_with(&keys(options));
        Report::of_gateway(&file.flags()).await.expect("nats.limits", "failed", words);
        let refusal = Gateway::spawn(Gateway::program(file.flags())).outcome().await.expect_failure(words);
        assert!(refusal.stderr.contains("shared_bytes"), "{refusal:?}");
    }

    let file = shard_with(&keys("?log_bytes=1MiB&shared_bytes=4MiB"));
    let gateway = Gateway::start(file.flags().into_iter().chain(["--sleep-after".into(), "2s".into()])).await;
    assert_eq!(gateway.join("project", "ann").await.insist("c").await, 1);
    eventually("the log to sleep", async || nats.logs().await.is_empty()).await;
    assert_eq!(gateway.resume_from("project", "bob", 0).await.answer(), (vec![1], 1, false));
    assert_eq!(gateway.join("project", "ann").await.insist("d").await, 2);
}

#[tokio::test]
async fn a_shared_stream_at_its_size_refuses_writes_and_loses_no_record() {
    for servers in [1, 3] {
        let (_nats, redis, url) = account(servers, "max_bytes_required: true").await;
        let keys = keys_of(&format!("{url}?log_bytes=1MiB&shared_bytes=1MiB"), &redis.url());
        let file = shard_with(&format!("{keys}replicas = {servers}"));
        let (mut gateway, mut stored) = (Gateway::start(file.flags()).await, Vec::new());
        for name in (10..40).map(|number| format!("host-{number}")) {
            let mut status = 503;
            let listing = json!([{ "id": name, "about": noise(100_000) }]);
            eventually("an answer", async || {
                status = gateway.try_publish(&name, listing.clone()).await.status;
                status != 503
            })
            .await;
            assert!([204, 507].contains(&status), "{status}");
            stored.extend((status == 204).then_some(name));
        }
        assert!((5..15).contains(&stored.len()), "{stored:?}");
        gateway.restart().await;
        assert_eq!(gateway.channel_ids().await, stored);
    }
}

#[tokio::test]
async fn a_short_duplicate_window_still_stores_a_resent_event_once_and_is_named() {
    let (nats, redis) = tokio::join!(Nats::start(1, "", "limits { duplicate_window: 90s }"), Redis::start());
    let (_file, gateways) = gateways_with(&keys_of(&nats.url(), &redis.url())).await;
    let (mut ann, _bob) = share_a_lobby(&gateways, "project").await;
    ann.send_event(&event("c")).await;
    ann.send_event(&with(event("c"), "at", 2)).await;
    let mut frame = ann.next("lifecycle").await;
    while frame["event"]["at"] != 2 {
        frame = ann.next("lifecycle").await;
    }
    assert_eq!(frame["seq"], 2);
    assert_eq!(nats.logs().await[0]["config"]["duplicate_window"], 90_000_000_000u64);
    logs(&gateways[0], "raise the server's duplicate_window").await;
}

#[tokio::test]
async fn a_max_payload_of_512_kb_takes_a_large_host_and_a_smaller_one_is_named() {
    let (nats, redis) = tokio::join!(Nats::start(1, "max_payload: 500000", ""), Redis::start());
    let (_file, gateways) = gateways_with(&keys_of(&nats.url(), &redis.url())).await;
    let listings: Vec<_> = (0..15).map(|id| json!({ "id": id.to_string(), "about": noise(50_000) })).collect();
    gateways[0].publish("mac", json!(listings)).await;
    assert_eq!(gateways[1].channel_ids().await.len(), 15);
    assert!(!gateways[0].stderr().contains("max_payload"));

    let small = Nats::start(1, "max_payload: 128KB", "").await;
    let gateway = Gateway::start(["--nats", &small.url(), "--redis", &redis.url()]).await;
    logs(&gateway, "raise max_payload to 512KB").await;
}

#[tokio::test]
async fn a_server_that_wants_tls_first_names_the_option_and_works_with_it() {
    let certificates = Certificates::make().await;
    let [_, cert, key] = certificates.lines(["", "cert_file:", "key_file:"]);
    let settings = format!("tls {{\n{cert}{key}handshake_first: true\n}}");
    let (nats, redis) = tokio::join!(Nats::start(1, &settings, ""), Redis::start());
    let keys = |options: &str| {
        let url = format!("tls://{}{options}", nats.nodes[0].port);
        format!("{}nats_ca = {:?}", keys_of(&url, &redis.url()), certificates.path("ca.pem"))
    };
    share_a_lobby(&gateways_with(&keys("?handshake_first=true")).await.1, "project").await;
    is_turned_away(&keys(""), "nats", "add ?handshake_first=true").await;
}

#[tokio::test]
async fn a_jetstream_behind_a_leaf_node_names_the_option_and_works_with_its_domain() {
    let (link, port, redis) = (Port::claim(), Port::claim(), Redis::start().await);
    let hub = Nats::start(1, &format!("leafnodes {{ listen: \"{link}\" }}"), "domain: hub").await;
    let leaf = ShardFile::new(&format!("listen: \"{port}\"\nleafnodes {{ remotes: [{{ url: \"nats://{link}\" }}] }}"));
    let _leaf = Program::server("nats-server").args(["--config", &leaf.path]).spawn();
    eventually("the leaf", async || hub.nodes[0].report("varz").await["leafnodes"] == 1).await;
    let keys = |options: &str| keys_of(&format!("nats://{port}{options}"), &redis.url());

    is_turned_away(&keys(""), "nats", "?domain=name").await;
    let (file, mut gateways) = gateways_with(&keys("?domain=hub")).await;
    share_a_lobby(&gateways, "project").await;
    for host in 0..40 {
        gateways[0].publish(&format!("host-{host}"), json!([{ "id": host.to_string() }])).await;
    }
    gateways[1].restart().await;
    assert_eq!(gateways[1].channel_ids().await.len(), 40);
    assert_eq!(gateways[1].resume_from("project", "eve", 0).await.answer(), (vec![1], 1, false));
    assert_eq!(hub.logs().await.len(), 1);
    assert!(Report::of_gateway(&file.flags()).await.is_ok());
}

#[tokio::test]
async fn storage_is_measured_against_the_accounts_limit_or_the_one_in_the_address() {
    let (_nats, redis, url) = account(1, "max_file: 8MB").await;
    let flags = |options: &str| ["--nats".into(), format!("{url}{options}"), "--redis".into(), redis.url()];
    let gateway = Gateway::start(flags("")).await;
    gateway.publish("mac", json!([{ "id": "c", "about": noise(800_000) }])).await;
    let limited = Gateway::start(flags("?storage_bytes=1MiB")).await;
    for (gateway, limit) in [(&gateway, 8 << 20), (&limited, 1 << 20)] {
        eventually("the use", async || gateway.metric("lobby_shard_storage_used_bytes").await > 8e5).await;
        assert_eq!(gateway.metric("lobby_shard_storage_limit_bytes").await, f64::from(limit));
    }
    logs(&limited, "give NATS more storage").await;
    assert!(!gateway.stderr().contains("give NATS more storage"));
}
