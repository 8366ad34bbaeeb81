//! Names that earlier releases had. They keep working, and nothing in the workspace uses them.
#![allow(deprecated)]

use std::{ops::RangeInclusive, sync::Arc};

use async_trait::async_trait;
use lobby_protocol::{Epoch, Head, ProjectId, Seq};
use tokio::sync::watch;

#[deprecated = "use `PresenceStore`"]
pub use crate::PresenceStore as Seats;
use crate::{
    Directory, Listener, LobbyId, Location, Log, NewEvent, Page, Receipt, Retention, Revocation, Store, StoreError,
};

#[deprecated = "use `HelloTime`"]
pub type Stamp = crate::HelloTime;

#[deprecated = "use `GzipPart`"]
pub type Piece = crate::domain::directory::GzipPart;

#[deprecated = "use `cluster`"]
pub mod shards {
    pub use crate::cluster::{
        BadShardFile, Change, ChangePlan as Plan, Member, Move, Pin, Progress, Ring, ShardFile, ShardMap, Shards,
    };
}

#[deprecated = "use `Store::log`, `Store::presence` and `Store::subscribe`"]
#[async_trait]
pub trait Room: Send + Sync {
    async fn follow(&self, listener: Arc<dyn Listener>);
    async fn head(&self) -> Result<Head, StoreError>;
    async fn read(&self, epoch: &Epoch, seqs: RangeInclusive<Seq>) -> Result<Page, StoreError>;
    async fn submit(&self, event: &NewEvent) -> Result<Receipt, StoreError>;
    fn seats(&self) -> Option<&dyn Seats>;
}

struct Parts {
    store: Store,
    project: ProjectId,
    log: Arc<dyn Log>,
    presence: Option<Arc<dyn Seats>>,
}

#[async_trait]
impl Room for Parts {
    async fn follow(&self, listener: Arc<dyn Listener>) {
        self.store.subscribe(&self.project, listener).await;
    }

    async fn head(&self) -> Result<Head, StoreError> {
        self.log.head().await
    }

    async fn read(&self, epoch: &Epoch, seqs: RangeInclusive<Seq>) -> Result<Page, StoreError> {
        self.log.read(epoch, seqs).await
    }

    async fn submit(&self, event: &NewEvent) -> Result<Receipt, StoreError> {
        self.log.submit(event).await
    }

    fn seats(&self) -> Option<&dyn Seats> {
        self.presence.as_deref()
    }
}

impl Store {
    #[deprecated = "use `Store::occupied_lobbies`, which has every team's"]
    pub async fn occupied(&self) -> Vec<Result<Vec<ProjectId>, StoreError>> {
        let of_default = |lobby: LobbyId| lobby.team.is_default().then_some(lobby.project);
        let shards = self.occupied_lobbies().await.into_iter();
        shards.map(|lobbies| Ok(lobbies?.into_iter().filter_map(of_default).collect())).collect()
    }

    #[deprecated = "use `Store::log`, `Store::presence` and `Store::subscribe`"]
    pub fn room(&self, project: &ProjectId) -> Arc<dyn Room> {
        let (log, presence) = (self.log(project), self.presence(project));
        Arc::new(Parts { store: self.clone(), project: project.clone(), log, presence })
    }

    #[deprecated = "use `Store::open`"]
    pub async fn visit(location: Location, retention: Retention) -> Result<Self, StoreError> {
        Self::open(location, retention).await
    }

    #[deprecated = "use `Store::open_existing`"]
    pub async fn visit_existing(location: Location, retention: Retention) -> Result<Self, StoreError> {
        Self::open_existing(location, retention).await
    }
}

impl Directory {
    /// Every revocation of the default team, as of the latest read. `None` before the first.
    #[deprecated = "use `Teams::is_revoked` and `Teams::changes`"]
    pub fn revocations(&self) -> watch::Receiver<Option<Arc<[Revocation]>>> {
        self.teams.default_revocations.subscribe()
    }

    #[deprecated = "use `Teams::revoke`"]
    pub async fn revoke(&self, revocation: &Revocation) -> Result<(), StoreError> {
        self.teams.revoke(self.team(), revocation).await
    }
}
