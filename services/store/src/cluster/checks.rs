//! Whether the shards are set up as Lobby needs: for `lobby doctor`, and for a gateway as it starts and runs.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use lobby_protocol::checks::{Check, Status};
use tokio::time::sleep;

use super::{Cluster, ShardFile, membership::of_another_deployment, shard::Shard};
use crate::engines::jetstream::JetStream;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const LEAST_PAUSE: Duration = Duration::from_secs(5);
/// Redis does not say when its settings change.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// These fail in any outage, which is logged and measured on its own.
const OF_OUTAGES: [&str; 3] = ["nats.connection", "nats.jetstream", "redis.connection"];

impl ShardFile {
    /// Connects to each shard only for this, and makes no stream.
    pub(crate) async fn check(&self) -> Vec<Check> {
        let opened = join_all(self.shards.iter().map(async |entry| {
            let shard = Shard::open(entry).await?;
            tokio::join!(shard.nats.settle(CONNECT_TIMEOUT), shard.redis.settle(CONNECT_TIMEOUT));
            Ok::<_, crate::StoreError>(Arc::new(shard))
        }));
        match opened.await.into_iter().collect() {
            Ok(shards) => check_all(shards).await,
            Err(error) => vec![Check::failed("shards", error)],
        }
    }
}

impl Cluster {
    pub(crate) async fn check(&self) -> Vec<Check> {
        check_all(self.all_shards()).await
    }
}

async fn check_all(shards: Vec<Arc<Shard>>) -> Vec<Check> {
    let mut checks = join_all(shards.iter().map(|shard| shard.check())).await.concat();
    checks.push(check_map(&shards).await);
    checks
}

async fn check_map(shards: &[Arc<Shard>]) -> Check {
    const NAME: &str = "shards";
    let metas: Result<Vec<_>, _> = join_all(shards.iter().map(|shard| shard.meta())).await.into_iter().collect();
    let metas: Vec<_> = match metas {
        Ok(metas) => metas.into_iter().flatten().collect(),
        Err(error) if error.is_retryable() => return Check::skipped(NAME, error),
        Err(error) => return Check::failed(NAME, error),
    };
    let Some(newest) = metas.iter().max_by_key(|meta| meta.map.version) else {
        return Check::ok(NAME, "they are empty, so the first gateway begins a new deployment");
    };
    if let Some(stranger) = metas.iter().find(|meta| meta.map.deployment != newest.map.deployment) {
        return Check::failed(NAME, of_another_deployment(stranger, &newest.shard));
    }
    match newest.map.shards().find(|name| shards.iter().all(|shard| shard.name() != *name)) {
        Some(name) => Check::failed(NAME, format!("the shard \"{name}\" is in use; add it to the shard file")),
        None => {
            Check::ok(NAME, format!("all belong to one deployment, whose map is at version {}", newest.map.version))
        }
    }
}

impl Shard {
    async fn check(&self) -> Vec<Check> {
        let (mut checks, of_redis) = tokio::join!(self.nats.check(self.entry.capacity), self.redis.check());
        checks.extend(of_redis);
        checks.iter_mut().for_each(|check| check.shard = Some(self.name().into()));
        checks
    }

    /// Checks the shard at start, after NATS reconnects or refuses a subject, and for as long as a check fails.
    pub(super) async fn keep_checked(&self) {
        let mut logged = Vec::new();
        tokio::join!(self.nats.settle(CONNECT_TIMEOUT), self.redis.settle(CONNECT_TIMEOUT));
        loop {
            let (outages, checks): (Vec<_>, Vec<_>) =
                self.check().await.into_iter().partition(|check| OF_OUTAGES.contains(&check.name.as_str()));
            for check in &checks {
                let before = logged.iter().position(|(name, _)| *name == check.name).map(|at| logged.remove(at).1);
                if before.unwrap_or(Status::Ok) != check.status {
                    log(check, before);
                }
                // A subscription that was refused stays dead, whatever the user may do by now.
                if check.name == JetStream::PERMISSIONS_CHECK && !check.has_failed() {
                    self.nats.repeat_refused_subscriptions().await;
                }
                logged.push((check.name.clone(), check.status));
            }
            let failed: Vec<_> = checks.into_iter().filter(Check::has_failed).collect();
            let is_well = failed.is_empty() && !outages.iter().any(Check::has_failed);
            self.seen.lock().failed_checks = failed;
            sleep(LEAST_PAUSE).await;
            if is_well {
                let _ = tokio::time::timeout(LONGEST_PAUSE, self.nats.access_changed()).await;
            }
        }
    }
}

fn log(Check { name, shard, status, message, .. }: &Check, before: Option<Status>) {
    match status {
        Status::Failed => tracing::error!(shard, check = name, "{message}"),
        Status::Warning => tracing::warn!(shard, check = name, "{message}"),
        Status::Ok if before != Some(Status::Skipped) => tracing::info!(shard, check = name, "a check passes again"),
        _ => {}
    }
}
