use std::{
    collections::HashSet,
    io::{BufRead, Read},
};

use lobby_protocol::{ProjectId, directory::HostName, json::Object};
use serde_json::value::RawValue;

use super::{ArchiveError, Counts, FORMAT, Line, TIMEOUT, Verbatim};
use crate::{
    Retry, StoreError,
    domain::{
        directory::{PublishError, Revocation},
        log::{Stored, WholeLog},
    },
    store::Store,
};

const MOST_LINE_BYTES: u64 = 1 << 30;

enum Item {
    Host { name: HostName, row: String, channels: String },
    Share { project: String, person: String, row: String },
    Revocation(Revocation),
    Log(WholeLog),
}

/// Reads a whole export without storing anything. With a `store`, also checks that none of its logs is in the way.
pub async fn check(input: impl BufRead, store: Option<&Store>) -> Result<Counts, ArchiveError> {
    let mut reader = Reader::new(input);
    while let Some(item) = reader.item()? {
        if let (Item::Log(log), Some(store)) = (item, store) {
            has_log(store, &log).await?;
        }
    }
    Ok(reader.counts)
}

/// Stores an export that [`check`] has passed. Logs and hosts that the store has already are left as they are, so
/// it can be run again after a failure. Returns how much was added.
pub async fn import(input: impl BufRead, store: &Store) -> Result<Counts, ArchiveError> {
    let (mut reader, mut added, directory) = (Reader::new(input), Counts::default(), store.directory());
    let before = Retry::within(TIMEOUT).run(|| directory.read()).await?;
    while let Some(item) = reader.item()? {
        match item {
            Item::Host { name, .. }
                if before.hosts().binary_search_by(|host| (*host.name).cmp(name.as_str())).is_ok() => {}
            Item::Host { name, row, channels } => {
                let publish = || async {
                    directory.replace(&name, Some(row.clone()), channels.clone(), &|_| Ok(())).await.map_err(|error| {
                        match error {
                            PublishError::Store(error) => error,
                            PublishError::Forbidden(reason) => StoreError::Refused(reason),
                        }
                    })
                };
                Retry::within(TIMEOUT).run(publish).await?;
                added.hosts += 1;
            }
            Item::Share { project, person, row } => {
                Retry::within(TIMEOUT).run(|| directory.put_share(&project, &person, Some(row.clone()))).await?;
                added.shares += 1;
            }
            Item::Revocation(revocation) => {
                Retry::within(TIMEOUT).run(|| store.teams().revoke(directory.team(), &revocation)).await?;
                added.revocations += 1;
            }
            Item::Log(log) if has_log(store, &log).await? => {}
            Item::Log(log) => {
                added.logs += 1;
                added.events += log.events.len() as u64;
                store.restore(log).await?;
            }
        }
    }
    Ok(added)
}

/// Whether the store has this very log. Another log of the project is an error.
async fn has_log(store: &Store, log: &WholeLog) -> Result<bool, StoreError> {
    let stored = store.log(&log.lobby);
    match Retry::within(TIMEOUT).run(|| stored.extent()).await? {
        extent if extent.head.epoch.is_none() => Ok(false),
        extent if extent.descends_from(&log.epoch) => Ok(true),
        _ => Err(StoreError::Refused(format!(
            "the store already has another log of {}; import into a store that no host has written to",
            log.lobby
        ))),
    }
}

struct Reader<R> {
    input: R,
    number: u64,
    has_begun: bool,
    peeked: Option<Line>,
    counts: Counts,
    projects: HashSet<ProjectId>,
}

impl<R: BufRead> Reader<R> {
    fn new(input: R) -> Self {
        Self { input, number: 0, has_begun: false, peeked: None, counts: Counts::default(), projects: HashSet::new() }
    }

    fn wrong(&self, problem: impl std::fmt::Display) -> ArchiveError {
        ArchiveError::Line {
            line: self.number.max(1),
            problem: lobby_protocol::text::one_line(&problem.to_string(), 200),
        }
    }

    /// The next line that is not blank.
    fn text(&mut self) -> Result<Option<String>, ArchiveError> {
        loop {
            let mut bytes = Vec::new();
            if (&mut self.input).take(MOST_LINE_BYTES).read_until(b'\n', &mut bytes)? == 0 {
                return Ok(None);
            }
            self.number += 1;
            let text = str::from_utf8(&bytes).map_err(|_| self.wrong("this is not UTF-8, as an export is"))?;
            match text.trim_start_matches('\u{feff}').trim_ascii() {
                "" => {}
                text => return Ok(Some(text.into())),
            }
        }
    }

    fn line(&mut self) -> Result<Line, ArchiveError> {
        if let Some(line) = self.peeked.take() {
            return Ok(line);
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            match self.text()?.and_then(|text| serde_json::from_str(&text).ok()) {
                Some(Line::LobbyExport { format: ..=FORMAT }) => {}
                Some(Line::LobbyExport { format }) => {
                    return Err(StoreError::newer_format("the export", format, FORMAT).into());
                }
                _ => return Err(self.wrong("this is not a file from \"lobby export\"")),
            }
        }
        let text = self.text()?.ok_or_else(|| self.wrong("the export was cut short after this line"))?;
        let line = serde_json::from_str(&text).map_err(|error| {
            // The parser sees one line, and calls it line 1.
            self.wrong(format!("cannot be read ({})", error.to_string().replace(" at line 1 column ", " at column ")))
        })?;
        self.counts.count(&line);
        Ok(line)
    }

    fn object<'a>(&self, json: &'a str) -> Result<Object<'a>, ArchiveError> {
        Object::parse_at_any_depth(json).map_err(|error| self.wrong(format!("a value {error}")))
    }

    fn item(&mut self) -> Result<Option<Item>, ArchiveError> {
        Ok(Some(match self.line()? {
            Line::Host { name, row: Verbatim(row), channels: Verbatim(channels) } => {
                self.object(&row)?;
                for listing in serde_json::from_str::<Vec<&RawValue>>(&channels).map_err(|error| self.wrong(error))? {
                    self.object(listing.get())?.identity("id").ok_or_else(|| self.wrong("a listing has no id"))?;
                }
                Item::Host { name: HostName::new(&name).map_err(|error| self.wrong(error))?, row, channels }
            }
            Line::Share(Verbatim(row)) => {
                let share = self.object(&row)?;
                let field = |name| {
                    share.text(name).map(String::from).ok_or_else(|| self.wrong(format!("a share has no {name}")))
                };
                Item::Share { project: field("project")?, person: field("person")?, row }
            }
            Line::Revocation(revocation) => Item::Revocation(revocation),
            Line::Log { project, last, .. }
                if !(1..1 << 53).contains(&last) || !self.projects.insert(project.clone()) =>
            {
                return Err(self.wrong("this log is there twice, or its last seq is impossible"));
            }
            Line::Log { project, epoch, last } => {
                Item::Log(WholeLog { lobby: (&project).into(), epoch, last, events: self.events(last)? })
            }
            Line::End(counts) if counts != self.counts => return Err(self.wrong("lines are missing, or were added")),
            Line::End(_) if self.text()?.is_none() => return Ok(None),
            Line::End(_) | Line::Event { .. } | Line::LobbyExport { .. } => {
                return Err(self.wrong("this line is out of place"));
            }
        }))
    }

    fn events(&mut self, last: u64) -> Result<Vec<Stored>, ArchiveError> {
        let mut events: Vec<Stored> = Vec::new();
        loop {
            match self.line()? {
                Line::Event { seq, .. }
                    if !(1..=last).contains(&seq) || events.last().is_some_and(|before| before.seq + 1 != seq) =>
                {
                    return Err(self.wrong(format!("seq {seq} does not follow the event before it")));
                }
                Line::Event { seq, received, event: Verbatim(event) } => {
                    self.object(&event)?;
                    events.push(Stored {
                        seq,
                        received_ms: received.min(i64::MAX as u64),
                        json: event.into(),
                        id: None,
                    });
                }
                _ if events.last().is_some_and(|event| event.seq != last) => {
                    return Err(self.wrong("the log before this line lacks its newest events"));
                }
                other => {
                    self.peeked = Some(other);
                    return Ok(events);
                }
            }
        }
    }
}
