//! The limits that an administrator sets for a team.

use lobby_store::{Quotas, directory::Proposal};

use crate::{GatewayState, credentials::Grant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OverQuota {
    #[error("the team has reached its limit of {0} hosts (--max-hosts); remove one, or ask for more")]
    Hosts(u64),
    #[error("the team has reached its limit of {0} projects (--max-projects); leave one, or ask for more")]
    Projects(u64),
    #[error("the team has reached its limit of {0} sockets on one gateway (--max-sockets); close one, or ask for more")]
    Sockets(u64),
}

impl OverQuota {
    /// A team that is over a lowered quota keeps what it has, and only cannot grow.
    pub fn check(quota: Option<u64>, (now, then): (usize, usize), refusal: fn(u64) -> Self) -> Result<(), Self> {
        quota.filter(|quota| then > now && then as u64 > *quota).map(refusal).map_or(Ok(()), Err)
    }
}

pub fn of(gateway: &GatewayState, grant: &Grant) -> Quotas {
    gateway.store.teams().get(grant.team()).map(|team| team.quotas).unwrap_or_default()
}

pub fn check_publication(quotas: Quotas, proposal: &Proposal<'_>) -> Result<(), OverQuota> {
    OverQuota::check(quotas.max_hosts, proposal.hosts(), OverQuota::Hosts)?;
    quotas.max_projects.map_or(Ok(()), |quota| OverQuota::check(Some(quota), proposal.projects(), OverQuota::Projects))
}
