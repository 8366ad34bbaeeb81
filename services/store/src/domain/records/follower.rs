//! A process's copy of one partition.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use lobby_protocol::Epoch;
use tokio::sync::Mutex;

use super::{Batch, Freshness, Partition, Position, Record, Records, Revision, off_thread};
use crate::{StoreError, coalesced::Coalesced};

/// How long the mark of a deletion stays. A copy that was not refreshed for half of it starts over.
pub const DELETIONS_KEPT: Duration = Duration::from_secs(3600);
const MOST_PAGES: usize = 10_000;

/// Makes a state out of records.
pub trait Fold: Default + Send + 'static {
    type State: Send + Sync + 'static;

    /// The records that follow are all that the store has.
    fn restart(&mut self);

    fn apply(&mut self, record: Record) -> Result<(), StoreError>;

    /// Called when the records so far are the partition as it was at one moment.
    fn settle(&mut self) -> Self::State;
}

/// A partition as it was at one moment.
pub struct View<State> {
    pub state: Arc<State>,
    pub position: Position,
    /// When the store last said that there is nothing newer.
    pub confirmed: Instant,
}

impl<State> Clone for View<State> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), position: self.position.clone(), confirmed: self.confirmed }
    }
}

/// Readers get a state that never changes, so they wait for no lock while the next one is made.
pub struct Follower<F: Fold> {
    records: Arc<dyn Records>,
    pub partition: Partition,
    progress: Arc<Mutex<Progress<F>>>,
    latest: parking_lot::Mutex<Option<View<F::State>>>,
    proven: Coalesced<Result<(), StoreError>>,
    likely: Coalesced<Result<(), StoreError>>,
}

#[derive(Default)]
struct Progress<F> {
    fold: F,
    /// How far the fold has come, and when it got there.
    reached: Option<(Position, Instant)>,
    /// The fold has taken in nothing since the latest view.
    is_shown: bool,
}

impl<F: Fold> Follower<F> {
    pub fn new(records: Arc<dyn Records>, partition: Partition) -> Self {
        Self {
            records,
            partition,
            progress: Arc::default(),
            latest: None.into(),
            proven: Coalesced::default(),
            likely: Coalesced::default(),
        }
    }

    /// As of the latest read, without asking the store.
    pub fn latest(&self) -> Option<View<F::State>> {
        self.latest.lock().clone()
    }

    pub async fn read(&self, freshness: Freshness) -> Result<View<F::State>, StoreError> {
        let shared = if freshness == Freshness::Proven { &self.proven } else { &self.likely };
        shared.run(Box::pin(self.catch_up(freshness))).await?;
        self.latest().ok_or_else(|| StoreError::Unavailable("the directory has not been read yet".into()))
    }

    /// A caller that gives up leaves the pages that it has read to the next one.
    async fn catch_up(&self, freshness: Freshness) -> Result<(), StoreError> {
        let mut progress = self.progress.clone().lock_owned().await;
        // Marks of deletions that it has not seen may be gone by now.
        progress.reached.take_if(|(_, when)| when.elapsed() > DELETIONS_KEPT / 2);
        for _ in 0..MOST_PAGES {
            let since = progress.reached.as_ref().map(|(position, _)| position.clone());
            let Batch { from_start, records, reached, whole } =
                self.records.changes(&self.partition, since, freshness).await?;
            let mut state = self.latest().map(|view| view.state);
            if from_start || !records.is_empty() || !progress.is_shown {
                let position = reached.clone();
                (progress, state) = off_thread(move || {
                    let state = progress.take_in(from_start, records, position, whole)?;
                    Ok((progress, state))
                })
                .await?;
            }
            progress.reached = Some((reached.clone(), Instant::now()));
            if let Some(state) = state.filter(|_| whole) {
                *self.latest.lock() = Some(View { state, position: reached, confirmed: Instant::now() });
                progress.is_shown = true;
                return Ok(());
            }
        }
        Err(StoreError::Unavailable("the directory changes faster than this gateway can read it".into()))
    }

    /// Works on the fold between two reads.
    pub async fn with_fold<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut F) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let mut progress = self.progress.clone().lock_owned().await;
        progress.is_shown = false;
        off_thread(move || Ok(work(&mut progress.fold))).await
    }

    /// `None` when the record's revision is not the `expected` one.
    pub async fn put(
        &self,
        epoch: &Epoch,
        key: &str,
        value: impl Into<Bytes>,
        expected: Option<Revision>,
    ) -> Result<Option<Revision>, StoreError> {
        self.records.put(&self.partition, epoch, key, value.into(), expected).await
    }

    pub async fn remove(&self, epoch: &Epoch, revision: Revision) -> Result<(), StoreError> {
        self.records.remove(&self.partition, &Position { epoch: epoch.clone(), revision }).await
    }

    pub async fn announce(&self) {
        self.records.announce(&self.partition).await;
    }
}

impl<F: Fold> Progress<F> {
    fn take_in(
        &mut self,
        from_start: bool,
        records: Vec<Record>,
        reached: Position,
        whole: bool,
    ) -> Result<Option<Arc<F::State>>, StoreError> {
        // If a record cannot be read, the fold is left half way through a page and must start over.
        (self.reached, self.is_shown) = (None, false);
        if from_start {
            self.fold.restart();
        }
        records.into_iter().try_for_each(|record| self.fold.apply(record))?;
        self.reached = Some((reached, Instant::now()));
        Ok(whole.then(|| Arc::new(self.fold.settle())))
    }
}
