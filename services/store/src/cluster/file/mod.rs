//! The file that says how to reach each shard.

mod parse;
mod table;
#[cfg(test)]
mod tests;

use std::{
    fmt,
    io::Read,
    path::{Path, PathBuf},
};

use super::{Member, Pin, Ring};
use crate::engines::address::{NatsAddress, RedisAddress};

const MOST_FILE_BYTES: u64 = 1 << 20;
const DEFAULT_NAME: &str = "default";

/// Shards, the first of which is home in a new deployment, and pins.
#[derive(Clone, PartialEq, Eq)]
pub struct ShardFile {
    pub(crate) path: Option<PathBuf>,
    pub(crate) shards: Vec<ShardEntry>,
    pub(crate) pins: Vec<Pin>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ShardEntry {
    pub member: Member,
    pub replicas: u32,
    /// How many logs it is meant to hold. It is only reported.
    pub capacity: u64,
    pub nats: NatsAddress,
    pub redis: RedisAddress,
}

/// Everything that is wrong with a file or with the flags that stand for one, a line each.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct BadShardFile(Vec<String>);

impl ShardFile {
    pub fn read(path: &Path) -> Result<Self, BadShardFile> {
        let text = read_text(path).map_err(|cause| BadShardFile(vec![cause]))?;
        parse::parse(path, &text, &|name| std::env::var(name).ok())
    }

    /// One shard named "default". `nats` may list several servers, separated by commas.
    pub fn single(nats: &str, redis: &str, replicas: u32) -> Result<Self, BadShardFile> {
        let mut address = NatsAddress::default();
        let servers = nats.split(',').try_for_each(|server| address.add_server(server));
        match (servers, RedisAddress::new(redis)) {
            (Ok(()), Ok(redis)) => {
                let member = Member { name: DEFAULT_NAME.into(), region: String::new(), weight: 1 };
                let shard = ShardEntry { member, replicas, capacity: usual_capacity(replicas), nats: address, redis };
                Ok(Self { path: None, shards: vec![shard], pins: Vec::new() })
            }
            (servers, redis) => {
                let problems = [("--nats", servers.err()), ("--redis", redis.err())];
                Err(BadShardFile(
                    problems.iter().filter_map(|(flag, problem)| Some(format!("{flag} {}", (*problem)?))).collect(),
                ))
            }
        }
    }

    pub(crate) fn entry(&self, name: &str) -> Option<&ShardEntry> {
        self.shards.iter().find(|shard| shard.member.name == name)
    }

    /// The ring of every shard in the file.
    pub(crate) fn ring(&self) -> Ring {
        Ring::new(self.shards.iter().map(|shard| shard.member.clone()).collect(), self.pins.clone())
    }
}

impl fmt::Debug for ShardFile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("ShardFile").field("path", &self.path).field("ring", &self.ring()).finish_non_exhaustive()
    }
}

/// Each replicated stream is a Raft group of its own, which is what limits a cluster.
fn usual_capacity(replicas: u32) -> u64 {
    if replicas > 1 { 2000 } else { 10_000 }
}

fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let cannot = |cause: &dyn fmt::Display| format!("cannot read {}: {cause}", path.display());
    let file = std::fs::File::open(path).map_err(|error| cannot(&error))?;
    if file.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|error| cannot(&error))? as u64 > MOST_FILE_BYTES
    {
        return Err(cannot(&"it is over 1 MiB"));
    }
    lobby_protocol::text::decode(&bytes).ok_or_else(|| cannot(&"it is not UTF-8 or UTF-16 text"))
}
