use std::io::Write;

use lobby_protocol::{Head, ProjectId};

use super::{ArchiveError, Counts, FORMAT, Line, TIMEOUT, Verbatim};
use crate::{
    Retry, StoreError,
    domain::log::{Stored, read_range},
    store::Store,
};

/// Writes everything that `store` holds. Gateways may keep serving: each log, and the directory, is as it was at
/// one moment. The directory is read last, so it already shows what every exported event says.
pub async fn export(store: &Store, out: &mut impl Write) -> Result<Counts, ArchiveError> {
    let mut writer = Writer { out, counts: Counts::default() };
    writer.write(&Line::LobbyExport { format: FORMAT })?;
    let list = || async {
        let (logs, mut problems) = store.logs().await;
        if store.health().moving {
            problems.push(StoreError::Refused("logs are being moved between shards; finish that first".into()));
        }
        problems.pop().map_or(Ok(logs), Err)
    };
    for log in Retry::within(TIMEOUT).run(list).await? {
        let (Head { epoch: Some(epoch), last, .. }, events) =
            Retry::within(TIMEOUT).run(|| read(store, &log.project)).await?
        else {
            continue;
        };
        writer.write(&Line::Log { project: log.project, epoch, last })?;
        for Stored { seq, received_ms, json, .. } in events {
            let event = String::from_utf8(json.into()).map_err(|error| StoreError::damaged("an event", error))?;
            writer.write(&Line::Event { seq, received: received_ms, event: Verbatim(event) })?;
        }
    }
    let snapshot = Retry::within(TIMEOUT).run(|| store.directory().read()).await?;
    for host in snapshot.hosts() {
        let channels = Verbatim(format!("[{}]", host.joined().text()));
        writer.write(&Line::Host { name: host.name.to_string(), row: Verbatim(host.row.to_string()), channels })?;
    }
    for share in snapshot.shares() {
        writer.write(&Line::Share(Verbatim(share.row.to_string())))?;
    }
    let revocations = store.directory().revocations().borrow().clone();
    for revocation in revocations.iter().flat_map(|all| all.iter()) {
        writer.write(&Line::Revocation(revocation.clone()))?;
    }
    let counts = writer.counts;
    writer.write(&Line::End(counts))?;
    Ok(counts)
}

async fn read(store: &Store, project: &ProjectId) -> Result<(Head, Vec<Stored>), StoreError> {
    let log = store.log(project);
    let head = log.head().await?;
    let Some(epoch) = &head.epoch else { return Ok((head, Vec::new())) };
    let page = read_range(&*log, epoch, head.first..=head.last).await?;
    Ok((head, page.events))
}

struct Writer<'a, W> {
    out: &'a mut W,
    counts: Counts,
}

impl<W: Write> Writer<'_, W> {
    fn write(&mut self, line: &Line) -> std::io::Result<()> {
        self.counts.count(line);
        serde_json::to_writer(&mut *self.out, line)?;
        self.out.write_all(b"\n")
    }
}
