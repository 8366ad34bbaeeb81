//! `lobby doctor`.

mod gateway;
mod host;

use anyhow::ensure;
use lobby_protocol::checks::{Check, Report, Status};

use crate::output::say;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Try a host's settings: the way to the gateway, the credential, a lobby's socket and the clock
    Host(host::Args),
    /// Try the settings of "lobby serve": its secrets, its ports, and its stores' versions, permissions and limits
    Gateway(Box<gateway::Args>),
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    let (report, is_json): (Report, _) = match command {
        Command::Host(args) => (host::check(&args).await.into(), args.target.json),
        Command::Gateway(args) => (gateway::check(&args.flags).await.into(), args.json),
    };
    if is_json {
        say(serde_json::to_string(&report)?);
    } else {
        print(&report.checks);
    }
    let failed = report.checks.iter().filter(|check| check.has_failed()).count();
    ensure!(report.ok, "{failed} of {} checks failed", report.checks.len());
    Ok(())
}

fn print(checks: &[Check]) {
    let title = |check: &Check| check.shard.iter().chain([&check.name]).cloned().collect::<Vec<_>>().join(" ");
    let width = checks.iter().map(|check| title(check).len()).max().unwrap_or(0);
    for check in checks {
        let status = match check.status {
            Status::Ok => "ok",
            Status::Skipped => "skipped",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
        };
        say(format!("{status:7}  {:width$}  {}", title(check), check.message));
    }
}
