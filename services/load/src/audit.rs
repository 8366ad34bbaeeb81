//! Reads each project's log back after its hosts have left, so that it comes from the store.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt, stream};
use lobby_host::{Client, Failure};
use lobby_protocol::{Epoch, Seq, down::Down, up};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_tungstenite::tungstenite::Message;

use crate::{
    checks::{history::Audit, violation::Violation},
    fleet::{Fleet, retry},
    workload::MOST_EVENTS,
};

const AT_ONCE: usize = 32;
const REPLAY_TIMEOUT: Duration = Duration::from_secs(10);

/// Concludes every project's history against its log. Returns how many events were read back.
pub async fn conclude(fleet: &Fleet) -> u64 {
    let deadline = Instant::now() + fleet.workload.settle.max(REPLAY_TIMEOUT);
    let conclude = |project: usize| async move {
        if fleet.projects[project].lock().history.sent_count() == 0 {
            return 0;
        }
        let time_left = deadline.saturating_duration_since(Instant::now());
        let reading = retry(fleet.clients_of(project), time_left, |client| read_log(fleet, client, project));
        let audit = match timeout_at(deadline + Duration::from_secs(1), reading).await {
            Ok(read) => read.map_err(|failure| failure.to_string()),
            Err(_) => Err("the time to settle ran out".into()),
        };
        let history = &mut fleet.projects[project].lock().history;
        history.conclude(audit.as_ref().ok());
        audit.map(|audit| audit.events.len() as u64).unwrap_or_else(|cause| {
            history.violated(Violation::Unaudited(cause));
            0
        })
    };
    let counts = stream::iter(0..fleet.workload.projects).map(conclude).buffer_unordered(AT_ONCE);
    counts.fold(0, |sum, count| std::future::ready(sum + count)).await
}

async fn read_log(fleet: &Fleet, client: &Client, project: usize) -> Result<Audit, Failure> {
    let (head, _) = replay(fleet, client, project, None).await?;
    let floor = head.epoch.as_deref().and_then(|epoch| fleet.projects[project].lock().history.floor(epoch));
    let span =
        floor.map_or(0, |floor| head.last.saturating_sub(floor)).min(fleet.workload.retain_events).min(MOST_EVENTS);
    if span == 0 {
        return Ok(head);
    }
    let (audit, resync) = replay(fleet, client, project, Some(head.last - span)).await?;
    if resync {
        fleet.projects[project].lock().history.violated(Violation::Trimmed(span));
        return Ok(head);
    }
    Ok(audit)
}

/// What a hello gets up to `synced`, and whether that said to resync.
async fn replay(fleet: &Fleet, client: &Client, project: usize, since: Option<Seq>) -> Result<(Audit, bool), Failure> {
    let mut socket = client.open(&fleet.ids[project]).await?;
    let reading = async {
        socket.send(Message::text(up::hello("load-audit", &fleet.run, since, None, true))).await.ok()?;
        let mut audit = Audit::default();
        loop {
            let Message::Text(text) = socket.next().await?.ok()? else { continue };
            match Down::parse(&text) {
                Some(Down::Lifecycle { seq, event, .. }) => {
                    audit.events.extend(fleet.events.read(event.get()).map(|header| (seq, header.id)));
                }
                Some(Down::Synced { seq, epoch, resync }) => {
                    // Bounded, in case the head is not what it was a moment ago.
                    let since = since.unwrap_or(seq).max(seq.saturating_sub(MOST_EVENTS));
                    return Some((
                        Audit { epoch: epoch.as_ref().map(Epoch::to_string), last: seq, since, ..audit },
                        resync,
                    ));
                }
                _ => {}
            }
        }
    };
    let unfinished = || Failure::Unreachable { url: client.url().to_string(), cause: "a replay did not finish".into() };
    timeout(REPLAY_TIMEOUT, reading).await.ok().flatten().ok_or_else(unfinished)
}
