use std::io;

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::Report;
use crate::{harness::*, hosts::front::Front};

fn doctor(url: &str, secret: &str) -> Program {
    lobby(["doctor", "host", "--url", url]).env("LOBBY_SECRET", secret)
}

/// A proxy that passes on one request for each connection, without the header `dropped`, and answers with `date`.
async fn careless_proxy(gateway: &Gateway, dropped: &'static str, date: &'static str) -> (Port, AbortOnDropHandle<()>) {
    let (port, target) = (Port::claim(), gateway.port.address());
    let listener = TcpListener::bind(port.address()).await.unwrap();
    let relay = move |client: TcpStream| async move {
        let (mut client, mut server) = (BufReader::new(client), BufReader::new(TcpStream::connect(target).await?));
        let request = head(&mut client, &[dropped, "connection:"]).await?;
        server.write_all(format!("{request}connection: close\r\n\r\n").as_bytes()).await?;
        let answer = head(&mut server, &["date:"]).await?;
        client.write_all(format!("{answer}{date}\r\n").as_bytes()).await?;
        copy(&mut server, &mut client).await
    };
    let serving = tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            connections.spawn(relay(client));
        }
    });
    (port, AbortOnDropHandle::new(serving))
}

async fn head(stream: &mut BufReader<TcpStream>, dropped: &[&str]) -> io::Result<String> {
    let (mut head, mut line) = (String::new(), String::new());
    while stream.read_line(&mut line).await? > 2 {
        let line = std::mem::take(&mut line);
        if !dropped.iter().any(|name| line.to_lowercase().starts_with(name)) {
            head += &line;
        }
    }
    Ok(head)
}

#[tokio::test]
async fn a_sound_host_passes_and_leaves_no_trace() {
    let stack = Stack::start(Store::Cluster, &[]).await;
    let (front, before) = (Front::to(stack.any()).await, stack.any().directory().await);
    let report = Report::of(doctor(&front.url("http"), SECRET)).await;
    assert!(report.expect("clock", "ok", "").expect("lobby", "ok", "github:lobby/doctor").is_ok());
    assert_eq!(stack.any().directory().await["hosts"], before["hosts"]);
    assert!(stack.shards[0].nats.logs().await.is_empty());
}

#[tokio::test]
async fn each_mistake_on_the_way_gets_its_remedy() {
    let (gateway, nobody, certificates) = (Gateway::start([""; 0]).await, Port::claim(), Certificates::make().await);
    let (front, secure) = (Front::to(&gateway).await, Front::with_tls(&gateway, &certificates).await);
    front.hide_lobbies(true);
    let (no_upgrade, _serving) = careless_proxy(&gateway, "upgrade:", "date: Sat, 01 Jan 2000 00:00:00 GMT\r\n").await;
    let (no_credential, _serving) = careless_proxy(&gateway, "authorization:", "").await;
    for (url, secret, name, status, words) in [
        (gateway.url(), "", "settings", "failed", "set LOBBY_SECRET"),
        (format!("http://{nobody}"), SECRET, "connection", "failed", "check the URL"),
        (secure.url("https"), SECRET, "connection", "failed", "SSL_CERT_FILE"),
        (gateway.url(), "wrong", "credential", "failed", "check the secret"),
        (gateway.admin_url(), SECRET, "directory", "failed", "check the URL"),
        (front.url("http"), SECRET, "lobby", "failed", "pass on /lobbies/"),
        (format!("http://{no_upgrade}"), SECRET, "lobby", "failed", "Upgrade and Connection headers"),
        (format!("http://{no_upgrade}"), SECRET, "clock", "warning", "run NTP"),
        (format!("http://{no_credential}"), SECRET, "credential", "failed", "Authorization header"),
    ] {
        Report::of(doctor(&url, secret)).await.expect(name, status, words);
    }
}

#[tokio::test]
async fn a_token_is_tried_on_a_project_that_it_covers() {
    let key = "a-key-for-tokens-that-is-long-enough-to-be-strong";
    let gateway = Gateway::start_program(Gateway::program([""; 0]).env("LOBBY_TOKEN_KEY", key)).await;
    let create = "token create --login ann --host mac --project github:acme/* --ttl 1h";
    let token = lobby(create.split(' ')).env("LOBBY_TOKEN_KEY", key).output().await;
    let report = Report::of(doctor(&gateway.url(), token.trim())).await;
    assert!(report.expect("credential", "warning", "ann on mac").expect("lobby", "ok", "github:acme/").is_ok());
    let elsewhere = Report::of(doctor(&gateway.url(), token.trim()).arg("github:other/app")).await;
    elsewhere.expect("lobby", "failed", "that the credential covers");
}
