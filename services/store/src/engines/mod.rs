//! The servers and libraries that hold the data. Each implements the domain's traits, and knows nothing of shards.

pub mod address;
pub mod jetstream;
pub mod redis;
pub mod sqlite;
pub mod tls;
