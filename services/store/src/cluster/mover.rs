//! Moving one log between shards while hosts keep writing: seal, copy, go live, delete.

use std::time::{Duration, Instant};

use lobby_protocol::ProjectId;
use serde::Serialize;

use super::shard::Shard;
use crate::{
    StoreError,
    domain::{
        lobby::LobbyKey,
        log::{Retention, Stored, read_in_pages},
    },
    engines::jetstream::{LogInfo, Phase},
};

/// A log that is not on the shard that owns its project.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Move {
    pub project: ProjectId,
    pub from: String,
    pub to: String,
    pub events: u64,
}

/// One more log has arrived.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    pub moved: &'a Move,
    /// For how long the project took no events.
    pub pause: Duration,
    pub done: usize,
    pub total: usize,
}

/// Takes the log from wherever an earlier attempt left it. Returns for how long this attempt held it up.
pub(super) async fn move_log(name: &LobbyKey, from: &Shard, to: &Shard) -> Result<Duration, StoreError> {
    let Some(mut source) = from.nats.log_info(name).await? else { return Ok(Duration::ZERO) };
    let mut pause = Duration::ZERO;
    let has_arrived = |log: LogInfo| log.phase == Phase::Live && log.label.epoch == source.label.epoch;
    // The target must answer before the source is sealed, since sealing cannot be undone.
    if source.phase != Phase::Copying && !to.nats.log_info(name).await?.is_some_and(has_arrived) {
        let retention = source.retention(Retention::default());
        // The bulk is read while the source still serves, which shortens the pause.
        let mut events = Vec::new();
        read_on(from, &source, &mut events).await?;
        let sealed_at = Instant::now();
        if source.phase == Phase::Live {
            from.nats.seal(&source, retention).await?;
            source = sealed(from, name).await?;
        }
        if !source.is_unused() {
            read_on(from, &source, &mut events).await?;
            let copy = to.nats.copy_in(&source.label, source.last, &events, retention).await?;
            if sealed(from, name).await?.last != source.last {
                return Err(from.nats.unavailable("an event reached the log as it was sealed"));
            }
            to.nats.go_live(&copy).await?;
        }
        pause = sealed_at.elapsed();
    }
    from.nats.delete_log(name).await?;
    Ok(pause)
}

async fn sealed(shard: &Shard, name: &LobbyKey) -> Result<LogInfo, StoreError> {
    let log = shard.nats.log_info(name).await?.filter(|log| log.phase == Phase::Sealed);
    log.ok_or_else(|| shard.nats.unavailable("the log is not sealed yet"))
}

/// Brings `events` up to the end of `log`, and drops from it what the log no longer has.
async fn read_on(shard: &Shard, log: &LogInfo, events: &mut Vec<Stored>) -> Result<(), StoreError> {
    events.retain(|event| event.seq >= log.first);
    let next = events.last().map_or(log.first, |event| event.seq + 1);
    let page = read_in_pages(next..=log.last, |seqs| shard.nats.read(&log.name, &log.label.epoch, seqs, 0)).await?;
    if page.first > next {
        events.clear();
    }
    events.extend(page.events);
    Ok(())
}
