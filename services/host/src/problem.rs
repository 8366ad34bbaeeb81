use lobby_protocol::{ProjectId, close, directory::HostName, text::one_line, up::ErrorCode};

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
    /// Reported once for all lobbies. The host keeps its copy without them, and tries again now and then.
    #[error(
        "the lobby of {0} answers 404, so there are no events and nobody is present; if a proxy is in front of the gateway, let it pass /lobbies/ on with %2F undecoded"
    )]
    NoLobby(ProjectId),
    /// The directory has this host's name under another login. Reported once for each.
    #[error("{} also uses the host name {name}, and each publication replaces the other's channels; one of you needs another name", one_line(.login, 80))]
    NameInUse { name: HostName, login: String },
    /// The directory lists these channels of this host under another, whose name may be empty. Reported once for each.
    #[error("{} also lists {}, and only the latest to publish an id is shown; unless it is moving, one of you needs another id", rival(.host), some_of(.channels))]
    ChannelsInUse { host: String, channels: Vec<String> },
}

impl Problem {
    /// Whether it may pass by itself. Otherwise someone must act, or what it names is lost.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Publish(failure) | Self::Read(failure) => failure.is_transient(),
            Self::Lobby { ending, .. } => ending.is_transient(),
            Self::Refused { code, .. } => ErrorCode::parse(code).is_some_and(ErrorCode::is_transient),
            Self::Overflow(_) | Self::Save(_) | Self::NoLobby(_) => false,
            Self::NameInUse { .. } | Self::ChannelsInUse { .. } => false,
        }
    }
}

fn subject(channel: &Option<String>) -> String {
    channel.as_ref().map_or("a frame".into(), |channel| format!("the event of channel {}", one_line(channel, 80)))
}

fn rival(host: &str) -> String {
    if host.is_empty() { "another host".into() } else { format!("host {}", one_line(host, 128)) }
}

fn some_of(channels: &[String]) -> String {
    let more = if channels.len() > 1 { format!(" and {} more", channels.len() - 1) } else { String::new() };
    format!("channel {}{more}", one_line(channels.first().map_or("", String::as_str), 80))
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
    /// Whether another socket, with the same credential and frames, may fare better.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Failed(failure) => failure.is_transient(),
            Self::Closed { code, .. } => close::is_transient(*code),
            Self::Lost(_) | Self::Silent => true,
        }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Failed(failure) if failure.status() == Some(404))
    }

    /// Whether the gateway closed the socket because its token expired or was revoked.
    pub(crate) fn wants_fresh_credential(&self) -> bool {
        matches!(self, Self::Closed { code: close::EXPIRED | close::REVOKED, .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::EmitError;

    #[test]
    fn an_outage_is_transient_and_a_mistake_is_not() {
        let answered = |status| Problem::Publish(Failure::Refused { status, message: String::new() }).is_transient();
        assert_eq!([429, 502, 503, 507].map(answered), [true; 4]);
        assert_eq!([301, 400, 401, 403, 404, 413].map(answered), [false; 6]);
        let closed = |code| EmitError::Unconfirmed(Ending::Closed { code, reason: String::new() }).is_transient();
        assert_eq!([1000, 1012, 1013].map(closed), [true; 3]);
        assert_eq!([1008, 1009, 4001, 4003].map(closed), [false; 4]);
        let refused = |code: &str| EmitError::Refused { code: code.into(), message: String::new() }.is_transient();
        assert_eq!(["store_full", "too_large", "unknown"].map(refused), [true, false, false]);
    }
}
