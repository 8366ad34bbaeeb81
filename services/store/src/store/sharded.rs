use std::sync::Arc;

use async_trait::async_trait;
use lobby_protocol::Seq;
use lobby_protocol::checks::Check;

use super::backend::Backend;
use crate::{
    StoreError,
    cluster::{Cluster, Health, LogSummary, ShardedLog, ShardedPresence},
    domain::{
        lobby::LobbyId,
        log::{Log, WholeLog},
        notice::Listener,
        presence::PresenceStore,
        team::TeamId,
    },
};

#[async_trait]
impl Backend for Cluster {
    fn log(self: Arc<Self>, lobby: &LobbyId) -> Arc<dyn Log> {
        Arc::new(ShardedLog::new(self, lobby))
    }

    fn presence(self: Arc<Self>, lobby: &LobbyId) -> Option<Arc<dyn PresenceStore>> {
        Some(Arc::new(ShardedPresence::new(self, lobby)))
    }

    async fn subscribe(&self, lobby: &LobbyId, listener: Arc<dyn Listener>) {
        self.subscribe(lobby, listener).await;
    }

    fn health(&self) -> Health {
        self.health()
    }

    async fn check(&self) -> Vec<Check> {
        self.check().await
    }

    fn shard_of(&self, lobby: &LobbyId) -> Option<String> {
        self.shard_of(lobby)
    }

    async fn logs(&self) -> (Vec<LogSummary>, Vec<StoreError>) {
        self.summaries().await
    }

    async fn occupied(&self) -> Vec<Result<Vec<LobbyId>, StoreError>> {
        self.occupied().await
    }

    async fn erase_log(&self, lobby: &LobbyId) -> Result<Option<Seq>, StoreError> {
        self.erase(lobby).await
    }

    async fn erase_logs_of(&self, team: &TeamId) -> Result<(), StoreError> {
        self.erase_logs_of(team).await
    }

    async fn restore(&self, log: WholeLog) -> Result<(), StoreError> {
        self.restore(log).await
    }

    async fn refusal(&self) -> StoreError {
        self.refusal().await
    }
}
