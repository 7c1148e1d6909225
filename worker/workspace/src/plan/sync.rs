//! Makes many files and directories durable with few waits for the disk.

use rustix::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// Up to this many are synced one by one, which does not wait for what other programs have written.
const FEW: usize = 128;
/// The magic numbers of ext4, XFS, Btrfs and F2FS, on which `syncfs` is as durable as an `fsync` of each file.
const SYNCED_WHOLE: [u32; 4] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010];

pub struct SyncBatch<'a> {
    /// A directory on each filesystem that the files can be on. It was opened before they were written, so
    /// `syncfs` reports any of those writes that failed.
    filesystems: Vec<BorrowedFd<'a>>,
    files: Vec<OwnedFd>,
    syncs_filesystems: bool,
}

impl<'a> SyncBatch<'a> {
    pub fn new(filesystems: impl IntoIterator<Item = BorrowedFd<'a>>) -> Self {
        Self { filesystems: filesystems.into_iter().collect(), files: Vec::new(), syncs_filesystems: false }
    }

    pub fn add(&mut self, file: impl Into<OwnedFd>) -> io::Result<()> {
        if self.syncs_filesystems {
            return Ok(());
        }
        self.files.push(file.into());
        if self.files.len() <= FEW {
            return Ok(());
        }
        if self.filesystems.iter().all(is_synced_whole) {
            self.syncs_filesystems = true;
            self.files.clear();
            return Ok(());
        }
        self.sync()
    }

    /// Returns once all that was added is durable.
    pub fn sync(&mut self) -> io::Result<()> {
        if self.syncs_filesystems {
            for filesystem in &self.filesystems {
                fs::syncfs(filesystem)?;
            }
        }
        for file in self.files.drain(..) {
            fs::fsync(file)?;
        }
        Ok(())
    }
}

fn is_synced_whole(directory: impl AsFd) -> bool {
    fs::fstatfs(directory).is_ok_and(|filesystem| SYNCED_WHOLE.contains(&(filesystem.f_type as u32)))
}
