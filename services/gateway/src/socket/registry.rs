//! Counts a gateway's sockets, and wakes them all for a revocation or a drain.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    task::Waker,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::GatewayState;

#[derive(Default)]
pub struct Sockets {
    count: AtomicUsize,
    next_id: AtomicU64,
    wakers: Mutex<HashMap<u64, Waker>>,
    /// Rises whenever every socket must look at the revocations and the drain.
    news: AtomicU64,
    drain: Mutex<Option<Drain>>,
}

struct Drain {
    next_turn: Instant,
    last_turn: Instant,
    step: Duration,
}

/// One socket's share of the gateway's limit.
pub struct Admission {
    gateway: Arc<GatewayState>,
    id: u64,
    news_seen: Option<u64>,
}

impl Sockets {
    /// `None` when the gateway is full.
    pub fn admit(gateway: &Arc<GatewayState>) -> Option<Admission> {
        let one_more = |count| (count < gateway.settings.max_sockets).then_some(count + 1);
        gateway.sockets.count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok()?;
        let id = gateway.sockets.next_id.fetch_add(1, Ordering::Relaxed);
        Some(Admission { gateway: gateway.clone(), id, news_seen: None })
    }

    pub fn count(&self) -> usize {
        self.count.load(Ordering::Relaxed)
    }

    pub fn wake_all(&self) {
        self.news.fetch_add(1, Ordering::SeqCst);
        self.wakers.lock().values().for_each(Waker::wake_by_ref);
    }

    /// Has the sockets close one after another, evenly over `period`, so that other gateways are not stormed.
    pub fn drain(&self, period: Duration) {
        let (now, step) = (Instant::now(), period.div_f64(self.count().max(1) as f64));
        *self.drain.lock() = Some(Drain { next_turn: now, last_turn: now + period, step });
        self.wake_all();
    }

    pub fn is_draining(&self) -> bool {
        self.drain.lock().is_some()
    }

    pub(super) fn drain_turn(&self) -> Option<Instant> {
        self.drain.lock().as_mut().map(|drain| {
            let turn = drain.next_turn.min(drain.last_turn);
            drain.next_turn += drain.step;
            turn
        })
    }
}

impl Admission {
    pub(super) fn gateway(&self) -> &Arc<GatewayState> {
        &self.gateway
    }

    /// True the first time, when it also arranges for `waker` to be told, and after each [`Sockets::wake_all`].
    pub(super) fn has_news(&mut self, waker: &Waker) -> bool {
        let sockets = &self.gateway.sockets;
        if self.news_seen.is_none() {
            sockets.wakers.lock().insert(self.id, waker.clone());
        }
        let news = sockets.news.load(Ordering::SeqCst);
        self.news_seen.replace(news) != Some(news)
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.gateway.sockets.wakers.lock().remove(&self.id);
        self.gateway.sockets.count.fetch_sub(1, Ordering::Relaxed);
    }
}
