//! The names in directories and the digests of files, remembered for as long as a ctime can vouch for them.
//!
//! A write through a mapping moves the ctime only when it dirties a clean page. So a digest is kept
//! only if the file had no dirty page when it was read, and only where pages are ever cleaned.

use crate::folder::{Folder, Status, is_mount};
use crate::moment::{self, SECOND};
use crate::node;
use rustix::fs::{fstatfs, syncfs};
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use writ_protocol::Digest;

/// Twenty times the kernel's default for how long a page may stay dirty.
const WRITTEN_BACK: i64 = 600 * SECOND;
/// Up to this many small, lately changed files cost less to read again than to flush.
const FEW: u32 = 256;
const SMALL: u64 = 256 << 10;
/// ext4, XFS, Btrfs, F2FS and ZFS.
const TRUSTED: [u32; 5] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1];

type Inode = ((u32, u32), u64);

#[derive(Default)]
pub struct Contents {
    /// Each with the pass that last used it.
    known: HashMap<Inode, (Directory, u64)>,
    pass: u64,
    /// The most directories that any pass has used, and how many this one has.
    most_used: usize,
    used: usize,
    single_use: bool,
    trusted: bool,
    unflushed: u32,
    /// Files that last changed before this have no dirty page.
    clean_before: i64,
}

pub struct Directory {
    inode: Inode,
    /// While it has this status, it has these entries.
    vouched: Option<Status>,
    /// Sorted by name.
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub name: OsString,
    pub is_dir: bool,
    known: Option<Box<(Status, Digest)>>,
}

pub fn filesystem(folder: &Folder) -> Option<u32> {
    fstatfs(folder).ok().map(|filesystem| filesystem.f_type as u32)
}

pub fn is_on_disk(filesystem: u32) -> bool {
    TRUSTED.contains(&filesystem)
}

impl Contents {
    /// Remembers nothing, and so flushes nothing.
    pub fn single_use() -> Self {
        Self { single_use: true, ..Self::default() }
    }

    pub fn start_pass(&mut self, root: &Folder) {
        self.most_used = self.most_used.max(self.used);
        if self.known.len() > 2 * self.most_used + 64 {
            self.known.retain(|_, (_, pass)| *pass == self.pass);
        }
        self.trusted = !self.single_use && filesystem(root).is_some_and(is_on_disk);
        self.clean_before = self.clean_before.max(moment::now() - WRITTEN_BACK).min(moment::now());
        (self.pass, self.used, self.unflushed) = (self.pass + 1, 0, 0);
    }

    /// What is learnt of its files is lost unless it comes back to [`Self::keep`].
    pub fn open(&mut self, folder: &Folder) -> io::Result<Directory> {
        let status = Status::of(folder)?;
        let inode = (status.device, status.inode);
        let mut earlier = match self.known.remove(&inode) {
            Some((directory, _)) if directory.vouched == Some(status) => return Ok(directory),
            known => known.map(|known| known.0.entries).unwrap_or_default(),
        };
        let vouched =
            Some(status).filter(|status| self.trusted && moment::tick_end(status.changed) <= moment::now());
        let mut names: Vec<_> = folder.names()?.collect::<io::Result<_>>()?;
        names.sort_unstable();
        let entry = |(name, is_dir): (OsString, bool)| {
            let found = earlier.binary_search_by(|entry| entry.name.cmp(&name)).ok();
            Entry { name, is_dir, known: found.and_then(|at| earlier[at].known.take()) }
        };
        Ok(Directory { inode, vouched, entries: names.into_iter().map(entry).collect() })
    }

    pub fn keep(&mut self, directory: Directory) {
        if directory.entries.iter().any(|entry| entry.known.is_some()) {
            self.used += 1;
            self.known.insert(directory.inode, (directory, self.pass));
        }
    }

    /// `None` if the file is gone, or is a mount that no view shows.
    pub fn digest(
        &mut self,
        folder: &Folder,
        entry: &mut Entry,
        status: &Status,
    ) -> io::Result<Option<Digest>> {
        if let Some((_, digest)) = entry.known.as_deref().filter(|known| known.0 == *status) {
            return Ok(Some(*digest));
        }
        let (file, status) = match folder.file(&entry.name) {
            Ok(Some(opened)) => opened,
            Err(error) if !is_mount(&error) => return Err(error),
            _ => return Ok(None),
        };
        let keep = self.trusted && self.make_clean(&file, &status);
        let (_, digest) = node::copy((&file).take(status.size), io::sink())?;
        entry.known = keep.then(|| Box::new((status, digest)));
        Ok(Some(digest))
    }

    /// Whether any later write is sure to give the file another ctime.
    fn make_clean(&mut self, file: &File, status: &Status) -> bool {
        let now = moment::now();
        if moment::tick_end(status.changed) > now {
            return false;
        }
        if moment::tick_end(status.changed) < self.clean_before {
            return true;
        }
        if status.size > SMALL {
            return file.sync_data().is_ok();
        }
        self.unflushed += 1;
        let flushed = self.unflushed == FEW && syncfs(file).is_ok();
        if flushed {
            self.clean_before = now;
        }
        flushed
    }
}
