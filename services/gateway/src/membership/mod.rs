//! One host's stay in one lobby: its seat, its cursor, what it may do, and its events on their way to the log.
//! It knows nothing of the connection that carries it.

mod append;
mod queue;

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Instant,
};

use bytes::Bytes;
use lobby_protocol::{
    ProjectId,
    close::Close,
    up::{ErrorCode, Hello, Refusal, Up},
};
use lobby_store::LobbyId;

use self::append::{Append, Appender, Outcome};
pub use self::queue::AppendQueue;
use crate::{
    GatewayState,
    credentials::Grant,
    lobby::{Cursor, Lobbies, Lobby},
};

const MOST_EPOCH_BYTES: usize = 256;

/// Holds its seat until dropped.
pub struct Membership {
    lobby: Arc<Lobby>,
    cursor: Cursor,
    host: Box<str>,
    grant: Grant,
    /// Only while there are events on their way.
    appends: Option<Box<AppendQueue>>,
}

/// What became of an event.
pub enum Answer {
    /// Its echo comes with the lobby's other frames.
    Stored,
    /// The log had it already, behind the cursor. This frame is its echo.
    Repeat(String),
    Refused(Refusal),
}

impl Membership {
    /// `waker` is woken whenever [`Self::pull`] has something.
    pub fn join(
        gateway: &Arc<GatewayState>,
        project: &ProjectId,
        grant: Grant,
        mut hello: Hello,
        waker: Waker,
    ) -> Result<Self, Close> {
        if grant.claims().is_some_and(|claims| claims.host != hello.host) {
            return Err(Close::BadHello("host must be the token's"));
        }
        if grant.claims().is_some_and(|claims| claims.read_only) {
            // A seat of its own, so that it cannot replace a member of the same host that may write.
            hello.process.insert(0, '\0');
        }
        // It is kept until the log has answered. No log's epoch is this long, so it matches none either way.
        hello.epoch.iter_mut().for_each(|epoch| epoch.truncate(epoch.floor_char_boundary(MOST_EPOCH_BYTES)));
        let (lobby, cursor) =
            Lobbies::join(gateway, &LobbyId { team: grant.team().clone(), project: project.clone() }, &hello, waker);
        Ok(Self { lobby, cursor, host: hello.host.into(), grant, appends: None })
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// Shows a presence, or queues an event whose answer comes from [`Self::poll_answer`].
    pub fn send(&mut self, up: Up, now: Instant) -> Result<(), Refusal> {
        match up {
            Up::Presence(presence) => {
                if let Some((claims, presence)) = self.grant.claims().zip(presence.as_ref()) {
                    let permitted = claims.permit_presence(presence);
                    permitted.map_err(|reason| Refusal::new(ErrorCode::Forbidden, reason.to_string()))?;
                }
                let json = presence.as_ref().map(|presence| presence.json());
                self.lobby.update(|machine| machine.handle_presence(&self.cursor, json, now));
            }
            Up::Lifecycle(event) => {
                let start = || Box::new(AppendQueue::new(Appender::new(self.lobby.clone(), self.grant.clone())));
                self.appends.get_or_insert_with(start).push(Append::new(event, self.lobby.gateway.traces, now));
            }
        }
        Ok(())
    }

    /// Keeps the seat from running out.
    pub fn keep_alive(&self, now: Instant) {
        self.lobby.update(|machine| machine.handle_sign_of_life(&self.cursor, now));
    }

    /// Adds the next batch of the lobby's frames to `out`, if that `has_room`. Returns when the batch's oldest live
    /// event reached this gateway, or why the membership has ended.
    pub fn pull(&mut self, out: &mut VecDeque<Bytes>, has_room: bool, now: Instant) -> Result<Option<Instant>, Close> {
        self.lobby.pull(&mut self.cursor, out, has_room, now)
    }

    /// Moves the events on, and returns the next answer. An error means that an event may or may not be stored, so the
    /// host must join again and resend it.
    pub fn poll_answer(&mut self, context: &mut Context<'_>) -> Poll<Result<Answer, Close>> {
        self.appends.take_if(|appends| appends.is_empty());
        let Some(appends) = &mut self.appends else { return Poll::Pending };
        let (append, outcome) = ready!(appends.poll(context, self.cursor.position()));
        Poll::Ready(match outcome {
            // A stored copy that was ahead of the cursor is the echo.
            Outcome::Stored(stored) if stored.duplicate && stored.seq <= append.cursor => {
                let is_same_log = self.lobby.inspect(|machine| machine.is_in_log(&self.cursor, &stored.epoch));
                // In another log, `synced` makes the host send it again.
                let echo = is_same_log.then(|| self.cursor.repeat(&stored.epoch, &append.event.json));
                Ok(echo.map_or(Answer::Stored, Answer::Repeat))
            }
            Outcome::Stored(_) => Ok(Answer::Stored),
            Outcome::Refused(refusal) => Ok(Answer::Refused(refusal)),
            Outcome::Unknown => Err(Close::LogUnavailable),
        })
    }

    /// The events that are on their way, if there are any.
    pub fn appends(&self) -> Option<&AppendQueue> {
        self.appends.as_deref()
    }

    /// Gives up the seat, and hands over the events that are still on their way.
    pub fn leave(mut self) -> Option<Box<AppendQueue>> {
        self.appends.take()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.lobby.update(|machine| machine.handle_leave(&self.cursor, Instant::now()));
    }
}
