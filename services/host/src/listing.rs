use std::{collections::BTreeMap, fmt, ops::Deref, str::FromStr, sync::Arc};

use lobby_protocol::{
    ProjectId,
    directory::HostName,
    json::{BadJson, Object, quote},
};
use serde::{Deserialize, Serialize};

use crate::{Record, record::same_value};

/// Listings by id.
pub(crate) type Listings = Arc<BTreeMap<Arc<str>, Listing>>;

/// A JSON object with a string `id`, which describes a channel. Clones are cheap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing(Arc<Parts>);

#[derive(Debug, PartialEq, Eq)]
struct Parts {
    id: Arc<str>,
    host: Option<Box<str>>,
    project: Option<ProjectId>,
    record: Record,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BadListing {
    #[error("a listing {0}")]
    Json(BadJson),
    #[error("a listing needs an \"id\" that is a string")]
    NoId,
}

impl Listing {
    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn host(&self) -> Option<&str> {
        self.0.host.as_deref()
    }

    /// The project whose lobby carries its events. Without one, teammates see its changes at their next read.
    pub fn project(&self) -> Option<&ProjectId> {
        self.0.project.as_ref()
    }

    /// The listing with this `host`, unless it names one.
    pub fn or_host(self, host: &HostName) -> Self {
        let unnamed = self.object().filter(|_| self.host().is_none_or(str::is_empty));
        let named = unnamed.and_then(|object| object.rewritten(&[("host", Some(&quote(host.as_str())))]).parse().ok());
        named.unwrap_or(self)
    }

    pub(crate) fn keyed(self) -> (Arc<str>, Self) {
        (self.0.id.clone(), self)
    }
}

impl Deref for Listing {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.0.record
    }
}

impl FromStr for Listing {
    type Err = BadListing;

    fn from_str(json: &str) -> Result<Self, BadListing> {
        let object = Object::parse_at_any_depth(json).map_err(BadListing::Json)?;
        Ok(Self(Arc::new(Parts {
            id: object.identity("id").ok_or(BadListing::NoId)?.into(),
            host: object.text("host").map(Into::into),
            // A lobby that some hosts can never open would keep them polling.
            project: ProjectId::of_listing(&object).filter(|project| project.usual_path().is_some()),
            record: Record::compact(json),
        })))
    }
}

/// What happened to a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    Created,
    Archived,
    Resumed,
    Moved,
    Renamed,
    Summarized,
    Ran,
    Deleted,
    /// It was there at the first read. No event has this kind.
    Listed,
    /// A read found that something else changed, such as its activity. No event has this kind.
    Updated,
}

impl Kind {
    /// The event that takes a teammate from `old` to `new`, if that is worth one.
    pub(crate) fn between(old: Option<&Listing>, new: Option<&Listing>) -> Option<Self> {
        let (old, new) = match (old, new) {
            _ if old == new => return None,
            (Some(old), Some(new)) => (old, new),
            (None, _) => return Some(Self::Created),
            (_, None) => return Some(Self::Deleted),
        };
        let is_archived = |listing: &Listing| listing.text("state").is_some_and(|state| state == "archived");
        if old.project() != new.project() {
            return Some(Self::Moved);
        }
        if is_archived(old) != is_archived(new) {
            return Some(if is_archived(new) { Self::Archived } else { Self::Resumed });
        }
        let members = [
            ("hosted", Self::Moved),
            ("host", Self::Moved),
            ("name", Self::Renamed),
            ("summary", Self::Summarized),
            ("ran", Self::Ran),
        ];
        members.into_iter().find(|(name, _)| !same_value(old.get(name), new.get(name))).map(|(_, kind)| kind)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}
