//! Whether a store is set up as Lobby needs. No check changes what it holds.

use lobby_protocol::checks::Check;

use super::{Location, Store};
use crate::engines::sqlite::inspect;

impl Location {
    /// It neither makes a store nor takes its lock, so a gateway may be serving.
    pub async fn check(self) -> Vec<Check> {
        match self {
            Self::Shards(file) => file.check().await,
            Self::Folder(folder) => {
                let checks = tokio::task::spawn_blocking(move || inspect::check(&folder)).await;
                checks.unwrap_or_else(|error| vec![Check::failed("embedded.folder", error)])
            }
        }
    }
}

impl Store {
    /// Like [`Location::check`], with the addresses that this process uses now.
    pub async fn check(&self) -> Vec<Check> {
        self.backend.check().await
    }
}
