use lobby_protocol::{ProjectId, close, text::one_line};

use crate::Failure;

/// Something that went wrong. The host carries on, and retries what can be retried.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    #[error("cannot publish: {0}")]
    Publish(Failure),
    #[error("cannot read the directory: {0}")]
    Read(Failure),
    /// Reported once, until the cause changes or the lobby has been live again.
    #[error("the lobby of {project} is out of reach: {ending}")]
    Lobby { project: ProjectId, ending: Ending },
    /// The event is dropped, unless `code` is `store_full`. Then it is retried, and a round of retries is reported once.
    #[error("the lobby of {project} refused {}: {} ({})", subject(.channel), one_line(.message, 200), one_line(.code, 40))]
    Refused { project: ProjectId, channel: Option<String>, code: String, message: String },
    #[error("dropped the {0} oldest events, which no lobby took; teammates will see those changes at their next read")]
    Overflow(usize),
    #[error("{0}")]
    Save(String),
}

fn subject(channel: &Option<String>) -> String {
    channel.as_ref().map_or("a frame".into(), |channel| format!("the event of channel {}", one_line(channel, 80)))
}

/// How a socket ended, or why it never opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Ending {
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error("the gateway closed the socket with {code} ({})", one_line(.reason, 200))]
    Closed { code: u16, reason: String },
    #[error("the connection broke ({0})")]
    Lost(String),
    #[error("the gateway stopped answering")]
    Silent,
}

impl Ending {
    /// Whether the gateway closed the socket because its token expired or was revoked.
    pub(crate) fn wants_fresh_credential(&self) -> bool {
        matches!(self, Self::Closed { code: close::EXPIRED | close::REVOKED, .. })
    }
}
