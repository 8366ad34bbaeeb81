//! A histogram of durations, exact to the microsecond up to 256 of them and within 1% beyond.

use std::{fmt, time::Duration};

use serde::Serialize;

const SIGNIFICANT_DIGITS: u8 = 2;
/// Nearly nine years.
const MOST_MICROS: u128 = 1 << 48;

/// Percentiles, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

impl fmt::Display for Latency {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { p50, p90, p99, p999, max } = self;
        write!(out, "p50 {p50:.2}, p90 {p90:.2}, p99 {p99:.2}, p99.9 {p999:.2}, max {max:.2} ms")
    }
}

#[derive(Clone)]
pub struct Histogram {
    micros: hdrhistogram::Histogram<u64>,
    /// The histogram's own maximum is rounded up to the end of its bucket.
    longest: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self {
            micros: hdrhistogram::Histogram::new(SIGNIFICANT_DIGITS).expect("up to 5 digits are allowed"),
            longest: 0,
        }
    }
}

impl Histogram {
    pub fn record(&mut self, took: Duration) {
        let micros = took.as_micros().min(MOST_MICROS) as u64;
        self.micros += micros;
        self.longest = self.longest.max(micros);
    }

    pub fn summary(&self) -> Option<Latency> {
        let at = |quantile| self.micros.value_at_quantile(quantile).min(self.longest) as f64 / 1000.0;
        (!self.micros.is_empty()).then(|| Latency {
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_never_understates_and_overstates_by_under_one_percent() {
        for micros in (0..5000).chain((12..48).flat_map(|power| [(1 << power) - 1, 1 << power])) {
            // Otherwise the answer would be cut to the exact maximum.
            let mut histogram = Histogram { longest: u64::MAX, ..Histogram::default() };
            histogram.record(Duration::from_micros(micros));
            let median = (histogram.summary().unwrap().p50 * 1000.0).round() as u64;
            assert!((micros..=micros + micros / 128).contains(&median), "{micros}");
        }
    }

    #[test]
    fn percentiles_are_by_rank() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.summary(), None);
        (1..100).chain([3_000_000]).for_each(|micros| histogram.record(Duration::from_micros(micros)));
        assert_eq!(histogram.summary(), Some(Latency { p50: 0.05, p90: 0.09, p99: 0.099, p999: 3000.0, max: 3000.0 }));
    }
}
