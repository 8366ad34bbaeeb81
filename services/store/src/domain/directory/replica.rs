//! A gateway's copy of the directory's records, and which host owns each channel.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use lobby_protocol::json::Object;
use serde_json::value::RawValue;

use super::{
    format::{self, Entry, FORMAT, Manifest, Revocation},
    records::{Position, Record, Revision},
    set::{Listing, Set},
    snapshot::{HostView, ShareView, Snapshot},
};
use crate::{StoreError, json::parse_versioned};

/// No publication takes this long between its chunks and its manifest.
const ORPHANED_AFTER: Duration = Duration::from_secs(600);
/// How long the mark of a deletion stays. A copy that was not refreshed for half of it starts over.
pub const DELETIONS_KEPT: Duration = Duration::from_secs(3600);

pub struct Host {
    pub name: Arc<str>,
    pub revision: Revision,
    pub row: Option<Arc<str>>,
    pub digest: String,
    pub chunks: Vec<Revision>,
    pub set: Arc<Set>,
}

/// A host's mention of a channel id.
struct Mention {
    host: Arc<str>,
    kind: MentionKind,
}

#[derive(Clone, Copy)]
enum MentionKind {
    Listed { index: usize },
    Dropped { rank: Revision },
}

#[derive(Default)]
pub struct Replica {
    pub position: Option<Position>,
    /// By record key, like the other maps, which is the same order on every gateway.
    hosts: BTreeMap<Arc<str>, Host>,
    shares: BTreeMap<String, ShareView>,
    revocations: BTreeMap<String, Revocation>,
    /// Host records that wait for the copy to be whole: until then their chunks may be missing.
    unsettled: HashMap<String, (Revision, Option<Manifest>)>,
    loose_chunks: HashMap<Revision, (Bytes, Instant)>,
    deletions: HashMap<String, (Revision, Instant)>,
    mentions: HashMap<Arc<str>, Vec<Mention>>,
    /// Ids that several hosts mention.
    contested: HashSet<Arc<str>>,
}

impl Replica {
    pub fn apply(&mut self, Record { key, revision, value }: Record) -> Result<(), StoreError> {
        const WHAT: &str = "a record of the directory";
        let value = Some(value).filter(|value| !value.is_empty());
        match value {
            Some(_) => self.deletions.remove(&key),
            None => self.deletions.insert(key.clone(), (revision, Instant::now())),
        };
        match (key.split('.').next().unwrap_or_default(), value) {
            (format::CHUNK, Some(chunk)) => drop(self.loose_chunks.insert(revision, (chunk, Instant::now()))),
            (format::HOST, value) => {
                let manifest = value.map(|value| parse_versioned(WHAT, FORMAT, &value)).transpose()?;
                self.unsettled.insert(key, (revision, manifest));
            }
            (format::SHARE, None) => drop(self.shares.remove(&key)),
            (format::SHARE, Some(value)) => {
                let Entry::<Box<RawValue>> { row, .. } = parse_versioned(WHAT, FORMAT, &value)?;
                let project = Object::parse_at_any_depth(row.get()).ok().and_then(|row| row.text("project"));
                self.shares
                    .insert(key, ShareView { project: project.unwrap_or_default().into(), row: row.get().into() });
            }
            (format::REVOCATION, Some(value)) => {
                let Entry { row, .. } = parse_versioned(WHAT, FORMAT, &value)?;
                self.revocations.insert(key, row);
            }
            // A later release may add kinds that this one has no use for.
            _ => {}
        }
        Ok(())
    }

    /// Takes in the waiting host records. Call it when the copy is whole.
    pub fn settle(&mut self) {
        for (key, (revision, manifest)) in std::mem::take(&mut self.unsettled) {
            let key: Arc<str> = key.into();
            let former = self.hosts.remove(&key);
            let host = manifest.map(|manifest| self.host_of(revision, manifest, former.as_ref()));
            let (old_set, new_set) = (former.as_ref().map(|host| &host.set), host.as_ref().map(|host| &host.set));
            if old_set.map(Arc::as_ptr) != new_set.map(Arc::as_ptr) {
                old_set.into_iter().for_each(|set| self.forget_mentions(&key, set));
                new_set.into_iter().for_each(|set| self.note_mentions(&key, set));
            }
            self.hosts.extend(host.map(|host| (key, host)));
        }
    }

    fn host_of(&mut self, revision: Revision, manifest: Manifest, former: Option<&Host>) -> Host {
        let Manifest { name, row, mut digest, chunks, .. } = manifest;
        let set = match former.filter(|former| former.chunks == chunks) {
            Some(former) => former.set.clone(),
            None => Arc::new(self.assemble(&chunks).unwrap_or_else(|error| {
                tracing::error!(host = name, %error, "a host is listed without channels until it publishes again");
                // No publication matches an empty digest, so the next one is written in full.
                digest.clear();
                Set::default()
            })),
        };
        Host { name: name.into(), revision, row: row.map(|row| row.get().into()), digest, chunks, set }
    }

    fn assemble(&mut self, chunks: &[Revision]) -> Result<Set, StoreError> {
        let parts: Option<Vec<Bytes>> = chunks.iter().map(|chunk| Some(self.loose_chunks.remove(chunk)?.0)).collect();
        Set::inflate(&parts.ok_or_else(|| StoreError::damaged("a host's listings", "a chunk is missing"))?.concat())
    }

    fn note_mentions(&mut self, host: &Arc<str>, set: &Set) {
        for (id, kind) in mentions_in(set) {
            let mentions = self.mentions.entry(id.clone()).or_insert_with(|| Vec::with_capacity(1));
            mentions.push(Mention { host: host.clone(), kind });
            if mentions.len() > 1 {
                self.contested.insert(id.clone());
            }
        }
    }

    fn forget_mentions(&mut self, host: &Arc<str>, set: &Set) {
        for (id, _) in mentions_in(set) {
            let Some(mentions) = self.mentions.get_mut(id) else { continue };
            mentions.retain(|mention| mention.host != *host);
            match mentions.len() {
                0 => drop(self.mentions.remove(id)),
                1 => drop(self.contested.remove(id)),
                _ => {}
            }
        }
    }

    fn rank(&self, mention: &Mention) -> Revision {
        match mention.kind {
            MentionKind::Listed { .. } => self.hosts.get(&mention.host).map_or(0, |host| host.revision),
            MentionKind::Dropped { rank } => rank,
        }
    }

    /// The mention that decides: the latest publisher's, whether it lists the id or has dropped it.
    fn latest(&self, id: &str) -> Option<&Mention> {
        self.mentions.get(id)?.iter().max_by_key(|mention| self.rank(mention))
    }

    /// The channel as the directory lists it.
    pub fn listing(&self, id: &str) -> Option<Listing<'_>> {
        let Mention { host, kind: MentionKind::Listed { index } } = self.latest(id)? else { return None };
        self.hosts.get(host)?.set.listing(*index)
    }

    pub fn host(&self, key: &str) -> Option<&Host> {
        self.hosts.get(key)
    }

    /// The revision of the mark that `key` was deleted.
    pub fn deletion(&self, key: &str) -> Option<Revision> {
        self.deletions.get(key).map(|(revision, _)| *revision)
    }

    /// What the host must remember when it publishes `next`, so that no older copy of a channel comes back.
    pub fn dropped_by(&self, key: &str, next: &Set) -> Vec<(Arc<str>, Revision)> {
        let kept: HashSet<&str> = next.places.iter().map(|place| &*place.id).collect();
        let hides_another = |id: &Arc<str>| {
            let mentions = self.mentions.get(id)?;
            let rank = self.rank(mentions.iter().find(|mention| *mention.host == *key)?);
            let older = |other: &Mention| matches!(other.kind, MentionKind::Listed { .. }) && self.rank(other) < rank;
            mentions.iter().any(older).then(|| (id.clone(), rank))
        };
        self.contested.iter().filter(|id| !kept.contains(&***id)).filter_map(hides_another).collect()
    }

    pub fn snapshot(&self, position: Position) -> Snapshot {
        let mut hidden: HashMap<&str, HashSet<Arc<str>>> = HashMap::new();
        for id in &self.contested {
            let owner = self.latest(id).map(|mention| &mention.host);
            let listed = |mention: &&Mention| matches!(mention.kind, MentionKind::Listed { .. });
            for mention in self.mentions.get(id).into_iter().flatten().filter(listed) {
                if Some(&mention.host) != owner {
                    hidden.entry(&mention.host).or_default().insert(id.clone());
                }
            }
        }
        let hosts = self.hosts.iter().filter_map(|(key, host)| {
            let hidden = hidden.remove(&**key).unwrap_or_default();
            Some(HostView { name: host.name.clone(), row: host.row.clone()?, set: host.set.clone(), hidden })
        });
        let mut hosts: Vec<_> = hosts.collect();
        hosts.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Snapshot { position, hosts, shares: self.shares.values().cloned().collect() }
    }

    pub fn revocations(&self) -> impl ExactSizeIterator<Item = &Revocation> {
        self.revocations.values()
    }

    /// Records that nobody needs any more.
    pub fn litter(&self) -> Vec<Revision> {
        let orphans = self.loose_chunks.iter().filter(|(_, (_, seen))| seen.elapsed() > ORPHANED_AFTER);
        let marks = self.deletions.values().filter(|(_, seen)| seen.elapsed() > DELETIONS_KEPT);
        orphans.map(|(revision, _)| *revision).chain(marks.map(|(revision, _)| *revision)).collect()
    }

    pub fn forget(&mut self, removed: &HashSet<Revision>) {
        self.loose_chunks.retain(|revision, _| !removed.contains(revision));
        self.deletions.retain(|_, (revision, _)| !removed.contains(revision));
    }
}

fn mentions_in(set: &Set) -> impl Iterator<Item = (&Arc<str>, MentionKind)> {
    let listed = set.places.iter().enumerate().map(|(index, place)| (&place.id, MentionKind::Listed { index }));
    listed.chain(set.dropped.iter().map(|(id, rank)| (id, MentionKind::Dropped { rank: *rank })))
}
