//! Who is asking: the team by its shared secret, one person by a token, or an administrator.

mod scope;
mod token;

use std::{sync::Arc, time::Duration};

use lobby_protocol::close::Close;
use lobby_store::Store;
use ring::{digest, hmac};
use subtle::{Choice, ConstantTimeEq};

pub use self::token::{Claims, TokenError, TokenKey};
pub(crate) use self::{scope::Forbidden, token::MOST_NAME_BYTES};

/// Everything that a gateway accepts as a bearer credential.
#[derive(Default)]
#[non_exhaustive]
pub struct Credentials {
    /// The shared secret, and the previous one during a rotation. Empty when it is switched off.
    pub secrets: Vec<String>,
    /// With a tailnet, a secret's HMAC of it passes too, which is what Ace hosts send.
    pub tailnet: Option<String>,
    pub token_key: Option<TokenKey>,
    pub admin_secret: Option<String>,
}

#[derive(Clone)]
pub(crate) enum Grant {
    Team,
    Token(Arc<Claims>),
    Admin,
}

impl Credentials {
    pub(crate) fn identify(&self, bearer: &[u8]) -> Result<Grant, TokenError> {
        // Digests are of one length, so that not even a secret's length shows in the time taken.
        let presented = digest::digest(&digest::SHA256, bearer);
        let is = |known: &str| digest::digest(&digest::SHA256, known.as_bytes()).as_ref().ct_eq(presented.as_ref());
        let mut is_team = Choice::from(0);
        for secret in &self.secrets {
            is_team |= is(secret);
            if let Some(tailnet) = &self.tailnet {
                let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
                is_team |= is(&hex::encode(hmac::sign(&key, tailnet.as_bytes())));
            }
        }
        if self.admin_secret.as_deref().is_some_and(|secret| is(secret).into()) {
            return Ok(Grant::Admin);
        }
        if is_team.into() {
            return Ok(Grant::Team);
        }
        Ok(Grant::Token(Arc::new(self.token_key.as_ref().ok_or(TokenError::Unknown)?.verify(bearer)?)))
    }

    /// The team's secret will do only while there are no tokens and no credential for administration.
    pub(crate) fn permit_administration(&self, grant: &Grant) -> Result<(), Forbidden> {
        match (grant, &self.admin_secret, &self.token_key) {
            (Grant::Admin, ..) | (Grant::Team, None, None) => Ok(()),
            (_, Some(_), _) => Err(Forbidden::NotAdministrator),
            _ => Err(Forbidden::NoAdministrator),
        }
    }
}

impl Grant {
    pub fn claims(&self) -> Option<&Claims> {
        if let Self::Token(claims) = self { Some(claims) } else { None }
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.claims().map(Claims::time_left)
    }

    pub fn check_revocation(&self, store: &Store) -> Result<(), Close> {
        let Some(claims) = self.claims() else { return Ok(()) };
        let revocations = store.directory().revocations().borrow().clone();
        if revocations.is_some_and(|revocations| claims.is_revoked(&revocations)) {
            Err(Close::Revoked)
        } else {
            Ok(())
        }
    }
}
