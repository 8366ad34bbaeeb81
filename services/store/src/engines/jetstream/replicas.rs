//! Giving the streams that exist more copies. None is ever given fewer, so a wrong file cannot cost any.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, Info};

use super::{
    connection::JetStream,
    streams::{parse_stream_name, read_info, stream_name},
};
use crate::{
    Retry, StoreError,
    domain::{
        lobby::LobbyKey,
        log::life::{Phase, StreamLabel},
    },
};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(30);
/// That of NATS 2.12, the first to keep a new and still empty copy from being elected.
const SAFE_API_LEVEL: u32 = 2;

impl JetStream {
    /// Raises the streams that are no log. Once that has worked, the cluster is known to have enough servers.
    pub async fn raise_shared_replicas(&self) -> Result<(), StoreError> {
        if self.replicas == 1 {
            return Ok(());
        }
        for name in self.names_of_streams("lobby.>").await?.iter().filter(|name| parse_stream_name(name).is_none()) {
            if let Some(info) = self.stream_info(name).await?.filter(|_| name.starts_with("lobby_")) {
                self.raise(info.config).await?;
            }
        }
        Ok(())
    }

    /// For a deployment of format 1, whose logs cannot sleep.
    pub async fn raise_in_place(&self, label: &StreamLabel) -> Result<(), StoreError> {
        match self.stream_info(&stream_name(&LobbyKey::of(&label.lobby), label.id())).await? {
            // Writing back the settings of a log that is being copied could undo its going live.
            Some(info) if read_info(&info)?.phase == Phase::Open => self.raise(info.config).await,
            _ => Ok(()),
        }
    }

    async fn raise(&self, config: Config) -> Result<(), StoreError> {
        let stream = config.name.as_str();
        if config.num_replicas >= self.replicas {
            return Ok(());
        }
        let level = config.metadata.get("_nats.level").and_then(|level| level.parse().ok());
        if level < Some(SAFE_API_LEVEL) {
            return Err(StoreError::Refused("adding copies to a stream needs NATS 2.12 or later".into()));
        }
        self.update_stream(&Config { num_replicas: self.replicas, ..config.clone() }).await?;
        let caught_up = || async {
            match self.stream_info(stream).await? {
                Some(info) if current_copies(&info) < self.replicas => {
                    Err(self.unavailable(format!("the new copies of {stream} have not caught up")))
                }
                _ => Ok(()),
            }
        };
        Retry::within(CATCH_UP_TIMEOUT).run(caught_up).await?;
        tracing::info!(stream, replicas = self.replicas, "gave a stream more copies");
        Ok(())
    }
}

/// How many copies have caught up, the leader's included.
fn current_copies(info: &Info) -> usize {
    1 + info.cluster.iter().flat_map(|group| &group.replicas).filter(|follower| follower.current).count()
}
