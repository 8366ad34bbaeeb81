//! A place in a lobby's log, and how to find the oldest one that the log still has.

use std::{fmt, ops::Range, str::FromStr};

use anyhow::Context;
use lobby_host::{Ending, Sighting, Watcher};
use lobby_protocol::{Epoch, Seq};

/// Written `7@b41c`, or `7` for whichever log the project has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub seq: Seq,
    pub epoch: Option<Epoch>,
}

impl FromStr for Cursor {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (seq, epoch) = text.split_once('@').map_or((text, None), |(seq, epoch)| (seq, Some(epoch)));
        let seq = seq.parse().ok().context("a cursor is a seq such as 7, or a seq and its epoch such as 7@b41c")?;
        Ok(Self { seq, epoch: epoch.map(parse_epoch).transpose()? })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.epoch {
            Some(epoch) => write!(out, "{}@{epoch}", self.seq),
            None => self.seq.fmt(out),
        }
    }
}

pub fn parse_epoch(text: &str) -> anyhow::Result<Epoch> {
    Epoch::try_from(text.to_owned()).map_err(anyhow::Error::msg)
}

/// A watcher that has begun to replay the events after `since`.
pub struct Replay {
    pub since: Seq,
    pub watcher: Watcher,
    pub first: Sighting,
}

/// A gateway only says whether it can resume from a seq, so this bisects. It keeps the watcher that got furthest
/// back, because a busy log would have pruned that place before another could say hello.
pub async fn oldest_replay(mut seqs: Range<Seq>, watch: impl Fn(Seq) -> Watcher) -> Result<Option<Replay>, Ending> {
    let mut oldest = None;
    while !seqs.is_empty() {
        let since = seqs.start.midpoint(seqs.end);
        let mut watcher = watch(since);
        match watcher.next().await {
            Sighting::Ended(ending) => return Err(ending),
            Sighting::Synced { resync: true, .. } => seqs.start = since + 1,
            first => (seqs.end, oldest) = (since, Some(Replay { since, watcher, first })),
        }
    }
    Ok(oldest)
}
