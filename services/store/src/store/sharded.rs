use std::sync::Arc;

use async_trait::async_trait;
use lobby_protocol::{Epoch, ProjectId};

use super::backend::Backend;
use crate::{
    StoreError,
    cluster::{Cluster, Health, LogSummary, ShardedLog, ShardedPresence},
    domain::{
        log::{Log, WholeLog},
        notice::Listener,
        presence::PresenceStore,
    },
};

#[async_trait]
impl Backend for Cluster {
    fn log(self: Arc<Self>, project: &ProjectId) -> Arc<dyn Log> {
        Arc::new(ShardedLog::new(self, project))
    }

    fn presence(self: Arc<Self>, project: &ProjectId) -> Option<Arc<dyn PresenceStore>> {
        Some(Arc::new(ShardedPresence::new(self, project)))
    }

    async fn subscribe(&self, project: &ProjectId, listener: Arc<dyn Listener>) {
        self.subscribe(project, listener).await;
    }

    fn health(&self) -> Health {
        self.health()
    }

    fn shard_of(&self, project: &ProjectId) -> Option<String> {
        self.shard_of(project)
    }

    async fn logs(&self) -> (Vec<LogSummary>, Vec<StoreError>) {
        self.logs().await
    }

    async fn occupied(&self) -> Vec<Result<Vec<ProjectId>, StoreError>> {
        self.occupied().await
    }

    async fn epoch_of(&self, project: &ProjectId) -> Result<Option<Epoch>, StoreError> {
        self.epoch_of(project).await
    }

    async fn restore(&self, log: WholeLog) -> Result<(), StoreError> {
        self.restore(log).await
    }

    async fn refusal(&self) -> StoreError {
        self.refusal().await
    }
}
