//! Logs that a test writes now and then, and checks at its end.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Gateway, noisy};

/// Each project's echoes. The projects must have had no events before.
pub struct Written(pub BTreeMap<String, Vec<Value>>);

impl Written {
    /// Projects that are named `PREFIX-0` and so on, with no events yet.
    pub fn none(prefix: &str, projects: usize) -> Self {
        Self((0..projects).map(|number| (format!("{prefix}-{number}"), Vec::new())).collect())
    }

    pub async fn new(gateway: &Gateway, prefix: &str, projects: usize) -> Self {
        let mut written = Self::none(prefix, projects);
        written.add(gateway, 5, 10).await;
        written
    }

    /// Gives every project `events` more, of about `bytes` each.
    pub async fn add(&mut self, gateway: &Gateway, events: usize, bytes: usize) {
        join_all(self.0.iter_mut().map(async |(project, log)| {
            let events = Vec::from_iter((log.len()..).take(events).map(|number| noisy(number, bytes)));
            log.extend(gateway.join(project, "ann").await.emit(events).await);
        }))
        .await;
    }

    /// Requires that the store holds these very logs. The gateway is restarted, so that it cannot answer from memory.
    pub async fn is_stored(&self, gateway: &mut Gateway) {
        gateway.restart().await;
        self.is_served_by(gateway).await;
    }

    pub async fn is_served_by(&self, gateway: &Gateway) {
        for (project, log) in &self.0 {
            let hello =
                json!({ "host": "auditor", "since": log[0]["seq"].as_u64().unwrap() - 1, "epoch": log[0]["epoch"] });
            let host = gateway.open(project).await.hello(hello).await;
            assert!(host.replayed == *log, "{project} had {} events, but answers {:?}", log.len(), host.answer());
        }
    }
}
