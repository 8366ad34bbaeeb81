//! Which credentials a gateway accepts, from its environment.

use anyhow::ensure;
use lobby_gateway::{Credentials, TokenKey};

use super::Flags;
use crate::{secret::from_env, tokens};

/// `secret` is the team's, whether it was given or made.
pub fn read(flags: &Flags, secret: Option<String>) -> anyhow::Result<Credentials> {
    let previous = from_env("LOBBY_PREVIOUS_SECRET")?;
    let (key, admin) = (from_env(tokens::KEY_VARIABLE)?, from_env(tokens::ADMIN_VARIABLE)?);
    let is_hosts = |other: &Option<String>| other.is_some() && [&secret, &previous].contains(&other);
    ensure!(!is_hosts(&key), "LOBBY_TOKEN_KEY must differ from the team's secret, or any host could issue tokens");
    ensure!(!is_hosts(&admin), "LOBBY_ADMIN_SECRET must differ from the team's secret, which every host holds");
    ensure!(key.is_none() || key != admin, "LOBBY_ADMIN_SECRET must differ from LOBBY_TOKEN_KEY, which is never sent");

    let mut credentials = Credentials::default();
    if flags.no_shared_secret {
        ensure!(key.is_some(), "--no-shared-secret needs LOBBY_TOKEN_KEY, or no host could connect");
    } else {
        credentials.secrets = secret.into_iter().chain(previous).collect();
    }
    if key.is_some() && admin.is_none() {
        tracing::warn!("tokens are on, so the console and revocation are off until LOBBY_ADMIN_SECRET is set");
    }
    for advice in key.as_deref().into_iter().flat_map(tokens::advice_on_key) {
        tracing::warn!("{advice}");
    }
    credentials.token_key = key.as_deref().map(TokenKey::new).transpose()?;
    credentials.admin_secret = admin;
    credentials.tailnet.clone_from(&flags.tailnet);
    Ok(credentials)
}
