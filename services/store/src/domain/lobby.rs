use std::fmt;

use lobby_protocol::ProjectId;
use serde::{Deserialize, Serialize};

use super::team::TeamId;
use crate::hash::digest;

/// No UTF-8 text has this byte, so no project of the default team can pass for another team's.
const TEAM_MARK: u8 = 0xff;

/// A team's project. A [`ProjectId`] alone stands for the default team's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LobbyId {
    #[serde(default, skip_serializing_if = "TeamId::is_default")]
    pub team: TeamId,
    pub project: ProjectId,
}

impl LobbyId {
    /// What is hashed to name and to place the lobby. This is a stored format.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let project = self.project.as_str().as_bytes();
        if self.team.is_default() { project.into() } else { [self.team.as_str().as_bytes(), project].join(&TEAM_MARK) }
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let mut parts = bytes.rsplit(|byte| *byte == TEAM_MARK).map(|part| String::from_utf8_lossy(part).into_owned());
        let project = parts.next()?.try_into().ok()?;
        Some(Self { team: parts.next().map(TeamId::try_from).transpose().ok()?.unwrap_or_default(), project })
    }
}

impl From<&ProjectId> for LobbyId {
    fn from(project: &ProjectId) -> Self {
        Self { team: TeamId::default(), project: project.clone() }
    }
}

impl From<&LobbyId> for LobbyId {
    fn from(lobby: &LobbyId) -> Self {
        lobby.clone()
    }
}

impl fmt::Display for LobbyId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.team.is_default() {
            true => self.project.fmt(out),
            false => write!(out, "{} of team {}", self.project, self.team.name()),
        }
    }
}

/// The hash from which a lobby's streams, subjects and keys are named, so that no user's text reaches them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LobbyKey(String);

impl LobbyKey {
    pub fn of(lobby: impl Into<LobbyId>) -> Self {
        Self(digest(&lobby.into().to_bytes()))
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
