//! Trying a gateway without changing anything.

use std::time::{Duration, SystemTime};

use lobby_protocol::{ProjectId, down::Down, up};
use reqwest::header::DATE;

use super::{Client, Failure, SILENCE, lobby::exchange};
use crate::Ending;

impl Client {
    /// The time by whatever answers at the URL, rounded down to a second. It sends no credential.
    pub async fn server_time(&self) -> Result<Option<SystemTime>, Failure> {
        let sent = self.http.get(format!("{}/", self.url)).send();
        let answer = self.within(SILENCE, sent).await?.map_err(|error| self.lost(&error))?;
        Ok(answer.headers().get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok()))
    }

    /// Enters a lobby as `host`, waits until it is synced, and leaves. No roster shows it.
    pub async fn try_lobby(&self, project: &ProjectId, host: &str) -> Result<(), Ending> {
        let mut socket = self.open(project).await?;
        let hello = up::hello(host, &format!("{:016x}", fastrand::u64(..)), None, None, true);
        exchange(&mut socket, hello, |frame| matches!(frame, Down::Synced { .. }).then_some(())).await?;
        let _ = tokio::time::timeout(Duration::from_secs(1), socket.close(None)).await;
        Ok(())
    }
}
