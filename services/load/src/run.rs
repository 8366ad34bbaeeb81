//! A run from start to end: prepare, measure, let the hosts agree, check.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use lobby_host::{Client, Credential, Method};
use lobby_protocol::ProjectId;
use parking_lot::Mutex;
use tokio::{
    sync::mpsc::Sender,
    task::{JoinSet, spawn_blocking},
    time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{
    audit,
    checks::violation::RunViolation,
    directory::{self, reads, sync},
    error::{Error, is_final},
    fleet::{Fleet, Project},
    host::{Arrival, Command, SimulatedHost},
    recorder::Sample,
    report::{Measured, Report},
    schedule, tenants, usage,
    workload::{Peer, Scenario, Workload},
};

const POLL: Duration = Duration::from_millis(5);
const FILL_WINDOW: usize = 16;

/// News of a run that is under way.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Progress {
    /// `creating`, `filling`, `publishing`, `connecting`, `sending`, `settling` or `checking` has begun.
    Phase(&'static str),
    /// One more second was measured.
    Sample(Sample),
}

/// Runs `workload` to its end. Cancelling `stop` cuts the measured time short; the checks are still made.
/// Before the measured time, it ends the run with [`Error::Interrupted`].
pub async fn run(
    workload: Workload,
    credential: &Credential,
    stop: &CancellationToken,
    progress: impl Fn(Progress) + Sync,
) -> Result<Report, Error> {
    workload.check()?;
    let fleet = Arc::new(Fleet::new(workload, credential)?);
    let _schedule_ends_with_the_run = fleet.stopped.clone().drop_guard();
    stop.run_until_cancelled(probe(&fleet)).await.ok_or(Error::Interrupted)??;
    let mut run = Run {
        fleet: &fleet,
        stop,
        progress: &progress,
        tasks: JoinSet::new(),
        hosts: Vec::new(),
        present: 0,
        violations: Vec::new(),
    };
    let measured = run.prepare_and_measure().await;
    run.check(measured).await
}

/// Fails at once on a wrong URL or secret. Some gateways may be down, but not all.
async fn probe(fleet: &Fleet) -> Result<(), Error> {
    let id = format!("{}{}", fleet.workload.prefix, fleet.run);
    let project = ProjectId::new(&id).map_err(|error| Error::BadPlan(error.to_string()))?;
    let ask = async |client: &Client| match fleet.workload.scenario {
        Scenario::Tenants => client.call(Method::GET, "/teams", None).await.map(drop),
        _ => client.open(&project).await.map(drop),
    };
    let answers = join_all(fleet.clients.iter().map(ask)).await;
    let failures: Vec<_> = answers.into_iter().filter_map(Result::err).collect();
    let nobody_answers = failures.iter().filter(|failure| failure.status().is_none()).count() == fleet.clients.len();
    match failures.into_iter().find(|failure| nobody_answers || is_final(failure)) {
        Some(failure) => Err(failure.into()),
        None => Ok(()),
    }
}

struct Run<'a> {
    fleet: &'a Arc<Fleet>,
    stop: &'a CancellationToken,
    progress: &'a (dyn Fn(Progress) + Sync),
    tasks: JoinSet<()>,
    /// The hosts that run now, in the order of their projects.
    hosts: Vec<Sender<Command>>,
    /// How many of each project's hosts are expected to be connected.
    present: usize,
    violations: Vec<RunViolation>,
}

impl Run<'_> {
    fn enter(&self, phase: &'static str) {
        (self.progress)(Progress::Phase(phase));
    }

    /// Nothing is measured if the preparations fail.
    async fn prepare_and_measure(&mut self) -> Result<Measured, Error> {
        let (fleet, stop, progress) = (self.fleet, self.stop, self.progress);
        let before = usage::read_all(&fleet.workload.watch)?;
        if fleet.workload.scenario == Scenario::Tenants {
            self.enter("creating");
            stop.run_until_cancelled(tenants::create(fleet)).await.ok_or(Error::Interrupted)??;
        }
        if fleet.workload.scenario == Scenario::Directory {
            self.enter("publishing");
            stop.run_until_cancelled(reads::publish(fleet)).await.ok_or(Error::Interrupted)??;
        } else if stop.run_until_cancelled(self.prepare()).await.ok_or(Error::Interrupted)?.is_none() {
            return Ok(Measured::default());
        }
        let start = usage::read_all(&fleet.workload.watch)?;
        fleet.recorder.restart();
        self.enter("sending");
        let (started, timeline) = (Instant::now(), Mutex::new(Vec::new()));
        let sampling = async {
            let period = Duration::from_secs(1);
            let mut ticks = interval_at(started + period.min(fleet.workload.duration), period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            loop {
                ticks.tick().await;
                let reads_only = fleet.workload.scenario == Scenario::Directory;
                let sample = fleet.recorder.sample(|all| if reads_only { all.directory_reads } else { all.deliveries });
                timeline.lock().push(sample);
                progress(Progress::Sample(sample));
            }
        };
        let seconds = tokio::select! {
            biased;
            never = sampling => never,
            seconds = self.drive(started) => seconds,
        };
        // A server that died is when the rest of the report is needed most.
        let end = usage::read_all(&fleet.workload.watch)
            .map_err(|error| self.violations.push(RunViolation::Unmeasured(error)));
        let processes = end.map(|end| usage::between(&before, &start, &end)).unwrap_or_default();
        Ok(Measured { seconds, counts: fleet.recorder.counts().clone(), timeline: timeline.into_inner(), processes })
    }

    async fn prepare(&mut self) -> Option<()> {
        let workload = &self.fleet.workload;
        if workload.backlog > 0 {
            self.enter("filling");
            self.start_hosts(1, |_| Arrival::Queued);
            self.stream_from_first_hosts(workload.backlog).await?;
            self.dismiss_and_rewind().await;
        }
        if workload.scenario == Scenario::Replay {
            return Some(());
        }
        self.enter("connecting");
        self.start_hosts(if workload.scenario == Scenario::Gather { 1 } else { workload.hosts }, |_| Arrival::Queued);
        self.settle("connect").await?;
        self.expect_no_resync()?;
        // A log is made by its first event, which is no part of steady work. `mix` leaves that to the faults.
        if workload.backlog == 0 && !matches!(workload.scenario, Scenario::Idle | Scenario::Mix) {
            self.stream_from_first_hosts(1).await?;
        }
        Some(())
    }

    /// Has each project's first host send `total` events, and waits for them.
    async fn stream_from_first_hosts(&mut self, total: usize) -> Option<()> {
        for host in self.hosts.iter().step_by(self.present) {
            let _ = host.try_send(Command::Stream { window: FILL_WINDOW, total });
        }
        let hosts = self.present;
        let is_full =
            |project: &mut Project| project.history.sent_count() >= total && project.history.is_settled(hosts);
        self.wait("store their first events", is_full).await
    }

    /// Starts more hosts, until each project has `present`.
    fn start_hosts(&mut self, present: usize, arrival: impl Fn(usize) -> Arrival) {
        let mut running = std::mem::take(&mut self.hosts).into_iter();
        for project in 0..self.fleet.workload.projects {
            self.hosts.extend(running.by_ref().take(self.present));
            for index in self.present..present {
                let (host, commands) = SimulatedHost::new(self.fleet.clone(), project, index);
                self.tasks.spawn(host.run(arrival(index)));
                self.hosts.push(commands);
            }
        }
        self.present = present;
    }

    async fn dismiss_and_rewind(&mut self) {
        self.tasks.shutdown().await;
        (self.hosts, self.present) = (Vec::new(), 0);
        self.fleet.projects.iter().for_each(|project| project.lock().history.rewind());
    }

    fn expect_no_resync(&mut self) -> Option<()> {
        let resynced = self.fleet.workload.backlog > 0 && self.fleet.total(|history| history.resyncs) > 0;
        self.violations.extend(resynced.then_some(RunViolation::BacklogTrimmed));
        (!resynced).then_some(())
    }

    async fn settle(&mut self, goal: &'static str) -> Option<()> {
        let hosts = self.present;
        self.wait(goal, |project| project.is_settled(hosts)).await
    }

    /// Waits until every host is connected with no command left, and every project `is_ready`.
    async fn wait(&mut self, goal: &'static str, is_ready: impl Fn(&mut Project) -> bool) -> Option<()> {
        let (fleet, started) = (self.fleet, Instant::now());
        let is_done = || {
            fleet.recorder.online() == self.hosts.len()
                && self.hosts.iter().all(|host| host.capacity() == host.max_capacity())
                && fleet.projects.iter().all(|project| is_ready(&mut project.lock()))
        };
        // A command that a host has just taken shows in its project a moment later, so look twice.
        let mut was_done = false;
        while started.elapsed() < fleet.workload.settle {
            let is_done = is_done();
            if is_done && was_done {
                return Some(());
            }
            was_done = is_done;
            sleep(POLL.max(started.elapsed() / 100)).await;
        }
        let (online, all, timeout) = (fleet.recorder.online(), self.hosts.len(), fleet.workload.settle);
        self.violations.push(RunViolation::Stuck { goal, timeout, online, all });
        None
    }

    /// Does the scenario's work, and returns for how many seconds.
    async fn drive(&mut self, started: Instant) -> f64 {
        let (fleet, stop) = (self.fleet, self.stop);
        let timer = async {
            stop.run_until_cancelled(sleep_until(started + fleet.workload.duration)).await;
            fleet.stop();
        };
        match fleet.workload.scenario {
            Scenario::Directory => {
                let readers = join_all((0..fleet.workload.in_flight).map(|turn| reads::keep_reading(fleet, turn)));
                self.violations.extend(tokio::join!(timer, readers).1.into_iter().filter_map(Result::err));
            }
            Scenario::Replay => {
                tokio::join!(timer, self.keep_replaying());
            }
            _ => {
                self.send(started).await;
                let seconds = started.elapsed().as_secs_f64();
                self.enter("settling");
                for project in &fleet.projects {
                    // Events alone would make the copies agree, whatever the directory holds.
                    if let Some(directory) = &mut project.lock().directory {
                        (0..self.present).for_each(|host| directory.demand_a_read(host));
                    }
                }
                if self.settle("agree").await.is_none() {
                    fleet.projects.iter().for_each(|project| project.lock().record_mismatches(self.present));
                }
                return seconds;
            }
        }
        started.elapsed().as_secs_f64()
    }

    async fn keep_replaying(&mut self) -> Option<()> {
        loop {
            let started = Instant::now();
            self.start_hosts(self.fleet.workload.hosts, |_| Arrival::After(Duration::ZERO));
            self.settle("replay").await?;
            self.expect_no_resync()?;
            self.fleet.recorder.counts().time(started.elapsed());
            if self.fleet.has_stopped() {
                return Some(());
            }
            self.dismiss_and_rewind().await;
        }
    }

    async fn send(&mut self, started: Instant) {
        let (fleet, workload) = (self.fleet, &self.fleet.workload);
        // Only `gather` has hosts left to start.
        self.start_hosts(workload.hosts, |index| {
            Arrival::After(workload.duration.mul_f64(index as f64 / workload.hosts as f64))
        });
        for (place, host) in self.hosts.iter().enumerate() {
            let (project, index) = (place / workload.hosts, place % workload.hosts);
            let window = workload.in_flight / workload.hosts + usize::from(index < workload.in_flight % workload.hosts);
            if window > 0 {
                let _ = host.try_send(Command::Stream { window, total: usize::MAX });
            }
            if workload.scenario == Scenario::Mix {
                self.tasks.spawn(sync::keep_syncing(fleet.clone(), project, index));
            } else if workload.scenario == Scenario::Tenants {
                self.tasks.spawn(tenants::keep_publishing(fleet.clone(), project, index));
                self.tasks.spawn(tenants::keep_following(fleet.clone(), project, index));
            }
        }
        let schedule = (workload.rate > 0).then(|| {
            let (fleet, hosts) = (fleet.clone(), self.hosts.clone());
            spawn_blocking(move || schedule::send_on_time(&fleet, &hosts))
        });
        let sending = async {
            if workload.scenario == Scenario::Storm {
                sleep(workload.duration / 3).await;
                for host in &self.hosts {
                    // A host whose queue is full is away already.
                    let _ = host.try_send(Command::Leave(Duration::ZERO));
                }
            }
            sleep_until(started + workload.duration).await;
            // A schedule that is behind still owes its last events.
            while schedule.as_ref().is_some_and(|schedule| !schedule.is_finished()) {
                sleep(POLL).await;
            }
        };
        self.stop.run_until_cancelled(sending).await;
        fleet.stop();
        if let Some(schedule) = schedule
            && let Err(error) = schedule.await
        {
            self.violations.push(RunViolation::Unscheduled(error));
        }
    }

    /// Cleans up even where `measured` is an error.
    async fn check(mut self, measured: Result<Measured, Error>) -> Result<Report, Error> {
        let (fleet, workload) = (self.fleet, &self.fleet.workload);
        self.enter("checking");
        fleet.stop();
        self.tasks.shutdown().await;
        let mut audited = 0;
        if workload.peer == Peer::Lobby && measured.is_ok() {
            audited = audit::conclude(fleet).await;
        } else {
            fleet.projects.iter().for_each(|project| project.lock().history.conclude(None));
        }
        let published = match workload.scenario {
            Scenario::Mix => {
                (0..workload.sockets()).map(|at| fleet.host_name(at / workload.hosts, at % workload.hosts)).collect()
            }
            _ => reads::host_names(fleet),
        };
        let left = directory::withdraw(fleet, published).await;
        if left > 0 {
            fleet.recorder.setback(&format!("up to {left} hosts named load-{}-* are left in the directory", fleet.run));
        }
        let left = if workload.scenario == Scenario::Tenants { tenants::remove(fleet).await } else { 0 };
        if left > 0 {
            fleet.recorder.setback(&format!("up to {left} teams named load-{}-* are left", fleet.run));
        }
        Ok(Report::new(fleet, measured?, audited, self.violations))
    }
}
