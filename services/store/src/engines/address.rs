//! How to reach NATS and Redis. These types hold credentials, and show none.

use std::fmt;

use fred::types::config::{Config, Server, ServerConfig};
use percent_encoding::percent_decode_str;
use url::Url;

use super::tls::Tls;

/// NATS refuses a message that is larger than its stream, and takes up to 1 MiB by default.
const LEAST_STREAM_BYTES: u64 = 1 << 20;

/// It never repeats the address, which may hold a password.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum BadAddress {
    #[error(
        "must be like nats://host:4222 or tls://host:4222, with special characters of a password percent-encoded; its \
         options are domain, handshake_first, log_bytes, shared_bytes and storage_bytes"
    )]
    Nats,
    #[error("must have the same user and password in every URL")]
    MixedLogins,
    #[error("must give {0} as {1}, and the same in every URL that has it")]
    NatsOption(&'static str, &'static str),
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
    /// Without their credentials and options.
    pub servers: Vec<Url>,
    /// A user and a password, or a token alone.
    pub login: Option<(String, Option<String>)>,
    /// The contents of a `.creds` file.
    pub credentials: Option<String>,
    pub tls: Tls,
    pub options: NatsOptions,
}

/// From the query of any of the servers' URLs.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct NatsOptions {
    pub domain: Option<String>,
    pub handshake_first: Option<bool>,
    /// The `max_bytes` of each log's stream.
    pub log_bytes: Option<u64>,
    /// The `max_bytes` of each other stream.
    pub shared_bytes: Option<u64>,
    /// A server's `max_file_store`, which NATS tells only to its system account.
    pub storage_bytes: Option<u64>,
}

impl NatsOptions {
    fn read(&mut self, name: &str, value: &str) -> Result<(), BadAddress> {
        fn set<T: PartialEq>(option: &mut Option<T>, value: Option<T>, bad: BadAddress) -> Result<(), BadAddress> {
            *option = Some(value.filter(|value| option.as_ref().is_none_or(|other| other == value)).ok_or(bad)?);
            Ok(())
        }
        let size = |option, name| set(option, size(value), BadAddress::NatsOption(name, "1MiB or more, such as 2GiB"));
        match name {
            "domain" => {
                let is_token = |byte: u8| byte.is_ascii_graphic() && !b".*>".contains(&byte);
                let domain = ((1..=255).contains(&value.len()) && value.bytes().all(is_token)).then(|| value.into());
                set(&mut self.domain, domain, BadAddress::NatsOption("domain", "a name without dots or spaces"))
            }
            "handshake_first" => {
                let bad = BadAddress::NatsOption("handshake_first", "true or false");
                set(&mut self.handshake_first, value.parse().ok(), bad)
            }
            "log_bytes" => size(&mut self.log_bytes, "log_bytes"),
            "shared_bytes" => size(&mut self.shared_bytes, "shared_bytes"),
            "storage_bytes" => size(&mut self.storage_bytes, "storage_bytes"),
            _ => Err(BadAddress::Nats),
        }
    }
}

fn size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let power = ["", "KiB", "MiB", "GiB", "TiB"].iter().position(|known| *known == unit)?;
    let bytes = number.parse::<u64>().ok()?.checked_mul(1 << (10 * power))?;
    (LEAST_STREAM_BYTES..=i64::MAX as u64).contains(&bytes).then_some(bytes)
}

impl NatsAddress {
    /// Adds a seed server.
    pub fn add_server(&mut self, text: &str) -> Result<(), BadAddress> {
        let text = text.trim();
        let full = if text.contains("://") { text.to_owned() } else { format!("nats://{text}") };
        let is_plain = |url: &Url| matches!(url.path(), "" | "/") && url.fragment().is_none();
        let url = Url::parse(&full).ok().filter(|url| matches!(url.scheme(), "nats" | "tls") && url.has_host());
        let mut url = url.filter(is_plain).ok_or(BadAddress::Nats)?;
        let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        if !url.username().is_empty() {
            let login = (decoded(url.username()), url.password().map(decoded));
            if self.login.replace(login.clone()).is_some_and(|other| other != login) {
                return Err(BadAddress::MixedLogins);
            }
        }
        url.query_pairs().try_for_each(|(name, value)| self.options.read(&name, &value))?;
        url.set_query(None);
        url.set_password(None).and(url.set_username("")).map_err(|()| BadAddress::Nats)?;
        self.servers.push(url);
        Ok(())
    }

    pub fn requires_tls(&self) -> bool {
        self.tls.is_set() || self.is_handshake_first() || self.servers.iter().any(|url| url.scheme() == "tls")
    }

    pub fn is_handshake_first(&self) -> bool {
        self.options.handshake_first == Some(true)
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
        let text = text.trim();
        let text = text.strip_prefix("valkey").map_or(text.into(), |rest| format!("redis{rest}"));
        let address =
            Self { url: Url::parse(&text).ok().filter(is_redis).ok_or(BadAddress::Redis)?, tls: Tls::default() };
        if address.is_sentinel() && !address.url.query_pairs().any(|(key, _)| key == "sentinelServiceName") {
            return Err(BadAddress::NoServiceName);
        }
        address.config()?;
        Ok(address)
    }

    pub fn config(&self) -> Result<Config, BadAddress> {
        // fred reads no IPv6 address, so it gets the servers apart from the rest.
        let mut rest = self.url.clone();
        rest.query_pairs_mut().clear().extend_pairs(self.url.query_pairs().filter(|(key, _)| key != "node"));
        // fred would load the system's roots for `rediss`; TLS is set up from `tls` instead.
        let plain = rest.as_str().replacen("rediss", "redis", usize::from(rest.scheme().starts_with("rediss")));
        let mut config = Config::from_url(&plain).map_err(|_| BadAddress::Redis)?;
        let own = self.server(&self.url)?;
        match &mut config.server {
            ServerConfig::Centralized { server } => *server = own,
            ServerConfig::Clustered { hosts, .. } | ServerConfig::Sentinel { hosts, .. } => {
                let nodes = self.url.query_pairs().filter(|(key, _)| key == "node");
                let nodes =
                    nodes.map(|(_, node)| Url::parse(&format!("redis://{node}")).map_err(|_| BadAddress::Redis));
                *hosts = nodes.map(|node| self.server(&node?)).chain([Ok(own)]).collect::<Result<_, _>>()?;
            }
        }
        Ok(config)
    }

    fn server(&self, url: &Url) -> Result<Server, BadAddress> {
        let host = url.host_str().ok_or(BadAddress::Redis)?.trim_matches(['[', ']']);
        Ok(Server::new(host, url.port().unwrap_or(self.usual_port())))
    }

    fn usual_port(&self) -> u16 {
        if self.is_sentinel() { 26379 } else { 6379 }
    }

    pub fn is_sentinel(&self) -> bool {
        self.url.scheme().ends_with("-sentinel")
    }

    pub fn requires_tls(&self) -> bool {
        self.tls.is_set() || self.url.scheme().starts_with("rediss")
    }
}

impl fmt::Display for RedisAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, host) = (self.url.scheme(), self.url.host_str().unwrap_or_default());
        write!(out, "{scheme}://{host}:{}", self.url.port().unwrap_or(self.usual_port()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nats(text: &str) -> Result<NatsAddress, BadAddress> {
        let mut address = NatsAddress::default();
        text.split(',').try_for_each(|server| address.add_server(server)).map(|()| address)
    }

    #[test]
    fn options_of_one_nats_url_hold_for_all_and_are_not_shown() {
        let address = nats("a:1,u:p@b:2?domain=hub&log_bytes=8MiB,c:3?domain=hub&handshake_first=true").unwrap();
        assert_eq!(address.to_string(), "nats://a:1,nats://b:2,nats://c:3");
        assert_eq!((address.options.domain.as_deref(), address.options.log_bytes), (Some("hub"), Some(8 << 20)));
        assert!(address.requires_tls());
    }

    #[test]
    fn a_bad_nats_option_is_named() {
        for (text, named) in [
            ("a?domain=x.y", "give domain"),
            ("a?domain=x%20y", "give domain"),
            ("a?domain=", "give domain"),
            ("a?domain=x,b?domain=y", "give domain"),
            ("a?handshake_first=1", "give handshake_first"),
            ("a?log_bytes=64", "give log_bytes"),
            ("a?shared_bytes=1GB", "give shared_bytes"),
            ("a?storage_bytes=99999999999TiB", "give storage_bytes"),
            ("a?domian=x", "its options are"),
        ] {
            assert!(nats(text).err().unwrap().to_string().contains(named), "{text}");
        }
    }

    #[test]
    fn every_form_of_redis_address_names_its_servers() {
        for (text, servers) in [
            ("redis://[::1]", "::1 6379"),
            ("valkeys://u:p@a:1/2", "a 1"),
            ("rediss-cluster://[::1]:1?node=[::2]:2&node=b", "::2 2,b 6379,::1 1"),
            ("redis-sentinel://a?sentinelServiceName=m&node=b", "b 26379,a 26379"),
        ] {
            let hosts = RedisAddress::new(text).unwrap().config().unwrap().server.hosts();
            let hosts: Vec<_> = hosts.iter().map(|server| format!("{} {}", server.host, server.port)).collect();
            assert_eq!(hosts.join(","), servers);
        }
    }
}
