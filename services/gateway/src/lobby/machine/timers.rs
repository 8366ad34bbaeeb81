//! Two kinds of waiting: for the next attempt at a call, and for the next turn of a job.

use std::time::{Duration, Instant};

use lobby_store::{Retry, StoreError};

/// The attempts at one call to the log.
pub struct Attempts {
    pub deadline: Instant,
    /// When the next is due. `None` while one is out.
    pub next: Option<Instant>,
    failures: usize,
}

impl Attempts {
    pub fn new(limit: Duration, now: Instant) -> Self {
        Self { deadline: now + limit, next: Some(now), failures: 0 }
    }

    /// Whether an attempt is due, which then counts as out.
    pub fn take_due(&mut self, now: Instant) -> bool {
        self.next.take_if(|next| *next <= now).is_some()
    }

    /// Sets the time of the next attempt, or hands `error` back if there is to be none.
    pub fn retry_after(&mut self, error: StoreError, now: Instant) -> Result<(), StoreError> {
        let next = Retry::delays().nth(self.failures).map(|delay| now + delay);
        self.next = next.filter(|next| error.is_retryable() && *next < self.deadline);
        self.failures += 1;
        if self.next.is_some() { Ok(()) } else { Err(error) }
    }
}

/// A job that runs when asked to, but not while it rests. Requests that come meanwhile are merged.
pub struct Throttle {
    requested: Option<Instant>,
    /// `None` while it is running.
    rests_until: Option<Instant>,
}

impl Throttle {
    pub fn new(rests_until: Option<Instant>) -> Self {
        Self { requested: None, rests_until }
    }

    pub fn request(&mut self, at: Instant) {
        self.requested = Some(self.requested.map_or(at, |earlier| earlier.min(at)));
    }

    pub fn due(&self) -> Option<Instant> {
        Some(self.requested?.max(self.rests_until?))
    }

    /// Whether the job is due, which then counts as running until [`Self::rest_until`].
    pub fn take_due(&mut self, now: Instant) -> bool {
        let is_due = self.due().is_some_and(|due| due <= now);
        if is_due {
            *self = Self::new(None);
        }
        is_due
    }

    pub fn rest_until(&mut self, end: Instant) {
        self.rests_until = Some(end);
    }
}
