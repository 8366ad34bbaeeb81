//! Which faults come when: a function of the seed and the length alone.

use std::time::Duration;

use super::deployment::{GATEWAYS, NATS_NODES};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Gateway(usize),
    Nats { shard: usize, node: usize },
    Redis { shard: usize },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    Kill,
    Pause,
    /// Its links between gateways and stores are closed.
    Cut,
    /// Those links stay open and pass nothing; what they held arrives late.
    BlackHole,
    /// The same, between a gateway and its hosts.
    HideFromHosts,
    /// A NATS node loses the others, while gateways still reach it.
    CutRoutes,
    BlackHoleRoutes,
}

/// Faults that hold together, on different targets.
#[derive(Debug, PartialEq)]
pub struct Step {
    pub faults: Vec<(Target, Harm)>,
    pub hold: Duration,
    pub calm: Duration,
}

/// Every harm to every kind of target, shuffled.
fn deck(random: &mut fastrand::Rng) -> Vec<(Target, Harm)> {
    let mut deck = vec![(Target::Gateway(random.usize(..GATEWAYS)), Harm::HideFromHosts)];
    for harm in [Harm::Kill, Harm::Pause, Harm::Cut, Harm::BlackHole] {
        let targets = [
            Target::Gateway(random.usize(..GATEWAYS)),
            Target::Nats { shard: 0, node: random.usize(..NATS_NODES[0]) },
            Target::Nats { shard: random.usize(1..NATS_NODES.len()), node: 0 },
            Target::Redis { shard: random.usize(..NATS_NODES.len()) },
        ];
        deck.extend(targets.map(|target| (target, harm)));
    }
    for harm in [Harm::CutRoutes, Harm::BlackHoleRoutes] {
        deck.push((Target::Nats { shard: 0, node: random.usize(..NATS_NODES[0]) }, harm));
    }
    random.shuffle(&mut deck);
    deck
}

/// Steps that take at least `length`, and use up at least one deck.
pub fn schedule(seed: u64, length: Duration) -> Vec<Step> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut cards, mut decks, mut steps, mut taken) = (deck(&mut random), 1, Vec::new(), Duration::ZERO);
    while taken < length || (decks == 1 && !cards.is_empty()) {
        if cards.is_empty() {
            (cards, decks) = (deck(&mut random), decks + 1);
        }
        let first = cards.pop().unwrap();
        let faults = [first].into_iter().chain(cards.pop_if(|second| second.0 != first.0)).collect();
        // Only a long run has time for faults that outlast the gateways' and the hosts' patience.
        let is_long = length > Duration::from_secs(60) && random.u8(..5) == 0;
        let hold = Duration::from_millis(random.u64(if is_long { 6000..20_000 } else { 300..2000 }));
        let calm = Duration::from_millis(random.u64(200..if is_long { 5000 } else { 1200 }));
        taken += hold + calm;
        steps.push(Step { faults, hold, calm });
    }
    steps
}

#[test]
fn a_seed_fixes_the_schedule_and_even_the_shortest_has_every_fault() {
    let length = Duration::from_secs(180);
    assert_eq!(schedule(7, length), schedule(7, length));
    assert_ne!(schedule(7, length), schedule(8, length));
    assert_eq!(schedule(7, Duration::ZERO).iter().map(|step| step.faults.len()).sum::<usize>(), 19);
}
