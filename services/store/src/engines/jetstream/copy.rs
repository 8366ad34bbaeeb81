//! The steps of bringing a log to a shard. Each can be repeated after a crash.

use async_nats::{
    HeaderMap,
    header::{NATS_EXPECTED_LAST_SEQUENCE, NATS_MESSAGE_ID},
    jetstream::stream::Config,
};
use futures_util::future::try_join_all;
use lobby_protocol::Seq;

use super::{
    connection::JetStream,
    log::{Label, LogInfo, Phase},
    read::RECEIVED_HEADER,
};
use crate::{
    StoreError,
    clock::now_ms,
    domain::{
        lobby::LobbyKey,
        log::{Retention, Stored},
    },
};

const MOST_IN_FLIGHT: usize = 256;
const MOST_BYTES_IN_FLIGHT: usize = 4 << 20;

impl LogInfo {
    /// The retention that the stream has. Sealing clears its age, for which `fallback` then stands in.
    pub fn retention(&self, fallback: Retention) -> Retention {
        let age = Some(self.config.max_age).filter(|age| !age.is_zero());
        let age = age.or(self.label.age_ms.map(std::time::Duration::from_millis));
        Retention::new(self.config.max_messages.try_into().unwrap_or(fallback.events), age.unwrap_or(fallback.age))
    }
}

impl JetStream {
    /// Stops the log from taking events, for good.
    pub async fn seal(&self, log: &LogInfo, fallback: Retention) -> Result<(), StoreError> {
        let label = Label { age_ms: Some(log.retention(fallback).age.as_millis() as u64), ..log.label.clone() };
        let description = Some(crate::json::to_json(&label));
        self.update_stream(&Config { sealed: true, description, ..log.config.clone() }).await
    }

    /// Makes, or goes on making, a copy of the log that ends at `last` with `events`. It takes no host's event
    /// until [`JetStream::go_live`].
    pub async fn copy_in(
        &self,
        label: &Label,
        last: Seq,
        events: &[Stored],
        retention: Retention,
    ) -> Result<LogInfo, StoreError> {
        let name = LobbyKey::of(&label.project);
        let first = events.first().map_or(last + 1, |event| event.seq);
        let continues =
            |copy: &LogInfo| copy.label.epoch == label.epoch && (first..=last + 1).contains(&(copy.last + 1));
        let copy = match self.log_info(&name).await? {
            Some(copy) if copy.phase == Phase::Copying && continues(&copy) => copy,
            Some(other) if other.phase != Phase::Copying && !other.is_unused() => {
                return Err(StoreError::Refused(format!("the target already has a log of {}", label.project)));
            }
            stale => {
                if stale.is_some() {
                    self.delete_log(&name).await?;
                }
                if first > 1 {
                    self.require_first_seq()?;
                }
                let label = Label { age_ms: None, ..label.clone() };
                let config = label.config(name.copy_subject(&label.epoch), first, self, retention)?;
                self.create_stream(&config).await?;
                self.log_info(&name)
                    .await?
                    .filter(continues)
                    .ok_or_else(|| self.unavailable("the copy was not made"))?
            }
        };
        let missing = events.get((copy.last + 1 - first) as usize..).unwrap_or_default();
        let largest = missing.iter().map(|event| event.json.len()).max().unwrap_or(0);
        for batch in missing.chunks((MOST_BYTES_IN_FLIGHT / largest.max(1)).clamp(1, MOST_IN_FLIGHT)) {
            self.copy_events(&copy, batch, events, retention).await?;
        }
        Ok(copy)
    }

    async fn copy_events(
        &self,
        copy: &LogInfo,
        batch: &[Stored],
        all: &[Stored],
        retention: Retention,
    ) -> Result<(), StoreError> {
        let window_start = now_ms().saturating_sub(retention.duplicate_window().as_millis() as u64);
        let recent = || all.iter().rev().take_while(|event| event.received_ms > window_start);
        let mut latest_with_id = std::collections::HashMap::new();
        for event in recent() {
            latest_with_id.entry(&event.id).or_insert(event.seq);
        }
        let mut acks = Vec::with_capacity(batch.len());
        for event in batch {
            let mut headers = HeaderMap::new();
            headers.insert(RECEIVED_HEADER, event.received_ms.to_string());
            // A stream that starts past 1 has no message before its first, but does count it as its last.
            headers.insert(NATS_EXPECTED_LAST_SEQUENCE, (event.seq - 1).to_string());
            // With every id, equal events would collapse and shift the seqs; with none, a retry would be doubled.
            if let Some(id) = event.id.as_ref().filter(|_| latest_with_id.get(&event.id) == Some(&event.seq)) {
                headers.insert(NATS_MESSAGE_ID, id.as_str());
            }
            acks.push(
                self.publish(copy.name.copy_subject(&copy.label.epoch), Some(headers), event.json.clone()).await?,
            );
        }
        let stored_as = try_join_all(acks).await?.into_iter().map(|ack| ack.map(|ack| ack.sequence));
        if stored_as.eq(batch.iter().map(|event| Some(event.seq))) {
            return Ok(());
        }
        Err(self.unavailable("the copy got out of step"))
    }

    /// Lets a finished copy take hosts' events.
    pub async fn go_live(&self, copy: &LogInfo) -> Result<(), StoreError> {
        let subjects = vec![copy.name.add_subject(&copy.label.epoch)];
        self.update_stream(&Config { subjects, ..copy.config.clone() }).await
    }
}
