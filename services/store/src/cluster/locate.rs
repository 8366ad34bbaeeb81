//! Finding a project's log, at rest or in the middle of a move.
//!
//! Only the mover seals, copies and deletes. A gateway reads what it did, and relies on two rules:
//! a log that is live and has events is the project's one log; and anything else is believed only after that
//! shard's own copy of the map has been read, which may show that the gateway is behind.

use std::sync::Arc;

use lobby_protocol::{ProjectId, Seq};

use super::{Cluster, ShardMap, shard::Shard};
use crate::{
    StoreError,
    domain::lobby::LobbyKey,
    engines::jetstream::{LogInfo, Phase},
};

const MOST_MAP_CHANGES: usize = 4;

pub(super) enum Place {
    Live(Arc<Shard>, LogInfo),
    /// It can be read here, and takes no event until the mover is done with it.
    Moving(Arc<Shard>, LogInfo),
    /// There is no log. It is to be made here, and to start after this seq.
    Vacant(Arc<Shard>, Seq),
}

impl Cluster {
    pub(super) async fn locate(&self, project: &ProjectId, name: &LobbyKey) -> Result<Place, StoreError> {
        for _ in 0..MOST_MAP_CHANGES {
            let map = self.map()?;
            let place = self.locate_under(&map, project, name).await;
            if Arc::ptr_eq(&map, &self.map()?) {
                return place;
            }
        }
        Err(StoreError::Unavailable("the shard map keeps changing".into()))
    }

    async fn locate_under(&self, map: &ShardMap, project: &ProjectId, name: &LobbyKey) -> Result<Place, StoreError> {
        let route =
            map.route(project).ok_or_else(|| StoreError::Unavailable("no shard may hold this project".into()))?;
        let mut source = None;
        if let Some(former) = route.former {
            let former = self.shard(former).await?;
            // From here on, a gateway that makes the log there learns of the move before it appends.
            if former.map_version() < map.version {
                self.agree_with(&former).await?;
            }
            match former.nats.log_info(name).await? {
                Some(log) if log.phase == Phase::Live && !log.is_unused() => return Ok(Place::Live(former, log)),
                log => source = log.map(|log| (former, log)),
            }
        }
        let owner = self.shard(route.owner).await?;
        let log = owner.nats.log_info(name).await?;
        if log.as_ref().is_none_or(|log| log.phase != Phase::Live || log.is_unused()) {
            self.agree_with(&owner).await?;
        }
        let has_taken_over = |log: &LogInfo, source: &LogInfo| {
            let is_its_copy = source.phase == Phase::Sealed && log.label.epoch == source.label.epoch;
            // An unused source beside a used target was made by a gateway that was behind, and then left alone.
            log.phase == Phase::Live && (is_its_copy || source.is_unused() && !log.is_unused())
        };
        match (source, log) {
            (Some((_, source)), Some(log)) if has_taken_over(&log, &source) => Ok(Place::Live(owner, log)),
            (Some((former, source)), _) => Ok(Place::Moving(former, source)),
            (None, Some(log)) => match log.phase {
                Phase::Live => Ok(Place::Live(owner, log)),
                Phase::Sealed => Ok(Place::Moving(owner, log)),
                Phase::Copying => Err(StoreError::Unavailable("the project's log is being restored".into())),
            },
            (None, None) => Ok(Place::Vacant(owner, map.floor(project))),
        }
    }
}
