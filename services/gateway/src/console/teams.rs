//! Which teams a viewer may choose from, and which one a request is about.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::{FromRequestParts, Query, State},
    http::request::Parts,
};
use lobby_store::TeamId;
use serde::{Deserialize, Serialize};

use super::{
    api::{Asked, read},
    paging::{Extent, Paging},
};
use crate::{
    GatewayState,
    credentials::Grant,
    routes::{HttpError, off_thread, team_named},
};

/// The team that `?team=` names, or `default`.
pub struct Viewed(pub TeamId);

#[derive(Deserialize)]
struct Choice {
    team: Option<String>,
}

impl FromRequestParts<Arc<GatewayState>> for Viewed {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, gateway: &Arc<GatewayState>) -> Result<Self, HttpError> {
        let Choice { team } = read(Query::try_from_uri(&request.uri))?;
        let Some(name) = team.filter(|name| name != TeamId::default().name()) else {
            return Ok(Self(TeamId::default()));
        };
        let grant = request.extensions.get::<Grant>().ok_or_else(HttpError::not_found)?;
        gateway.credentials.permit_other_teams(grant).map_err(HttpError::forbidden)?;
        match gateway.store.teams().named(&name) {
            Some(team) => Ok(Self(team.id)),
            None => Ok(Self(team_named(gateway, &name).await?.id)),
        }
    }
}

#[derive(Serialize)]
pub struct Names {
    teams: Vec<String>,
    #[serde(flatten)]
    extent: Extent,
}

pub async fn list(
    State(gateway): State<Arc<GatewayState>>,
    Extension(grant): Extension<Grant>,
    asked: Asked<Paging>,
) -> Result<Json<Names>, HttpError> {
    let paging = read(asked)?;
    off_thread(move || {
        let is_match = paging.matcher();
        let visible = gateway.store.teams().all().into_iter().filter(|team| grant.is_admin() || team.id.is_default());
        let mut names: Vec<String> =
            visible.map(|team| team.id.name().to_owned()).filter(|name| is_match(name)).collect();
        names.sort();
        let (teams, extent) = paging.cut(names, String::as_str)?;
        Ok(Json(Names { teams, extent }))
    })
    .await?
}
