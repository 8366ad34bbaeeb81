//! The embedded store under a limit, and read from outside while it serves.

use serde_json::json;
use tempfile::TempDir;

use super::noise;
use crate::harness::*;

#[tokio::test]
async fn a_limit_on_a_files_size_is_a_full_store_and_loses_nothing() {
    let limited = Program::new("sh").args(["-c", "ulimit -f 2000 && exec \"$0\" \"$@\""]);
    let program = limited.arg(Version::Current.binary()).arg("serve").env("LOBBY_SECRET", SECRET);
    let mut gateway = Gateway::start_program(program).await;
    let (mut ann, mut stored) = (gateway.join("project", "ann").await, 0);
    let refusal = loop {
        ann.send_event(&with(event(stored), "about", noise(50_000))).await;
        let answer = loop {
            let frame = ann.read().await;
            if frame["kind"] == "lifecycle" || frame["kind"] == "error" {
                break frame;
            }
        };
        if answer["kind"] == "error" {
            break answer;
        }
        stored += 1;
        assert!(stored < 200, "the limit has no effect");
    };
    assert_eq!(refusal["code"], "store_full", "{refusal}");
    gateway.try_publish("mac", json!([{ "id": "c", "about": noise(500_000) }])).await.expect(507);
    assert!(gateway.metric("lobby_shard_storage_limit_bytes").await > 0.0);

    gateway.program = Gateway::program(["--listen", &gateway.port.to_string()])
        .args(["--admin-listen", &gateway.admin_port.to_string()]);
    gateway.restart().await;
    assert_eq!(gateway.resume_from("project", "bob", 0).await.answer(), ((1..=stored).collect(), stored, false));
}

#[tokio::test]
async fn an_export_of_a_serving_store_is_whole_and_leaves_no_copy_behind() {
    for version in [Version::Current, Version::Released] {
        let [data, restored, scratch] = [(); 3].map(|()| TempDir::new().unwrap());
        let in_folder = |folder: &TempDir| ["--data-dir".to_owned(), folder.path().display().to_string()];
        let gateways = [Gateway::start_program(Gateway::program(in_folder(&data)).version(version)).await];
        gateways[0].publish("mac", json!([{ "id": "c" }])).await;
        gateways[0].join("quiet", "ann").await.emit(numbered(1..=3)).await;
        let traffic = Traffic::start(&gateways, ["busy"]).await;

        let file = restored.path().join("export.jsonl");
        lobby(["export"]).arg(&file).args(in_folder(&data)).env("TMPDIR", scratch.path()).output().await;
        traffic.finish().await;
        assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
        lobby(["import"]).arg(&file).args(in_folder(&restored)).output().await;
        let copy = Gateway::start(in_folder(&restored)).await;
        assert_eq!(copy.channel_ids().await, ["c"]);
        assert_eq!(copy.resume_from("quiet", "bob", 0).await.answer(), (vec![1, 2, 3], 3, false));
        let busy = copy.resume_from("busy", "bob", 0).await.answer();
        assert_eq!(busy.0, (1..=busy.1).collect::<Vec<_>>());
    }
}
