//! Where a stream of records ends, and the proof that whoever says so still leads.
//!
//! A leader that is cut off answers for many seconds after another was elected, so only a write proves the head.
//! But once a write is acknowledged, only a node that has it can be elected, and that node has just heard from the
//! leader and so waits before it stands. For that long, any leader that has the write is the only one.

use std::time::Duration;

use async_nats::jetstream::{ErrorCode, stream::Config};
use bytes::Bytes;
use lobby_protocol::Epoch;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use super::{JetStream, Stream};
use crate::{
    StoreError,
    coalesced::Coalesced,
    domain::records::Revision,
    hash::random_bits,
    json::{parse_versioned, to_json},
};

const FORMAT: u32 = 1;
/// Well under the four seconds that a follower waits.
const LEASE: Duration = Duration::from_millis(1500);
/// The key of the record that is written only to be acknowledged. The first release ignores it.
const BARRIER: &str = "barrier";

#[derive(Serialize, Deserialize)]
struct Label {
    format: u32,
    epoch: Epoch,
}

#[derive(Clone)]
pub struct Head {
    pub epoch: Epoch,
    pub last: Revision,
    pub messages: u64,
    is_replicated: bool,
    answered: Instant,
}

/// What this process knows of one stream's leader.
#[derive(Default)]
pub struct Leader {
    asking: Coalesced<Result<Option<Head>, StoreError>>,
    proving: Coalesced<Result<(Epoch, Revision), StoreError>>,
    lease: Mutex<Option<Lease>>,
}

/// The latest write of this process that the stream acknowledged.
struct Lease {
    epoch: Epoch,
    revision: Revision,
    sent: Instant,
    /// After a reconnect, requests may reach other servers than the write did.
    interruptions: u64,
}

#[derive(Deserialize)]
struct Info {
    config: Settings,
    state: State,
    cluster: Option<Group>,
}

#[derive(Deserialize)]
struct Settings {
    #[serde(default)]
    description: String,
    num_replicas: usize,
}

#[derive(Deserialize)]
struct State {
    messages: u64,
    last_seq: Revision,
}

#[derive(Deserialize)]
struct Group {
    #[serde(default)]
    leader: String,
}

impl JetStream {
    /// The head as a leader gives it, or `None` if there is no such stream.
    pub(super) async fn records_head(&self, stream: Stream) -> Result<Option<Head>, StoreError> {
        let ask = async {
            let info = self.ask("STREAM.INFO", stream, &Value::Null, &[ErrorCode::STREAM_NOT_FOUND]).await?;
            let Some(Info { config, state, cluster }) = info else { return Ok(None) };
            let is_replicated = config.num_replicas > 1;
            // A group without a leader may still answer, with a state that is behind.
            if is_replicated && cluster.is_none_or(|group| group.leader.is_empty()) {
                return Err(self.unavailable("the stream has no leader"));
            }
            let Label { epoch, .. } = parse_versioned("the directory", FORMAT, config.description.as_bytes())?;
            let (last, messages) = (state.last_seq, state.messages);
            Ok(Some(Head { epoch, last, messages, is_replicated, answered: Instant::now() }))
        };
        self.readers.leaders[stream.index].asking.run(ask).await
    }

    pub(super) async fn make_records(&self, stream: Stream) -> Result<Head, StoreError> {
        let label = Label { format: FORMAT, epoch: Epoch::from_random(random_bits()) };
        let usual = self.stream_config(stream.name, stream.subject(&label.epoch, ">"));
        self.create_stream(&Config { description: Some(to_json(&label)), max_messages_per_subject: 1, ..usual })
            .await?;
        self.records_head(stream).await?.ok_or_else(|| self.unavailable("the directory's stream is not ready"))
    }

    /// A head that is past every write that was acknowledged before `head` was asked for.
    pub(super) async fn prove(&self, stream: Stream, head: Head) -> Result<Head, StoreError> {
        let leader = &self.readers.leaders[stream.index];
        let covers = |lease: &Lease| {
            (&lease.epoch, lease.interruptions) == (&head.epoch, self.interruptions())
                && lease.revision <= head.last
                && head.answered < lease.sent + LEASE
        };
        if !head.is_replicated || leader.lease.lock().as_ref().is_some_and(covers) {
            return Ok(head);
        }
        let barrier = async {
            let subject = stream.subject(&head.epoch, BARRIER);
            let written = self.write_to(stream, &head.epoch, subject, Bytes::from_static(b"{}"), None).await?;
            Ok((head.epoch.clone(), written.ok_or_else(|| self.unavailable("a barrier was not stored"))?))
        };
        match leader.proving.run(barrier).await {
            Ok((epoch, last)) if epoch == head.epoch => Ok(Head { last, ..head }),
            Ok(_) => Err(self.unavailable("the directory's stream was replaced")),
            // A full store must stay readable, and then it is enough that the leader still hears its followers.
            Err(StoreError::Full(_)) => self.stream_info(stream.name).await.map(|_| head),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn write_to(
        &self,
        stream: Stream,
        epoch: &Epoch,
        subject: String,
        value: Bytes,
        expected: Option<Revision>,
    ) -> Result<Option<Revision>, StoreError> {
        let (sent, interruptions) = (Instant::now(), self.interruptions());
        let written = self.swap(subject, value, expected).await?;
        let mut lease = self.readers.leaders[stream.index].lease.lock();
        // A lease that every write renewed would keep being ahead of the heads that are on their way.
        if let Some(revision) = written
            && lease.as_ref().is_none_or(|lease| lease.sent + LEASE / 3 < sent)
        {
            *lease = Some(Lease { epoch: epoch.clone(), revision, sent, interruptions });
        }
        Ok(written)
    }
}
