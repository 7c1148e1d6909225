//! Measuring and removing trees that a step made, however large, deep or locked they are.

use crate::sandbox::limits;
use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::CString;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use writ_protocol::{Code, Refusal};

/// Each level of a walk holds a descriptor.
const MAX_DEPTH: usize = 256;
/// Free space is only a hint, so the trees are measured this often whatever it says.
const FULL_MEASURE: Duration = Duration::from_secs(20);

/// With less than this free, all that the filesystem has lost during a step counts against it.
const RESERVE: u64 = 1 << 30;

/// For `map_err`, when writ's own directory fails.
pub fn unusable(path: &Path) -> impl Fn(io::Error) -> Refusal {
    move |error| {
        let next = "Ask the operator to free some space there, or to run `writ doctor`.";
        Refusal::new(Code::StorageUnavailable, format!("{}: {error}.", path.display()), next)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    bytes: u64,
    inodes: u64,
}

/// Holds a step to its disk limit without walking its caches all the time: the trees cannot have
/// grown by more than the filesystem has, so they are measured only when that could be too much.
pub struct Meter {
    trees: Vec<PathBuf>,
    /// The step's processes are this one's descendants.
    ancestor: u32,
    free_at_start: u64,
    limit: Usage,
    /// At least what the trees hold.
    pub usage: Usage,
    free: Usage,
    measured: Instant,
}

impl Meter {
    /// All of `trees` are on one filesystem.
    pub fn start(trees: Vec<PathBuf>, ancestor: u32, usage: Usage, bytes: u64) -> Self {
        let limit = Usage { bytes, inodes: limits::inodes(bytes) };
        let free = free(&trees);
        Self { free, free_at_start: free.bytes, ancestor, trees, limit, usage, measured: Instant::now() }
    }

    /// A long walk asks `interrupted` now and then, and gives up without a finding when it says so.
    pub fn is_over(&mut self, interrupted: &dyn Fn() -> bool) -> bool {
        let before = std::mem::replace(&mut self.free, free(&self.trees));
        self.usage.bytes += before.bytes.saturating_sub(self.free.bytes);
        self.usage.inodes += before.inodes.saturating_sub(self.free.inodes);
        // A step can hold a deleted file where no process shows it, such as in a socket.
        if self.free.bytes < RESERVE && self.free_at_start.saturating_sub(self.free.bytes) > self.limit.bytes
        {
            return true;
        }
        if !self.exceeds(self.usage) && self.measured.elapsed() < FULL_MEASURE {
            return false;
        }
        let mut usage = deleted_but_open(self.ancestor);
        let mut trees = self.trees.iter().filter_map(|tree| open(CWD, tree).ok());
        if trees.all(|tree| self.add(tree, 0, &mut usage, interrupted)) {
            (self.usage, self.measured) = (usage, Instant::now());
        }
        self.exceeds(usage)
    }

    fn exceeds(&self, usage: Usage) -> bool {
        usage.bytes > self.limit.bytes || usage.inodes > self.limit.inodes
    }

    /// Returns whether it got to the end.
    fn add(
        &self,
        mut directory: Dir,
        depth: usize,
        usage: &mut Usage,
        interrupted: &dyn Fn() -> bool,
    ) -> bool {
        if depth > MAX_DEPTH {
            usage.inodes = u64::MAX;
            return false;
        }
        while let Some((name, at)) = next(&mut directory) {
            let Ok(stat) = fs::statat(at, &name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
            let kind = FileType::from_raw_mode(stat.st_mode);
            // Build tools link their outputs; each name gets its share.
            let names = if kind.is_dir() { 1 } else { (stat.st_nlink as i64).max(1) };
            usage.bytes += (stat.st_blocks * 512 / names) as u64;
            usage.inodes += 1;
            if self.exceeds(*usage) || (usage.inodes.is_multiple_of(1024) && interrupted()) {
                return false;
            }
            let inner = kind.is_dir().then(|| open(at, &name).ok()).flatten();
            if inner.is_some_and(|inner| !self.add(inner, depth + 1, usage, interrupted)) {
                return false;
            }
        }
        true
    }
}

/// Files of views that have no name any more, and that the descendants of `ancestor` keep open or mapped.
fn deleted_but_open(ancestor: u32) -> Usage {
    let inside = |path: String| std::fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path());
    let (mut pending, mut files) = (vec![ancestor.to_string()], BTreeMap::new());
    while let Some(pid) = pending.pop() {
        for task in inside(format!("/proc/{pid}/task")) {
            let children = std::fs::read_to_string(task.join("children")).unwrap_or_default();
            pending.extend(children.split_whitespace().map(str::to_owned));
        }
        for held in inside(format!("/proc/{pid}/fd")).chain(inside(format!("/proc/{pid}/map_files"))) {
            let in_view = || fs::statfs(&held).is_ok_and(|it| it.f_type == libc::OVERLAYFS_SUPER_MAGIC);
            let deleted = fs::stat(&held).ok().filter(|it| it.st_nlink == 0 && in_view());
            files.extend(deleted.map(|it| ((it.st_dev, it.st_ino), it.st_blocks as u64 * 512)));
        }
    }
    Usage { bytes: files.values().sum(), inodes: files.len() as u64 }
}

fn free(trees: &[PathBuf]) -> Usage {
    let found = trees.first().and_then(|it| fs::statvfs(it).ok());
    found.map_or_else(Usage::default, |it| Usage { bytes: it.f_bfree * it.f_frsize, inodes: it.f_ffree })
}

fn open(at: BorrowedFd, name: impl rustix::path::Arg) -> rustix::io::Result<Dir> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Dir::new(fs::openat(at, name, flags, Mode::empty())?)
}

/// The next name, and the directory to find it in.
fn next(directory: &mut Dir) -> Option<(CString, BorrowedFd<'_>)> {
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
