//! How near a store is to being full.

use lobby_protocol::checks::Check;
use serde::Serialize;

/// The share of the limit, in percent, from which a check warns.
const NEARLY_FULL: u64 = 80;

/// Bytes of one copy of the data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Space {
    pub used: u64,
    /// `None` where the store does not tell.
    pub limit: Option<u64>,
}

impl Space {
    pub(crate) fn check(self, name: &str, remedy: &str) -> Check {
        let used = self.used >> 20;
        let Some(limit) = self.limit else { return Check::ok(name, format!("{used} MiB used, of an unknown limit")) };
        let found = format!("{used} of {} MiB used", limit >> 20);
        match self.used.saturating_mul(100) / limit.max(1) {
            ..NEARLY_FULL => Check::ok(name, found),
            NEARLY_FULL..100 => Check::warning(name, format!("{found}; {remedy}")),
            _ => Check::failed(name, format!("{found}; {remedy}")),
        }
    }
}
