//! The directory's records as a stream that keeps one message per subject. Every read is from its leader.

use std::ops::RangeInclusive;

use async_nats::jetstream::stream::{Config, State};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::try_join_all;
use lobby_protocol::Epoch;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::connection::JetStream;
use crate::{
    StoreError,
    domain::directory::records::{Changes, Position, Record, Records, Revision},
    hash::random_bits,
    json::{parse_versioned, to_json},
};

const FORMAT: u32 = 1;
pub(super) const STREAM: &str = "lobby_directory";
const READERS: u64 = 16;
/// One round reads about this many records, so that a caller who gives up keeps most of what was read.
const RECORDS_A_ROUND: u64 = 2048;

#[derive(Serialize, Deserialize)]
struct Label {
    format: u32,
    epoch: Epoch,
}

fn subject(epoch: &Epoch, key: &str) -> String {
    format!("lobby.dir.{epoch}.{key}")
}

impl JetStream {
    async fn directory(&self) -> Result<Option<(Epoch, State)>, StoreError> {
        let Some(info) = self.stream_info(STREAM).await? else { return Ok(None) };
        let description = info.config.description.unwrap_or_default();
        let Label { epoch, .. } = parse_versioned("the directory", FORMAT, description.as_bytes())?;
        Ok(Some((epoch, info.state)))
    }

    async fn directory_made_if_needed(&self) -> Result<(Epoch, State), StoreError> {
        if let Some(found) = self.directory().await? {
            return Ok(found);
        }
        let label = Label { format: FORMAT, epoch: Epoch::from_random(random_bits()) };
        let usual = self.stream_config(STREAM, subject(&label.epoch, ">"));
        self.create_stream(&Config { description: Some(to_json(&label)), max_messages_per_subject: 1, ..usual })
            .await?;
        self.directory().await?.ok_or_else(|| self.unavailable("the directory's stream is not ready"))
    }

    /// The records that are left of `revisions`.
    async fn walk(&self, epoch: &Epoch, revisions: RangeInclusive<Revision>) -> Result<Vec<Record>, StoreError> {
        let (mut next, mut records) = (*revisions.start(), Vec::new());
        let prefix = subject(epoch, "");
        while revisions.contains(&next) {
            let held = self.message(STREAM, &json!({ "seq": next, "next_by_subj": subject(epoch, ">") })).await?;
            let Some(held) = held.filter(|held| (next..=*revisions.end()).contains(&held.sequence)) else { break };
            next = held.sequence + 1;
            let key = held.subject.strip_prefix(&prefix).unwrap_or_default().to_owned();
            records.push(Record { key, revision: held.sequence, value: held.payload });
        }
        Ok(records)
    }
}

#[async_trait]
impl Records for JetStream {
    async fn changes(&self, since: Option<Position>) -> Result<Changes, StoreError> {
        let (epoch, state) = self.directory_made_if_needed().await?;
        let since = since.filter(|since| since.epoch == epoch && since.revision <= state.last_sequence);
        let had = since
            .as_ref()
            .map_or(0, |since| since.revision)
            .max(state.first_sequence.saturating_sub(1))
            .min(state.last_sequence);
        let spread = (state.last_sequence - had) / state.messages.max(1);
        let until = state.last_sequence.min(had.saturating_add(RECORDS_A_ROUND.saturating_mul(spread.max(1))));
        let share = (until - had).div_ceil(READERS).max(1);
        let starts = (had + 1..=until).step_by(share as usize);
        let walks = try_join_all(starts.map(|start| self.walk(&epoch, start..=until.min(start + share - 1)))).await?;
        let records: Vec<Record> = walks.into_iter().flatten().collect();
        // A record that was missing may have been replaced by one past `until`, which only another round can show.
        let whole = until == state.last_sequence && records.len() as u64 == until - had;
        Ok(Changes { from_start: since.is_none(), records, reached: Position { epoch, revision: until }, whole })
    }

    async fn put(
        &self,
        epoch: &Epoch,
        key: &str,
        value: Bytes,
        expected: Option<Revision>,
    ) -> Result<Option<Revision>, StoreError> {
        self.swap(subject(epoch, key), value, expected).await
    }

    async fn remove(&self, record: &Position) -> Result<(), StoreError> {
        // A revision of a stream that was lost would name some other record of its successor.
        if self.directory().await?.is_some_and(|(epoch, _)| epoch == record.epoch) {
            self.delete_message(STREAM, record.revision).await?;
        }
        Ok(())
    }
}
