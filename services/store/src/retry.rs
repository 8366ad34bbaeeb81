use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};

use crate::StoreError;

/// With its jitter, which adds up to as much again, a delay is 10 to 400 ms.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_millis(200))
    .with_jitter()
    .without_max_times();

/// Paces the attempts of one call to a store that is away, for a limited time from its first failure.
pub struct Retry {
    limit: Duration,
    deadline: Option<Instant>,
    delays: ExponentialBackoff,
}

impl Retry {
    pub fn within(limit: Duration) -> Self {
        Self { limit, deadline: None, delays: Self::delays() }
    }

    /// The delays between attempts, without end, for a caller that keeps its own time.
    pub fn delays() -> ExponentialBackoff {
        BACKOFF.build()
    }

    /// Waits until the next attempt is due, or hands `error` back if there is to be none.
    pub async fn pause_after(&mut self, error: StoreError) -> Result<(), StoreError> {
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + self.limit);
        let delay = self.delays.next().filter(|delay| error.is_retryable() && Instant::now() + *delay < deadline);
        sleep(delay.ok_or(error)?).await;
        Ok(())
    }

    /// Repeats `attempt` until it succeeds or fails for good. One that is under way at the deadline may finish.
    pub async fn run<T, Attempt>(&mut self, mut attempt: impl FnMut() -> Attempt) -> Result<T, StoreError>
    where
        Attempt: Future<Output = Result<T, StoreError>>,
    {
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => self.pause_after(error).await?,
            }
        }
    }
}
