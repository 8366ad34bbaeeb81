//! Room that is kept back, because even leaving a full JetStream takes a few writes.
//!
//! The reserve is a stream of filler. A command that finds the store full deletes it, and until it is back, has the
//! gateways refuse events, which would take the room at once.

use std::{sync::Arc, time::Duration};

use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use futures_util::StreamExt;
use serde::Deserialize;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::connection::{JetStream, REQUEST_TIMEOUT};
use crate::StoreError;

pub(super) const STREAM: &str = "lobby_reserve";
const HOLD: &str = "lobby.news.hold";
/// A hold ends by itself, so that a command that is killed leaves none behind.
const HOLD_LASTS: Duration = Duration::from_secs(3);
const FILLER: [u8; 64 << 10] = [0; _];
/// In pieces of filler: 256 KiB to 32 MiB. A busier store overshoots its limit by more.
const PIECES: std::ops::RangeInclusive<u64> = 4..=512;
/// Within those bounds, the reserve is this part of what is stored.
const SHARE_OF_STORED: u64 = 8;

impl JetStream {
    /// Makes the reserve whole, unless a command is using it.
    pub async fn keep_reserve(&self) -> Result<(), StoreError> {
        self.require_room()?;
        self.fill_reserve().await
    }

    pub async fn fill_reserve(&self) -> Result<(), StoreError> {
        #[derive(Default, Deserialize)]
        struct Account {
            storage: u64,
        }
        let account: Account = self.call("INFO", &(), REQUEST_TIMEOUT, &[]).await?.unwrap_or_default();
        let wanted = account.storage / self.replicas as u64 / SHARE_OF_STORED / FILLER.len() as u64;
        let config = Config { max_messages_per_subject: 1, ..self.stream_config(STREAM, "lobby.reserve.*".into()) };
        let has = self.ensure_stream(&config).await?.map_or(0, |info| info.state.messages);
        for piece in has..wanted.clamp(*PIECES.start(), *PIECES.end()) {
            self.swap(format!("lobby.reserve.{piece}"), Bytes::from_static(&FILLER), None).await?;
        }
        Ok(())
    }

    /// Frees the reserve. Gateways refuse events until shortly after the result is dropped.
    pub async fn release_reserve(self: &Arc<Self>) -> Result<AbortOnDropHandle<()>, StoreError> {
        let nats = self.clone();
        self.tell(HOLD.into(), Bytes::new()).await;
        let holding = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                sleep(HOLD_LASTS / 3).await;
                nats.tell(HOLD.into(), Bytes::new()).await;
            }
        }));
        self.delete_stream(STREAM).await?;
        Ok(holding)
    }

    /// Follows commands' holds, for as long as its subscription lasts.
    pub async fn heed_holds(&self) {
        let Some(mut holds) = self.subscribe(HOLD.into()).await else { return };
        while holds.next().await.is_some() {
            *self.held_until.lock() = Some(Instant::now() + HOLD_LASTS);
        }
    }

    pub(super) fn require_room(&self) -> Result<(), StoreError> {
        match *self.held_until.lock() {
            Some(until) if Instant::now() < until => {
                Err(StoreError::Full("its last room is in use for moving logs away".into()))
            }
            _ => Ok(()),
        }
    }

    /// A cluster that is out of room elects no leader for any stream, although its API still answers.
    pub async fn is_leaderless(&self) -> bool {
        self.awake_count().await.is_ok() && self.stream_info(STREAM).await.is_err()
    }
}
