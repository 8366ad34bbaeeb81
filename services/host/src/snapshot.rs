use std::{collections::BTreeMap, sync::Arc};

use lobby_protocol::{ProjectId, json::Object};

use crate::{Failure, Listing, Record, connection::People, listing::Listings};

/// Every host and its listings. Clones are cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Directory {
    pub(crate) channels: Listings,
    hosts: Arc<[Record]>,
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
        Ok(Self {
            channels: Arc::new(channels.collect()),
            hosts: rows("hosts"),
            shares: rows("shares"),
            rest: body.rewritten(&[("channels", None), ("hosts", None), ("shares", None)]).parse().ok(),
        })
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

    pub fn shares(&self) -> &[Record] {
        &self.shares
    }

    /// A URL that the gateway hands to every host: `app`, `hosted` or `compute`.
    pub fn url(&self, name: &str) -> Option<String> {
        self.rest.as_ref()?.text(name).map(Into::into)
    }

    pub(crate) fn is_read(&self) -> bool {
        self.rest.is_some()
    }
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
