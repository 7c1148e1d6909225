//! All that decides what a sandbox is, as plain data. Two equal blueprints give the same sandbox,
//! which is what makes it safe to build one before the request comes.

use super::identity::Identity;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, Stat};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use writ_core::Timestamp;
use writ_core::terms::Limits;

#[derive(Clone, Debug, PartialEq)]
pub struct Blueprint {
    pub identity: Identity,
    /// The name that `identity` goes by.
    pub user: String,
    pub groups: Vec<u32>,
    /// A directory that the supervisor has filled with what git is to know.
    pub git_settings: PathBuf,
    /// Shares the machine's processes, network and `/run`.
    pub system: bool,
    pub home: PathBuf,
    /// The workspace first, if there is one.
    pub views: Vec<View>,
    /// Read-only, so their `upper` is unused.
    pub tools: Vec<View>,
    /// Each with where it leads. One is made only where the sandbox has nothing else.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Each with the path by which the job names it.
    pub sockets: Vec<(PathBuf, Source)>,
    /// To be kept out of sight wherever `tools` or a system directory would show them.
    pub masks: Vec<Source>,
    /// `/etc/passwd` and `/etc/group`, where they exist.
    pub accounts: Vec<Source>,
    /// An egress process serves it, or may come to.
    pub has_network: bool,
    /// Files of the machine's resolver, each with the text that the step sees in its place.
    pub resolver: Vec<(Source, &'static str)>,
    /// Workspace files to be given a later modification time, for the sake of the caches.
    pub freshen: Vec<(PathBuf, Timestamp)>,
    pub limits: Limits,
}

/// A directory as the step sees it. Every change goes to `upper`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    pub at: PathBuf,
    pub is_cache: bool,
    /// The job did not ask for it, so the step runs without it if it cannot be shown.
    pub is_setting: bool,
    /// What it starts from. A cache may start from nothing.
    pub lower: Option<Source>,
    /// The uid and gid whose files the step sees as its own.
    pub owner: Option<(u32, u32)>,
    /// Absolute when it outlives the sandbox; otherwise a name in the sandbox's own directory.
    pub upper: PathBuf,
    /// Its upper layer must be sound after a power cut, so the overlay syncs.
    pub is_durable: bool,
    /// Relative to `at`.
    pub hidden: Vec<PathBuf>,
    /// The directories on the way to hidden paths and to inner views, with the real ones where they exist.
    pub mirrored: BTreeMap<PathBuf, Option<Source>>,
    /// Files that the step sees in place of the real ones, relative to `at`.
    pub substitutes: Vec<PathBuf>,
    /// The directory in which the supervisor has put them.
    pub substitute_layer: Option<PathBuf>,
}

/// A file or directory of the machine that the jailer has checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    /// Has no links in it.
    pub path: PathBuf,
    pub mode: u32,
    pub owner: (u32, u32),
    inode: (u64, u64),
    /// `None` for a directory. A file that is replaced twice may well get its old inode number back.
    changed: Option<SystemTime>,
}

impl Source {
    pub fn of(path: &Path, opened: impl AsFd) -> io::Result<Self> {
        let stat: Stat = rustix::fs::fstat(opened)?;
        let is_directory = FileType::from_raw_mode(stat.st_mode).is_dir();
        Ok(Self {
            path: path.to_owned(),
            mode: stat.st_mode,
            owner: (stat.st_uid, stat.st_gid),
            inode: (stat.st_dev, stat.st_ino),
            changed: (!is_directory).then(|| version(&stat)),
        })
    }

    pub fn at(path: &Path) -> io::Result<Self> {
        Self::of(path, open_path(path)?)
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    /// Opens the very thing that was checked. A descriptor can only be mounted in the namespace
    /// that it was opened in, so the jailer's own will not do.
    pub fn open(&self) -> io::Result<OwnedFd> {
        let opened = open_path(&self.path)?;
        if Self::of(&self.path, &opened)?.inode != self.inode {
            return Err(io::Error::other("it was replaced while the step was starting"));
        }
        Ok(opened)
    }
}

/// A file's ctime. Where times are whole seconds, a file that has just changed can change again and keep it,
/// so until that is over this gives the time of day, which no later look will equal.
fn version(stat: &Stat) -> SystemTime {
    let changed =
        SystemTime::UNIX_EPOCH + Duration::new(stat.st_ctime.unsigned_abs(), stat.st_ctime_nsec as u32);
    let is_recent = changed.elapsed().is_ok_and(|age| age < Duration::from_secs(3));
    if stat.st_ctime_nsec == 0 && is_recent { SystemTime::now() } else { changed }
}

/// Follows no link.
pub fn open_path(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// A name for an open file, for the calls that take no descriptor.
pub fn by_descriptor(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&fd.as_fd())).into()
}
