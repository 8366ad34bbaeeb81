//! When to publish and when to read.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use lobby_protocol::directory::HostRow;

use super::{
    Machine, Now, Output,
    feed::EVENT_LEAD,
    replica::{Confidence, Replica},
    standing::{Rivals, Standing},
    timers::Timer,
};
use crate::{Directory, Failure, Listing, Problem, Reading, listing::Listings};

pub(super) const TICK: Duration = Duration::from_secs(30);
const COVERED_SYNC_EVERY: Duration = Duration::from_secs(300);
/// A teammate's longest backoff, and then its next tick.
const HOSTS_RETURN_WITHIN: Duration = Duration::from_secs(90);
/// Long enough for the resyncs of lobbies that connect together to share a read.
pub(super) const REREAD_SOON: Duration = Duration::from_millis(100);
/// Any teammate can cause doubt, so it must not cause many reads.
pub(super) const REREAD_IN_DOUBT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request {
    /// The read before the first publication, which shows what teammates were last told.
    Compare,
    Publish,
    /// In place of a sync that would change nothing.
    Heartbeat,
    /// The read that ends a sync.
    Read,
    /// A read by itself.
    Reread,
    /// Sent to a directory that the host has left since.
    Abandoned,
}

#[derive(Debug, Default)]
pub(super) struct Syncing {
    pub request: Option<Request>,
    /// Another sync must follow the request under way.
    pub again: bool,
    /// When the last sync or heartbeat began.
    pub began: Option<Instant>,
    succeeded: bool,
    /// That of the last publication.
    pub as_of: u64,
    /// When the host last published because the directory had lost something.
    pub mended: Option<Instant>,
    /// When the copy was last read, unless it is known to have missed something since.
    fresh_since: Option<Instant>,
    /// A host vanished, perhaps with lost data. It may publish the same listings again, which sends no event.
    poll_until: Option<Instant>,
    /// The last answer and its ETag, for when the next is 304.
    answer: Option<(Directory, String)>,
}

impl Syncing {
    pub fn is_settled(&self) -> bool {
        self.succeeded && self.request.is_none()
    }

    pub fn is_idle(&self) -> bool {
        self.request.is_none()
    }

    pub fn read_under_way(&self) -> Option<Request> {
        self.request.filter(|request| matches!(request, Request::Compare | Request::Read | Request::Reread))
    }
}

impl Machine {
    /// Replaces the host's listings, and publishes them if they changed. Of several with one id the last counts.
    pub fn set_listings(&mut self, now: Now, listings: impl IntoIterator<Item = Listing>) {
        let listings = listings.into_iter().map(|listing| listing.or_host(&self.config.name).keyed());
        let listings = Some(Arc::new(listings.collect()));
        if self.listings != listings {
            self.listings = listings;
            self.sync(now);
            self.choose_lobbies(now);
        }
    }

    /// Syncs now, or joins the sync under way.
    pub fn refresh(&mut self, now: Now) {
        if matches!(self.syncing.request, None | Some(Request::Reread | Request::Heartbeat)) {
            self.sync(now);
        }
    }

    /// Leaves the directory: later outputs are for another. The answer to a request under way is still expected.
    pub fn change_directory(&mut self, now: Now) {
        // The feed's answers name their request, so none needs waiting for.
        let is_to_feed = self.feed.is_used() && self.syncing.read_under_way().is_some();
        let request = self.syncing.request.filter(|_| !is_to_feed).map(|_| Request::Abandoned);
        self.syncing = Syncing { request, ..Syncing::default() };
        self.feed.start_over();
        (self.replica, self.rivals, self.missing_lobby) = (Replica::default(), Rivals::default(), None);
        self.outbox.start_over();
        self.close_every_lobby();
        self.sync(now);
        self.choose_lobbies(now);
        self.note_change(now);
    }

    pub fn handle_published(&mut self, now: Now, outcome: Result<(), Failure>) {
        if self.syncing.request.take() != Some(Request::Publish) {
            return self.sync_if_due(now);
        }
        match outcome {
            Ok(()) => {
                self.release_events(now);
                self.read(now, Request::Read);
            }
            Err(failure) => {
                let status = failure.status();
                self.outbox.abort(status.is_none_or(|status| status >= 500));
                self.syncing.succeeded = false;
                self.report(Problem::Publish(failure));
                // A gateway that keeps refusing the listings can still be read.
                if status.is_some() && !is_recent(now, self.syncing.fresh_since) {
                    self.read(now, Request::Reread);
                }
            }
        }
        match self.outbox.trim() {
            0 => {}
            dropped => self.report(Problem::Overflow(dropped)),
        }
        self.sync_if_due(now);
    }

    /// `Ok(None)` is an answer of 304.
    pub fn handle_read(&mut self, now: Now, outcome: Result<Option<Reading>, Failure>) {
        if self.syncing.read_under_way().is_none() {
            self.syncing.request = None;
            return self.sync_if_due(now);
        }
        let answer = outcome.and_then(|reading| self.directory_of(reading));
        self.finish_read(now, answer);
        self.follow(now);
    }

    /// Takes a whole read, or the directory as the feed now has it.
    pub(super) fn finish_read(&mut self, now: Now, answer: Result<Directory, Failure>) {
        let request = self.syncing.read_under_way();
        self.syncing.request.take_if(|_| request.is_some());
        match answer {
            Ok(answer) => self.take_answer(now, request, answer),
            Err(failure) => {
                (self.syncing.succeeded, self.syncing.fresh_since) = (false, None);
                self.report(Problem::Read(failure));
            }
        }
        self.sync_if_due(now);
    }

    pub(super) fn tick(&mut self, now: Now) {
        self.timers.set(Timer::Tick, now.instant + TICK);
        if self.feed.is_used() && self.is_published() {
            return self.keep_listed(now);
        }
        let awaits_hosts = self.syncing.poll_until.is_some_and(|until| now.instant <= until);
        let hears_all = self.feed.is_used() || (self.is_covered() && !awaits_hosts);
        if !(hears_all && self.syncing.succeeded && is_recent(now, self.syncing.began)) {
            self.refresh(now);
        }
    }

    /// A gateway is back, so a failed sync need not wait for the tick.
    pub(super) fn retry_failed_sync(&mut self, now: Now) {
        if !self.syncing.succeeded && self.syncing.is_idle() {
            self.read_within(now, REREAD_SOON);
        }
    }

    /// Asks for a read that starts after this moment.
    pub(super) fn read_within(&mut self, now: Now, delay: Duration) {
        self.syncing.fresh_since = None;
        self.timers.set_by(Timer::Reread, now.instant + delay);
    }

    pub(super) fn verify(&mut self, now: Now, confidence: Confidence) {
        if self.feed.is_used() {
            self.timers.set_by(Timer::Feed, now.instant + EVENT_LEAD);
        } else if confidence == Confidence::Doubtful {
            self.read_within(now, REREAD_IN_DOUBT);
        }
    }

    pub(super) fn reread(&mut self, now: Now) {
        match self.syncing.request {
            Some(_) => self.timers.set(Timer::Reread, now.instant + REREAD_SOON),
            None if self.syncing.succeeded => self.read(now, Request::Reread),
            None => self.sync(now),
        }
    }

    fn is_published(&self) -> bool {
        self.listings.is_some() && self.syncing.is_settled() && !self.syncing.again
    }

    pub(super) fn sync(&mut self, now: Now) {
        self.syncing.again = true;
        self.sync_if_due(now);
    }

    pub(super) fn sync_if_due(&mut self, now: Now) {
        if self.syncing.request.is_some() || !mem::take(&mut self.syncing.again) {
            return;
        }
        self.syncing.began = Some(now.instant);
        self.timers.set(Timer::Tick, now.instant + TICK);
        match (self.listings.clone(), &self.outbox.published) {
            (None, _) => self.read(now, Request::Read),
            (Some(_), None) => self.read(now, Request::Compare),
            (Some(listings), Some(_)) => self.publish(now, listings),
        }
    }

    fn publish(&mut self, now: Now, listings: Listings) {
        self.report_rivals();
        self.syncing.as_of = self.outbox.prepare(listings.clone(), now.unix_ms);
        let row = HostRow {
            login: &self.config.login,
            github: self.config.github.as_deref(),
            address: self.config.address.as_deref(),
            as_of: self.syncing.as_of,
        };
        let body = row.with_listings(listings.values().map(|listing| listing.json()));
        self.save();
        (self.syncing.request, self.syncing.again) = (Some(Request::Publish), false);
        self.outputs.push_back(Output::Publish { body });
    }

    pub(super) fn read(&mut self, now: Now, request: Request) {
        self.syncing.fresh_since = Some(now.instant);
        self.timers.cancel(&Timer::Reread);
        if self.feed.is_used() {
            // The feed retries by itself, so only a sync needs to hear how this ends.
            self.syncing.request = Some(request).filter(|request| *request != Request::Reread);
            return self.ask_feed(now, false);
        }
        self.syncing.request = Some(request);
        self.feed.forget_request();
        self.replica.begin_read(now.instant, Duration::ZERO);
        self.outputs.push_back(Output::Read { etag: self.syncing.answer.as_ref().map(|(_, etag)| etag.clone()) });
    }

    fn release_events(&mut self, now: Now) {
        for event in self.outbox.commit() {
            // The read that follows settles any doubt.
            self.replica.apply(now.instant, event.patch(self.config.name.as_str()));
            self.send_event(now, &event);
        }
        self.choose_lobbies(now);
        if !self.syncing.again {
            self.release_unwanted_lobbies(now);
        }
        self.note_change(now);
    }

    fn directory_of(&mut self, reading: Option<Reading>) -> Result<Directory, Failure> {
        let Some(reading) = reading else {
            let unchanged = self.syncing.answer.as_ref().map(|(directory, _)| directory.clone());
            return unchanged.ok_or_else(|| Failure::Unreadable("it is 304 to a first read".into()));
        };
        let directory = Directory::parse(&reading.body)?;
        self.syncing.answer = reading.etag.map(|etag| (directory.clone(), etag));
        Ok(directory)
    }

    /// `request` is `None` for an answer of the feed that no sync waits for.
    fn take_answer(&mut self, now: Now, request: Option<Request>, answer: Directory) {
        if !self.feed.is_used() && !answer.has_every_host_of(&self.replica.directory) {
            self.syncing.poll_until = Some(now.instant + HOSTS_RETURN_WITHIN);
        }
        let (is_first, is_listed) =
            (!self.replica.directory.is_read(), answer.host(self.config.name.as_str()).is_some());
        let confidence = self.replica.finish_read(now.instant, answer);
        if is_first {
            self.inherited = self.own_part();
        }
        self.verify(now, confidence);
        self.choose_lobbies(now);
        self.note_change(now);
        self.report_rivals();
        match (request, self.listings.clone()) {
            (Some(Request::Compare), Some(listings)) => {
                self.outbox.published = Some(self.own_part());
                self.publish(now, listings);
            }
            // A directory that lost its data has forgotten this host, and so has every teammate who read it since.
            (Some(Request::Reread), Some(_)) if self.syncing.succeeded && !is_listed => {
                self.outbox.published = Some(self.own_part());
                self.syncing.again = true;
            }
            (Some(Request::Read), listings) => {
                self.syncing.succeeded = true;
                // A host that only reads has no publication to wait for.
                if listings.is_none() {
                    self.release_unwanted_lobbies(now);
                }
            }
            _ => {}
        }
        if self.feed.is_used() && self.is_published() && self.standing() == Standing::Damaged {
            self.mend(now);
        }
    }
}

pub(super) fn is_recent(now: Now, moment: Option<Instant>) -> bool {
    moment.is_some_and(|moment| now.instant < moment + COVERED_SYNC_EVERY)
}
