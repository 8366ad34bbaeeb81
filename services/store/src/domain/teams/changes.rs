//! Changing a team: each change is a compare-and-set of its one record.

use std::time::Duration;

use super::{
    Teams,
    record::{Entry, FORMAT, Quotas, Revocation, SecretDigest, TEAM, Team, TeamRecord, new_secret},
};
use crate::{
    Retry, StoreError,
    domain::{
        records::{Freshness, Placement},
        team::{BadTeamName, TeamId},
    },
    hash::random_bits,
    json::to_json,
};

/// Long enough to hide most elections.
const RETRY_FOR: Duration = Duration::from_secs(3);
const MOST_TAILNET_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TeamError {
    #[error(transparent)]
    BadName(#[from] BadTeamName),
    #[error("a tailnet's name is 1 to {MOST_TAILNET_BYTES} bytes")]
    BadTailnet,
    #[error("there is already a team \"{0}\"")]
    Exists(String),
    #[error("there is no team \"{0}\"")]
    Unknown(String),
    #[error("the team \"default\" always exists, and its secret is the gateways' LOBBY_SECRET")]
    Default,
    /// [`StoreError::Refused`] while the deployment is in format 1.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// These calls repeat themselves while the store is away for a moment, so their callers must not. When one returns,
/// this process's look-ups know of the change.
impl Teams {
    /// Returns the team and its secret, which is not stored and cannot be had again.
    pub async fn create(&self, name: &str, tailnet: Option<&str>, quotas: Quotas) -> Result<(Team, String), TeamError> {
        let id = Some(TeamId::fresh(name)?).filter(|id| !id.is_default()).ok_or(TeamError::Default)?;
        let (secret, digests) = new_secret(checked(tailnet)?)?;
        let team = Team { id, created: crate::now().as_secs(), tailnet: tailnet.map(String::from), quotas };
        self.add(&team, &digests).await?;
        Ok((team, secret))
    }

    /// Changes a team's quotas, those of `default` too.
    pub async fn set(&self, name: &str, change: impl Fn(&mut Quotas)) -> Result<Team, TeamError> {
        if TeamId::fresh(name)?.is_default() {
            // It has no record until now, and the deployment may be one that cannot have any.
            self.add(&Team::default(), &[]).await?;
        }
        let edit = |stored: Option<&TeamRecord>| {
            let mut record = live(name, stored)?;
            change(&mut record.team.quotas);
            Ok(record)
        };
        Ok(self.update(name, edit).await?.team)
    }

    /// Replaces a team's secret; the former one stops working. Only the secret's holder can make a tailnet's HMAC, so
    /// this is also how the tailnet changes: `None` keeps it, and `Some(None)` removes it.
    pub async fn rotate(&self, name: &str, tailnet: Option<Option<&str>>) -> Result<(Team, String), TeamError> {
        if TeamId::fresh(name)?.is_default() {
            return Err(TeamError::Default);
        }
        let present = self.update(name, |stored| live(name, stored)).await?.team.tailnet;
        let tailnet = checked(tailnet.unwrap_or(present.as_deref()))?;
        let (secret, digests) = new_secret(tailnet)?;
        let edit = |stored: Option<&TeamRecord>| {
            let mut record = live(name, stored)?;
            (record.team.tailnet, record.secrets) = (tailnet.map(String::from), digests.clone());
            Ok(record)
        };
        Ok((self.update(name, edit).await?.team, secret))
    }

    /// Ends the team's credentials, and returns its id, also if it was removed before.
    pub(crate) async fn remove(&self, name: &str) -> Result<TeamId, TeamError> {
        if TeamId::fresh(name)?.is_default() {
            return Err(TeamError::Default);
        }
        let edit = |stored: Option<&TeamRecord>| {
            let record = stored.ok_or_else(|| TeamError::Unknown(name.into()))?;
            Ok(TeamRecord { secrets: Vec::new(), is_removed: true, ..record.clone() })
        };
        Ok(self.update(name, edit).await?.team.id)
    }

    /// Stores a team from an export. Its revocations go first, or their tokens would pass for a moment.
    pub(crate) async fn restore(
        &self,
        team: &Team,
        secrets: &[SecretDigest],
        revocations: &[Revocation],
    ) -> Result<(), StoreError> {
        if !revocations.is_empty() {
            self.records.site_for(&team.id).await?;
        }
        for revocation in revocations {
            self.revoke(&team.id, revocation).await?;
        }
        Ok(self.add(team, secrets).await?)
    }

    /// Stores a team, unless that very one is there.
    async fn add(&self, team: &Team, secrets: &[SecretDigest]) -> Result<(), TeamError> {
        let name = team.id.name();
        let site = Retry::within(RETRY_FOR).run(|| self.records.site_for(&team.id)).await?;
        let edit = |stored: Option<&TeamRecord>| match stored {
            Some(record) if !record.is_removed && record.team.id == team.id => Ok(record.clone()),
            Some(record) if !record.is_removed => Err(TeamError::Exists(name.into())),
            _ => {
                // An import may bring back a removed team, whose former generations are still being erased.
                let generation = stored.and_then(|it| it.placement.as_ref()).map_or(0, |it| it.generation + 1);
                let placement = Placement { site: site.clone(), generation, nonce: random_bits() as u32 };
                let placement = Some(placement).filter(|_| !team.id.is_default());
                Ok(TeamRecord { team: team.clone(), secrets: secrets.into(), placement, ..TeamRecord::default() })
            }
        };
        self.update(name, edit).await.map(drop)
    }

    /// Replaces the team's record by what `edit` makes of it, and returns that. An edit may see its own result.
    pub(crate) async fn update(
        &self,
        name: &str,
        edit: impl Fn(Option<&TeamRecord>) -> Result<TeamRecord, TeamError>,
    ) -> Result<TeamRecord, TeamError> {
        let (mut retry, follower) = (Retry::within(RETRY_FOR), &self.registry.follower);
        loop {
            let view = retry.run(|| self.read(&self.registry, Freshness::Proven)).await?;
            let (expected, stored) = view.state.records.get(name).map_or((0, None), |(at, it)| (*at, Some(it)));
            let row = edit(stored)?;
            if stored == Some(&row) {
                return Ok(row);
            }
            let entry = to_json(&Entry { format: FORMAT, row: &row });
            let conflict = || StoreError::Unavailable(format!("the team \"{name}\" keeps changing"));
            let swapped = follower.put(&view.position.epoch, &format!("{TEAM}.{name}"), entry, Some(expected)).await;
            match swapped.and_then(|revision| revision.ok_or_else(conflict)) {
                Ok(_) => {
                    follower.announce().await;
                    // The change is made, and an error now would lose a secret that is shown only once.
                    let _ = self.read(&self.registry, Freshness::Proven).await;
                    return Ok(row);
                }
                Err(error) => retry.pause_after(error).await?,
            }
        }
    }
}

fn live(name: &str, stored: Option<&TeamRecord>) -> Result<TeamRecord, TeamError> {
    stored.filter(|record| !record.is_removed).cloned().ok_or_else(|| TeamError::Unknown(name.into()))
}

fn checked(tailnet: Option<&str>) -> Result<Option<&str>, TeamError> {
    let is_good = tailnet.is_none_or(|tailnet| (1..=MOST_TAILNET_BYTES).contains(&tailnet.len()));
    if is_good { Ok(tailnet) } else { Err(TeamError::BadTailnet) }
}

impl From<TeamError> for StoreError {
    fn from(error: TeamError) -> Self {
        if let TeamError::Store(error) = error { error } else { Self::Refused(error.to_string()) }
    }
}
