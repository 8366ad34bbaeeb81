//! `lobby export` and `lobby import`.

use std::{
    fs::{File, Permissions},
    io::{self, BufReader, BufWriter, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use lobby_store::{
    Location, Retention, Store,
    archive::{self, Counts},
    embedded,
};
use tempfile::TempDir;

use crate::{output::remark, secret::SecretArgs, stores::ClusterArgs, teams, values};

#[derive(clap::Args)]
pub struct Flags {
    /// The export, as JSON Lines; - is standard output or input
    #[arg(default_value = "-")]
    file: PathBuf,

    /// Only this team [default: every team]
    #[arg(long, value_name = "NAME", value_parser = teams::name)]
    team: Option<String>,

    #[command(flatten)]
    secret: SecretArgs,

    #[command(flatten)]
    cluster: ClusterArgs,

    /// The gateways' --retain-events; without it, an export has every event that is stored
    #[arg(long, env = "LOBBY_RETAIN_EVENTS", value_name = "N", value_parser = values::count, help_heading = "Retention")]
    retain_events: Option<u32>,

    /// The gateways' --retain-age; without it, an export has every event that is stored
    #[arg(long, env = "LOBBY_RETAIN_AGE", value_name = "TIME", value_parser = values::duration, help_heading = "Retention")]
    retain_age: Option<Duration>,
}

impl Flags {
    fn retention_or(&self, fallback: Retention) -> Retention {
        Retention::new(self.retain_events.map_or(fallback.events, u64::from), self.retain_age.unwrap_or(fallback.age))
    }
}

pub async fn export(flags: Flags) -> anyhow::Result<()> {
    let (mut location, mut snapshot) = (flags.cluster.location(&flags.secret)?, None);
    if let Location::Folder(folder) = &mut location {
        // Opening would make an empty store, and a mistyped folder would pass for a backup.
        let has_store = folder.join("lobby.sqlite").exists();
        ensure!(has_store, "{} holds no store; pass --data-dir, --config, or --nats and --redis", folder.display());
        if embedded::is_in_use(folder) {
            *folder = snapshot.insert(take_snapshot(folder)?).path().into();
        }
    }
    let everything = Retention::new(u64::MAX, Duration::from_millis(u64::MAX));
    let store = Store::open_existing(location, flags.retention_or(everything)).await?;
    let team = flags.team.as_deref();
    let counts = if flags.file == Path::new("-") {
        write(&store, team, io::stdout()).await?
    } else {
        replace(&store, team, &flags.file)
            .await
            .with_context(|| format!("cannot export to {}", flags.file.display()))?
    };
    remark(format!("exported {}", summary(counts)));
    Ok(())
}

/// A copy can be migrated if the gateway is older, and a slow reader of the export does not make its journal grow.
fn take_snapshot(folder: &Path) -> anyhow::Result<TempDir> {
    let taking = || {
        let copy = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
        embedded::snapshot(folder, copy.path())?;
        anyhow::Ok(copy)
    };
    let temporary = std::env::temp_dir();
    taking().with_context(|| format!("cannot copy the store to {}; TMPDIR chooses another folder", temporary.display()))
}

/// An earlier export of that name stays until the new one is whole.
async fn replace(store: &Store, team: Option<&str>, path: &Path) -> anyhow::Result<Counts> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    if path.exists() && !path.is_file() {
        return write(store, team, File::options().write(true).open(path)?).await;
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    let counts = write(store, team, draft.as_file()).await?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(counts)
}

async fn write(store: &Store, team: Option<&str>, out: impl Write) -> anyhow::Result<Counts> {
    let mut out = BufWriter::new(out);
    let counts = archive::export_team(store, team, &mut out).await?;
    out.flush()?;
    Ok(counts)
}

pub async fn import(flags: Flags) -> anyhow::Result<()> {
    let location = flags.cluster.location(&flags.secret)?;
    let team = flags.team.as_deref();
    let importing = async {
        let mut file = rereadable(&flags.file)?;
        let mut from_start = || file.rewind().and_then(|()| file.try_clone()).map(BufReader::new);
        // A bad file must not even make a store.
        let held = archive::check_team(from_start()?, team, None).await?;
        let store = Store::open(location, flags.retention_or(Retention::default())).await?;
        archive::check_team(from_start()?, team, Some(&store)).await?;
        if held.logs > 0 && store.health().format == Some(1) {
            remark("importing a log upgrades the deployment to format 2, which earlier releases cannot serve");
        }
        anyhow::Ok((held, archive::import_team(from_start()?, team, &store).await?))
    };
    let (held, added) = importing.await.with_context(|| format!("cannot import {}", flags.file.display()))?;
    remark(format!("imported {}", summary(added)));
    if added != held {
        remark(format!("the file has {}; what the store had already was left as it is", summary(held)));
    }
    Ok(())
}

/// A pipe is copied to a file first, since nothing is stored until all of it has been checked.
fn rereadable(path: &Path) -> io::Result<File> {
    let mut source: Box<dyn io::Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else if path.is_file() {
        return File::open(path);
    } else {
        Box::new(File::open(path)?)
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut source, &mut copy)?;
    Ok(copy)
}

fn summary(counts: Counts) -> String {
    let Counts { teams, hosts, shares, revocations, logs, events, .. } = counts;
    let teams = if teams > 0 { format!("{teams} teams, ") } else { String::new() };
    format!("{teams}{hosts} hosts, {shares} shares, {revocations} revocations and {logs} logs with {events} events")
}
