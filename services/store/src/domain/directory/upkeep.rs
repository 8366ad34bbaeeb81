//! A loaded directory's background work: following the store, and sweeping it.

use std::{
    collections::HashSet,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use tokio::{
    sync::{Mutex, Notify},
    time::sleep,
};

use super::{Copy, Directory};
use crate::{StoreError, domain::records::Freshness};

/// Gateways of the first release announce nothing, and they write only the default team.
const REFRESH_DEFAULT_EVERY: Duration = Duration::from_millis(700);
/// For a lost announcement, and for rows that changed only in `seen`.
const REFRESH_EVERY: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// Lets a burst of writes share one read, and one waking of the followers.
const REST: Duration = Duration::from_millis(25);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
const MOST_SWEPT: usize = 1000;

#[derive(Default)]
pub struct Upkeep {
    pub look_now: Arc<Notify>,
    pub moving: Arc<Mutex<()>>,
}

/// Ends with the directory. It loads the default team at once, and leaves any other to its first user.
pub async fn follow(directory: Weak<Directory>) {
    let (mut swept, mut refused) = (Instant::now(), None);
    while let Some(directory) = directory.upgrade() {
        let is_default = directory.team.is_default();
        let mut pause = if is_default { REFRESH_DEFAULT_EVERY } else { REFRESH_EVERY.mul_f64(0.5 + fastrand::f64()) };
        if is_default || directory.listings.lock().is_some() {
            match Box::pin(directory.catch_up(Freshness::Likely)).await {
                Ok(_) if swept.elapsed() > SWEEP_EVERY => {
                    swept = Instant::now();
                    tokio::spawn(directory.clone().sweep());
                }
                Ok(_) => {}
                Err(error @ StoreError::Refused(_)) if refused.as_ref() != Some(&error) => {
                    if directory.teams.get(&directory.team).is_some() {
                        tracing::error!(team = %directory.team, %error, "a directory cannot be served");
                    }
                    refused = Some(error);
                }
                // The shard's own watch reports an outage.
                Err(StoreError::Unavailable(_)) => pause = RETRY_AFTER.mul_f64(1.0 + fastrand::f64()),
                Err(_) => {}
            }
        }
        let look_now = directory.upkeep.look_now.clone();
        drop(directory);
        sleep(REST).await;
        tokio::select! {
            () = sleep(pause) => {}
            () = look_now.notified() => {}
        }
    }
}

impl Directory {
    async fn sweep(self: Arc<Self>) {
        let listings = self.listings.lock().clone().filter(|_| !self.team.is_default());
        for copy in listings.iter().chain([&self.shares]) {
            if let Err(error) = self.sweep_copy(copy).await {
                tracing::debug!(%error, "records that nobody needs are left for a later sweep");
            }
        }
    }

    async fn sweep_copy(&self, copy: &Copy) -> Result<(), StoreError> {
        let has_released_readers = self.records.has_released_readers();
        let litter = || copy.with_fold(move |replica| replica.litter(Instant::now(), has_released_readers));
        if litter().await?.is_empty() {
            return Ok(());
        }
        // A chunk is an orphan only if no manifest names it, and a copy that is behind may lack the one that does.
        let epoch = copy.read(Freshness::Proven).await?.position.epoch;
        let litter = litter().await?;
        let mut removed = HashSet::new();
        for revision in litter.into_iter().take(MOST_SWEPT) {
            if copy.remove(&epoch, revision).await.is_err() {
                break;
            }
            removed.insert(revision);
        }
        copy.with_fold(move |replica| replica.forget(&removed)).await
    }
}
