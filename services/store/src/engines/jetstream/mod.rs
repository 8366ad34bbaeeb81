//! One NATS cluster with JetStream: project logs, the directory's records and a register, each in streams.

mod api;
mod connection;
mod copy;
mod live;
mod log;
mod read;
mod records;
mod register;
mod replicas;

pub(crate) use self::{
    connection::JetStream,
    log::{Label, LogInfo, Phase},
};
