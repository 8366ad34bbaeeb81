//! What hosts saw, against what Lobby promises. Nothing here has a socket or a clock.

pub mod directory;
pub mod feed;
pub mod history;
pub mod presence;
pub mod violation;
