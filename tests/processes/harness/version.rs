//! Which `lobby` binary a test runs.

use std::{
    env,
    path::{Path, PathBuf},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    /// The real binary of the release e0140c5.
    Released,
    /// This checkout's.
    Current,
}

impl Version {
    pub fn binary(self) -> PathBuf {
        match self {
            Self::Released => released(),
            Self::Current => env!("CARGO_BIN_EXE_lobby").into(),
        }
    }
}

/// The one that `LOBBY_TEST_RELEASED` names, or else the one that `tests/run` built.
fn released() -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let named = env::var_os("LOBBY_TEST_RELEASED").filter(|path| !path.is_empty());
    let path = root.join(named.unwrap_or("target/released/e0140c5/lobby".into()));
    assert!(
        path.is_file(),
        "the released lobby is not at {}; run \"tests/run\" in a clone with git's whole history to build it, \
         or set LOBBY_TEST_RELEASED to the path of a binary of e0140c5",
        path.display()
    );
    path
}
