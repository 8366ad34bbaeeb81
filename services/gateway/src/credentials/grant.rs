//! What an accepted credential stands for, and how those who hold it open learn that it has ended.

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use lobby_store::{SecretDigest, TeamId, Teams};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use super::{Claims, TokenError};
use crate::budget::{Holder, TeamTurns, Turns};

pub enum Proof {
    /// The default team's, which is a setting of the gateway.
    SharedSecret,
    TeamSecret,
    Token(Claims),
    Admin,
}

/// Shared by all requests and sockets that presented one credential.
#[derive(Clone)]
pub struct Grant(Arc<Granted>);

pub struct Granted {
    pub proof: Proof,
    pub holder: Holder,
    pub turns: Arc<TeamTurns>,
    digest: SecretDigest,
    is_withdrawn: AtomicBool,
    withdrawal: Notify,
}

impl Deref for Grant {
    type Target = Granted;

    fn deref(&self) -> &Granted {
        &self.0
    }
}

impl Granted {
    pub fn team(&self) -> &TeamId {
        &self.holder.team
    }

    pub fn claims(&self) -> Option<&Claims> {
        if let Proof::Token(claims) = &self.proof { Some(claims) } else { None }
    }

    pub fn is_admin(&self) -> bool {
        matches!(self.proof, Proof::Admin)
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.claims().map(Claims::time_left)
    }

    /// Whether it has been found revoked, rotated, or removed with its team.
    pub fn is_withdrawn(&self) -> bool {
        self.is_withdrawn.load(Ordering::SeqCst)
    }

    /// Waits until it is withdrawn or has expired.
    pub async fn ended(&self) -> TokenError {
        let withdrawal = self.withdrawal.notified();
        if !self.is_withdrawn() && timeout(self.time_left().unwrap_or(Duration::MAX), withdrawal).await.is_err() {
            return TokenError::Expired;
        }
        self.withdrawal_cause()
    }

    fn withdrawal_cause(&self) -> TokenError {
        if self.claims().is_some() { TokenError::Revoked } else { TokenError::Unknown }
    }

    fn stands(&self, teams: &Teams) -> bool {
        match &self.proof {
            Proof::SharedSecret | Proof::Admin => true,
            Proof::TeamSecret => teams.by_secret(&self.digest).is_some(),
            Proof::Token(claims) => {
                let is_revoked = |login| teams.is_revoked(self.team(), &claims.id, login, claims.issued);
                teams.get(self.team()).is_some() && !claims.logins().any(is_revoked)
            }
        }
    }
}

/// The credentials that are in use on this gateway.
#[derive(Default)]
pub struct Grants {
    in_use: Mutex<HashMap<SecretDigest, Weak<Granted>>>,
    turns: Turns,
}

impl Grants {
    /// It is listed before it is judged, so that no change falls between that and the next [`Grants::review`].
    pub(super) fn admit(
        &self,
        digest: SecretDigest,
        team: TeamId,
        proof: Proof,
        teams: &Teams,
    ) -> Result<Grant, TokenError> {
        let mut in_use = self.in_use.lock();
        let known = in_use.get(&digest).and_then(Weak::upgrade).filter(|it| *it.team() == team && !it.is_withdrawn());
        let granted = known.unwrap_or_else(|| {
            if in_use.len() == in_use.capacity() {
                in_use.retain(|_, granted| granted.strong_count() > 0);
                let kept = in_use.len();
                in_use.reserve(kept + 1);
            }
            let login = if let Proof::Token(claims) = &proof { Some(claims.login.as_str().into()) } else { None };
            let (turns, holder, (is_withdrawn, withdrawal)) =
                (self.turns.of(&team), Holder { team, login }, Default::default());
            let granted = Arc::new(Granted { proof, holder, turns, digest: digest.clone(), is_withdrawn, withdrawal });
            in_use.insert(digest, Arc::downgrade(&granted));
            granted
        });
        drop(in_use);
        if granted.stands(teams) { Ok(Grant(granted)) } else { Err(granted.withdrawal_cause()) }
    }

    pub fn in_use(&self) -> Vec<Grant> {
        self.in_use.lock().values().filter_map(Weak::upgrade).map(Grant).collect()
    }

    /// Withdraws those that no longer stand, with a look-up for each credential. Returns whether there were any.
    pub fn review(&self, teams: &Teams) -> bool {
        let ended: Vec<_> = self.in_use().into_iter().filter(|it| !it.is_withdrawn() && !it.stands(teams)).collect();
        for grant in &ended {
            grant.is_withdrawn.store(true, Ordering::SeqCst);
            grant.withdrawal.notify_waiters();
        }
        !ended.is_empty()
    }
}
