//! What one project's hosts have published, and the copy that each of them holds.

use crate::event::{CHANNELS_PER_HOST, EventId};

/// One project's part of an answer to `GET /`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt {
    /// By host: which of its publications is listed, or 0 for none.
    pub revisions: Vec<u32>,
    /// By host and channel: one more than the number of the channel's last event.
    pub versions: Vec<u32>,
}

impl Excerpt {
    pub fn empty(hosts: usize) -> Self {
        Self { revisions: vec![0; hosts], versions: vec![0; hosts * CHANNELS_PER_HOST] }
    }
}

#[derive(Clone)]
struct Publisher {
    revision: u32,
    acknowledged: u32,
    /// A publication that got no answer may still land, and even after a later one.
    unanswered: Vec<u32>,
    copy: Vec<u32>,
    owes_a_read: bool,
}

pub struct DirectoryCheck {
    versions: Vec<u32>,
    hosts: Vec<Publisher>,
}

fn slot(id: EventId) -> usize {
    id.host as usize * CHANNELS_PER_HOST + id.channel()
}

impl DirectoryCheck {
    pub fn new(hosts: usize) -> Self {
        let versions = Excerpt::empty(hosts).versions;
        let copy = versions.clone();
        let host = Publisher { revision: 0, acknowledged: 0, unanswered: Vec::new(), copy, owes_a_read: false };
        Self { versions, hosts: vec![host; hosts] }
    }

    /// Its owner changed a channel, and is about to say so.
    pub fn change(&mut self, id: EventId) {
        self.versions[slot(id)] = id.number + 1;
    }

    pub fn patch(&mut self, host: usize, id: EventId) {
        if let Some(version) = self.hosts[host].copy.get_mut(slot(id)) {
            *version = id.number.saturating_add(1);
        }
    }

    /// The revision and the channels' versions for the next publication of `host`.
    pub fn publish(&mut self, host: usize) -> (u32, Vec<u32>) {
        let publisher = &mut self.hosts[host];
        publisher.revision += 1;
        publisher.unanswered.push(publisher.revision);
        (publisher.revision, self.versions[host * CHANNELS_PER_HOST..][..CHANNELS_PER_HOST].to_vec())
    }

    pub fn acknowledge(&mut self, host: usize, revision: u32) {
        self.hosts[host].acknowledged = revision;
        self.hosts[host].unanswered.retain(|unanswered| *unanswered != revision);
    }

    /// What a read that begins now must include.
    pub fn acknowledged(&self) -> Vec<u32> {
        self.hosts.iter().map(|host| host.acknowledged).collect()
    }

    /// Replaces the copy of `host`. Returns the hosts whose `acknowledged` publication the read lacks.
    pub fn read(&mut self, host: usize, acknowledged: &[u32], excerpt: &Excerpt) -> Vec<usize> {
        self.hosts[host].copy.clone_from(&excerpt.versions);
        self.hosts[host].owes_a_read = false;
        let is_stale = |owner: &usize| {
            let listed = excerpt.revisions[*owner];
            listed < acknowledged[*owner] && !self.hosts[*owner].unanswered.contains(&listed)
        };
        (0..self.hosts.len()).filter(is_stale).collect()
    }

    pub fn demand_a_read(&mut self, host: usize) {
        self.hosts[host].owes_a_read = true;
    }

    pub fn owes_a_read(&self, host: usize) -> bool {
        self.hosts[host].owes_a_read
    }

    /// The hosts whose copy is not what the owners have.
    pub fn mismatched(&self) -> impl Iterator<Item = usize> {
        (0..self.hosts.len()).filter(|host| self.owes_a_read(*host) || self.hosts[*host].copy != self.versions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing((revision, versions): (u32, Vec<u32>)) -> Excerpt {
        Excerpt { revisions: vec![revision], versions }
    }

    #[test]
    fn a_read_that_lacks_an_acknowledged_publication_is_stale_and_undoes_the_copy() {
        let (mut directory, id) = (DirectoryCheck::new(1), EventId { host: 0, number: 0 });
        let old = listing(directory.publish(0));
        directory.acknowledge(0, 1);
        directory.change(id);
        assert_eq!(directory.mismatched().count(), 1);
        directory.patch(0, id);
        assert_eq!(directory.mismatched().count(), 0);
        let new = listing(directory.publish(0));
        directory.acknowledge(0, 2);
        assert_eq!((directory.read(0, &directory.acknowledged(), &old), directory.mismatched().count()), (vec![0], 1));
        assert_eq!((directory.read(0, &directory.acknowledged(), &new), directory.mismatched().count()), (vec![], 0));
    }

    #[test]
    fn a_publication_that_got_no_answer_may_land_late() {
        let mut directory = DirectoryCheck::new(1);
        let late = listing(directory.publish(0));
        directory.publish(0);
        directory.acknowledge(0, 2);
        assert!(directory.read(0, &directory.acknowledged(), &late).is_empty());
        assert_eq!(directory.read(0, &directory.acknowledged(), &Excerpt::empty(1)), [0]);
    }
}
