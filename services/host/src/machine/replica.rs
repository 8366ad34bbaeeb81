//! The host's copy of the directory, and which events may patch it.
//!
//! Only one host's own `at`s can be compared, and only one lobby's events have an order. Where that leaves it open
//! which version is the newer, the copy makes its best guess, and the feed or a read settles it.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use lobby_protocol::{ProjectId, json::Object};

use crate::{Directory, Kind, Listing};

/// Far longer than any frame is under way.
const LAST_EVENTS_KEPT: Duration = Duration::from_secs(3600);

/// Which event this is.
#[derive(Clone, Debug)]
pub(super) struct EventId {
    pub host: Arc<str>,
    pub channel: Arc<str>,
    pub at: Option<f64>,
}

impl EventId {
    pub fn of(event: &Object<'_>) -> Option<Self> {
        let at = event.get("at").and_then(|at| at.get().parse().ok());
        Some(Self { host: event.text("host")?.into(), channel: event.identity("channel")?.into(), at })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Patch {
    pub id: EventId,
    /// `None` deletes the channel.
    pub listing: Option<Listing>,
    /// Whether the event's kind can bring a channel from another host.
    pub takes_over: bool,
    /// The lobby that carried it.
    pub lobby: Option<ProjectId>,
}

impl Patch {
    /// `None` for an event that says nothing of its channel's listing.
    pub fn of(id: EventId, event: &Object<'_>, lobby: &ProjectId) -> Option<Self> {
        let kind = event.text("kind")?;
        let carried = || event.get("listing")?.get().parse().ok().filter(|it: &Listing| it.id() == &*id.channel);
        let listing = if kind == "deleted" { None } else { Some(carried()?) };
        Some(Self { id, listing, takes_over: kind == "created" || kind == "moved", lobby: Some(lobby.clone()) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Confidence {
    Doubtful,
    Sure,
}

impl Confidence {
    fn sure_if(is_sure: bool) -> Self {
        if is_sure { Self::Sure } else { Self::Doubtful }
    }
}

/// A host's newest event about a channel.
#[derive(Debug)]
struct LastEvent {
    host: Arc<str>,
    at: Option<f64>,
    heard: Instant,
}

/// An applied event that a read may still lack.
#[derive(Debug)]
struct Unconfirmed {
    patch: Patch,
    heard: Instant,
    /// A read began after it, so the next answer is at least as new.
    is_outdated: bool,
}

#[derive(Debug, Default)]
pub(super) struct Replica {
    /// The last read, with the unconfirmed events on top.
    pub directory: Directory,
    last_read: Directory,
    /// Each channel's last.
    unconfirmed: BTreeMap<Arc<str>, Unconfirmed>,
    /// By channel, the most recently heard last.
    last_events: HashMap<Arc<str>, Vec<LastEvent>>,
}

impl Replica {
    pub fn apply(&mut self, now: Instant, patch: Patch) -> Confidence {
        let EventId { host, channel, at } = &patch.id;
        let (held, was_read) = (self.directory.channel(channel), self.was_read(&patch.id));
        let last_events = self.last_events.entry(channel.clone()).or_default();
        let is_after = |last: &LastEvent| last.at.zip(*at).is_some_and(|(newest, at)| newest >= at);
        if was_read || last_events.iter().any(|last| last.host == *host && is_after(last)) {
            return self.pass_over(&patch);
        }
        let owner = held.and_then(Listing::host).or(last_events.last().map(|last| &*last.host));
        let is_contested = owner.is_some_and(|owner| owner != &**host);
        if is_contested && (!patch.takes_over || last_events.iter().any(is_after)) {
            return Confidence::Doubtful;
        }
        last_events.retain(|last| last.host != *host);
        last_events.push(LastEvent { host: host.clone(), at: *at, heard: now });
        let confidence = self.write(&patch).min(Confidence::sure_if(!is_contested));
        self.unconfirmed.insert(channel.clone(), Unconfirmed { patch, heard: now, is_outdated: false });
        confidence
    }

    pub fn last_read(&self) -> &Directory {
        &self.last_read
    }

    /// When the oldest event was heard that makes the copy differ from the last read.
    pub fn differs_since(&self) -> Option<Instant> {
        let differs = |channel: &str| self.directory.channel(channel) != self.last_read.channel(channel);
        self.unconfirmed.iter().filter(|(channel, _)| differs(channel)).map(|(_, event)| event.heard).min()
    }

    /// The answer will overrule the events that were heard at least `lead` ago.
    pub fn begin_read(&mut self, now: Instant, lead: Duration) {
        self.unconfirmed.values_mut().for_each(|event| event.is_outdated |= event.heard + lead <= now);
    }

    /// The answer may be older than the events that arrived meanwhile, so they are applied to it again.
    pub fn finish_read(&mut self, now: Instant, answer: Directory) -> Confidence {
        (self.directory, self.last_read) = (answer.clone(), answer);
        self.last_events.retain(|_, last_events| {
            last_events.retain(|last| now < last.heard + LAST_EVENTS_KEPT);
            !last_events.is_empty()
        });
        let mut confidence = Confidence::Sure;
        for (channel, event) in mem::take(&mut self.unconfirmed).into_iter().filter(|(_, event)| !event.is_outdated) {
            let patch = &event.patch;
            if self.was_read(&patch.id) {
                confidence = confidence.min(self.pass_over(patch));
                continue;
            }
            let owner = self.directory.channel(&channel).and_then(Listing::host);
            let is_contested = owner.is_some_and(|owner| owner != &*patch.id.host);
            confidence = confidence.min(Confidence::sure_if(!is_contested));
            if !is_contested || patch.takes_over {
                confidence = confidence.min(self.write(patch));
                self.unconfirmed.insert(channel, event);
            }
        }
        confidence
    }

    /// The last read included each of a host's events up to the `as_of` in its row.
    fn was_read(&self, id: &EventId) -> bool {
        let as_of = self.last_read.host(&id.host).and_then(|row| row.get("as_of")?.parse::<f64>().ok());
        as_of.zip(id.at).is_some_and(|(as_of, at)| at <= as_of)
    }

    /// The event is late, unless its host restarted with its clock set back.
    fn pass_over(&self, patch: &Patch) -> Confidence {
        let held = self.directory.channel(&patch.id.channel);
        Confidence::sure_if(Kind::between(held, patch.listing.as_ref()).is_none())
    }

    /// Doubtful when the channel is, or was, in another lobby's project: that lobby may have had newer events.
    fn write(&mut self, patch: &Patch) -> Confidence {
        let channels = Arc::make_mut(&mut self.directory.channels);
        let former = match &patch.listing {
            Some(listing) => channels.insert(patch.id.channel.clone(), listing.clone()),
            None => channels.remove(&patch.id.channel),
        };
        Confidence::sure_if(former.iter().chain(&patch.listing).all(|it| it.project() == patch.lobby.as_ref()))
    }
}
