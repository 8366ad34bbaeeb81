//! Changes to the directory.

use std::sync::Arc;

use axum::{
    Extension,
    extract::State,
    http::{StatusCode, Uri},
};
use lobby_protocol::directory::{HostName, Publication, Share};
use lobby_store::{
    StoreError,
    directory::{Proposal, PublishError, Revocation},
    now_ms,
};
use serde::Deserialize;

use super::{HttpError, body::Unread, off_thread, with_retries};
use crate::{
    GatewayState,
    credentials::{Grant, MOST_NAME_BYTES},
};

type Done = Result<StatusCode, HttpError>;

pub async fn publish(
    State(gateway): State<Arc<GatewayState>>,
    Extension(grant): Extension<Grant>,
    uri: Uri,
    Extension(body): Extension<Unread>,
) -> Done {
    let (host, limits) = (permitted_host(&uri, &grant)?, gateway.settings.limits);
    let (body, _held) = gateway.bodies.read(&body).await?;
    let publication = off_thread(move || Publication::parse(host, &body, now_ms(), &limits)).await??;
    grant.claims().map_or(Ok(()), |claims| claims.permit_row(&publication.row)).map_err(HttpError::forbidden)?;
    let guard = guard(&grant);
    with_retries(|| async { final_answer(gateway.store.directory().publish(publication.clone(), &guard).await) })
        .await?
}

pub async fn unpublish(State(gateway): State<Arc<GatewayState>>, Extension(grant): Extension<Grant>, uri: Uri) -> Done {
    let (host, guard) = (permitted_host(&uri, &grant)?, guard(&grant));
    with_retries(|| async { final_answer(gateway.store.directory().unpublish(&host, &guard).await) }).await?
}

fn permitted_host(uri: &Uri, grant: &Grant) -> Result<HostName, HttpError> {
    let host = HostName::new(uri.path().strip_prefix("/hosts/").unwrap_or_default())?;
    grant.claims().map_or(Ok(()), |claims| claims.permit_host(&host)).map_err(HttpError::forbidden)?;
    Ok(host)
}

/// The store passes the refusal on as text.
fn guard(grant: &Grant) -> impl Fn(&Proposal<'_>) -> Result<(), String> + Sync {
    move |proposal| {
        grant.claims().map_or(Ok(()), |claims| claims.permit_listings(proposal)).map_err(|reason| reason.to_string())
    }
}

/// Only the store's own errors are worth another attempt.
fn final_answer(outcome: Result<(), PublishError>) -> Result<Done, StoreError> {
    match outcome {
        Err(PublishError::Store(error)) => Err(error),
        other => Ok(other.map(|()| StatusCode::NO_CONTENT).map_err(HttpError::from)),
    }
}

pub async fn share(
    State(gateway): State<Arc<GatewayState>>,
    Extension(grant): Extension<Grant>,
    Extension(body): Extension<Unread>,
) -> Done {
    let ((body, _held), limits) = (gateway.bodies.read(&body).await?, gateway.settings.limits);
    let share = off_thread(move || Share::parse(&body, now_ms(), &limits)).await??;
    grant.claims().map_or(Ok(()), |claims| claims.permit_share(&share)).map_err(HttpError::forbidden)?;
    with_retries(|| gateway.store.directory().share(&share)).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Revoke {
    Id(String),
    Login(String),
}

pub async fn revoke(
    State(gateway): State<Arc<GatewayState>>,
    Extension(grant): Extension<Grant>,
    Extension(body): Extension<Unread>,
) -> Done {
    gateway.credentials.permit_administration(&grant).map_err(HttpError::forbidden)?;
    if gateway.credentials.token_key.is_none() {
        return Err(HttpError::new(StatusCode::CONFLICT, "tokens are off: this gateway has no LOBBY_TOKEN_KEY"));
    }
    let is_name = |name: &str| (1..=MOST_NAME_BYTES).contains(&name.len());
    let revocation = match serde_json::from_slice(&gateway.bodies.read(&body).await?.0) {
        Ok(Revoke::Id(id)) if is_name(&id) => Revocation::Token { id },
        Ok(Revoke::Login(login)) if is_name(&login) => Revocation::Login { login, issued_until: now_ms() / 1000 },
        _ => return Err(HttpError::bad_request(r#"the body must be {"id":"..."} or {"login":"..."}"#)),
    };
    with_retries(|| gateway.store.directory().revoke(&revocation)).await?;
    tracing::info!(?revocation, "revoked");
    if let Revocation::Login { issued_until, .. } = revocation {
        // Tokens count whole seconds, and one that is issued after this answer must be good.
        let rest = (issued_until * 1000 + 1000).saturating_sub(now_ms());
        tokio::time::sleep(std::time::Duration::from_millis(rest.min(1000))).await;
    }
    Ok(StatusCode::NO_CONTENT)
}
