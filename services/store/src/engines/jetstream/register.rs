//! One small value, changed only by compare-and-set.

use async_nats::{Subscriber, jetstream::stream::Config};
use bytes::Bytes;
use serde_json::json;

use super::connection::JetStream;
use crate::StoreError;

pub(super) const STREAM: &str = "lobby_meta";
const SUBJECT: &str = "lobby.meta.map";
/// Tells readers to look now instead of at their next turn.
const CHANGED: &str = "lobby.news.map";

impl JetStream {
    /// The value and its revision, from the leader.
    pub async fn register(&self) -> Result<Option<(Bytes, u64)>, StoreError> {
        // NATS 2.9.10 crashes when it is asked for a message of a stream that it is still making.
        if self.is_before_2_10() && self.stream_info(STREAM).await?.is_none_or(|info| info.state.last_sequence == 0) {
            return Ok(None);
        }
        let held = self.message(STREAM, &json!({ "last_by_subj": SUBJECT })).await?;
        Ok(held.map(|held| (held.payload, held.sequence)))
    }

    /// Whether the register was still at `expected` (zero for none), and so was replaced.
    pub async fn swap_register(&self, value: Bytes, expected: u64) -> Result<bool, StoreError> {
        if expected == 0 {
            self.create_stream(&Config { max_messages_per_subject: 1, ..self.stream_config(STREAM, SUBJECT.into()) })
                .await?;
        }
        let swapped = self.swap(SUBJECT.into(), value, Some(expected)).await?.is_some();
        if swapped {
            self.tell(CHANGED.into(), Bytes::new()).await;
        }
        Ok(swapped)
    }

    /// Has a message after most changes of the register.
    pub async fn register_changes(&self) -> Option<Subscriber> {
        self.subscribe(CHANGED.into()).await
    }
}
