//! CPU time and memory of local processes, on Linux.

use std::{collections::BTreeMap, fs, io};

use serde::Serialize;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::error::Error;

/// What watched processes used. Memory is the proportional set size.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// From the start of sending until the hosts agreed.
    pub cpu_seconds: f64,
    /// Before any host connected.
    pub bytes_before: u64,
    pub bytes_at_start: u64,
    pub bytes_at_end: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Snapshot {
    cpu_seconds: f64,
    memory_bytes: u64,
}

pub type Snapshots = BTreeMap<String, Snapshot>;

fn read(pid: u32) -> io::Result<Snapshot> {
    Ok(Snapshot { memory_bytes: proportional_set_bytes(pid)?, cpu_seconds: cpu_seconds(Pid::from_u32(pid))? })
}

fn cpu_seconds(pid: Pid) -> io::Result<f64> {
    let mut system = System::new().map_err(io::Error::other)?;
    let cpu = ProcessRefreshKind::nothing().without_tasks().with_cpu();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, cpu);
    Ok(system.process(pid).ok_or(io::ErrorKind::NotFound)?.accumulated_cpu_time() as f64 / 1000.0)
}

/// sysinfo has only the resident set, which counts memory that workers share once for each of them.
fn proportional_set_bytes(pid: u32) -> io::Result<u64> {
    let memory = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let kibibytes: Option<u64> =
        memory.lines().find_map(|line| line.strip_prefix("Pss:")?.trim_end_matches("kB").trim().parse().ok());
    Ok(kibibytes.ok_or(io::ErrorKind::InvalidData)? << 10)
}

pub fn read_all(watch: &[(String, u32)]) -> Result<Snapshots, Error> {
    let mut snapshots = Snapshots::new();
    for &(ref name, pid) in watch {
        let snapshot = read(pid).map_err(|cause| Error::Unwatchable { pid, cause })?;
        let sum = snapshots.entry(name.clone()).or_default();
        sum.cpu_seconds += snapshot.cpu_seconds;
        sum.memory_bytes += snapshot.memory_bytes;
    }
    Ok(snapshots)
}

/// From snapshots of the same processes: before any host connected, and at both ends of the measured time.
pub fn between(before: &Snapshots, start: &Snapshots, end: &Snapshots) -> BTreeMap<String, Usage> {
    let usage = |((before, start), end): ((&Snapshot, &Snapshot), &Snapshot)| Usage {
        cpu_seconds: end.cpu_seconds - start.cpu_seconds,
        bytes_before: before.memory_bytes,
        bytes_at_start: start.memory_bytes,
        bytes_at_end: end.memory_bytes,
    };
    before.keys().cloned().zip(before.values().zip(start.values()).zip(end.values()).map(usage)).collect()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_busy_process_is_seen_to_use_cpu_and_memory() {
        let watch = [("test".to_owned(), std::process::id())];
        let start = read_all(&watch).unwrap();
        let mut usages = (0..100_000).map(|_| between(&start, &start, &read_all(&watch).unwrap())["test"]);
        assert!(usages.find(|usage| usage.cpu_seconds > 0.0).unwrap().bytes_at_end > 100_000);
    }
}
