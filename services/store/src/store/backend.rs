use std::sync::Arc;

use async_trait::async_trait;
use lobby_protocol::{Epoch, ProjectId};

use crate::{
    StoreError,
    cluster::{Health, LogSummary},
    domain::{
        log::{Log, WholeLog},
        notice::Listener,
        presence::PresenceStore,
    },
};

/// What the front door asks of the embedded store and of a cluster alike.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    fn log(self: Arc<Self>, project: &ProjectId) -> Arc<dyn Log>;

    fn presence(self: Arc<Self>, project: &ProjectId) -> Option<Arc<dyn PresenceStore>>;

    async fn subscribe(&self, project: &ProjectId, listener: Arc<dyn Listener>);

    fn health(&self) -> Health;

    fn shard_of(&self, project: &ProjectId) -> Option<String>;

    /// Every log that can be reached, and why any shard cannot.
    async fn logs(&self) -> (Vec<LogSummary>, Vec<StoreError>);

    /// Each shard's projects that have a seat, where seats are shared.
    async fn occupied(&self) -> Vec<Result<Vec<ProjectId>, StoreError>> {
        Vec::new()
    }

    /// The epoch of the project's log, unless it has none or only a restore that was cut short.
    async fn epoch_of(&self, project: &ProjectId) -> Result<Option<Epoch>, StoreError>;

    /// Makes a log that does not exist yet, all or nothing as far as readers can tell.
    async fn restore(&self, log: WholeLog) -> Result<(), StoreError>;

    /// Waits for a reason why this process can never serve.
    async fn refusal(&self) -> StoreError;
}
