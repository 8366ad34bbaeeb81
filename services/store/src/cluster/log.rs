//! A project's log on whichever shard has it.

use std::{ops::RangeInclusive, sync::Arc};

use async_trait::async_trait;
use lobby_protocol::{Epoch, Head, ProjectId, Seq};
use parking_lot::Mutex;

use super::{Cluster, locate::Place, shard::Shard};
use crate::{
    StoreError,
    coalesced::Coalesced,
    domain::{
        lobby::LobbyKey,
        log::{Log, NewEvent, Page, Receipt},
    },
};

/// Where the log was last found.
#[derive(Clone)]
struct Found {
    shard: Arc<Shard>,
    epoch: Epoch,
    takes_events: bool,
    layout: u64,
}

pub(crate) struct ShardedLog {
    cluster: Arc<Cluster>,
    project: ProjectId,
    name: LobbyKey,
    found: Arc<Mutex<Option<Found>>>,
    making: Coalesced<Result<Found, StoreError>>,
}

impl ShardedLog {
    pub fn new(cluster: Arc<Cluster>, project: &ProjectId) -> Self {
        Self {
            cluster,
            project: project.clone(),
            name: LobbyKey::of(project),
            found: Arc::default(),
            making: Coalesced::default(),
        }
    }

    fn remembered(&self) -> Option<Found> {
        self.found.lock().clone().filter(|found| found.layout == self.cluster.layout())
    }

    async fn locate(&self) -> Result<(Place, Option<Found>), StoreError> {
        let layout = self.cluster.layout();
        let place = self.cluster.locate(&self.project, &self.name).await?;
        let found = match &place {
            Place::Live(shard, log) | Place::Moving(shard, log) => Some(Found {
                shard: shard.clone(),
                epoch: log.label.epoch.clone(),
                takes_events: matches!(place, Place::Live(..)),
                layout,
            }),
            Place::Vacant(..) => None,
        };
        self.found.lock().clone_from(&found);
        Ok((place, found))
    }

    /// The log, made if need be, once it takes events.
    async fn make(&self) -> Result<Found, StoreError> {
        if let Some(found) = self.remembered().filter(|found| found.takes_events) {
            return Ok(found);
        }
        let (place, mut found) = self.locate().await?;
        if let Place::Vacant(shard, floor) = place {
            shard.nats.create_log(&self.project, floor, self.cluster.retention).await?;
            // This finds the winner of a race to make it, and reads the shard's map before anything is appended.
            (_, found) = self.locate().await?;
        }
        found
            .filter(|found| found.takes_events)
            .ok_or_else(|| StoreError::Unavailable("the project's log is being moved".into()))
    }
}

#[async_trait]
impl Log for ShardedLog {
    async fn head(&self) -> Result<Head, StoreError> {
        Ok(match self.locate().await?.0 {
            Place::Live(_, log) | Place::Moving(_, log) => log.head(self.cluster.retention),
            Place::Vacant(_, floor) => Head::vacant(floor),
        })
    }

    async fn read(&self, epoch: &Epoch, seqs: RangeInclusive<Seq>) -> Result<Page, StoreError> {
        let found = match self.remembered().filter(|found| found.epoch == *epoch && found.takes_events) {
            Some(found) => found,
            None => {
                self.locate().await?.1.ok_or_else(|| StoreError::Unavailable("the project has no log now".into()))?
            }
        };
        let page = found.shard.nats.read(&self.name, epoch, seqs, self.cluster.retention.cutoff_ms()).await;
        page.inspect_err(|_| *self.found.lock() = None)
    }

    async fn submit(&self, event: &NewEvent) -> Result<Receipt, StoreError> {
        let found = match self.remembered().filter(|found| found.takes_events) {
            Some(found) => found,
            None => Box::pin(self.making.run(self.make())).await?,
        };
        let (ack, remembered) = (found.shard.nats.append(&self.name, &found.epoch, event).await?, self.found.clone());
        Ok(Box::pin(async move { ack.await.inspect_err(|_| *remembered.lock() = None) }))
    }
}
