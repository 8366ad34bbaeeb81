//! Reading a range of a log: from any replica where it can, and from the leader where it must.

use std::{ops::RangeInclusive, time::SystemTime};

use async_nats::header::{NATS_MESSAGE_ID, NATS_SEQUENCE, NATS_SUBJECT, NATS_TIME_STAMP};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use lobby_protocol::{Epoch, Seq};
use serde_json::json;

use super::connection::{JetStream, REQUEST_TIMEOUT};
use crate::{
    StoreError,
    domain::{
        lobby::LobbyKey,
        log::{Page, Stored},
    },
};

/// When a copied event first reached Lobby, in milliseconds. The stream's own time is that of the copy.
pub(super) const RECEIVED_HEADER: &str = "Lobby-Received";
const MOST_IN_FLIGHT: usize = 128;

impl JetStream {
    /// What the log holds of `seqs`, less what was received at `cutoff_ms` or before.
    pub async fn read(
        &self,
        name: &LobbyKey,
        epoch: &Epoch,
        seqs: RangeInclusive<Seq>,
        cutoff_ms: u64,
    ) -> Result<Page, StoreError> {
        let copies = stream::iter(seqs.clone()).map(|seq| self.read_from_replica(name, epoch, seq));
        let mut events: Vec<Option<Stored>> = copies.buffered(MOST_IN_FLIGHT).try_collect().await?;
        let mut first = *seqs.start();
        if events.iter().any(Option::is_none) {
            // A replica may lag, so only the leader can say that an event is gone.
            let log = self.log_info(name).await?.filter(|log| log.label.epoch == *epoch && log.last >= *seqs.end());
            first = first.max(log.ok_or_else(another_log)?.first);
            for (seq, event) in seqs.clone().zip(&mut events).filter(|(seq, event)| *seq >= first && event.is_none()) {
                *event = self.read_from_leader(name, epoch, seq).await?;
            }
            // The stream itself may have been moved away meanwhile.
            if seqs.clone().zip(&events).any(|(seq, event)| seq >= first && event.is_none()) {
                self.log_info(name).await?.filter(|log| log.label.epoch == *epoch).ok_or_else(another_log)?;
            }
        }
        let is_gone = |event: &Option<Stored>| event.as_ref().is_none_or(|event| event.received_ms <= cutoff_ms);
        let gone = events.iter().rposition(is_gone).map_or(0, |index| index + 1);
        first = first.max(seqs.start() + gone as u64);
        Ok(Page { first, events: events.into_iter().flatten().filter(|event| event.seq >= first).collect() })
    }

    async fn read_from_replica(&self, name: &LobbyKey, epoch: &Epoch, seq: Seq) -> Result<Option<Stored>, StoreError> {
        let turn = tokio::time::timeout(REQUEST_TIMEOUT * 3, self.read_turns.acquire()).await;
        let _turn = turn.map_err(|_| self.unavailable("too many reads are waiting"))?;
        let (subject, request) = (format!("$JS.API.DIRECT.GET.{}", name.stream()), format!(r#"{{"seq":{seq}}}"#));
        let message = self.send(subject, None, request.into(), REQUEST_TIMEOUT).await?.arrival().await?;
        let Some(headers) = message.headers.filter(|_| message.status.is_none()) else { return Ok(None) };
        let header = |name| headers.get_last(name).map(|value| value.as_str());
        if header(NATS_SEQUENCE).and_then(|found| found.parse().ok()) != Some(seq) {
            return Ok(None);
        }
        let found = Found {
            subject: header(NATS_SUBJECT).unwrap_or_default(),
            time_ms: header(NATS_TIME_STAMP).and_then(parse_time),
            received: headers.get(RECEIVED_HEADER).map(|value| value.as_str()),
            id: header(NATS_MESSAGE_ID),
        };
        // A payload is a slice of the connection's read buffer, all of which it would keep alive.
        Ok(found.into_event(epoch, seq, Bytes::copy_from_slice(&message.payload)))
    }

    async fn read_from_leader(&self, name: &LobbyKey, epoch: &Epoch, seq: Seq) -> Result<Option<Stored>, StoreError> {
        let Some(held) = self.message(&name.stream(), &json!({ "seq": seq })).await? else { return Ok(None) };
        let found = Found {
            subject: &held.subject,
            time_ms: Some((held.time.unix_timestamp_nanos() / 1_000_000) as u64),
            received: held.headers.get(RECEIVED_HEADER).map(|value| value.as_str()),
            id: held.headers.get(NATS_MESSAGE_ID).map(|value| value.as_str()),
        };
        found.into_event(epoch, seq, held.payload.clone()).ok_or_else(another_log).map(Some)
    }
}

fn another_log() -> StoreError {
    StoreError::Unavailable("the project's log is not where it was".into())
}

struct Found<'a> {
    subject: &'a str,
    time_ms: Option<u64>,
    received: Option<&'a str>,
    id: Option<&'a str>,
}

impl Found<'_> {
    /// `None` if it is of another log.
    fn into_event(self, epoch: &Epoch, seq: Seq, json: Bytes) -> Option<Stored> {
        let received_ms = self.received.and_then(|received| received.parse().ok()).or(self.time_ms);
        let event = Stored {
            seq,
            received_ms: received_ms.unwrap_or_else(crate::clock::now_ms),
            json,
            id: self.id.map(Into::into),
        };
        (self.subject.rsplit('.').next() == Some(epoch.as_str())).then_some(event)
    }
}

/// NATS writes RFC 3339, except that 2.9's direct gets write `2026-01-02 03:04:05.678 +0000 UTC`.
fn parse_time(text: &str) -> Option<u64> {
    let time = humantime::parse_rfc3339_weak(text.trim_end_matches(" +0000 UTC")).ok()?;
    Some(time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis() as u64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_of_the_servers_time_formats_are_read() {
        for text in ["1970-01-01T00:00:05.678901234Z", "1970-01-01 00:00:05.678901 +0000 UTC"] {
            assert_eq!(super::parse_time(text), Some(5678), "{text}");
        }
    }
}
