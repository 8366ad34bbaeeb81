use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use lobby_protocol::directory::HostName;

use crate::machine::{BadState, Saved};

/// Why a host's saved state cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    #[error("cannot keep state in {}: {cause}", .path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("another process of this host keeps its state in {}; give each a folder of its own", .0.display())]
    InUse(PathBuf),
    #[error("cannot use the state in {}: {cause}", .path.display())]
    Unusable { path: PathBuf, cause: BadState },
}

impl StateError {
    /// Whether starting again later can help, as it does while an earlier process is still ending.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::InUse(_))
    }
}

/// `<host>.state` in a folder that several hosts may share. `<host>.json` would often be the channels file.
#[derive(Debug)]
pub(super) struct StateFile {
    folder: PathBuf,
    path: PathBuf,
    draft: PathBuf,
    /// The system releases it however the process ends.
    _lock: File,
}

impl StateFile {
    pub fn open(folder: &Path, host: &HostName) -> Result<(Self, Saved), StateError> {
        let named = |ending| folder.join(format!("{host}.{ending}"));
        let failed = |path: &Path, cause| StateError::Io { path: path.into(), cause };
        let lock = fs::create_dir_all(folder).and_then(|()| File::create(named("state.lock")));
        let lock = lock.map_err(|cause| failed(folder, cause))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StateError::InUse(folder.into()),
            TryLockError::Error(cause) => failed(folder, cause),
        })?;
        let path = named("state");
        let saved = match fs::read(&path) {
            Ok(bytes) => Saved::from_json(&String::from_utf8_lossy(&bytes))
                .map_err(|cause| StateError::Unusable { path: path.clone(), cause })?,
            Err(error) if error.kind() == ErrorKind::NotFound => Saved::default(),
            Err(cause) => return Err(failed(&path, cause)),
        };
        Ok((Self { folder: folder.into(), path, draft: named("state.new"), _lock: lock }, saved))
    }

    /// A crash leaves the old state or the new, never half of one.
    pub fn write(&self, saved: &Saved) -> Result<(), StateError> {
        let replace = || {
            let mut draft = File::create(&self.draft)?;
            draft.write_all(saved.to_json().as_bytes())?;
            draft.sync_all()?;
            fs::rename(&self.draft, &self.path)?;
            if cfg!(unix) { File::open(self.folder.join("."))?.sync_all() } else { Ok(()) }
        };
        replace().map_err(|cause| StateError::Io { path: self.path.clone(), cause })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"format":1,"last_at":7,"events":[
        {"channel":"c1","kind":"renamed","at":6,"listing":"{\"id\":\"c1\",\"n\":1e999}","lobbies":["github:a/b"]},
        {"channel":"c2","kind":"deleted","at":7,"listing":null,"lobbies":["github:a/b"]}]}"#;

    fn open(folder: &Path, host: &str) -> Result<(StateFile, Saved), StateError> {
        StateFile::open(folder, &HostName::new(host).unwrap())
    }

    #[test]
    fn the_next_process_reads_what_was_written() {
        let (folder, saved) = (tempfile::tempdir().unwrap(), Saved::from_json(FORMAT_1).unwrap());
        assert!(saved.to_json().contains("1e999"));
        open(&folder.path().join("made"), "mac").unwrap().0.write(&saved).unwrap();
        assert_eq!(open(&folder.path().join("made"), "mac").unwrap().1, saved);
    }

    #[test]
    fn two_hosts_share_a_folder_but_two_processes_of_one_do_not() {
        let folder = tempfile::tempdir().unwrap();
        let _held = (open(folder.path(), "mac").unwrap(), open(folder.path(), "pc").unwrap());
        assert!(matches!(open(folder.path(), "mac"), Err(StateError::InUse(_))));
    }

    #[test]
    fn a_newer_or_damaged_state_is_refused_and_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        for (content, cause) in [(r#"{"format":2,"events":7}"#, "it has format 2"), (&FORMAT_1[..40], "is damaged")] {
            fs::write(folder.path().join("mac.state"), content).unwrap();
            let refusal = open(folder.path(), "mac").unwrap_err().to_string();
            assert!(refusal.contains(cause) && refusal.contains("mac.state"), "{refusal}");
            assert_eq!(fs::read_to_string(folder.path().join("mac.state")).unwrap(), content);
        }
    }
}
