//! Stderr, written by a thread of its own, so that a reader that stalls costs log lines and nothing else.

use std::{sync::mpsc, thread, time::Duration};

use opentelemetry::metrics::Meter;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

/// Lines beyond these are dropped and counted.
const MOST_QUEUED_LINES: usize = 4096;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Writes the lines that are still queued when it is dropped. That blocks for a second at most.
#[derive(Debug)]
pub(super) struct FlushGuard(Option<WorkerGuard>);

pub(super) fn writer() -> (NonBlocking, FlushGuard) {
    let builder = NonBlockingBuilder::default().buffered_lines_limit(MOST_QUEUED_LINES).lossy(true);
    let (writer, guard) = builder.finish(std::io::stderr());
    (writer, FlushGuard(Some(guard)))
}

pub(super) fn observe(meter: &Meter, writer: &NonBlocking) {
    let dropped = writer.error_counter();
    meter
        .u64_observable_counter("lobby.stderr.dropped_lines")
        .with_description("Log lines dropped because stderr was not read fast enough")
        .with_callback(move |observer| observer.observe(dropped.dropped_lines() as u64, &[]))
        .build();
}

impl Drop for FlushGuard {
    fn drop(&mut self) {
        // With its queue full, the worker's guard complains on stdout, which may be the same stalled pipe.
        let (guard, (flushing, finished)) = (self.0.take(), mpsc::channel::<()>());
        let _ = thread::Builder::new().spawn(move || drop((guard, flushing)));
        let _ = finished.recv_timeout(FLUSH_TIMEOUT);
    }
}
