use async_trait::async_trait;
use bytes::Bytes;
use lobby_protocol::Epoch;

use super::Cluster;
use crate::{
    StoreError,
    domain::directory::records::{Changes, Position, Records, Revision},
};

/// The directory is on the home shard.
#[async_trait]
impl Records for Cluster {
    async fn changes(&self, since: Option<Position>) -> Result<Changes, StoreError> {
        self.home().await?.nats.changes(since).await
    }

    async fn put(
        &self,
        epoch: &Epoch,
        key: &str,
        value: Bytes,
        expected: Option<Revision>,
    ) -> Result<Option<Revision>, StoreError> {
        self.home().await?.nats.put(epoch, key, value, expected).await
    }

    async fn remove(&self, record: &Position) -> Result<(), StoreError> {
        self.home().await?.nats.remove(record).await
    }
}
