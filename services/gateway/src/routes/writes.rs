//! Changes to a team's directory.

use std::sync::Arc;

use axum::{
    Extension,
    extract::State,
    http::{StatusCode, Uri},
};
use lobby_protocol::directory::{HostName, Publication, Share};
use lobby_store::{
    StoreError,
    directory::{Proposal, PublishError, Scope},
    now_ms,
};

use super::{HttpError, body::Unread, read_directory, with_retries};
use crate::{
    GatewayState,
    credentials::{Forbidden, Grant},
    quotas,
};

/// What a listing takes in the directory's indexes, beyond its text.
const LISTING_BYTES: usize = 256;

type Done = Result<StatusCode, HttpError>;

pub async fn publish(
    State(gateway): State<Arc<GatewayState>>,
    Extension(grant): Extension<Grant>,
    uri: Uri,
    Extension(body): Extension<Unread>,
) -> Done {
    let (host, limits) = (permitted_host(&uri, &grant)?, gateway.settings.limits);
    let ((body, charge), name, sender) = (body.read(&gateway, &grant).await?, host.clone(), grant.clone());
    let parsing = grant.turns.off_thread(move || {
        let publication = Publication::parse(name, &body, now_ms(), &limits)?;
        sender.claims().map_or(Ok(()), |claims| claims.permit_row(&publication.row)).map_err(HttpError::forbidden)?;
        Ok::<_, HttpError>((publication, charge))
    });
    let (publication, mut charge) = parsing.await??;
    charge.grow(publication.listings * LISTING_BYTES)?;
    replace(&gateway, &grant, &host, Some(&publication)).await
}

pub async fn unpublish(State(gateway): State<Arc<GatewayState>>, Extension(grant): Extension<Grant>, uri: Uri) -> Done {
    replace(&gateway, &grant, &permitted_host(&uri, &grant)?, None).await
}

pub async fn heartbeat(State(gateway): State<Arc<GatewayState>>, Extension(grant): Extension<Grant>, uri: Uri) -> Done {
    let (host, directory) = (permitted_host(&uri, &grant)?, gateway.store.directory_of(grant.team()));
    match with_retries(|| directory.heartbeat(&host, now_ms())).await? {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(HttpError::new(StatusCode::NOT_FOUND, "the directory cannot renew this host; publish it")),
    }
}

fn permitted_host(uri: &Uri, grant: &Grant) -> Result<HostName, HttpError> {
    let host = HostName::new(uri.path().split('/').nth(2).unwrap_or_default())?;
    grant.claims().map_or(Ok(()), |claims| claims.permit_host(&host)).map_err(HttpError::forbidden)?;
    Ok(host)
}

/// Publishes the host, or deletes it.
async fn replace(gateway: &GatewayState, grant: &Grant, host: &HostName, publication: Option<&Publication>) -> Done {
    let (directory, quotas) = (gateway.store.directory_of(grant.team()), quotas::of(gateway, grant));
    let mut is_own = false;
    loop {
        // The store passes a refusal on as text.
        let guard = move |proposal: &Proposal<'_>| {
            let permitted = grant.claims().map_or(Ok(()), |claims| claims.permit_listings(proposal, is_own));
            permitted.map_err(|reason| reason.to_string())?;
            quotas::check_publication(quotas, proposal).map_err(|reason| reason.to_string())
        };
        let attempt = || async {
            refusal(match publication {
                Some(publication) => directory.publish(publication.clone(), &guard).await,
                None => directory.unpublish(host, &guard).await,
            })
        };
        let Some(reason) = with_retries(attempt).await? else { return Ok(StatusCode::NO_CONTENT) };
        is_own = reason == Forbidden::ReplacesOtherProjects.to_string() && has_own_row(gateway, grant).await?;
        if !is_own {
            return Err(HttpError::forbidden(reason));
        }
    }
}

/// Only the store's own errors are worth another attempt.
fn refusal(outcome: Result<(), PublishError>) -> Result<Option<String>, StoreError> {
    match outcome {
        Ok(()) => Ok(None),
        Err(PublishError::Store(error)) => Err(error),
        Err(refusal) => Ok(Some(refusal.to_string())),
    }
}

/// Whether a token's host was last published under the token's login.
async fn has_own_row(gateway: &GatewayState, grant: &Grant) -> Result<bool, HttpError> {
    let Some(claims) = grant.claims() else { return Ok(false) };
    let own = read_directory(gateway, grant.team()).await?.hosts_in(Scope { projects: &[], host: &claims.host });
    Ok(own.iter().any(|host| claims.permit_row(&host.row).is_ok()))
}

pub async fn share(
    State(gateway): State<Arc<GatewayState>>,
    Extension(grant): Extension<Grant>,
    Extension(body): Extension<Unread>,
) -> Done {
    let ((body, charge), limits) = (body.read(&gateway, &grant).await?, gateway.settings.limits);
    let (share, _charge) = grant.turns.off_thread(move || (Share::parse(&body, now_ms(), &limits), charge)).await?;
    let (share, directory) = (share?, gateway.store.directory_of(grant.team()));
    grant.claims().map_or(Ok(()), |claims| claims.permit_share(&share)).map_err(HttpError::forbidden)?;
    with_retries(|| directory.share(&share)).await?;
    Ok(StatusCode::NO_CONTENT)
}
