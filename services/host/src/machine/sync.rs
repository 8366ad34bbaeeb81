//! When to publish and when to read.

use std::{
    borrow::Cow,
    collections::HashSet,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use lobby_protocol::directory::HostRow;

use super::{
    Machine, Now, Output,
    replica::{Confidence, Replica},
    timers::Timer,
};
use crate::{Directory, Failure, Listing, Problem, Reading, listing::Listings};

const TICK: Duration = Duration::from_secs(30);
const COVERED_SYNC_EVERY: Duration = Duration::from_secs(300);
/// A teammate's longest backoff, and then its next tick.
const HOSTS_RETURN_WITHIN: Duration = Duration::from_secs(90);
/// Long enough for the resyncs of lobbies that connect together to share a read.
pub(super) const REREAD_SOON: Duration = Duration::from_millis(100);
/// Any teammate can cause doubt, so it must not cause many reads.
const REREAD_IN_DOUBT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Request {
    /// The read before the first publication, which shows what teammates were last told.
    Compare,
    Publish,
    /// The read that ends a sync.
    Read,
    /// A read by itself.
    Reread,
    /// Sent to a directory that the host has left since.
    Abandoned,
}

#[derive(Debug, Default)]
pub(super) struct Syncing {
    request: Option<Request>,
    /// Another sync must follow the request under way.
    again: bool,
    /// When the last sync began.
    began: Option<Instant>,
    succeeded: bool,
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

    pub fn has_failed(&self) -> bool {
        !self.succeeded && self.request.is_none()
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
        if matches!(self.syncing.request, None | Some(Request::Reread)) {
            self.sync(now);
        }
    }

    /// Leaves the directory: later outputs are for another. The answer to a request under way is still expected.
    pub fn change_directory(&mut self, now: Now) {
        self.syncing = Syncing { request: self.syncing.request.map(|_| Request::Abandoned), ..Syncing::default() };
        self.replica = Replica::default();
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
        let request = self.syncing.request.take();
        if let Some(request @ (Request::Compare | Request::Read | Request::Reread)) = request {
            match outcome.and_then(|reading| self.directory_of(reading)) {
                Ok(answer) => self.take_answer(now, request, answer),
                Err(failure) => {
                    self.replica.abandon_read();
                    (self.syncing.succeeded, self.syncing.fresh_since) = (false, None);
                    self.report(Problem::Read(failure));
                }
            }
        }
        self.sync_if_due(now);
    }

    pub(super) fn tick(&mut self, now: Now) {
        self.timers.set(Timer::Tick, now.instant + TICK);
        let awaits_hosts = self.syncing.poll_until.is_some_and(|until| now.instant <= until);
        if awaits_hosts || !(self.syncing.succeeded && is_recent(now, self.syncing.began) && self.is_covered()) {
            self.refresh(now);
        }
    }

    /// Asks for a read that starts after this moment.
    pub(super) fn read_within(&mut self, now: Now, delay: Duration) {
        self.syncing.fresh_since = None;
        self.timers.set_by(Timer::Reread, now.instant + delay);
    }

    pub(super) fn verify(&mut self, now: Now, confidence: Confidence) {
        if confidence == Confidence::Doubtful {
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

    fn sync(&mut self, now: Now) {
        self.syncing.again = true;
        self.sync_if_due(now);
    }

    fn sync_if_due(&mut self, now: Now) {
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
        let row = HostRow {
            login: &self.config.login,
            github: self.config.github.as_deref(),
            address: self.config.address.as_deref(),
            as_of: self.outbox.prepare(listings.clone(), now.unix_ms),
        };
        let body = row.with_listings(listings.values().map(|listing| listing.json()));
        self.save();
        (self.syncing.request, self.syncing.again) = (Some(Request::Publish), false);
        self.outputs.push_back(Output::Publish { body });
    }

    fn read(&mut self, now: Now, request: Request) {
        (self.syncing.request, self.syncing.fresh_since) = (Some(request), Some(now.instant));
        self.timers.cancel(&Timer::Reread);
        self.replica.begin_read();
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

    fn take_answer(&mut self, now: Now, request: Request, answer: Directory) {
        let names = host_names(&answer);
        if !host_names(&self.replica.directory).is_subset(&names) {
            self.syncing.poll_until = Some(now.instant + HOSTS_RETURN_WITHIN);
        }
        if !self.replica.directory.is_read() {
            self.inherited = self.own_part(&answer);
        }
        let confidence = self.replica.finish_read(now.instant, answer.clone());
        self.verify(now, confidence);
        self.choose_lobbies(now);
        self.note_change(now);
        match (request, self.listings.clone()) {
            (Request::Compare, Some(listings)) => {
                self.outbox.published = Some(self.own_part(&answer));
                self.publish(now, listings);
            }
            // A directory that lost its data has forgotten this host, and so has every teammate who read it since.
            (Request::Reread, Some(_)) if self.syncing.succeeded && !names.contains(self.config.name.as_str()) => {
                self.outbox.published = Some(self.own_part(&answer));
                self.syncing.again = true;
            }
            (Request::Read, listings) => {
                self.syncing.succeeded = true;
                // A host that only reads has no publication to wait for.
                if listings.is_none() {
                    self.release_unwanted_lobbies(now);
                }
            }
            _ => {}
        }
    }

    fn own_part(&self, directory: &Directory) -> Listings {
        let is_ours = |listed: &&Listing| {
            let own = self.listings.as_ref().and_then(|listings| listings.get(listed.id()));
            listed.host() == Some(self.config.name.as_str()) || own.is_some_and(|own| own.host() == listed.host())
        };
        Arc::new(directory.channels().filter(is_ours).cloned().map(Listing::keyed).collect())
    }
}

fn host_names(directory: &Directory) -> HashSet<Cow<'_, str>> {
    directory.hosts().iter().filter_map(|row| row.text("name")).collect()
}

fn is_recent(now: Now, moment: Option<Instant>) -> bool {
    moment.is_some_and(|moment| now.instant < moment + COVERED_SYNC_EVERY)
}
