//! What a gateway tells its operator. `tests/otlp/run` checks traces against a real receiver.

mod logs;
mod metrics;
mod stalled_reader;
