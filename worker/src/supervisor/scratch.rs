//! Directories of files that the supervisor makes for a sandbox to show. They go with the session.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use writ_ipc::random;
use writ_protocol::Refusal;

/// For `map_err`, when writ's own directory fails.
pub fn unusable(error: io::Error) -> Refusal {
    writ_jailer::disk::unusable("writ's own directory cannot be used")(error)
}

/// It is never changed once a sandbox has been given its name, so one that was built ahead still fits.
pub struct Prepared {
    /// In the scratch space.
    pub name: PathBuf,
    path: PathBuf,
}

impl Prepared {
    pub fn new(scratch: &Path) -> Result<Self, Refusal> {
        let name = PathBuf::from(random::id('p'));
        let path = scratch.join(&name);
        fs::create_dir(&path).map_err(unusable)?;
        Ok(Self { name, path })
    }

    pub fn add(&self, name: &Path, content: &[u8], modified: SystemTime) -> Result<(), Refusal> {
        let write = || {
            let path = self.path.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&self.path))?;
            let mut file = File::create_new(path)?;
            file.write_all(content)?;
            file.set_modified(modified)
        };
        write().map_err(unusable)
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}
