//! The cluster as the rules for logs see it.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    Cluster, ShardMap,
    logs::{Logs, Topology},
};
use crate::{
    StoreError,
    domain::log::life::{LogStorage, changed},
};

impl Cluster {
    pub(super) fn logs(&self) -> Logs<'_> {
        Logs(self)
    }
}

#[async_trait]
impl Topology for Cluster {
    fn map(&self) -> Result<Arc<ShardMap>, StoreError> {
        self.map()
    }

    async fn storage(&self, shard: &str, version: u64) -> Result<Arc<dyn LogStorage>, StoreError> {
        let shard = self.shard(shard).await?;
        if shard.map_version() < version {
            self.agree_with(&shard).await?;
        }
        Ok(shard.nats.clone())
    }

    async fn exchange_maps(&self, shard: &str) -> Result<(), StoreError> {
        self.agree_with(&*self.listed(shard)?).await
    }

    async fn prove_map(&self, shard: &str) -> Result<u64, StoreError> {
        let shard = self.shard(shard).await?;
        let proving = async {
            let meta = shard.meta().await?.ok_or_else(changed)?;
            if meta.map != *self.map()? {
                self.agree_with(&shard).await?;
                return Err(changed());
            }
            shard.rewrite_meta(&meta).await?.then_some(meta.map.version).ok_or_else(changed)
        };
        shard.proving_map.run(proving).await
    }
}
