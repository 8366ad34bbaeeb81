//! What all lobbies of a gateway draw on: its settings and metrics, the memory for tails, and its time for writing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use parking_lot::Mutex;

use super::fanout::WakeRate;
use crate::{Settings, metrics::Metrics};

pub struct Resources {
    pub(super) settings: Arc<Settings>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) wake_rate: Mutex<WakeRate>,
    lobbies: AtomicUsize,
    tail_bytes: AtomicUsize,
}

impl Resources {
    pub fn new(settings: Arc<Settings>, metrics: Arc<Metrics>, now: Instant) -> Self {
        Self { settings, metrics, wake_rate: Mutex::new(WakeRate::new(now)), lobbies: 0.into(), tail_bytes: 0.into() }
    }

    pub fn tail_bytes(&self) -> usize {
        self.tail_bytes.load(Relaxed)
    }

    /// What one tail may hold now. Half of the budget is first come, first served; the other half is shared evenly.
    pub(super) fn tail_share(&self) -> usize {
        let half = self.settings.tail_bytes / 2;
        if self.tail_bytes() < half { half } else { half / self.lobbies.load(Relaxed).max(1) }
    }

    pub(super) fn tail_resized(&self, before: usize, after: usize) {
        self.tail_bytes.fetch_add(after.wrapping_sub(before), Relaxed);
    }

    pub(super) fn lobby_opened(&self) {
        self.lobbies.fetch_add(1, Relaxed);
    }

    pub(super) fn lobby_closed(&self, tail_bytes: usize) {
        self.lobbies.fetch_sub(1, Relaxed);
        self.tail_resized(tail_bytes, 0);
    }
}
