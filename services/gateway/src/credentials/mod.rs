//! Who is asking: a team by its secret, one person by a token, or an administrator.

mod authenticate;
mod grant;
mod scope;
mod token;

use ring::{digest, hmac};
use subtle::{Choice, ConstantTimeEq};

pub use self::token::{Claims, TokenError, TokenKey};
pub(crate) use self::{
    authenticate::{authenticate, unauthorized},
    grant::{Grant, Grants, Proof},
    scope::Forbidden,
    token::MOST_NAME_BYTES,
};

/// The bearer credentials that a gateway's settings give it. Other teams' secrets are in the store.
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

impl Credentials {
    pub(crate) fn identify(&self, bearer: &[u8]) -> Result<Proof, TokenError> {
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
            return Ok(Proof::Admin);
        }
        if is_team.into() {
            return Ok(Proof::SharedSecret);
        }
        Ok(Proof::Token(self.token_key.as_ref().ok_or(TokenError::Unknown)?.verify(bearer)?))
    }

    /// For the default team. Its secret will do only while there are no tokens and no credential for administration.
    pub(crate) fn permit_administration(&self, grant: &Grant) -> Result<(), Forbidden> {
        match (&grant.proof, &self.admin_secret, &self.token_key) {
            (Proof::Admin, ..) | (Proof::SharedSecret, None, None) => Ok(()),
            (Proof::TeamSecret, ..) | (_, Some(_), _) => Err(Forbidden::NotAdministrator),
            _ => Err(Forbidden::NoAdministrator),
        }
    }

    /// No team's secret will do for what concerns other teams.
    pub(crate) fn permit_other_teams(&self, grant: &Grant) -> Result<(), Forbidden> {
        match (grant.is_admin(), &self.admin_secret) {
            (true, _) => Ok(()),
            (false, Some(_)) => Err(Forbidden::NotAdministrator),
            (false, None) => Err(Forbidden::NoAdministratorForTeams),
        }
    }
}
