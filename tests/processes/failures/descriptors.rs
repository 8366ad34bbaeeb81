//! A NATS that is out of file descriptors answers "no message found" for whatever it has not cached.

use std::{path::Path, time::Duration};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use serde_json::{Value, json};

use crate::harness::*;

const SHORTAGE: Duration = Duration::from_secs(2);
/// Each set lets a reader get one step further before it meets the fault.
const CACHED: [&[&str]; 3] = [&[], &["lobby_meta"], &["lobby_meta", "lobby_heads"]];

/// Sleeping and awake logs, on two shards whose gateway has stopped.
async fn stopped_deployment() -> (Stack, [Written; 2]) {
    let (home, other) = tokio::join!(Shard::start("home"), Shard::start("other"));
    let mut stack = Stack::sharded(vec![home, other], 1, &["--sleep-after", "300ms"]).await;
    let (asleep, mut awake) =
        (Written::new(stack.any(), "asleep", 6).await, Written::new(stack.any(), "awake", 6).await);
    for shard in &stack.shards {
        eventually("every log to sleep", async || shard.nats.logs().await.is_empty()).await;
    }
    stack.gateways.clear();
    stack.gateways.push(Gateway::start(stack.file.flags()).await);
    awake.add(stack.any(), 3, 10).await;
    stack.any().publish("mac", json!([{ "id": "kept" }])).await;
    stack.gateways[0].kill();
    (stack, [asleep, awake])
}

/// Empties the server's caches but for `cached`, and begins `work` while it can take one connection and open no file.
async fn short_of_descriptors<T>(nats: &mut Nats, cached: &[&str], work: impl Future<Output = T>) -> T {
    nats.restart().await;
    let client = nats.client().await;
    let read = async |stream: &str| {
        let request = client.request(format!("$JS.API.STREAM.MSG.GET.{stream}"), r#"{"last_by_subj":">"}"#.into());
        serde_json::from_slice::<Value>(&request.await.unwrap().payload).unwrap()
    };
    for stream in cached {
        assert_eq!(read(stream).await["error"], Value::Null);
    }
    let server = nats.nodes[0].id();
    let usual = getrlimit(Resource::Nofile);
    let limit = |current| prlimit(Pid::from_raw(server as i32), Resource::Nofile, Rlimit { current, ..usual }).unwrap();
    let before = limit(Some(0));
    assert_eq!(read("lobby_segments").await["error"]["err_code"], 10037);
    let first_free = (0..).find(|number| !Path::new(&format!("/proc/{server}/fd/{number}")).is_symlink()).unwrap();
    limit(Some(first_free + 1));
    let recovery = async {
        tokio::time::sleep(SHORTAGE).await;
        limit(before.current);
    };
    tokio::join!(work, recovery).0
}

#[tokio::test]
async fn an_export_is_whole() {
    let (mut stack, _) = stopped_deployment().await;
    let export = lobby(["export"]).args(stack.file.flags());
    let whole = export.output().await;
    assert!(whole.contains(r#""hosts":1"#) && whole.contains(r#""events":78"#), "{whole}");
    for cached in CACHED {
        assert_eq!(short_of_descriptors(&mut stack.shards[0].nats, cached, export.output()).await, whole, "{cached:?}");
    }
}

#[tokio::test]
async fn a_move_leaves_no_log_short() {
    let (mut stack, written) = stopped_deployment().await;
    let [add, drain] = ["add", "drain"].map(|verb| stack.file.shards(&[verb, "other"]));
    for cached in CACHED {
        let nats = &mut stack.shards[1].nats;
        if short_of_descriptors(nats, cached, drain.run()).await.code != Some(0) {
            // A stream that could not be written stays shut until its server restarts.
            nats.restart().await;
            drain.output().await;
        }
        add.output().await;
    }
    for logs in written {
        logs.is_stored(&mut stack.gateways[0]).await;
    }
}

#[tokio::test]
async fn a_replay_is_whole_and_asks_for_no_resync() {
    let (mut stack, written) = stopped_deployment().await;
    for cached in CACHED {
        let gateway = &mut stack.gateways[0];
        let replays = async {
            gateway.restart().await;
            tokio::join!(written[0].is_served_by(gateway), written[1].is_served_by(gateway));
            gateway.kill();
        };
        short_of_descriptors(&mut stack.shards[1].nats, cached, replays).await;
    }
}
