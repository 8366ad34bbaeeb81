//! What the directory asks of a store: keyed records, each numbered by when it was written.

use async_trait::async_trait;
use bytes::Bytes;
use lobby_protocol::Epoch;

use crate::StoreError;

/// Rises with every write. Zero stands for no record.
pub type Revision = u64;

/// A revision in one life of the store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub epoch: Epoch,
    pub revision: Revision,
}

pub struct Record {
    pub key: String,
    pub revision: Revision,
    pub value: Bytes,
}

pub struct Changes {
    /// These follow nothing: what the caller had is void.
    pub from_start: bool,
    /// Oldest first.
    pub records: Vec<Record>,
    pub reached: Position,
    /// The caller now has the store exactly as it was at `reached`, which includes every write acknowledged before
    /// the call. Otherwise it must ask again.
    pub whole: bool,
}

#[async_trait]
pub trait Records: Send + Sync {
    async fn changes(&self, since: Option<Position>) -> Result<Changes, StoreError>;

    /// Replaces the record under `key`. `None` when its revision is not the `expected` one.
    async fn put(
        &self,
        epoch: &Epoch,
        key: &str,
        value: Bytes,
        expected: Option<Revision>,
    ) -> Result<Option<Revision>, StoreError>;

    /// Frees a record's space, if it is still there. Other readers are not told.
    async fn remove(&self, record: &Position) -> Result<(), StoreError>;
}
