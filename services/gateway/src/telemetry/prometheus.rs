//! OpenTelemetry's metrics as Prometheus text, named as Prometheus's own OTLP receiver would name them.

use opentelemetry_prometheus::PrometheusExporter;
use prometheus::{Registry, TextEncoder};

use super::TelemetryError;

/// A reader for the meter provider, which `registry` then gathers from.
pub(super) fn reader(registry: &Registry) -> Result<PrometheusExporter, TelemetryError> {
    let exporter = opentelemetry_prometheus::exporter().without_target_info().scope_info_enabled(false);
    exporter.with_registry(registry.clone()).build().map_err(|_| TelemetryError::AlreadyStarted)
}

/// Empty once the provider is shut down.
pub(super) fn text(registry: &Registry) -> String {
    // Only a family without a name or a sample cannot be encoded, and none is gathered.
    TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use opentelemetry::KeyValue;
    use opentelemetry::metrics::{Meter, MeterProvider};
    use opentelemetry_sdk::metrics::SdkMeterProvider;

    use super::*;

    fn scraped(record: impl FnOnce(Meter)) -> String {
        let registry = Registry::new();
        let provider = SdkMeterProvider::builder().with_reader(reader(&registry).unwrap()).build();
        record(provider.meter("lobby"));
        let first = text(&registry);
        assert_eq!(text(&registry), first, "a scrape resets nothing");
        first
    }

    #[test]
    fn names_gain_their_unit_and_total_once() {
        let text = scraped(|meter| {
            meter.u64_counter("lobby.sent").with_unit("By").with_description("Sent\nout").build().add(7, &[]);
            meter.i64_up_down_counter("lobby.tail_bytes").build().add(-2, &[]);
        });
        let expected = "# HELP lobby_sent_bytes_total Sent\\nout\n# TYPE lobby_sent_bytes_total counter\n\
                        lobby_sent_bytes_total 7\n# TYPE lobby_tail_bytes gauge\nlobby_tail_bytes -2\n";
        assert_eq!(text, expected);
    }

    #[test]
    fn buckets_are_cumulative_and_end_at_infinity() {
        let text = scraped(|meter| {
            let waits = meter.f64_histogram("wait").with_unit("s").with_boundaries(vec![0.5, 1.0]).build();
            for seconds in [0.25, 0.5, 1.0, 4.0] {
                waits.record(seconds, &[KeyValue::new("route", "host")]);
            }
        });
        let expected = r#"# TYPE wait_seconds histogram
wait_seconds_bucket{route="host",le="0.5"} 2
wait_seconds_bucket{route="host",le="1"} 3
wait_seconds_bucket{route="host",le="+Inf"} 4
wait_seconds_sum{route="host"} 5.75
wait_seconds_count{route="host"} 4
"#;
        assert_eq!(text, expected);
    }

    #[test]
    fn a_label_value_cannot_break_out_of_its_quotes() {
        let labels = [KeyValue::new("region", "e\"u\\\nx 1"), KeyValue::new("a.b", 1)];
        let text = scraped(|meter| meter.u64_gauge("up").build().record(1, &labels));
        assert_eq!(text.lines().collect::<Vec<_>>(), ["# TYPE up gauge", r#"up{a_b="1",region="e\"u\\\nx 1"} 1"#]);
    }
}
