//! All of a cluster's logs at once, for exports, imports and the console.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use lobby_protocol::{Epoch, Head, ProjectId};
use serde::Serialize;

use super::{Cluster, shard::Shard};
use crate::{
    Retry, StoreError,
    domain::{
        lobby::{LobbyId, LobbyKey},
        log::{Retention, WholeLog},
        team::TeamId,
    },
    engines::jetstream::{Label, Phase},
};

/// One project's log, as listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LogSummary {
    #[serde(skip_serializing_if = "TeamId::is_default")]
    pub team: TeamId,
    pub project: ProjectId,
    pub shard: String,
    pub head: Head,
    /// It has no stream of its own until its next event.
    pub asleep: bool,
}

impl LogSummary {
    pub fn lobby(&self) -> LobbyId {
        LobbyId { team: self.team.clone(), project: self.project.clone() }
    }
}

impl Cluster {
    pub async fn logs(&self) -> (Vec<LogSummary>, Vec<StoreError>) {
        let map = match self.map() {
            Ok(map) => map,
            Err(error) => return (Vec::new(), vec![error]),
        };
        let of_shard = async |name: &str| {
            let shard = self.shard(name).await?;
            let infos = shard.nats.log_infos().await?;
            // No log leaves a shard before that shard has the map that moves it.
            self.agree_with(&shard).await?;
            let whole = infos.into_iter().filter(|log| log.phase != Phase::Copying && !log.is_unused());
            let summary = whole.map(|log| LogSummary {
                head: log.head(self.retention),
                team: TeamId::default(),
                asleep: false,
                project: log.label.project,
                shard: name.into(),
            });
            Ok::<Vec<_>, StoreError>(summary.collect())
        };
        let (mut logs, mut problems) = (Vec::new(), Vec::new());
        for answer in join_all(map.shards().map(of_shard)).await {
            match answer {
                Ok(found) => logs.extend(found),
                Err(error) => problems.push(error),
            }
        }
        if self.map().is_ok_and(|now| now.version != map.version) {
            problems.push(StoreError::Unavailable("the shard map changed while the logs were listed".into()));
        }
        (logs, problems)
    }

    pub async fn epoch_of(&self, project: &ProjectId) -> Result<Option<Epoch>, StoreError> {
        let log = self.settled_owner(project).await?.nats.log_info(&LobbyKey::of(project)).await?;
        Ok(log.filter(|log| log.phase != Phase::Copying && !log.is_unused()).map(|log| log.label.epoch))
    }

    pub async fn restore(&self, log: WholeLog) -> Result<(), StoreError> {
        let label = Label::new(&log.lobby.project, log.epoch.clone(), 0);
        // The gateways may keep more than this command was told, and they trim what they do not.
        let retention = Retention::new(self.retention.events.max(log.events.len() as u64), self.retention.age);
        let restore = || async {
            let nats = &self.settled_owner(&log.lobby.project).await?.nats;
            // An earlier attempt's last step may have succeeded without an answer.
            if self.epoch_of(&log.lobby.project).await?.as_ref() == Some(&log.epoch) {
                return Ok(());
            }
            nats.go_live(&nats.copy_in(&label, log.last, &log.events, retention).await?).await
        };
        Retry::within(Duration::from_secs(30)).run(restore).await
    }

    async fn settled_owner(&self, project: &ProjectId) -> Result<Arc<Shard>, StoreError> {
        let map = self.map()?;
        let moving = || StoreError::Refused("logs are being moved between shards; finish that first".into());
        self.shard(map.ring.owner(project).filter(|_| map.previous.is_none()).ok_or_else(moving)?).await
    }
}
