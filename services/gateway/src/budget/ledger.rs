//! One limited quantity, and who holds how much of it.
//!
//! A team may hold three quarters of what the other teams leave, and a person half of what their team has left for
//! them. So nothing is set aside for those who are idle, and yet whoever comes next finds room.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use lobby_store::TeamId;
use parking_lot::Mutex;

use super::pinned::Pins;

/// Whose share something counts against.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Holder {
    pub team: TeamId,
    /// A token's. Those who share a team's secret cannot be told apart.
    pub login: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Exhausted {
    #[error("this gateway is full ({0}); try again")]
    Gateway(&'static str),
    #[error("the team has used its share of this gateway ({0}); try again")]
    Team(&'static str),
    #[error("this login has used its share of this gateway ({0}); try again")]
    Person(&'static str),
}

pub struct Budget {
    /// The setting that a refusal names.
    flag: &'static str,
    pub(super) total: usize,
    /// A deployment's only team may have everything.
    has_teams: Arc<AtomicBool>,
    held: Mutex<Held>,
    pub(super) pins: Pins,
}

#[derive(Default)]
struct Held {
    all: usize,
    by_team: HashMap<TeamId, usize>,
    by_person: HashMap<Holder, usize>,
}

/// A part of a budget, which is given back when this is dropped.
pub struct Charge {
    pub(super) budget: Arc<Budget>,
    holder: Holder,
    amount: usize,
}

impl Budget {
    pub(super) fn new(flag: &'static str, total: usize, has_teams: Arc<AtomicBool>) -> Self {
        Self { flag, total, has_teams, held: Mutex::default(), pins: Pins::default() }
    }

    /// A charge of nothing so far.
    pub fn open(self: &Arc<Self>, holder: &Holder) -> Charge {
        Charge { budget: self.clone(), holder: holder.clone(), amount: 0 }
    }

    pub fn take(self: &Arc<Self>, holder: &Holder, amount: usize) -> Result<Charge, Exhausted> {
        let mut charge = self.open(holder);
        charge.resize(amount).map(|()| charge)
    }

    pub fn held(&self) -> usize {
        self.held.lock().all
    }

    fn check(&self, held: &Held, holder: &Holder, more: usize) -> Result<(), Exhausted> {
        let team = held.by_team.get(&holder.team).copied().unwrap_or(0);
        let person = held.by_person.get(holder).copied().unwrap_or(0);
        let left = self.total.saturating_sub(held.all - team);
        let team_share = if self.has_teams.load(Ordering::Relaxed) { left - left / 4 } else { left };
        let person_share = team_share.saturating_sub(team - person).div_ceil(2);
        match () {
            () if held.all.saturating_add(more) > self.total => Err(Exhausted::Gateway(self.flag)),
            () if team + more > team_share => Err(Exhausted::Team(self.flag)),
            () if holder.login.is_some() && person + more > person_share => Err(Exhausted::Person(self.flag)),
            () => Ok(()),
        }
    }
}

impl Charge {
    /// Shrinking never fails, and a refusal leaves the charge as it was.
    pub fn resize(&mut self, amount: usize) -> Result<(), Exhausted> {
        if amount == self.amount {
            return Ok(());
        }
        let held = &mut *self.budget.held.lock();
        if amount > self.amount {
            self.budget.check(held, &self.holder, amount - self.amount)?;
        }
        let change = amount.wrapping_sub(std::mem::replace(&mut self.amount, amount));
        held.all = held.all.wrapping_add(change);
        adjust(&mut held.by_team, &self.holder.team, change);
        if self.holder.login.is_some() {
            adjust(&mut held.by_person, &self.holder, change);
        }
        Ok(())
    }

    pub fn grow(&mut self, more: usize) -> Result<(), Exhausted> {
        self.resize(self.amount.saturating_add(more))
    }

    /// Whether less than a quarter of the budget is left to its holder, who should then add nothing that can wait.
    pub fn is_tight(&self) -> bool {
        self.amount > 0 && self.budget.check(&self.budget.held.lock(), &self.holder, self.budget.total / 4).is_err()
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let _ = self.resize(0);
    }
}

fn adjust<Key: Clone + Eq + Hash>(amounts: &mut HashMap<Key, usize>, key: &Key, change: usize) {
    let amount = amounts.entry(key.clone()).or_default();
    *amount = amount.wrapping_add(change);
    if *amount == 0 {
        amounts.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget(has_teams: bool) -> Arc<Budget> {
        Arc::new(Budget::new("--flag", 1000, Arc::new(has_teams.into())))
    }

    fn holder(team: &TeamId, login: Option<&str>) -> Holder {
        Holder { team: team.clone(), login: login.map(Arc::from) }
    }

    fn all_it_can(budget: &Arc<Budget>, holder: &Holder) -> Charge {
        let mut charge = budget.open(holder);
        while charge.grow(1).is_ok() {}
        charge
    }

    #[test]
    fn the_only_team_may_have_everything_and_one_of_several_leaves_room() {
        let [ours, theirs] = ["default", "other"].map(|name| holder(&TeamId::fresh(name).unwrap(), None));
        assert_eq!(all_it_can(&budget(false), &ours).amount, 1000);
        let budget = budget(true);
        let greedy = all_it_can(&budget, &ours);
        assert_eq!(budget.take(&ours, 1).err(), Some(Exhausted::Team("--flag")));
        assert_eq!((greedy.amount, all_it_can(&budget, &theirs).amount), (750, 188));
    }

    #[test]
    fn a_person_leaves_room_for_teammates() {
        let (budget, team) = (budget(false), TeamId::default());
        let greedy = all_it_can(&budget, &holder(&team, Some("ann")));
        assert_eq!((greedy.amount, all_it_can(&budget, &holder(&team, Some("bob"))).amount), (500, 250));
    }

    #[test]
    fn the_total_is_never_passed_and_everything_comes_back() {
        let teams = ["default", "a", "b"].map(|name| TeamId::fresh(name).unwrap());
        for seed in 0..100 {
            let (mut random, budget) = (fastrand::Rng::with_seed(seed), budget(seed % 2 == 0));
            let logins = [None, Some("ann"), Some("bob")];
            let mut charges: Vec<_> = (0..18).map(|n| budget.open(&holder(&teams[n % 3], logins[n / 3 % 3]))).collect();
            for _ in 0..300 {
                let (charge, amount) = (&mut charges[random.usize(..18)], random.usize(..400));
                assert!(amount > charge.amount || charge.resize(amount).is_ok(), "seed {seed}");
                let _ = charge.resize(amount);
                assert_eq!(budget.held(), charges.iter().map(|charge| charge.amount).sum::<usize>(), "seed {seed}");
                assert!(budget.held() <= 1000, "seed {seed}");
            }
            drop(charges);
            let held = budget.held.lock();
            assert!(held.all == 0 && held.by_team.is_empty() && held.by_person.is_empty(), "seed {seed}");
        }
    }
}
