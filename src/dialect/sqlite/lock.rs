//! Named locks, which SQLite lacks, as locks on files.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::sidecar;

/// A lock on a file beside the database, which exists only while the lock is held, or after its holder was killed.
///
/// The database file itself will not do: closing any handle on it drops SQLite's own locks.
pub(super) struct FileLock {
    path: PathBuf,
    _file: File,
}

impl FileLock {
    /// Waits up to a second. `None` if another process still holds the lock.
    pub fn take(path: PathBuf, database: &Path) -> Result<Option<Self>> {
        for _ in 0..50 {
            let file = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => match sidecar::create(&path, database) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                    created => created.with_context(|| format!("cannot create \"{}\"", path.display()))?,
                },
                opened => opened.with_context(|| {
                    format!("cannot open \"{}\"; remove it if no rowtap is running", path.display())
                })?,
            };
            match file.try_lock() {
                // The last holder removes the file, perhaps after this process opened it.
                Ok(()) if fs::metadata(&path).map(|named| named.ino()).ok() == Some(file.metadata()?.ino()) => {
                    return Ok(Some(Self { path, _file: file }));
                }
                Ok(()) | Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        Ok(None)
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
