//! Reading a partition's newer records: a few one by one from the leader, and many through a consumer.
//!
//! JetStream answers "no message found" to any failure to read. So only a message counts: it shows that the
//! partition has none before it, or none after it.

use std::time::Duration;

use async_nats::jetstream::{ErrorCode, message::StreamMessage, stream::RawMessage};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{JetStream, Subjects, head::Head};
use crate::{
    StoreError,
    domain::records::{PAGE_BYTES, Record, Revision},
};

/// Making a consumer is a change of the cluster's metadata, which is worth this many requests, or this long.
const FEW: u64 = 32;
const WALK_FOR: Duration = Duration::from_millis(250);
const WALK_WITHOUT_CONSUMER_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Page {
    pub records: Vec<Record>,
    /// With what the reader had, these are the partition as it was at one moment.
    pub is_whole: bool,
}

impl JetStream {
    /// The records after `since`, up to `head` at least if the page is whole.
    pub(super) async fn read_page(&self, of: &Subjects, head: &Head, since: Revision) -> Result<Page, StoreError> {
        let span = head.last - since;
        // An empty stream is asked for no message, which would crash NATS 2.9.10 while it is still making the stream.
        let end = if span == 0 || of.is_whole_stream && span <= FEW { head.last } else { self.newest(of).await? };
        let mut walk = Walk { nats: self, of, at: since, end, is_dense: true, page: Page::default() };
        let is_many = of.is_whole_stream && end.saturating_sub(since).min(head.messages) > FEW;
        if !is_many && walk.go(FEW, WALK_FOR).await? {
            return Ok(walk.page);
        }
        // The consumer may be on a follower that lacks what replaced the records that the walk has passed over.
        match self.pull(of, since, walk.end).await {
            Ok(page) if !page.records.is_empty() => Ok(page),
            // A consumer needs the cluster's metadata leader, and a live node to be put on. A walk needs neither.
            failure => {
                let before = walk.at;
                if walk.go(u64::MAX, WALK_WITHOUT_CONSUMER_FOR).await? || walk.at > before {
                    return Ok(walk.page);
                }
                Err(failure.err().unwrap_or_else(|| self.cannot_read(of)))
            }
        }
    }

    /// The revision of the partition's newest record, or zero if it provably has none.
    async fn newest(&self, of: &Subjects) -> Result<Revision, StoreError> {
        let which = json!({ "last_by_subj": of.filter });
        if let Some(record) = self.record(of, &which).await? {
            return Ok(record.revision);
        }
        // The index of subjects is in memory, so no failure to read can hide one.
        let info: Option<Value> =
            self.ask("STREAM.INFO", of.stream, &json!({ "subjects_filter": of.filter }), &[]).await?;
        let subjects = info.as_ref().and_then(|info| info["state"]["subjects"].as_object());
        if subjects.is_none_or(|subjects| subjects.is_empty()) {
            return Ok(0);
        }
        // The first record may have been written between the two requests.
        self.record(of, &which).await?.map(|record| record.revision).ok_or_else(|| self.cannot_read(of))
    }

    async fn record(&self, of: &Subjects, which: &Value) -> Result<Option<Record>, StoreError> {
        #[derive(Deserialize)]
        struct Answer {
            message: RawMessage,
        }
        let _turn = self.turn(&self.readers.requests, of.is_urgent).await?;
        let answer = self.ask("STREAM.MSG.GET", of.stream, which, &[ErrorCode::NO_MESSAGE_FOUND]).await?;
        let Some(Answer { message }) = answer else { return Ok(None) };
        let held = StreamMessage::try_from(message).map_err(|error| self.unavailable(error))?;
        Ok(Some(Record { key: of.key(&held.subject), revision: held.sequence, value: held.payload }))
    }

    fn cannot_read(&self, of: &Subjects) -> StoreError {
        self.unavailable(format!("{} has records that the server cannot read; is it out of files?", of.stream.name))
    }
}

struct Walk<'a> {
    nats: &'a JetStream,
    of: &'a Subjects,
    at: Revision,
    /// The partition's newest record when that was last asked for.
    end: Revision,
    /// No revision was passed over since then. One that was may have been replaced by a record past the end.
    is_dense: bool,
    page: Page,
}

impl Walk<'_> {
    /// Returns whether the page is done: whole, or full.
    async fn go(&mut self, most_steps: u64, limit: Duration) -> Result<bool, StoreError> {
        let (deadline, mut bytes) = (Instant::now() + limit, 0);
        for _ in 0..most_steps {
            if self.at >= self.end && !self.is_dense {
                (self.end, self.is_dense) = (self.end_now().await?, true);
            }
            self.page.is_whole = self.at >= self.end;
            if self.page.is_whole || bytes > PAGE_BYTES {
                return Ok(true);
            }
            if Instant::now() > deadline {
                break;
            }
            let which = json!({ "seq": self.at + 1, "next_by_subj": self.of.filter });
            match self.nats.record(self.of, &which).await?.filter(|record| record.revision > self.at) {
                Some(record) => {
                    self.is_dense &= record.revision == self.at + 1;
                    (self.at, bytes) = (record.revision, bytes + record.value.len());
                    self.page.records.push(record);
                }
                None => {
                    let expected = self.end;
                    (self.end, self.is_dense) = (self.nats.newest(self.of).await?, true);
                    if self.end == expected {
                        return Err(self.nats.cannot_read(self.of));
                    }
                }
            }
        }
        Ok(false)
    }

    async fn end_now(&self) -> Result<Revision, StoreError> {
        if !self.of.is_whole_stream {
            return self.nats.newest(self.of).await;
        }
        // This costs the server less than finding the newest of many subjects.
        let head = self.nats.records_head(self.of.stream).await?;
        head.map(|head| head.last).ok_or_else(|| self.nats.unavailable("the directory's stream is gone"))
    }
}
