//! Credentials, routes and project ids.

use ring::hmac;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::PROJECT;
use crate::harness::*;

on_both_stores!(
    every_route_checks_the_secret_before_anything_else,
    a_tailnet_admits_both_forms_of_the_secret_and_is_named_in_a_refusal,
    a_lobby_without_an_upgrade_answers_426_and_no_path_redirects,
    project_ids_are_compared_decoded_and_exactly,
    a_malformed_or_overlong_project_id_answers_400,
    the_rest_of_the_path_is_the_id_even_if_a_proxy_decoded_it,
    refusals_and_handshakes_follow_the_rfcs,
);

fn derived_for(tailnet: &str) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()), tailnet.as_bytes()))
}

async fn refusal(gateway: &Gateway, path: &str, secret: &str) -> Answer {
    Host::try_open(&gateway.port, path, secret).await.err().flatten().expect("a refusal")
}

async fn every_route_checks_the_secret_before_anything_else(store: Store) {
    let stack = Stack::start(store, &[]).await;
    stack.any().publish("mac", json!([{ "id": "kept" }])).await;
    let routes = [
        ("GET", "/"),
        ("PUT", "/hosts/mac"),
        ("PUT", "/hosts/not%20a%20name"),
        ("DELETE", "/hosts/mac"),
        ("POST", "/shares"),
        ("GET", "/lobbies/%zz"),
        ("GET", "/nowhere"),
    ];
    let wrong_secrets = ["", "wrong", &SECRET[1..], &format!("{SECRET}s"), &derived_for("example.ts.net")];
    for (method, path) in routes {
        let request = || stack.any().request(method, path).json(&json!({ "login": "eve", "channels": [] }));
        let answer = request().without("authorization").send().await.expect(401);
        assert_eq!(answer.header("ace-tailnet"), None);
        request().header("authorization", SECRET).send().await.expect(401);
        for secret in wrong_secrets {
            request().bearer(secret).send().await.expect(401);
        }
    }
    refusal(stack.any(), &Host::path(PROJECT), "wrong").await.expect(401);
    assert_eq!(stack.any().channel_ids().await, ["kept"]);
}

async fn a_tailnet_admits_both_forms_of_the_secret_and_is_named_in_a_refusal(store: Store) {
    let stack = Stack::start(store, &["--tailnet", "example.ts.net"]).await;
    for secret in [SECRET, &derived_for("example.ts.net")] {
        stack.any().request("GET", "/").bearer(secret).send().await.expect(200);
        assert!(Host::try_open(&stack.any().port, &Host::path(PROJECT), secret).await.is_ok());
    }
    let stranger = derived_for("other.ts.net");
    let answers = [
        stack.any().request("GET", "/").bearer(&stranger).send().await,
        refusal(stack.any(), &Host::path(PROJECT), &stranger).await,
    ];
    for answer in answers {
        assert_eq!(answer.expect(401).header("ace-tailnet"), Some("example.ts.net"));
    }
}

async fn a_lobby_without_an_upgrade_answers_426_and_no_path_redirects(store: Store) {
    let stack = Stack::start(store, &[]).await;
    stack.any().request("GET", &Host::path(PROJECT)).send().await.expect(426);
    for (method, path) in [("GET", "/nowhere"), ("GET", "/hosts/"), ("POST", "/shares/"), ("PATCH", "/")] {
        let status = stack.any().request(method, path).send().await.status;
        assert!((400..500).contains(&status), "{method} {path}: {status}");
    }
}

async fn project_ids_are_compared_decoded_and_exactly(store: Store) {
    let stack = Stack::start(store, &[]).await;
    let at = async |path: &str| {
        let socket = Host::try_open(&stack.any().port, &format!("/lobbies/{path}"), SECRET).await.unwrap();
        socket.hello(json!({ "host": "mac" })).await
    };
    at("github%3Aacme%2Fa%2Bb").await.emit_one("c").await;
    assert_eq!(at("github:acme%2fa+b").await.synced["seq"], 1);

    let longest = "x".repeat(1024);
    let others = ["github:acme/a b", "github:acme/A+B", "github:acme.a+b", r#"["mac","/Users/zoë/a *.> {b}"]"#];
    for project in others.into_iter().chain(["%41", "A", "\r\n", "..\\", &longest]) {
        assert_eq!(stack.any().join(project, "mac").await.emit_one("c").await, 1, "{project:?}");
    }
}

async fn a_malformed_or_overlong_project_id_answers_400(store: Store) {
    let stack = Stack::start(store, &[]).await;
    for id in ["%", "a%4", "%zz", "%ff", "%ed%a0%bd", &"x".repeat(1025), &"%41".repeat(342)] {
        refusal(stack.any(), &format!("/lobbies/{id}"), SECRET).await.expect(400);
    }
}

async fn the_rest_of_the_path_is_the_id_even_if_a_proxy_decoded_it(store: Store) {
    let stack = Stack::start(store, &[]).await;
    for (project, path) in [(PROJECT, PROJECT), ("a/b/", "a/b/"), (r#"["mac","/home/a"]"#, "[%22mac%22,%22/home/a%22]")]
    {
        stack.any().join(project, "ann").await.emit_one("c").await;
        let socket = Host::try_open(&stack.any().port, &format!("/lobbies/{path}"), SECRET).await.unwrap();
        assert_eq!(socket.hello(json!({ "host": "bob" })).await.synced["seq"], 1, "{path}");
    }
}

async fn refusals_and_handshakes_follow_the_rfcs(store: Store) {
    let stack = Stack::start(store, &[]).await;
    let refusal = stack.any().request("GET", "/").bearer("wrong").send().await.expect(401);
    assert_eq!(refusal.header("www-authenticate"), Some(r#"Bearer realm="lobby""#));
    stack.any().request("GET", "/").header("authorization", &format!("bEaReR   {SECRET}")).send().await.expect(200);

    let good = format!(
        "GET /lobbies/p HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {SECRET}\r\nconnection: keep-alive, Upgrade\r\n\
         upgrade: WebSocket\r\nsec-websocket-version: 13\r\nsec-websocket-key: AAECAwQFBgcICQoLDA0ODw==\r\n\r\n"
    );
    let changes = [
        ("", "", "101"),
        ("GET", "HEAD", "426"),
        ("HTTP/1.1", "HTTP/1.0", "426"),
        (", Upgrade", "", "426"),
        ("DA0ODw==", "", "400"),
        ("AAEC", "!!!!", "400"),
    ];
    for (from, to, status) in changes {
        let (mut stream, mut line) = (TcpStream::connect(stack.any().port.address()).await.unwrap(), [0; 12]);
        stream.write_all(good.replacen(from, to, 1).as_bytes()).await.unwrap();
        within(PATIENCE, "an answer", stream.read_exact(&mut line)).await.unwrap();
        assert_eq!(str::from_utf8(&line[9..]).unwrap(), status, "{from:?} as {to:?}");
    }
}
