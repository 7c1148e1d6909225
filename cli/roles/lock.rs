//! Lock files. The kernel frees one when its last holder dies, so none is ever stale.

use anyhow::{Context as _, Result};
use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};
use writ_ipc::files;

/// `None` if someone still holds it after `patience`. Only its owner can open it, and so hold it.
pub fn take(path: &Path, patience: Duration) -> Result<Option<File>> {
    let file = File::options().append(true).create(true).mode(0o600).open(path).map_err(files::at(path))?;
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::WouldBlock) if start.elapsed() < patience => {
                std::thread::sleep(Duration::from_millis(5));
            }
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(files::at(path)(error).into()),
        }
    }
}

/// The lock on a role's private directory. Waits for a predecessor that is still ending.
pub fn role(private: &Path) -> Result<File> {
    take(&private.join("role.lock"), Duration::from_secs(30))?
        .with_context(|| format!("another process is still using {}", private.display()))
}
