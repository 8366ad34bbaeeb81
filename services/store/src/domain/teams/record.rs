//! A team, its secret and its revocations, as callers see them and as they are stored.

use ring::{digest, hmac, rand::SystemRandom};
use serde::{Deserialize, Serialize};

use crate::{
    StoreError,
    domain::{records::Placement, team::TeamId},
    hash::digest,
    json::to_json,
};

pub const FORMAT: u32 = 1;
pub const TEAM: &str = "team";
pub const REVOCATION: &str = "revocation";

/// A team as its administrator sees it. It holds nothing secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Team {
    pub id: TeamId,
    /// Seconds since 1970, and zero for `default`. A token that was issued earlier is for a former team of this name.
    pub created: u64,
    /// The tailnet whose HMAC under the secret passes like the secret itself.
    pub tailnet: Option<String>,
    pub quotas: Quotas,
}

/// `None` is no limit. The store only keeps them; a gateway enforces them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quotas {
    pub max_hosts: Option<u64>,
    pub max_projects: Option<u64>,
    pub max_sockets: Option<u64>,
}

/// The SHA-256 of a bearer credential. A secret has 256 random bits, so a slow hash would add nothing, and the time
/// that a look-up takes tells nothing of use.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SecretDigest(String);

impl SecretDigest {
    pub fn of(bearer: &[u8]) -> Self {
        Self(hex::encode(digest::digest(&digest::SHA256, bearer)))
    }
}

/// A new secret, and the digests of what its holders present: itself, and its HMAC of the tailnet.
pub fn new_secret(tailnet: Option<&str>) -> Result<(String, Vec<SecretDigest>), StoreError> {
    let bytes = ring::rand::generate::<[u8; 32]>(&SystemRandom::new());
    let secret =
        hex::encode(bytes.map_err(|_| StoreError::Refused("the system gave no random bytes".into()))?.expose());
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let signed = tailnet.map(|tailnet| hex::encode(hmac::sign(&key, tailnet.as_bytes())));
    let digests = [Some(&secret), signed.as_ref()].into_iter().flatten().map(|it| SecretDigest::of(it.as_bytes()));
    let digests = digests.collect();
    Ok((secret, digests))
}

/// The record `team.<name>`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TeamRecord {
    pub team: Team,
    pub secrets: Vec<SecretDigest>,
    /// `None` for `default`, which stays on home.
    pub placement: Option<Placement>,
    /// The version of the shard map under which its listings are being moved.
    pub moving: Option<u64>,
    /// The record stays, so that a creation that arrives late cannot bring the team back.
    pub is_removed: bool,
}

/// Wraps a team's, a share's or a revocation's record.
#[derive(Serialize, Deserialize)]
pub struct Entry<T> {
    pub format: u32,
    pub row: T,
}

/// Withdraws tokens.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Revocation {
    /// The token with this id.
    Token { id: String },
    /// Every token of this login that was issued up to this second since 1970.
    Login { login: String, issued_until: u64 },
}

impl Revocation {
    /// `revocation.<digest>`, and for a team other than the default `revocation.<team>.<digest>`.
    pub(super) fn key(&self, team: &TeamId) -> String {
        let identity = match self {
            Self::Token { id } => to_json(&["token", id]),
            // The time is part of the key, so a gateway whose clock is behind cannot shorten an earlier revocation.
            Self::Login { login, issued_until } => to_json(&["login", login, &issued_until.to_string()]),
        };
        let name = digest(identity.as_bytes());
        if team.is_default() { format!("{REVOCATION}.{name}") } else { format!("{REVOCATION}.{team}.{name}") }
    }
}
