//! A project's log: numbered events, kept for a time.

mod extent;
pub(crate) mod life;
mod paging;
pub(crate) mod policy;
mod retention;

use std::ops::RangeInclusive;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use lobby_protocol::{Epoch, Head, Seq};

pub use self::{
    extent::{Extent, Parent},
    paging::read_range,
    policy::{BadSleepAfter, SleepAfter},
    retention::Retention,
};
use super::lobby::LobbyId;
use crate::{StoreError, hash::digest};

/// An event on its way into a log. Submitting the same one again stores it once.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewEvent {
    pub json: Bytes,
    /// A W3C `traceparent`, which travels with the event to other gateways.
    pub trace: Option<String>,
    pub(crate) id: String,
}

impl NewEvent {
    /// With `resendable`, an equal event within the duplicate window counts as this one.
    pub fn new(json: String, resendable: bool) -> Self {
        let id = if resendable { digest(json.as_bytes()) } else { format!("{:032x}", fastrand::u128(..)) };
        Self { json: json.into(), trace: None, id }
    }
}

/// Where an event was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    pub epoch: Epoch,
    pub seq: Seq,
    /// It was there already, and nobody is told of it again.
    pub duplicate: bool,
}

/// The store's answer to a submitted event, within a bounded time.
pub type Receipt = BoxFuture<'static, Result<Appended, StoreError>>;

/// An event in a log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stored {
    pub seq: Seq,
    pub received_ms: u64,
    pub json: Bytes,
    /// Known while a resend of the event is still to be recognised.
    pub(crate) id: Option<String>,
}

/// What a log still holds of a range.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// Events of the range before this seq are gone. It may lie past the range's end.
    pub first: Seq,
    /// Every event from `first` to the range's end.
    pub events: Vec<Stored>,
}

/// A log with all that it keeps, as an export holds it.
pub(crate) struct WholeLog {
    pub lobby: LobbyId,
    pub epoch: Epoch,
    pub last: Seq,
    /// Dense, and ending at `last` unless empty.
    pub events: Vec<Stored>,
}

/// One project's log. Every call makes one attempt and ends within a bounded time. Callers retry.
#[async_trait]
pub trait Log: Send + Sync {
    /// Which events the log holds, including every event acknowledged before the call.
    async fn extent(&self) -> Result<Extent, StoreError>;

    async fn head(&self) -> Result<Head, StoreError> {
        Ok(self.extent().await?.head)
    }

    /// Reads `seqs`, which must end at or before a known head of the log `epoch`.
    async fn read(&self, epoch: &Epoch, seqs: RangeInclusive<Seq>) -> Result<Page, StoreError>;

    /// Puts `event` on its way, making the log if needed. Events submitted one after another keep their order.
    async fn submit(&self, event: &NewEvent) -> Result<Receipt, StoreError>;
}
