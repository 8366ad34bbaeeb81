//! Appending one event, with retries: it is submitted in turn, and acknowledged whenever the store gets to it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use lobby_protocol::{
    Seq,
    json::Object,
    up::{ErrorCode, Event, Refusal},
};
use lobby_store::{Appended, NewEvent, Receipt, Retry, StoreError};
use opentelemetry::Context;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{
    credentials::{Forbidden, Grant},
    lobby::Lobby,
    spans,
};

/// With home away, a token's events are judged by the last copy of the directory, and go on.
const DIRECTORY_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Append {
    pub channel: String,
    pub event: NewEvent,
    /// The sender's cursor when the event was first submitted.
    pub cursor: Seq,
    arrived: Instant,
    span: Option<Context>,
}

pub enum Outcome {
    Stored(Appended),
    Refused(Refusal),
    /// It may or may not be stored, so the host must reconnect and send it again.
    Unknown,
}

/// Appends events to one lobby's log, under one grant.
pub struct Appender {
    lobby: Arc<Lobby>,
    grant: Grant,
    has_left: AtomicBool,
    /// When the latest read of the directory for these events began.
    directory_read: Mutex<Option<Instant>>,
}

/// An event that is on its way, or that never will be.
pub struct Submitted {
    append: Append,
    receipt: Result<Receipt, Outcome>,
    retry: Retry,
    started: Instant,
    span: Option<Context>,
}

impl Append {
    pub fn new(event: Event, is_traced: bool, now: Instant) -> Self {
        let span = is_traced.then(|| spans::event(event.json.len()));
        Self { channel: event.channel, event: NewEvent::new(event.json, event.has_at), cursor: 0, arrived: now, span }
    }

    fn refused(&self, code: ErrorCode, message: impl Into<String>) -> Outcome {
        let refusal = Refusal::new(code, message);
        Outcome::Refused(match Object::parse_at_any_depth(&String::from_utf8_lossy(&self.event.json)) {
            Ok(event) => refusal.about(&event),
            Err(_) => refusal,
        })
    }
}

impl Appender {
    pub fn new(lobby: Arc<Lobby>, grant: Grant) -> Self {
        Self { lobby, grant, has_left: AtomicBool::new(false), directory_read: Mutex::new(None) }
    }

    /// For when the member has left: another may have the seat, and a late retry could reorder a channel.
    pub fn stop_retrying(&self) {
        self.has_left.store(true, Ordering::Relaxed);
    }

    pub fn report_abandoned(&self, events: usize) {
        let Lobby { gateway, id: project, .. } = &*self.lobby;
        (0..events).for_each(|_| gateway.metrics.append_failed());
        if events > 0 && gateway.may_warn() {
            tracing::warn!(%project, events, "a socket ended before its events were acknowledged");
        }
    }

    /// Puts the event on its way. Events that are submitted one after another keep their order.
    pub async fn submit(self: Arc<Self>, mut append: Append) -> Submitted {
        let (started, mut retry) = (Instant::now(), Retry::within(self.lobby.gateway.settings.log_patience));
        let span = append.span.as_ref().map(spans::append);
        append.event.trace = span.as_ref().and_then(spans::traceparent);
        let receipt = match self.permit(&append).await {
            Ok(()) => self.send(&append, &mut retry).await.map_err(|error| self.failure(&append, error)),
            Err(reason) => Err(append.refused(ErrorCode::Forbidden, reason.to_string())),
        };
        Submitted { append, receipt, retry, started, span }
    }

    /// Waits for the acknowledgement, and submits the same event again while the store is away.
    pub async fn finish(self: Arc<Self>, submitted: Submitted) -> (Append, Outcome) {
        let Submitted { append, receipt, mut retry, started, span } = submitted;
        let outcome = match receipt {
            Ok(receipt) => match self.acknowledgement(&append, receipt, &mut retry).await {
                Ok(appended) => Outcome::Stored(appended),
                Err(error) => self.failure(&append, error),
            },
            Err(outcome) => outcome,
        };
        let metrics = &self.lobby.gateway.metrics;
        match &outcome {
            Outcome::Stored(appended) => {
                let Appended { epoch, seq, .. } = appended;
                self.lobby
                    .update(|machine| machine.handle_acknowledged(epoch, *seq, &append.event.json, Instant::now()));
                metrics.appended(appended.duplicate, started.elapsed());
                let _in_trace = append.span.clone().map(Context::attach);
                tracing::debug!(project = %self.lobby.id, seq = appended.seq, "stored an event");
            }
            Outcome::Refused(refusal) => metrics.refused(refusal.code),
            Outcome::Unknown => metrics.append_failed(),
        }
        for span in span.iter().chain(&append.span) {
            match &outcome {
                Outcome::Stored(appended) => spans::stored(span, appended.seq),
                Outcome::Refused(refusal) => spans::failed(span, refusal.code.as_str()),
                Outcome::Unknown => spans::failed(span, "log unavailable"),
            }
        }
        (append, outcome)
    }

    async fn permit(&self, append: &Append) -> Result<(), Forbidden> {
        let Some(claims) = self.grant.claims() else { return Ok(()) };
        let directory = self.lobby.gateway.store.directory_of(self.grant.team());
        let event = String::from_utf8_lossy(&append.event.json);
        let judge = |listed| claims.permit_event(&event, listed);
        let listed = directory.project_of(&append.channel);
        // The copy may be behind. That is harmless only where it shows the channel as the holder's a moment ago.
        if listed.is_some() && judge(listed).is_ok() {
            return Ok(());
        }
        if self.directory_read.lock().is_none_or(|began| began < append.arrived) {
            *self.directory_read.lock() = Some(Instant::now());
            let _ = Box::pin(timeout(DIRECTORY_TIMEOUT, directory.read())).await;
        }
        judge(directory.project_of(&append.channel))
    }

    async fn send(&self, append: &Append, retry: &mut Retry) -> Result<Receipt, StoreError> {
        loop {
            match self.lobby.log.submit(&append.event).await {
                Ok(receipt) => return Ok(receipt),
                Err(error) => Box::pin(self.pause_after(retry, error)).await?,
            }
        }
    }

    async fn acknowledgement(
        &self,
        append: &Append,
        mut receipt: Receipt,
        retry: &mut Retry,
    ) -> Result<Appended, StoreError> {
        loop {
            match receipt.await {
                Ok(appended) => return Ok(appended),
                Err(error) => Box::pin(self.pause_after(retry, error)).await?,
            }
            receipt = Box::pin(self.send(append, retry)).await?;
        }
    }

    async fn pause_after(&self, retry: &mut Retry, error: StoreError) -> Result<(), StoreError> {
        // An append that timed out may have been stored without being republished.
        self.lobby.update(|machine| machine.handle_doubt(Instant::now()));
        retry.pause_after(error.clone()).await?;
        if self.has_left.load(Ordering::Relaxed) { Err(error) } else { Ok(()) }
    }

    fn failure(&self, append: &Append, error: StoreError) -> Outcome {
        if self.lobby.gateway.may_warn() {
            let _in_trace = append.span.clone().map(Context::attach);
            tracing::warn!(project = %self.lobby.id, %error, "cannot store an event");
        }
        match error {
            StoreError::Full(_) => {
                append.refused(ErrorCode::StoreFull, "the store is full, so the event was not stored")
            }
            StoreError::TooLarge(_) => append.refused(ErrorCode::TooLarge, error.to_string()),
            _ => Outcome::Unknown,
        }
    }
}
