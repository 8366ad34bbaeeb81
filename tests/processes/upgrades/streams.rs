//! Puts a sample of JetStream's contents into an empty NATS, each message at its old seq and with its old headers.
//!
//! A sample is JSON Lines: `{stream}` with a stream's settings, then `{seq, subject, headers, text or base64}` for each
//! of its messages. Only the time of a message cannot be put back.

use std::collections::{BTreeMap, BTreeSet};

use async_nats::{Client, HeaderMap};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::harness::{Nats, with};

pub async fn restore(nats: &Nats, sample: &str) {
    let lines: Vec<Value> = sample.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for stream in lines.chunk_by(|_, next| next["stream"].is_null()) {
        restore_stream(nats, &stream[0]["stream"], &stream[1..]).await;
    }
}

async fn restore_stream(nats: &Nats, config: &Value, messages: &[Value]) {
    let name = config["name"].as_str().unwrap();
    // A moved log holds messages on a subject that it no longer listens to.
    let subjects: BTreeSet<_> = messages.iter().map(subject).collect();
    let made = nats.api(&format!("STREAM.CREATE.{name}"), with(config.clone(), "subjects", json!(subjects))).await;
    assert_eq!(made["error"], Value::Null, "{name}");

    let client = nats.client().await;
    let replacing: BTreeMap<_, _> = messages.iter().filter_map(|it| Some((replaced_seq(it)?, it))).collect();
    let mut next = config["first_seq"].as_u64().unwrap_or(1);
    for message in messages {
        let seq = message["seq"].as_u64().unwrap();
        // Fillers take the seqs of messages that are gone, and the stream's limits drop them as they did those.
        for gone in next..seq {
            let successor = replacing.get(&gone).unwrap_or(&message);
            publish(&client, &json!({ "seq": gone, "subject": subject(successor), "headers": {}, "text": "" })).await;
        }
        publish(&client, message).await;
        next = seq + 1;
    }
    let restored = nats.api(&format!("STREAM.UPDATE.{name}"), config.clone()).await;
    assert_eq!(restored["state"]["messages"], messages.len(), "{restored}");
}

fn subject(message: &Value) -> &str {
    message["subject"].as_str().unwrap()
}

/// The seq of the message that this one replaced by compare-and-set.
fn replaced_seq(message: &Value) -> Option<u64> {
    message["headers"]["Nats-Expected-Last-Subject-Sequence"].as_str()?.parse().ok()
}

async fn publish(client: &Client, message: &Value) {
    let mut headers = HeaderMap::new();
    for (name, value) in message["headers"].as_object().unwrap() {
        headers.insert(name.as_str(), value.as_str().unwrap());
    }
    let payload = match message["text"].as_str() {
        Some(text) => text.as_bytes().to_vec(),
        None => BASE64_STANDARD.decode(message["base64"].as_str().unwrap()).unwrap(),
    };
    let reply = client.request_with_headers(subject(message).to_owned(), headers, payload.into()).await.unwrap();
    let ack: Value = serde_json::from_slice(&reply.payload).unwrap();
    assert_eq!(ack["seq"], message["seq"], "{ack}");
}
