//! Log lines: one line an event, as text or JSON, with the trace that it belongs to.

use std::fmt;
use std::str::FromStr;

use lobby_protocol::text::printable;
use opentelemetry::Context;
use opentelemetry::trace::TraceContextExt;
use serde_json::{Map, Value};
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_appender::non_blocking::NonBlocking;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{Writer, debug_fn, format};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use super::TelemetryError;

/// These libraries log URLs with their passwords, or whole frames, and presence must never reach a disk. So
/// `LOBBY_LOG=trace` leaves them as they are here; only a directive that names one turns it up.
const BASE_FILTER: &str = "info,async_nats=off,fred=off,tungstenite=off,reqwest=off,hyper_util=off,opentelemetry=warn";

/// Starts the fields in which the `log` crate's records name their source.
const LOG_CRATE_PREFIX: &str = "log.";

/// How log lines are written.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub enum LogFormat {
    /// For people: the time, level, message and then `name=value` pairs.
    #[default]
    Text,
    /// One flat JSON object a line.
    Json,
}

impl FromStr for LogFormat {
    type Err = TelemetryError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(TelemetryError::setting("the log format", "must be \"text\" or \"json\"")),
        }
    }
}

pub(super) fn install(format: LogFormat, writer: NonBlocking) -> Result<(), TelemetryError> {
    let filter = filter(super::variable("LOBBY_LOG").as_deref().unwrap_or("info"))?;
    subscriber(format, filter, writer).try_init().map_err(|_| TelemetryError::AlreadyStarted)
}

fn filter(wanted: &str) -> Result<EnvFilter, TelemetryError> {
    let directives: Vec<_> = [BASE_FILTER].into_iter().chain(wanted.split(',').map(str::trim)).collect();
    EnvFilter::builder().parse(directives.join(",")).map_err(|error| {
        let problem = format!("is not a log filter ({error}); try \"debug\" or \"warn,lobby_store=debug\"");
        TelemetryError::setting("LOBBY_LOG", problem)
    })
}

fn subscriber<W>(format: LogFormat, filter: EnvFilter, writer: W) -> impl Subscriber + Send + Sync
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    // It would report a failure straight to stderr, which may be full or closed.
    let builder = tracing_subscriber::fmt().log_internal_errors(false).with_env_filter(filter).with_writer(writer);
    builder.fmt_fields(debug_fn(text_field).delimited(" ")).event_format(Lines(format)).finish()
}

/// tracing-subscriber's own formats, with the current trace added and a peer's text made harmless.
struct Lines(LogFormat);

impl<S, N> FormatEvent<S, N> for Lines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut line = String::new();
        match self.0 {
            LogFormat::Text => {
                format().format_event(context, Writer::new(&mut line), event)?;
                write!(out, "{}", printable(line.trim_end()))?;
                trace_ids().iter().try_for_each(|(name, id)| write!(out, " {name}={id}"))?;
                writeln!(out)
            }
            LogFormat::Json => {
                let json = format().json().flatten_event(true).with_current_span(false).with_span_list(false);
                json.format_event(context, Writer::new(&mut line), event)?;
                let mut fields: Map<String, Value> = serde_json::from_str(&line).map_err(|_| fmt::Error)?;
                fields.retain(|name, _| !name.starts_with(LOG_CRATE_PREFIX));
                fields.entry("message").or_insert("".into());
                fields.extend(trace_ids());
                writeln!(out, "{}", Value::Object(fields))
            }
        }
    }
}

/// Writes `name=value` with all text in quotes, so that a peer's cannot pass for another field.
fn text_field(out: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    let value = format!("{value:?}");
    match (field.name(), serde_json::from_str(&value)) {
        ("message", _) => out.write_str(&value),
        (name, _) if name.starts_with(LOG_CRATE_PREFIX) => Ok(()),
        (name, Ok(Value::Bool(_) | Value::Number(_) | Value::String(_))) => write!(out, "{name}={value}"),
        (name, _) => write!(out, "{name}={}", Value::String(value)),
    }
}

fn trace_ids() -> Vec<(String, Value)> {
    let span = Context::map_current(|context| context.span().span_context().clone());
    if !span.is_valid() {
        return Vec::new();
    }
    vec![("trace_id".into(), span.trace_id().to_string().into()), ("span_id".into(), span.span_id().to_string().into())]
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use opentelemetry::trace::{SpanContext, TraceFlags, TraceState};
    use parking_lot::Mutex;

    use super::*;

    #[derive(Clone, Default)]
    struct Captured(Arc<Mutex<Vec<u8>>>);

    impl std::io::Write for Captured {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    fn logged(format: LogFormat, wanted: &str, log: impl FnOnce()) -> Vec<String> {
        let captured = Captured::default();
        let writer = captured.clone();
        tracing::subscriber::with_default(subscriber(format, filter(wanted).unwrap(), move || writer.clone()), log);
        String::from_utf8_lossy(&captured.0.lock()).lines().map(str::to_owned).collect()
    }

    #[test]
    fn json_lines_carry_the_current_trace_and_no_other() {
        let span = SpanContext::new(0xab.into(), 0xcd.into(), TraceFlags::SAMPLED, true, TraceState::NONE);
        let lines = logged(LogFormat::Json, "info", || {
            let attached = Context::new().with_remote_span_context(span).attach();
            tracing::warn!(seq = 7, project = "a\"b", "not stored");
            drop(attached);
            tracing::info!("later");
        });
        let lines: Vec<Value> = lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(lines[0]["trace_id"], "000000000000000000000000000000ab");
        assert_eq!(lines[0]["span_id"], "00000000000000cd");
        assert_eq!(lines[0]["message"], "not stored");
        assert_eq!(lines[0]["level"], "WARN");
        assert_eq!(lines[0]["seq"], 7);
        assert_eq!(lines[0]["project"], "a\"b");
        assert_eq!(lines[1].get("trace_id"), None);
    }

    #[test]
    fn a_peers_text_cannot_forge_a_line_or_steer_a_terminal() {
        let name = "x\nERROR forged \u{1b}[2J\u{9b}2J";
        let lines = logged(LogFormat::Text, "info", || tracing::info!(host = %name, "hello from {name}"));
        assert_eq!(lines.len(), 1);
        assert!(lines[0].contains("forged") && !lines[0].contains(char::is_control), "{lines:?}");
    }

    #[test]
    fn text_lines_quote_text_and_end_with_the_trace() {
        let span = SpanContext::new(0xab.into(), 0xcd.into(), TraceFlags::SAMPLED, true, TraceState::NONE);
        let lines = logged(LogFormat::Text, "info", || {
            let _attached = Context::new().with_remote_span_context(span).attach();
            tracing::warn!(target: "lobby", project = %r#""p" seq="1""#, host = "ann", seq = 7, up = true, "not stored");
        });
        let expected = concat!(
            r#" WARN lobby: not stored project="\"p\" seq=\"1\"" host="ann" seq=7 up=true"#,
            r#" trace_id="000000000000000000000000000000ab" span_id="00000000000000cd""#
        );
        assert_eq!(lines[0].split_once("Z ").unwrap().1, expected);
    }

    #[test]
    fn a_json_line_has_a_message_even_where_a_library_gave_none() {
        let lines = logged(LogFormat::Json, "info", || tracing::warn!(name = "Export.Failed"));
        let line: Map<String, Value> = serde_json::from_str(&lines[0]).unwrap();
        assert_eq!(Vec::from_iter(line.keys()), ["level", "message", "name", "target", "timestamp"]);
    }

    #[test]
    fn store_clients_stay_quiet_at_any_level_until_named() {
        let log = || {
            tracing::error!(target: "async_nats::connector", "nats://ann:hunter2@a");
            tracing::error!(target: "fred::router", "redis://:hunter2@a");
            tracing::debug!(target: "lobby_store", "ours");
        };
        let count = |wanted| logged(LogFormat::Text, wanted, log).len();
        assert_eq!([count("info"), count("trace"), count("warn, lobby_store=debug,")], [0, 1, 1]);
        assert_eq!(count("debug,fred=warn"), 2);
    }

    #[test]
    fn a_bad_filter_or_format_is_refused() {
        assert!(filter("lobby=loud").unwrap_err().to_string().starts_with("LOBBY_LOG is not a log filter"));
        assert!("yaml".parse::<LogFormat>().is_err());
        assert_eq!("JSON".parse::<LogFormat>().unwrap(), LogFormat::Json);
    }
}
