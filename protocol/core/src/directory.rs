//! A granted directory, and opening it only if it is still the same one.

use crate::{Code, Refusal, text};
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags};
use serde::{Deserialize, Serialize};
use std::io;
use std::os::fd::OwnedFd;

/// A directory, bound by identity. Device numbers are left out: a reboot can change them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Directory {
    /// Absolute, with no links in it.
    pub path: String,
    pub inode: u64,
    /// Creation time in nanoseconds, where the filesystem keeps one: inodes are reused.
    pub born: Option<i64>,
    pub uid: u32,
    pub gid: u32,
}

impl Directory {
    /// Whether this is the same directory, with the same owner. Its group may differ.
    pub fn is_same(&self, other: &Self) -> bool {
        *self == Self { gid: self.gid, ..other.clone() }
    }

    /// Opens an absolute path with no link in it, and says what is there.
    pub fn identify(path: &str) -> io::Result<(OwnedFd, Self)> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let opened = fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        Self::of(path, &opened).map(|found| (opened, found))
    }

    /// The directory that is open as `opened`, taken to be at `path`.
    pub fn of(path: &str, opened: &OwnedFd) -> io::Result<Self> {
        let status = fs::statx(opened, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let (time, has_time) = (status.stx_btime, status.stx_mask & StatxFlags::BTIME.bits() != 0);
        let born =
            has_time.then(|| time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec.into()));
        Ok(Self {
            path: path.to_owned(),
            inode: status.stx_ino,
            born,
            uid: status.stx_uid,
            gid: status.stx_gid,
        })
    }

    /// Opens this very directory, or refuses.
    pub fn open(&self) -> Result<OwnedFd, Refusal> {
        match Self::identify(&self.path) {
            Err(error) => Err(self.unusable(&format!("cannot be opened: {error}"))),
            Ok((_, found)) if (found.inode, found.born) != (self.inode, self.born) => {
                Err(self.unusable("is no longer the directory that was granted"))
            }
            Ok((_, found)) if found.uid != self.uid => Err(self.unusable("has another owner now")),
            Ok((opened, _)) => Ok(opened),
        }
    }

    pub fn unusable(&self, why: &str) -> Refusal {
        let next =
            "Ask the operator to put it back, or to grant the job again with `writ authorize JOB.toml`.";
        Refusal::new(
            Code::SandboxUnavailable,
            format!("The workspace {} {why}.", text::quote(&self.path)),
            next,
        )
    }
}
