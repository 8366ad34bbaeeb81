//! The account's limits, and fitting streams to them.

use std::{collections::HashMap, time::Duration};

use async_nats::jetstream::stream::{Config, DiscardPolicy};
use serde::Deserialize;

use super::{
    connection::{JetStream, REQUEST_TIMEOUT},
    streams::parse_stream_name,
};
use crate::{StoreError, domain::space::Space};

pub(super) const NEEDS_MAX_BYTES: &str = "the NATS account has max_bytes_required; add the size of each stream to the \
                                          URL, as in ?log_bytes=8MiB&shared_bytes=256MiB";
pub(super) const TOO_MANY_MAX_BYTES: &str =
    "the NATS account's disk_max_stream_bytes is under log_bytes or shared_bytes in the URL; lower those";

/// An account's answer to `INFO`, or its part for one number of replicas.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Account {
    /// Over all copies.
    storage: u64,
    /// For one copy of the streams with `max_bytes`.
    reserved_storage: u64,
    pub streams: u64,
    pub limits: Limits,
    tiers: HashMap<String, Account>,
    /// An account counts every copy against its limit, and a tier counts one.
    #[serde(skip)]
    is_tier: bool,
}

/// A number that is not positive is no limit.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Limits {
    max_storage: i64,
    pub max_streams: i64,
    pub storage_max_stream_bytes: i64,
    pub max_bytes_required: bool,
}

impl JetStream {
    /// The limits that hold for Lobby's streams.
    pub(super) async fn account(&self) -> Result<Account, StoreError> {
        let mut account: Account = self.call("INFO", &(), REQUEST_TIMEOUT, &[]).await?.unwrap_or_default();
        let tier = account.tiers.remove(&format!("R{}", self.replicas));
        Ok(tier.map_or(account, |tier| Account { is_tier: true, ..tier }))
    }

    pub async fn space(&self) -> Result<Space, StoreError> {
        Ok(self.space_in(&self.account().await?))
    }

    pub(super) fn space_in(&self, account: &Account) -> Space {
        let (copies, limit) = (self.replicas as u64, u64::try_from(account.limits.max_storage).ok());
        let counted = if account.is_tier { 1 } else { copies };
        let limits =
            [limit.filter(|limit| *limit > 0).map(|limit| limit / counted), self.address.options.storage_bytes];
        Space {
            used: (account.storage / copies).max(account.reserved_storage),
            limit: limits.into_iter().flatten().min(),
        }
    }

    /// The settings for a stream that is to be made. A log drops its oldest events at its size, as it does at their
    /// number. Any other stream must lose nothing, so it refuses writes.
    pub(super) fn fitted_new(&self, config: &Config) -> Result<Config, StoreError> {
        match self.address.options.shared_bytes.filter(|_| parse_stream_name(&config.name).is_none()) {
            // Earlier servers leave a message's overhead out of the test, and then drop the oldest to make room.
            Some(_) if self.is_before(2, 11) => {
                Err(StoreError::Refused("shared_bytes needs NATS 2.11 or later".into()))
            }
            Some(bytes) => Ok(Config { max_bytes: bytes as i64, discard: DiscardPolicy::New, ..self.fitted(config) }),
            None => Ok(self.fitted(config)),
        }
    }

    /// The settings for an update. A shared stream keeps its size, since a smaller one would delete records.
    pub(super) fn fitted(&self, config: &Config) -> Config {
        let log_bytes = self.address.options.log_bytes.filter(|_| parse_stream_name(&config.name).is_some());
        Config {
            max_bytes: log_bytes.map_or(config.max_bytes, |bytes| bytes as i64),
            // The server then takes the least of two minutes, the stream's age limit and its own limit.
            duplicate_window: Duration::ZERO,
            ..config.clone()
        }
    }
}
