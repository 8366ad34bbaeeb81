//! Each limit: what just fits passes, what is just over gets its answer, and a setting moves it.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::PROJECT;
use crate::harness::*;

on_both_stores!(
    sizes_have_their_documented_limits,
    settings_move_the_size_limits,
    a_socket_over_its_rate_is_slowed_and_loses_nothing,
    a_full_gateway_answers_503_until_a_socket_leaves,
    a_peer_that_sends_no_headers_or_no_hello_is_closed,
    tiny_listings_and_members_have_limits_that_a_refusal_names,
    an_idle_connection_outlasts_the_header_timeout_and_has_its_own,
    idle_connections_give_way_when_there_is_no_room,
);

struct Sizes {
    name: usize,
    event: usize,
    frame: usize,
    body: usize,
    depth: usize,
}

async fn sizes_have_their_documented_limits(store: Store) {
    let sizes = Sizes { name: 256, event: 64 << 10, frame: 1 << 20, body: 16 << 20, depth: 64 };
    check_sizes(Stack::start(store, &[]).await, sizes).await;
}

async fn settings_move_the_size_limits(store: Store) {
    let flags = "--max-name-chars 8 --max-event-bytes 2000 --max-frame-bytes 5000 --max-body-bytes 3000 \
                 --max-json-depth 6 --max-presence-bytes 300";
    let stack = Stack::start(store, &flags.split_whitespace().collect::<Vec<_>>()).await;
    let mut ann = stack.any().join("another", "ann").await;
    ann.present(with(person("ann"), "channels", json!(["fits", "x".repeat(300)]))).await;
    assert_eq!(ann.sees(&["ann"]).await[0]["channels"], json!(["fits"]));
    check_sizes(stack, Sizes { name: 8, event: 2000, frame: 5000, body: 3000, depth: 6 }).await;
}

/// `value` as JSON of exactly this many bytes.
fn padded(value: Value, bytes: usize) -> Value {
    let room = bytes - with(value.clone(), "pad", "").to_string().len();
    with(value, "pad", "x".repeat(room))
}

fn nested(levels: usize) -> Value {
    (0..levels).fold(Value::Null, |inner, _| json!([inner]))
}

async fn check_sizes(stack: Stack, most: Sizes) {
    let name = |characters| "ë".repeat(characters);
    let longest = json!({ "host": name(most.name), "process": name(most.name) });
    let mut host = stack.any().open(PROJECT).await.hello(longest.clone()).await;
    for field in ["host", "process"] {
        let mut socket = stack.any().open(PROJECT).await;
        socket.send(with(with(longest.clone(), "op", "hello"), field, name(most.name + 1))).await;
        assert_eq!(socket.closed().await, (1008, "names too long"));
    }

    // The frame and the event are two levels.
    let fitting = [padded(event("a"), most.event), with(event("b"), "deep", nested(most.depth - 2))];
    assert_eq!(seqs(&host.emit(fitting).await), [1, 2]);
    host.send_event(&padded(event("c"), most.event + 1)).await;
    assert_eq!(host.next("error").await["code"], "too_large");
    host.send_event(&with(event("d"), "deep", nested(most.depth - 1))).await;
    assert_eq!(host.next("error").await["code"], "invalid");

    let frame = |bytes| padded(json!({ "op": "lifecycle", "event": event("e") }), bytes);
    host.send(frame(most.frame)).await;
    assert_eq!(host.next("lifecycle").await["seq"], 3);
    host.send(frame(most.frame + 1)).await;
    assert_eq!(host.closed().await.0, 1009);

    let put = async |body: String| stack.any().request("PUT", "/hosts/mac").body(body).send().await;
    let body = |id: &str, deep| json!({ "login": "ann", "channels": [{ "id": id, "deep": nested(deep) }] }).to_string();
    let spaced = |body: String, bytes| body.clone() + &" ".repeat(bytes - body.len());
    put(spaced(body("fits", most.depth - 3), most.body)).await.expect(204);
    put(spaced(body("too-long", 0), most.body + 1)).await.expect(413);
    put(body("too-deep", most.depth - 2)).await.expect(400);
    assert_eq!(stack.any().channel_ids().await, ["fits"]);
}

async fn a_socket_over_its_rate_is_slowed_and_loses_nothing(store: Store) {
    let stack = Stack::start(store, &["--frame-burst", "20", "--frame-rate", "100"]).await;
    let (started, mut ann) = (Instant::now(), stack.any().join(PROJECT, "ann").await);
    assert_eq!(seqs(&ann.emit(numbered(1..=130)).await), Vec::from_iter(1..=130));
    assert!(started.elapsed() >= Duration::from_secs(1), "{:?}", started.elapsed());
}

async fn a_full_gateway_answers_503_until_a_socket_leaves(store: Store) {
    let stack = Stack::start(store, &["--max-sockets", "2"]).await;
    let gateway = stack.any();
    let (mut ann, bob) = (gateway.join(PROJECT, "ann").await, gateway.join("another", "bob").await);
    let third = async || Host::try_open(&gateway.port, &Host::path(PROJECT), SECRET).await;
    let refusal = third().await.err().flatten().unwrap().expect(503);
    assert!(refusal.header("retry-after").unwrap().parse::<u32>().is_ok());
    assert_eq!(ann.emit_one("undisturbed").await, 1);
    gateway.publish("mac", json!([])).await;
    drop(bob);
    eventually("room for another socket", async || third().await.is_ok()).await;
}

async fn a_peer_that_sends_no_headers_or_no_hello_is_closed(store: Store) {
    let stack = Stack::start(store, &["--header-timeout", "1s", "--hello-timeout", "1s"]).await;
    let mut greeted = stack.any().join(PROJECT, "ann").await;
    let mut only_pings = stack.any().open(PROJECT).await.keep_alive();
    let unfinished = async |sent: &[u8]| {
        let mut connection = TcpStream::connect(stack.any().port.address()).await.unwrap();
        connection.write_all(sent).await.unwrap();
        let _ = connection.read_to_end(&mut Vec::new()).await;
    };
    let closes = async { tokio::join!(only_pings.closed(), unfinished(b""), unfinished(b"GET / HTTP/1.1\r\nHo")) };
    // Under the default of ten seconds, so that it is the settings that closed them.
    assert_eq!(within(Duration::from_secs(9), "the closes", closes).await.0, (1008, "hello first"));
    assert_eq!(greeted.emit_one("still-open").await, 1);
}

async fn tiny_listings_and_members_have_limits_that_a_refusal_names(store: Store) {
    for (flags, most_listings, most_members) in
        [(&[][..], 20_000, 10_000), (&["--max-listings", "3", "--max-json-members", "9"], 3, 9)]
    {
        let stack = Stack::start(store, flags).await;
        let listings = |count| (0..count).map(|id| json!({ "id": format!("{id}") })).collect::<Value>();
        stack.any().publish("mac", listings(most_listings)).await;
        for too_many in [listings(most_listings + 1), json!(vec![0; most_listings + 1])] {
            assert!(stack.any().try_publish("mac", too_many).await.expect(413).text().contains("--max-listings"));
        }
        let wide = |members| (1..members).fold(json!({ "id": "wide" }), |it, name| with(it, &format!("{name}"), 0));
        let refusal = stack.any().try_publish("mac", json!([wide(most_members + 1)])).await.expect(400);
        assert!(refusal.text().contains("--max-json-members"), "{}", refusal.text());
        assert_eq!(stack.any().channel_ids().await.len(), most_listings);
        stack.any().publish("mac", json!([wide(most_members)])).await;

        let mut ann = stack.any().join(PROJECT, "ann").await;
        ann.present(wide(most_members + 1)).await;
        assert!(ann.next("error").await["message"].as_str().unwrap().contains("--max-json-members"));
    }
}

/// One request on a connection that is kept alive, and the status line of its answer.
async fn ask(connection: &mut TcpStream) -> String {
    let request = format!("DELETE /hosts/mac HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {SECRET}\r\n\r\n");
    connection.write_all(request.as_bytes()).await.unwrap();
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") {
        answer.push(within(PATIENCE, "an answer", connection.read_u8()).await.unwrap());
    }
    String::from_utf8_lossy(&answer[..12]).into()
}

async fn an_idle_connection_outlasts_the_header_timeout_and_has_its_own(store: Store) {
    let stack = Stack::start(store, &["--header-timeout", "500ms", "--idle-timeout", "5s"]).await;
    let address = stack.any().port.address();
    let (mut idle, mut dawdling) =
        (TcpStream::connect(address).await.unwrap(), TcpStream::connect(address).await.unwrap());
    assert_eq!([ask(&mut idle).await, ask(&mut dawdling).await], ["HTTP/1.1 204"; 2]);
    dawdling.write_all(b"GET / HT").await.unwrap();
    let _ = within(PATIENCE, "unfinished headers to time out", dawdling.read_to_end(&mut Vec::new())).await;
    assert_eq!(ask(&mut idle).await, "HTTP/1.1 204");
    assert_eq!(within(PATIENCE, "the idle connection's end", idle.read(&mut [0])).await.unwrap(), 0);
}

async fn idle_connections_give_way_when_there_is_no_room(store: Store) {
    let stack = Stack::start(store, &["--max-connections", "4", "--idle-timeout", "1h"]).await;
    let (address, mut kept) = (stack.any().port.address(), Vec::new());
    for _ in 0..6 {
        let mut connection = TcpStream::connect(address).await.unwrap();
        assert_eq!(ask(&mut connection).await, "HTTP/1.1 204");
        kept.push(connection);
    }
}
