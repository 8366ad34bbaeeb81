//! A server that cannot read, a leader that is cut off, and a store that is full.

use std::net::SocketAddr;

use super::*;

#[cfg(target_os = "linux")]
#[tokio::test]
async fn records_that_nats_has_no_file_left_to_read_are_not_taken_for_absent() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let mut shard = Shard::start("default").await;
    let mut gateway = gateway_with_tokens(shard.flags()).await;
    gateway.publish("mac", json!([{ "id": "a" }])).await;
    revoke(&gateway, "stolen").await;
    gateway.kill();
    // A server that ends in good order reads no message when it starts again.
    shard.nats.nodes[0].terminate();
    shard.nats.nodes[0].outcome().await;
    shard.nats.restart().await;

    let (client, pid) = (shard.nats.client().await, shard.nats.nodes[0].id());
    let get = async |stream: &str| {
        let (path, which) = (format!("$JS.API.STREAM.MSG.GET.{stream}"), r#"{"seq":1,"next_by_subj":">"}"#);
        serde_json::from_slice::<Value>(&client.request(path, which.into()).await.unwrap().payload).unwrap()
    };
    assert!(get("lobby_meta").await["message"].is_object());
    // Files that are open stay open, so each connection is made first and then held back.
    let proxies = [Proxy::held(&shard.nats.nodes[0].port).await, Proxy::held(&shard.nats.nodes[0].port).await];
    let limit = |current| {
        let limit = Rlimit { current, ..getrlimit(Resource::Nofile) };
        prlimit(Pid::from_raw(pid as i32), Resource::Nofile, limit).unwrap();
    };
    limit(Some(3));
    assert_eq!(get("lobby_directory").await["error"]["err_code"], 10037);

    let mut gateway = Gateway::spawn(with_tokens(Gateway::program(through(proxies[0].url("nats"), &shard))));
    let mut export = lobby(["export", "-"]).args(through(proxies[1].url("nats"), &shard)).spawn();
    eventually("the gateway to listen", async || gateway.probe("/healthz").await == Some(200)).await;
    let stolen = token("stolen");
    let (read, judged) = tokio::join!(gateway.request("GET", "/").send(), judge(&gateway, &stolen));
    assert!(read.text().contains("cannot read"), "{}", read.text());
    assert_eq!((read.status, judged, export.exited()), (503, 503, None));

    limit(getrlimit(Resource::Nofile).maximum);
    gateway.ready().await;
    assert_eq!((gateway.channel_ids().await, judge(&gateway, &stolen).await), (vec!["a".into()], 401));
    let exported = export.outcome().await;
    assert!(exported.stdout.contains(r#""hosts":1,"shares":0,"revocations":1"#), "{exported:?}");
}

/// Restarts the servers so that they reach one another only through proxies, by `[from][to]`.
async fn route_through_proxies(nats: &mut Nats, nowhere: &Port) -> Vec<Vec<Proxy>> {
    let mut addresses: Vec<SocketAddr> = Vec::new();
    for node in &nats.nodes {
        node.edit_settings(|text| {
            addresses
                .push(text.split("name: test, listen: \"").nth(1).unwrap().split('"').next().unwrap().parse().unwrap());
            text
        });
    }
    let mut proxies = Vec::new();
    for (from, node) in nats.nodes.iter().enumerate() {
        let own = futures_util::future::join_all(addresses.iter().map(|to| Proxy::delayed(*to, Duration::ZERO))).await;
        let others = own.iter().enumerate().filter(|(to, _)| *to != from);
        let routes = Value::from_iter(others.map(|(_, proxy)| proxy.url("nats")));
        let rest = format!("routes: {routes}, advertise: \"{nowhere}\", no_advertise: true }}\n");
        node.edit_settings(|text| text.split("routes: ").next().unwrap().to_owned() + &rest);
        proxies.push(own);
    }
    nats.restart().await;
    proxies
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_is_cut_off_serves_no_read_that_lacks_the_majoritys_write() {
    let (mut shard, nowhere) = (Shard::replicated("default").await, Port::claim());
    let routes = route_through_proxies(&mut shard.nats, &nowhere).await;
    Gateway::start(shard.flags()).await.publish("mac", json!([{ "id": "before" }])).await;
    let leader = shard.nats.leader("lobby_directory").await;
    let beside = |node: usize| Gateway::start(through(shard.nats.nodes[node % 3].url(), &shard));
    let (stranded, with_majority) = tokio::join!(beside(leader), beside(leader + 1));
    assert_eq!(stranded.channel_ids().await, ["before"]);

    let links = || (0..3).flat_map(|other| [&routes[leader][other], &routes[other][leader]]);
    links().for_each(Proxy::black_hole);
    let after = json!([{ "id": "after" }]);
    // Until the others elect a leader, the old one may answer for as long as its last write vouches for it.
    let refused = async || stranded.request("GET", "/").send().await.status == 503;
    let written = async || with_majority.try_publish("mac", after.clone()).await.status == 204;
    let read_after_write = async {
        eventually("a write to the majority", written).await;
        stranded.request("GET", "/").send().await.expect(503);
    };
    tokio::join!(read_after_write, eventually("a refusal", refused));

    links().for_each(Proxy::heal);
    eventually("a read", async || {
        let answer = stranded.request("GET", "/").send().await;
        assert!(answer.status == 503 || answer.json()["channels"] == after, "{}", answer.text());
        answer.status == 200
    })
    .await;
}

#[tokio::test]
async fn reads_of_a_replicated_directory_share_their_proofs_and_waiting_writes_nothing() {
    let stack = Stack::on(Shard::replicated("default").await, 1, &[]).await;
    let writes = async || {
        let info = stack.shards[0].nats.api("STREAM.INFO.lobby_directory", Value::Null).await;
        info["state"]["last_seq"].as_u64().unwrap()
    };
    stack.any().publish("mac", json!([{ "id": "a" }])).await;
    let first = stack.any().request("GET", "/changes").send().await.json();
    let (before, path) = (writes().await, format!("/changes?wait=2&since={}", first["cursor"].as_str().unwrap()));
    for _ in 0..2 {
        stack.any().request("GET", &path).send().await.expect(200);
    }
    assert_eq!(writes().await, before);

    let (began, mut etags) = (std::time::Instant::now(), std::collections::HashSet::new());
    for _ in 0..100 {
        etags.insert(stack.any().request("GET", "/").send().await.expect(200).header("etag").unwrap().to_owned());
    }
    let barriers = writes().await - before;
    assert!((1..=began.elapsed().as_secs() + 1).contains(&barriers), "{barriers} in {:?}", began.elapsed());
    assert_eq!(etags.len(), 1);
}

#[tokio::test]
async fn a_replicated_directory_that_takes_no_write_is_still_read_and_exported() {
    let mut stack = Stack::on(Shard::replicated("default").await, 1, &[]).await;
    stack.any().publish("mac", json!([{ "id": "a" }])).await;
    let nats = &stack.shards[0].nats;
    let mut info = nats.api("STREAM.INFO.lobby_directory", Value::Null).await;
    let full = with(with(info["config"].take(), "discard", "new"), "max_bytes", info["state"]["bytes"].take());
    assert!(nats.api("STREAM.UPDATE.lobby_directory", full).await["error"].is_null());
    stack.any().try_publish("pc", json!([{ "id": "b" }])).await.expect(507);

    stack.gateways[0].restart().await;
    assert_eq!(stack.any().channel_ids().await, ["a"]);
    let exported = lobby(["export", "-"]).args(stack.shards[0].flags()).output().await;
    assert!(exported.contains(r#""hosts":1"#), "{exported}");
}
