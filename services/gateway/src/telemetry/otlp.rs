//! Export over OTLP, as the standard `OTEL_*` variables ask.

use std::time::Duration;

use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};

use reqwest::blocking::Client;

use super::TelemetryError;

const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Which signals leave over OTLP.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Exports {
    pub metrics: bool,
    pub traces: bool,
}

impl Exports {
    /// The SDK would fall back to its defaults on a value that it cannot use, and send to the wrong place for ever.
    pub fn read(variable: Variables) -> Result<Self, TelemetryError> {
        if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Ok(Self::default());
        }
        Ok(Self { metrics: wanted("METRICS", variable)?, traces: wanted("TRACES", variable)? })
    }
}

/// The variable that sets an exporter's option, and its value.
fn option(signal: &str, option: &str, variable: Variables) -> Option<(String, String)> {
    [format!("OTEL_EXPORTER_OTLP_{signal}_{option}"), format!("OTEL_EXPORTER_OTLP_{option}")]
        .into_iter()
        .find_map(|name| variable(&name).map(|value| (name, value)))
}

fn wanted(signal: &str, variable: Variables) -> Result<bool, TelemetryError> {
    let option = |name| option(signal, name, variable);
    let chosen = format!("OTEL_{signal}_EXPORTER");
    let wanted = match variable(&chosen) {
        Some(exporters) => {
            names_otlp(signal, &exporters).map_err(|problem| TelemetryError::setting(chosen, problem))?
        }
        None => option("ENDPOINT").is_some(),
    };
    if !wanted {
        return Ok(false);
    }
    if let Some((name, protocol)) = option("PROTOCOL")
        && !protocol.eq_ignore_ascii_case("http/protobuf")
    {
        let problem = format!(
            "is {protocol:?}, but only \"http/protobuf\" is supported; set that, and point the endpoint at the \
             receiver's HTTP port (usually 4318)"
        );
        return Err(TelemetryError::setting(name, problem));
    }
    // The value is not repeated: it may hold a password.
    if let Some((name, endpoint)) = option("ENDPOINT")
        && !is_http_url(&endpoint)
    {
        return Err(TelemetryError::setting(name, "must be an http or https URL, such as http://collector:4318"));
    }
    if let Some((name, compression)) = option("COMPRESSION")
        && !["gzip", "none"].iter().any(|known| compression.eq_ignore_ascii_case(known))
    {
        return Err(TelemetryError::setting(name, format!("is {compression:?}; use \"gzip\" or \"none\"")));
    }
    if let Some((name, _)) = option("CERTIFICATE") {
        return Err(TelemetryError::setting(name, "is not supported; add the authority to the file in SSL_CERT_FILE"));
    }
    if let Some((name, _)) = option("CLIENT_CERTIFICATE") {
        return Err(TelemetryError::setting(name, "is not supported; authenticate with OTEL_EXPORTER_OTLP_HEADERS"));
    }
    Ok(true)
}

fn names_otlp(signal: &str, exporters: &str) -> Result<bool, String> {
    exporters.split(',').try_fold(false, |found, exporter| match exporter.trim().to_ascii_lowercase().as_str() {
        "otlp" => Ok(true),
        "none" => Ok(found),
        // /metrics is always served.
        "prometheus" if signal == "METRICS" => Ok(found),
        other => Err(format!("names the exporter {other:?}; use \"otlp\" or \"none\"")),
    })
}

fn is_http_url(text: &str) -> bool {
    text.parse::<hyper::Uri>().is_ok_and(|uri| {
        matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some_and(|host| !host.is_empty())
    })
}

/// Who is reporting. Without an instance id, a backend would mix the counters of all gateways into one series.
pub(super) fn resource() -> Resource {
    let given = EnvResourceDetector::new().detect();
    let mut defaults = vec![
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("service.instance.id", format!("{:032x}", fastrand::u128(..))),
    ];
    if super::variable("OTEL_SERVICE_NAME").is_none() {
        defaults.push(KeyValue::new("service.name", "lobby"));
    }
    let is_given = |key: &Key| given.get(key).is_some();
    Resource::builder().with_attributes(defaults.into_iter().filter(|default| !is_given(&default.key))).build()
}

pub(super) fn metric_exporter() -> Result<MetricExporter, TelemetryError> {
    let failed = |reason| TelemetryError::Exporter { signal: "metrics", reason };
    let builder = MetricExporter::builder().with_http().with_http_client(client("METRICS").map_err(failed)?);
    builder.build().map_err(|error| failed(error.to_string()))
}

pub(super) fn span_exporter() -> Result<SpanExporter, TelemetryError> {
    let failed = |reason| TelemetryError::Exporter { signal: "traces", reason };
    let builder = SpanExporter::builder().with_http().with_http_client(client("TRACES").map_err(failed)?);
    builder.build().map_err(|error| failed(error.to_string()))
}

/// The exporter's own client insists on the system's certificates even for `http://`.
fn client(signal: &str) -> Result<Client, String> {
    choose_tls_provider();
    let option = |name| option(signal, name, &super::variable).map(|(_, value)| value);
    let timeout =
        option("TIMEOUT").and_then(|millis| millis.parse().ok()).map_or(EXPORT_TIMEOUT, Duration::from_millis);
    let is_tls = option("ENDPOINT").is_some_and(|endpoint| endpoint.to_ascii_lowercase().starts_with("https:"));
    let builder = Client::builder().timeout(timeout);
    let builder = if is_tls { builder } else { builder.tls_certs_only([]) };
    // A blocking client cannot be built on one of the runtime's threads.
    let built = std::thread::spawn(|| builder.build()).join().map_err(|_| "the HTTP client panicked")?;
    built.map_err(|error| std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string))
}

/// The exporters' HTTP client panics without one. An error only says that one was chosen before.
fn choose_tls_provider() {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the NATS and Redis clients share it")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318";

    /// (metrics, traces), or the error.
    fn read(settings: &[&str]) -> Result<(bool, bool), String> {
        let variable =
            |name: &str| settings.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).map(str::to_owned);
        Exports::read(&variable).map(|exports| (exports.metrics, exports.traces)).map_err(|error| error.to_string())
    }

    #[test]
    fn a_signal_is_exported_only_when_asked_for() {
        assert_eq!(read(&[]), Ok((false, false)));
        assert_eq!(read(&["OTEL_SERVICE_NAME=x", "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"]), Ok((false, false)));
        assert_eq!(read(&[ENDPOINT]), Ok((true, true)));
        assert_eq!(read(&["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=https://[::1]/v1/traces"]), Ok((false, true)));
        assert_eq!(read(&["OTEL_METRICS_EXPORTER=prometheus, OTLP"]), Ok((true, false)));
        assert_eq!(read(&[ENDPOINT, "OTEL_METRICS_EXPORTER=prometheus"]), Ok((false, true)));
        assert_eq!(read(&[ENDPOINT, "OTEL_TRACES_EXPORTER=none"]), Ok((true, false)));
        assert_eq!(read(&[ENDPOINT, "OTEL_SDK_DISABLED=TRUE"]), Ok((false, false)));
    }

    #[test]
    fn a_setting_that_cannot_be_honoured_is_refused_by_name() {
        for setting in [
            "OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/json",
            "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=collector:4318",
            "OTEL_EXPORTER_OTLP_COMPRESSION=zstd",
            "OTEL_EXPORTER_OTLP_CERTIFICATE=ca.pem",
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE=me.pem",
            "OTEL_TRACES_EXPORTER=zipkin",
        ] {
            let (name, _) = setting.split_once('=').unwrap();
            let error = read(&[ENDPOINT, setting]).unwrap_err();
            assert!(error.starts_with(&format!("{name} ")), "{error}");
        }
    }

    #[test]
    fn a_signals_own_setting_beats_the_general_one() {
        let settings = [
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://127.0.0.1:4318/v1/traces",
            "OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf",
        ];
        assert_eq!(read(&settings), Ok((false, true)));
    }

    #[test]
    fn a_bad_endpoint_is_not_repeated() {
        let error = read(&["OTEL_EXPORTER_OTLP_ENDPOINT=grpc://ann:hunter2@collector"]).unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
    }
}
