//! A process's copy of the teams and their revocations.

use std::sync::Arc;

use rpds::{RedBlackTreeMapSync as Map, RedBlackTreeSetSync as Set};

use super::record::{Entry, FORMAT, REVOCATION, Revocation, SecretDigest, TEAM, Team, TeamRecord};
use crate::{
    StoreError,
    domain::{
        records::{Fold, Record, Revision},
        team::TeamId,
    },
    json::parse_versioned,
};

/// A clone shares its memory, and so costs nothing.
#[derive(Clone, Default)]
pub struct Registry {
    /// By name, with those that were removed.
    pub records: Map<String, (Revision, TeamRecord)>,
    by_secret: Map<SecretDigest, Arc<Team>>,
    /// A revocation that was once known is never forgotten, or losing the store would bring its token back.
    revoked: Set<(TeamId, Revocation)>,
    /// Those of them that the store has lost, as by a wipe or a restore.
    pub lost: Set<(TeamId, Revocation)>,
}

impl Registry {
    pub fn live(&self, name: &str) -> Option<&TeamRecord> {
        self.records.get(name).map(|(_, record)| record).filter(|record| !record.is_removed)
    }

    pub fn by_secret(&self, digest: &SecretDigest) -> Option<Arc<Team>> {
        self.by_secret.get(digest).cloned()
    }

    pub fn is_revoked(&self, team: &TeamId, id: &str, login: &str, issued: u64) -> bool {
        let until = |issued_until| (team.clone(), Revocation::Login { login: login.into(), issued_until });
        self.revoked.contains(&(team.clone(), Revocation::Token { id: id.into() }))
            || self.revoked.range(until(issued)..=until(u64::MAX)).next().is_some()
    }

    pub fn revocations<'a>(&'a self, team: &'a TeamId) -> impl Iterator<Item = &'a Revocation> {
        let from_first = self.revoked.range((team.clone(), Revocation::Token { id: String::new() })..);
        from_first.take_while(move |(of, _)| of == team).map(|(_, revocation)| revocation)
    }

    fn put_team(&mut self, revision: Revision, record: TeamRecord) {
        let name = record.team.id.name().to_owned();
        for digest in self.records.get(&name).iter().flat_map(|(_, former)| &former.secrets) {
            self.by_secret.remove_mut(digest);
        }
        let team = Arc::new(record.team.clone());
        record.secrets.iter().for_each(|digest| self.by_secret.insert_mut(digest.clone(), team.clone()));
        self.records.insert_mut(name, (revision, record));
    }
}

impl Fold for Registry {
    type State = Self;

    fn restart(&mut self) {
        *self = Self { revoked: self.revoked.clone(), lost: self.revoked.clone(), ..Self::default() };
    }

    fn apply(&mut self, Record { key, revision, value }: Record) -> Result<(), StoreError> {
        let (team, is_revocation) = match key.split('.').collect::<Vec<_>>()[..] {
            [TEAM, _] => (TeamId::default(), false),
            [REVOCATION, _] => (TeamId::default(), true),
            [REVOCATION, team, _] => {
                (team.to_owned().try_into().map_err(|error| StoreError::damaged("a revocation", error))?, true)
            }
            // A later release may add kinds that this one has no use for.
            _ => return Ok(()),
        };
        if is_revocation {
            let Entry { row, .. } = parse_versioned("a revocation", FORMAT, &value)?;
            let revoked = (team, row);
            self.lost.remove_mut(&revoked);
            self.revoked.insert_mut(revoked);
        } else {
            let Entry { row, .. } = parse_versioned("a team", FORMAT, &value)?;
            self.put_team(revision, row);
        }
        Ok(())
    }

    fn settle(&mut self) -> Self {
        self.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::to_json;

    #[test]
    fn a_look_up_agrees_with_a_scan_and_outlives_the_store() {
        let mut rng = fastrand::Rng::with_seed(1);
        let teams = ["default", "a", "b"].map(|name| TeamId::fresh(name).unwrap());
        let (mut registry, mut all) = (Registry::default(), Vec::new());
        for revision in 1..200 {
            let (team, name) = (rng.choice(&teams).unwrap(), "n".repeat(rng.usize(..40)));
            let row = match rng.bool() {
                true => Revocation::Token { id: name },
                false => Revocation::Login { login: name, issued_until: rng.u64(..9) },
            };
            let value = to_json(&Entry { format: FORMAT, row: &row }).into();
            registry.apply(Record { key: row.key(team), revision, value }).unwrap();
            all.push((team, row));
            if rng.u8(..20) == 0 {
                registry.restart();
                assert_eq!(registry.lost, registry.revoked);
            }

            let (team, issued) = (rng.choice(&teams).unwrap(), rng.u64(..9));
            let (token, person) = ("n".repeat(rng.usize(..40)), "n".repeat(rng.usize(..40)));
            let scanned = all.iter().filter(|(of, _)| *of == team).any(|(_, revocation)| match revocation {
                Revocation::Token { id } => *id == token,
                Revocation::Login { login, issued_until } => *login == person && issued <= *issued_until,
            });
            assert_eq!(registry.is_revoked(team, &token, &person, issued), scanned);
        }
    }
}
