//! What a publication writes, given the directory as its writer read it.

use lobby_protocol::json::Object;
use serde_json::value::RawValue;

use super::{
    format::{self, FORMAT, Gone, History, Manifest, Notes, THIS_WRITE, resolve},
    set::Set,
    state::{Host, State},
};
use crate::{
    StoreError,
    domain::records::{DELETIONS_KEPT, Revision},
};

/// A host remembers this much of what it removed. Followers that are further behind get a reset.
const MOST_GONE: usize = 1000;
const MOST_GONE_BYTES: usize = 256 << 10;

pub struct Draft {
    pub expected: Revision,
    /// The expected record only marks a deletion, and may have been swept.
    pub was_deleted: bool,
    /// It names the former chunks.
    pub manifest: Manifest,
    /// The bytes of the new chunks. `None` when the former ones can stay.
    pub set: Option<Vec<u8>>,
}

impl Draft {
    /// `now` is in seconds since 1970.
    pub fn new(
        state: &State,
        name: &str,
        row: Option<Box<RawValue>>,
        digest: &str,
        next: &Set,
        now: u64,
    ) -> Result<Self, StoreError> {
        let (host, mark) = (state.hosts.get(name), state.marks.get(&format::key(format::HOST, &[name])).copied());
        let live = host.filter(|host| host.row.is_some());
        let mut history = host.map_or(History { horizon: mark, ..History::default() }, |host| host.history);
        history.rank = THIS_WRITE;
        if live.and_then(|host| substance(host.row.as_ref()?)) != row.as_ref().and_then(|row| substance(row.get())) {
            history.row = THIS_WRITE;
        }
        let set = match live {
            Some(host) if host.digest == digest && state.overtaken(host).next().is_none() => None,
            _ => {
                let mut notes = host.map(|host| notes(state, host, next, now)).unwrap_or_default();
                history.set = THIS_WRITE;
                history.horizon = trim(&mut notes.gone, history.horizon, now);
                Some(next.deflate(&notes)?)
            }
        };
        let chunks = host.map(|host| host.chunks.clone()).unwrap_or_default();
        Ok(Self {
            expected: host.map(|host| host.revision).or(mark).unwrap_or(0),
            was_deleted: live.is_none() && (host.is_some() || mark.is_some()),
            manifest: Manifest { format: FORMAT, name: name.into(), row, digest: digest.into(), chunks, history },
            set,
        })
    }

    /// The host as it is, with another `seen`. `None` if it is not listed, or its listings were lost.
    pub fn heartbeat(state: &State, name: &str, now_ms: u64) -> Option<Self> {
        let Host { revision, row, digest, chunks, history, .. } = &**state.hosts.get(name)?;
        let row = Object::parse_at_any_depth(row.as_ref().filter(|_| !digest.is_empty())?).ok()?;
        let row = RawValue::from_string(row.rewritten(&[("seen", Some(&now_ms.to_string()))])).ok()?;
        let (name, digest, chunks) = (name.into(), digest.clone(), chunks.clone());
        let manifest = Manifest { format: FORMAT, name, row: Some(row), digest, chunks, history: *history };
        Some(Self { expected: *revision, was_deleted: false, manifest, set: None })
    }

    /// Whether followers should hear of it at once.
    pub fn is_news(&self) -> bool {
        self.set.is_some() || self.manifest.history.row == THIS_WRITE
    }
}

/// A row without the fields that change with every publication.
fn substance(row: &str) -> Option<String> {
    Some(Object::parse_at_any_depth(row).ok()?.rewritten(&[("seen", None), ("as_of", None)]))
}

fn notes(state: &State, host: &Host, next: &Set, now: u64) -> Notes {
    let (old, overtaken) = (&host.set, state.overtaken(host).collect::<std::collections::HashSet<_>>());
    let changed = next.listings().map(|listing| match old.index_of(listing.id) {
        Some(index) if old.listing(index).json == listing.json && !overtaken.contains(listing.id) => host.stamp(index),
        _ => THIS_WRITE,
    });
    // No older copy of a channel may come back when this host drops it.
    let left = state.contested(&host.name).filter(|id| next.index_of(id).is_none());
    let dropped = left.filter(|id| state.hides_another(host, id)).map(|id| (id.clone(), host.rank(id)));
    let dropped: Vec<_> = dropped.collect();

    let known = |gone: &Gone| Gone { revision: resolve(gone.revision, host.history.set), ..gone.clone() };
    let mut gone: Vec<_> = old.notes.gone.iter().map(known).collect();
    let has_left = |listing: &super::Listing<'_>| next.find(listing.id).is_none_or(|it| it.project != listing.project);
    let goes = |id: &str, project| Gone { id: id.into(), project, revision: THIS_WRITE, time: now };
    gone.extend(old.listings().filter(has_left).map(|listing| goes(listing.id, listing.project.cloned())));
    // A host that took an id back from under this one's drop may not have known, so the drop's end tells of it.
    let is_kept = |id| dropped.binary_search_by_key(&id, |(id, _)| id).is_ok();
    gone.extend(old.notes.dropped.iter().filter(|(id, _)| !is_kept(id)).map(|(id, _)| goes(id, None)));
    Notes { changed: changed.collect(), dropped, gone }
}

/// Forgets what no cursor can ask for, and then the oldest of what is too much. Returns the new horizon.
fn trim(gone: &mut Vec<Gone>, horizon: Option<Revision>, now: u64) -> Option<Revision> {
    gone.retain(|gone| gone.time + DELETIONS_KEPT.as_secs() > now);
    let mut bytes = 0;
    let fits = |gone: &&Gone| {
        bytes += gone.id.len() + super::state::project_name(gone.project.as_ref()).len();
        bytes <= MOST_GONE_BYTES
    };
    let excess = gone.len() - gone.iter().rev().take(MOST_GONE).take_while(fits).count();
    let Some(last) = gone[..excess].last().map(|gone| gone.revision) else { return horizon };
    gone.drain(..excess);
    gone.retain(|gone| gone.revision != last);
    if last == THIS_WRITE { Some(last) } else { horizon.max(Some(last)) }
}
