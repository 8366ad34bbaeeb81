//! A member's place in its lobby. Replay and live delivery are one path: frames after the cursor, from the tail.

use std::{collections::VecDeque, time::Instant};

use bytes::Bytes;
use lobby_protocol::{Epoch, Head, Resume, Seq, close::Close, down, up::Hello};
use lobby_store::{Claim, Extent};

use super::{Machine, reads::Need};
use crate::{frame, metrics::Resync};

/// What leaves in one write, which is also all that a member holds beside the shared tail.
const BATCH_FRAMES: usize = 64;
const BATCH_BYTES: usize = 128 << 10;

enum Phase {
    /// For a first roster, and an answer to the request for the head with this number or a later one.
    Waiting {
        request: u64,
        since: Option<Seq>,
        epoch: Option<Box<str>>,
    },
    Replaying {
        until: Seq,
    },
    Live,
}

pub struct Cursor {
    pub(super) claim: Claim,
    phase: Phase,
    generation: u64,
    /// The last event given out.
    seq: Seq,
    roster_version: u64,
}

impl Cursor {
    pub(super) fn new(claim: Claim, hello: &Hello, request: u64) -> Self {
        let phase = Phase::Waiting { request, since: hello.since, epoch: hello.epoch.as_deref().map(Box::from) };
        Self { claim, phase, generation: 0, seq: 0, roster_version: 0 }
    }

    /// The last event given out, once it is certain that every later one will be.
    pub fn position(&self) -> Option<Seq> {
        (!matches!(self.phase, Phase::Waiting { .. })).then_some(self.seq)
    }

    /// The echo of an event that the log had already.
    pub fn repeat(&self, epoch: &Epoch, json: &[u8]) -> String {
        down::repeat(self.seq, epoch, &String::from_utf8_lossy(json))
    }
}

impl<W: Clone> Machine<W> {
    /// Whether `cursor` counts the events of the log `epoch`.
    pub fn is_in_log(&self, cursor: &Cursor, epoch: &Epoch) -> bool {
        self.tail.generation() == cursor.generation && self.tail.epoch() == Some(epoch)
    }

    /// Adds the cursor's next batch to `out`, if that `has_room`. Returns when the batch's oldest live event reached
    /// this gateway, or why the member must go. After a batch there may be another, without a wake.
    pub fn poll_frames(
        &mut self,
        cursor: &mut Cursor,
        out: &mut VecDeque<Bytes>,
        has_room: bool,
        now: Instant,
    ) -> Result<Option<Instant>, Close> {
        let Cursor { claim, phase, generation, seq, roster_version } = cursor;
        let Self { tail, roster, seats, heads, reads, resources, .. } = self;
        let member = seats.member(*claim).ok_or(Close::Replaced)?;
        let as_deltas = member.dismissed.clone().map_or(Ok(member.wants_deltas), Err)?;
        let Some(head) = tail.head().filter(|_| has_room) else { return Ok(None) };
        let metrics = &resources.metrics;

        let lost = match phase {
            Phase::Waiting { request, .. } if !heads.has_answered(*request) || roster.version() == 0 => {
                return Ok(None);
            }
            Phase::Waiting { since, epoch, .. } => {
                match Extent::new(head.clone(), tail.parent().cloned()).resume(*since, epoch.as_deref()) {
                    Resume::Replay(missed) => {
                        metrics.replays.add(u64::from(!missed.is_empty()));
                        (*seq, *phase) = (missed.start() - 1, Phase::Replaying { until: *missed.end() });
                        None
                    }
                    Resume::Resync => Some(why_resync(*since, epoch.as_deref(), head)),
                }
            }
            _ if *generation != tail.generation() => Some(Resync::LogReplaced),
            _ => None,
        };
        *generation = tail.generation();
        let is_gone = || *seq + 1 < head.first && tail.after(*seq).next().is_none();
        if let Some(cause) = lost.or_else(|| is_gone().then_some(Resync::Lagged)) {
            metrics.resync(cause);
            (*seq, *phase) = (head.last, Phase::Live);
            out.push_back(frame::text(&down::synced(*seq, head.epoch.as_ref(), true)));
        }

        let until = if let Phase::Replaying { until } = phase { *until } else { head.last };
        let (start, mut bytes, mut oldest) = (*seq, 0, None);
        if *seq < until {
            for frame in tail.after(start).take(BATCH_FRAMES.min((until - start) as usize)) {
                oldest.get_or_insert(frame.arrived);
                out.push_back(frame.bytes.clone());
                (*seq, bytes) = (*seq + 1, bytes + frame.bytes.len());
                if bytes >= BATCH_BYTES {
                    break;
                }
            }
            metrics.deliveries.add(*seq - start);
            if *seq == start {
                reads.ask(
                    if matches!(phase, Phase::Live) { Need::Gap(start + 1) } else { Need::Replay(start + 1) },
                    now,
                );
            }
        }
        if !matches!(phase, Phase::Live) {
            metrics.replayed_events.add(*seq - start);
            if *seq < until {
                return Ok(None);
            }
            (*phase, oldest) = (Phase::Live, None);
            out.push_back(frame::text(&down::synced(*seq, head.epoch.as_ref(), false)));
        }
        if *roster_version < roster.version() {
            roster.catch_up(*roster_version, as_deltas, out);
            *roster_version = roster.version();
        }
        Ok(oldest)
    }
}

fn why_resync(since: Option<Seq>, epoch: Option<&str>, head: &Head) -> Resync {
    match since {
        None => Resync::NoCursor,
        _ if epoch.is_some() && epoch != head.epoch.as_ref().map(Epoch::as_str) => Resync::OtherEpoch,
        Some(since) if since > head.last => Resync::Ahead,
        Some(_) => Resync::Pruned,
    }
}
