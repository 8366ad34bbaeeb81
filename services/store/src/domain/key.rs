use std::fmt;

use lobby_protocol::ProjectId;

use crate::hash::digest;

/// The hash from which a project's streams, subjects and keys are named, so that no user's text reaches them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LobbyKey(String);

impl LobbyKey {
    pub fn of(project: &ProjectId) -> Self {
        Self(digest(project.as_str().as_bytes()))
    }

    /// The key that `text` starts with.
    pub fn parse(text: &str) -> Option<Self> {
        text.get(..32).filter(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit())).map(|hash| Self(hash.into()))
    }
}

impl fmt::Display for LobbyKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.0)
    }
}
