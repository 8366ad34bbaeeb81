//! The gateway's time. Long work leaves the threads that serve sockets, and each team has only so much under way.

use std::{
    collections::HashMap,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{FutureExt, future::BoxFuture};
use lobby_store::TeamId;
use parking_lot::Mutex;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

use crate::routes::HttpError;

/// Each job may hold several copies of a body or an answer, so their number bounds memory as well.
static JOBS: Semaphore = Semaphore::const_new(4);
const TEAM_JOBS: usize = 2;
/// What a team's sockets may have waiting to be parsed, ahead of another's ping.
const TEAM_READ_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Turns(Mutex<HashMap<TeamId, Arc<TeamTurns>>>);

pub struct TeamTurns {
    jobs: Arc<Semaphore>,
    reads: Arc<Semaphore>,
}

impl Turns {
    pub fn of(&self, team: &TeamId) -> Arc<TeamTurns> {
        let mut teams = self.0.lock();
        if teams.len() == teams.capacity() {
            teams.retain(|_, turns| Arc::strong_count(turns) > 1);
            let kept = teams.len();
            teams.reserve(kept + 1);
        }
        let fresh =
            || TeamTurns { jobs: Semaphore::new(TEAM_JOBS).into(), reads: Semaphore::new(TEAM_READ_BYTES).into() };
        teams.entry(team.clone()).or_insert_with(|| fresh().into()).clone()
    }
}

impl TeamTurns {
    /// [`off_thread`], behind the team's other jobs.
    pub async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, HttpError> {
        let turn = self.jobs.clone().acquire_owned().await;
        off_thread(move || (work(), drop(turn)).0).await
    }
}

/// Work that grows with a body or the directory must not hold up the threads that serve sockets.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, HttpError> {
    // The job keeps its turn, since it goes on when its caller hangs up.
    let turn = JOBS.acquire().await;
    let done = tokio::task::spawn_blocking(move || (work(), drop(turn)).0).await;
    done.map_err(|_| HttpError::unavailable("the gateway is stopping"))
}

/// A socket's place among those of its team that have much to read. It waits outside the runtime's queue.
#[derive(Default)]
pub enum ReadTurn {
    #[default]
    None,
    Waiting(BoxFuture<'static, Result<OwnedSemaphorePermit, AcquireError>>),
    Taken {
        _bytes: Option<OwnedSemaphorePermit>,
    },
}

impl ReadTurn {
    /// Asks for a turn to parse `bytes`, unless it has asked already. Returns whether it has one.
    pub fn request(&mut self, team: &TeamTurns, bytes: usize, context: &mut Context<'_>) -> bool {
        if let Self::None = self {
            *self = Self::Waiting(team.reads.clone().acquire_many_owned(bytes.min(TEAM_READ_BYTES) as u32).boxed());
            self.poll(context);
        }
        self.is_taken()
    }

    /// Takes a turn that has come, which would otherwise hold up the team even if it is no longer wanted.
    pub fn poll(&mut self, context: &mut Context<'_>) {
        if let Self::Waiting(waiting) = self
            && let Poll::Ready(bytes) = waiting.poll_unpin(context)
        {
            *self = Self::Taken { _bytes: bytes.ok() };
        }
    }

    pub fn is_taken(&self) -> bool {
        matches!(self, Self::Taken { .. })
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Waiting(_))
    }

    pub fn end(&mut self) {
        if !self.is_waiting() {
            *self = Self::None;
        }
    }
}
