//! A host that knows only the wire. It shares no code with the product, and does only what its test says.

use std::{
    net::{Shutdown, SocketAddr},
    ops::Deref,
    sync::Arc,
    time::Duration,
};

use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use serde_json::{Value, json};
use socket2::{SockRef, Socket};
use tokio::{
    net::{TcpSocket, TcpStream},
    sync::Mutex,
};
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{self, Message, client::IntoClientRequest, protocol::WebSocketConfig},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, PATIENCE, Port, SECRET, within};

type Wire = WebSocketStream<TcpStream>;

/// An event that can be told from a resent one.
pub fn event(channel: impl ToString) -> Value {
    json!({ "channel": channel.to_string(), "kind": "created", "at": 1, "listing": { "id": channel.to_string() } })
}

/// One [`event`] for each of these numbers, each in a channel of its own.
pub fn numbered(numbers: impl IntoIterator<Item = u64>) -> Vec<Value> {
    numbers.into_iter().map(|number| event(format!("c{number}"))).collect()
}

/// An [`event`] with `bytes` more, which hardly compress.
pub fn noisy(channel: impl ToString, bytes: usize) -> Value {
    with(event(channel), "summary", String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(bytes)))
}

/// `value` with one more member.
pub fn with(mut value: Value, name: &str, member: impl Into<Value>) -> Value {
    value[name] = member.into();
    value
}

pub fn person(login: &str) -> Value {
    json!({ "login": login, "channels": [] })
}

pub fn seqs(frames: &[Value]) -> Vec<u64> {
    frames.iter().map(|frame| frame["seq"].as_u64().unwrap()).collect()
}

/// A socket's sending half. A frame for a closed socket is lost; reading tells why it closed.
#[derive(Clone)]
pub struct Sender(Arc<Mutex<SplitSink<Wire, Message>>>);

impl Sender {
    pub async fn send_message(&self, message: Message) {
        let _ =
            within(PATIENCE, "the gateway to take a frame", async { self.0.lock().await.send(message).await }).await;
    }

    /// Sends a text frame: JSON, or any other text.
    pub async fn send(&self, frame: impl ToString) {
        self.send_message(Message::text(frame.to_string())).await;
    }

    pub async fn send_event(&self, event: &Value) {
        self.send(json!({ "op": "lifecycle", "event": event })).await;
    }

    pub async fn present(&self, presence: Value) {
        self.send(json!({ "op": "presence", "presence": presence })).await;
    }
}

/// It is also its [`Sender`]. It reads only when asked to, and dropping it ends the socket without a close frame.
pub struct Host {
    sender: Sender,
    frames: SplitStream<Wire>,
    tcp: Socket,
    pinger: Option<AbortOnDropHandle<()>>,
    /// The events that came before the answer to hello.
    pub replayed: Vec<Value>,
    /// The latest `synced` frame.
    pub synced: Value,
    /// The latest list of people.
    pub roster: Option<Vec<Value>>,
    /// The close code and reason, once read: 1006 when there was no close frame.
    pub close: Option<(u16, String)>,
}

impl Host {
    /// The path of a project's lobby, with every byte escaped that is not a letter or a digit.
    pub fn path(project: &str) -> String {
        let escape =
            |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") };
        format!("/lobbies/{}", project.bytes().map(escape).collect::<String>())
    }

    pub async fn open(port: &Port, project: &str) -> Self {
        Self::open_on(TcpSocket::new_v4().unwrap(), port, project).await
    }

    /// Like [`Host::open`], on a socket that the test has tuned.
    pub async fn open_on(socket: TcpSocket, port: &Port, project: &str) -> Self {
        let stream = socket.connect(port.address()).await.unwrap();
        let opened = Self::upgrade(stream, &Self::path(project), SECRET).await;
        opened
            .unwrap_or_else(|refusal| panic!("no upgrade: {:?}", refusal.map(|answer| (answer.status, answer.text()))))
    }

    /// Fails with the gateway's answer, or with `None` if there was none.
    pub async fn try_open(port: impl Into<SocketAddr>, path: &str, secret: &str) -> Result<Self, Option<Answer>> {
        Self::upgrade(TcpStream::connect(port.into()).await.map_err(|_| None)?, path, secret).await
    }

    async fn upgrade(stream: TcpStream, path: &str, secret: &str) -> Result<Self, Option<Answer>> {
        stream.set_nodelay(true).map_err(|_| None)?;
        let tcp = SockRef::from(&stream).try_clone().unwrap();
        let mut request = format!("ws://localhost{path}").into_client_request().unwrap();
        request.headers_mut().insert("authorization", format!("Bearer {secret}").parse().unwrap());
        let config = WebSocketConfig::default().read_buffer_size(8 << 10);
        match within(PATIENCE, "an upgrade", Box::pin(client_async_with_config(request, stream, Some(config)))).await {
            Ok((wire, _)) => {
                let (sink, frames) = wire.split();
                let (sender, replayed) = (Sender(Arc::new(Mutex::new(sink))), Vec::new());
                Ok(Self { sender, frames, tcp, pinger: None, replayed, synced: Value::Null, roster: None, close: None })
            }
            Err(tungstenite::Error::Http(response)) => {
                let (head, body) = response.into_parts();
                Err(Some(Answer {
                    status: head.status.as_u16(),
                    headers: head.headers,
                    body: body.unwrap_or_default(),
                }))
            }
            Err(_) => Err(None),
        }
    }

    /// Says hello with these fields, and reads up to `synced`.
    pub async fn hello(mut self, mut fields: Value) -> Self {
        fields["op"] = "hello".into();
        self.send(fields).await;
        loop {
            let frame = self.read().await;
            match frame["kind"].as_str() {
                Some("synced") => return self,
                Some("lifecycle") => self.replayed.push(frame),
                Some("pong") => {}
                _ => panic!("{frame} came before synced"),
            }
        }
    }

    /// The answer to hello: the seqs replayed, the seq to resume from, and whether to resync.
    pub fn answer(&self) -> (Vec<u64>, u64, bool) {
        (seqs(&self.replayed), self.synced["seq"].as_u64().unwrap(), self.synced["resync"].as_bool().unwrap())
    }

    /// Pings several times a second from now on, for a gateway with a short `--silence`.
    pub fn keep_alive(mut self) -> Self {
        let sender = self.sender();
        self.pinger = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                sender.send("ping").await;
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        })));
        self
    }

    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// The next frame as sent, or `None` once the socket has closed.
    pub async fn read_text(&mut self) -> Option<String> {
        while self.close.is_none() {
            self.close = match within(PATIENCE, "a frame", self.frames.next()).await {
                Some(Ok(Message::Text(text))) => return Some(text.to_string()),
                Some(Ok(Message::Binary(_))) => panic!("a gateway sends only text"),
                Some(Ok(Message::Close(Some(frame)))) => Some((frame.code.into(), frame.reason.to_string())),
                Some(Ok(Message::Close(None))) => Some((1005, String::new())),
                Some(Ok(_)) => None,
                Some(Err(_)) | None => Some((1006, String::new())),
            };
        }
        None
    }

    /// The next frame, a pong as `{"kind":"pong"}`, or `None` once the socket has closed.
    pub async fn try_read(&mut self) -> Option<Value> {
        let frame: Value = match self.read_text().await?.as_str() {
            "pong" => json!({ "kind": "pong" }),
            text => serde_json::from_str(text).unwrap_or_else(|_| panic!("{text:.300} is not JSON")),
        };
        match frame["kind"].as_str() {
            Some("presence") => self.roster = frame["people"].as_array().cloned(),
            Some("synced") => self.synced = frame.clone(),
            _ => {}
        }
        Some(frame)
    }

    pub async fn read(&mut self) -> Value {
        self.try_read().await.unwrap_or_else(|| panic!("the socket closed: {:?}", self.close))
    }

    /// The next frame of `kind`. Only presence and pongs may come before it.
    pub async fn next(&mut self, kind: &str) -> Value {
        within(PATIENCE, &format!("a {kind} frame"), async {
            loop {
                let frame = self.read().await;
                if frame["kind"] == kind {
                    return frame;
                }
                let is_aside = matches!(frame["kind"].as_str(), Some("presence" | "presence_delta" | "pong"));
                assert!(is_aside, "expected a {kind} frame, not {:.300}", frame.to_string());
            }
        })
        .await
    }

    /// Like [`Host::events`] during a fault, when `synced` may come again. It must not ask for a resync.
    pub async fn events_despite_faults(&mut self, count: usize) -> Vec<Value> {
        let mut frames = Vec::new();
        while frames.len() < count {
            let frame = self.read().await;
            assert!(frame["resync"] != true && frame["kind"] != "error", "{frame}");
            frames.extend(Some(frame).filter(|frame| frame["kind"] == "lifecycle" && frame["repeat"] != true));
        }
        frames
    }

    pub async fn events(&mut self, count: usize) -> Vec<Value> {
        let mut frames = Vec::new();
        while frames.len() < count {
            frames.push(self.next("lifecycle").await);
        }
        frames
    }

    /// Sends events, and returns as many lifecycle frames.
    pub async fn emit(&mut self, events: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let (sender, events) = (self.sender(), Vec::from_iter(events));
        let sending = async {
            for event in &events {
                sender.send_event(event).await;
            }
        };
        tokio::join!(sending, self.events(events.len())).1
    }

    /// Sends one [`event`] and returns the seq of its echo, which must be the next event.
    pub async fn emit_one(&mut self, channel: &str) -> u64 {
        let echo = self.emit([event(channel)]).await.remove(0);
        assert_eq!(echo["event"]["channel"], channel, "{echo}");
        echo["seq"].as_u64().unwrap()
    }

    /// Like [`Host::emit_one`] while a fault may still show: it resends after each `synced`, as a host does.
    pub async fn insist(&mut self, channel: &str) -> u64 {
        self.send_event(&event(channel)).await;
        loop {
            let frame = self.read().await;
            if frame["kind"] == "synced" {
                self.send_event(&event(channel)).await;
            } else if frame["kind"] == "lifecycle" && frame["event"]["channel"] == channel {
                return frame["seq"].as_u64().unwrap();
            }
        }
    }

    /// Reads up to a `synced` that asks for a resync, and returns it. No event may come before it.
    pub async fn resync(&mut self) -> Value {
        while self.next("synced").await["resync"] != true {}
        self.synced.clone()
    }

    /// Reads, passing over other frames, until the roster is as wanted.
    pub async fn roster_where(&mut self, wanted: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        let reading = async {
            while !self.roster.as_deref().is_some_and(&wanted) {
                self.read().await;
            }
        };
        let in_time = tokio::time::timeout(PATIENCE - Duration::from_secs(1), reading).await.is_ok();
        assert!(in_time, "the roster stayed {}", json!(self.roster));
        self.roster.clone().unwrap()
    }

    /// Reads until the roster has exactly these logins, in any order.
    pub async fn sees(&mut self, logins: &[&str]) -> Vec<Value> {
        let mut wanted = logins.to_vec();
        wanted.sort();
        self.roster_where(|people| {
            let mut found: Vec<_> = people.iter().map(|person| person["login"].as_str().unwrap()).collect();
            found.sort();
            found == wanted
        })
        .await
    }

    /// Reads to the end, and returns the close code and reason.
    pub async fn closed(&mut self) -> (u16, &str) {
        within(PATIENCE, "the socket to close", async { while self.try_read().await.is_some() {} }).await;
        self.close.as_ref().map(|(code, reason)| (*code, reason.as_str())).unwrap()
    }

    /// Sends TCP's FIN, and no close frame.
    pub fn shut_down(&self) {
        self.tcp.shutdown(Shutdown::Write).unwrap();
    }

    /// Ends the socket with TCP's RST.
    pub fn reset(self) {
        self.tcp.set_linger(Some(Duration::ZERO)).unwrap();
    }
}

impl Deref for Host {
    type Target = Sender;

    fn deref(&self) -> &Sender {
        &self.sender
    }
}
