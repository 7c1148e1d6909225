//! Listing and removing trees that a step made, however large, deep or locked they are.

use rustix::fs::{self, AtFlags, CWD, Dir, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::ffi::CString;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use writ_protocol::{Code, Refusal};

/// Each level of a walk holds a descriptor.
pub const MAX_DEPTH: usize = 256;

/// For `map_err`, when writ's own directory fails.
pub fn unusable(path: &Path) -> impl Fn(io::Error) -> Refusal {
    move |error| {
        let next = "Ask the operator to free some space there, or to run `writ doctor`.";
        Refusal::new(Code::StorageUnavailable, format!("{}: {error}.", path.display()), next)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub bytes: u64,
    pub inodes: u64,
}

pub fn open(at: BorrowedFd, name: impl rustix::path::Arg) -> rustix::io::Result<Dir> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Dir::new(fs::openat(at, name, flags, Mode::empty())?)
}

/// The next name, and the directory to find it in.
pub fn next(directory: &mut Dir) -> Option<(CString, BorrowedFd<'_>)> {
    let mut names = directory.by_ref().map_while(Result::ok).map(|it| it.file_name().to_owned());
    let name = names.find(|it| ![c".", c".."].contains(&it.as_c_str()))?;
    Some((name, directory.fd().ok()?))
}

/// Has ext4 put each directory in this one in a block group of its own. Without a journal, it finds a
/// free inode only by passing over all that its group has lost in the last seconds.
pub fn spread(directory: &Path) {
    if let Ok(directory) = std::fs::File::open(directory)
        && let Ok(flags) = fs::ioctl_getflags(&directory)
    {
        let _ = fs::ioctl_setflags(&directory, flags | fs::IFlags::TOPDIR);
    }
}

/// No process of a step may still be able to write to the tree.
pub fn remove(tree: &Path) {
    remove_some(tree, u64::MAX);
}

/// Gives up after `entries`. Returns whether the tree is gone.
pub fn remove_some(tree: &Path, entries: u64) -> bool {
    let mut removal = Removal { top: tree, entries, lifted: false };
    loop {
        if let Ok(directory) = open(CWD, tree) {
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
    top: &'a Path,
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
                self.lifted |= fs::renameat(at, &name, CWD, self.top.join(writ_ipc::random::id('d'))).is_ok();
            } else if let Ok(inner) = open(at, &name) {
                self.empty(inner, depth + 1);
                let _ = fs::unlinkat(at, &name, AtFlags::REMOVEDIR);
            }
        }
    }
}
