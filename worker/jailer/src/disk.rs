//! writ's own directories: making them, and removing trees that a step made, however large, deep or locked.

use rustix::fs::{self, AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Component, Path, PathBuf};
use writ_core::{Code, Refusal};

/// Each level of a walk holds a descriptor.
const MAX_DEPTH: usize = 256;
const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// For `map_err`, when writ's own directory fails.
pub fn unusable(what: impl std::fmt::Display) -> impl Fn(io::Error) -> Refusal {
    move |error| {
        let next = "Ask the operator to free some space there, or to run `writ doctor`.";
        let full = if error.kind() == io::ErrorKind::StorageFull { "; its disk is full" } else { "" };
        Refusal::new(Code::StorageUnavailable, format!("{what}: {error}{full}."), next)
    }
}

/// For `map_err`, when one of the instance's files cannot be read.
pub fn unreadable(error: io::Error) -> Refusal {
    Refusal::new(Code::StorageUnavailable, format!("{error}."), "The operator can run `writ doctor`.")
}

/// Joins a path that a supervisor has named. Whoever opens the result must follow no link.
pub fn beneath(directory: &Path, path: &Path) -> Result<PathBuf, Refusal> {
    if path.file_name().is_none() || !path.components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(crate::session::misuse("named a path that is not plain"));
    }
    Ok(directory.join(path))
}

/// Opens a directory, which is made with this mode and these ids unless it is there. Follows no link.
pub fn own_directory(path: &Path, mode: u32, (uid, gid): (u32, Option<u32>)) -> io::Result<File> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let parent = crate::sandbox::blueprint::open_path(parent)?;
    let made = fs::mkdirat(&parent, name, Mode::RWXU);
    let directory = File::from(
        fs::openat(&parent, name, DIRECTORY, Mode::empty()).map_err(|error| made.err().unwrap_or(error))?,
    );
    if made.is_ok() {
        std::os::unix::fs::fchown(&directory, Some(uid), gid)?;
        fs::fchmod(&directory, Mode::from_raw_mode(mode))?;
    }
    Ok(directory)
}

fn open(at: BorrowedFd, name: impl rustix::path::Arg) -> rustix::io::Result<Dir> {
    Dir::new(fs::openat(at, name, DIRECTORY, Mode::empty())?)
}

/// The next name, and the directory to find it in.
fn next(directory: &mut Dir) -> Option<(CString, BorrowedFd<'_>)> {
    let mut names = directory.by_ref().map_while(Result::ok).map(|entry| entry.file_name().to_owned());
    let name = names.find(|name| ![c".", c".."].contains(&name.as_c_str()))?;
    Some((name, directory.fd().ok()?))
}

/// No process of a step may still be able to write to the tree.
pub fn remove(tree: &Path) {
    remove_some(tree, u64::MAX);
}

/// Gives up after `entries`. Returns whether the tree is gone.
pub fn remove_some(tree: &Path, entries: u64) -> bool {
    let Ok(top) = fs::open(tree, DIRECTORY, Mode::empty()) else { return !tree.exists() };
    let mut removal = Removal { top: top.as_fd(), entries, lifted: false };
    loop {
        if let Ok(directory) = Dir::read_from(&top) {
            removal.empty(directory, 0);
        }
        match fs::rmdir(tree) {
            Ok(()) | Err(Errno::NOENT) => return true,
            Err(_) if std::mem::take(&mut removal.lifted) && removal.entries > 0 => {}
            Err(_) => return false,
        }
    }
}

struct Removal<'a> {
    top: BorrowedFd<'a>,
    entries: u64,
    /// What lay too deep was moved to the top, for another round.
    lifted: bool,
}

impl Removal<'_> {
    fn empty(&mut self, mut directory: Dir, depth: usize) {
        while let Some((name, at)) = next(&mut directory).filter(|_| self.entries > 0) {
            self.entries -= 1;
            if fs::unlinkat(at, &name, AtFlags::empty()) != Err(Errno::ISDIR)
                || fs::unlinkat(at, &name, AtFlags::REMOVEDIR).is_ok()
            {
                continue;
            }
            // Without root, a directory's mode holds against its owner too.
            if !rustix::process::geteuid().is_root() {
                let _ = fs::chmodat(at, &name, Mode::RWXU, AtFlags::empty());
            }
            if depth == MAX_DEPTH {
                self.lifted |= fs::renameat(at, &name, self.top, writ_core::random::id('d')).is_ok();
            } else if let Ok(inner) = open(at, &name) {
                self.empty(inner, depth + 1);
                let _ = fs::unlinkat(at, &name, AtFlags::REMOVEDIR);
            }
        }
    }
}
