//! `lobby team`.

use std::{
    io::Write,
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use lobby_host::{BaseUrl, Client, Credential, Method};
use lobby_protocol::{
    teams::{Team, TeamChange, TeamList},
    text::printable,
};
use lobby_store::{BadTeamName, TeamId};

use crate::{
    output::{remark, say},
    secret::from_env,
    tokens::ADMIN_VARIABLE,
};

const STRANGE_ANSWER: &str = "the answer is not a gateway's; check --url";

#[derive(clap::Args)]
#[command(after_help = "Every command takes the gateways' LOBBY_ADMIN_SECRET from the environment.")]
pub struct Flags {
    #[command(subcommand)]
    command: Command,

    /// Any gateway
    #[arg(long, global = true, env = "LOBBY_URL", hide_env_values = true, default_value = "http://127.0.0.1:8787")]
    url: BaseUrl,

    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a team, and print its secret, which cannot be had again
    Create {
        #[arg(value_parser = name)]
        name: String,
        /// Also accept the secret's HMAC of this tailnet's name, as Ace hosts send it [default: the gateway's]
        #[arg(long, value_name = "NAME")]
        tailnet: Option<String>,
        #[command(flatten)]
        quotas: Quotas,
    },
    /// List the teams
    Ls,
    /// Change a team's quotas
    Set {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        quotas: Quotas,
    },
    /// Print a new secret for a team; the former one stops working within 2 s
    Rotate {
        #[arg(value_parser = name)]
        name: String,
        /// Change the tailnet as well; "none" removes it
        #[arg(long, value_name = "NAME")]
        tailnet: Option<String>,
    },
    /// Remove a team for good, with its secret, tokens, listings, shares and logs
    Rm {
        #[arg(value_parser = name)]
        name: String,
        /// Confirm that its data is to be deleted
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct Quotas {
    /// Hosts in its directory, or "none" for no limit
    #[arg(long, value_name = "N", value_parser = quota)]
    max_hosts: Option<Quota>,
    /// Projects with a listing or a socket, or "none"
    #[arg(long, value_name = "N", value_parser = quota)]
    max_projects: Option<Quota>,
    /// Sockets on each gateway, or "none"
    #[arg(long, value_name = "N", value_parser = quota)]
    max_sockets: Option<Quota>,
}

type Quota = Option<u64>;

fn quota(text: &str) -> Result<Quota, &'static str> {
    if text == "none" { Ok(None) } else { text.parse().map(Some).map_err(|_| "write a whole number, or \"none\"") }
}

/// A team's name, which is then safe in a path.
pub fn name(text: &str) -> Result<String, BadTeamName> {
    TeamId::fresh(text).map(|_| text.into())
}

pub fn administrator(url: BaseUrl) -> anyhow::Result<Client> {
    let secret = from_env(ADMIN_VARIABLE)?.context("set LOBBY_ADMIN_SECRET to the one that the gateways have")?;
    Ok(Client::new(url, Credential::fixed(secret))?)
}

pub async fn run(Flags { command, url, json }: Flags) -> anyhow::Result<()> {
    let client = administrator(url)?;
    match command {
        Command::Create { name, tailnet, quotas } => {
            let team = send(&client, Method::POST, &name, change(Some(quotas), tailnet)).await?;
            remark(format!("created the team {name}; keep its secret, which is shown only now"));
            print_secret(&team, json)
        }
        Command::Ls => {
            let answer = client.call(Method::GET, "/teams", None).await?;
            print(&serde_json::from_str::<TeamList>(&answer).context(STRANGE_ANSWER)?.teams, json)
        }
        Command::Set { name, quotas } => {
            let change = change(Some(quotas), None);
            ensure!(
                change != TeamChange::default(),
                "nothing to set; pass --max-hosts, --max-projects or --max-sockets"
            );
            print(&[send(&client, Method::PATCH, &name, change).await?], json)
        }
        Command::Rotate { name, tailnet } => {
            let team = send(&client, Method::POST, &format!("{name}/secret"), change(None, tailnet)).await?;
            remark(format!("the former secret of {name} stops working within 2 s; its tokens stay valid"));
            print_secret(&team, json)
        }
        Command::Rm { name, yes } => {
            ensure!(yes, "this deletes the listings, shares and logs of {name} for good; pass --yes to do it");
            let removal = client.call(Method::DELETE, &format!("/teams/{name}"), None).await;
            removal.with_context(|| format!("cannot finish removing {name}, which is safe to try again"))?;
            say(if json {
                serde_json::json!({ "removed": name }).to_string()
            } else {
                format!("removed the team {name}")
            });
            Ok(())
        }
    }
}

fn change(quotas: Option<Quotas>, tailnet: Option<String>) -> TeamChange {
    let mut change = TeamChange::default();
    change.tailnet = tailnet.map(|tailnet| Some(tailnet).filter(|tailnet| tailnet != "none"));
    if let Some(Quotas { max_hosts, max_projects, max_sockets }) = quotas {
        (change.max_hosts, change.max_projects, change.max_sockets) = (max_hosts, max_projects, max_sockets);
    }
    change
}

async fn send(client: &Client, method: Method, path: &str, change: TeamChange) -> anyhow::Result<Team> {
    let answer = client.call(method, &format!("/teams/{path}"), Some(&serde_json::to_string(&change)?)).await?;
    serde_json::from_str(&answer).context(STRANGE_ANSWER)
}

fn print_secret(team: &Team, json: bool) -> anyhow::Result<()> {
    let line = if json {
        serde_json::to_string(team)?
    } else {
        printable(team.secret.as_deref().unwrap_or_default()).to_string()
    };
    writeln!(std::io::stdout(), "{line}").context("cannot print the secret; get another with \"lobby team rotate\"")
}

fn print(teams: &[Team], json: bool) -> anyhow::Result<()> {
    if json {
        return teams.iter().try_for_each(|team| Ok(serde_json::to_string(team).map(say)?));
    }
    let headings = ["TEAM", "CREATED", "SHARD", "TAILNET", "MAX HOSTS", "MAX PROJECTS", "MAX SOCKETS"];
    let rows: Vec<_> = std::iter::once(headings.map(String::from)).chain(teams.iter().map(cells)).collect();
    let widths: [_; 7] = std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    for row in rows {
        say(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>().trim_end());
    }
    Ok(())
}

fn cells(team: &Team) -> [String; 7] {
    // No later time can be formatted.
    const END_OF_9999: u64 = 253_402_300_799;
    let time = |seconds: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.min(END_OF_9999));
    let created = team.created.map(|seconds| humantime::format_rfc3339_seconds(time(seconds)).to_string());
    let [hosts, projects, sockets] =
        [team.max_hosts, team.max_projects, team.max_sockets].map(|it| Some(it?.to_string()));
    [Some(team.name.clone()), created, team.shard.clone(), team.tailnet.clone(), hosts, projects, sockets]
        .map(|cell| printable(cell.as_deref().unwrap_or("-")).to_string())
}
