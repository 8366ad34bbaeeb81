//! The machine in virtual time, against a model of the store. Members pull only when they are woken.

mod bench;
mod events;
mod presence;
mod simulation;
mod store;
