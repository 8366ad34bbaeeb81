use std::{fmt, sync::Arc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode_byte, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::{json::Object, text::printable};

const MOST_CHARS: usize = 1024;

/// What JavaScript's `encodeURIComponent` escapes, so that a balancer hashes every host's path alike.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'!')
    .remove(b'~')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');

/// The name of a project's lobby: any non-empty text, compared exactly. `Display` escapes control characters.
///
/// [`ProjectId::new`] and `parse` are for input, and take only ids that a gateway does. `TryFrom<String>` and serde are
/// for what is stored, and take any 1,024 characters: an import may have stored an id that no path can hold.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ProjectId(Arc<str>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadProjectId {
    #[error("a project id cannot be empty")]
    Empty,
    #[error("a project id holds at most {MOST_CHARS} characters, percent-encoded")]
    TooLong,
    #[error("the project id has a % that two hex digits do not follow")]
    BadEscape,
    #[error("the project id is not UTF-8")]
    NotUtf8,
}

impl ProjectId {
    /// Refuses an id that a gateway would refuse in every spelling.
    pub fn new(id: &str) -> Result<Self, BadProjectId> {
        let project = Self::stored(id)?;
        if project.shortest_path().chars().count() > MOST_CHARS { Err(BadProjectId::TooLong) } else { Ok(project) }
    }

    fn stored(id: &str) -> Result<Self, BadProjectId> {
        match id.chars().count() {
            0 => Err(BadProjectId::Empty),
            1..=MOST_CHARS => Ok(Self(id.into())),
            _ => Err(BadProjectId::TooLong),
        }
    }

    /// Decodes what follows `/lobbies/` in a path.
    pub fn from_path(encoded: &str) -> Result<Self, BadProjectId> {
        if encoded.chars().count() > MOST_CHARS {
            return Err(BadProjectId::TooLong);
        }
        let starts_with_hex_pair = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        if !encoded.split('%').skip(1).all(starts_with_hex_pair) {
            return Err(BadProjectId::BadEscape);
        }
        Self::new(&percent_decode_str(encoded).decode_utf8().map_err(|_| BadProjectId::NotUtf8)?)
    }

    /// `github:` and the listing's `repo` in lower case; without one, its `host` and `root` (else `project`) as a
    /// JSON array. `None` when the listing has none of these, or the id would have over 1,024 characters.
    /// Listings are stored, and tokens judge them by this id, so it need not fit in a path.
    pub fn of_listing(listing: &Object<'_>) -> Option<Self> {
        let filled = |name| listing.text(name).filter(|text| !text.is_empty());
        let id = match filled("repo") {
            Some(repo) => format!("github:{}", repo.to_lowercase()),
            None => serde_json::to_string(&[filled("host")?, filled("root").or_else(|| filled("project"))?]).ok()?,
        };
        Self::stored(&id).ok()
    }

    /// The id as it goes after `/lobbies/`: in its usual spelling if that fits, and otherwise in its shortest.
    pub fn to_path(&self) -> String {
        self.usual_path().unwrap_or_else(|| self.shortest_path())
    }

    /// The spelling that every client and proxy can send. `None` when it is over the limit.
    pub fn usual_path(&self) -> Option<String> {
        Some(utf8_percent_encode(&self.0, ESCAPED).to_string()).filter(|path| path.len() <= MOST_CHARS)
    }

    /// Escapes only what a gateway's HTTP parser and router do not take as it is.
    fn shortest_path(&self) -> String {
        let mut path = String::with_capacity(self.0.len());
        for character in self.0.chars() {
            match character {
                '\0'..=' ' | '\x7f' | '#' | '%' | '/' | '<' | '>' | '?' | '`' => {
                    path.push_str(percent_encode_byte(character as u8))
                }
                _ => path.push(character),
            }
        }
        path
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ProjectId {
    type Error = BadProjectId;

    fn try_from(id: String) -> Result<Self, BadProjectId> {
        Self::stored(&id)
    }
}

impl std::str::FromStr for ProjectId {
    type Err = BadProjectId;

    fn from_str(id: &str) -> Result<Self, BadProjectId> {
        Self::new(id)
    }
}

impl fmt::Display for ProjectId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&printable(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_survive_the_path() {
        for id in ["github:owner/name", r#"["laptop","/Users/zoë/my project"]"#, "a+b %2F"] {
            let project = ProjectId::new(id).unwrap();
            assert_eq!(ProjectId::from_path(&project.to_path()), Ok(project));
        }
        assert_eq!(ProjectId::from_path("a+b%2fc").unwrap().as_str(), "a+b/c");
    }

    #[test]
    fn malformed_paths_name_their_fault() {
        assert_eq!(ProjectId::from_path(""), Err(BadProjectId::Empty));
        assert_eq!(ProjectId::from_path("%ff"), Err(BadProjectId::NotUtf8));
        for path in ["%zz", "a%", "%4", "%%41"] {
            assert_eq!(ProjectId::from_path(path), Err(BadProjectId::BadEscape), "{path}");
        }
        assert!(ProjectId::from_path(&"a".repeat(1024)).is_ok());
        assert_eq!(ProjectId::from_path(&"%41".repeat(342)), Err(BadProjectId::TooLong));
    }

    #[test]
    fn a_listing_belongs_to_its_repo_or_else_its_folder() {
        let project = |listing| ProjectId::of_listing(&Object::parse(listing, 8).unwrap()).map(|id| id.0.to_string());
        assert_eq!(project(r#"{"repo":"Acme/App","host":"h","root":"/r"}"#).unwrap(), "github:acme/app");
        assert_eq!(project(r#"{"host":"h","root":"/zoë","project":"/p"}"#).unwrap(), r#"["h","/zoë"]"#);
        assert_eq!(project(r#"{"host":"h","repo":null,"project":"/p"}"#).unwrap(), r#"["h","/p"]"#);
        assert_eq!(project(r#"{"host":"h"}"#), None);
    }
}
