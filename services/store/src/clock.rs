use std::time::{Duration, SystemTime};

/// The time since 1970 on this machine's clock.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// [`now`] in milliseconds.
pub fn now_ms() -> u64 {
    now().as_millis() as u64
}
