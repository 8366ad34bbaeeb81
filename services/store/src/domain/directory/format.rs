//! The directory as stored. An empty value says that the key's record was deleted.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::records::Revision;
use crate::hash::digest;

pub const FORMAT: u32 = 1;
/// Half of NATS's default message limit, which leaves room for the base64 of a read from the leader.
pub const CHUNK_BYTES: usize = 512 << 10;

pub const HOST: &str = "host";
pub const CHUNK: &str = "chunk";
pub const SHARE: &str = "share";
pub const REVOCATION: &str = "revocation";

/// `<kind>.<digest of what identifies it>`.
pub fn key(kind: &str, identity: &[&str]) -> String {
    format!("{kind}.{}", digest(crate::json::to_json(&identity).as_bytes()))
}

/// A host's record. Its revision ranks the host's listings against those of other hosts.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub name: String,
    /// Absent for a deleted host that must still remember what it dropped.
    pub row: Option<Box<RawValue>>,
    /// The digest of the listings as published.
    pub digest: String,
    /// The records that, joined and inflated, are a [`StoredSet`].
    pub chunks: Vec<Revision>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredSet<'a> {
    #[serde(borrow)]
    pub channels: Vec<&'a RawValue>,
    /// Ids that this host dropped while another host's older set listed them, each with the rank that it had here.
    pub dropped: Vec<(String, Revision)>,
}

/// A share's or a revocation's record.
#[derive(Serialize, Deserialize)]
pub struct Entry<T> {
    pub format: u32,
    pub row: T,
}

/// Withdraws tokens.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Revocation {
    /// The token with this id.
    Token { id: String },
    /// Every token of this login that was issued up to this second since 1970.
    Login { login: String, issued_until: u64 },
}

impl Revocation {
    pub(super) fn key(&self) -> String {
        match self {
            Self::Token { id } => key(REVOCATION, &["token", id]),
            // The time is part of the key, so a gateway whose clock is behind cannot shorten an earlier revocation.
            Self::Login { login, issued_until } => key(REVOCATION, &["login", login, &issued_until.to_string()]),
        }
    }
}
