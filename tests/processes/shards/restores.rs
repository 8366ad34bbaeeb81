//! After a restore, an epoch and a seq still name one event.

use serde_json::json;
use tempfile::TempDir;

use crate::harness::*;

async fn restore_behind_the_original(store_flags: &[String], gateways: usize) {
    let original = Stack::on(Shard::start("default").await, 1, &[]).await;
    let mut ann = original.any().join("project", "ann").await;
    let exported = ann.emit(numbered(1..=3)).await;
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("export.jsonl");
    lobby(["export"]).arg(&path).args(original.file.flags()).output().await;
    ann.emit(numbered(4..=6)).await;

    lobby(["import"]).arg(&path).args(store_flags).output().await;
    let mut gateways = futures_util::future::join_all((0..gateways).map(|_| Gateway::start(store_flags))).await;
    let hello = async |gateway: &Gateway, since: u64| {
        gateway
            .open("project")
            .await
            .hello(json!({ "host": format!("at-{since}"), "since": since, "epoch": exported[0]["epoch"] }))
            .await
    };
    assert_eq!(hello(&gateways[0], 6).await.answer(), (vec![], 3, true));
    let (mut writer, mut reader) = (hello(&gateways[0], 3).await, hello(gateways.last().unwrap(), 1).await);
    assert_eq!((writer.answer(), &reader.replayed[..]), ((vec![], 3, false), &exported[1..]));

    for event in numbered(11..=14) {
        writer.send_event(&event).await;
    }
    let new = writer.events_despite_faults(4).await;
    assert_eq!((seqs(&new), reader.events_despite_faults(4).await), (vec![4, 5, 6, 7], new.clone()));
    assert!(new.iter().all(|frame| frame["epoch"] == new[0]["epoch"] && frame["epoch"] != exported[0]["epoch"]));

    for _ in ["from memory", "from the store"] {
        for since in 0..=3 {
            assert_eq!(hello(&gateways[0], since).await.answer(), (Vec::from_iter(since + 1..=7), 7, false));
        }
        for since in 4..=7 {
            assert_eq!(hello(&gateways[0], since).await.answer(), (vec![], 7, true), "since {since}");
        }
        gateways[0].restart().await;
    }
}

#[tokio::test]
async fn a_cursor_past_the_export_resyncs_and_one_within_it_resumes_in_the_embedded_store() {
    let folder = TempDir::new().unwrap();
    restore_behind_the_original(&["--data-dir".into(), folder.path().display().to_string()], 1).await;
}

#[tokio::test]
async fn a_cursor_past_the_export_resyncs_and_one_within_it_resumes_in_a_cluster() {
    let shard = Shard::start("default").await;
    restore_behind_the_original(&shard.flags(), 2).await;
}
