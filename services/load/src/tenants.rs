//! The `tenants` scenario. Each project is a team's only one, and all teams use the same names for everything.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use lobby_host::{Client, Credential, Failure, Method};
use lobby_protocol::directory::{Changes, HostName};
use serde::Deserialize;
use tokio::time::sleep;

use crate::{checks::violation::Violation, fleet::Fleet};

/// Removing a team takes two seconds, most of them idle.
const TEAMS_AT_ONCE: usize = 64;
const WAIT: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_millis(100);
const PUBLISH_EVERY_MS: std::ops::Range<u64> = 500..1500;

fn path(fleet: &Fleet, team: usize) -> String {
    format!("/teams/load-{}-{team}", fleet.run)
}

/// Makes the teams, and gives the fleet their clients.
pub async fn create(fleet: &Fleet) -> Result<(), Failure> {
    let mut teams =
        stream::iter(0..fleet.workload.projects).map(|team| create_one(fleet, team)).buffered(TEAMS_AT_ONCE);
    let mut clients = Vec::new();
    while let Some(team) = teams.next().await {
        clients.push(team?);
    }
    fleet.team_clients.get_or_init(|| clients);
    Ok(())
}

async fn create_one(fleet: &Fleet, team: usize) -> Result<Vec<Client>, Failure> {
    #[derive(Deserialize)]
    struct Made {
        secret: String,
    }
    let post = |path: String| async move {
        fleet.retry(fleet.workload.settle, |client| client.call(Method::POST, &path, None)).await
    };
    let answer = match post(path(fleet, team)).await {
        // An earlier try made it, and its answer was lost.
        Err(failure) if failure.status() == Some(409) => post(path(fleet, team) + "/secret").await.or(Err(failure)),
        answer => answer,
    };
    let Made { secret } = serde_json::from_str(&answer?).map_err(|error| Failure::Unreadable(error.to_string()))?;
    fleet.workload.urls.iter().map(|url| Client::new(url.clone(), Credential::fixed(secret.clone()))).collect()
}

/// Removes the teams with all that they hold, and says how many may be left.
pub async fn remove(fleet: &Fleet) -> usize {
    let remove = |team| async move {
        let path = path(fleet, team);
        let removal = fleet.retry(fleet.workload.settle, |client| client.call(Method::DELETE, &path, None)).await;
        removal.err().is_none_or(|failure| failure.status() == Some(404))
    };
    // Where one removal has run out of time, the rest would too.
    let removed = stream::iter(0..fleet.workload.projects).map(remove).buffer_unordered(TEAMS_AT_ONCE);
    fleet.workload.projects - removed.take_while(|removed| std::future::ready(*removed)).count().await
}

/// Publishes about once a second, until the run stops and its last publication is acknowledged.
pub async fn keep_publishing(fleet: Arc<Fleet>, team: usize, host: usize) {
    let Ok(name) = HostName::new(&fleet.host_name(team, host)) else { return };
    for turn in host.. {
        let Some(body) = fleet.projects[team].lock().feed.as_mut().map(|feed| feed.publish(name.as_str())) else {
            return;
        };
        let outcome = fleet.client_of(team, turn).publish(&name, &body).await;
        let pause = sleep(Duration::from_millis(fastrand::u64(PUBLISH_EVERY_MS)));
        if let Err(failure) = outcome {
            fleet.recorder.setback(&failure.to_string());
            pause.await;
        } else if fleet.stopped.run_until_cancelled(pause).await.is_none() {
            return;
        }
    }
}

/// Takes each cursor to the next gateway, since it must be good on any.
pub async fn keep_following(fleet: Arc<Fleet>, team: usize, host: usize) {
    let mut cursor = None;
    for turn in host.. {
        match follow(&fleet, fleet.client_of(team, turn), team, host, cursor.as_deref()).await {
            Ok(next) => cursor = Some(next),
            Err(failure) => {
                fleet.recorder.setback(&failure.to_string());
                sleep(RETRY_AFTER).await;
            }
        }
    }
}

async fn follow(
    fleet: &Fleet,
    client: &Client,
    team: usize,
    host: usize,
    since: Option<&str>,
) -> Result<String, Failure> {
    let body = client.changes(since, WAIT).await?;
    let changes = Changes::parse(&body).map_err(|error| Failure::Unreadable(error.to_string()))?;
    fleet.recorder.counts().directory_reads += 1;
    let mut project = fleet.projects[team].lock();
    if project.feed.as_mut().is_some_and(|feed| feed.apply(host, &changes).is_err()) {
        project.history.violated(Violation::ForeignRow { host });
    }
    Ok(changes.cursor.into_owned())
}
