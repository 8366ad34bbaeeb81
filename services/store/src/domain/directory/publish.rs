//! Replacing a host's whole set at once: chunks first, then the manifest by compare-and-set.

use std::sync::Arc;

use bytes::Bytes;
use lobby_protocol::{
    Epoch,
    directory::{HostName, Publication},
};
use serde_json::value::RawValue;

use super::{
    Directory,
    format::{self, CHUNK_BYTES, FORMAT, Manifest},
    off_thread,
    records::{Position, Revision},
    replica::Replica,
    set::{Listing, Set},
};
use crate::{
    StoreError,
    hash::{digest, random_bits},
    json::to_json,
};

/// Each conflict means that another writer of the same host succeeded.
const MOST_CONFLICTS: usize = 64;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// The guard's reason.
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Judges a change against the directory that it would change, and may give a reason to refuse it.
pub type Guard<'a> = &'a (dyn Fn(&Proposal<'_>) -> Result<(), String> + Sync);

/// A host's next set, beside the directory as it is.
pub struct Proposal<'a> {
    copy: &'a Replica,
    key: &'a str,
    next: &'a Set,
}

impl Proposal<'_> {
    /// What the host wants to list.
    pub fn listings(&self) -> impl Iterator<Item = Listing<'_>> {
        self.next.listings()
    }

    /// What the directory lists under the host now, all of which this replaces.
    pub fn replaced(&self) -> impl Iterator<Item = Listing<'_>> {
        let is_listed =
            |own: &Listing<'_>| self.current(own.id).is_some_and(|listed| std::ptr::eq(listed.json, own.json));
        self.copy.host(self.key).into_iter().flat_map(|host| host.set.listings()).filter(is_listed)
    }

    /// The channel as the directory lists it now, under whichever host.
    pub fn current(&self, id: &str) -> Option<Listing<'_>> {
        self.copy.listing(id)
    }
}

/// One attempt's view of the host.
struct Draft {
    epoch: Epoch,
    expected: Revision,
    /// The expected record only marks a deletion, and may have been swept.
    was_deleted: bool,
    old_chunks: Vec<Revision>,
    /// `None` when the stored set can stay.
    set: Option<Set>,
}

impl Directory {
    pub async fn publish(&self, publication: Publication, guard: Guard<'_>) -> Result<(), PublishError> {
        self.replace(&publication.host, Some(publication.row), publication.channels, guard).await
    }

    /// Removes a host and its channels, whether or not it is known.
    pub async fn unpublish(&self, host: &HostName, guard: Guard<'_>) -> Result<(), PublishError> {
        self.replace(host, None, "[]".into(), guard).await
    }

    pub(crate) async fn replace(
        &self,
        host: &HostName,
        row: Option<String>,
        channels: String,
        guard: Guard<'_>,
    ) -> Result<(), PublishError> {
        let key = format::key(format::HOST, &[host.as_str()]);
        let row = row.map(RawValue::from_string).transpose().map_err(|error| StoreError::damaged("a row", error))?;
        let (digest, channels) = off_thread(move || Ok((digest(channels.as_bytes()), Arc::new(channels)))).await?;
        for _ in 0..MOST_CONFLICTS {
            let draft = self.draft(&key, &digest, channels.clone(), guard).await?;
            if row.is_none() && (draft.expected == 0 || draft.was_deleted) {
                return Ok(());
            }
            let rewrites_set = draft.set.is_some();
            let chunks = match draft.set {
                Some(set) => self.put_chunks(&draft.epoch, off_thread(move || set.deflate()).await?.into()).await?,
                None => draft.old_chunks.clone(),
            };
            let (name, row, digest) = (host.to_string(), row.clone(), digest.clone());
            let manifest = Manifest { format: FORMAT, name, row, digest, chunks };
            let is_needed = manifest.row.is_some() || !manifest.chunks.is_empty();
            let value = if is_needed { Bytes::from(to_json(&manifest)) } else { Bytes::new() };
            let mut swapped = self.records.put(&draft.epoch, &key, value.clone(), Some(draft.expected)).await?;
            if swapped.is_none() && draft.was_deleted {
                swapped = self.records.put(&draft.epoch, &key, value, Some(0)).await?;
            }
            if rewrites_set {
                self.discard(&draft.epoch, if swapped.is_some() { &draft.old_chunks } else { &manifest.chunks }).await;
            }
            if swapped.is_some() {
                return Ok(());
            }
        }
        Err(StoreError::Unavailable("too many processes publish this host at once".into()).into())
    }

    async fn draft(
        &self,
        key: &str,
        digest: &str,
        channels: Arc<String>,
        guard: Guard<'_>,
    ) -> Result<Draft, PublishError> {
        let epoch = self.read().await?.position.epoch.clone();
        let stored = self.copy.read().host(key).filter(|host| host.digest == digest).map(|host| host.set.clone());
        let next = match stored {
            Some(set) => set,
            None => Arc::new(off_thread(move || Set::of_channels(&channels)).await?),
        };
        let copy = self.copy.read();
        guard(&Proposal { copy: &copy, key, next: &next }).map_err(PublishError::Forbidden)?;
        let host = copy.host(key);
        let set = host.is_none_or(|host| host.digest != digest).then(|| Set {
            joined: next.joined.clone(),
            places: next.places.clone(),
            dropped: copy.dropped_by(key, &next),
        });
        let deletion = copy.deletion(key).filter(|_| host.is_none());
        Ok(Draft {
            epoch,
            expected: host.map(|host| host.revision).or(deletion).unwrap_or(0),
            was_deleted: deletion.is_some(),
            old_chunks: host.map(|host| host.chunks.clone()).unwrap_or_default(),
            set,
        })
    }

    async fn put_chunks(&self, epoch: &Epoch, compressed: Bytes) -> Result<Vec<Revision>, StoreError> {
        let mut revisions = Vec::new();
        for chunk in compressed.chunks(CHUNK_BYTES) {
            let key = format!("{}.{:016x}", format::CHUNK, random_bits());
            match self.records.put(epoch, &key, compressed.slice_ref(chunk), None).await {
                Ok(revision) => revisions.extend(revision),
                Err(error) => {
                    if matches!(error, StoreError::Full(_)) {
                        self.discard(epoch, &revisions).await;
                    }
                    return Err(error);
                }
            }
        }
        Ok(revisions)
    }

    async fn discard(&self, epoch: &Epoch, chunks: &[Revision]) {
        for &revision in chunks {
            if let Err(error) = self.records.remove(&Position { epoch: epoch.clone(), revision }).await {
                tracing::debug!(%error, "an unused chunk is left for a later sweep");
                return;
            }
        }
    }
}
