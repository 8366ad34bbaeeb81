//! The routes that hosts use. The credential is checked before anything else about a request.

mod answer;
mod body;
mod changes;
mod error;
mod upgrade;
mod writes;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{get, post, put},
};
use lobby_store::{Retry, StoreError, directory::Snapshot};
use tokio::time::{Instant, timeout};

pub use self::{answer::AnswerCache, body::BodyBudget, error::HttpError};
use crate::{
    GatewayState,
    credentials::{Grant, TokenError},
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
        .route("/shares", post(writes::share))
        .route("/revocations", post(writes::revoke))
        .route("/lobbies/", get(upgrade::join))
        .route("/lobbies/{project}", get(upgrade::join))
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
    let mut response = match authenticate(&gateway, request.headers()).await {
        Ok(Grant::Admin) if route != "revocations" => {
            HttpError::forbidden("the administrator's secret is not for hosts; use a token").into_response()
        }
        Ok(grant) => {
            request.extensions_mut().insert(grant);
            next.run(request).await
        }
        Err(refusal) => refusal.into_response(),
    };
    if !awaits_leave {
        gateway.bodies.discard(&body).await;
    }
    if gateway.sockets.is_draining() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(header::CONNECTION, header::HeaderValue::from_static("close"));
    }
    gateway.metrics.answered(route, response.status().as_u16(), started.elapsed());
    response
}

fn route_name(path: &str) -> &'static str {
    let first = path.split('/').nth(1).unwrap_or_default();
    let known = ["changes", "hosts", "shares", "lobbies", "revocations"].into_iter().find(|route| *route == first);
    known.unwrap_or(if path == "/" { "directory" } else { "other" })
}

pub async fn authenticate(gateway: &GatewayState, headers: &HeaderMap) -> Result<Grant, HttpError> {
    let unauthorized = |cause: TokenError| {
        let message = if cause == TokenError::Unknown { "Unauthorized".into() } else { cause.to_string() };
        let refusal = HttpError::new(StatusCode::UNAUTHORIZED, message);
        match &gateway.credentials.tailnet {
            Some(tailnet) => refusal.with(HeaderName::from_static("ace-tailnet"), tailnet),
            None => refusal,
        }
    };
    let presented = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    let bearer = presented.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
    let (_, bearer) = bearer.ok_or_else(|| unauthorized(TokenError::Unknown))?;
    let grant = gateway.credentials.identify(bearer).map_err(unauthorized)?;
    // A gateway that has never seen the revocations cannot vouch for a token.
    if grant.claims().is_some() && gateway.store.directory().revocations().borrow().is_none() {
        read_directory(gateway).await?;
    }
    grant.check_revocation(&gateway.store).map_err(|_| unauthorized(TokenError::Revoked))?;
    Ok(grant)
}

pub async fn read_directory(gateway: &GatewayState) -> Result<Arc<Snapshot>, HttpError> {
    Ok(with_retries(|| gateway.store.directory().read()).await?)
}

/// Repeats a call to the store, which must be safe to repeat, for as long as a request can wait.
async fn with_retries<T, Attempt>(attempt: impl FnMut() -> Attempt) -> Result<T, StoreError>
where
    Attempt: Future<Output = Result<T, StoreError>>,
{
    let late = |_| StoreError::Unavailable("the store did not answer in time".into());
    timeout(ANSWER_WITHIN, Retry::within(RETRY_FOR).run(attempt)).await.map_err(late)?
}

/// Work that grows with a body or the directory must not hold up the threads that serve sockets.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, HttpError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| HttpError::unavailable("the gateway is stopping"))
}
