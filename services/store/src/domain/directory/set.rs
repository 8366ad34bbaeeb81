//! One host's listings, as a gateway holds them.

use std::{
    io::{Read, Write},
    ops::Range,
    sync::Arc,
};

use flate2::{Compression, read::ZlibDecoder, write::ZlibEncoder};
use lobby_protocol::{ProjectId, json::Object};

use super::{format::StoredSet, gzip::GzipPart, records::Revision};
use crate::{StoreError, json::to_json};

/// Far above any request body, yet a bound on what a damaged record can make a gateway allocate.
const MOST_INFLATED_BYTES: u64 = 1 << 30;

#[derive(Debug, Default)]
pub(super) struct Set {
    /// The listings, joined by commas.
    pub joined: Arc<GzipPart>,
    pub places: Vec<Place>,
    pub dropped: Vec<(Arc<str>, Revision)>,
}

#[derive(Clone, Debug)]
pub(super) struct Place {
    pub id: Arc<str>,
    project: Option<ProjectId>,
    bytes: Range<usize>,
}

/// One channel in the directory.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Listing<'a> {
    /// As [`Object::identity`] gives it.
    pub id: &'a str,
    pub project: Option<&'a ProjectId>,
    pub json: &'a str,
}

impl Set {
    /// From a JSON array of listings.
    pub fn of_channels(channels: &str) -> Result<Self, StoreError> {
        Self::of(StoredSet { channels: serde_json::from_str(channels).map_err(damaged)?, dropped: Vec::new() })
    }

    pub fn inflate(compressed: &[u8]) -> Result<Self, StoreError> {
        if compressed.is_empty() {
            return Ok(Self::default());
        }
        let mut json = String::new();
        ZlibDecoder::new(compressed).take(MOST_INFLATED_BYTES).read_to_string(&mut json).map_err(damaged)?;
        Self::of(serde_json::from_str(&json).map_err(damaged)?)
    }

    fn of(stored: StoredSet<'_>) -> Result<Self, StoreError> {
        let mut joined = String::with_capacity(stored.channels.iter().map(|json| json.get().len() + 1).sum());
        let mut places: Vec<Place> = Vec::with_capacity(stored.channels.len());
        for json in stored.channels {
            let listing = Object::parse_at_any_depth(json.get()).map_err(damaged)?;
            let id = listing.identity("id").ok_or_else(|| damaged("a listing has no id"))?.into();
            // Neighbours are mostly of one project, and can share its text.
            let project = match (ProjectId::of_listing(&listing), places.last()) {
                (project, Some(neighbour)) if neighbour.project == project => neighbour.project.clone(),
                (project, _) => project,
            };
            joined.push_str(if places.is_empty() { "" } else { "," });
            places.push(Place { id, project, bytes: joined.len()..joined.len() + json.get().len() });
            joined.push_str(json.get());
        }
        let dropped = stored.dropped.into_iter().map(|(id, rank)| (id.into(), rank)).collect();
        Ok(Self { joined: Arc::new(GzipPart::new(joined)), places, dropped })
    }

    /// As [`Set::inflate`] reads it. Empty when there is nothing to store.
    pub fn deflate(&self) -> Result<Vec<u8>, StoreError> {
        if self.places.is_empty() && self.dropped.is_empty() {
            return Ok(Vec::new());
        }
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::new(2));
        write!(encoder, r#"{{"channels":[{}],"dropped":{}}}"#, self.joined.text(), to_json(&self.dropped))
            .and_then(|()| encoder.finish())
            .map_err(damaged)
    }

    pub fn listing(&self, index: usize) -> Option<Listing<'_>> {
        let place = self.places.get(index)?;
        let json = self.joined.text().get(place.bytes.clone())?;
        Some(Listing { id: &place.id, project: place.project.as_ref(), json })
    }

    pub fn listings(&self) -> impl Iterator<Item = Listing<'_>> {
        (0..self.places.len()).filter_map(|index| self.listing(index))
    }
}

fn damaged(cause: impl std::fmt::Display) -> StoreError {
    StoreError::damaged("a host's listings", cause)
}
