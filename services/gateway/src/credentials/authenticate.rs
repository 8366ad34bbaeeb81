//! From a request's `Authorization` to its grant. The credential picks the team.

use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use lobby_store::{SecretDigest, Team, TeamId, Teams};

use super::{Grant, Proof, TokenError};
use crate::{
    GatewayState,
    routes::{HttpError, with_retries},
};

pub async fn authenticate(gateway: &GatewayState, headers: &HeaderMap) -> Result<Grant, HttpError> {
    let refuse = |cause| unauthorized(gateway, cause);
    let bearer = bearer(headers).ok_or_else(|| refuse(TokenError::Unknown))?;
    let digest = SecretDigest::of(bearer);
    let (team, proof) = match gateway.credentials.identify(bearer) {
        Ok(Proof::Token(claims)) => {
            let name = claims.team.clone().unwrap_or_else(|| TeamId::default().to_string());
            // An older token was issued for a former team of this name.
            let find = |teams: &Teams| teams.named(&name).filter(|team| team.created <= claims.issued);
            let team = find_team(gateway, find).await?;
            (team.ok_or_else(|| refuse(TokenError::NoTeam(name)))?.id, Proof::Token(claims))
        }
        Ok(proof) => (TeamId::default(), proof),
        Err(TokenError::Unknown) if is_like_a_teams_secret(bearer) => {
            let team = find_team(gateway, |teams| teams.by_secret(&digest)).await?;
            (team.ok_or_else(|| refuse(TokenError::Unknown))?.id, Proof::TeamSecret)
        }
        Err(cause) => return Err(refuse(cause)),
    };
    gateway.grants.admit(digest, team, proof, gateway.store.teams()).map_err(refuse)
}

pub fn unauthorized(gateway: &GatewayState, cause: TokenError) -> HttpError {
    let message = if cause == TokenError::Unknown { "Unauthorized".into() } else { cause.to_string() };
    let refusal =
        HttpError::new(StatusCode::UNAUTHORIZED, message).with(header::WWW_AUTHENTICATE, r#"Bearer realm="lobby""#);
    match &gateway.credentials.tailnet {
        Some(tailnet) => refusal.with(HeaderName::from_static("ace-tailnet"), tailnet),
        None => refusal,
    }
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, bearer) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| bearer.trim_ascii_start())
}

/// A team's secret and its HMAC are both 32 bytes in hex. No other guess is worth a question to the store.
fn is_like_a_teams_secret(bearer: &[u8]) -> bool {
    bearer.len() == 64 && bearer.iter().all(u8::is_ascii_hexdigit)
}

/// Only the store can say that there is no such team: another gateway may have made it a moment ago.
async fn find_team(gateway: &GatewayState, find: impl Fn(&Teams) -> Option<Team>) -> Result<Option<Team>, HttpError> {
    let teams = gateway.store.teams();
    if let Some(team) = teams.is_ready().then(|| find(teams)).flatten() {
        return Ok(Some(team));
    }
    Box::pin(with_retries(|| teams.refresh())).await?;
    Ok(find(teams))
}
