//! Tests across real processes: gateways, NATS and Redis on free loopback ports.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod chaos;
mod connections;
mod console;
#[macro_use]
mod contract;
mod credentials;
mod directory;
mod doctor;
mod failures;
mod harness;
mod hosts;
mod load;
mod shards;
mod sleep;
mod teams;
mod telemetry;
mod upgrades;
