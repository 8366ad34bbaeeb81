//! The directory at one moment, for readers.

use std::{collections::HashSet, sync::Arc};

use super::{
    gzip::GzipPart,
    records::Position,
    set::{Listing, Set},
};

#[derive(Debug)]
pub struct Snapshot {
    pub(super) position: Position,
    pub(super) hosts: Vec<HostView>,
    pub(super) shares: Vec<ShareView>,
}

impl Snapshot {
    /// Equal on every gateway that has the same directory.
    pub fn version(&self) -> String {
        format!("{}-{}", self.position.epoch, self.position.revision)
    }

    /// By name.
    pub fn hosts(&self) -> &[HostView] {
        &self.hosts
    }

    pub fn shares(&self) -> &[ShareView] {
        &self.shares
    }
}

#[derive(Debug)]
pub struct HostView {
    pub name: Arc<str>,
    /// The host's row as JSON.
    pub row: Arc<str>,
    pub(super) set: Arc<Set>,
    /// Ids in its set that a later publisher took.
    pub(super) hidden: HashSet<Arc<str>>,
}

impl HostView {
    /// The channels that the directory lists under this host.
    pub fn listings(&self) -> impl Iterator<Item = Listing<'_>> {
        self.set.listings().filter(|listing| self.hidden.is_empty() || !self.hidden.contains(listing.id))
    }

    /// The same, joined by commas. While the host's set is unchanged this is one piece, compressed at most once.
    pub fn joined(&self) -> Arc<GzipPart> {
        if self.hidden.is_empty() {
            return self.set.joined.clone();
        }
        Arc::new(GzipPart::new(self.listings().map(|listing| listing.json).collect::<Vec<_>>().join(",")))
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShareView {
    pub project: Arc<str>,
    /// The share as JSON.
    pub row: Arc<str>,
}
