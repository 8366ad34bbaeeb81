//! A project's log as a stream: its names, its settings and appending to it.

use async_nats::{
    HeaderMap,
    header::NATS_MESSAGE_ID,
    jetstream::stream::{Config, Info, Republish},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use lobby_protocol::{Epoch, Head, ProjectId, Seq};
use serde::{Deserialize, Serialize};

use super::connection::JetStream;
use crate::{
    StoreError,
    domain::{
        lobby::LobbyKey,
        log::{Appended, NewEvent, Retention},
    },
    hash::random_bits,
    json::{parse_versioned, to_json},
};

const FORMAT: u32 = 1;
const STREAM_PREFIX: &str = "lobby_log_";
const EVERY_LOG: &str = "lobby.log.>";
/// NATS refuses a longer stream description.
const MOST_DESCRIPTION_BYTES: usize = 4096;
pub(super) const TRACE_HEADER: &str = "traceparent";

impl LobbyKey {
    pub(super) fn of_stream(stream: &str) -> Option<Self> {
        Self::parse(stream.strip_prefix(STREAM_PREFIX)?)
    }

    pub(super) fn stream(&self) -> String {
        format!("{STREAM_PREFIX}{}", self)
    }

    /// Takes hosts' events. The epoch in it keeps a gateway from appending to another log than it thinks.
    pub(super) fn add_subject(&self, epoch: &Epoch) -> String {
        format!("lobby.log.{}.add.{epoch}", self)
    }

    /// Takes the events of a log that is being copied here.
    pub(super) fn copy_subject(&self, epoch: &Epoch) -> String {
        format!("lobby.log.{}.copy.{epoch}", self)
    }

    /// Carries news of the lobby, and is not stored.
    pub(super) fn live_subject(&self, rest: &str) -> String {
        format!("lobby.live.{}.{rest}", self)
    }
}

/// What a stream says of itself. It is in the description because NATS 2.9 keeps no metadata.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Label {
    pub(super) format: u32,
    pub project: ProjectId,
    pub epoch: Epoch,
    /// The seq before the log's first event ever.
    pub floor: Seq,
    /// A sealed log's age limit, which sealing clears in the stream itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) age_ms: Option<u64>,
}

impl Label {
    pub fn new(project: &ProjectId, epoch: Epoch, floor: Seq) -> Self {
        Self { format: FORMAT, project: project.clone(), epoch, floor, age_ms: None }
    }

    /// The stream's settings, taking events on `subject` from `first` on.
    pub(super) fn config(
        &self,
        subject: String,
        first: Seq,
        nats: &JetStream,
        retention: Retention,
    ) -> Result<Config, StoreError> {
        let name = LobbyKey::of(&self.project);
        let description = to_json(self);
        if description.len() > MOST_DESCRIPTION_BYTES {
            return Err(StoreError::TooLarge(MOST_DESCRIPTION_BYTES));
        }
        let (source, destination) = (format!("lobby.log.{name}.>"), name.live_subject(">"));
        let config = Config {
            description: Some(description),
            allow_direct: true,
            republish: Some(Republish { source, destination, headers_only: false }),
            first_sequence: (first > 1).then_some(first),
            ..nats.stream_config(&name.stream(), subject)
        };
        Ok(retaining(config, retention))
    }
}

fn retaining(config: Config, retention: Retention) -> Config {
    Config {
        max_messages: i64::try_from(retention.events).unwrap_or(i64::MAX),
        max_age: retention.age.min(std::time::Duration::from_nanos(i64::MAX as u64)),
        duplicate_window: retention.duplicate_window(),
        ..config
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Live,
    /// It is being moved away, and takes no more events.
    Sealed,
    /// It is being moved here, and is not whole yet.
    Copying,
}

#[derive(Clone, Debug)]
pub(crate) struct LogInfo {
    pub name: LobbyKey,
    pub label: Label,
    pub phase: Phase,
    pub first: Seq,
    pub last: Seq,
    pub(super) config: Config,
}

impl LogInfo {
    fn new(name: LobbyKey, info: Info) -> Result<Self, StoreError> {
        let description = info.config.description.as_deref().unwrap_or_default();
        let label: Label = parse_versioned(&format!("the stream {}", name.stream()), FORMAT, description.as_bytes())?;
        let takes_events = info.config.subjects == [name.add_subject(&label.epoch)];
        let phase = match info.config.sealed {
            true => Phase::Sealed,
            _ if takes_events => Phase::Live,
            _ => Phase::Copying,
        };
        let last = info.state.last_sequence;
        let first = if info.state.messages == 0 { last + 1 } else { info.state.first_sequence };
        Ok(Self { name, label, phase, first, last, config: info.config })
    }

    /// It has never had an event.
    pub fn is_unused(&self) -> bool {
        self.last <= self.label.floor
    }

    pub fn head(&self, retention: Retention) -> Head {
        if self.is_unused() {
            return Head::vacant(self.last);
        }
        let first = self.first.max(retention.first_allowed(self.last));
        Head { epoch: Some(self.label.epoch.clone()), first, last: self.last }
    }
}

impl JetStream {
    pub async fn log_info(&self, name: &LobbyKey) -> Result<Option<LogInfo>, StoreError> {
        self.stream_info(&name.stream()).await?.map(|info| LogInfo::new(name.clone(), info)).transpose()
    }

    /// Makes an empty log whose first event will follow `floor`, unless another gateway has just made one.
    pub async fn create_log(&self, project: &ProjectId, floor: Seq, retention: Retention) -> Result<(), StoreError> {
        if floor > 0 {
            self.require_first_seq()?;
        }
        let (name, label) = (LobbyKey::of(project), Label::new(project, Epoch::from_random(random_bits()), floor));
        let config = label.config(name.add_subject(&label.epoch), floor + 1, self, retention)?;
        self.create_stream(&config).await
    }

    pub async fn append(
        &self,
        name: &LobbyKey,
        epoch: &Epoch,
        event: &NewEvent,
    ) -> Result<impl Future<Output = Result<Appended, StoreError>> + use<>, StoreError> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, event.id.as_str());
        if let Some(trace) = &event.trace {
            headers.insert(TRACE_HEADER, trace.as_str());
        }
        let (ack, epoch) =
            (self.publish(name.add_subject(epoch), Some(headers), event.json.clone()).await?, epoch.clone());
        Ok(async move {
            // A cluster acknowledges a duplicate whose original is still in flight without a seq.
            let ack = ack.await?.filter(|ack| ack.sequence > 0);
            let ack = ack.ok_or_else(|| StoreError::Unavailable("JetStream gave the event no seq yet".into()))?;
            Ok(Appended { epoch, seq: ack.sequence, duplicate: ack.duplicate })
        })
    }

    /// Gives a live log this retention, if it has another.
    pub async fn retain(&self, log: &LogInfo, retention: Retention) -> Result<(), StoreError> {
        let wanted = retaining(log.config.clone(), retention);
        if log.phase != Phase::Live || wanted == log.config {
            return Ok(());
        }
        self.update_stream(&wanted).await
    }

    pub async fn delete_log(&self, name: &LobbyKey) -> Result<(), StoreError> {
        self.delete_stream(&name.stream()).await
    }

    pub async fn log_count(&self) -> Result<usize, StoreError> {
        // Past the end, the answer holds only the total.
        Ok(self.stream_names(EVERY_LOG, i32::MAX as usize).await?.1)
    }

    /// Pages shift when streams come and go meanwhile, so a caller that must miss none lists until nothing changes.
    pub async fn log_names(&self) -> Result<Vec<LobbyKey>, StoreError> {
        let mut streams = Vec::new();
        loop {
            let (page, total) = self.stream_names(EVERY_LOG, streams.len()).await?;
            let is_last = page.is_empty() || streams.len() + page.len() >= total;
            streams.extend(page);
            if is_last {
                let mut names: Vec<_> = streams.iter().filter_map(|stream| LobbyKey::of_stream(stream)).collect();
                names.sort_unstable();
                names.dedup();
                return Ok(names);
            }
        }
    }

    pub async fn log_infos(&self) -> Result<Vec<LogInfo>, StoreError> {
        let infos = stream::iter(self.log_names().await?).map(|name| async move { self.log_info(&name).await });
        Ok(infos.buffered(16).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }
}
