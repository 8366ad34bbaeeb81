//! The proxy that the environment names. Requests and sockets take the same way.

use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::{Intercept, Matcher},
};
use tokio::net::TcpStream;
use tower_service::Service;

use crate::BaseUrl;

type Error = Box<dyn std::error::Error + Send + Sync>;

/// An `http://` proxy. `Display` leaves out its password.
#[derive(Clone, Debug)]
pub(super) struct Proxy(Intercept);

impl Proxy {
    pub fn choose(matcher: &Matcher, gateway: &BaseUrl) -> Option<Self> {
        let proxy = matcher.intercept(&gateway.as_str().parse().ok()?)?;
        // A public `Socket` is TLS on bare TCP, so it has no room for TLS to a proxy as well.
        let url = proxy.uri().to_string().parse::<BaseUrl>().ok().filter(|url| !url.is_tls())?;
        // Another machine cannot reach this one's loopback, and must not get its secret.
        (url.is_loopback() || !gateway.is_loopback()).then_some(Self(proxy))
    }

    pub fn for_requests(&self) -> reqwest::Result<reqwest::Proxy> {
        let proxy = reqwest::Proxy::all(self.0.uri().to_string())?;
        Ok(self.0.basic_auth().cloned().into_iter().fold(proxy, reqwest::Proxy::custom_http_auth))
    }

    /// A connection to the gateway, through `CONNECT`.
    pub async fn tunnel(&self, gateway: &BaseUrl) -> Result<TcpStream, Error> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let tunnel = Tunnel::new(self.0.uri().clone(), connector);
        let mut tunnel = self.0.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
        Ok(tunnel.call(gateway.as_str().parse()?).await?.into_inner())
    }
}

impl std::fmt::Display for Proxy {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.uri().fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_chosen_only_if_it_can_carry_the_sockets() {
        let choose = |proxy: &str, gateway: &str| {
            Proxy::choose(&Matcher::builder().all(proxy).build(), &gateway.parse().unwrap()).map(|it| it.to_string())
        };
        assert_eq!(choose("ann:secret@proxy.test:3128", "https://lobby.test").unwrap(), "http://proxy.test:3128/");
        assert_eq!(choose("http://proxy.test", "http://localhost:8787"), None);
        assert_eq!(choose("socks5://proxy.test", "https://lobby.test"), None);
        assert_eq!(choose("https://proxy.test", "https://lobby.test"), None);
    }
}
