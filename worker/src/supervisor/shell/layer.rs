//! The directory of a shell's upper layers. It lies among the job's caches, as the candidate has all that must last.

use crate::jailer;
use crate::supervisor::scratch::unusable;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use writ_ipc::files;
use writ_jailer::requests::Request;
use writ_protocol::Refusal;

const SHELLS: &str = "shells";
/// A file that is there once the view has been shown all of the candidate. Its name holds the format's version.
const WHOLE: &str = "whole-1";

pub struct Layer {
    /// As the jailer is told of it.
    pub name: PathBuf,
    pub path: PathBuf,
    /// Its view is still the draft's first base.
    pub is_new: bool,
    _lock: File,
}

impl Layer {
    /// Opens that of the draft with this `key`, once the job's last shell has let go. Those of other drafts are removed.
    pub fn open(uid: u32, caches: &Path, key: &str) -> Result<Self, Refusal> {
        let (all, name) = (caches.join(SHELLS), Path::new(SHELLS).join(key));
        let lock = fs::create_dir_all(&all).and_then(|()| File::open(&all)).map_err(unusable)?;
        lock.lock().map_err(unusable)?;
        // Caches that go unused for long are deleted.
        let _ = File::open(caches).and_then(|caches| caches.set_modified(SystemTime::now()));
        let path = caches.join(&name);
        let is_new = !path.join(WHOLE).exists();
        for entry in fs::read_dir(&all).map_err(unusable)? {
            let other = entry.map_err(unusable)?.file_name();
            if is_new || other != key {
                jailer::ask::<()>(&Request::Discard { uid, tree: Path::new(SHELLS).join(other) })?;
            }
        }
        if is_new {
            fs::create_dir(&path).map_err(unusable)?;
        }
        Ok(Self { name, path, is_new, _lock: lock })
    }

    pub fn mark_whole(&mut self) -> Result<(), Refusal> {
        if self.is_new {
            // The upper layers' own names must be durable before the mark is.
            files::sync_parent(&self.path.join(WHOLE)).map_err(unusable)?;
            files::replace(&self.path.join(WHOLE), b"", 0o600).map_err(unusable)?;
            self.path.ancestors().take(2).try_for_each(files::sync_parent).map_err(unusable)?;
            self.is_new = false;
        }
        Ok(())
    }
}
