//! Whether a NATS is set up as Lobby needs.

use std::time::Duration;

use async_nats::ServerInfo;
use lobby_protocol::checks::Check;

use super::{
    account::{Account, NEEDS_MAX_BYTES, TOO_MANY_MAX_BYTES},
    connection::JetStream,
    permissions, register,
};

/// Twice the largest piece that Lobby cuts, since a read from the leader is in base64.
const LEAST_PAYLOAD: usize = 500_000;
const DUPLICATE_WINDOW: Duration = Duration::from_secs(120);

impl JetStream {
    pub const PERMISSIONS_CHECK: &str = "nats.permissions";

    /// `capacity` is the number of logs that the shard is meant to hold.
    pub async fn check(&self, capacity: u64) -> Vec<Check> {
        let lacks = match permissions::lacking(&self.address).await {
            Ok(lacks) => lacks,
            Err(cause) => {
                let found = format!("cannot reach NATS at {} ({cause})", self.address);
                let remedy = "check that it runs there, and the address's credentials and TLS files";
                return vec![Check::failed("nats.connection", format!("{found}; {remedy}"))];
            }
        };
        let mut checks = vec![Check::ok("nats.connection", &self.address)];
        checks.push(if lacks.is_empty() {
            Check::ok(Self::PERMISSIONS_CHECK, "the user has every subject that Lobby needs")
        } else {
            let lacks = lacks.join(", ");
            Check::failed(Self::PERMISSIONS_CHECK, format!("the NATS user lacks permissions; allow it to {lacks}"))
        });
        if let Some(server) = self.server() {
            checks.extend([self.check_version(&server), check_payload(&server)]);
        }
        match self.account().await {
            Ok(account) => checks.extend([
                self.check_limits(&account, capacity),
                self.space_in(&account).check("nats.space", "give NATS more storage, or keep fewer events"),
                self.check_duplicate_window().await,
            ]),
            Err(error) => checks.push(Check::failed("nats.jetstream", error)),
        }
        checks
    }

    fn check_version(&self, server: &ServerInfo) -> Check {
        const NAME: &str = "nats.version";
        let (version, replicas) = (&server.version, self.replicas);
        if self.is_before(2, 9) {
            Check::failed(NAME, format!("{version} is too old; upgrade to 2.9 or later"))
        } else if self.is_before(2, 11) && self.address.options.shared_bytes.is_some() {
            Check::failed(NAME, format!("{version} is too old for shared_bytes; upgrade to 2.11 or later"))
        } else if replicas > 1 && server.cluster.is_none() && self.address.options.domain.is_none() {
            let remedy = "set replicas to 1, or form a cluster";
            Check::failed(NAME, format!("{version} runs alone, and cannot keep {replicas} replicas; {remedy}"))
        } else {
            Check::ok(NAME, version)
        }
    }

    fn check_limits(&self, account: &Account, capacity: u64) -> Check {
        const NAME: &str = "nats.limits";
        let (limits, options) = (&account.limits, &self.address.options);
        let sizes = [options.log_bytes, options.shared_bytes];
        let most = |limit: i64| u64::try_from(limit).ok().filter(|limit| *limit > 0).unwrap_or(u64::MAX);
        let most_streams = most(limits.max_streams);
        if limits.max_bytes_required && sizes.contains(&None) {
            Check::failed(NAME, NEEDS_MAX_BYTES)
        } else if sizes.iter().flatten().any(|size| *size > most(limits.storage_max_stream_bytes)) {
            Check::failed(NAME, TOO_MANY_MAX_BYTES)
        } else if most_streams < capacity {
            let found = format!("the account has {} of its {most_streams} streams", account.streams);
            let remedy = format!("raise max_streams, or lower the shard's capacity from {capacity} so that logs sleep");
            Check::warning(NAME, format!("{found}, and each log that is awake takes one; {remedy}"))
        } else {
            Check::ok(NAME, "the account allows Lobby's streams")
        }
    }

    /// NATS shows this limit only in the streams that it has shortened.
    async fn check_duplicate_window(&self) -> Check {
        const NAME: &str = "nats.duplicate_window";
        match self.stream_info(register::STREAM).await.map(|info| info.map(|info| info.config.duplicate_window)) {
            Ok(Some(window)) if window < DUPLICATE_WINDOW => {
                let found = format!("an event that is resent after {window:?} is stored again");
                Check::warning(NAME, format!("{found}; raise the server's duplicate_window limit to 2m"))
            }
            Ok(Some(_)) => Check::ok(NAME, "a resent event is known for 2 minutes"),
            Ok(None) => Check::skipped(NAME, "it shows once a gateway has made its streams"),
            Err(error) => Check::skipped(NAME, error),
        }
    }
}

fn check_payload(server: &ServerInfo) -> Check {
    const NAME: &str = "nats.max_payload";
    match server.max_payload {
        bytes @ LEAST_PAYLOAD.. => Check::ok(NAME, format!("{bytes} bytes")),
        bytes => Check::failed(
            NAME,
            format!("at {bytes} bytes, large hosts cannot publish nor large logs sleep; raise max_payload to 512KB"),
        ),
    }
}
