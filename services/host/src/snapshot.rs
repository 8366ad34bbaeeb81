use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use lobby_protocol::{
    ProjectId,
    directory::{Changes, ShareId},
    json::{Object, quote},
};

use crate::{Failure, Listing, Record, connection::People, listing::Listings};

/// Every host and its listings. Clones are cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Directory {
    pub(crate) channels: Listings,
    hosts: Arc<[Record]>,
    hosts_by_name: Arc<BTreeMap<Arc<str>, Record>>,
    shares: Arc<[Record]>,
    rest: Option<Record>,
}

impl Directory {
    /// Reads the body of `GET /`. Entries that are no listings or rows are left out.
    pub fn parse(body: &str) -> Result<Self, Failure> {
        let body = Object::parse_at_any_depth(body).map_err(|error| Failure::Unreadable(format!("it {error}")))?;
        let channels = body.array("channels").ok_or_else(|| Failure::Unreadable("it lists no channels".into()))?;
        let channels = channels.iter().filter_map(|listing| listing.get().parse().ok()).map(Listing::keyed);
        let rows = |name| body.array(name).into_iter().flatten().filter_map(|row| row.get().parse().ok()).collect();
        let hosts: Arc<[Record]> = rows("hosts");
        Ok(Self {
            channels: Arc::new(channels.collect()),
            hosts_by_name: Arc::new(hosts.iter().cloned().filter_map(named).collect()),
            hosts,
            shares: rows("shares"),
            rest: body.rewritten(&[("channels", None), ("hosts", None), ("shares", None)]).parse().ok(),
        })
    }

    /// Applies an answer of `GET /changes`. Entries that are no listings or rows are left out.
    pub fn apply(&mut self, changes: &Changes<'_>) {
        if changes.reset {
            *self = Self::default();
        }
        let removed = &changes.removed;
        // What did not change stays shared with older snapshots.
        if !(changes.channels.is_empty() && removed.channels.is_empty()) {
            let channels = Arc::make_mut(&mut self.channels);
            removed.channels.iter().for_each(|id| drop(channels.remove(&**id)));
            channels.extend(changes.channels.iter().filter_map(|listing| listing.parse().ok()).map(Listing::keyed));
        }
        if !(changes.hosts.is_empty() && removed.hosts.is_empty()) {
            let hosts = Arc::make_mut(&mut self.hosts_by_name);
            removed.hosts.iter().for_each(|name| drop(hosts.remove(&**name)));
            hosts.extend(changes.hosts.iter().filter_map(|row| named(row.parse().ok()?)));
            self.hosts = hosts.values().cloned().collect();
        }
        if !(changes.shares.is_empty() && removed.shares.is_empty()) {
            let added: Vec<Record> = changes.shares.iter().filter_map(|share| share.parse().ok()).collect();
            let outdated: BTreeSet<_> = added.iter().filter_map(share_id).chain(removed.shares.clone()).collect();
            let kept = self.shares.iter().filter(|share| share_id(share).is_none_or(|id| !outdated.contains(&id)));
            self.shares = kept.cloned().chain(added).collect();
        }
        let urls: Vec<_> = changes.urls.iter().map(|(name, url)| format!("{}:{}", quote(name), quote(url))).collect();
        self.rest = format!("{{{}}}", urls.join(",")).parse().ok();
    }

    /// In the order of their ids.
    pub fn channels(&self) -> impl ExactSizeIterator<Item = &Listing> {
        self.channels.values()
    }

    pub fn channel(&self, id: &str) -> Option<&Listing> {
        self.channels.get(id)
    }

    /// Each host's row: `name`, `login`, `seen` and whatever else it published.
    pub fn hosts(&self) -> &[Record] {
        &self.hosts
    }

    pub fn host(&self, name: &str) -> Option<&Record> {
        self.hosts_by_name.get(name)
    }

    pub fn shares(&self) -> &[Record] {
        &self.shares
    }

    /// A URL that the gateway hands to every host: `app`, `hosted` or `compute`.
    pub fn url(&self, name: &str) -> Option<String> {
        self.rest.as_ref()?.text(name).map(Into::into)
    }

    pub(crate) fn has_every_host_of(&self, other: &Self) -> bool {
        other.hosts_by_name.keys().all(|name| self.hosts_by_name.contains_key(name))
    }

    pub(crate) fn is_read(&self) -> bool {
        self.rest.is_some()
    }
}

fn named(row: Record) -> Option<(Arc<str>, Record)> {
    Some((Arc::from(row.text("name")?), row))
}

fn share_id(share: &Record) -> Option<ShareId> {
    serde_json::from_str(share.json()).ok()
}

/// What a host knows at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub(crate) directory: Directory,
    pub(crate) people: BTreeMap<ProjectId, People>,
    /// The last publication of this process or the one before, which tells its own changes from others'.
    pub(crate) published: Listings,
}

impl Snapshot {
    /// The last read, patched by the events since.
    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// False until the directory has been read once.
    pub fn is_read(&self) -> bool {
        self.directory.is_read()
    }

    /// The projects whose lobbies are live.
    pub fn lobbies(&self) -> impl ExactSizeIterator<Item = &ProjectId> {
        self.people.keys()
    }

    /// Who is in a live lobby: `login`, `host`, `channels` and `away`, one entry for each process.
    pub fn people(&self, project: &ProjectId) -> impl Iterator<Item = &Record> {
        self.people.get(project).into_iter().flat_map(|people| people.values())
    }
}
