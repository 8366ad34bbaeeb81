//! What the process itself uses, under the names that Prometheus's own client libraries give it.

use std::fs;
use std::time::SystemTime;

use opentelemetry::metrics::Meter;
use rustix::process::{Resource, getrlimit};
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// A figure that the system does not offer is left out, not reported as zero.
pub(super) fn observe(meter: &Meter) {
    meter
        .f64_observable_counter("process.cpu")
        .with_unit("s")
        .with_description("User and system CPU time spent")
        .with_callback(|observer| {
            if let Some(seconds) = cpu_seconds() {
                observer.observe(seconds, &[]);
            }
        })
        .build();
    gauge(meter, "process.resident_memory", "By", "Resident memory", || read_own(Process::memory));
    gauge(meter, "process.open_fds", "", "Open file descriptors", open_files);
    gauge(meter, "process.max_fds", "", "Limit on open file descriptors", || getrlimit(Resource::Nofile).current);
    let started = SystemTime::UNIX_EPOCH.elapsed().ok().map(|since| since.as_secs());
    gauge(meter, "process.start_time", "s", "When the process started, since the Unix epoch", move || started);
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        let runtime = runtime.metrics();
        gauge(meter, "lobby.tasks", "", "Live asynchronous tasks", move || Some(runtime.num_alive_tasks() as u64));
    }
}

fn gauge(
    meter: &Meter,
    name: &'static str,
    unit: &'static str,
    description: &'static str,
    read: impl Fn() -> Option<u64> + Send + Sync + 'static,
) {
    meter
        .u64_observable_gauge(name)
        .with_unit(unit)
        .with_description(description)
        .with_callback(move |observer| {
            if let Some(value) = read() {
                observer.observe(value, &[]);
            }
        })
        .build();
}

fn read_own(figure: fn(&Process) -> u64) -> Option<u64> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let figures = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, figures);
    system.process(pid).map(figure)
}

fn cpu_seconds() -> Option<f64> {
    read_own(Process::accumulated_cpu_time).map(|millis| millis as f64 / 1000.0)
}

fn open_files() -> Option<u64> {
    // Since Linux 6.2 the folder's size is the count, where sysinfo would list 100,000 sockets at every scrape.
    match fs::metadata("/proc/self/fd").ok()?.len() {
        0 => Some((fs::read_dir("/proc/self/fd").ok()?.count() as u64).saturating_sub(1)),
        count => Some(count),
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;

    /// The kernel's own numbers for this process, by their field in proc_pid_stat(5).
    fn stat(field: usize) -> u64 {
        let stat = fs::read_to_string("/proc/self/stat").unwrap();
        stat.rsplit_once(')').unwrap().1.split_whitespace().nth(field - 3).unwrap().parse().unwrap()
    }

    #[test]
    fn cpu_time_is_user_plus_system_to_the_tick() {
        let kernels = || (stat(14) + stat(15)) as f64 / 100.0;
        let before = std::iter::repeat_with(kernels).find(|seconds| *seconds >= 0.05).unwrap();
        let ours = cpu_seconds().unwrap();
        assert!((before..=kernels()).contains(&ours), "{ours} after {before}");
    }

    #[test]
    fn resident_memory_is_in_bytes() {
        let touched = std::hint::black_box(vec![1_u8; 32 << 20]);
        let resident = read_own(Process::memory).unwrap();
        assert!((touched.len() as u64..stat(23)).contains(&resident), "{resident}");
    }
}
