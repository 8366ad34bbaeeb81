//! What commands that change a deployment share: publishing a map, upgrading, and getting room on a full shard.

use std::time::{Duration, Instant};

use super::{Cluster, ShardMap};
use crate::{Retry, StoreError};

/// Long enough for a restart of NATS or an election.
pub(super) const TIMEOUT: Duration = Duration::from_secs(45);
/// A gateway of the first release reads the shard map every two seconds.
const LISTEN_FOR_OLD_GATEWAYS: Duration = Duration::from_millis(2500);
/// Longer than an election, so a shard without leaders is by then most likely out of room.
const LEADERLESS_FOR: Duration = Duration::from_secs(12);
const MOST_RELEASES: usize = 8;

pub(super) fn changed_meanwhile() -> StoreError {
    StoreError::Refused(
        "another command changed the shard map meanwhile; see \"lobby shards status\", and run this one again".into(),
    )
}

impl Cluster {
    /// Repeats `attempt` while a store is away. If one of `shards` is full, it frees that shard's reserve for it.
    pub(super) async fn making_room<T, Attempt>(
        &self,
        shards: &[&str],
        attempt: impl Fn() -> Attempt,
    ) -> Result<T, StoreError>
    where
        Attempt: Future<Output = Result<T, StoreError>>,
    {
        let (mut retry, mut failing_since, mut releases) = (Retry::within(TIMEOUT), Instant::now(), 0);
        let shards: Vec<_> = shards.iter().map(|name| self.listed(name)).collect::<Result<_, _>>()?;
        loop {
            let error = match attempt().await {
                Ok(value) => {
                    for shard in shards.iter().filter(|shard| shard.holding_events.lock().is_some()) {
                        // Until enough has left for that, hosts must not get the room.
                        if shard.nats.fill_reserve().await.is_ok() {
                            *shard.holding_events.lock() = None;
                        }
                    }
                    return Ok(value);
                }
                Err(error) => error,
            };
            let releases_before = releases;
            for shard in &shards {
                let needs_room = releases < MOST_RELEASES
                    && match error {
                        StoreError::Full(_) => shard.nats.is_full().await,
                        StoreError::Unavailable(_) => {
                            failing_since.elapsed() > LEADERLESS_FOR && shard.nats.is_leaderless().await
                        }
                        _ => false,
                    };
                if needs_room && let Ok(holding) = shard.nats.release_reserve().await {
                    (*shard.holding_events.lock(), releases) = (Some(holding), releases + 1);
                }
            }
            // A step that ran beside this one may have freed the room already.
            let was_freed = matches!(error, StoreError::Full(_))
                && shards.iter().any(|shard| shard.holding_events.lock().is_some());
            if releases > releases_before {
                failing_since = Instant::now();
            } else if was_freed && releases < MOST_RELEASES {
                releases += 1;
            } else {
                retry.pause_after(error).await?;
            }
        }
    }

    /// Changes the map on home from `from` to `to`, and then copies it to every shard that either one uses.
    pub(super) async fn publish(&self, from: &ShardMap, to: &ShardMap) -> Result<(), StoreError> {
        let home = self.listed(&to.home)?;
        let swap = || async {
            match home.meta().await? {
                // Another run of the same command may have got there first, or even finished.
                Some(meta) if meta.map == *to || to.previous.is_some() && meta.map == to.settled() => Ok(meta.map),
                Some(meta) if meta.map.version < from.version => Err(home.nats.unavailable("its shard map is behind")),
                Some(meta) if meta.map != *from => Err(changed_meanwhile()),
                meta if home.swap_meta(to, meta.as_ref().map_or(0, |meta| meta.revision)).await? => Ok(to.clone()),
                _ => Err(home.nats.unavailable("the shard map was written meanwhile")),
            }
        };
        self.adopt(&self.making_room(&[&to.home], swap).await?);
        let names: std::collections::BTreeSet<_> = to.shards().chain(from.shards()).collect();
        for name in names {
            let copy = || async { self.agree_with(&*self.listed(name)?).await };
            // Gateways bring any other map to a shard that is away now.
            let is_needed =
                to.shards().any(|used| used == name) && (to.previous.is_some() || to.format() > from.format());
            match copy().await {
                Err(StoreError::Full(_)) if !is_needed => drop(self.making_room(&[name], copy).await),
                Err(_) if is_needed => self.making_room(&[name], copy).await?,
                _ => {}
            }
        }
        Ok(())
    }

    /// An upgrade shuts out the first release's gateways. That loses nothing, but their hosts would be left unserved.
    pub(super) async fn refuse_if_old_gateways_serve(&self, map: &ShardMap) -> Result<(), StoreError> {
        if self.listed(&map.home)?.nats.hears_first_release(LISTEN_FOR_OLD_GATEWAYS).await {
            return Err(StoreError::Refused(
                "this needs the deployment in format 2, which a gateway or command of an earlier release that is still \
                 running cannot read; upgrade or stop it first"
                    .into(),
            ));
        }
        Ok(())
    }

    pub(super) async fn upgrade_if_needed(&self) -> Result<(), StoreError> {
        let _alone = self.upgrading.lock().await;
        let map = self.map()?;
        if map.format() == 1 {
            self.refuse_if_old_gateways_serve(&map).await?;
            self.publish(&map, &map.upgraded(map.next())).await?;
        }
        Ok(())
    }
}
