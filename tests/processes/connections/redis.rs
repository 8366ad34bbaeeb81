use std::net::SocketAddr;

use futures_util::future::join_all;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::{gateways_with, is_turned_away, keys_of, logs, permissions::documented, share_a_lobby};
use crate::{doctor::Report, harness::*};

#[tokio::test]
async fn a_user_with_narrow_permissions_and_a_database_number_work_and_a_wrong_password_is_explained() {
    let users = "user default off\nuser lobby on >right ~lobby:* +@all -@dangerous";
    let (nats, redis) = tokio::join!(Nats::single(), Redis::with(users, &[]));
    let keys = |password| format!("nats = {:?}\nredis = 'redis://lobby:{password}@{}/3'", nats.url(), redis.port);
    share_a_lobby(&gateways_with(&keys("right")).await.1, "project").await;
    is_turned_away(&keys("wrong"), "redis", "wrongpass").await;
}

#[tokio::test]
async fn tls_checks_the_server_and_shows_a_client_certificate() {
    let (ours, theirs) = tokio::join!(Certificates::make(), Certificates::make());
    let files = ours.lines(["tls-ca-cert-file", "tls-cert-file", "tls-key-file"]).concat();
    let (nats, redis) = (Nats::single().await, Redis::with(&format!("port 0\ntls-port {{port}}\n{files}"), &[]).await);
    let urls = format!("nats = {:?}\nredis = 'rediss://{}'\n", nats.url(), redis.port);
    let [[ca, cert, key], [other_ca, ..]] =
        [&ours, &theirs].map(|it| it.lines(["redis_ca =", "redis_cert =", "redis_key ="]));

    share_a_lobby(&gateways_with(&format!("{urls}{ca}{cert}{key}")).await.1, "project").await;
    is_turned_away(&format!("{urls}{other_ca}{cert}{key}"), "redis", "certificate").await;
}

#[tokio::test]
async fn presence_follows_a_sentinels_failover() {
    let (nats, mut primary) = tokio::join!(Nats::single(), Redis::with("repl-diskless-sync-delay 0", &[]));
    let address = format!("127.0.0.1 {}", primary.port.number());
    let replica = Redis::with(&format!("replicaof {address}"), &[]).await;
    eventually("a replica", async || primary.cli(&["info", "replication"]).await.contains("state=online")).await;
    let watch = format!("sentinel monitor main {address} 1\nsentinel down-after-milliseconds main 1000");
    let sentinel = Redis::with(&format!("{watch}\nsentinel failover-timeout main 3000"), &["--sentinel"]).await;
    let url = format!("redis-sentinel://{}?sentinelServiceName=main", sentinel.port);
    let (_file, gateways) = gateways_with(&format!("nats = {:?}\nredis = {url:?}", nats.url())).await;
    let (ann, mut bob) = share_a_lobby(&gateways, "project").await;

    let knows_replica = async || sentinel.cli(&["sentinel", "replicas", "main"]).await.contains("link-status\nok");
    eventually("the sentinel to know the replica", knows_replica).await;
    primary.kill();
    ann.present(person("anna")).await;
    bob.sees(&["anna", "bob"]).await;
    assert!(replica.cli(&["role"]).await.starts_with("master"));
}

#[tokio::test]
async fn a_cluster_holds_lobbies_on_all_its_nodes() {
    let (nats, buses) = (Nats::single().await, [(); 3].map(|()| Port::claim()));
    let node =
        async |bus: &Port| Redis::with(&format!("cluster-enabled yes\ncluster-port {}", bus.number()), &[]).await;
    let nodes = join_all(buses.iter().map(node)).await;
    let [port, bus] = [&nodes[0].port, &buses[0]].map(|port| port.number().to_string());
    for (node, [first, last]) in nodes.iter().zip([["0", "5460"], ["5461", "10922"], ["10923", "16383"]]) {
        assert_eq!(node.cli(&["cluster", "addslotsrange", first, last]).await, "OK");
        assert_eq!(node.cli(&["cluster", "meet", "127.0.0.1", &port, &bus]).await, "OK");
    }
    for node in &nodes {
        eventually("a whole cluster", async || node.cli(&["cluster", "info"]).await.contains("state:ok")).await;
    }

    let keys = format!("nats = {:?}\nredis = 'redis-cluster://{}'", nats.url(), nodes[0].port);
    let (_file, gateways) = gateways_with(&keys).await;
    let _hosts = join_all((0..12).map(async |number| share_a_lobby(&gateways, &number.to_string()).await)).await;
    for node in &nodes {
        assert!(!node.presence_keys().await.is_empty());
    }
    // One node forgets, whichever holds the gateways' other keys.
    for node in &nodes {
        let held = node.presence_keys().await.len();
        node.cli(&["flushall"]).await;
        eventually_eq("the node to be refilled", held, async || node.presence_keys().await.len()).await;
    }
}

/// A name that moves, as in DNS or a Service: new connections follow it, and old ones stay where they are.
async fn moving_address(port: &Port, target: watch::Receiver<SocketAddr>) -> AbortOnDropHandle<()> {
    let listener = TcpListener::bind(port.address()).await.unwrap();
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut client, _)) = listener.accept().await {
            let target = *target.borrow();
            connections
                .spawn(async move { copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await });
        }
    }))
}

#[tokio::test]
async fn presence_follows_its_address_when_the_primary_becomes_a_replica() {
    let (nats, old, new, port) = (Nats::single().await, Redis::start().await, Redis::start().await, Port::claim());
    let target = watch::Sender::new(old.port.address());
    let _address = moving_address(&port, target.subscribe()).await;
    let (_file, gateways) = gateways_with(&keys_of(&nats.url(), &format!("redis://{port}"))).await;
    let (ann, mut bob) = share_a_lobby(&gateways, "project").await;

    assert_eq!(old.cli(&["replicaof", "127.0.0.1", &new.port.number().to_string()]).await, "OK");
    logs(&gateways[0], "READONLY").await;
    target.send_replace(new.port.address());
    ann.present(person("anna")).await;
    bob.sees(&["anna", "bob"]).await;
    assert!(!new.presence_keys().await.is_empty());
}

/// The documented user, with the rules that the page adds for one kind of server.
fn least_user(more: &str) -> String {
    format!("{} {more}\n", documented("user lobby").trim_end())
}

/// Settings for TLS alone, between servers too.
fn only_tls(certificates: &Certificates) -> String {
    let files = certificates.lines(["tls-ca-cert-file", "tls-cert-file", "tls-key-file"]).concat();
    format!("port 0\ntls-port {{port}}\ntls-auth-clients no\ntls-replication yes\ntls-cluster yes\n{files}")
}

#[tokio::test]
async fn a_clusters_nodes_may_show_a_certificate_for_the_name_in_the_address_or_for_their_own_ip() {
    let nats = Nats::single().await;
    for (names, seed) in [("DNS:localhost", "localhost"), ("IP:127.0.0.1", "127.0.0.1")] {
        let (certificates, bus) = (Certificates::naming(names).await, Port::claim());
        let cluster = format!("cluster-enabled yes\ncluster-port {}\ncluster-announce-ip 127.0.0.1", bus.number());
        let user = least_user("+cluster|slots +cluster|info +asking");
        let node = Redis::with(&format!("{}{user}{cluster}", only_tls(&certificates)), &[]).await;
        let ca = certificates.path("ca.pem");
        let cli = async |command: &[&str]| node.cli(&[&["--tls", "--cacert", &ca], command].concat()).await;
        assert_eq!(cli(&["cluster", "addslotsrange", "0", "16383"]).await, "OK");
        eventually("a whole cluster", async || cli(&["cluster", "info"]).await.contains("state:ok")).await;

        let url = format!("rediss-cluster://lobby:PASSWORD@{seed}:{}", node.port.number());
        let keys = format!("{}redis_ca = {ca:?}", keys_of(&nats.url(), &url));
        share_a_lobby(&gateways_with(&keys).await.1, seed).await;
    }
}

#[tokio::test]
async fn a_sentinels_primary_may_show_a_certificate_for_the_name_in_the_address_and_for_no_other() {
    let (nats, certificates) = tokio::join!(Nats::single(), Certificates::naming("DNS:localhost"));
    let strangers = Certificates::naming("DNS:stranger.test").await;
    let (primary, stranger) =
        (Redis::with(&only_tls(&certificates), &[]).await, Redis::with(&only_tls(&strangers), &[]).await);
    let watch = |name, redis: &Redis| format!("sentinel monitor {name} 127.0.0.1 {} 1\n", redis.port.number());
    let settings = only_tls(&certificates) + &watch("main", &primary) + &watch("other", &stranger);
    let sentinel = Redis::with(&settings, &["--sentinel"]).await;
    let both = [&certificates, &strangers].map(|it| std::fs::read_to_string(it.path("ca.pem")).unwrap()).concat();
    std::fs::write(certificates.path("both.pem"), both).unwrap();
    let keys = |name| {
        let url = format!("rediss-sentinel://localhost:{}?sentinelServiceName={name}", sentinel.port.number());
        format!("{}redis_ca = {:?}", keys_of(&nats.url(), &url), certificates.path("both.pem"))
    };

    share_a_lobby(&gateways_with(&keys("main")).await.1, "project").await;
    is_turned_away(&keys("other"), "redis", "notvalidforname").await;
}

#[tokio::test]
async fn sentinels_have_a_login_of_their_own_and_a_missing_one_is_explained() {
    let (nats, primary) =
        (Nats::single().await, Redis::with(&format!("requirepass of-data\n{}", least_user("+role")), &[]).await);
    let watch = format!("sentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main of-data", primary.port.number());
    let user = "user lobby on >a+b +sentinel|get-master-addr-by-name +sentinel|sentinels";
    let sentinel = Redis::with(&format!("requirepass of-sentinel\n{user}\n{watch}"), &["--sentinel"]).await;
    let url = format!("redis-sentinel://lobby:PASSWORD@{}?sentinelServiceName=main", sentinel.port);
    let keys = |login: &str| keys_of(&nats.url(), &format!("{url}{login}"));

    share_a_lobby(&gateways_with(&keys("&sentinelPassword=of-sentinel")).await.1, "one").await;
    share_a_lobby(&gateways_with(&keys("&sentinelUsername=lobby&sentinelPassword=a%2Bb")).await.1, "two").await;
    is_turned_away(&keys(""), "redis", "need sentinelpassword").await;
    is_turned_away(&keys("&sentinelPassword=wrong"), "redis", "need sentinelpassword").await;
}

#[tokio::test]
async fn a_replica_keeps_presence_off_its_disk_only_with_the_documented_setting() {
    for (setting, stays_off) in [("", false), ("repl-diskless-load swapdb", true)] {
        let (nats, settings) = (Nats::single().await, format!("repl-diskless-sync-delay 0\n{setting}"));
        let primary = Redis::with(&settings, &[]).await;
        let (file, gateways) = gateways_with(&keys_of(&nats.url(), &primary.url())).await;
        let _hosts = share_a_lobby(&gateways, "project").await;
        let replica = Redis::with(&format!("{settings}\nreplicaof 127.0.0.1 {}", primary.port.number()), &[]).await;
        eventually("the replica to sync", async || replica.cli(&["info"]).await.contains("link_status:up")).await;

        assert!(!replica.presence_keys().await.is_empty());
        assert_eq!([&primary, &replica].map(|it| it.folder().join("dump.rdb").exists()), [false, !stays_off]);
        let (status, words) = if stays_off { ("ok", "off the disk") } else { ("warning", "repl-diskless-load") };
        Report::of_gateway(&file.flags()).await.expect("redis.persistence", status, words);
    }
}
