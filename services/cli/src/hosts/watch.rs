use std::time::Duration;

use anyhow::{bail, ensure};
use lobby_host::{Record, Sighting, Watcher};
use lobby_protocol::{Epoch, Seq, down};

use super::{
    cursor::{Cursor, oldest_replay, parse_epoch},
    print::{self, cell},
    target::{LobbyArgs, Target},
};

/// A new watcher has no backoff of its own yet.
const SEARCH_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lobby: LobbyArgs,

    /// First print the events after this seq, or after a cursor such as 7@b41c; 0 is the start of the log
    #[arg(long, value_name = "CURSOR")]
    since: Option<Cursor>,

    /// The epoch that came with --since. If the log has been replaced, say so and print the new one from its start
    #[arg(long, requires = "since", value_parser = parse_epoch)]
    epoch: Option<Epoch>,

    /// Print those events and who is here, then exit; fail if some of the events are gone
    #[arg(long)]
    once: bool,

    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    tokio::select! {
        outcome = watch(args) => outcome,
        () = print::reader_left() => Ok(()),
    }
}

async fn watch(args: Args) -> anyhow::Result<()> {
    let (project, name) = args.lobby.resolve(&args.target);
    let (client, json, mut cursor) = (args.target.client()?, args.target.json, start(&args)?);
    let watch_from = |seq, epoch| Watcher::new(client.clone(), project.clone(), &name, seq).with_epoch(epoch);
    let mut watcher = watch_from(cursor.as_ref().map(|it| it.seq), cursor.as_ref().and_then(|it| it.epoch.clone()));
    let (mut held, mut gap, mut has_synced) = (None, None, false);
    let (mut people_shown, mut ending_shown) = (None, None);
    loop {
        let sighting = match held.take() {
            Some(sighting) => sighting,
            None => watcher.next().await,
        };
        match sighting {
            Sighting::Event { seq, epoch, event, .. } => {
                cursor = Some(Cursor { seq, epoch: epoch.clone() });
                if json {
                    print::json([event_frame(seq, epoch, &event)])
                } else {
                    print::text([describe(seq, &event)])
                }?;
            }
            Sighting::Synced { seq, epoch, resync, .. } => {
                let mut next = Cursor { seq, epoch };
                if let Some(former) = cursor.take().filter(|_| resync) {
                    let is_replaced = former.epoch.is_some() && former.epoch != next.epoch;
                    let seqs = if is_replaced { 0 } else { former.seq.saturating_add(1) }..seq;
                    match oldest_replay(seqs, |since| watch_from(Some(since), next.epoch.clone())).await {
                        Ok(Some(replay)) => {
                            (next.seq, watcher, held) = (replay.since, replay.watcher, Some(replay.first))
                        }
                        Ok(None) => {}
                        Err(ending) => {
                            watcher = watch_from(Some(former.seq), former.epoch.clone());
                            (cursor, held) = (Some(former), Some(Sighting::Ended(ending)));
                            tokio::time::sleep(SEARCH_AGAIN_AFTER).await;
                            continue;
                        }
                    }
                    gap = Some(describe_gap(&former, is_replaced, next.seq, seq));
                }
                if json {
                    print::json([down::synced(next.seq, next.epoch.as_ref(), resync)])?;
                }
                if !args.once {
                    gap.take().into_iter().for_each(print::note);
                    if !has_synced || ending_shown.take().is_some() {
                        print::note(format!("watching {project} after event {} (--since {next})", next.seq));
                    }
                }
                (cursor, has_synced) = (Some(next), true);
            }
            Sighting::People(people) => {
                let line =
                    if json { down::presence(people.iter().map(Record::json)) } else { describe_people(&people) };
                if people_shown.replace(line.clone()).as_ref() != Some(&line) {
                    if json { print::json([line]) } else { print::text([line]) }?;
                }
                if args.once {
                    if let Some(cursor) = cursor.filter(|_| args.since.is_some() && !json) {
                        print::note(format!("go on with --since {cursor}"));
                    }
                    return gap.map_or(Ok(()), |gap| bail!(gap));
                }
            }
            Sighting::Ended(ending) if args.once || !has_synced => bail!(ending),
            Sighting::Ended(ending) if ending_shown.replace(ending.clone()).as_ref() != Some(&ending) => {
                print::note(format!("{ending}; trying again"));
            }
            _ => {}
        }
    }
}

fn start(args: &Args) -> anyhow::Result<Option<Cursor>> {
    let Some(Cursor { seq, epoch }) = args.since.clone() else { return Ok(None) };
    let agree = epoch.as_ref().zip(args.epoch.as_ref()).is_none_or(|(one, other)| one == other);
    ensure!(agree, "--since and --epoch name different epochs; leave one out");
    Ok(Some(Cursor { seq, epoch: epoch.or(args.epoch.clone()) }))
}

/// `resumed` is the seq after which the watch goes on.
fn describe_gap(former: &Cursor, is_replaced: bool, resumed: Seq, newest: Seq) -> String {
    let what = match resumed.saturating_sub(former.seq) {
        _ if is_replaced => format!("it has been replaced, and the new one starts after event {resumed}"),
        0 => format!("its newest is {newest}"),
        1 => format!("event {resumed} is gone"),
        _ => format!("events {} to {resumed} are gone", former.seq + 1),
    };
    format!("the log cannot give every event after {former}; {what}")
}

fn event_frame(seq: Seq, epoch: Option<Epoch>, event: &Record) -> String {
    match epoch {
        Some(epoch) => down::lifecycle(seq, &epoch, event.json()),
        None => down::lifecycle_without_epoch(seq, event.json()),
    }
}

fn describe(seq: Seq, event: &Record) -> String {
    let listing = event.get("listing").and_then(|listing| listing.parse::<Record>().ok());
    let name = listing.filter(|listing| listing.get("name").is_some()).map(|listing| cell(&listing, "name"));
    let [kind, channel, host] = ["kind", "channel", "host"].map(|member| cell(event, member));
    format!("{seq:<5} {}  {kind:<10} {channel} on {host}  {}", print::time(event, "at"), name.unwrap_or_default())
}

fn describe_people(people: &[Record]) -> String {
    let mut names: Vec<_> = people.iter().map(print::person).collect();
    names.sort();
    names.dedup();
    format!("here: {}", if names.is_empty() { "nobody".into() } else { names.join(", ") })
}
