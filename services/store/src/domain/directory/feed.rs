//! What changed after a cursor. It is worked out from what hosts' records say of their own past, so a gateway that
//! has just started answers as one that saw every write.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Bound,
    sync::Arc,
};

use lobby_protocol::{ProjectId, directory::Changes};

use super::{
    format::resolve,
    scope::Scope,
    snapshot::Snapshot,
    state::{Host, ShareChange},
};
use crate::domain::records::{DELETIONS_KEPT, Revision};

/// A place in one team's changes. Its text is safe in a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    life: String,
    listings: Revision,
    shares: Revision,
    /// Minutes since 1970. Deletions are forgotten by age, so a cursor must be able to tell its own.
    issued: u64,
}

impl Cursor {
    /// `None` for anything that no gateway wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let [life, listings, shares, issued] = text.splitn(4, '-').collect::<Vec<_>>()[..] else { return None };
        let number = |text| u64::from_str_radix(text, 16).ok();
        Some(Self { life: life.into(), listings: number(listings)?, shares: number(shares)?, issued: number(issued)? })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{:x}-{:x}-{:x}", self.life, self.listings, self.shares, self.issued)
    }
}

/// What changed, as one reader may see it.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Delta<'a> {
    /// Without `urls`, which are a gateway's own.
    pub changes: Changes<'a>,
    /// False when nothing changed but rows' `seen` and `as_of`, which is not worth waking anybody for.
    pub is_news: bool,
}

impl Snapshot {
    /// From where a reader goes on who has all of this snapshot.
    pub fn cursor(&self) -> Cursor {
        let (life, issued) = (self.life.clone(), crate::now().as_secs() / 60);
        Cursor { life, listings: self.listings.latest, shares: self.shares.latest, issued }
    }

    /// Whether the snapshot has at least what the cursor's holder has. A copy that lags behind another gateway's
    /// has not.
    pub fn reaches(&self, cursor: &Cursor) -> bool {
        cursor.life == self.life && cursor.listings <= self.listings.latest && cursor.shares <= self.shares.latest
    }

    /// Whether [`Snapshot::changes`] may have news or a reset for any reader. It costs nothing.
    pub fn may_have_news(&self, since: &Cursor) -> bool {
        !self.can_continue(since) || since.listings < self.listings.news || since.shares < self.shares.news
    }

    fn can_continue(&self, since: &Cursor) -> bool {
        let is_recent = since.issued.saturating_add(DELETIONS_KEPT.as_secs() / 2 / 60) >= crate::now().as_secs() / 60;
        is_recent
            && self.reaches(since)
            && since.listings >= self.listings.horizon
            && since.shares >= self.shares.horizon
    }

    /// `None` when the reader must start over, with the whole directory. It costs what changed in the team.
    pub fn changes(&self, since: &Cursor, scope: Option<Scope<'_>>) -> Option<Delta<'_>> {
        let mut delta = self.can_continue(since).then(Delta::default)?;
        delta.changes.cursor = self.cursor().to_string().into();
        self.add_hosts(&mut delta, since.listings, scope);
        for (_, change) in self.shares.shares_by_revision.range((Bound::Excluded(since.shares), Bound::Unbounded)) {
            let covers = |project: &str| scope.is_none_or(|scope| scope.covers(project));
            match change {
                ShareChange::Put(share) if covers(&share.project) => delta.changes.shares.push(&share.row),
                ShareChange::Removed(id) if covers(&id.project) => delta.changes.removed.shares.push(id.clone()),
                _ => continue,
            }
            delta.is_news = true;
        }
        Some(delta)
    }

    fn add_hosts<'a>(&'a self, delta: &mut Delta<'a>, since: Revision, scope: Option<Scope<'_>>) {
        let covers = |project: Option<&ProjectId>| scope.is_none_or(|scope| scope.covers_listing(project));
        let state = &*self.listings;
        // The hosts to tell of, each with whether it has had a listing that the reader could see change.
        let mut hosts: BTreeMap<&str, (&Arc<Host>, bool)> = BTreeMap::new();
        let mut ids = BTreeSet::new();
        for (_, host) in state.hosts_by_revision.range((Bound::Excluded(since), Bound::Unbounded)) {
            hosts.entry(&host.name).or_insert((host, false));
            for (id, project) in self.touched(host, since) {
                // The id may have been taken from another host, under which the reader knew it.
                let rivals =
                    state.mentioning(id).filter(|other| other.set.find(id).is_some_and(|it| covers(it.project)));
                for concerned in rivals.chain(covers(project).then_some(host)) {
                    hosts.insert(&concerned.name, (concerned, true));
                    ids.insert(id);
                }
            }
        }
        delta.is_news = !ids.is_empty();
        for id in ids {
            match state.listing(id).filter(|(_, listing)| covers(listing.project)) {
                Some((_, listing)) => delta.changes.channels.push(listing.json),
                None => delta.changes.removed.channels.push(id.into()),
            }
        }
        for (name, (host, is_concerned)) in hosts {
            let is_seen = |scope| self.view(host).is_some_and(|view| view.is_in(scope));
            let was_seen = is_concerned || host.history.row > since && scope.is_none_or(|scope| scope.host == name);
            match host.row.as_deref().filter(|_| scope.is_none_or(is_seen)) {
                Some(_) if host.revision <= since => continue,
                Some(row) => delta.changes.hosts.push(row),
                None if was_seen => delta.changes.removed.hosts.push(name.into()),
                None => continue,
            }
            delta.is_news |= host.history.row > since;
        }
    }

    /// The ids whose listing a write of the host may have changed, each with a project that it is or was in.
    fn touched<'a>(&'a self, host: &'a Host, since: Revision) -> Vec<(&'a str, Option<&'a ProjectId>)> {
        let (set, mut listings) = (&host.set, Vec::new());
        if host.history.rank > since {
            listings.extend(self.listings.overtaken(host).filter_map(|id| set.find(id)));
        }
        let mut gone = Vec::new();
        if host.history.set > since {
            listings.extend((0..set.len()).filter(|index| host.stamp(*index) > since).map(|index| set.listing(index)));
            gone.extend(set.notes.gone.iter().filter(|gone| resolve(gone.revision, host.history.set) > since));
        }
        let gone = gone.into_iter().map(|gone| (&*gone.id, gone.project.as_ref()));
        listings.into_iter().map(|listing| (listing.id, listing.project)).chain(gone).collect()
    }
}
