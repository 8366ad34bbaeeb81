use std::time::Instant;

use fastrand::Rng;
use lobby_protocol::{Epoch, PING, ProjectId, Seq};
use tokio::time::{sleep_until, timeout_at};

use crate::{
    Client, Ending, Record, Socket,
    client::{next_text, send_text},
    connection::{Connection, Due, Received},
};

/// Follows one lobby's log and people, and resumes after every fault. It publishes nothing and is not present.
#[derive(Debug)]
pub struct Watcher {
    client: Client,
    project: ProjectId,
    host: String,
    process: String,
    connection: Connection,
    socket: Option<Socket>,
    rng: Rng,
}

/// What a [`Watcher`] saw.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sighting {
    #[non_exhaustive]
    Event { seq: Seq, epoch: Option<Epoch>, event: Record },
    /// It has caught up. With `resync`, events before `seq` were not shown.
    #[non_exhaustive]
    Synced { seq: Seq, epoch: Option<Epoch>, resync: bool },
    /// Everyone who is there now.
    People(Vec<Record>),
    /// The socket ended or did not open. The next call tries again, with backoff.
    Ended(Ending),
}

impl Watcher {
    /// Says hello as `host`. Starts after the event `since`, or else with the next one.
    pub fn new(client: Client, project: ProjectId, host: impl Into<String>, since: Option<Seq>) -> Self {
        let (process, connection) = (format!("{:016x}", fastrand::u64(..)), Connection::new(Instant::now(), since));
        Self { client, project, host: host.into(), process, connection, socket: None, rng: Rng::new() }
    }

    /// Names the log that `since` is of, so that another in its place causes a resync instead of a wrong replay.
    pub fn with_epoch(mut self, epoch: Option<Epoch>) -> Self {
        self.connection.set_epoch(epoch);
        self
    }

    /// It is safe to cancel: a socket that was being opened is opened again.
    pub async fn next(&mut self) -> Sighting {
        loop {
            match self.step().await {
                Ok(Some(sighting)) => return sighting,
                Ok(None) => {}
                Err(ending) => {
                    self.socket = None;
                    self.connection.ended(Instant::now(), &ending, &mut self.rng);
                    if ending.wants_fresh_credential() {
                        self.client.renew_credential();
                    }
                    return Sighting::Ended(ending);
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Sighting>, Ending> {
        let deadline = self.connection.deadline().unwrap_or_else(Instant::now).into();
        let Some(socket) = &mut self.socket else {
            sleep_until(deadline).await;
            let mut socket = self.client.open(&self.project).await?;
            send_text(&mut socket, self.connection.opened(Instant::now(), &self.host, &self.process)).await?;
            self.socket = Some(socket);
            return Ok(None);
        };
        let sighting = match timeout_at(deadline, next_text(socket)).await {
            Ok(text) => match self.connection.receive(Instant::now(), &text?) {
                Some(Received::Event { seq, epoch, event, .. }) => {
                    event.get().parse().ok().map(|event| Sighting::Event { seq, epoch, event })
                }
                Some(Received::Synced { seq, epoch, resync }) => Some(Sighting::Synced { seq, epoch, resync }),
                Some(Received::People) => Some(Sighting::People(self.connection.people().values().cloned().collect())),
                _ => None,
            },
            Err(_) => None,
        };
        match self.connection.take_due(Instant::now()) {
            Some(Due::Dead) => return Err(Ending::Silent),
            // Not waited for, so that a sighting cannot be lost to a cancellation. A dead socket shows by its silence.
            Some(Due::Ping) => drop(futures_util::FutureExt::now_or_never(send_text(socket, PING.into()))),
            _ => {}
        }
        Ok(sighting)
    }
}
