//! The administrator's routes for teams. Each change leaves a line in the log.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    extract::{Path, Request, State},
    http::StatusCode,
    middleware::{Next, from_fn_with_state},
    response::Response,
    routing::{get, post},
};
use lobby_protocol::teams::{self as wire, TeamChange, TeamList};
use lobby_store::{Quotas, Team, TeamError};

use super::{HttpError, body::Unread, off_thread, revocations, with_retries};
use crate::{GatewayState, credentials::Grant};

/// By then no gateway accepts a removed team's credentials.
const WITHDRAWN_WITHIN: Duration = Duration::from_secs(2);

type Gateway = State<Arc<GatewayState>>;
type Answer = Result<Json<wire::Team>, HttpError>;

pub fn router(gateway: Arc<GatewayState>) -> Router<Arc<GatewayState>> {
    Router::new()
        .route("/teams", get(list))
        .route("/teams/{name}", post(create).patch(set).delete(remove))
        .route("/teams/{name}/secret", post(rotate))
        .route("/teams/{name}/revocations", post(revocations::revoke_in_team))
        .route("/teams/{name}/logins", get(revocations::logins))
        .route_layer(from_fn_with_state(gateway, admit))
}

async fn admit(
    State(gateway): Gateway,
    Extension(grant): Extension<Grant>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    gateway.credentials.permit_other_teams(&grant).map_err(HttpError::forbidden)?;
    Ok(next.run(request).await)
}

/// The team as of now, whichever gateway made it.
pub async fn named(gateway: &GatewayState, name: &str) -> Result<Team, HttpError> {
    with_retries(|| gateway.store.teams().refresh()).await?;
    Ok(gateway.store.teams().named(name).ok_or_else(|| TeamError::Unknown(name.into()))?)
}

async fn list(State(gateway): Gateway) -> Result<Json<TeamList>, HttpError> {
    with_retries(|| gateway.store.teams().refresh()).await?;
    let all = move || gateway.store.teams().all().into_iter().map(|team| describe(&gateway, team, None)).collect();
    Ok(Json(TeamList { teams: off_thread(all).await? }))
}

async fn create(
    State(gateway): Gateway,
    Path(name): Path<String>,
    Extension(grant): Extension<Grant>,
    Extension(body): Extension<Unread>,
) -> Result<(StatusCode, Json<wire::Team>), HttpError> {
    let (change, mut quotas) = (read_change(&gateway, &grant, &body).await?, Quotas::default());
    apply(&change, &mut quotas);
    let tailnet = change.tailnet.unwrap_or_else(|| gateway.credentials.tailnet.clone());
    let (team, secret) = gateway.store.teams().create(&name, tailnet.as_deref(), quotas).await?;
    gateway.budgets.share_among_teams();
    tracing::info!(team = name, tailnet, ?quotas, "created a team");
    Ok((StatusCode::CREATED, Json(describe(&gateway, team, Some(secret)))))
}

async fn set(
    State(gateway): Gateway,
    Path(name): Path<String>,
    Extension(grant): Extension<Grant>,
    Extension(body): Extension<Unread>,
) -> Answer {
    let change = read_change(&gateway, &grant, &body).await?;
    if change.tailnet.is_some() {
        return Err(HttpError::bad_request("a tailnet changes only with the secret; rotate that"));
    }
    let team = gateway.store.teams().set(&name, |quotas| apply(&change, quotas)).await?;
    tracing::info!(team = name, quotas = ?team.quotas, "changed a team's quotas");
    Ok(Json(describe(&gateway, team, None)))
}

async fn rotate(
    State(gateway): Gateway,
    Path(name): Path<String>,
    Extension(grant): Extension<Grant>,
    Extension(body): Extension<Unread>,
) -> Answer {
    let mut change = read_change(&gateway, &grant, &body).await?;
    let tailnet = change.tailnet.take();
    if change != TeamChange::default() {
        return Err(HttpError::bad_request("only the tailnet changes with the secret; set quotas with PATCH"));
    }
    let (team, secret) = gateway.store.teams().rotate(&name, tailnet.as_ref().map(Option::as_deref)).await?;
    tracing::info!(team = name, tailnet = team.tailnet, "rotated a team's secret");
    Ok(Json(describe(&gateway, team, Some(secret))))
}

async fn remove(State(gateway): Gateway, Path(name): Path<String>) -> Result<StatusCode, HttpError> {
    // It goes on when its caller hangs up.
    let removal = tokio::spawn(async move {
        tracing::info!(team = name, "removing a team");
        with_retries(|| gateway.store.teams().refresh()).await?;
        let team = gateway.store.teams().named(&name);
        gateway.store.remove_team(&name).await?;
        // Until then a socket may still add to a log. A later team of this name is then newer than any token, too.
        tokio::time::sleep(WITHDRAWN_WITHIN).await;
        if let Some(team) = team {
            with_retries(|| gateway.store.erase_logs_of(&team.id)).await?;
        }
        tracing::info!(team = name, "removed a team");
        Ok(StatusCode::NO_CONTENT)
    });
    removal.await.map_err(|_| HttpError::unavailable("the gateway is stopping"))?
}

async fn read_change(gateway: &GatewayState, grant: &Grant, body: &Unread) -> Result<TeamChange, HttpError> {
    let (body, _charge) = body.read(gateway, grant).await?;
    let change = serde_json::from_slice(if body.is_empty() { b"{}" } else { &body });
    change.map_err(|error| HttpError::bad_request(format!("cannot use the body ({error})")))
}

fn apply(change: &TeamChange, quotas: &mut Quotas) {
    quotas.max_hosts = change.max_hosts.unwrap_or(quotas.max_hosts);
    quotas.max_projects = change.max_projects.unwrap_or(quotas.max_projects);
    quotas.max_sockets = change.max_sockets.unwrap_or(quotas.max_sockets);
}

fn describe(gateway: &GatewayState, team: Team, secret: Option<String>) -> wire::Team {
    let (mut described, is_default) = (wire::Team::default(), team.id.is_default());
    described.name = team.id.name().into();
    described.created = Some(team.created).filter(|_| !is_default);
    described.tailnet = if is_default { gateway.credentials.tailnet.clone() } else { team.tailnet };
    described.shard = gateway.store.teams().shard_of(&team.id);
    described.max_hosts = team.quotas.max_hosts;
    described.max_projects = team.quotas.max_projects;
    described.max_sockets = team.quotas.max_sockets;
    described.secret = secret;
    described
}
