use std::sync::Arc;

use async_trait::async_trait;
use lobby_protocol::Seq;
use lobby_protocol::checks::Check;

use crate::{
    StoreError,
    cluster::{Health, LogSummary},
    domain::{
        lobby::LobbyId,
        log::{Log, WholeLog},
        notice::Listener,
        presence::PresenceStore,
        team::TeamId,
    },
};

/// What the front door asks of the embedded store and of a cluster alike.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    fn log(self: Arc<Self>, lobby: &LobbyId) -> Arc<dyn Log>;

    fn presence(self: Arc<Self>, lobby: &LobbyId) -> Option<Arc<dyn PresenceStore>>;

    async fn subscribe(&self, lobby: &LobbyId, listener: Arc<dyn Listener>);

    fn health(&self) -> Health;

    async fn check(&self) -> Vec<Check>;

    fn shard_of(&self, lobby: &LobbyId) -> Option<String>;

    /// Every log that can be reached, and why any shard cannot.
    async fn logs(&self) -> (Vec<LogSummary>, Vec<StoreError>);

    /// Each shard's projects that have a seat, where seats are shared.
    async fn occupied(&self) -> Vec<Result<Vec<LobbyId>, StoreError>> {
        Vec::new()
    }

    async fn erase_log(&self, lobby: &LobbyId) -> Result<Option<Seq>, StoreError>;

    async fn erase_logs_of(&self, team: &TeamId) -> Result<(), StoreError>;

    /// Makes a log that does not exist yet, all or nothing as far as readers can tell.
    async fn restore(&self, log: WholeLog) -> Result<(), StoreError>;

    /// Waits for a reason why this process can never serve.
    async fn refusal(&self) -> StoreError;
}
