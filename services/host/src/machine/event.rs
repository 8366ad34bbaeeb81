use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use lobby_protocol::{ProjectId, up};

use super::replica::{EventId, Patch};
use crate::{Kind, Listing};

/// Events by channel.
pub(super) type Events = BTreeMap<Arc<str>, Event>;

/// One of this host's own events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Event {
    pub channel: Arc<str>,
    pub kind: Kind,
    pub at: u64,
    /// `None` for a deletion.
    pub listing: Option<Listing>,
    /// The lobbies that have yet to echo it.
    pub lobbies: BTreeSet<ProjectId>,
}

impl Event {
    pub fn frame(&self, lobby: &ProjectId) -> String {
        let has_left = self.listing.as_ref().is_some_and(|listing| listing.project() != Some(lobby));
        let kind = if has_left { Kind::Moved } else { self.kind };
        let listing = self.listing.as_ref().map(|listing| listing.json());
        up::lifecycle(&up::event(&self.channel, &kind.to_string(), self.at, listing))
    }

    pub fn patch(&self, host: &str) -> Patch {
        let id = EventId { host: host.into(), channel: self.channel.clone(), at: Some(self.at as f64) };
        Patch { id, listing: self.listing.clone(), takes_over: true, lobby: None }
    }

    /// Takes the place of its channel's older event, in every lobby that still waits for that one.
    pub fn supersede(mut self, events: &mut Events) {
        self.lobbies.extend(events.remove(&self.channel).into_iter().flat_map(|older| older.lobbies));
        events.insert(self.channel.clone(), self);
    }
}
