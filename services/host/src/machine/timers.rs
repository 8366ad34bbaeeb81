use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use lobby_protocol::ProjectId;

/// Every reason to wake up. Of timers that are due together, the first here runs first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A lobby's next attempt, ping or silence limit.
    Lobby(ProjectId),
    /// Being away has lasted long enough to be told.
    Away(ProjectId),
    Tick,
    /// A read that a resync or a doubtful event asked for.
    Reread,
    /// The next request to the feed.
    Feed,
    /// The end of a burst of changes.
    Announce,
    Save,
}

#[derive(Debug, Default)]
pub(super) struct Timers {
    deadlines: BTreeMap<Timer, Instant>,
    order: BTreeSet<(Instant, Timer)>,
}

impl Timers {
    pub fn set(&mut self, timer: Timer, deadline: Instant) {
        self.cancel(&timer);
        self.deadlines.insert(timer.clone(), deadline);
        self.order.insert((deadline, timer));
    }

    /// Sets the timer, unless it is due sooner already.
    pub fn set_by(&mut self, timer: Timer, deadline: Instant) {
        if self.deadlines.get(&timer).is_none_or(|set| deadline < *set) {
            self.set(timer, deadline);
        }
    }

    pub fn cancel(&mut self, timer: &Timer) {
        if let Some((timer, deadline)) = self.deadlines.remove_entry(timer) {
            self.order.remove(&(deadline, timer));
        }
    }

    pub fn is_set(&self, timer: &Timer) -> bool {
        self.deadlines.contains_key(timer)
    }

    pub fn next(&self) -> Option<Instant> {
        self.order.first().map(|(deadline, _)| *deadline)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<Timer> {
        let (_, timer) = self.order.first().filter(|(deadline, _)| *deadline <= now)?.clone();
        self.cancel(&timer);
        Some(timer)
    }
}
