//! How to reach NATS and Redis. These types hold credentials, and show none.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

use super::tls::Tls;

/// It never repeats the address, which may hold a password.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum BadAddress {
    #[error("must be like nats://host:4222 or tls://host:4222, with special characters of a password percent-encoded")]
    Nats,
    #[error("must have the same user and password in every URL")]
    MixedLogins,
    #[error(
        "must be like redis://host:6379, with the scheme redis, rediss, redis-cluster, rediss-cluster, redis-sentinel \
         or rediss-sentinel, and special characters of a password percent-encoded"
    )]
    Redis,
    #[error("needs ?sentinelServiceName=NAME to find its primary")]
    NoServiceName,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct NatsAddress {
    /// Without their credentials.
    pub servers: Vec<Url>,
    /// A user and a password, or a token alone.
    pub login: Option<(String, Option<String>)>,
    /// The contents of a `.creds` file.
    pub credentials: Option<String>,
    pub tls: Tls,
}

impl NatsAddress {
    /// Adds a seed server.
    pub fn add_server(&mut self, text: &str) -> Result<(), BadAddress> {
        let text = text.trim();
        let full = if text.contains("://") { text.to_owned() } else { format!("nats://{text}") };
        let is_plain = |url: &Url| matches!(url.path(), "" | "/") && url.query().is_none() && url.fragment().is_none();
        let url = Url::parse(&full).ok().filter(|url| matches!(url.scheme(), "nats" | "tls") && url.has_host());
        let mut url = url.filter(is_plain).ok_or(BadAddress::Nats)?;
        let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        if !url.username().is_empty() {
            let login = (decoded(url.username()), url.password().map(decoded));
            if self.login.replace(login.clone()).is_some_and(|other| other != login) {
                return Err(BadAddress::MixedLogins);
            }
        }
        url.set_password(None).and(url.set_username("")).map_err(|()| BadAddress::Nats)?;
        self.servers.push(url);
        Ok(())
    }

    pub fn requires_tls(&self) -> bool {
        self.tls.is_set() || self.servers.iter().any(|url| url.scheme() == "tls")
    }
}

impl fmt::Display for NatsAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.servers.iter().map(Url::as_str).collect::<Vec<_>>().join(","))
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct RedisAddress {
    url: Url,
    pub tls: Tls,
}

impl RedisAddress {
    pub fn new(text: &str) -> Result<Self, BadAddress> {
        let is_redis = |url: &Url| {
            let kind = url.scheme().strip_prefix("rediss").or_else(|| url.scheme().strip_prefix("redis"));
            matches!(kind, Some("" | "-cluster" | "-sentinel")) && url.has_host() && url.fragment().is_none()
        };
        let address =
            Self { url: Url::parse(text.trim()).ok().filter(is_redis).ok_or(BadAddress::Redis)?, tls: Tls::default() };
        if address.url.scheme().ends_with("-sentinel")
            && !address.url.query_pairs().any(|(key, _)| key == "sentinelServiceName")
        {
            return Err(BadAddress::NoServiceName);
        }
        address.config()?;
        Ok(address)
    }

    pub fn config(&self) -> Result<fred::types::config::Config, BadAddress> {
        // fred would load the system's roots for `rediss`; TLS is set up from `tls` instead.
        let plain = self.url.as_str().replacen("rediss", "redis", usize::from(self.url.scheme().starts_with("rediss")));
        fred::types::config::Config::from_url(&plain).map_err(|_| BadAddress::Redis)
    }

    pub fn requires_tls(&self) -> bool {
        self.tls.is_set() || self.url.scheme().starts_with("rediss")
    }
}

impl fmt::Display for RedisAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, host) = (self.url.scheme(), self.url.host_str().unwrap_or_default());
        let usual_port = if scheme.ends_with("-sentinel") { 26379 } else { 6379 };
        write!(out, "{scheme}://{host}:{}", self.url.port().unwrap_or(usual_port))
    }
}
