use anyhow::{bail, ensure};
use lobby_host::{Record, Sighting, Watcher};
use lobby_protocol::{Epoch, Seq, down};

use super::{
    print::{self, cell},
    target::{LobbyArgs, Target},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lobby: LobbyArgs,

    /// First print the events after this seq; 0 is the start of the log
    #[arg(long, value_name = "SEQ")]
    since: Option<Seq>,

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
    let mut watcher = Watcher::new(args.target.client()?, project.clone(), name, args.since);
    let (json, mut cursor, mut has_synced) = (args.target.json, args.since, false);
    let (mut people_shown, mut ending_shown) = (None, None);
    loop {
        match watcher.next().await {
            Sighting::Event { seq, epoch, event, .. } => {
                cursor = Some(seq);
                if json {
                    print::json([event_frame(seq, epoch, &event)])
                } else {
                    print::text([describe(seq, &event)])
                }?;
            }
            Sighting::Synced { seq, epoch, resync, .. } => {
                if json {
                    print::json([down::synced(seq, epoch.as_ref(), resync)])?;
                }
                if let Some(since) = cursor.replace(seq).filter(|_| resync) {
                    let gap = format!("the log cannot give every event after {since}; its newest is {seq}");
                    ensure!(!args.once, gap);
                    print::note(gap);
                }
                if !args.once && (!has_synced || ending_shown.take().is_some()) {
                    print::note(format!("watching {project} after event {seq}"));
                }
                has_synced = true;
            }
            Sighting::People(people) => {
                let line =
                    if json { down::presence(people.iter().map(Record::json)) } else { describe_people(&people) };
                if people_shown.replace(line.clone()).as_ref() != Some(&line) {
                    if json { print::json([line]) } else { print::text([line]) }?;
                }
                if args.once {
                    return Ok(());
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
