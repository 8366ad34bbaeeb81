use std::time::Duration;

use lobby_protocol::Seq;

use crate::clock::now_ms;

/// How long an equal event counts as a resent one.
pub(super) const DUPLICATE_WINDOW: Duration = Duration::from_secs(120);

/// How much of each log is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retention {
    pub events: u64,
    pub age: Duration,
}

impl Retention {
    pub fn new(events: u64, age: Duration) -> Self {
        Self { events, age }
    }

    pub(crate) fn duplicate_window(&self) -> Duration {
        DUPLICATE_WINDOW.min(self.age)
    }

    /// The oldest seq that the count allows in a log that ends at `last`.
    pub(crate) fn first_allowed(&self, last: Seq) -> Seq {
        last.saturating_sub(self.events) + 1
    }

    /// Events received at this time or before have aged out.
    pub(crate) fn cutoff_ms(&self) -> u64 {
        self.cutoff_at(now_ms())
    }

    pub(crate) fn cutoff_at(&self, now_ms: u64) -> u64 {
        now_ms.saturating_sub(self.age.as_millis() as u64)
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self::new(2000, Duration::from_secs(30 * 24 * 3600))
    }
}
