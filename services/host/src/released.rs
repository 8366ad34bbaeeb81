//! Paths of earlier releases, kept so that their callers still compile.

/// A lobby socket's frames, as a host reads and writes them.
#[deprecated(note = "use `lobby_protocol::down::Down` and `lobby_protocol::up`")]
pub mod frame {
    pub use lobby_protocol::{
        down::Down,
        up::{hello, lifecycle, presence},
    };
}
