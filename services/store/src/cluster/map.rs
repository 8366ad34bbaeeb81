use lobby_protocol::{ProjectId, Seq};
use serde::{Deserialize, Serialize};

use super::Ring;
use crate::{domain::lobby::LobbyId, hash::random_bits};

/// Which shard is home and which are in the ring. It holds no credential, and every shard keeps a copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShardMap {
    /// Tells this deployment's shards from another's.
    pub deployment: String,
    /// Rises with every change. The highest wins.
    pub version: u64,
    /// The shard that holds the directory, and on which the map is changed.
    pub home: String,
    pub ring: Ring,
    /// The ring that logs are being moved away from.
    pub previous: Option<Ring>,
    /// Shards that were given up, oldest first.
    pub(crate) losses: Vec<Loss>,
    /// `None` while the deployment is in format 1, which the first release's gateways can serve too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) upgrade: Option<Upgrade>,
}

/// When a deployment took format 2.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Upgrade {
    /// A shard whose copy of the map has this version is closed to gateways of format 1.
    pub version: u64,
    /// The shards that may still have logs of format 1.
    pub shards: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Loss {
    pub shard: String,
    /// The rings under which it may have held logs.
    pub rings: Vec<Ring>,
}

/// Where a project's log belongs, and where it may still be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route<'a> {
    pub owner: &'a str,
    pub former: Option<&'a str>,
}

impl ShardMap {
    pub(crate) fn first(home: &str, ring: Ring) -> Self {
        let deployment = format!("{:016x}", random_bits());
        Self { deployment, version: 1, home: home.into(), ring, previous: None, losses: Vec::new(), upgrade: None }
    }

    pub(crate) fn route(&self, lobby: impl Into<LobbyId>) -> Option<Route<'_>> {
        let lobby = &lobby.into();
        let owner = self.ring.owner(lobby)?;
        let former = self.previous.as_ref().and_then(|previous| previous.owner(lobby));
        // A former owner that was given up has left both rings, so it is never named here.
        Some(Route { owner, former: former.filter(|former| *former != owner) })
    }

    /// The format of what the shards hold. In format 1 logs cannot sleep or move, and there is only the default team.
    pub fn format(&self) -> u32 {
        if self.upgrade.is_some() { 2 } else { 1 }
    }

    /// Home and the shards of both rings.
    pub(crate) fn shards(&self) -> impl Iterator<Item = &str> {
        let members = self.ring.shards.iter().chain(self.previous.iter().flat_map(|previous| &previous.shards));
        let names: std::collections::BTreeSet<&str> =
            members.map(|member| member.name.as_str()).chain([&*self.home]).collect();
        names.into_iter()
    }

    /// The seq after which a new log of `project` starts. Past a loss it is above every seq used before, so that
    /// even a host that sends no epoch resyncs.
    pub(crate) fn floor(&self, project: &ProjectId) -> Seq {
        let was_there = |loss: &Loss| loss.rings.iter().any(|ring| ring.owner(project) == Some(&loss.shard));
        self.losses.iter().rposition(was_there).map_or(0, |index| (index as u64 + 1) << 32)
    }

    /// The next version, in which logs start moving to `ring`.
    pub(crate) fn moving_to(&self, ring: Ring) -> Self {
        Self { version: self.version + 1, previous: Some(self.ring.clone()), ring, ..self.clone() }
    }

    /// The next version, in which every log has arrived.
    pub(crate) fn settled(&self) -> Self {
        Self { version: self.version + 1, previous: None, ..self.clone() }
    }

    /// The next version, without `shard` and whatever it held. A pin that it leaves without a shard goes too.
    pub(crate) fn giving_up(&self, shard: &str) -> Self {
        let survivors = |ring: &Ring| {
            let mut ring = ring.without(shard);
            let regions: Vec<_> = ring.shards.iter().map(|member| member.region.clone()).collect();
            ring.pins.retain(|pin| regions.contains(&pin.region));
            ring
        };
        let rings = std::iter::once(&self.ring).chain(&self.previous).cloned().collect();
        let mut next = self.clone();
        next.version += 1;
        next.losses.push(Loss { shard: shard.into(), rings });
        next.ring = survivors(&self.ring);
        next.previous = self.previous.as_ref().map(survivors);
        if next.ring.shards.is_empty() {
            next.ring = next.previous.clone().unwrap_or_default();
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Member, *};

    #[test]
    fn only_the_projects_of_a_lost_shard_start_higher_and_each_loss_higher_still() {
        let members = ["a", "b", "c"].map(|name| Member { name: name.into(), region: String::new(), weight: 1 });
        let whole = ShardMap::first("a", Ring::new(members.into(), Vec::new()));
        let (once, twice) = (whole.giving_up("c"), whole.giving_up("c").giving_up("b"));
        for project in (0..200).map(|n| ProjectId::new(&n.to_string()).unwrap()) {
            let first_floor = if whole.ring.owner(&project) == Some("c") { 1 << 32 } else { 0 };
            assert_eq!(once.floor(&project), first_floor);
            assert_eq!(
                twice.floor(&project),
                if once.ring.owner(&project) == Some("b") { 2 << 32 } else { first_floor }
            );
        }
    }
}
