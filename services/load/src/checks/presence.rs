//! Who is in one project, and who each of its hosts believes is there.

use std::{
    collections::{HashMap, VecDeque},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use serde::Deserialize;

const MOST_STEPS: usize = 64;

/// The presence of a project's `host`, after it changed it `changes` times.
pub fn entry(host: usize, changes: u32) -> String {
    let away = changes % 2 == 1;
    format!(r#"{{"login":"person{host}","channels":["c{changes}"],"away":{away},"load":[{host},{changes}]}}"#)
}

#[derive(Deserialize)]
struct Entry {
    load: Option<(u32, u32)>,
}

#[derive(Deserialize)]
struct Whole {
    people: Vec<Entry>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    reset: bool,
    #[serde(borrow)]
    seats: HashMap<&'a str, Option<Entry>>,
}

/// A roster is compared by the sum of its entries' hashes, so that a large lobby is checked in linear time.
#[derive(Clone, Default)]
struct Digest {
    sum: u64,
    /// Like `sum`, but it also tells seats apart.
    identity: u64,
    by_seat: HashMap<u64, u64>,
}

#[derive(Clone, Default)]
struct View {
    digest: Arc<Digest>,
    /// Only the last whole list matters, so it is parsed when somebody asks.
    unread: String,
}

/// What a delta made of a roster. Most hosts get the same frames, and so need not parse them again.
struct Step {
    /// The identity of the roster before, or `None` for a reset.
    from: Option<u64>,
    frame: String,
    to: Arc<Digest>,
}

pub struct PresenceCheck {
    hasher: RandomState,
    changes: Vec<u32>,
    views: Vec<View>,
    /// The newest first.
    steps: VecDeque<Step>,
}

impl PresenceCheck {
    pub fn new(hosts: usize) -> Self {
        let (changes, views) = (vec![0; hosts], vec![View::default(); hosts]);
        Self { hasher: RandomState::new(), changes, views, steps: VecDeque::new() }
    }

    pub fn entry(&self, host: usize) -> String {
        entry(host, self.changes[host])
    }

    pub fn change(&mut self, host: usize) {
        self.changes[host] += 1;
    }

    pub fn apply_whole(&mut self, host: usize, frame: &str) {
        frame.clone_into(&mut self.views[host].unread);
    }

    pub fn apply_delta(&mut self, host: usize, frame: &str) {
        let held = &mut self.views[host].digest;
        let is_known = |step: &&Step| step.from.is_none_or(|from| from == held.identity) && step.frame == frame;
        if let Some(step) = self.steps.iter().find(is_known) {
            return held.clone_from(&step.to);
        }
        let Ok(delta) = serde_json::from_str::<Delta<'_>>(frame) else { return };
        let from = (!delta.reset).then_some(held.identity);
        let mut digest = if delta.reset { Digest::default() } else { Digest::clone(held) };
        for (seat, entry) in delta.seats {
            let (seat, new) = (self.hasher.hash_one(seat), entry.map(|entry| self.hasher.hash_one(entry.load)));
            let old = match new {
                Some(new) => digest.by_seat.insert(seat, new),
                None => digest.by_seat.remove(&seat),
            };
            let change = new.unwrap_or(0).wrapping_sub(old.unwrap_or(0));
            digest.sum = digest.sum.wrapping_add(change);
            digest.identity = digest.identity.wrapping_add(change.wrapping_mul(seat | 1));
        }
        *held = Arc::new(digest);
        self.steps.push_front(Step { from, frame: frame.to_owned(), to: held.clone() });
        self.steps.truncate(MOST_STEPS.min(self.views.len()));
    }

    /// Those of the first `hosts` hosts that do not see exactly each other's latest presence.
    pub fn mismatched(&mut self, hosts: usize) -> impl Iterator<Item = usize> {
        let hasher = &self.hasher;
        let add = |sum: u64, load: Option<(u32, u32)>| sum.wrapping_add(hasher.hash_one(load));
        let expected = (0..).zip(self.changes[..hosts].iter().copied()).map(Some).fold(0, add);
        self.views[..hosts].iter_mut().enumerate().filter_map(move |(host, view)| {
            if let Ok(whole) = serde_json::from_str::<Whole>(&std::mem::take(&mut view.unread)) {
                let sum = whole.people.iter().map(|entry| entry.load).fold(0, add);
                view.digest = Arc::new(Digest { sum, ..Digest::default() });
            }
            (view.digest.sum != expected).then_some(host)
        })
    }
}

#[cfg(test)]
mod tests {
    use lobby_protocol::down;

    use super::*;

    fn mismatched(presence: &mut PresenceCheck) -> Vec<usize> {
        presence.mismatched(2).collect()
    }

    #[test]
    fn a_whole_list_must_hold_everybody_once_at_their_latest() {
        let mut presence = PresenceCheck::new(2);
        presence.change(1);
        let (first, old, new) = (entry(0, 0), entry(1, 0), entry(1, 1));
        for (people, expected) in [
            (vec![&first], vec![0, 1]),
            (vec![&first, &old], vec![0, 1]),
            (vec![&first, &new, &new], vec![0, 1]),
            (vec![&new, &first], vec![1]),
        ] {
            presence.apply_whole(0, &down::presence(people.into_iter().map(String::as_str)));
            assert_eq!(mismatched(&mut presence), expected);
        }
    }

    #[test]
    fn deltas_add_up_and_a_ghost_is_noticed_until_it_leaves() {
        let mut presence = PresenceCheck::new(2);
        let (first, second) = (entry(0, 0), entry(1, 0));
        let mut apply = |reset, seats: &[(&str, Option<&str>)]| {
            presence.apply_delta(1, &down::presence_delta(reset, seats.iter().copied()));
            mismatched(&mut presence)
        };
        assert_eq!(apply(true, &[("a", Some(&first)), ("ghost", Some(&second))]), [0]);
        assert_eq!(apply(false, &[("b", Some(&second))]), [0, 1]);
        assert_eq!(apply(false, &[("ghost", None)]), [0]);
        assert_eq!(apply(true, &[("a", Some(&first))]), [0, 1]);
    }

    #[test]
    fn one_delta_leaves_hosts_that_differed_apart() {
        let mut presence = PresenceCheck::new(2);
        let delta = |seat, host| down::presence_delta(false, [(seat, Some(&*entry(host, 0)))].into_iter());
        presence.apply_delta(0, &delta("a", 0));
        (0..2).for_each(|host| presence.apply_delta(host, &delta("b", 1)));
        assert_eq!(mismatched(&mut presence), [1]);
        presence.apply_delta(1, &delta("a", 0));
        assert!(mismatched(&mut presence).is_empty());
    }
}
