//! Staying listed: what the directory has of this host, and whether a heartbeat will do or a publication must mend it.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Machine, Now, Output,
    sync::{Request, TICK, is_recent},
};
use crate::{Failure, Listing, Problem, listing::Listings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// The directory has exactly the last publication.
    Intact,
    /// It lost some, or an older publication overtook the last. Publishing again takes nothing from anybody.
    Damaged,
    /// Somebody published one of its channels, or under its name, since. To answer at once would start a fight.
    Contested,
}

/// Who else uses this host's name or channels, as far as the owner has been told.
#[derive(Debug, Default)]
pub(super) struct Rivals {
    login: Option<String>,
    by_channel: BTreeMap<Arc<str>, String>,
}

impl Machine {
    pub fn handle_heartbeat(&mut self, now: Now, outcome: Result<(), Failure>) {
        if self.syncing.request.take() == Some(Request::Heartbeat) {
            match outcome {
                Ok(()) if self.syncing.again => {}
                Ok(()) => self.release_unwanted_lobbies(now),
                Err(failure) if failure.is_transient() => {
                    self.syncing.began = None;
                    self.report(Problem::Publish(failure));
                }
                // The directory lacks the host, or the gateway lacks the route. A publication serves for both.
                Err(_) => self.syncing.again = true,
            }
        }
        self.sync_if_due(now);
    }

    /// The feed shows what the directory has of this host, so listings are sent only when that is wrong.
    pub(super) fn keep_listed(&mut self, now: Now) {
        let is_due = !is_recent(now, self.syncing.began);
        match self.standing() {
            Standing::Damaged => self.mend(now),
            Standing::Contested if is_due => self.sync(now),
            Standing::Intact if is_due => {
                (self.syncing.request, self.syncing.began) = (Some(Request::Heartbeat), Some(now.instant));
                self.outputs.push_back(Output::Heartbeat);
            }
            _ => {}
        }
    }

    /// Publishes what the directory has lost, as events too, and at most once a tick.
    pub(super) fn mend(&mut self, now: Now) {
        if self.syncing.mended.is_none_or(|mended| mended + TICK <= now.instant) {
            self.syncing.mended = Some(now.instant);
            self.outbox.published = Some(self.own_part());
            self.sync(now);
        }
    }

    pub(super) fn standing(&self) -> Standing {
        let (directory, published) = (self.replica.last_read(), self.outbox.published.clone().unwrap_or_default());
        let Some(row) = directory.host(self.config.name.as_str()) else { return Standing::Damaged };
        let is_own_row = row.text("login").as_deref() == Some(&self.config.login)
            && row.text("github").as_deref() == self.config.github.as_deref()
            && row.text("address").as_deref() == self.config.address.as_deref();
        if is_own_row && self.own_part() == published {
            return Standing::Intact;
        }
        let lacks_one = published.keys().any(|id| directory.channel(id).is_none());
        match row.get("as_of").and_then(|as_of| as_of.parse::<u64>().ok()).filter(|_| is_own_row) {
            Some(as_of) if as_of < self.syncing.as_of || (as_of == self.syncing.as_of && lacks_one) => {
                Standing::Damaged
            }
            _ => Standing::Contested,
        }
    }

    /// What the last read listed for this host.
    pub(super) fn own_part(&self) -> Listings {
        let is_ours = |listed: &&Listing| {
            let own = self.listings.as_ref().and_then(|listings| listings.get(listed.id()));
            listed.host() == Some(self.config.name.as_str()) || own.is_some_and(|own| own.host() == listed.host())
        };
        Arc::new(self.replica.last_read().channels().filter(is_ours).cloned().map(Listing::keyed).collect())
    }

    /// Reports each rival once. The one who comes second sees the first before publishing, and the first afterwards.
    pub(super) fn report_rivals(&mut self) {
        let Some(listings) = self.listings.clone() else { return };
        let directory = self.replica.last_read().clone();
        let login = directory.host(self.config.name.as_str()).and_then(|row| row.text("login"));
        if let Some(login) = login.filter(|login| *login != self.config.login)
            && self.rivals.login.replace(login.to_string()).as_deref() != Some(&login)
        {
            self.report(Problem::NameInUse { name: self.config.name.clone(), login: login.into() });
        }
        self.rivals.by_channel.retain(|id, _| listings.contains_key(id));
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        for (id, own) in listings.iter() {
            let Some(listed) = directory.channel(id).filter(|listed| listed.host() != own.host()) else { continue };
            let host = listed.host().unwrap_or_default();
            if host != self.config.name.as_str()
                && self.rivals.by_channel.insert(id.clone(), host.into()).as_deref() != Some(host)
            {
                by_host.entry(host).or_default().push(id.to_string());
            }
        }
        for (host, channels) in by_host {
            self.report(Problem::ChannelsInUse { host: host.into(), channels });
        }
    }
}
