//! A log's live stream, as its storage reports it.

use lobby_protocol::{Epoch, Seq};
use serde::{Deserialize, Serialize};

use super::{Id, LogHead, Revision};
use crate::domain::{lobby::LobbyId, log::Retention};

/// Tells a lobby's streams apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StreamId {
    /// The one stream that a log has in format 1.
    Original,
    Fresh(Id),
}

/// What a stream says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamLabel {
    #[serde(flatten)]
    pub lobby: LobbyId,
    pub epoch: Epoch,
    /// The seq before the log's first event ever.
    pub floor: Seq,
    /// `None` for a stream of format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub life: Option<Life>,
}

/// The wake that made a stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Life {
    pub id: Id,
    /// The stream's first message is the event after this seq.
    pub base: Seq,
    /// Of the head that was to name it.
    pub revision: Revision,
    pub tenure: u32,
    /// The size of the packed prefix.
    pub packed_bytes: u64,
}

impl StreamLabel {
    pub fn id(&self) -> StreamId {
        self.life.as_ref().map_or(StreamId::Original, |life| StreamId::Fresh(life.id))
    }

    /// An event's seq is this much more than its place in the stream.
    pub fn base(&self) -> Seq {
        self.life.as_ref().map_or(0, |life| life.base)
    }

    /// The head that stands for a log of format 1.
    pub fn original_head(&self) -> LogHead {
        LogHead { live: Some(StreamId::Original), ..LogHead::empty(self.lobby.clone(), self.epoch.clone(), self.floor) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// It listens for no more events, but some may still be on their way in.
    Fenced,
    /// It has its marker.
    Ended,
    /// It took events after its marker, which the log does not have.
    Overrun,
    /// It only stands in for a stream that was deleted.
    Lost,
    /// A mover of format 1 has yet to finish copying it.
    Copying,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    pub label: StreamLabel,
    pub phase: Phase,
    /// The events that it has, without the marker and whatever follows that.
    pub first: Seq,
    pub last: Seq,
    pub retention: Retention,
    pub replicas: usize,
    pub bytes: u64,
    pub created_ms: u64,
    /// When it last took a message, or else was made.
    pub active_ms: u64,
}

impl Stream {
    /// It has never had an event.
    pub fn is_unused(&self) -> bool {
        self.last <= self.label.base().max(self.label.floor)
    }
}
