//! What `lobby doctor` prints, a gateway logs when it starts, and `GET /api/doctor` answers.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// It could not be tried, and the message says why.
    Skipped,
    /// Lobby works, but keeps a promise less well than it could.
    Warning,
    Failed,
}

/// One thing that was tried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Check {
    /// Stable, such as `nats.permissions`.
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    pub status: Status,
    /// What was found, and after a warning or a failure, what to do.
    pub message: String,
}

impl Check {
    pub fn new(name: &str, status: Status, message: impl Display) -> Self {
        Self { name: name.into(), shard: None, status, message: printable(&message.to_string()) }
    }

    pub fn ok(name: &str, message: impl Display) -> Self {
        Self::new(name, Status::Ok, message)
    }

    pub fn skipped(name: &str, message: impl Display) -> Self {
        Self::new(name, Status::Skipped, message)
    }

    pub fn warning(name: &str, message: impl Display) -> Self {
        Self::new(name, Status::Warning, message)
    }

    pub fn failed(name: &str, message: impl Display) -> Self {
        Self::new(name, Status::Failed, message)
    }

    pub fn has_failed(&self) -> bool {
        self.status == Status::Failed
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// No check failed.
    pub ok: bool,
    pub checks: Vec<Check>,
}

impl From<Vec<Check>> for Report {
    fn from(checks: Vec<Check>) -> Self {
        Self { ok: !checks.iter().any(Check::has_failed), checks }
    }
}
