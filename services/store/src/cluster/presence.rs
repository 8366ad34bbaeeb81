//! A lobby's seats, in the Redis of the shard that owns its project.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use lobby_protocol::ProjectId;

use super::Cluster;
use crate::{
    StoreError,
    domain::{
        key::LobbyKey,
        presence::{Claim, PresenceStore, Seat, SeatChange},
    },
};

pub(crate) struct ShardedPresence {
    cluster: Arc<Cluster>,
    project: ProjectId,
    key: LobbyKey,
}

impl ShardedPresence {
    pub fn new(cluster: Arc<Cluster>, project: &ProjectId) -> Self {
        Self { cluster, project: project.clone(), key: LobbyKey::of(project) }
    }
}

#[async_trait]
impl PresenceStore for ShardedPresence {
    async fn exchange(&self, changes: &[SeatChange]) -> Result<Vec<Seat>, StoreError> {
        let map = self.cluster.map()?;
        let owner = map.ring.owner(&self.project);
        let owner = owner.ok_or_else(|| StoreError::Unavailable("no shard may hold this project".into()))?;
        self.cluster.listed(owner)?.redis.exchange(&self.key, &self.project, changes).await
    }

    async fn announce(&self, taken: &[Claim]) {
        for shard in self.cluster.shards_of(&self.project) {
            shard.nats.announce(&self.key, taken).await;
        }
    }
}

impl Cluster {
    /// Each shard's projects that have a seat.
    pub async fn occupied(&self) -> Vec<Result<Vec<ProjectId>, StoreError>> {
        let Ok(map) = self.map() else { return Vec::new() };
        join_all(map.shards().map(async |name| self.listed(name)?.redis.occupied().await)).await
    }
}
