use std::time::{Duration, Instant};

/// Lets a burst through at once, and then one each interval.
pub struct RateLimit {
    /// When all so far would have passed at the steady rate.
    caught_up: Instant,
}

impl RateLimit {
    pub fn new(now: Instant) -> Self {
        Self { caught_up: now }
    }

    pub fn spend(&mut self, interval: Duration, now: Instant) {
        self.caught_up = self.caught_up.max(now) + interval;
    }

    /// When the next may pass, if not now.
    pub fn resumes(&self, interval: Duration, burst: u32, now: Instant) -> Option<Instant> {
        let excess = self.caught_up.saturating_duration_since(now).saturating_sub(interval * burst.saturating_sub(1));
        (!excess.is_zero()).then(|| now + excess)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_millis(100);

    #[test]
    fn a_burst_passes_at_once_and_idle_time_earns_no_more_than_one() {
        let start = Instant::now();
        let mut limit = RateLimit::new(start);
        for now in [start, start + Duration::from_secs(3600)] {
            for _ in 0..5 {
                assert_eq!(limit.resumes(INTERVAL, 5, now), None);
                limit.spend(INTERVAL, now);
            }
            assert_eq!(limit.resumes(INTERVAL, 5, now), Some(now + INTERVAL));
        }
    }
}
