//! When a lobby's members are woken for new events.
//!
//! A write costs far more than the bytes in it. So while the gateway is writing a lot, a lobby whose events keep
//! coming wakes its members once a window, and each writes several events at once. A sender is woken by its
//! acknowledgement, so its echo waits only if an earlier event has yet to arrive.

use std::time::{Duration, Instant};

use crate::rate_limit::RateLimit;

/// So many events in a row go out at once, however busy the gateway is.
const BURST: u32 = 4;
const COUNT_OVER: Duration = Duration::from_millis(100);
/// 10,000 writes a second, which is about a tenth of a core.
const BUSY_WAKES: usize = 1000;

/// How many members the whole gateway has woken for events lately.
pub struct WakeRate {
    since: Instant,
    wakes: usize,
    wakes_before: usize,
}

impl WakeRate {
    pub fn new(now: Instant) -> Self {
        Self { since: now, wakes: 0, wakes_before: 0 }
    }

    /// Counts `wakes` that are called for, and returns whether the gateway is busy.
    pub fn count(&mut self, wakes: usize, now: Instant) -> bool {
        let age = now.saturating_duration_since(self.since);
        if age >= COUNT_OVER {
            *self = Self { since: now, wakes: 0, wakes_before: if age < COUNT_OVER * 2 { self.wakes } else { 0 } };
        }
        self.wakes += wakes;
        self.wakes.max(self.wakes_before) > BUSY_WAKES
    }
}

pub struct Fanout {
    limit: RateLimit,
    /// When the members will be woken for events that are in the tail already.
    due: Option<Instant>,
}

impl Fanout {
    pub fn new(now: Instant) -> Self {
        Self { limit: RateLimit::new(now), due: None }
    }

    /// Whether the members are to be woken now. If not, `due` says when.
    pub fn is_immediate(&mut self, window: Duration, is_busy: bool, now: Instant) -> bool {
        if self.due.is_none() && is_busy {
            self.due = self.limit.resumes(window, BURST, now);
            self.limit.spend(window, now);
        }
        self.due.is_none()
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn take_due(&mut self, now: Instant) -> bool {
        self.due.take_if(|due| *due <= now).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Duration = Duration::from_millis(50);

    fn immediate_of_ten(window: Duration, gap: Duration, is_busy: bool) -> (usize, Option<Duration>) {
        let start = Instant::now();
        let mut fanout = Fanout::new(start);
        let immediate = (0..10).filter(|nth| fanout.is_immediate(window, is_busy, start + gap * *nth)).count();
        (immediate, fanout.due.map(|due| due - start))
    }

    #[test]
    fn only_a_stream_of_events_on_a_busy_gateway_waits_and_for_one_window_at_most() {
        assert_eq!(immediate_of_ten(WINDOW, Duration::ZERO, true), (4, Some(WINDOW)));
        assert_eq!(immediate_of_ten(WINDOW, Duration::ZERO, false), (10, None));
        assert_eq!(immediate_of_ten(WINDOW, WINDOW, true), (10, None));
        assert_eq!(immediate_of_ten(Duration::ZERO, Duration::ZERO, true), (10, None));
    }

    #[test]
    fn a_gateway_stops_being_busy_when_its_writes_do() {
        let mut rate = WakeRate::new(Instant::now());
        let start = rate.since;
        assert_eq!([rate.count(BUSY_WAKES, start), rate.count(1, start)], [false, true]);
        assert_eq!([1, 2].map(|turn| rate.count(1, start + COUNT_OVER * turn)), [true, false]);
    }
}
