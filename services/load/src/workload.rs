//! What a run does.

use std::{collections::HashSet, fmt, str::FromStr, time::Duration};

use lobby_host::BaseUrl;

use crate::{error::Error, event::LEAST_EVENT_BYTES};

/// A gateway's default retention.
pub const MOST_EVENTS: u64 = 2000;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MOST_SOCKETS: usize = 1_000_000;
const MOST_BYTES_IN_FLIGHT: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scenario {
    Teams,
    Crowd,
    Replay,
    Paced,
    Idle,
    Mix,
    Storm,
    Gather,
    Directory,
    /// Makes a team for each project, so it takes the administrator's secret.
    Tenants,
}

impl Scenario {
    pub const ALL: &[Self] = &[
        Self::Teams,
        Self::Crowd,
        Self::Replay,
        Self::Paced,
        Self::Idle,
        Self::Mix,
        Self::Storm,
        Self::Gather,
        Self::Directory,
        Self::Tenants,
    ];

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Teams => ("teams", "200 projects of 10 hosts, each project with one event in flight"),
            Self::Crowd => ("crowd", "One project of 1,000 hosts, with 16 events in flight"),
            Self::Replay => ("replay", "100 hosts resume over 2,000 events at once, again and again"),
            Self::Paced => ("paced", "200 projects of 10 hosts, at 400 events a second"),
            Self::Idle => ("idle", "10,000 quiet sockets in 1,000 projects"),
            Self::Mix => ("mix", "20 projects of 5 hosts: events, presence changes, reconnects and directory syncs"),
            Self::Storm => ("storm", "2,000 hosts lose their sockets at once and resume, while events flow"),
            Self::Gather => ("gather", "2,000 people join one lobby, while events flow"),
            Self::Directory => ("directory", "Reads of a directory with 5,000 listings"),
            Self::Tenants => {
                ("tenants", "20 new teams of 5 hosts, all with the same names: events, and the change feed")
            }
        }
    }

    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// One line on what it does by default.
    pub fn about(self) -> &'static str {
        self.words().1
    }
}

impl FromStr for Scenario {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().copied().find(|scenario| scenario.name() == name);
        found.ok_or_else(|| Error::BadPlan(format!("there is no scenario {name:?}")))
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

/// The kind of server under load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Peer {
    Lobby,
    /// An `nchan_pubsub` location at `/lobbies/<id>` that starts subscribers at the oldest message.
    Nchan,
}

/// A scenario with its sizes. [`Workload::new`] gives the scenario's own; change what you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Workload {
    pub scenario: Scenario,
    pub urls: Vec<BaseUrl>,
    pub peer: Peer,
    pub duration: Duration,
    /// The longest wait for hosts to connect, and for them to agree after the last event.
    pub settle: Duration,
    pub projects: usize,
    /// Hosts in each project.
    pub hosts: usize,
    /// Events a second over all projects, each at a planned time.
    pub rate: u32,
    /// Events that each project keeps unechoed; for `directory`, reads at once.
    pub in_flight: usize,
    /// Events that each log holds beforehand, and that every host replays as it connects.
    pub backlog: usize,
    /// How many of its newest events each log must still have at the end. At most 2,000 are read back.
    pub retain_events: u64,
    /// Listings that `directory` publishes.
    pub listings: usize,
    /// The size of an event, and of a listing in `directory`.
    pub event_bytes: usize,
    pub presence: bool,
    /// Hosts ask for changes to the roster instead of whole lists.
    pub deltas: bool,
    /// A host pings this often, and gives a socket up after three silent intervals.
    pub ping: Duration,
    /// Starts every project's id.
    pub prefix: String,
    /// Decides which host acts when.
    pub seed: u64,
    /// Local processes whose CPU time and memory are measured. Those with one name are summed.
    pub watch: Vec<(String, u32)>,
}

impl Workload {
    pub fn new(scenario: Scenario, urls: Vec<BaseUrl>) -> Self {
        let (projects, hosts, rate, in_flight) = match scenario {
            Scenario::Teams => (200, 10, 0, 1),
            Scenario::Crowd => (1, 1000, 0, 16),
            Scenario::Replay => (1, 100, 0, 0),
            Scenario::Paced | Scenario::Storm => (200, 10, 400, 0),
            Scenario::Idle => (1000, 10, 0, 0),
            Scenario::Mix | Scenario::Tenants => (20, 5, 100, 0),
            Scenario::Gather => (1, 2000, 20, 0),
            Scenario::Directory => (0, 0, 0, 1),
        };
        Self {
            scenario,
            urls,
            peer: Peer::Lobby,
            duration: Duration::from_secs(10),
            settle: Duration::from_secs(60),
            projects,
            hosts,
            rate,
            in_flight,
            backlog: if scenario == Scenario::Replay { 2000 } else { 0 },
            retain_events: MOST_EVENTS,
            listings: if scenario == Scenario::Directory { 5000 } else { 0 },
            event_bytes: 600,
            presence: matches!(scenario, Scenario::Mix | Scenario::Storm | Scenario::Gather | Scenario::Tenants),
            deltas: true,
            ping: Duration::from_secs(if scenario == Scenario::Mix { 2 } else { 30 }),
            prefix: "load:".into(),
            seed: 1,
            watch: Vec::new(),
        }
    }

    pub fn sockets(&self) -> usize {
        self.projects.saturating_mul(self.hosts)
    }

    /// Sockets and HTTP connections together.
    pub fn connections(&self) -> usize {
        // A host follows the feed and publishes, and may keep a connection to each gateway for both.
        let each = if self.scenario == Scenario::Tenants { 1 + 2 * self.urls.len() } else { 1 };
        self.sockets().saturating_mul(each)
    }

    /// Names everything that is wrong with the workload at once.
    pub fn check(&self) -> Result<(), Error> {
        let usual = Self::new(self.scenario, Vec::new());
        let mut problems = Vec::new();
        // A size that is 0 in the scenario's own workload has no meaning there.
        for (name, size, usual_size, most) in [
            ("projects", self.projects, usual.projects, MOST_SOCKETS),
            ("hosts", self.hosts, usual.hosts, 100_000),
            ("rate", self.rate as usize, usual.rate as usize, 1_000_000),
            ("in-flight", self.in_flight, usual.in_flight, 1000),
            ("listings", self.listings, usual.listings, 1_000_000),
        ] {
            if usual_size == 0 && size != 0 {
                problems.push(format!("{name} does not apply to {}", self.scenario));
            } else if usual_size != 0 && !(1..=most).contains(&size) {
                problems.push(format!("{name} must be from 1 to {most}"));
            }
        }
        let is_a_span = |span: Duration| (Duration::from_millis(10)..=DAY).contains(&span);
        let has_hosts = self.scenario != Scenario::Directory;
        let keeps_copies = matches!(self.scenario, Scenario::Mix | Scenario::Tenants);
        let needs_lobby = self.presence || usual.presence || !has_hosts;
        let bytes_in_flight = self.projects.saturating_mul(self.in_flight).saturating_mul(self.event_bytes);
        let watched: HashSet<_> = self.watch.iter().map(|(_, pid)| pid).collect();
        let rules = [
            (!self.urls.is_empty(), "there is no URL".into()),
            ([self.duration, self.settle, self.ping].into_iter().all(is_a_span), "times must be 10ms to 24h".into()),
            (self.sockets() <= MOST_SOCKETS, format!("projects times hosts must be at most {MOST_SOCKETS}")),
            (self.backlog <= 1_000_000, "backlog must be at most 1000000".into()),
            (self.backlog >= usual.backlog.min(1), "replay needs a backlog".into()),
            (has_hosts || (self.backlog == 0 && !self.presence), "directory has no backlog or presence".into()),
            (!keeps_copies || self.hosts <= 1000, format!("{} takes at most 1000 hosts a project", self.scenario)),
            (
                (LEAST_EVENT_BYTES..=256 << 10).contains(&self.event_bytes),
                format!("event-bytes must be from {LEAST_EVENT_BYTES} to {}", 256 << 10),
            ),
            (bytes_in_flight <= MOST_BYTES_IN_FLIGHT, "events in flight must come to at most 1 GiB".into()),
            (watched.len() == self.watch.len(), "a process is watched twice".into()),
            (self.prefix.len() <= 256, "prefix must be at most 256 bytes".into()),
            (self.peer == Peer::Lobby || !needs_lobby, "Nchan has no presence and no directory".into()),
        ];
        problems.extend(rules.into_iter().filter(|(holds, _)| !holds).map(|(_, problem)| problem));
        if problems.is_empty() { Ok(()) } else { Err(Error::BadPlan(problems.join("; "))) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workload(scenario: Scenario) -> Workload {
        Workload::new(scenario, vec!["http://127.0.0.1:1".parse().unwrap()])
    }

    #[test]
    fn every_scenario_is_valid_as_it_comes_and_is_found_by_its_name() {
        for &scenario in Scenario::ALL {
            workload(scenario).check().unwrap();
            assert_eq!(scenario.name().parse::<Scenario>().unwrap(), scenario);
        }
    }

    #[test]
    fn every_problem_is_named_at_once() {
        let wrong = Workload { hosts: 0, rate: 5, presence: true, peer: Peer::Nchan, ..workload(Scenario::Teams) };
        assert_eq!(
            wrong.check().unwrap_err().to_string(),
            "hosts must be from 1 to 100000; rate does not apply to teams; Nchan has no presence and no directory"
        );
    }
}
