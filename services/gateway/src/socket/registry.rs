//! Counts a gateway's sockets against its limit and their teams' quotas, and wakes them for a revocation or a drain.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    task::Waker,
    time::{Duration, Instant},
};

use lobby_protocol::ProjectId;
use lobby_store::{Quotas, TeamId, directory::Snapshot};
use parking_lot::Mutex;

use crate::{GatewayState, budget::Charge, credentials::Grant, quotas::OverQuota, routes::HttpError};

#[derive(Default)]
pub struct Sockets {
    next_id: AtomicU64,
    wakers: Mutex<HashMap<u64, (Waker, Grant)>>,
    teams: Mutex<HashMap<TeamId, TeamSockets>>,
    is_draining: AtomicBool,
    drain: Mutex<Option<Drain>>,
}

#[derive(Default)]
struct TeamSockets {
    count: usize,
    by_project: HashMap<ProjectId, usize>,
}

struct Drain {
    next_turn: Instant,
    last_turn: Instant,
    step: Duration,
}

/// One socket's share of the gateway's limit and of its team's quotas.
pub struct Admission {
    pub(super) gateway: Arc<GatewayState>,
    pub(super) grant: Grant,
    pub(super) project: ProjectId,
    id: u64,
    has_waker: bool,
    _place: Charge,
}

impl TeamSockets {
    fn check(&self, quotas: Quotas, project: &ProjectId, directory: Option<&Snapshot>) -> Result<(), OverQuota> {
        OverQuota::check(quotas.max_sockets, (self.count, self.count + 1), OverQuota::Sockets)?;
        let is_new = |directory: &&Snapshot| !self.by_project.contains_key(project) && !directory.has_project(project);
        let Some(directory) = directory.filter(is_new) else { return Ok(()) };
        let unlisted = self.by_project.keys().filter(|project| !directory.has_project(project)).count();
        let projects = directory.project_count() + unlisted;
        OverQuota::check(quotas.max_projects, (projects, projects + 1), OverQuota::Projects)
    }
}

impl Sockets {
    /// `directory` is the team's, and is needed only for a quota on projects.
    pub fn admit(
        gateway: &Arc<GatewayState>,
        grant: Grant,
        project: ProjectId,
        quotas: Quotas,
        directory: Option<&Snapshot>,
    ) -> Result<Admission, HttpError> {
        let place = gateway.budgets.sockets.take(&grant.holder, 1)?;
        let mut teams = gateway.sockets.teams.lock();
        teams.get(grant.team()).unwrap_or(&TeamSockets::default()).check(quotas, &project, directory)?;
        let team = teams.entry(grant.team().clone()).or_default();
        team.count += 1;
        *team.by_project.entry(project.clone()).or_default() += 1;
        let id = gateway.sockets.next_id.fetch_add(1, Ordering::Relaxed);
        Ok(Admission { gateway: gateway.clone(), grant, project, id, has_waker: false, _place: place })
    }

    pub fn count(&self) -> usize {
        self.teams.lock().values().map(|team| team.count).sum()
    }

    pub fn wake_withdrawn(&self) {
        self.wake(|grant| grant.is_withdrawn());
    }

    fn wake(&self, is_concerned: impl Fn(&Grant) -> bool) {
        self.wakers.lock().values().filter(|(_, grant)| is_concerned(grant)).for_each(|(waker, _)| waker.wake_by_ref());
    }

    /// Has the sockets close one after another, evenly over `period`, so that other gateways are not stormed.
    pub fn drain(&self, period: Duration) {
        let (now, step) = (Instant::now(), period.div_f64(self.count().max(1) as f64));
        *self.drain.lock() = Some(Drain { next_turn: now, last_turn: now + period, step });
        self.is_draining.store(true, Ordering::SeqCst);
        self.wake(|_| true);
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::SeqCst)
    }

    pub(super) fn drain_turn(&self) -> Option<Instant> {
        if !self.is_draining() {
            return None;
        }
        self.drain.lock().as_mut().map(|drain| {
            let turn = drain.next_turn.min(drain.last_turn);
            drain.next_turn += drain.step;
            turn
        })
    }
}

impl Admission {
    /// Arranges, the first time, for `waker` to be woken by a drain or the end of the grant.
    pub(super) fn register(&mut self, waker: &Waker) {
        if !std::mem::replace(&mut self.has_waker, true) {
            self.gateway.sockets.wakers.lock().insert(self.id, (waker.clone(), self.grant.clone()));
        }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.gateway.sockets.wakers.lock().remove(&self.id);
        let mut teams = self.gateway.sockets.teams.lock();
        let Some(team) = teams.get_mut(self.grant.team()) else { return };
        team.count -= 1;
        match team.by_project.get_mut(&self.project) {
            _ if team.count == 0 => drop(teams.remove(self.grant.team())),
            Some(sockets) if *sockets > 1 => *sockets -= 1,
            _ => drop(team.by_project.remove(&self.project)),
        }
    }
}
