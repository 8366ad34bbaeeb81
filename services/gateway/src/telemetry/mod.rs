//! Logs, metrics and traces: where they go. What is measured is declared beside the code that it measures.

mod logs;
mod otlp;
mod process;
mod prometheus;
mod stderr;

use std::sync::mpsc;
use std::time::Duration;

use ::prometheus::Registry;
use opentelemetry::global;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use parking_lot::Mutex;

pub use logs::LogFormat;

/// How long a receiver that does not answer may hold up an exit.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(3);

/// Why telemetry could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TelemetryError {
    /// An environment variable or flag holds something that cannot be used.
    #[error("{name} {problem}")]
    Setting { name: String, problem: String },
    /// An OTLP exporter could not be built.
    #[error("cannot export {signal} over OTLP ({reason}); check the OTEL_EXPORTER_OTLP_* variables")]
    Exporter { signal: &'static str, reason: String },
    /// The process already has a logger.
    #[error("telemetry was already started in this process")]
    AlreadyStarted,
}

impl TelemetryError {
    fn setting(name: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Setting { name: name.into(), problem: problem.into() }
    }
}

/// The process's logger, and its global OpenTelemetry meter and tracer providers.
#[derive(Debug)]
pub struct Telemetry {
    registry: Registry,
    meters: SdkMeterProvider,
    tracers: Option<SdkTracerProvider>,
    stderr: Mutex<Option<stderr::FlushGuard>>,
}

impl Telemetry {
    /// Starts logging to stderr, and exporting as the `OTEL_*` variables say.
    ///
    /// Call it once, inside the tokio runtime and before making any instrument: one made earlier records nothing.
    pub fn start(format: LogFormat) -> Result<Self, TelemetryError> {
        let (writer, stderr) = stderr::writer();
        logs::install(format, writer.clone())?;
        let exports = otlp::Exports::read(&variable)?;
        let resource = otlp::resource();
        let registry = Registry::new();
        let scrapes = prometheus::reader(&registry)?;

        let mut meters = SdkMeterProvider::builder().with_resource(resource.clone()).with_reader(scrapes);
        if exports.metrics {
            meters = meters.with_periodic_exporter(otlp::metric_exporter()?);
        }
        let meters = meters.build();
        global::set_meter_provider(meters.clone());
        let meter = global::meter("lobby");
        process::observe(&meter);
        stderr::observe(&meter, &writer);

        let spans = exports.traces.then(otlp::span_exporter).transpose()?;
        let tracers =
            spans.map(|spans| SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(spans).build());
        if let Some(tracers) = &tracers {
            global::set_tracer_provider(tracers.clone());
        }
        if exports.metrics || exports.traces {
            tracing::info!(metrics = exports.metrics, traces = exports.traces, "exporting over OTLP");
        }
        Ok(Self { registry, meters, tracers, stderr: Mutex::new(Some(stderr)) })
    }

    /// Every metric, in Prometheus's text format 0.0.4.
    pub fn prometheus(&self) -> String {
        prometheus::text(&self.registry)
    }

    /// Whether spans go anywhere. When they don't, making them is wasted work.
    pub fn traces(&self) -> bool {
        self.tracers.is_some()
    }

    /// Exports what is still held, for three seconds at most, and then writes the last log lines, for one at most.
    pub fn shutdown(&self) {
        // The meter provider ignores the timeout that it is given, so the bound is kept from outside.
        let (flushing, finished) = mpsc::channel::<()>();
        let meters = self.meters.clone();
        in_background("metrics", flushing.clone(), move || meters.shutdown());
        if let Some(tracers) = self.tracers.clone() {
            in_background("traces", flushing.clone(), move || tracers.shutdown());
        }
        drop(flushing);
        if finished.recv_timeout(EXPORT_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
            tracing::warn!("the OTLP receiver did not take the last telemetry in time");
        }
        drop(self.stderr.lock().take());
    }
}

/// Runs `flush` on a thread that holds `flushing` until it is done.
fn in_background(
    signal: &'static str,
    flushing: mpsc::Sender<()>,
    flush: impl FnOnce() -> opentelemetry_sdk::error::OTelSdkResult + Send + 'static,
) {
    let spawned = std::thread::Builder::new().spawn(move || {
        if let Err(error) = flush() {
            tracing::warn!(signal, %error, "the last telemetry was not exported");
        }
        drop(flushing);
    });
    if let Err(error) = spawned {
        tracing::warn!(signal, %error, "the last telemetry was not exported");
    }
}

/// An environment variable. As OpenTelemetry specifies, an empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}
