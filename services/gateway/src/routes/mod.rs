//! The routes that hosts use. The credential is checked before anything else about a request.

mod answer;
mod body;
mod changes;
mod error;
mod revocations;
mod teams;
mod upgrade;
mod writes;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{get, post, put},
};
use lobby_store::{Retry, StoreError, TeamId, directory::Snapshot};
use tokio::time::{Instant, timeout};

pub use self::{answer::AnswerCache, error::HttpError, teams::named as team_named};
pub(crate) use crate::budget::off_thread;
use crate::{
    GatewayState,
    credentials::{authenticate, unauthorized},
};

/// Long enough to hide most elections.
const RETRY_FOR: Duration = Duration::from_secs(3);
/// Hosts give up after 10 s, and should get a reason before that.
const ANSWER_WITHIN: Duration = Duration::from_secs(8);

pub fn router(gateway: Arc<GatewayState>) -> Router {
    let not_found = || async { HttpError::not_found() };
    Router::new()
        .route("/", get(answer::read))
        .route("/changes", get(changes::read))
        .route("/hosts/{name}", put(writes::publish).delete(writes::unpublish))
        .route("/hosts/{name}/seen", post(writes::heartbeat))
        .route("/shares", post(writes::share))
        .route("/revocations", post(revocations::revoke_in_default))
        .route("/lobbies/", get(upgrade::join))
        // A proxy may have decoded the id's slashes.
        .route("/lobbies/{*project}", get(upgrade::join))
        .merge(teams::router(gateway.clone()))
        .fallback(not_found)
        .method_not_allowed_fallback(not_found)
        .layer(from_fn_with_state(gateway.clone(), admit))
        .with_state(gateway)
}

async fn admit(State(gateway): State<Arc<GatewayState>>, mut request: Request, next: Next) -> Response {
    let (started, route) = (Instant::now(), route_name(request.uri().path()));
    let body = body::Unread::new(std::mem::take(request.body_mut()));
    request.extensions_mut().insert(body.clone());
    // Such a client listens for a refusal before it sends.
    let awaits_leave = request.headers().contains_key(header::EXPECT);
    let mut response = serve(&gateway, route, request, next).await.into_response();
    if !awaits_leave {
        body.discard(gateway.settings.limits.body_bytes).await;
    }
    if gateway.sockets.is_draining() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(header::CONNECTION, header::HeaderValue::from_static("close"));
    }
    gateway.metrics.answered(route, response.status().as_u16(), started.elapsed());
    response
}

async fn serve(gateway: &GatewayState, route: &str, mut request: Request, next: Next) -> Result<Response, HttpError> {
    let grant = authenticate(gateway, request.headers()).await?;
    if grant.is_admin() && !matches!(route, "revocations" | "teams") {
        return Err(HttpError::forbidden("the administrator's secret is not for hosts; use a token"));
    }
    request.extensions_mut().insert(grant.clone());
    // The administrator must get through to a gateway that is full.
    if grant.is_admin() {
        return Ok(next.run(request).await);
    }
    let place = gateway.budgets.requests.take(&grant.holder, 1)?;
    let _poll = (route == "changes").then(|| gateway.budgets.polls.take(&grant.holder, 1)).transpose()?;
    tokio::select! {
        biased;
        cause = grant.ended() => Err(unauthorized(gateway, cause)),
        response = next.run(request) => body::charged(gateway, &grant, response, place).await,
    }
}

fn route_name(path: &str) -> &'static str {
    let first = path.split('/').nth(1).unwrap_or_default();
    let known =
        ["changes", "hosts", "shares", "lobbies", "revocations", "teams"].into_iter().find(|route| *route == first);
    known.unwrap_or(if path == "/" { "directory" } else { "other" })
}

pub async fn read_directory(gateway: &GatewayState, team: &TeamId) -> Result<Arc<Snapshot>, HttpError> {
    let directory = gateway.store.directory_of(team);
    Ok(with_retries(|| directory.read()).await?)
}

/// Repeats a call to the store, which must be safe to repeat, for as long as a request can wait.
pub async fn with_retries<T, Attempt>(attempt: impl FnMut() -> Attempt) -> Result<T, StoreError>
where
    Attempt: Future<Output = Result<T, StoreError>>,
{
    let late = |_| StoreError::Unavailable("the store did not answer in time".into());
    timeout(ANSWER_WITHIN, Retry::within(RETRY_FOR).run(attempt)).await.map_err(late)?
}
