//! The shards behind a network that reorders, delays and loses, and that answers reads from the past.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::shard::Shard;
use crate::StoreError;

pub const SHARDS: [&str; 3] = ["a", "b", "c"];

pub type Request = Box<dyn FnOnce(&mut Network) + Send>;

/// A flaw that the rules must not have, put in to show that the simulation finds it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    ReusedStreamName,
    /// A stream counts as ended while writes that it has heard are still to be stored, as with a seal.
    SealInsteadOfMarker,
    UnprovedMap,
}

pub struct Network {
    pub rng: Rng,
    pub now_ms: u64,
    pub flaw: Option<Flaw>,
    pub is_faulty: bool,
    pub shards: BTreeMap<&'static str, Shard>,
    past: Vec<BTreeMap<&'static str, Shard>>,
    sent: Vec<Request>,
    late: Vec<Request>,
    /// What streams have heard and not stored yet, in order.
    pub heard: VecDeque<Request>,
}

pub type Shared = Arc<Mutex<Network>>;

/// Where the answer to a request goes. Dropping it is a timeout.
pub struct Answer<T>(Option<oneshot::Sender<T>>);

impl<T> Answer<T> {
    pub fn give(self, value: T) {
        // Its actor may have crashed.
        let _ = self.0.map(|answer| answer.send(value));
    }
}

pub fn send<T: Send + 'static>(
    network: &Shared,
    request: impl FnOnce(&mut Network, Answer<T>) + Send + 'static,
) -> impl Future<Output = Result<T, StoreError>> + Send + 'static {
    let (network, (answer, answered)) = (&mut *network.lock(), oneshot::channel());
    // It may be late with its sender waiting, late with its sender gone on, or on time with its answer lost.
    let fate = if network.is_faulty { network.rng.u8(..100) } else { 99 };
    let answer = Answer((!(2..5).contains(&fate)).then_some(answer));
    let queue = if fate < 4 { &mut network.late } else { &mut network.sent };
    queue.push(Box::new(move |network| request(network, answer)));
    async { answered.await.map_err(|_| StoreError::Unavailable("no answer in time".into())) }
}

impl Network {
    pub fn new(seed: u64, flaw: Option<Flaw>) -> Self {
        let (shards, (past, sent, late, heard)) =
            (SHARDS.map(|name| (name, Shard::default())).into(), Default::default());
        Self { rng: Rng::with_seed(seed), now_ms: 1 << 40, flaw, is_faulty: false, shards, past, sent, late, heard }
    }

    pub fn shard(&mut self, name: &str) -> &mut Shard {
        self.shards.get_mut(name).unwrap()
    }

    /// The shard as a leader sees it, which now and then is one that was deposed some time ago.
    pub fn maybe_stale(&mut self, name: &str) -> &Shard {
        if self.is_faulty && !self.past.is_empty() && self.rng.u8(..12) == 0 {
            let age = self.rng.usize(..self.past.len()).min(self.rng.usize(..40));
            return &self.past[self.past.len() - 1 - age][name];
        }
        &self.shards[name]
    }

    /// Delivers one request, if it picks a kind of which there is any.
    pub fn step(&mut self) {
        self.now_ms += 10;
        if self.rng.u8(..25) == 0 {
            let now_ms = self.now_ms;
            self.shards.values_mut().flat_map(|shard| shard.streams.values_mut()).for_each(|it| it.expire(now_ms));
            self.past.push(self.shards.clone());
        }
        let pick = |requests: &mut Vec<Request>, rng: &mut Rng| {
            (!requests.is_empty()).then(|| requests.swap_remove(rng.usize(..requests.len())))
        };
        let request = match self.rng.u8(..100) {
            0..3 => pick(&mut self.late, &mut self.rng),
            3..15 => self.heard.pop_front(),
            _ => pick(&mut self.sent, &mut self.rng).or_else(|| self.heard.pop_front()),
        };
        request.into_iter().for_each(|request| request(self));
    }

    /// Takes the late requests out, to be delivered later still.
    pub fn hold_back(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.late)
    }

    pub fn release(&mut self, requests: Vec<Request>) {
        self.sent.extend(requests);
    }

    pub fn is_quiet(&self) -> bool {
        self.sent.is_empty() && self.heard.is_empty()
    }
}
