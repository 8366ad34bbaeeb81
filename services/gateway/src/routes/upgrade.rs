//! `GET /lobbies/<project>`: the WebSocket handshake. After it the socket gets the bare TCP connection.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{Request, State},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use lobby_protocol::ProjectId;
use lobby_store::directory::Snapshot;
use tokio::time::timeout;
use tungstenite::handshake::derive_accept_key;

use super::HttpError;
use crate::{
    GatewayState,
    credentials::{Forbidden, Grant},
    listen::Connection,
    quotas,
    socket::{Socket, Sockets},
};

const DIRECTORY_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn join(
    State(gateway): State<Arc<GatewayState>>,
    Extension(grant): Extension<Grant>,
    mut request: Request,
) -> Result<Response, HttpError> {
    let project = ProjectId::from_path(request.uri().path().strip_prefix("/lobbies/").unwrap_or_default())?;
    if grant.claims().is_some_and(|claims| !claims.covers(project.as_str())) {
        return Err(HttpError::forbidden(Forbidden::OtherProject));
    }
    let (upgrade, accept) = handshake(&mut request)?;
    let quotas = quotas::of(&gateway, &grant);
    let directory = match quotas.max_projects {
        Some(_) => listing(&gateway, &grant, &project).await,
        None => None,
    };
    if gateway.sockets.is_draining() {
        return Err(HttpError::unavailable("this gateway is restarting"));
    }
    let admission = Sockets::admit(&gateway, grant, project, quotas, directory.as_deref())?;
    tokio::spawn(async move {
        if let Some(parts) = upgrade.await.ok().and_then(|upgraded| upgraded.downcast::<TokioIo<Connection>>().ok()) {
            // A task of its own, which does not carry the handshake's memory for the socket's whole life.
            tokio::spawn(
                Box::new(Socket::new(admission, parts.io.into_inner().into_stream(), &parts.read_buf)).serve(),
            );
        }
    });
    let headers =
        [(header::CONNECTION, "upgrade"), (header::UPGRADE, "websocket"), (header::SEC_WEBSOCKET_ACCEPT, &accept)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

/// Checks what RFC 6455 asks of the request, and returns the answer to its key.
fn handshake(request: &mut Request) -> Result<(OnUpgrade, String), HttpError> {
    let upgrade = request.extensions_mut().remove::<OnUpgrade>();
    let sent = |name| request.headers().get(name).map(|value| value.as_bytes());
    let names = |name, wanted: &str| {
        let values = request.headers().get_all(name).into_iter().filter_map(|value| value.to_str().ok());
        values.flat_map(|list| list.split(',')).any(|token| token.trim().eq_ignore_ascii_case(wanted))
    };
    let is_websocket =
        request.method() == Method::GET && names(header::UPGRADE, "websocket") && names(header::CONNECTION, "upgrade");
    let required = |message| HttpError::new(StatusCode::UPGRADE_REQUIRED, message);
    let Some(upgrade) = upgrade.filter(|_| is_websocket) else {
        return Err(required("a lobby is a WebSocket; send an upgrade").with(header::UPGRADE, "websocket"));
    };
    if sent(header::SEC_WEBSOCKET_VERSION) != Some(b"13") {
        return Err(required("only WebSocket version 13 is spoken").with(header::SEC_WEBSOCKET_VERSION, "13"));
    }
    let key =
        sent(header::SEC_WEBSOCKET_KEY).filter(|key| BASE64_STANDARD.decode(key).is_ok_and(|key| key.len() == 16));
    let accept =
        derive_accept_key(key.ok_or_else(|| HttpError::bad_request("Sec-WebSocket-Key must be 16 bytes in base64"))?);
    Ok((upgrade, accept))
}

/// The team's directory, read again unless it lists `project`. While its shard is away the last copy will do, or none:
/// a quota is no reason to shut a team out of its lobbies.
async fn listing(gateway: &GatewayState, grant: &Grant, project: &ProjectId) -> Option<Arc<Snapshot>> {
    let directory = gateway.store.directory_of(grant.team());
    if !directory.last_read().is_some_and(|snapshot| snapshot.has_project(project)) {
        let _ = Box::pin(timeout(DIRECTORY_TIMEOUT, directory.read())).await;
    }
    directory.last_read()
}
