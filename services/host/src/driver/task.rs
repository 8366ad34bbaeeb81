//! Carries out the machine's outputs.

use std::{collections::HashMap, iter, sync::Arc, time::Duration};

use futures_util::{SinkExt, StreamExt};
use lobby_protocol::{ProjectId, directory::HostName};
use tokio::{
    sync::{Semaphore, broadcast, mpsc, oneshot, watch},
    task::{AbortHandle, JoinSet},
    time::{sleep_until, timeout},
};

use super::{Shared, now, state_dir::StateFile};
use crate::{
    Client, Ending, Problem, Snapshot, Socket,
    client::next_text,
    machine::{MOST_QUEUED, Output, Saved, SocketId},
};

/// A host in thousands of lobbies must not meet the gateway with as many handshakes at once.
const MOST_HANDSHAKES: usize = 32;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Driver {
    shared: Arc<Shared>,
    client: Client,
    name: HostName,
    file: Option<Arc<StateFile>>,
    /// The last save, if it failed. The machine counts it as made, and does not ask again.
    unwritten: Option<Saved>,
    announce: watch::Sender<Snapshot>,
    report: broadcast::Sender<Problem>,
    /// Dropping an entry closes its socket.
    sockets: HashMap<SocketId, (mpsc::Sender<String>, oneshot::Sender<()>)>,
    handshakes: Arc<Semaphore>,
    /// The latest request to the feed.
    following: Option<AbortHandle>,
    tasks: JoinSet<()>,
}

impl Driver {
    pub fn new(
        shared: Arc<Shared>,
        client: Client,
        name: HostName,
        file: Option<StateFile>,
        announce: watch::Sender<Snapshot>,
        report: broadcast::Sender<Problem>,
    ) -> Self {
        let (file, handshakes) = (file.map(Arc::new), Arc::new(Semaphore::new(MOST_HANDSHAKES)));
        Self {
            shared,
            client,
            name,
            file,
            unwritten: None,
            announce,
            report,
            sockets: HashMap::new(),
            handshakes,
            following: None,
            tasks: JoinSet::new(),
        }
    }

    pub async fn run(mut self) {
        loop {
            let (outputs, deadline, next_client, is_stopping) = {
                let mut state = self.shared.state.lock();
                state.machine.handle_timeout(now());
                if state.is_stopping {
                    state.machine.save();
                }
                let outputs: Vec<_> = iter::from_fn(|| state.machine.poll_output()).collect();
                let next_client = state.next_client.take();
                if next_client.is_some() {
                    state.machine.change_directory(now());
                    self.shared.wake.notify_one();
                } else if state.is_settled() {
                    self.shared.settled.notify_waiters();
                }
                (outputs, state.machine.poll_timeout(), next_client, state.is_stopping)
            };
            for output in outputs {
                self.carry_out(output).await;
            }
            if is_stopping {
                break;
            }
            self.client = next_client.unwrap_or(self.client);
            tokio::select! {
                () = self.shared.wake.notified() => {}
                Some(()) = async { sleep_until(deadline?.into()).await; Some(()) } => {}
                Some(_) = self.tasks.join_next() => {}
            }
        }
        if let Some(saved) = self.unwritten.take() {
            self.save(saved).await;
        }
        self.sockets.clear();
        self.following.iter().for_each(AbortHandle::abort);
        let _ = timeout(CLOSE_TIMEOUT, async { while self.tasks.join_next().await.is_some() {} }).await;
    }

    async fn carry_out(&mut self, output: Output) {
        match output {
            Output::Save(saved) => self.save(saved).await,
            Output::Publish { body } => {
                let (shared, client, name) = (self.shared.clone(), self.client.clone(), self.name.clone());
                self.tasks.spawn(async move {
                    let outcome = client.publish(&name, &body).await;
                    shared.tell(|machine, now| machine.handle_published(now, outcome));
                });
            }
            Output::Read { etag } => {
                let (shared, client) = (self.shared.clone(), self.client.clone());
                self.tasks.spawn(async move {
                    let outcome = client.read(etag.as_deref()).await;
                    shared.tell(|machine, now| machine.handle_read(now, outcome));
                });
            }
            Output::Follow { id, since, wait } => {
                let (shared, client) = (self.shared.clone(), self.client.clone());
                let request = self.tasks.spawn(async move {
                    let outcome = client.changes(since.as_deref(), wait).await;
                    shared.tell(|machine, now| machine.handle_changes(now, id, outcome));
                });
                self.following.replace(request).iter().for_each(AbortHandle::abort);
            }
            Output::Heartbeat => {
                let (shared, client, name) = (self.shared.clone(), self.client.clone(), self.name.clone());
                self.tasks.spawn(async move {
                    let outcome = client.heartbeat(&name).await;
                    shared.tell(|machine, now| machine.handle_heartbeat(now, outcome));
                });
            }
            Output::Open { socket, project } => self.open(socket, project),
            Output::Send { socket, text } => {
                if self.sockets.get(&socket).is_some_and(|(frames, _)| frames.try_send(text).is_err()) {
                    let ending = Ending::Lost("the gateway stopped reading".into());
                    self.shared.tell(|machine, now| machine.handle_ended(now, socket, ending));
                }
            }
            Output::Close { socket } => drop(self.sockets.remove(&socket)),
            Output::RenewCredential => self.client.renew_credential(),
            Output::Changed(snapshot) => drop(self.announce.send_replace(snapshot)),
            Output::Problem(problem) => drop(self.report.send(problem)),
        }
    }

    /// A full disk does not stop the publication: teammates are better off with it than without.
    async fn save(&mut self, saved: Saved) {
        let Some(file) = self.file.clone() else { return };
        self.unwritten = None;
        if let Ok((Err(error), saved)) = tokio::task::spawn_blocking(move || (file.write(&saved), saved)).await {
            self.unwritten = Some(saved);
            let _ = self.report.send(Problem::Save(error.to_string()));
        }
    }

    fn open(&mut self, id: SocketId, project: ProjectId) {
        let ((send, mut frames), (keep, mut closed)) = (mpsc::channel(2 * MOST_QUEUED), oneshot::channel());
        self.sockets.insert(id, (send, keep));
        let (shared, client, handshakes) = (self.shared.clone(), self.client.clone(), self.handshakes.clone());
        self.tasks.spawn(async move {
            let opened = tokio::select! {
                opened = async { let _turn = handshakes.acquire().await; client.open(&project).await } => opened,
                _ = &mut closed => return,
            };
            let mut socket = match opened {
                Ok(socket) => socket,
                Err(failure) => return shared.tell(|machine, now| machine.handle_ended(now, id, failure.into())),
            };
            shared.tell(|machine, now| machine.handle_opened(now, id));
            tokio::select! {
                ending = pump(&shared, id, &mut socket, &mut frames) => {
                    shared.tell(|machine, now| machine.handle_ended(now, id, ending));
                }
                _ = closed => {}
            }
            let _ = timeout(CLOSE_TIMEOUT, socket.close(None)).await;
        });
    }
}

/// Reads and writes side by side: a gateway may stop reading until its echoes are read.
async fn pump(shared: &Shared, id: SocketId, socket: &mut Socket, frames: &mut mpsc::Receiver<String>) -> Ending {
    let (mut sink, mut stream) = socket.split();
    let write = async {
        while let Some(text) = frames.recv().await {
            sink.feed(text.into()).await.ok()?;
            if frames.is_empty() {
                sink.flush().await.ok()?;
            }
        }
        Some(())
    };
    let read = async {
        loop {
            match next_text(&mut stream).await {
                Ok(text) => shared.tell(|machine, now| machine.handle_frame(now, id, &text)),
                Err(ending) => break ending,
            }
        }
    };
    // A failed write says less than the close frame that may still be waiting to be read.
    let mut read = std::pin::pin!(read);
    tokio::select! {
        ending = &mut read => ending,
        _ = write => read.await,
    }
}
