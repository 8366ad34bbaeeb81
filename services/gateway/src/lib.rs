//! Lobby's gateway: routes, credentials, sockets and live lobbies. It holds nothing that a restart loses.

mod admin;
mod budget;
mod console;
mod credentials;
mod frame;
mod gateway;
mod listen;
mod lobby;
mod membership;
mod metrics;
mod quotas;
mod rate_limit;
mod routes;
mod settings;
mod socket;
mod spans;
pub mod telemetry;

pub use credentials::{Claims, Credentials, TokenError, TokenKey};
pub use gateway::Gateway;
use gateway::GatewayState;
pub use settings::Settings;
