//! Following `GET /changes`, and finding out whether the gateway has it.
//!
//! The feed is a cheaper way to read, and one that waits for news. One request to it is always under way, beside
//! any publication, but never beside a whole read: so each answer is at least as new as the one before.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff};
use lobby_protocol::directory::{Changes, MOST_WAIT_SECONDS};

use super::{BURST, Machine, Now, Output, sync::REREAD_IN_DOUBT, timers::Timer};
use crate::{
    Directory, Failure, Problem,
    connection::{RETRIES, STEADY_AFTER},
};

/// An event and its change in the feed race each other. Only after this long does a difference need settling.
pub(super) const EVENT_LEAD: Duration = Duration::from_millis(500);

/// A request that waits is answered from a gateway's own copy, which may lag. One that does not wait is never stale.
const EVENT_LEAD_OVER_A_COPY: Duration = Duration::from_secs(60);

/// Names one request to the feed. The machine ignores every answer but the first to its latest request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FeedId(u64);

#[derive(Debug, Default)]
pub(super) struct Feed {
    support: Support,
    /// The last cursor, and the directory at it. They outlast a 404, which may be one old gateway's among new ones.
    cursor: Option<String>,
    directory: Directory,
    latest: FeedId,
    request: Option<Request>,
    not_before: Option<Instant>,
    /// `None` until its first wait.
    retries: Option<ExponentialBackoff>,
    /// Since the last answer.
    failures: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Support {
    /// The driver does not carry out [`Output::Follow`].
    #[default]
    Off,
    Assumed,
    /// The last gateway had no feed. The host polls, and asks again with backoff.
    Missing,
}

#[derive(Clone, Copy, Debug)]
struct Request {
    began: Instant,
    waits: bool,
}

impl Feed {
    /// Whether reads go to the feed.
    pub fn is_used(&self) -> bool {
        self.support == Support::Assumed
    }

    pub fn forget_request(&mut self) {
        self.request = None;
    }

    pub fn start_over(&mut self) {
        let support = if self.support == Support::Off { Support::Off } else { Support::Assumed };
        *self = Self { support, latest: self.latest, ..Self::default() };
    }

    fn take(&mut self, body: &str) -> Result<Directory, Failure> {
        let changes = Changes::parse(body).map_err(|error| Failure::Unreadable(error.to_string()))?;
        if self.cursor.is_none() && !changes.reset {
            return Err(Failure::Unreadable("it has only changes, where everything was asked for".into()));
        }
        self.directory.apply(&changes);
        self.cursor = Some(changes.cursor.into());
        Ok(self.directory.clone())
    }

    fn seems_missing(&self, failure: &Failure) -> bool {
        match failure {
            Failure::Refused { status: 401, .. } => false,
            // A proxy may answer anything for a route that it does not know.
            Failure::Refused { .. } => !failure.is_transient() || self.cursor.is_none(),
            Failure::Unreadable(_) => true,
            _ => false,
        }
    }
}

impl Machine {
    /// Says that the driver carries out [`Output::Follow`] and [`Output::Heartbeat`]. Without this the host polls.
    pub fn follow_changes(&mut self, now: Now) {
        self.feed.support = Support::Assumed;
        self.timers.set(Timer::Feed, now.instant);
    }

    /// `outcome` is the answer's body.
    pub fn handle_changes(&mut self, now: Now, id: FeedId, outcome: Result<String, Failure>) {
        let Some(request) = self.feed.request.take_if(|_| id == self.feed.latest) else { return };
        // A prompt answer proves little: the next gateway may be an old one, or may drop every request that waits.
        if request.waits && (outcome.is_ok() || request.began + STEADY_AFTER <= now.instant) {
            self.feed.retries = None;
        }
        match outcome.and_then(|body| self.feed.take(&body)) {
            Ok(directory) => {
                let has_recovered = self.feed.is_used() && self.feed.failures > 0;
                (self.feed.support, self.feed.failures) = (Support::Assumed, 0);
                self.finish_read(now, Ok(directory));
                if has_recovered {
                    self.retry_failed_sync(now);
                }
            }
            Err(failure) => self.handle_feed_failure(now, failure),
        }
        self.follow(now);
    }

    fn handle_feed_failure(&mut self, now: Now, failure: Failure) {
        let retries = self.feed.retries.get_or_insert_with(|| RETRIES.with_jitter_seed(self.rng.u64(..)).build());
        self.feed.not_before = retries.next().map(|wait| now.instant + wait);
        self.feed.failures = self.feed.failures.saturating_add(1);
        if !self.feed.is_used() {
            return;
        }
        if self.feed.seems_missing(&failure) {
            self.feed.support = Support::Missing;
            self.feed.cursor.take_if(|_| failure.status() != Some(404));
            match self.syncing.read_under_way() {
                Some(request) => self.read(now, request),
                // Doubts were left to the feed.
                None => self.read_within(now, REREAD_IN_DOUBT),
            }
        } else if self.syncing.read_under_way().is_some() {
            self.finish_read(now, Err(failure));
        // One failure is no news: every restart of a gateway ends a request that waits.
        } else if self.feed.failures == 2 {
            self.report(Problem::Read(failure));
        }
    }

    /// Sends the next request if it is due, and otherwise plans it.
    pub(super) fn follow(&mut self, now: Now) {
        let is_answer_near = self.feed.request.is_some_and(|request| !request.waits);
        if self.feed.support == Support::Off || is_answer_near || self.syncing.read_under_way().is_some() {
            return;
        }
        if let Some(not_before) = self.feed.not_before.filter(|not_before| now.instant < *not_before) {
            return self.timers.set(Timer::Feed, not_before);
        }
        let settle_at = self.replica.differs_since().map(|heard| heard + EVENT_LEAD);
        let is_unsure = self.feed.failures > 0 || self.feed.cursor.is_none();
        if is_unsure || settle_at.is_some_and(|due| due <= now.instant) {
            return self.ask_feed(now, false);
        }
        if self.feed.request.is_none() {
            self.ask_feed(now, true);
        }
        if let Some(due) = settle_at {
            self.timers.set(Timer::Feed, due);
        }
    }

    /// A lobby that answers shows that a gateway is back, perhaps a newer one.
    pub(super) fn retry_failed_feed(&mut self, now: Now) {
        if self.feed.failures > 0 {
            self.feed.not_before = self.feed.not_before.min(Some(now.instant + BURST));
            self.follow(now);
        }
    }

    /// Takes the place of any request under way.
    pub(super) fn ask_feed(&mut self, now: Now, waits: bool) {
        self.feed.latest.0 += 1;
        self.feed.request = Some(Request { began: now.instant, waits });
        self.feed.not_before = Some(now.instant + BURST);
        self.replica.begin_read(now.instant, if waits { EVENT_LEAD_OVER_A_COPY } else { EVENT_LEAD });
        let wait = Duration::from_secs(if waits { MOST_WAIT_SECONDS } else { 0 });
        self.outputs.push_back(Output::Follow { id: self.feed.latest, since: self.feed.cursor.clone(), wait });
    }
}
