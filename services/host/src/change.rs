use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use lobby_protocol::ProjectId;

use crate::{Kind, Listing, Record, Snapshot};

/// One difference between two snapshots.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// For a deleted channel, `listing` is the last one known. `own` marks what this process published,
    /// or found under its name at the first read.
    #[non_exhaustive]
    Channel {
        kind: Kind,
        listing: Listing,
        own: bool,
    },
    /// Someone came, or their entry changed.
    Present {
        project: ProjectId,
        person: Record,
    },
    Left {
        project: ProjectId,
        person: Record,
    },
    /// A lobby became live.
    Connected(ProjectId),
    /// A lobby is no longer live, so who is in it is unknown.
    Disconnected(ProjectId),
}

impl Snapshot {
    /// What differs from an older snapshot: channels first, then lobbies and their people.
    pub fn changes_since(&self, older: &Self) -> Vec<Change> {
        let mut changes = Vec::new();
        if !Arc::ptr_eq(&self.directory.channels, &older.directory.channels) {
            changes.extend(self.channel_changes(older));
        }
        let lost = older.lobbies().filter(|project| !self.people.contains_key(project));
        changes.extend(lost.cloned().map(Change::Disconnected));
        for (project, people) in &self.people {
            match older.people.get(project) {
                Some(former) if former == people => continue,
                Some(_) => {}
                None => changes.push(Change::Connected(project.clone())),
            }
            self.note_people(older, project, &mut changes);
        }
        changes
    }

    fn channel_changes(&self, older: &Self) -> impl Iterator<Item = Change> {
        let is_first_read = self.is_read() && !older.is_read();
        let listed = self.directory.channels().filter_map(move |listing| {
            let kind = match older.directory.channel(listing.id()) {
                Some(former) if former == listing => return None,
                None if is_first_read => Kind::Listed,
                former => Kind::between(former, Some(listing)).unwrap_or(Kind::Updated),
            };
            let own = Kind::between(self.published.get(listing.id()), Some(listing)).is_none();
            Some(Change::Channel { kind, listing: listing.clone(), own })
        });
        let gone = older.directory.channels().filter(|listing| self.directory.channel(listing.id()).is_none());
        listed.chain(gone.map(|listing| {
            let own = older.published.contains_key(listing.id()) && !self.published.contains_key(listing.id());
            Change::Channel { kind: Kind::Deleted, listing: listing.clone(), own }
        }))
    }

    fn note_people(&self, older: &Self, project: &ProjectId, changes: &mut Vec<Change>) {
        let (before, after): (BTreeSet<_>, BTreeSet<_>) =
            (older.people(project).collect(), self.people(project).collect());
        for &person in after.difference(&before) {
            changes.push(Change::Present { project: project.clone(), person: person.clone() });
        }
        // A person has left a host only with the last of their processes there.
        let mut accounted: HashSet<_> = after.iter().map(|person| (person.get("login"), person.get("host"))).collect();
        for &person in before.difference(&after) {
            if accounted.insert((person.get("login"), person.get("host"))) {
                changes.push(Change::Left { project: project.clone(), person: person.clone() });
            }
        }
    }
}
