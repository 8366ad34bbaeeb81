//! `lobby serve`, and what a test asks of it.

use std::{
    ffi::OsStr,
    ops::{Deref, DerefMut},
};

use serde_json::{Value, json};

use super::{Answer, Host, Port, Process, Program, Request, Version, eventually, lobby};

pub const SECRET: &str = "the-secret-of-the-tests";

/// It is also its [`Process`], to be killed, paused or terminated.
pub struct Gateway {
    process: Process,
    pub port: Port,
    pub admin_port: Port,
}

impl Gateway {
    /// `lobby serve FLAGS` with [`SECRET`]. Without store flags it has an embedded store of its own.
    pub fn program(flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Program {
        lobby(["serve"]).args(flags).env("LOBBY_SECRET", SECRET)
    }

    /// Starts [`Gateway::program`] and waits until it is ready.
    pub async fn start(flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self::start_program(Self::program(flags)).await
    }

    pub async fn start_program(program: Program) -> Self {
        let mut gateway = Self::spawn(program);
        gateway.ready().await;
        gateway
    }

    /// Gives `program` its ports and starts it, without waiting.
    pub fn spawn(program: Program) -> Self {
        let (port, admin_port) = (Port::claim(), Port::claim());
        let process = program.args(["--listen", &port.to_string(), "--admin-listen", &admin_port.to_string()]).spawn();
        Self { process, port, admin_port }
    }

    pub async fn ready(&mut self) {
        eventually("the gateway to be ready", async || {
            self.process.require_running();
            self.probe("/readyz").await == Some(200)
        })
        .await;
    }

    /// Kills it if it runs, starts it on its old ports and data, and waits until it is ready.
    pub async fn restart(&mut self) {
        self.process.restart();
        self.ready().await;
    }

    /// [`Gateway::restart`] with another version's binary: an upgrade, or the way back.
    pub async fn restart_as(&mut self, version: Version) {
        self.process.program = self.process.program.clone().version(version);
        self.restart().await;
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port)
    }

    pub fn admin_url(&self) -> String {
        format!("http://{}", self.admin_port)
    }

    /// The status of a page on the admin port, or `None` if nothing answers.
    pub async fn probe(&self, path: &str) -> Option<u16> {
        Request::new("GET", self.admin_url() + path).try_send().await.ok().map(|answer| answer.status)
    }

    pub async fn metrics(&self) -> Metrics {
        Metrics(Request::new("GET", self.admin_url() + "/metrics").send().await.expect(200).text())
    }

    /// [`Metrics::sum`] of a fresh scrape.
    pub async fn metric(&self, selector: &str) -> f64 {
        self.metrics().await.sum(selector)
    }

    /// The JSON of one of the console's routes.
    pub async fn console(&self, route: &str) -> Value {
        Request::new("GET", format!("{}/api/{route}", self.admin_url())).bearer(SECRET).send().await.expect(200).json()
    }

    /// A request that carries [`SECRET`].
    pub fn request(&self, method: &str, path: &str) -> Request {
        Request::new(method, self.url() + path).bearer(SECRET)
    }

    pub async fn directory(&self) -> Value {
        self.request("GET", "/").send().await.expect(200).json()
    }

    /// The ids of the directory's channels, sorted.
    pub async fn channel_ids(&self) -> Vec<String> {
        let directory = self.directory().await;
        let channels = directory["channels"].as_array().unwrap().iter();
        let mut ids: Vec<_> = channels.map(|channel| channel["id"].as_str().unwrap().to_owned()).collect();
        ids.sort();
        ids
    }

    pub async fn try_publish(&self, host: &str, channels: Value) -> Answer {
        let body = json!({ "login": "dev", "channels": channels });
        self.request("PUT", &format!("/hosts/{host}")).json(&body).send().await
    }

    pub async fn publish(&self, host: &str, channels: Value) {
        self.try_publish(host, channels).await.expect(204);
    }

    /// A socket that has not said hello.
    pub async fn open(&self, project: &str) -> Host {
        Host::open(&self.port, project).await
    }

    /// A socket that has said hello, with no cursor, and is synced.
    pub async fn join(&self, project: &str, host: &str) -> Host {
        self.open(project).await.hello(json!({ "host": host })).await
    }

    /// Like [`Gateway::join`], and present under the host's name.
    pub async fn appear(&self, project: &str, login: &str) -> Host {
        let host = self.join(project, login).await;
        host.present(super::person(login)).await;
        host
    }

    /// Like [`Gateway::join`], from the cursor `since`.
    pub async fn resume_from(&self, project: &str, host: &str, since: u64) -> Host {
        self.open(project).await.hello(json!({ "host": host, "since": since })).await
    }
}

impl Deref for Gateway {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Gateway {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// One scrape, in Prometheus's text format.
pub struct Metrics(pub String);

impl Metrics {
    /// The samples that match a selector such as `lobby_shard_up{shard="b",store="nats"}`.
    pub fn samples(&self, selector: &str) -> Vec<f64> {
        fn split(series: &str) -> (&str, Vec<&str>) {
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            (name, labels.trim_end_matches('}').split_terminator(',').collect())
        }
        let (name, wanted) = split(selector);
        let sample = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let (found, labels) = split(series);
            (found == name && wanted.iter().all(|label| labels.contains(label))).then(|| value.parse().unwrap())
        };
        self.0.lines().filter_map(sample).collect()
    }

    /// The sum of [`Metrics::samples`]: zero when there are none, as for a counter that never counted.
    pub fn sum(&self, selector: &str) -> f64 {
        self.samples(selector).iter().sum()
    }
}
