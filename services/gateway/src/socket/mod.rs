//! One task per socket. It hands the frames that it reads to its membership, and writes what that gives it.

mod frames;
mod reader;
mod registry;
mod wire;

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use lobby_protocol::{close::Close, down};
use tokio::{
    net::TcpStream,
    time::{Sleep, sleep_until, timeout},
};

use self::{
    reader::Reader,
    wire::{READ_BYTES, Wire},
};
pub use self::{
    registry::{Admission, Sockets},
    wire::limit_unsent,
};
use crate::{
    GatewayState,
    budget::{Charge, ReadTurn},
    frame,
    membership::{Answer, AppendQueue, Membership},
    rate_limit::RateLimit,
};

/// After this many rounds of work, other sockets get their turn.
const ROUNDS_PER_TURN: usize = 16;
/// So much a socket may hold without a charge, and read without a turn. Most frames are smaller.
const FREE_BYTES: usize = 1 << 10;
/// How long events that were read before the socket ended may take to be stored.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

enum End {
    Close(Close),
    /// The peer sent a close frame with this code.
    ByPeer(u16),
    Lost,
}

impl From<Close> for End {
    fn from(close: Close) -> Self {
        Self::Close(close)
    }
}

pub struct Socket {
    gateway: Arc<GatewayState>,
    admission: Admission,
    wire: Wire,
    reader: Reader,
    /// For the reader and the events on their way.
    charge: Charge,
    turn: ReadTurn,
    /// The last read left more behind.
    is_flooded: bool,
    frame_rate: RateLimit,
    /// From its hello on.
    membership: Option<Membership>,
    opened: Instant,
    heard: Instant,
    /// Reading is held back by the gateway, so the time does not count as silence.
    is_paused: bool,
    stalled_since: Option<Instant>,
    expires: Option<Instant>,
    /// This socket's turn in a drain.
    restarts: Option<Instant>,
}

impl Socket {
    /// `early` is what the peer sent behind its request.
    pub fn new(admission: Admission, stream: TcpStream, early: &[u8]) -> Self {
        let (now, mut reader) = (Instant::now(), Reader::default());
        reader.feed(early);
        Self {
            gateway: admission.gateway.clone(),
            expires: admission.grant.time_left().and_then(|left| now.checked_add(left)),
            charge: admission.gateway.budgets.socket_bytes.open(&admission.grant.holder),
            turn: ReadTurn::None,
            is_flooded: false,
            admission,
            wire: Wire::new(stream),
            reader,
            frame_rate: RateLimit::new(now),
            membership: None,
            opened: now,
            heard: now,
            is_paused: false,
            stalled_since: None,
            restarts: None,
        }
    }

    pub async fn serve(mut self: Box<Self>) {
        let mut alarm = pin!(sleep_until(self.opened.into()));
        let end = poll_fn(|context| match self.poll(context, alarm.as_mut()) {
            Ok(()) => Poll::Pending,
            Err(end) => Poll::Ready(end),
        });
        let end = end.await;
        Box::pin(self.finish(end)).await;
    }

    /// Does all that can be done now.
    fn poll(&mut self, context: &mut Context<'_>, mut alarm: Pin<&mut Sleep>) -> Result<(), End> {
        let now = Instant::now();
        self.admission.register(context.waker());
        if self.admission.grant.is_withdrawn() {
            return Err(Close::Revoked.into());
        }
        self.restarts = self.restarts.or_else(|| self.gateway.sockets.drain_turn());
        self.turn.poll(context);
        let mut rounds = 0;
        while self.work(context, now)? {
            rounds += 1;
            // A turn is good for one read.
            if rounds == ROUNDS_PER_TURN || self.turn.is_taken() {
                context.waker().wake_by_ref();
                break;
            }
        }
        self.turn.end();
        let held = self.reader.bytes() + self.appends().map_or(0, AppendQueue::bytes);
        self.charge.resize(held.saturating_sub(FREE_BYTES)).map_err(|_| Close::BuffersFull)?;
        let deadline = self.next_deadline(now)?;
        // Most deadlines only move away, so the alarm is left to ring early rather than set on every frame.
        if deadline < alarm.deadline().into_std() || alarm.deadline().into_std() <= now {
            alarm.as_mut().reset(deadline.into());
        }
        if alarm.poll(context).is_ready() {
            context.waker().wake_by_ref();
        }
        Ok(())
    }

    /// One round. Returns whether there may be more to do.
    fn work(&mut self, context: &mut Context<'_>, now: Instant) -> Result<bool, End> {
        let has_read = self.read(context, now)?;
        self.take_answers(context)?;
        Ok(self.write(context, now)? || has_read)
    }

    fn read(&mut self, context: &mut Context<'_>, now: Instant) -> Result<bool, End> {
        if self.is_paused {
            self.hear(now);
        }
        let mut has_read = false;
        loop {
            self.is_paused = !self.may_read(now);
            if self.is_paused {
                return Ok(has_read);
            }
            if let Some(message) = self.reader.next(self.gateway.settings.limits.frame_bytes)? {
                self.frame_rate.spend(self.gateway.settings.frame_interval(), now);
                self.handle(message, context.waker(), now)?;
            } else if has_read || !self.receive(context)? {
                self.is_paused = self.turn.is_waiting();
                return Ok(has_read);
            } else {
                has_read = true;
                self.hear(now);
            }
        }
    }

    /// Feeds the reader, and returns whether anything came. More than a little takes a turn among the team's sockets.
    fn receive(&mut self, context: &mut Context<'_>) -> Result<bool, End> {
        let (is_much, bytes) = (self.is_flooded || self.reader.bytes() > FREE_BYTES, self.reader.bytes() + READ_BYTES);
        if is_much
            && !(self.wire.is_readable(context) && self.turn.request(&self.admission.grant.turns, bytes, context))
        {
            return Ok(false);
        }
        let most = if is_much { READ_BYTES } else { FREE_BYTES };
        let read = self.wire.poll_read(context, most, |bytes| self.reader.feed(bytes)).map_err(|_| End::Lost)?;
        self.is_flooded = read == Poll::Ready(most);
        Ok(read.is_ready())
    }

    fn hear(&mut self, now: Instant) {
        self.heard = now;
        self.membership.iter().for_each(|membership| membership.keep_alive(now));
    }

    fn may_read(&self, now: Instant) -> bool {
        !self.wire.is_backed_up()
            && !self.appends().is_some_and(|appends| appends.is_full() || self.charge.is_tight())
            && self.restarts.is_none_or(|turn| now < turn)
            && self.rate_resumes(now).is_none()
    }

    fn rate_resumes(&self, now: Instant) -> Option<Instant> {
        self.frame_rate.resumes(self.gateway.settings.frame_interval(), self.gateway.settings.frame_burst, now)
    }

    fn appends(&self) -> Option<&AppendQueue> {
        self.membership.as_ref()?.appends()
    }

    fn take_answers(&mut self, context: &mut Context<'_>) -> Result<(), End> {
        let Some(membership) = &mut self.membership else { return Ok(()) };
        while let Poll::Ready(answer) = membership.poll_answer(context)? {
            match answer {
                Answer::Stored => {}
                Answer::Repeat(echo) => self.wire.outbox.push_back(frame::text(&echo)),
                Answer::Refused(refusal) => self.wire.outbox.push_back(frame::text(&down::error(&refusal))),
            }
            if self.is_paused {
                context.waker().wake_by_ref();
            }
        }
        Ok(())
    }

    fn write(&mut self, context: &mut Context<'_>, now: Instant) -> Result<bool, End> {
        let has_room = self.stalled_since.is_none();
        let pulled = self.membership.as_mut().map(|membership| membership.pull(&mut self.wire.outbox, has_room, now));
        let arrived = pulled.transpose()?.flatten();
        let mut has_written = false;
        while !self.wire.outbox.is_empty() {
            if self.wire.poll_write(context).map_err(|_| End::Lost)?.is_pending() {
                self.stalled_since = self.stalled_since.filter(|_| !has_written).or(Some(now));
                let (budget, holder) = (&self.gateway.budgets.socket_bytes, &self.admission.grant.holder);
                self.wire.pin_outbox(budget, holder).map_err(|_| Close::BuffersFull)?;
                return Ok(false);
            }
            has_written = true;
        }
        self.stalled_since = None;
        if let Some(arrived) = arrived {
            self.gateway.metrics.delivery_seconds.record(arrived.elapsed().as_secs_f64(), &[]);
        }
        Ok(has_written)
    }

    /// When something next falls due, or the end if that has come.
    fn next_deadline(&self, now: Instant) -> Result<Instant, Close> {
        let settings = &self.gateway.settings;
        // A drain lets events that are on their way finish, and their echoes go out.
        let is_finishing = self.appends().is_some() && self.restarts.is_some_and(|turn| turn <= now);
        let limits = [
            (self.membership.is_none().then(|| self.opened + settings.hello_timeout), Close::HelloFirst),
            (self.expires, Close::Expired),
            (self.stalled_since.map(|since| since + settings.stall_timeout), Close::TooSlow),
            (self.restarts.map(|turn| if is_finishing { turn + FLUSH_TIMEOUT } else { turn }), Close::Restarting),
            (Some(self.heard + settings.silence), Close::Silent),
        ];
        // A paused socket wakes in time to renew its seat.
        let mut next = self
            .rate_resumes(now)
            .unwrap_or(now + if self.is_paused { settings.silence / 4 } else { settings.silence });
        for (deadline, close) in limits {
            match deadline {
                Some(deadline) if deadline <= now => return Err(close),
                Some(deadline) => next = next.min(deadline),
                None => {}
            }
        }
        Ok(next)
    }

    async fn finish(self: Box<Self>, end: End) {
        let Self { gateway, admission, wire, membership, reader, turn, mut charge, .. } = *self;
        drop((reader, turn));
        // After a close of the gateway's own, the host sends its events again.
        let appends = membership.and_then(Membership::leave).filter(|_| !matches!(end, End::Close(_)));
        if appends.is_none() {
            let _ = charge.resize(0);
        }
        let close = match &end {
            End::Close(close) => {
                gateway.metrics.closed(close);
                tracing::debug!(project = %admission.project, team = admission.grant.team().name(), code = close.code(), reason = close.reason(), "closing a socket");
                Some(frame::close(close.code(), close.reason()))
            }
            End::ByPeer(code) => {
                gateway.metrics.closed_by_peer(true);
                Some(frame::close(*code, ""))
            }
            End::Lost => {
                gateway.metrics.closed_by_peer(false);
                None
            }
        };
        let flushing = async {
            if let Some(appends) = appends {
                let _ = timeout(FLUSH_TIMEOUT, appends.flush()).await;
            }
        };
        let closing = async {
            if let Some(close) = close {
                wire.close(close).await;
            }
        };
        tokio::join!(flushing, closing);
        drop(admission);
    }
}
