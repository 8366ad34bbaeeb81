//! All of a cluster's logs at once, for exports, imports and the console.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, future::join_all, stream};
use lobby_protocol::{Head, ProjectId, Seq};
use serde::Serialize;

use super::{
    Cluster, ShardMap,
    log::despite_others,
    logs::{Found, Listed},
};
use crate::{
    Retry, StoreError,
    domain::{
        lobby::{LobbyId, LobbyKey},
        log::{WholeLog, life::View},
        team::TeamId,
    },
};

const READS_AT_ONCE: usize = 16;
/// How long a command waits for a store that is away.
const TIMEOUT: Duration = Duration::from_secs(30);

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
    /// Every log that has had an event and can be reached, and why any shard cannot be.
    pub async fn summaries(&self) -> (Vec<LogSummary>, Vec<StoreError>) {
        let map = match self.map() {
            Ok(map) => map,
            Err(error) => return (Vec::new(), vec![error]),
        };
        let (mut logs, mut problems) = (Vec::new(), Vec::new());
        for answer in join_all(map.shards().map(|shard| self.summaries_on(&map, shard))).await {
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

    async fn summaries_on(&self, map: &ShardMap, shard: &str) -> Result<Vec<LogSummary>, StoreError> {
        let listed = despite_others(|| self.logs().list(map, shard, false)).await?;
        let summaries = stream::iter(listed).map(|log| self.summary(shard, log)).buffered(READS_AT_ONCE);
        let summaries: Vec<_> = summaries.try_collect().await?;
        // No log leaves a shard before that shard has the map that moves it.
        self.agree_with(&*self.listed(shard)?).await?;
        Ok(summaries.into_iter().filter(|log| log.head.epoch.is_some()).collect())
    }

    async fn summary(&self, shard: &str, log: Listed) -> Result<LogSummary, StoreError> {
        let found = match log.record.held().filter(|_| log.is_asleep()) {
            Some(head) => {
                let (storage, key) = (self.listed(shard)?.nats.clone(), LobbyKey::of(&log.lobby));
                Found::Log(View { storage, key, head: head.clone(), stream: None })
            }
            None => despite_others(|| self.logs().find(&log.lobby)).await?.0,
        };
        let (head, asleep) =
            (found.extent(self.retention).head, matches!(found, Found::Log(log) if log.stream.is_none()));
        Ok(LogSummary { team: log.lobby.team, project: log.lobby.project, shard: shard.into(), head, asleep })
    }

    /// A restored log needs a head, so this upgrades a deployment of format 1.
    pub async fn restore(&self, log: WholeLog) -> Result<(), StoreError> {
        self.upgrade_if_needed().await?;
        let restore = || async {
            self.logs().restore(&log).await?;
            let extent = self.logs().find(&log.lobby).await?.0.extent(self.retention);
            if extent.descends_from(&log.epoch) {
                return Ok(());
            }
            Err(StoreError::Refused(format!("a host began another log of {} during the import", log.lobby)))
        };
        Retry::within(TIMEOUT).run(restore).await
    }

    pub async fn erase(&self, lobby: &LobbyId) -> Result<Option<Seq>, StoreError> {
        despite_others(|| self.logs().erase(lobby)).await
    }

    pub async fn erase_logs_of(&self, team: &TeamId) -> Result<(), StoreError> {
        // Until a pass finds nothing, since a log that is being moved can go by between the lists of two shards.
        let (map, mut clean_passes) = (self.map()?, 0);
        for _ in 0..10 {
            clean_passes += 1;
            for shard in map.shards() {
                let listed = despite_others(|| self.logs().list(&map, shard, false)).await?;
                for log in listed.iter().filter(|log| log.lobby.team == *team && log.record.held().is_some()) {
                    despite_others(|| self.logs().forget(&log.lobby)).await?;
                    clean_passes = 0;
                }
            }
            if clean_passes > u32::from(map.previous.is_some()) {
                return Ok(());
            }
        }
        Err(StoreError::Unavailable("the team's logs keep appearing; is a gateway cut off from home?".into()))
    }
}
