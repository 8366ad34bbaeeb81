//! `lobby token`.

use std::{io::Write, path::Path, time::Duration};

use anyhow::{Context, ensure};
use lobby_gateway::{Claims, TokenKey};
use lobby_host::{Client, Credential};
use lobby_protocol::{
    ProjectId,
    directory::{HostName, Revoke},
    text::printable,
};

use crate::{
    output::{remark, say},
    secret::{self, from_env},
    values,
};

pub const KEY_VARIABLE: &str = "LOBBY_TOKEN_KEY";
pub const ADMIN_VARIABLE: &str = "LOBBY_ADMIN_SECRET";
/// A token travels in a header, which proxies commonly cap at 8 KiB.
const MOST_TOKEN_BYTES: usize = 7 << 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a token for one person's host, signed with LOBBY_TOKEN_KEY
    Create {
        /// The only login that its holder may appear as
        #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
        login: String,
        /// The only host that its holder may be
        #[arg(long, value_name = "NAME", value_parser = HostName::new)]
        host: HostName,
        /// An exact project id, or a prefix that ends in *; give as many as needed
        #[arg(long = "project", value_name = "ID", required = true, num_args = 1.., value_parser = ProjectId::new)]
        projects: Vec<ProjectId>,
        /// How long it is valid
        #[arg(long, value_name = "TIME", default_value = "30d", value_parser = values::duration)]
        ttl: Duration,
        /// Let it watch and list, but not publish, share, send events or appear
        #[arg(long)]
        read_only: bool,
    },
    /// Withdraw a token, or all of a login's so far, on every gateway; takes LOBBY_ADMIN_SECRET
    Revoke {
        /// The token, a file that holds it, or its id (the jti claim)
        #[arg(value_name = "TOKEN_OR_ID", required_unless_present = "login", conflicts_with = "login")]
        token: Option<String>,
        /// Every token that was issued to this login until now
        #[arg(long)]
        login: Option<String>,
        /// Any gateway
        #[arg(long, env = "LOBBY_URL", hide_env_values = true, default_value = "http://127.0.0.1:8787")]
        url: String,
    },
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Create { login, host, projects, ttl, read_only } => {
            let key = from_env(KEY_VARIABLE)?.context("set LOBBY_TOKEN_KEY to the key that the gateways have")?;
            if let Some(advice) = weakness(&key) {
                remark(format!("lobby: {advice}"));
            }
            let is_misspelt =
                |id: &&ProjectId| id.as_str().starts_with("github:") && id.as_str().contains(char::is_uppercase);
            if let Some(project) = projects.iter().find(is_misspelt) {
                remark(format!("lobby: {project} covers no listing, since a repository's project is in lower case"));
            }
            let projects = projects.iter().map(|project| project.as_str().to_owned()).collect();
            let mut claims = Claims::new(login, host.to_string(), projects, ttl)?;
            claims.read_only = read_only;
            let token = TokenKey::new(&key)?.sign(&claims)?;
            ensure!(token.len() <= MOST_TOKEN_BYTES, "the token would be too long for a header; use prefixes");
            writeln!(std::io::stdout(), "{token}")?;
        }
        Command::Revoke { token, login, url } => {
            let revoke = match token {
                Some(token) => Revoke::Id(token_id(token.trim())?),
                None => Revoke::Login(login.unwrap_or_default()),
            };
            let admin =
                from_env(ADMIN_VARIABLE)?.context("set LOBBY_ADMIN_SECRET to the one that the gateways have")?;
            let client = Client::new(url.parse()?, Credential::fixed(admin))?;
            client.revoke(&serde_json::to_string(&revoke)?).await?;
            say(match revoke {
                Revoke::Id(id) => format!("revoked the token {}", printable(&id)),
                Revoke::Login(login) => format!("revoked every token issued so far to {}", printable(&login)),
            });
        }
    }
    Ok(())
}

pub fn weakness(key: &str) -> Option<&'static str> {
    (key.len() < 32).then_some("LOBBY_TOKEN_KEY is short enough to be guessed; make one with \"openssl rand -hex 32\"")
}

fn token_id(argument: &str) -> anyhow::Result<String> {
    if Path::new(argument).is_file() {
        let claims = Claims::unverified(&secret::read(Path::new(argument))?);
        return Ok(claims.with_context(|| format!("{argument:?} holds no token"))?.id);
    }
    if let Some(claims) = Claims::unverified(argument) {
        return Ok(claims.id);
    }
    // Every JWT starts so. Taking a damaged one for an id would revoke nothing, and say that it had.
    ensure!(!argument.starts_with("eyJ"), "that token is cut short or damaged, so its id cannot be read");
    if argument.len() != 32 || hex::decode(argument).is_err() {
        remark(format!(
            "lobby: taking {argument:?} as a token's id, though lobby makes none like it; for a person, use --login"
        ));
    }
    Ok(argument.into())
}
