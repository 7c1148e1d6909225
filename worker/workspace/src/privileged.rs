//! The few things about a workspace that only root can do. A confined helper asks its jailer for them.
//! Any other process, such as an operator's command, does them itself as far as it may.

use rustix::fs::{self, AtFlags, Gid, Uid};
use rustix::io::Errno;
use serde::Deserialize;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use writ_protocol::Refusal;
use writ_protocol::job::Directory;

/// What an overlay has noted of a file or directory in its upper layer, as the jailer tells it.
#[derive(Default, Deserialize)]
pub struct Marks {
    pub opaque: Option<Vec<u8>>,
    pub redirect: Option<Vec<u8>>,
    /// Set on a file that began as a copy of a real one.
    pub origin: Option<Vec<u8>>,
    /// Only the file's metadata was copied. It has the right size, but its content is still in the real file.
    pub metacopy: bool,
}

/// The most files in one question about marks. A message to the jailer carries no more.
pub const MARKS_AT_ONCE: usize = 64;

pub trait Privileged: Sync {
    /// Opens the very directory that a grant names, or refuses. Its owner may be unable to reach it by name.
    fn open_directory(&self, granted: &Directory) -> Result<OwnedFd, Refusal>;
    /// The marks of each file, in order.
    fn marks(&self, files: &[BorrowedFd]) -> io::Result<Vec<Marks>>;
    /// Gives a file that a commit has made the ids of the one that it replaces.
    fn give_back(&self, file: BorrowedFd, uid: u32, gid: u32) -> io::Result<()>;
    /// Gives such a file its first name.
    fn link(&self, file: BorrowedFd, directory: BorrowedFd, name: &str) -> io::Result<()>;
}

static PROVIDER: OnceLock<&'static dyn Privileged> = OnceLock::new();

/// Says, once for the whole process, who does these things.
pub fn get_from(provider: &'static dyn Privileged) {
    PROVIDER.get_or_init(|| provider);
}

pub(crate) fn provider() -> &'static dyn Privileged {
    PROVIDER.get().copied().unwrap_or(&ThisProcess)
}

/// Changes a file's ids, with root's help only if the owner could not.
pub(crate) fn change_ids(file: BorrowedFd, uid: u32, gid: u32) -> io::Result<()> {
    match ThisProcess.give_back(file, uid, gid) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => provider().give_back(file, uid, gid),
        changed => changed,
    }
}

/// Names a new file. With `fs.protected_hardlinks`, one that the owner may not write needs root's help.
pub(crate) fn link(file: BorrowedFd, directory: BorrowedFd, name: &str) -> io::Result<()> {
    match ThisProcess.link(file, directory, name) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::PERM) => {
            provider().link(file, directory, name)
        }
        linked => linked,
    }
}

struct ThisProcess;

impl Privileged for ThisProcess {
    fn open_directory(&self, granted: &Directory) -> Result<OwnedFd, Refusal> {
        granted.open()
    }

    fn marks(&self, files: &[BorrowedFd]) -> io::Result<Vec<Marks>> {
        // Only a supervisor has an overlay. A plain directory stands for an upper layer with no marks.
        Ok(files.iter().map(|_| Marks::default()).collect())
    }

    fn give_back(&self, file: BorrowedFd, uid: u32, gid: u32) -> io::Result<()> {
        if uid.max(gid) == u32::MAX {
            return Err(Errno::INVAL.into());
        }
        Ok(fs::chownat(file, "", Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), AtFlags::EMPTY_PATH)?)
    }

    fn link(&self, file: BorrowedFd, directory: BorrowedFd, name: &str) -> io::Result<()> {
        Ok(fs::linkat(fs::CWD, crate::folder::path_of(file), directory, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}
