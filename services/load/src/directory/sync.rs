//! A simulated host's directory syncs: it publishes its channels, then reads everybody's.

use std::{sync::Arc, time::Duration};

use lobby_host::{Client, Failure};
use lobby_protocol::directory::HostName;
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::time::{Instant, sleep};

use crate::{
    checks::{directory::Excerpt, violation::Violation},
    event::CHANNELS_PER_HOST,
    fleet::Fleet,
};

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    hosts: Vec<Row<'a>>,
    #[serde(borrow)]
    channels: Vec<Row<'a>>,
}

/// A host or a listing. Real ones may hold anything, so only ours are looked into.
#[derive(Deserialize)]
struct Row<'a> {
    #[serde(borrow)]
    lobby_load: Option<&'a RawValue>,
}

fn excerpt(body: &str, project_id: &str, hosts: usize) -> Result<Excerpt, serde_json::Error> {
    let (answer, mut excerpt) = (serde_json::from_str::<Answer<'_>>(body)?, Excerpt::empty(hosts));
    for (rows, values) in [(answer.hosts, &mut excerpt.revisions), (answer.channels, &mut excerpt.versions)] {
        let marks = rows.iter().filter_map(|row| serde_json::from_str(row.lobby_load?.get()).ok());
        for (_, index, value) in marks.filter(|mark: &(&str, usize, u32)| mark.0 == project_id) {
            if let Some(slot) = values.get_mut(index) {
                *slot = value;
            }
        }
    }
    Ok(excerpt)
}

struct Syncer {
    fleet: Arc<Fleet>,
    project: usize,
    host: usize,
    etag: Option<String>,
    excerpt: Excerpt,
}

/// Syncs now and then, after a resync, and at the end until the project's copies agree.
pub async fn keep_syncing(fleet: Arc<Fleet>, project: usize, host: usize) {
    // Each read holds every host's listings, so a large fleet reads less often.
    let interval = Duration::from_secs(10).max(Duration::from_millis(100) * fleet.workload.sockets() as u32);
    let (mut due, mut turn) = (Instant::now() + interval.mul_f64(fastrand::f64()), project + host);
    let excerpt = Excerpt::empty(fleet.workload.hosts);
    let mut syncer = Syncer { fleet: fleet.clone(), project, host, etag: None, excerpt };
    loop {
        sleep(Duration::from_millis(fastrand::u64(250..1000))).await;
        let is_needed = fleet.projects[project].lock().directory.as_ref().is_some_and(|directory| {
            directory.owes_a_read(host) || (fleet.has_stopped() && directory.mismatched().next().is_some())
        });
        if is_needed || Instant::now() >= due {
            let _turn = fleet.syncs_at_once.acquire().await;
            turn += 1;
            match syncer.sync(fleet.client(turn)).await {
                Ok(()) => due = Instant::now() + interval,
                Err(failure) => fleet.recorder.setback(&failure.to_string()),
            }
        }
    }
}

impl Syncer {
    async fn sync(&mut self, client: &Client) -> Result<(), Failure> {
        let (fleet, host) = (&self.fleet, self.host);
        let (project, key) = (&fleet.projects[self.project], format!("{}:{}", fleet.run, self.project));
        let Ok(name) = HostName::new(&fleet.host_name(self.project, host)) else { return Ok(()) };
        let Some((revision, versions)) = project.lock().directory.as_mut().map(|directory| directory.publish(host))
        else {
            return Ok(());
        };
        let listing = |(channel, version): (usize, &u32)| json!({ "id": format!("{name}-{channel}"), "lobby_load": (&key, host * CHANNELS_PER_HOST + channel, version) });
        let channels: Vec<_> = versions.iter().enumerate().map(listing).collect();
        let body = json!({ "login": "load", "lobby_load": (&key, host, revision), "channels": channels });
        client.publish(&name, &body.to_string()).await?;
        let acknowledged = project.lock().directory.as_mut().map_or_else(Vec::new, |directory| {
            directory.acknowledge(host, revision);
            directory.acknowledged()
        });

        if let Some(reading) = client.read(self.etag.as_deref()).await? {
            let read = excerpt(&reading.body, &key, fleet.workload.hosts);
            self.excerpt = read.map_err(|error| Failure::Unreadable(error.to_string()))?;
            self.etag = reading.etag;
        }
        fleet.recorder.counts().directory_reads += 1;
        let mut project = project.lock();
        let stale = project.directory.as_mut().map(|directory| directory.read(host, &acknowledged, &self.excerpt));
        stale.into_iter().flatten().for_each(|host| project.history.violated(Violation::StaleRead { host }));
        Ok(())
    }
}
