//! What an address means to the NATS client.

use async_nats::{Client, ConnectErrorKind, ConnectOptions, ServerAddr};
use lobby_protocol::text::one_line;

use super::connection::REQUEST_TIMEOUT;
use crate::engines::address::{NatsAddress, NatsOptions};

pub(super) fn access(address: &NatsAddress) -> std::io::Result<(ConnectOptions, Vec<ServerAddr>)> {
    let mut options = ConnectOptions::new().name("lobby").connection_timeout(REQUEST_TIMEOUT);
    options = match &address.login {
        Some((user, Some(password))) => options.user_and_password(user.clone(), password.clone()),
        Some((token, None)) => options.token(token.clone()),
        None => options,
    };
    if let Some(credentials) = &address.credentials {
        options = options.credentials(credentials)?;
    }
    if address.requires_tls() {
        options = options.require_tls(true).tls_client_config(address.tls.client_config()?);
    }
    if address.is_handshake_first() {
        options = options.tls_first();
    }
    Ok((options, address.servers.iter().map(|url| url.as_str().parse()).collect::<Result<_, _>>()?))
}

/// A client that retries reports only "IO error", for a closed port and a bad certificate alike. One that tries once
/// says which.
pub(super) async fn connect_once(
    address: &NatsAddress,
    adjust: impl FnOnce(ConnectOptions) -> ConnectOptions,
) -> Result<Client, String> {
    let (options, servers) = access(address).map_err(|error| error.to_string())?;
    adjust(options).connect(&servers).await.map_err(|error| {
        let cause = one_line(&error.to_string(), 120);
        // Such a server says nothing until the client has begun TLS, and either side may give up first.
        let was_silent = error.kind() == ConnectErrorKind::TimedOut || cause.contains("expected INFO");
        let may_await_tls = was_silent && !address.is_handshake_first();
        let advice = "; if the server has handshake_first, add ?handshake_first=true to its URL";
        cause + if may_await_tls { advice } else { "" }
    })
}

/// The subject under which the address's JetStream domain takes a call of the API. Any other stays as it is.
pub(super) fn in_domain(options: &NatsOptions, subject: String) -> String {
    match options.domain.as_ref().zip(subject.strip_prefix("$JS.API.")) {
        Some((domain, call)) => format!("$JS.{domain}.API.{call}"),
        None => subject,
    }
}
