use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

const DEFAULT: &str = "default";
const MOST_NAME_BYTES: usize = 63;

/// One life of a team: `default`, or a name, `_` and a random part. A team that is removed and made again has another
/// id, and so inherits nothing. An id is safe in a subject, a key and a stream's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TeamId(Option<Arc<str>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a team's name is 1 to {MOST_NAME_BYTES} small letters, digits and dashes")]
pub struct BadTeamName;

impl TeamId {
    /// An id that no team has had. `default` is always the same team.
    pub fn fresh(name: &str) -> Result<Self, BadTeamName> {
        let id = if name == DEFAULT { name.into() } else { format!("{name}_{:08x}", crate::hash::random_bits() >> 32) };
        id.try_into()
    }

    pub fn is_default(&self) -> bool {
        self.0.is_none()
    }

    pub fn name(&self) -> &str {
        self.as_str().split('_').next().unwrap_or_default()
    }

    pub fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or(DEFAULT)
    }
}

impl TryFrom<String> for TeamId {
    type Error = BadTeamName;

    fn try_from(id: String) -> Result<Self, BadTeamName> {
        let is_name = |name: &str| {
            let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
            (1..=MOST_NAME_BYTES).contains(&name.len()) && name.bytes().all(allowed) && name != DEFAULT
        };
        match id.split_once('_') {
            None if id == DEFAULT => Ok(Self(None)),
            Some((name, life)) if is_name(name) && is_name(life) => Ok(Self(Some(id.into()))),
            _ => Err(BadTeamName),
        }
    }
}

impl From<TeamId> for String {
    fn from(team: TeamId) -> Self {
        team.as_str().into()
    }
}

impl fmt::Display for TeamId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}
