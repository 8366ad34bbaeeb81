//! One NATS cluster with JetStream: project logs, the directory's records and a register, each in streams.

mod api;
mod connection;
mod heads;
mod live;
mod read;
mod records;
mod register;
mod replicas;
mod reserve;
mod storage;
mod streams;

pub(crate) use self::connection::JetStream;
