//! Changing which shards are in the ring. Every change can be run again after a crash, and then finishes.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{StreamExt, future::join_all, stream};
use lobby_protocol::ProjectId;

use super::{
    Cluster, Health, IfEmpty, Member, Move, Progress, Ring, ShardFile, ShardMap, mover::move_log, shard::Shard,
};
use crate::{
    Retry, StoreError,
    domain::{lobby::LobbyKey, log::Retention},
    engines::jetstream::{LogInfo, Phase},
};

/// Long enough for a restart of NATS or an election.
const TIMEOUT: Duration = Duration::from_secs(45);
/// For a shard that is being added. Nothing has changed yet, so giving up costs nothing.
const NEWCOMER_TIMEOUT: Duration = Duration::from_secs(15);
/// More would lengthen each project's pause.
const MOVES_AT_ONCE: usize = 2;
const MOST_LISTINGS: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// Brings a shard of the file into the ring. With `wipe`, logs that it still has are deleted first.
    Add { shard: String, wipe: bool },
    /// Moves a shard's logs to the others, and takes it out of the ring.
    Drain(String),
    /// Takes a dead shard out of the ring and gives up its logs.
    Evacuate(String),
    /// Takes the weights, regions and pins of the file.
    Apply,
}

/// What a change would do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChangePlan {
    /// The map as it is, and as it is to be while logs move. They are equal when the map needs no change.
    pub from: ShardMap,
    pub to: ShardMap,
    pub moves: Vec<Move>,
    /// Stale logs that are to be deleted from the shard being added.
    pub wiped: usize,
    change: Change,
}

/// A deployment's shards, for an operator.
pub struct Shards(Arc<Cluster>);

fn refuse<T>(reason: String) -> Result<T, StoreError> {
    Err(StoreError::Refused(reason))
}

impl Shards {
    pub async fn connect(file: ShardFile) -> Result<Self, StoreError> {
        let cluster = Cluster::connect(file, Retention::default(), IfEmpty::Seed).await?;
        cluster.insist_on_map().await?;
        Ok(Self(cluster))
    }

    pub fn map(&self) -> Result<Arc<ShardMap>, StoreError> {
        self.0.map()
    }

    /// Asks every shard now.
    pub async fn status(&self) -> Health {
        join_all(self.0.all_shards().iter().map(|shard| async move {
            shard.redis.settle(Duration::from_secs(1)).await;
            let (streams, redis) = tokio::join!(shard.nats.log_count(), shard.redis.remembers());
            let mut seen = shard.seen.lock();
            seen.streams = streams.as_ref().ok().map(|streams| *streams as u64);
            (seen.nats, seen.redis) = (Some(streams.map(drop)), Some(redis.map(drop)));
        }))
        .await;
        self.0.health()
    }

    /// The name of the shard that owns `project`.
    pub fn locate(&self, project: &ProjectId) -> Option<String> {
        self.0.shard_of(&project.into())
    }

    /// Whether the file has weights, regions or pins that `ring` lacks until [`Change::Apply`].
    pub fn file_differs_from(&self, ring: &Ring) -> bool {
        let file = self.0.file.lock();
        file.path.is_some() && as_in_file(ring, &file) != *ring
    }

    /// Changes nothing.
    pub async fn plan(&self, change: Change) -> Result<ChangePlan, StoreError> {
        let home = self.0.map()?.home.clone();
        if change == Change::Evacuate(home.clone()) {
            return refuse(format!("\"{home}\" is home and cannot be given up; restore it from an export instead"));
        }
        // Home decides, so its copy is the one to build on.
        let agreed = Retry::within(TIMEOUT).run(|| async { self.0.agree_with(&*self.0.home().await?).await }).await;
        agreed.map_err(|error| match error {
            StoreError::Unavailable(cause) => {
                StoreError::Unavailable(format!("a change needs home, \"{home}\": {cause}"))
            }
            other => other,
        })?;
        let from = ShardMap::clone(&*self.0.map()?);
        let (to, mut wiped) = (self.next_map(&from, &change)?, 0);
        if let Change::Add { shard, wipe } = &change
            && from.shards().all(|name| name != shard)
        {
            self.vet(shard).await?;
            wiped = self.stale_logs(shard).await?.len();
            if wiped > 0 && !wipe {
                return refuse(format!("\"{shard}\" still has {wiped} logs from before; pass --wipe to delete them"));
            }
        }
        let moves = match change {
            Change::Evacuate(_) => Vec::new(),
            _ => self.misplaced(&to, &from).await?.into_iter().map(|(_, planned)| planned).collect(),
        };
        if to.previous.is_some() && !matches!(change, Change::Evacuate(_)) {
            for member in &to.ring.shards {
                let shard = self.0.listed(&member.name)?;
                Retry::within(TIMEOUT).run(|| async { shard.nats.require_first_seq() }).await?;
            }
        }
        Ok(ChangePlan { from, to, moves, wiped, change })
    }

    fn next_map(&self, map: &ShardMap, change: &Change) -> Result<ShardMap, StoreError> {
        let file = self.0.file.lock().clone();
        let is_known = |name: &str| file.entry(name).is_some() || map.shards().any(|used| used == name);
        let ring = match change {
            Change::Add { shard, .. } | Change::Drain(shard) | Change::Evacuate(shard) if !is_known(shard) => {
                return refuse(format!("there is no shard \"{}\" in the file or the ring", shard.escape_debug()));
            }
            Change::Evacuate(shard) if map.shards().all(|name| name != shard) => return Ok(map.clone()),
            Change::Evacuate(shard) => {
                let mut next = map.giving_up(shard);
                if next.ring.shards.is_empty() {
                    next.ring = Ring::new(
                        file.entry(&map.home).map(|home| home.member.clone()).into_iter().collect(),
                        Vec::new(),
                    );
                }
                return Ok(next);
            }
            Change::Add { shard, .. } if map.ring.member(shard).is_some() => map.ring.clone(),
            Change::Add { shard, .. } => {
                let members = map.ring.shards.iter().chain(file.entry(shard).map(|entry| &entry.member));
                Ring::new(members.cloned().collect(), map.ring.pins.clone())
            }
            Change::Drain(shard) => map.ring.without(shard),
            Change::Apply => as_in_file(&map.ring, &file),
        };
        if ring == map.ring {
            return Ok(map.clone());
        }
        if map.previous.is_some() {
            return refuse("an earlier change has not finished; run that command again first".into());
        }
        if ring.shards.is_empty() {
            return refuse("the ring would have no shard left; add another first".into());
        }
        if let Some(pin) = ring.empty_pin() {
            let (prefix, region) = (pin.prefix.escape_debug(), &pin.region);
            return refuse(format!(
                "\"{prefix}\" would be pinned to \"{region}\" with no shard there; add one, or remove the pin and apply"
            ));
        }
        Ok(map.moving_to(ring))
    }

    /// Requires that a shard that is to be added answers, and is nobody else's. It may have been away at the start.
    async fn vet(&self, name: &str) -> Result<(), StoreError> {
        let shard = self.0.listed(name)?;
        let answers = || async {
            self.0.agree_with(&shard).await?;
            shard.redis.remembers().await.map(drop)
        };
        Retry::within(NEWCOMER_TIMEOUT).run(answers).await.map_err(|error| not_added(name, &error))
    }

    /// Stores the present map there, which shows that it can hold a stream before any project depends on that.
    async fn enrol(&self, name: &str, map: &ShardMap) -> Result<(), StoreError> {
        let shard = self.0.listed(name)?;
        let stores = || async {
            if shard.meta().await?.is_none() {
                shard.swap_meta(map, 0).await?;
            }
            self.0.agree_with(&shard).await
        };
        Retry::within(NEWCOMER_TIMEOUT).run(stores).await.map_err(|error| not_added(name, &error))
    }

    async fn stale_logs(&self, shard: &str) -> Result<Vec<LobbyKey>, StoreError> {
        let shard = self.0.listed(shard)?;
        Retry::within(TIMEOUT).run(|| shard.nats.log_names()).await
    }

    /// The logs on the shards of `held_under` that `map` puts elsewhere.
    async fn misplaced(&self, map: &ShardMap, held_under: &ShardMap) -> Result<Vec<(LobbyKey, Move)>, StoreError> {
        let mut misplaced = Vec::new();
        for name in held_under.shards().filter(|_| map.previous.is_some()) {
            for log in self.logs_on(name).await? {
                if let Some(owner) = map.ring.owner(&log.label.project).filter(|owner| *owner != name) {
                    let (from, to, events) = (name.into(), owner.into(), log.last + 1 - log.first);
                    misplaced.push((log.name, Move { project: log.label.project, from, to, events }));
                }
            }
        }
        Ok(misplaced)
    }

    async fn logs_on(&self, shard: &str) -> Result<Vec<LogInfo>, StoreError> {
        let shard = self.0.listed(shard)?;
        Retry::within(TIMEOUT).run(|| shard.nats.log_infos()).await
    }

    /// Makes the change. Hosts keep writing meanwhile.
    pub async fn carry_out(&self, plan: &ChangePlan, mut report: impl FnMut(Progress<'_>)) -> Result<(), StoreError> {
        if let Change::Add { shard, .. } = &plan.change
            && plan.wiped > 0
        {
            let target = self.0.listed(shard)?;
            for log in self.stale_logs(shard).await? {
                Retry::within(TIMEOUT).run(|| target.nats.delete_log(&log)).await?;
            }
        }
        if let Change::Add { shard, .. } = &plan.change
            && plan.from != plan.to
        {
            self.enrol(shard, &plan.from).await?;
        }
        self.publish(&plan.from, &plan.to).await?;
        if matches!(plan.change, Change::Evacuate(_)) {
            self.clear_half_moved(&plan.to).await?;
        }
        if plan.to.previous.is_none() {
            return Ok(());
        }
        let mut done = 0;
        for _ in 0..MOST_LISTINGS {
            let misplaced = self.misplaced(&plan.to, &plan.to).await?;
            if misplaced.is_empty() {
                return self.publish(&plan.to, &plan.to.settled()).await;
            }
            let total = done + misplaced.len();
            // After a failure none is begun, but one under way is finished, so that its log is not left sealed.
            let failure = OnceLock::new();
            let moves = stream::iter(misplaced.iter().take_while(|_| failure.get().is_none())).map(
                |(name, planned)| async move {
                    let (from, to) = (self.0.listed(&planned.from)?, self.0.listed(&planned.to)?);
                    match Retry::within(TIMEOUT).run(|| self.move_under(&plan.to, name, &from, &to)).await {
                        Err(StoreError::Full(cause)) => Err(StoreError::Full(format!(
                            "\"{}\" has no room for {}, which takes no events until it has; {cause}",
                            planned.to, planned.project
                        ))),
                        outcome => outcome.map(|pause| (planned, pause)),
                    }
                },
            );
            let mut moves = moves.buffer_unordered(MOVES_AT_ONCE);
            while let Some(outcome) = moves.next().await {
                match outcome {
                    Ok((moved, pause)) => {
                        done += 1;
                        report(Progress { moved, pause, done, total });
                    }
                    Err(error) => drop(failure.set(error)),
                }
            }
            failure.get().cloned().map_or(Ok(()), Err)?;
        }
        Err(StoreError::Unavailable("logs keep appearing on their former shards; is a gateway cut off?".into()))
    }

    /// A command that was paused must not go on moving logs under a map that has since been replaced.
    async fn move_under(
        &self,
        map: &ShardMap,
        name: &LobbyKey,
        from: &Shard,
        to: &Shard,
    ) -> Result<Duration, StoreError> {
        self.0.agree_with(from).await?;
        if *self.0.map()? != *map {
            return changed_meanwhile();
        }
        move_log(name, from, to).await
    }

    /// Changes the map on home from `from` to `to`, and then copies it to every shard that either one uses.
    async fn publish(&self, from: &ShardMap, to: &ShardMap) -> Result<(), StoreError> {
        let home = self.0.listed(&to.home)?;
        let swap = || async {
            match home.meta().await? {
                Some(meta) if meta.map == *to => Ok(()),
                Some(meta) if meta.map != *from => changed_meanwhile(),
                meta if home.swap_meta(to, meta.as_ref().map_or(0, |meta| meta.revision)).await? => Ok(()),
                _ => Err(home.nats.unavailable("the shard map was written meanwhile")),
            }
        };
        Retry::within(TIMEOUT).run(swap).await?;
        self.0.adopt(to);
        for name in to.shards() {
            let shard = self.0.listed(name)?;
            // Only a move depends on every copy. Gateways bring any other map to a shard that is away now.
            match to.previous {
                Some(_) => Retry::within(TIMEOUT).run(|| self.0.agree_with(&shard)).await?,
                None => drop(self.0.agree_with(&shard).await),
            }
        }
        for shard in
            from.shards().filter(|name| to.shards().all(|used| used != *name)).flat_map(|name| self.0.listed(name))
        {
            let _ = self.0.agree_with(&shard).await;
        }
        Ok(())
    }

    /// Ends the moves that the lost shard was one side of. A sealed log cannot be unsealed and a partial copy cannot
    /// be finished, so where the project now belongs on that very shard, it starts afresh.
    async fn clear_half_moved(&self, map: &ShardMap) -> Result<(), StoreError> {
        for name in map.shards().filter(|_| map.previous.is_some()) {
            let shard = self.0.listed(name)?;
            for log in self.logs_on(name).await? {
                let route = map.route(&log.label.project).filter(|route| route.owner == name);
                let is_stuck = route.is_some_and(|route| match log.phase {
                    Phase::Live => false,
                    Phase::Sealed => true,
                    Phase::Copying => route.former.is_none(),
                });
                if is_stuck {
                    Retry::within(TIMEOUT).run(|| shard.nats.delete_log(&log.name)).await?;
                }
            }
        }
        Ok(())
    }
}

/// The shards of `ring`, with the weights, regions and pins of `file`.
fn as_in_file(ring: &Ring, file: &ShardFile) -> Ring {
    let from_file = |member: &Member| file.entry(&member.name).map_or(member, |entry| &entry.member).clone();
    Ring::new(ring.shards.iter().map(from_file).collect(), file.pins.clone())
}

fn not_added(shard: &str, cause: &StoreError) -> StoreError {
    StoreError::Refused(format!("\"{shard}\" was not added: {cause}"))
}

fn changed_meanwhile<T>() -> Result<T, StoreError> {
    refuse(
        "another command changed the shard map meanwhile; see \"lobby shards status\", and run this one again".into(),
    )
}
