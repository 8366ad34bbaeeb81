//! What teams and directories ask of a store: keyed records, each numbered by when it was written.

mod follower;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use lobby_protocol::Epoch;
use serde::{Deserialize, Serialize};

pub use self::follower::{DELETIONS_KEPT, Fold, Follower, View};
use super::team::TeamId;
use crate::StoreError;

/// Rises with every write. Zero stands for no record.
pub type Revision = u64;

/// One call to [`Records::changes`] returns about this much.
pub const PAGE_BYTES: usize = 8 << 20;

/// A revision in one life of the store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub epoch: Epoch,
    pub revision: Revision,
}

#[derive(Clone)]
pub struct Record {
    /// A kind, and mostly a dot and a name that is safe in a subject.
    pub key: String,
    pub revision: Revision,
    pub value: Bytes,
}

/// A store's answer to [`Records::changes`].
pub struct Batch {
    /// These follow nothing: what the caller had is void.
    pub from_start: bool,
    /// Oldest first.
    pub records: Vec<Record>,
    pub reached: Position,
    /// The caller now has the partition exactly as it was at `reached`. Otherwise it must ask again.
    pub whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// With every write that was acknowledged before the call. The proof may cost a write.
    Proven,
    /// As whoever thinks that it leads has it. This never writes.
    Likely,
}

/// Records that are read together, and in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Partition {
    /// The default team's hosts, shares and revocations.
    Default,
    /// The revocations of [`Partition::Default`] alone, so that they need not wait behind listings.
    DefaultRevocations,
    /// Every team, and the revocations of all but the default one.
    Registry,
    Shares(TeamId),
    Listings(TeamId, Placement),
}

impl Partition {
    pub fn topic(&self) -> Topic {
        match self {
            Self::Default => Topic::Directory(TeamId::default()),
            Self::DefaultRevocations | Self::Registry => Topic::Credentials,
            Self::Shares(team) | Self::Listings(team, _) => Topic::Directory(team.clone()),
        }
    }
}

/// Where a team's hosts and listings are. None is used twice, so a late request cannot reach its successor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    #[serde(flatten)]
    pub site: Site,
    /// How often the team has moved.
    pub generation: u64,
    /// Tells apart the copies of two movers.
    pub nonce: u32,
}

/// A shard, as one version of the shard map knew it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub shard: String,
    pub map_version: u64,
    /// How many shards had been given up by then.
    pub losses: usize,
}

/// What a writer tells other gateways to read again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topic {
    Credentials,
    Directory(TeamId),
}

#[async_trait]
pub trait Records: Send + Sync {
    /// Fails rather than leave out a record that it could not read.
    async fn changes(&self, of: &Partition, since: Option<Position>, freshness: Freshness)
    -> Result<Batch, StoreError>;

    /// Replaces the record under `key`. `None` when its revision is not the `expected` one.
    async fn put(
        &self,
        into: &Partition,
        epoch: &Epoch,
        key: &str,
        value: Bytes,
        expected: Option<Revision>,
    ) -> Result<Option<Revision>, StoreError>;

    /// Frees a record's space, if it is still there. Other readers are not told.
    async fn remove(&self, from: &Partition, record: &Position) -> Result<(), StoreError>;

    /// Frees the space of a team's shares and listings, wherever they are.
    async fn erase_team(&self, team: &TeamId) -> Result<(), StoreError>;

    /// Where the team's listings belong now. Refused while the deployment cannot have teams.
    async fn site_for(&self, _team: &TeamId) -> Result<Site, StoreError> {
        Ok(Site::default())
    }

    /// Whether the shard was given up, with whatever it held then.
    async fn is_lost(&self, _site: &Site) -> Result<bool, StoreError> {
        Ok(false)
    }

    /// Frees the space of listings that have moved on. Keys without a dot stay.
    async fn erase_listings(&self, _team: &TeamId, _placement: &Placement) -> Result<(), StoreError> {
        Ok(())
    }

    /// Whether gateways of the first release may be reading too.
    fn has_released_readers(&self) -> bool {
        false
    }

    /// Tells other gateways to look now instead of at their next turn. They may miss it.
    async fn announce(&self, _changed: &Partition) {}

    /// Passes on what gateways announce, until dropped.
    async fn listen(self: Arc<Self>, _hear: Arc<dyn Fn(Topic) + Send + Sync>) {}
}

/// Work that grows with the data takes too long for a thread that also serves sockets.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let stopped = |_| StoreError::Unavailable("the gateway is stopping".into());
    tokio::task::spawn_blocking(work).await.map_err(stopped)?
}
