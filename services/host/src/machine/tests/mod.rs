//! The machine in virtual time.

mod bench;
mod events;
mod lobbies;
mod presence;
mod replica;
mod restarts;
mod simulation;
mod sockets;
mod syncs;
