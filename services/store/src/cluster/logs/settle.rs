//! Listing a shard's logs, and telling when a move is complete.

use std::{collections::BTreeSet, sync::Arc};

use super::{Found, Logs};
use crate::{
    StoreError,
    cluster::ShardMap,
    domain::{
        lobby::{LobbyId, LobbyKey},
        log::life::{HeadRecord, Site, State, StreamId, View, changed},
    },
};

/// A lobby of which a shard has a log, or an offer of one.
pub(crate) struct Listed {
    pub lobby: LobbyId,
    /// The default one for a stream of format 1.
    pub record: HeadRecord,
}

impl Listed {
    pub fn is_asleep(&self) -> bool {
        self.record.held().is_some_and(|head| head.live.is_none())
    }

    fn is_settled_on(&self, shard: &str, map: &ShardMap) -> bool {
        // Gateways make new logs throughout, and nothing is lost with an offer that has no events.
        let has_open_offer = self.record.incoming().is_some_and(|offer| {
            offer.map_version != map.version || offer.head.last > offer.head.floor || offer.head.live.is_some()
        });
        map.ring.owner(&self.lobby) == Some(shard) && !has_open_offer
    }
}

impl Logs<'_> {
    /// With `proved`, the shard first gets `map`, and nothing that was written before then can be missing.
    pub async fn list(self, map: &ShardMap, shard: &str, proved: bool) -> Result<Vec<Listed>, StoreError> {
        let storage = self.0.storage(shard, if proved { map.version } else { 0 }).await?;
        // Streams first, because a stream of format 1 is deleted only after its lobby has a record.
        let mut originals = BTreeSet::new();
        if map.may_have_originals(shard) {
            let names = storage.stream_names().await?.into_iter();
            originals.extend(names.filter_map(|(key, id)| (id == StreamId::Original).then_some(key)));
        }
        let mut listed = Vec::new();
        for (key, record) in if map.format() > 1 { storage.records(proved).await? } else { Vec::new() } {
            let record = record.in_tenure(map.tenure(shard));
            if record.head().is_some() || record.departed.is_some() {
                originals.remove(&key);
            }
            listed.extend(record.head().map(|head| head.lobby.clone()).map(|lobby| Listed { lobby, record }));
        }
        for key in originals {
            // One that is gone has just been given a record, which the caller may not have seen.
            let stream = storage.stream(&key, StreamId::Original).await?.ok_or_else(changed)?;
            listed.push(Listed { lobby: stream.label.lobby, record: HeadRecord::default() });
        }
        Ok(listed)
    }

    /// What is not yet where `map` puts it, with its shard. A move is complete when this is empty twice running: the
    /// first time, a log may have gone by between the lists of two shards.
    pub async fn unsettled(self, map: &ShardMap) -> Result<Vec<(String, Listed)>, StoreError> {
        let mut unsettled = Vec::new();
        for shard in map.shards() {
            let listed = self.list(map, shard, true).await?.into_iter();
            unsettled.extend(listed.filter(|log| !log.is_settled_on(shard, map)).map(|log| (shard.to_owned(), log)));
        }
        Ok(unsettled)
    }

    /// Deletes what a shard lists of a lobby that has been brought to its owner, but that is not its log: a stream of
    /// format 1 that a mover or a late gateway left, or an offer made under an old map.
    pub async fn clear_stray(self, map: &ShardMap, shard: &str, log: &Listed) -> Result<(), StoreError> {
        if log.record.held().is_some() || map.ring.owner(&log.lobby) == Some(shard) {
            return Ok(());
        }
        let site = self.site(map, shard, LobbyKey::of(&log.lobby)).await?;
        let is_routed_here = map.routed(&log.lobby)?.former == Some(shard);
        let is_dead_offer =
            site.record.incoming().is_some_and(|offer| !is_routed_here && offer.map_version < map.version);
        if is_dead_offer {
            site.replace(State::Empty).await?;
        } else if site.record.head().is_none()
            && site.record.departed.is_none()
            && !self.is_log(&site, &log.lobby).await?
        {
            site.write(HeadRecord { departed: Some(site.storage.fresh_id()), ..site.record.clone() }).await?;
        }
        Ok(())
    }

    /// Whether the site's stream of format 1 is the lobby's log.
    async fn is_log(self, site: &Site, lobby: &LobbyId) -> Result<bool, StoreError> {
        let is_there = |log: &View| Arc::ptr_eq(&log.storage, &site.storage);
        Ok(matches!(self.find(lobby).await?.0, Found::Log(log) if is_there(&log)))
    }

    /// After a move's target was given up, stops commits that are still on their way from giving it more logs.
    pub async fn recall(self, map: &ShardMap) -> Result<(), StoreError> {
        for shard in map.shards() {
            for log in self.list(map, shard, true).await? {
                if log.record.held().is_some_and(|head| map.floor(&log.lobby) > head.floor) {
                    let site = self.site(map, shard, LobbyKey::of(&log.lobby)).await?;
                    if site.record.revision <= log.record.revision {
                        site.bump().await?;
                    }
                }
            }
        }
        Ok(())
    }
}
