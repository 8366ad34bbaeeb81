//! Every host and its listings, the shares, and revoked tokens. The rules are the same over every store.

mod format;
mod gzip;
mod publish;
pub(crate) mod records;
mod replica;
mod set;
mod snapshot;

use std::{
    collections::HashSet,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use bytes::Bytes;
use lobby_protocol::{ProjectId, directory::Share};
use parking_lot::{Mutex, RwLock};
use serde_json::value::RawValue;
use tokio::sync::watch;

pub use self::{
    format::Revocation,
    gzip::GzipPart,
    publish::{Guard, Proposal, PublishError},
    set::Listing,
    snapshot::{HostView, ShareView, Snapshot},
};
use self::{
    format::{Entry, FORMAT},
    records::{Changes, Position, Records},
    replica::{DELETIONS_KEPT, Replica},
};
use crate::{StoreError, coalesced::Coalesced, json::to_json};

/// Often enough that a revocation reaches every gateway within two seconds.
const REFRESH_EVERY: Duration = Duration::from_millis(700);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
const MOST_ROUNDS: usize = 1000;

pub struct Directory {
    records: Arc<dyn Records>,
    copy: Arc<RwLock<Replica>>,
    catching_up: Coalesced<Result<Arc<Snapshot>, StoreError>>,
    /// The latest whole state, and when it was confirmed.
    latest: Mutex<Option<(Arc<Snapshot>, Instant)>>,
    revocations: watch::Sender<Option<Arc<[Revocation]>>>,
    /// Revocations that the store once had and has lost, as by a wipe or a restore.
    lost_revocations: Mutex<Vec<Revocation>>,
}

impl Directory {
    pub(crate) fn new(records: Arc<dyn Records>) -> Self {
        Self {
            records,
            copy: Arc::default(),
            catching_up: Coalesced::default(),
            latest: Mutex::new(None),
            revocations: watch::Sender::new(None),
            lost_revocations: Mutex::default(),
        }
    }

    /// Follows the store from now on, so that reads have little to catch up on.
    pub(crate) fn keep_fresh(self: &Arc<Self>) {
        tokio::spawn(refresh(Arc::downgrade(self)));
    }

    /// The directory with every write that was acknowledged before this call.
    pub async fn read(&self) -> Result<Arc<Snapshot>, StoreError> {
        self.catching_up.run(self.catch_up()).await
    }

    /// The directory as of the latest read, without asking the store.
    pub fn last_read(&self) -> Option<Arc<Snapshot>> {
        self.latest.lock().as_ref().map(|(snapshot, _)| snapshot.clone())
    }

    /// The project under which a channel was listed at the latest read. `None` if it was not listed.
    pub fn project_of(&self, channel: &str) -> Option<Option<ProjectId>> {
        self.copy.read().listing(channel).map(|listing| listing.project.cloned())
    }

    /// Every revocation, as of the latest read. `None` before the first.
    pub fn revocations(&self) -> watch::Receiver<Option<Arc<[Revocation]>>> {
        self.revocations.subscribe()
    }

    pub async fn share(&self, share: &Share) -> Result<(), StoreError> {
        self.put_share(&share.project, &share.person, share.row.clone()).await
    }

    pub(crate) async fn put_share(&self, project: &str, person: &str, row: Option<String>) -> Result<(), StoreError> {
        let row = row.map(RawValue::from_string).transpose().map_err(|error| StoreError::damaged("a share", error))?;
        let value = row.map(|row| to_json(&Entry { format: FORMAT, row })).unwrap_or_default();
        self.put(&format::key(format::SHARE, &[project, person]), value.into()).await
    }

    pub async fn revoke(&self, revocation: &Revocation) -> Result<(), StoreError> {
        self.put(&revocation.key(), to_json(&Entry { format: FORMAT, row: revocation }).into()).await?;
        self.read().await.map(drop)
    }

    async fn put(&self, key: &str, value: Bytes) -> Result<(), StoreError> {
        let epoch = self.read().await?.position.epoch.clone();
        self.records.put(&epoch, key, value, None).await.map(drop)
    }

    async fn catch_up(&self) -> Result<Arc<Snapshot>, StoreError> {
        // Marks of deletions that it has not seen may be gone by now.
        if self.latest.lock().take_if(|(_, confirmed)| confirmed.elapsed() > DELETIONS_KEPT / 2).is_some() {
            self.copy.write().position = None;
        }
        for _ in 0..MOST_ROUNDS {
            let since = self.copy.read().position.clone();
            let changes = self.records.changes(since.clone()).await?;
            let (reached, whole) = (changes.reached.clone(), changes.whole);
            if let Some((snapshot, confirmed)) =
                self.latest.lock().as_mut().filter(|(last, _)| last.position == reached)
            {
                *confirmed = Instant::now();
                return Ok(snapshot.clone());
            }
            let copy = self.copy.clone();
            let taken = off_thread(move || take_in(&mut copy.write(), since, changes)).await?;
            if whole && let Some((snapshot, revocations)) = taken {
                let snapshot = Arc::new(snapshot);
                *self.latest.lock() = Some((snapshot.clone(), Instant::now()));
                self.learn(&revocations);
                return Ok(snapshot);
            }
        }
        Err(StoreError::Unavailable("the directory changes faster than this gateway can read it".into()))
    }

    /// A revocation that was once known is never forgotten, or losing the store would bring its token back.
    fn learn(&self, stored: &[Revocation]) {
        self.revocations.send_if_modified(|known| {
            let in_store: HashSet<_> = stored.iter().collect();
            let before = known.iter().flat_map(|known| known.iter());
            let lost: Vec<_> = before.filter(|revocation| !in_store.contains(revocation)).cloned().collect();
            let all: Arc<[Revocation]> = stored.iter().chain(&lost).cloned().collect();
            *self.lost_revocations.lock() = lost;
            known.replace(all.clone()) != Some(all)
        });
    }

    async fn restore_revocations(&self) {
        let lost = self.lost_revocations.lock().clone();
        for revocation in lost {
            if self.revoke(&revocation).await.is_err() {
                return;
            }
        }
    }

    async fn sweep(&self, snapshot: &Snapshot) {
        let litter = self.copy.read().litter();
        let mut removed = HashSet::new();
        for revision in litter.into_iter().take(1000) {
            if self.records.remove(&Position { epoch: snapshot.position.epoch.clone(), revision }).await.is_err() {
                break;
            }
            removed.insert(revision);
        }
        self.copy.write().forget(&removed);
    }
}

type Whole = (Snapshot, Arc<[Revocation]>);

/// Returns what the copy now holds, if it is whole.
fn take_in(copy: &mut Replica, since: Option<Position>, changes: Changes) -> Result<Option<Whole>, StoreError> {
    // A caller that gave up may have left its changes to be taken in meanwhile.
    if copy.position != since {
        return Ok(None);
    }
    if changes.from_start {
        *copy = Replica::default();
    }
    changes.records.into_iter().try_for_each(|record| copy.apply(record))?;
    copy.position = Some(changes.reached.clone());
    Ok(changes.whole.then(|| {
        copy.settle();
        (copy.snapshot(changes.reached), copy.revocations().cloned().collect())
    }))
}

/// Inflating and indexing a large set takes too long for a thread that also serves sockets.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let stopped = |_| StoreError::Unavailable("the gateway is stopping".into());
    tokio::task::spawn_blocking(work).await.map_err(stopped)?
}

async fn refresh(directory: Weak<Directory>) {
    let (mut swept, mut refused) = (Instant::now(), None);
    while let Some(directory) = directory.upgrade() {
        match directory.read().await {
            Ok(snapshot) if swept.elapsed() > SWEEP_EVERY => {
                swept = Instant::now();
                let directory = directory.clone();
                tokio::spawn(async move { directory.sweep(&snapshot).await });
            }
            Err(error @ StoreError::Refused(_)) if refused.as_ref() != Some(&error) => {
                tracing::error!(%error, "the directory cannot be served");
                refused = Some(error);
            }
            // The shard's own watch reports an outage.
            _ => {}
        }
        directory.restore_revocations().await;
        drop(directory);
        tokio::time::sleep(REFRESH_EVERY).await;
    }
}
