//! Hosts that come, go, stall and vanish.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::net::TcpSocket;
use tokio_tungstenite::tungstenite::Message;

use super::PROJECT;
use crate::harness::*;

/// The kernel buffers little for it, so the gateway soon notices how it reads.
async fn open_narrow(gateway: &Gateway) -> Host {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(64 << 10).unwrap();
    Host::open_on(socket, &gateway.port, PROJECT).await
}

#[tokio::test]
async fn hosts_that_join_during_churn_end_with_one_roster_and_dense_seqs() {
    const LOGINS: [&str; 6] = ["ann", "bob", "cy", "di", "ed", "flo"];
    let stack = &Stack::start(Store::Cluster, &[]).await;
    let traffic = Traffic::start(&stack.gateways, [PROJECT]).await;
    let mut hosts = join_all(LOGINS.map(async |login| {
        for visit in 0..10 {
            let visitor = stack.any().appear(PROJECT, &format!("{login}-{visit}")).await;
            let earlier_self = stack.any().appear(PROJECT, login).await;
            if visit % 2 == 0 { visitor.reset() } else { earlier_self.reset() }
        }
        stack.any().appear(PROJECT, login).await
    }))
    .await;
    // A roster that is right only in passing would not show this last change.
    hosts[0].present(person("anna")).await;
    for host in &mut hosts {
        host.sees(&[&["anna"], &LOGINS[1..]].concat()).await;
    }
    traffic.finish().await;
}

#[tokio::test]
async fn a_host_that_drops_twice_in_mid_replay_gets_each_event_once() {
    let stack = Stack::start(Store::Cluster, &[]).await;
    let events = numbered(1..=1000).into_iter().map(|event| with(event, "summary", "x".repeat(1000)));
    let (log, mut applied) = (stack.any().join(PROJECT, "writer").await.emit(events).await, Vec::new());
    for count in [300, 1, 699] {
        let mut host = open_narrow(stack.any()).await;
        host.send(json!({ "op": "hello", "host": "flaky", "since": applied.len(), "epoch": log[0]["epoch"] })).await;
        applied.extend(host.events(count).await);
        host.reset();
    }
    assert!(applied == log);
}

#[tokio::test]
async fn a_stalled_reader_is_closed_and_delays_nobody_while_a_slow_one_finishes() {
    let stack = Stack::on(Shard::start("default").await, 1, &["--stall-timeout", "2s"]).await;
    let gateway = stack.any();
    let mut stalled = open_narrow(gateway).await.hello(json!({ "host": "stalled" })).await.keep_alive();
    // Twice what Linux buffers for a socket.
    let events = numbered(1..=2000).into_iter().map(|event| with(event, "summary", "x".repeat(4200)));
    gateway.join(PROJECT, "writer").await.emit(events).await;

    let mut slow = open_narrow(gateway).await;
    slow.send(json!({ "op": "hello", "host": "slow", "since": 0 })).await;
    for start in (0..2000).step_by(20) {
        assert_eq!(seqs(&slow.events(20).await), Vec::from_iter(start + 1..=start + 20));
        // The pauses are what makes this reader slow. In all they last more than twice the stall timeout.
        tokio::time::sleep(Duration::from_millis(45)).await;
    }
    assert_eq!(slow.next("synced").await["resync"], false);
    eventually_eq("closes", 1.0, async || gateway.metric(r#"lobby_closes_total{cause="too_slow"}"#).await).await;
    // The close frame is behind all that it did not read, so it may never arrive.
    assert!(matches!(stalled.closed().await, (1013, "too slow") | (1006, "")), "{:?}", stalled.close);
    assert_eq!(slow.emit_one("still-open").await, 2001);
}

#[tokio::test]
async fn a_person_on_two_gateways_stays_when_one_socket_closes() {
    let stack = Stack::start(Store::Cluster, &[]).await;
    let mut sockets = Vec::new();
    for (gateway, process) in stack.gateways.iter().zip(["editor", "terminal"]) {
        let socket = gateway.open(PROJECT).await.hello(json!({ "host": "mac", "process": process })).await;
        socket.present(with(person("ann"), "in", process)).await;
        sockets.push(socket);
    }
    let mut bob = stack.gateways[0].join(PROJECT, "bob").await;
    bob.sees(&["ann", "ann"]).await;
    sockets.remove(0);
    assert_eq!(bob.sees(&["ann"]).await[0]["in"], "terminal");
    for gateway in &stack.gateways {
        assert_eq!(gateway.join(PROJECT, "late").await.sees(&["ann"]).await[0]["in"], "terminal");
    }
}

#[tokio::test]
async fn presence_goes_with_a_close_frame_a_fin_or_a_reset() {
    // Silence cannot be what removes them.
    let stack = Stack::start(Store::Cluster, &["--silence", "1h"]).await;
    let mut bob = stack.gateways[0].join(PROJECT, "bob").await;
    for gateway in &stack.gateways {
        for ending in ["close frame", "fin", "reset"] {
            let ann = gateway.appear(PROJECT, ending).await;
            bob.sees(&[ending]).await;
            match ending {
                "close frame" => ann.send_message(Message::Close(None)).await,
                "fin" => ann.shut_down(),
                _ => ann.reset(),
            }
            bob.sees(&[]).await;
        }
    }
}

#[tokio::test]
async fn presence_goes_when_the_network_falls_silent() {
    let stack = Stack::start(Store::Cluster, &["--silence", "2s"]).await;
    let network = Proxy::to(&stack.gateways[0].port).await;
    let ann = Host::open(&network.port, PROJECT).await.hello(json!({ "host": "mac" })).await.keep_alive();
    ann.present(person("ann")).await;
    let mut bob = stack.gateways[1].join(PROJECT, "bob").await.keep_alive();
    bob.sees(&["ann"]).await;
    network.black_hole();
    bob.sees(&[]).await;
    eventually_eq("sockets", 0.0, async || stack.gateways[0].metric("lobby_sockets").await).await;
}
