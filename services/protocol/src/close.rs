//! Every way in which a gateway closes a socket.

/// The gateway is draining: reconnect at once.
pub const RESTARTING: u16 = 1012;

/// The socket's token has expired: reconnect with a fresh one.
pub const EXPIRED: u16 = 4001;
/// The socket's token was revoked, its secret rotated or its team removed: reconnect only with another.
pub const REVOKED: u16 = 4003;

/// Whether a socket that was closed with this code may fare better if it is opened again and sends the same.
pub fn is_transient(code: u16) -> bool {
    let lasting =
        [Close::BadFraming, Close::NotUtf8, Close::HelloFirst, Close::FrameTooLarge, Close::Expired, Close::Revoked];
    lasting.iter().all(|close| close.code() != code)
}

/// Why a gateway closes a socket.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Close {
    /// A newer socket took the seat. Do not reconnect this one.
    Replaced,
    /// Nothing arrived within the silence limit. Reconnect.
    Silent,
    /// The first frame was no hello, or came too late. Reconnect only with a proper hello.
    HelloFirst,
    /// The host or process name is over the limit. Reconnecting will not help.
    NamesTooLong,
    /// A field of the hello is wrong, as the text says. Reconnecting will not help.
    BadHello(&'static str),
    /// A frame was over the limit. Reconnect, and do not send it again.
    FrameTooLarge,
    /// The peer broke the WebSocket framing rules.
    BadFraming,
    /// A text frame was not UTF-8.
    NotUtf8,
    /// The gateway is draining. Reconnect at once.
    Restarting,
    /// The project's log stayed out of reach. Reconnect with backoff.
    LogUnavailable,
    /// The peer stopped reading. Reconnect with backoff.
    TooSlow,
    /// The gateway has no more memory for this socket's team or login. Reconnect with backoff.
    BuffersFull,
    /// The token has expired. Reconnect with a fresh one.
    Expired,
    /// The token was revoked, the secret rotated or the team removed. Reconnect only with another.
    Revoked,
}

impl Close {
    pub fn code(&self) -> u16 {
        match self {
            Self::Replaced | Self::Silent => 1000,
            Self::BadFraming => 1002,
            Self::NotUtf8 => 1007,
            Self::HelloFirst | Self::NamesTooLong | Self::BadHello(_) => 1008,
            Self::FrameTooLarge => 1009,
            Self::Restarting => RESTARTING,
            Self::LogUnavailable | Self::TooSlow | Self::BuffersFull => 1013,
            Self::Expired => EXPIRED,
            Self::Revoked => REVOKED,
        }
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Replaced => "replaced",
            Self::Silent => "silent",
            Self::HelloFirst => "hello first",
            Self::NamesTooLong => "names too long",
            Self::BadHello(cause) => cause,
            Self::FrameTooLarge => "frame too large",
            Self::BadFraming => "bad framing",
            Self::NotUtf8 => "text is not UTF-8",
            Self::Restarting => "restarting",
            Self::LogUnavailable => "log unavailable",
            Self::TooSlow => "too slow",
            Self::BuffersFull => "buffers full (--socket-buffer-bytes)",
            Self::Expired => "expired",
            Self::Revoked => "revoked",
        }
    }
}
