//! `GET /lobbies/<project>`: the WebSocket handshake. After it the socket gets the bare TCP connection.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use lobby_protocol::ProjectId;
use tokio::net::TcpStream;
use tungstenite::handshake::derive_accept_key;

use super::HttpError;
use crate::{
    GatewayState,
    credentials::{Forbidden, Grant},
    socket::{Socket, Sockets},
};

pub async fn join(
    State(gateway): State<Arc<GatewayState>>,
    Extension(grant): Extension<Grant>,
    mut request: Request,
) -> Result<Response, HttpError> {
    let project = ProjectId::from_path(request.uri().path().strip_prefix("/lobbies/").unwrap_or_default())?;
    if grant.claims().is_some_and(|claims| !claims.covers(project.as_str())) {
        return Err(HttpError::forbidden(Forbidden::OtherProject));
    }
    let upgrade = request.extensions_mut().remove::<OnUpgrade>();
    let sent = |name| request.headers().get(name).map(|value| value.as_bytes());
    let is_websocket = sent(header::UPGRADE).is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket"));
    let required = |message| HttpError::new(StatusCode::UPGRADE_REQUIRED, message);
    let Some(upgrade) = upgrade.filter(|_| is_websocket) else {
        return Err(required("a lobby is a WebSocket; send an upgrade").with(header::UPGRADE, "websocket"));
    };
    if sent(header::SEC_WEBSOCKET_VERSION) != Some(b"13") {
        return Err(required("only WebSocket version 13 is spoken").with(header::SEC_WEBSOCKET_VERSION, "13"));
    }
    let key = sent(header::SEC_WEBSOCKET_KEY).ok_or_else(|| HttpError::bad_request("Sec-WebSocket-Key is missing"))?;
    let accept = derive_accept_key(key);
    if gateway.sockets.is_draining() {
        return Err(HttpError::unavailable("this gateway is restarting"));
    }
    let admission = Sockets::admit(&gateway).ok_or_else(|| HttpError::unavailable("this gateway is full"))?;
    tokio::spawn(async move {
        if let Some(parts) = upgrade.await.ok().and_then(|upgraded| upgraded.downcast::<TokioIo<TcpStream>>().ok()) {
            // A task of its own, which does not carry the handshake's memory for the socket's whole life.
            tokio::spawn(
                Box::new(Socket::new(admission, project, grant, parts.io.into_inner(), &parts.read_buf)).serve(),
            );
        }
    });
    let headers =
        [(header::CONNECTION, "upgrade"), (header::UPGRADE, "websocket"), (header::SEC_WEBSOCKET_ACCEPT, &accept)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}
