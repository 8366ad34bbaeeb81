//! The machine in virtual time.

mod bench;
mod events;
mod feed;
mod journal;
mod lobbies;
mod presence;
mod replica;
mod restarts;
mod simulation;
mod sockets;
mod syncs;
