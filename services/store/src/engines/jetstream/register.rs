//! One small value, changed only by compare-and-set.

use std::time::Duration;

use async_nats::{Subscriber, jetstream::stream::Config};
use bytes::Bytes;
use futures_util::StreamExt;

use super::connection::{INBOX_MARK, JetStream};
use crate::StoreError;

pub(super) const STREAM: &str = "lobby_meta";
const SUBJECT: &str = "lobby.meta.map";
/// Tells readers to look now instead of at their next turn.
const CHANGED: &str = "lobby.news.map";

impl JetStream {
    /// The value and its revision, from the leader.
    pub async fn register(&self) -> Result<Option<(Bytes, u64)>, StoreError> {
        let held = self.last_message(STREAM, SUBJECT).await?;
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

    /// Writes the value that it has at `revision` again, which proves that it was current. Nobody is told.
    pub async fn rewrite_register(&self, value: Bytes, revision: u64) -> Result<bool, StoreError> {
        Ok(self.swap(SUBJECT.into(), value, Some(revision)).await?.is_some())
    }

    /// Whether a process of the first release reads the register within `period`.
    pub async fn hears_first_release(&self, period: Duration) -> bool {
        let Some(reads) = self.subscribe(format!("$JS.API.STREAM.MSG.GET.{STREAM}")).await else { return false };
        let is_unmarked = |reply: &str| reply.rsplit('.').nth(1) != Some(INBOX_MARK);
        let heard = reads.any(|read| std::future::ready(read.reply.is_some_and(|reply| is_unmarked(&reply))));
        tokio::time::timeout(period, heard).await.unwrap_or(false)
    }

    /// Has a message after most changes of the register.
    pub async fn register_changes(&self) -> Option<Subscriber> {
        self.subscribe(CHANGED.into()).await
    }
}
