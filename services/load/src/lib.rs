//! Simulated hosts that load a lobby, and a checker of everything that they saw.
//!
//! `docs/load.md` describes the scenarios and the checks.

mod audit;
mod checks;
mod directory;
mod error;
mod event;
mod fleet;
mod histogram;
mod host;
mod recorder;
mod released;
mod report;
mod run;
mod schedule;
mod tenants;
mod usage;
mod workload;

pub use error::Error;
pub use histogram::Latency;
pub use recorder::Sample;
pub use released::*;
pub use report::Report;
pub use run::{Progress, run};
pub use usage::Usage;
pub use workload::{Peer, Scenario, Workload};
