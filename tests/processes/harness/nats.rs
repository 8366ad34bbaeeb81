//! NATS with JetStream: one server, or a cluster of three.

use std::{
    fs,
    ops::{Deref, DerefMut},
    path::PathBuf,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Port, Process, Program, Proxy, Request, eventually, eventually_eq};

/// One server. It is also its [`Process`], to be killed or paused.
pub struct NatsNode {
    process: Process,
    pub port: Port,
    monitor: Port,
    _route: Port,
    folder: TempDir,
}

pub struct Nats {
    pub nodes: Vec<NatsNode>,
    /// What each route passes through, by its two nodes. Only [`Nats::with_breakable_routes`] has any.
    links: Vec<([usize; 2], Proxy)>,
}

impl Nats {
    pub async fn single() -> Self {
        Self::start(1, "", "").await
    }

    pub async fn cluster() -> Self {
        Self::start(3, "", "").await
    }

    /// Each server's file also gets `settings`, and `jetstream_settings` inside its `jetstream` block.
    pub async fn start(servers: usize, settings: &str, jetstream_settings: &str) -> Self {
        let routes: Vec<_> = (0..servers).map(|_| Port::claim()).collect();
        let urls = json!(routes.iter().map(|route| format!("nats://{route}")).collect::<Vec<_>>());
        Self::on_routes(routes, settings, jetstream_settings, |_| format!("routes: {urls}")).await
    }

    /// Servers that advertise only `nowhere`, so that neither they nor their clients find a way around a broken link.
    pub async fn with_breakable_routes(servers: usize, nowhere: &Port) -> Self {
        let (routes, mut links) = (Vec::from_iter((0..servers).map(|_| Port::claim())), Vec::new());
        for from in 0..servers {
            for (to, route) in routes.iter().enumerate().filter(|(to, _)| *to != from) {
                links.push(([from, to], Proxy::to(route).await));
            }
        }
        let routing = |node| {
            let urls = links.iter().filter(|([from, _], _)| *from == node).map(|(_, proxy)| proxy.url("nats"));
            format!("advertise: \"{nowhere}\", routes: {}", json!(urls.collect::<Vec<_>>()))
        };
        let nats = Self::on_routes(routes, &format!("client_advertise: \"{nowhere}\""), "", routing).await;
        Self { links, ..nats }
    }

    /// The links between `node` and the other servers.
    pub fn routes_of(&self, node: usize) -> impl Iterator<Item = &Proxy> {
        self.links.iter().filter(move |(ends, _)| ends.contains(&node)).map(|(_, proxy)| proxy)
    }

    async fn on_routes(
        routes: Vec<Port>,
        settings: &str,
        jetstream_settings: &str,
        routing: impl Fn(usize) -> String,
    ) -> Self {
        let servers = routes.len();
        let node = |(index, route): (usize, Port)| {
            let (port, monitor, folder) = (Port::claim(), Port::claim(), TempDir::new().unwrap());
            let store = folder.path().join("store");
            let mut config = format!(
                "server_name: n{index}\nlisten: \"{port}\"\nhttp: \"{monitor}\"\n{settings}\n\
                 jetstream {{\nstore_dir: {store:?}\n{jetstream_settings}\n}}\n"
            );
            if servers > 1 {
                config += &format!("cluster {{ name: test, listen: \"{route}\", {} }}\n", routing(index));
            }
            let path = folder.path().join("nats.conf");
            fs::write(&path, config).unwrap();
            let process = Program::server("nats-server").arg("--config").arg(path).spawn();
            NatsNode { process, port, monitor, _route: route, folder }
        };
        let mut nats = Self { nodes: routes.into_iter().enumerate().map(node).collect(), links: Vec::new() };
        nats.ready().await;
        nats
    }

    /// Waits until every server is up and, in a cluster, known to an elected leader.
    pub async fn ready(&mut self) {
        for node in &mut self.nodes {
            node.ready().await;
        }
        let followers = self.nodes.len() - 1;
        eventually("a JetStream leader that every server follows", async || {
            let mut most_current = 0;
            for node in &self.nodes {
                let report = node.report("jsz").await;
                let replicas = report["meta_cluster"]["replicas"].as_array().into_iter().flatten();
                most_current = replicas.filter(|replica| replica["current"] == true).count().max(most_current);
            }
            most_current == followers
        })
        .await;
    }

    /// The seed list, separated by commas.
    pub fn url(&self) -> String {
        self.nodes.iter().map(NatsNode::url).collect::<Vec<_>>().join(",")
    }

    pub fn kill(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.kill());
    }

    /// Kills every server that runs, and starts them all on their old ports and data.
    pub async fn restart(&mut self) {
        self.kill();
        self.nodes.iter_mut().for_each(|node| node.process.restart());
        self.ready().await;
    }

    /// Like [`Nats::restart`], but with all data lost.
    pub async fn wipe(&mut self) {
        self.kill();
        self.nodes.iter().for_each(|node| fs::remove_dir_all(node.folder.path().join("store")).unwrap());
        self.restart().await;
    }

    pub fn pause(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.pause());
    }

    pub fn resume(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.resume());
    }

    pub async fn client(&self) -> async_nats::Client {
        let seeds: Vec<_> = self.nodes.iter().map(NatsNode::url).collect();
        let options = async_nats::ConnectOptions::new().request_timeout(Some(Duration::from_secs(3)));
        options.connect(seeds).await.unwrap()
    }

    /// Calls `$JS.API.<path>` until it is answered, which an election can delay.
    pub async fn api(&self, path: &str, request: Value) -> Value {
        let (client, mut answer) = (self.client().await, Value::Null);
        let body = if request.is_null() { String::new() } else { request.to_string() };
        eventually(&format!("an answer to {path}"), async || {
            let reply = client.request(format!("$JS.API.{path}"), body.clone().into()).await;
            answer = reply.map_or(Value::Null, |reply| serde_json::from_slice(&reply.payload).unwrap());
            !answer.is_null() && answer["error"]["code"] != 503
        })
        .await;
        answer
    }

    /// The `config`, `state` and `cluster` of up to 256 streams.
    pub async fn streams(&self) -> Vec<Value> {
        self.api("STREAM.LIST", Value::Null).await["streams"].as_array().cloned().unwrap_or_default()
    }

    /// Those of [`Nats::streams`] that are a project's log.
    pub async fn logs(&self) -> Vec<Value> {
        let is_log = |stream: &Value| stream["config"]["name"].as_str().unwrap().starts_with("lobby_log_");
        self.streams().await.into_iter().filter(is_log).collect()
    }

    /// The heads of the logs that it holds, awake or asleep.
    pub async fn heads(&self) -> Vec<Value> {
        let info = self.api("STREAM.INFO.lobby_heads", json!({ "subjects_filter": ">" })).await;
        let mut heads = Vec::new();
        for subject in info["state"]["subjects"].as_object().into_iter().flat_map(|subjects| subjects.keys()) {
            let answer = self.api("STREAM.MSG.GET.lobby_heads", json!({ "last_by_subj": subject })).await;
            let json = BASE64_STANDARD.decode(answer["message"]["data"].as_str().unwrap()).unwrap();
            heads.extend(serde_json::from_slice::<Value>(&json).unwrap().pointer("/state/held").cloned());
        }
        heads
    }

    /// Waits until it holds `count` logs, and none of them has a stream.
    pub async fn has_asleep(&self, count: usize) {
        eventually_eq("streams, and sleeping heads", (0, count), async || {
            (self.logs().await.len(), self.heads().await.iter().filter(|head| head["live"].is_null()).count())
        })
        .await;
    }

    /// What is sent to `subject` from now on.
    pub async fn watch(&self, subject: &str) -> async_nats::Subscriber {
        let client = self.client().await;
        let messages = client.subscribe(subject.to_owned()).await.unwrap();
        // Its answer shows that the server has the subscription.
        client.request("$JS.API.INFO", "".into()).await.unwrap();
        messages
    }

    /// The index of the node that leads `stream`.
    pub async fn leader(&self, stream: &str) -> usize {
        let mut leader = None;
        eventually(&format!("a leader of {stream}"), async || {
            let info = self.api(&format!("STREAM.INFO.{stream}"), Value::Null).await;
            leader = info["cluster"]["leader"].as_str().and_then(|name| name.strip_prefix('n')?.parse().ok());
            leader.is_some()
        })
        .await;
        leader.unwrap()
    }
}

impl NatsNode {
    pub fn url(&self) -> String {
        format!("nats://{}", self.port)
    }

    /// A page of the monitoring port, such as `varz`. Null while the server is down.
    pub async fn report(&self, page: &str) -> Value {
        let answer = Request::new("GET", format!("http://{}/{page}", self.monitor)).try_send().await;
        answer.ok().and_then(|answer| serde_json::from_slice(&answer.body).ok()).unwrap_or_default()
    }

    /// Has a folder for each of its streams.
    pub fn streams_folder(&self) -> PathBuf {
        self.folder.path().join("store/jetstream/$G/streams")
    }

    /// Changes its file, for its next start.
    pub fn edit_settings(&self, edit: impl FnOnce(String) -> String) {
        let path = self.folder.path().join("nats.conf");
        fs::write(&path, edit(fs::read_to_string(&path).unwrap())).unwrap();
    }

    /// Kills it if it runs, and starts it on its old ports and data.
    pub async fn restart(&mut self) {
        self.process.restart();
        self.ready().await;
    }

    async fn ready(&mut self) {
        eventually("NATS to take clients", async || {
            self.process.require_running();
            tokio::net::TcpStream::connect(self.port.address()).await.is_ok()
        })
        .await;
    }
}

impl Deref for NatsNode {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for NatsNode {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
