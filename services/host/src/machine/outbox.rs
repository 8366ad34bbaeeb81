//! This host's events, from the publication that causes them to their echo.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use lobby_protocol::ProjectId;

use super::{
    Saved,
    event::{Event, Events},
};
use crate::{Kind, listing::Listings};

/// Deletions pile up for as long as no lobby takes them.
pub(crate) const MOST_QUEUED: usize = 100_000;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    last_at: u64,
    /// What teammates were last told. `None` until the directory has shown what an earlier process published.
    pub published: Option<Listings>,
    /// Events of publications that may or may not have been stored: an earlier process's, or one without an answer.
    unsure: Events,
    /// The publication under way, and its events.
    prepared: Option<(Listings, Events)>,
    queue: Events,
    /// The queue's channels, by the lobby that has yet to echo them.
    waiting: BTreeMap<ProjectId, BTreeSet<Arc<str>>>,
}

impl Outbox {
    pub fn restore(saved: Saved) -> Self {
        Self { last_at: saved.last_at, unsure: saved.events, ..Self::default() }
    }

    pub fn saved(&self) -> Saved {
        let mut events = self.queue.clone();
        let prepared = self.prepared.iter().flat_map(|(_, events)| events.values());
        self.unsure.values().chain(prepared).for_each(|event| event.clone().supersede(&mut events));
        Saved { last_at: self.last_at, events }
    }

    /// Works out the events that publishing `next` will cause. Returns an `at` that none of them exceeds, and that
    /// later ones will, unless the clock goes back.
    pub fn prepare(&mut self, next: Listings, unix_ms: u64) -> u64 {
        let published = self.published.clone().unwrap_or_default();
        let channels: BTreeSet<_> = published.keys().chain(next.keys()).chain(self.unsure.keys()).collect();
        let mut events = Events::new();
        for channel in channels {
            let (old, new, unsure) = (published.get(channel), next.get(channel), self.unsure.get(channel));
            let (kind, kept_at) = match (Kind::between(old, new), unsure) {
                (Some(kind), _) => (kind, None),
                // Still true, and sent unchanged so that a gateway that has it knows it again.
                (None, Some(unsure)) if unsure.listing.as_ref() == new => (unsure.kind, Some(unsure.at)),
                // A teammate may have read the version in between.
                (None, Some(unsure)) => (Kind::between(unsure.listing.as_ref(), new).unwrap_or(unsure.kind), None),
                (None, None) => continue,
            };
            let at = kept_at.unwrap_or_else(|| unix_ms.max(self.last_at.saturating_add(1)));
            self.last_at = self.last_at.max(at);
            let projects = old.into_iter().chain(new).filter_map(|listing| listing.project());
            let lobbies = projects.chain(unsure.into_iter().flat_map(|unsure| &unsure.lobbies)).cloned().collect();
            let event = Event { channel: channel.clone(), kind, at, listing: new.cloned(), lobbies };
            events.insert(channel.clone(), event);
        }
        self.prepared = Some((next, events));
        self.last_at.max(unix_ms.saturating_sub(1))
    }

    /// The publication was stored. Queues its events and returns them, oldest first.
    pub fn commit(&mut self) -> Vec<Event> {
        let Some((listings, events)) = self.prepared.take() else { return Vec::new() };
        self.published = Some(listings);
        self.unsure.clear();
        let mut released = Vec::with_capacity(events.len());
        for (channel, mut event) in events {
            event.lobbies.extend(self.queue.remove(&channel).into_iter().flat_map(|older| older.lobbies));
            for lobby in &event.lobbies {
                self.waiting.entry(lobby.clone()).or_default().insert(channel.clone());
            }
            if !event.lobbies.is_empty() {
                self.queue.insert(channel, event.clone());
            }
            released.push(event);
        }
        released.sort_by_key(|event| event.at);
        released
    }

    pub fn abort(&mut self, may_be_stored: bool) {
        if let Some((_, events)) = self.prepared.take().filter(|_| may_be_stored) {
            self.unsure = events;
        }
    }

    /// Starts over with another directory. It may be the same one under a new URL, so no event is lost.
    pub fn start_over(&mut self) {
        *self = Self::restore(mem::take(self).saved());
    }

    /// Drops the oldest events over the limit, and returns how many.
    pub fn trim(&mut self) -> usize {
        let (queued, unsure) = (take_excess(&mut self.queue), take_excess(&mut self.unsure));
        for event in &queued {
            event.lobbies.iter().for_each(|lobby| self.stop_waiting(lobby, &event.channel));
        }
        queued.len() + unsure.len()
    }

    /// What a lobby has yet to echo, oldest first.
    pub fn queued(&self, lobby: &ProjectId) -> Vec<&Event> {
        let channels = self.waiting.get(lobby).into_iter().flatten();
        let mut events: Vec<_> = channels.filter_map(|channel| self.queue.get(channel)).collect();
        events.sort_by_key(|event| event.at);
        events
    }

    pub fn waits_for(&self, lobby: &ProjectId) -> bool {
        self.waiting.contains_key(lobby)
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Takes an event off a lobby's queue, and returns whether it was there.
    pub fn settle(&mut self, lobby: &ProjectId, channel: &str, at: Option<f64>) -> bool {
        let Some(event) = self.queue.get_mut(channel).filter(|event| Some(event.at as f64) == at) else { return false };
        let was_queued = event.lobbies.remove(lobby);
        if event.lobbies.is_empty() {
            self.queue.remove(channel);
        }
        self.stop_waiting(lobby, channel);
        was_queued
    }

    fn stop_waiting(&mut self, lobby: &ProjectId, channel: &str) {
        if self.waiting.get_mut(lobby).is_some_and(|channels| channels.remove(channel) && channels.is_empty()) {
            self.waiting.remove(lobby);
        }
    }
}

fn take_excess(events: &mut Events) -> Vec<Event> {
    let excess = events.len().saturating_sub(MOST_QUEUED);
    if excess == 0 {
        return Vec::new();
    }
    let mut by_age: Vec<_> = events.values().map(|event| (event.at, event.channel.clone())).collect();
    by_age.sort_unstable();
    by_age.iter().take(excess).filter_map(|(_, channel)| events.remove(channel)).collect()
}
