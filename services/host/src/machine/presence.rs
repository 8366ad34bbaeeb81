//! The owner's presence in each lobby.

use std::{mem, time::Duration};

use lobby_protocol::{ProjectId, up};

use super::{Machine, Now, timers::Timer};
use crate::Presence;

/// Switching windows is not being away.
const AWAY_AFTER: Duration = Duration::from_secs(3);

impl Machine {
    /// Replaces the owner's presence in every project. It shows in the lobbies that the host is in, and joins none.
    pub fn set_presence(&mut self, now: Now, presence: impl IntoIterator<Item = (ProjectId, Presence)>) {
        let former = mem::replace(&mut self.presence, presence.into_iter().collect());
        for project in former.keys().chain(self.presence.keys()).cloned().collect::<Vec<_>>() {
            let is_away = |presence: Option<&Presence>| presence.is_some_and(|presence| presence.away);
            match (is_away(former.get(&project)), is_away(self.presence.get(&project))) {
                (false, true) => self.timers.set(Timer::Away(project.clone()), now.instant + AWAY_AFTER),
                (true, false) => self.timers.cancel(&Timer::Away(project.clone())),
                _ => {}
            }
            self.send_presence(&project);
        }
    }

    /// Sends the presence, unless the lobby's socket has it already.
    pub(super) fn send_presence(&mut self, project: &ProjectId) {
        let Some(lobby) = self.lobbies.get_mut(project).filter(|lobby| lobby.connection.is_open()) else { return };
        let entry = self.presence.get(project).map(|presence| {
            let away = presence.away && !self.timers.is_set(&Timer::Away(project.clone()));
            up::presence_entry(&self.config.login, &presence.channels, away)
        });
        if lobby.presence_sent != entry {
            let text = up::presence(entry.as_deref());
            lobby.presence_sent = entry;
            self.send(project, text);
        }
    }
}
