//! A TCP link that a test can break, or make long.

use std::{io, net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::Port;

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Open,
    AnswersOnly,
    BlackHole,
    Cut,
}

/// Passes connections on to one port. It runs on the test's runtime, so the test must not block.
pub struct Proxy {
    pub port: Port,
    link: watch::Sender<Link>,
    _serving: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn to(target: &Port) -> Self {
        Self::delayed(target.address(), Duration::ZERO).await
    }

    /// Every byte takes `delay`, in either direction.
    pub async fn delayed(target: SocketAddr, delay: Duration) -> Self {
        Self::start(target, delay, None).await
    }

    /// Connects at once, and gives that connection to its first client: for a server that will take no more.
    pub async fn held(target: &Port) -> Self {
        let server = TcpStream::connect(target.address()).await.unwrap();
        // NATS speaks first, once it has accepted.
        server.peek(&mut [0]).await.unwrap();
        Self::start(target.address(), Duration::ZERO, Some(server)).await
    }

    async fn start(target: SocketAddr, delay: Duration, mut held: Option<TcpStream>) -> Self {
        let (port, (link, changes)) = (Port::claim(), watch::channel(Link::Open));
        let listener = TcpListener::bind(port.address()).await.unwrap();
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(relay(client, held.take(), target, delay, changes.clone()));
            }
        });
        Self { port, link, _serving: AbortOnDropHandle::new(serving) }
    }

    /// As in `nats://127.0.0.1:20000`.
    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{}", self.port)
    }

    /// Closes every connection, and each new one at once.
    pub fn cut(&self) {
        self.link.send_replace(Link::Cut);
    }

    /// Keeps connections open and takes new ones, but passes nothing until healed.
    pub fn black_hole(&self) {
        self.link.send_replace(Link::BlackHole);
    }

    /// A black hole for what clients send, while they still get the server's answers.
    pub fn hold_requests(&self) {
        self.link.send_replace(Link::AnswersOnly);
    }

    /// As on a real network, what a black hole held back arrives late.
    pub fn heal(&self) {
        self.link.send_replace(Link::Open);
    }
}

async fn relay(
    mut client: TcpStream,
    server: Option<TcpStream>,
    target: SocketAddr,
    delay: Duration,
    mut link: watch::Receiver<Link>,
) {
    let requests_link = link.clone();
    let passing = async {
        let mut server = if let Some(server) = server { server } else { TcpStream::connect(target).await? };
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::try_join!(
            pass(from_client, to_server, delay, Some(requests_link)),
            pass(from_server, to_client, delay, None)
        )
    };
    tokio::pin!(passing);
    loop {
        let now = *link.borrow_and_update();
        if now == Link::Cut {
            return;
        }
        tokio::select! {
            biased;
            changed = link.changed() => if changed.is_err() { return },
            _ = &mut passing, if now != Link::BlackHole => return,
        }
    }
}

/// One direction. With `link`, it passes only while that is fully open.
async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    delay: Duration,
    mut link: Option<watch::Receiver<Link>>,
) -> io::Result<()> {
    let (sent, mut on_the_way) = mpsc::channel::<(Instant, Vec<u8>)>(if delay.is_zero() { 1 } else { 4096 });
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = from.read(&mut buffer).await? {
            let _ = sent.send((Instant::now() + delay, buffer[..length].into())).await;
        }
        Ok(())
    };
    let write = async {
        while let Some((due, bytes)) = on_the_way.recv().await {
            if !delay.is_zero() {
                sleep_until(due).await;
            }
            if let Some(link) = &mut link {
                let _ = link.wait_for(|link| *link == Link::Open).await;
            }
            to.write_all(&bytes).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
