//! Names of earlier releases.

#[deprecated(note = "renamed to `Workload`")]
pub type Plan = crate::workload::Workload;
