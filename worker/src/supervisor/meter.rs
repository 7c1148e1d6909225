//! Holding a step to its disk limit.
//!
//! A count of the step's files decides. A fall in the filesystem's free space only calls for a count early,
//! since other programs take and free space there too.

use super::processes;
use crate::jailer;
use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use writ_jailer::requests::{HeldFiles, Request};

/// Each level of a walk holds a descriptor.
const MAX_DEPTH: usize = 256;
/// With less than this free, a step whose open files cannot all be seen answers for all the space that was lost.
const RESERVE: u64 = 1 << 30;
/// A shell may not leave less than this free.
const LEAST_FREE: u64 = 8 << 20;
/// While a step runs, each count is followed by a pause that is this many times as long.
const PAUSE_FACTOR: u32 = 20;
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub bytes: u64,
    pub inodes: u64,
}

pub struct Meter {
    /// The upper layers that the step can write to. They are all on one filesystem.
    trees: Vec<PathBuf>,
    /// The step's processes are this one's descendants.
    ancestor: u32,
    /// Without root, not even the jailer sees mapped files.
    is_single_user: bool,
    limit: Usage,
    /// The result of the last count.
    pub usage: Usage,
    next_count: Instant,
    /// From then on, another count would take only its small share of the time.
    affordable: Instant,
    free_at_start: u64,
    free_at_count: u64,
}

impl Meter {
    /// `usage` is what the caches among `trees` held when they were last used.
    pub fn start(trees: Vec<PathBuf>, ancestor: u32, bytes: u64, usage: Usage, is_single_user: bool) -> Self {
        let free = free_bytes(&trees);
        Self {
            trees,
            ancestor,
            is_single_user,
            limit: Usage { bytes, inodes: writ_jailer::sandbox::inodes(bytes) },
            usage,
            next_count: Instant::now() + MIN_PAUSE,
            affordable: Instant::now(),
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
        let lost_too_much = self.free_at_start.saturating_sub(free) > self.limit.bytes;
        let disk_runs_out = free < RESERVE && lost_too_much;
        let (held, may_hold_more) = self.deleted_but_open(disk_runs_out);
        let (is_over, met_locked) = self.count(held, false, interrupted);
        self.free_at_count = free;
        let pause = (started.elapsed() * PAUSE_FACTOR).min(MAX_PAUSE);
        (self.affordable, self.next_count) = (Instant::now() + pause, Instant::now() + pause.max(MIN_PAUSE));
        // A step that keeps the count out of a directory answers for all the space that was lost.
        is_over || (lost_too_much && met_locked) || (disk_runs_out && (may_hold_more || self.is_single_user))
    }

    /// For a shell, when a command has ended: the next look counts, unless counts have lately taken long.
    pub fn count_soon(&mut self) {
        self.next_count = self.affordable;
    }

    /// The next look counts, whatever that costs.
    pub fn count_now(&mut self) {
        self.next_count = Instant::now();
    }

    /// Whether a process keeps open a file of its view that has been removed or replaced.
    pub fn holds_deleted_files(&self) -> bool {
        self.deleted_but_open(false).0.inodes > 0
    }

    /// True also where that cannot be seen.
    pub fn has_more_processes_than(&self, count: usize) -> bool {
        !processes::shows_children(self.ancestor) || processes::descendants(self.ancestor).len() > count
    }

    /// Whether a shell, whose files stay when a command ends, has left the journal no room.
    pub fn has_filled_the_disk(&mut self) -> bool {
        let filesystem = self.trees.first().and_then(|tree| fs::statvfs(tree).ok());
        if filesystem.is_none_or(|disk| disk.f_blocks == 0 || disk.f_bavail * disk.f_frsize >= LEAST_FREE) {
            return false;
        }
        self.count(Usage::default(), false, &|| false);
        self.usage.bytes >= LEAST_FREE
    }

    /// For a step that has no process left. This always counts, and the count is exact.
    pub fn ended_over(&mut self) -> bool {
        self.count(Usage::default(), true, &|| false).0
    }

    /// Gives whether the step is over its limit, and whether some directory could not be opened.
    fn count(&mut self, usage: Usage, unlocks: bool, interrupted: &dyn Fn() -> bool) -> (bool, bool) {
        let mut walk =
            Walk { usage, limit: self.limit, seen: HashSet::new(), unlocks, met_locked: false, interrupted };
        let mut trees = self.trees.iter().flat_map(|tree| CString::new(tree.as_os_str().as_bytes()));
        if trees.all(|tree| walk.entry(CWD, &tree, 0)) {
            self.usage = walk.usage;
        }
        (walk.is_over(), walk.met_locked)
    }

    /// Files of views that have no name any more, and that the step keeps open or mapped. Also says whether a process
    /// may hold more: one that lives but shows no descriptor, or has a socket in which descriptors wait.
    fn deleted_but_open(&self, by_thread: bool) -> (Usage, bool) {
        let (mut files, mut may_hold_more) = (BTreeMap::new(), false);
        for process in processes::descendants(self.ancestor) {
            let held: HeldFiles =
                jailer::ask(&Request::HeldFiles { pid: process.pid, by_thread }).unwrap_or_default();
            files.extend(held.deleted.into_iter().map(|(device, inode, bytes)| ((device, inode), bytes)));
            may_hold_more |= held.has_some_in_flight || (!held.shows_descriptors && process.memory() > 0);
        }
        (Usage { bytes: files.values().sum(), inodes: files.len() as u64 }, may_hold_more)
    }
}

/// One count. It stops at the limit.
struct Walk<'a> {
    usage: Usage,
    limit: Usage,
    /// A file takes its space once, however many names it has and wherever it is moved during the count.
    seen: HashSet<u64>,
    /// A directory's mode can keep the count out. It is opened only when no step could notice.
    unlocks: bool,
    met_locked: bool,
    interrupted: &'a dyn Fn() -> bool,
}

impl Walk<'_> {
    /// A file that `RLIMIT_FSIZE` has cut short is at least as large as the limit.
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
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        // Opening `.` in it shows that it can be searched as well as listed.
        let opened =
            fs::openat(parent, name, flags, Mode::empty()).and_then(|own| Ok((Dir::read_from(&own)?, own)));
        let (entries, directory) = match opened {
            Ok(opened) => opened,
            Err(error) => {
                self.met_locked |= error == rustix::io::Errno::ACCESS;
                return true;
            }
        };
        let mut entries =
            entries.map_while(Result::ok).filter(|entry| ![c".", c".."].contains(&entry.file_name()));
        entries.all(|entry| self.entry(directory.as_fd(), entry.file_name(), depth + 1))
    }
}

fn free_bytes(trees: &[PathBuf]) -> u64 {
    let filesystem = trees.first().and_then(|tree| fs::statvfs(tree).ok());
    filesystem.map_or(0, |filesystem| filesystem.f_bfree * filesystem.f_frsize)
}
