//! Holding a step to its disk limit.
//!
//! A count of the step's files decides. A fall in the filesystem's free space only calls for a count early,
//! since other programs take and free space there too.

use super::disk::{self, MAX_DEPTH, Usage};
use crate::sandbox::processes::{self, Process};
use crate::sandbox::{Sandbox, limits};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode};
use std::collections::{BTreeMap, HashSet};
use std::ffi::{CStr, CString};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// With less than this free, a step whose open files cannot all be seen answers for all the space that was lost.
const RESERVE: u64 = 1 << 30;
/// While a step runs, each count is followed by a pause that is this many times as long.
const PAUSE_FACTOR: u32 = 20;
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(5);

pub struct Meter {
    /// The upper layers that the step can write to. They are all on one filesystem.
    trees: Vec<PathBuf>,
    /// The step's processes are this one's descendants.
    ancestor: u32,
    limit: Usage,
    /// The result of the last count.
    pub usage: Usage,
    next_count: Instant,
    free_at_start: u64,
    free_at_count: u64,
}

impl Meter {
    /// `caches` is what the caches held when they were last used, or `None` for a step that writes to none.
    pub fn start(sandbox: &Sandbox, caches: Option<Usage>) -> Self {
        let (views, bytes) = (&sandbox.blueprint.views, sandbox.blueprint.limits.disk);
        let written = (0..views.len()).filter(|&number| caches.is_some() || !views[number].is_cache);
        let trees: Vec<_> = written.filter_map(|number| sandbox.upper(number)).collect();
        let free = free_bytes(&trees);
        Self {
            trees,
            ancestor: sandbox.first_process(),
            limit: Usage { bytes, inodes: limits::inodes(bytes) },
            usage: caches.unwrap_or_default(),
            next_count: Instant::now() + MIN_PAUSE,
            free_at_start: free,
            free_at_count: free,
        }
    }

    /// For a step that runs. A long count asks `interrupted` now and then, and gives up when it says so.
    pub fn is_over(&mut self, interrupted: &dyn Fn() -> bool) -> bool {
        let (started, free) = (Instant::now(), free_bytes(&self.trees));
        let estimate = self.usage.bytes.saturating_add(self.free_at_count.saturating_sub(free));
        if started < self.next_count && estimate < self.limit.bytes {
            return false;
        }
        let processes = processes::descendants(self.ancestor);
        let disk_runs_out = free < RESERVE && self.free_at_start.saturating_sub(free) > self.limit.bytes;
        let is_over = self.count(deleted_but_open(&processes, disk_runs_out), false, interrupted);
        self.free_at_count = free;
        self.next_count = Instant::now() + (started.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE);
        // Only root sees mapped files, and into a directory whose mode forbids it.
        let sees_all = || rustix::process::geteuid().is_root() && !processes.iter().any(may_hide_files);
        is_over || (disk_runs_out && !sees_all())
    }

    /// For a step that has no process left. This always counts, and the count is exact.
    pub fn ended_over(&mut self) -> bool {
        self.count(Usage::default(), !rustix::process::geteuid().is_root(), &|| false)
    }

    fn count(&mut self, usage: Usage, unlocks: bool, interrupted: &dyn Fn() -> bool) -> bool {
        let mut walk = Walk { usage, limit: self.limit, seen: HashSet::new(), unlocks, interrupted };
        let mut trees = self.trees.iter().flat_map(|tree| CString::new(tree.as_os_str().as_bytes()));
        if trees.all(|tree| walk.entry(CWD, &tree, 0)) {
            self.usage = walk.usage;
        }
        walk.is_over()
    }
}

/// One count. It stops at the limit.
struct Walk<'a> {
    usage: Usage,
    limit: Usage,
    /// A file takes its space once, however many names it has and wherever it is moved during the count.
    seen: HashSet<u64>,
    /// Without root, a directory's mode can keep the count out. It is opened only when no step could notice.
    unlocks: bool,
    interrupted: &'a dyn Fn() -> bool,
}

impl Walk<'_> {
    /// A file that `RLIMIT_FSIZE` has cut short is exactly as large as the limit.
    fn is_over(&self) -> bool {
        self.usage.bytes >= self.limit.bytes || self.usage.inodes > self.limit.inodes
    }

    /// Adds an entry and all that is in it. Returns whether the walk is to go on.
    fn entry(&mut self, parent: BorrowedFd, name: &CStr, depth: usize) -> bool {
        let Ok(status) = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) else { return true };
        let is_new = self.seen.insert(status.st_ino);
        // The top of a layer is writ's, and not the step's.
        if depth > 0 {
            self.usage.bytes += if is_new { status.st_blocks as u64 * 512 } else { 0 };
            self.usage.inodes += 1;
        }
        let is_directory = FileType::from_raw_mode(status.st_mode).is_dir();
        if is_directory && depth > MAX_DEPTH {
            self.usage.inodes = u64::MAX;
        }
        if self.is_over() || (self.usage.inodes.is_multiple_of(1024) && (self.interrupted)()) {
            return false;
        }
        if !is_directory {
            return true;
        }
        let (mode, needed) = (Mode::from_raw_mode(status.st_mode), Mode::RUSR | Mode::XUSR);
        if !self.unlocks || mode.contains(needed) {
            return self.directory(parent, name, depth);
        }
        let _ = fs::chmodat(parent, name, mode | needed, AtFlags::empty());
        let goes_on = self.directory(parent, name, depth);
        let _ = fs::chmodat(parent, name, mode, AtFlags::empty());
        goes_on
    }

    fn directory(&mut self, parent: BorrowedFd, name: &CStr, depth: usize) -> bool {
        let Ok(mut directory) = disk::open(parent, name) else { return true };
        while let Some((inner, at)) = disk::next(&mut directory) {
            if !self.entry(at, &inner, depth + 1) {
                return false;
            }
        }
        true
    }
}

/// Files of views that have no name any more, and that `processes` keep open or mapped.
/// Threads nearly always share their descriptors, so it is slow to look `by_thread`, and seldom finds more.
fn deleted_but_open(processes: &[Process], by_thread: bool) -> Usage {
    let mut files = BTreeMap::new();
    let shared =
        processes.iter().flat_map(|process| [process.list("fd"), process.list("map_files")].concat());
    let of_threads = processes.iter().filter(|_| by_thread).flat_map(|process| process.list_by_thread("fd"));
    for held in shared.chain(of_threads) {
        if let Ok(status) = fs::stat(&held)
            && status.st_nlink == 0
            && fs::statfs(&held).is_ok_and(|filesystem| filesystem.f_type == libc::OVERLAYFS_SUPER_MAGIC)
        {
            files.insert((status.st_dev, status.st_ino), status.st_blocks as u64 * 512);
        }
    }
    Usage { bytes: files.values().sum(), inodes: files.len() as u64 }
}

/// Whether it lives but shows no descriptor, or has a socket in which descriptors wait to be received.
fn may_hide_files(process: &Process) -> bool {
    let holds_descriptors = |description: &Path| {
        let text = std::fs::read_to_string(description).unwrap_or_default();
        text.lines().any(|line| line.starts_with("scm_fds: ") && line != "scm_fds: 0")
    };
    (process.list("fdinfo").is_empty() && process.memory() > 0)
        || process.list_by_thread("fdinfo").any(|path| holds_descriptors(&path))
}

fn free_bytes(trees: &[PathBuf]) -> u64 {
    let filesystem = trees.first().and_then(|tree| fs::statvfs(tree).ok());
    filesystem.map_or(0, |filesystem| filesystem.f_bfree * filesystem.f_frsize)
}
