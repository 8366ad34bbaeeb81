//! The directory as stored. An empty value says that the key's record was deleted.
//!
//! The first release ignores the kinds and the fields that came later, and leaves them out of what it writes.

use std::sync::Arc;

use lobby_protocol::ProjectId;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{domain::records::Revision, hash::digest};

pub const FORMAT: u32 = 1;
/// Half of the 512 KB message limit that managed NATS accounts often have, which leaves room for the base64 of a read from the leader.
pub const CHUNK_BYTES: usize = 256 << 10;

pub const HOST: &str = "host";
pub const CHUNK: &str = "chunk";
pub const SHARE: &str = "share";
/// Names the share whose key has the same digest, which the mark of its deletion cannot.
pub const UNSHARE: &str = "unshare";
/// Says that the team is moving away. Nothing that is written after it counts.
pub const SEAL: &str = "seal";

/// Stands for the revision of the write itself, which its writer cannot know. The next writer puts in the number.
pub const THIS_WRITE: Revision = 0;

/// `<kind>.<digest of what identifies it>`.
pub fn key(kind: &str, identity: &[&str]) -> String {
    format!("{kind}.{}", digest(crate::json::to_json(&identity).as_bytes()))
}

/// A host's record.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub name: String,
    /// Absent for a deleted host that must still remember what it had.
    pub row: Option<Box<RawValue>>,
    /// The digest of the listings as published.
    pub digest: String,
    /// The records that, joined and inflated, are a [`StoredSet`].
    pub chunks: Vec<Revision>,
    #[serde(default)]
    pub history: History,
}

/// When a host last changed, which lets any gateway answer any cursor.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct History {
    /// The latest publication, which ranks the host's listings against those of other hosts.
    #[serde(default)]
    pub rank: Revision,
    /// The write that changed more of the row than `seen` and `as_of`.
    pub row: Revision,
    /// The write that brought the set. This is what [`THIS_WRITE`] means inside the set.
    pub set: Revision,
    /// What changed up to this write is not known any more.
    pub horizon: Option<Revision>,
}

impl Default for History {
    /// That of a writer that kept none.
    fn default() -> Self {
        Self { rank: THIS_WRITE, row: THIS_WRITE, set: THIS_WRITE, horizon: Some(THIS_WRITE) }
    }
}

pub fn resolve(stamp: Revision, this_write: Revision) -> Revision {
    if stamp == THIS_WRITE { this_write } else { stamp }
}

#[derive(Deserialize)]
pub struct StoredSet<'a> {
    #[serde(borrow)]
    pub channels: Vec<&'a RawValue>,
    pub dropped: Vec<(Arc<str>, Revision)>,
    #[serde(default)]
    pub changed: Vec<Revision>,
    #[serde(default)]
    pub gone: Vec<Gone>,
}

/// What is stored with a set beside its listings.
#[derive(Debug, Default, Serialize)]
pub struct Notes {
    /// Ids that this host dropped while another host's older set listed them, each with the rank that it had here.
    pub dropped: Vec<(Arc<str>, Revision)>,
    /// For each listing, the write that last changed it.
    pub changed: Vec<Revision>,
    pub gone: Vec<Gone>,
}

/// A listing that left the host, or left a project.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gone {
    pub id: Arc<str>,
    pub project: Option<ProjectId>,
    pub revision: Revision,
    /// Seconds since 1970.
    pub time: u64,
}
