//! Makes one file, link or directory as a plan describes it.
//!
//! Root's help is needed only to give a file back to another owner or group.

use super::{Move, Pass};
use crate::folder::{Folder, Status};
use crate::node::{Kept, Node, SET_ID};
use crate::privileged::{self, change_ids};
use rustix::fs::{self, Mode, OFlags, XattrFlags};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

const ACLS: [&str; 2] = ["system.posix_acl_access", "system.posix_acl_default"];

impl Pass<'_> {
    pub(super) fn write(&self, folder: &Folder, name: &str, node: &Node) -> io::Result<Option<File>> {
        if node.is_link() {
            let target = self.plan.content(node)?;
            fs::symlinkat(OsStr::from_bytes(&target), folder, name)?;
            // A link has its name from the start, so it changes hands only where the owner is root.
            if let Some(kept) = node.kept.as_ref().filter(|_| self.roots.owner.uid == 0) {
                let link = fs::openat(
                    folder,
                    name,
                    OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                    Mode::empty(),
                )?;
                change_ids(link.as_fd(), kept.uid, kept.gid)?;
            }
            return Ok(None);
        }
        // Someone else's file gets a name only once it is theirs, or the owner could hold it open.
        let unnamed = node.kept.as_ref().is_some_and(|kept| !self.roots.owner.controls(kept.uid));
        let (at, flags) =
            if unnamed { (".", OFlags::TMPFILE) } else { (name, OFlags::CREATE | OFlags::EXCL) };
        let flags = flags | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(fs::openat(folder, at, flags, Mode::RUSR | Mode::WUSR)?);
        self.plan.copy(node, &file)?;
        match &node.kept {
            Some(kept) => self.restore_metadata(&file, node.mode, kept)?,
            None => fs::fchmod(&file, Mode::from_raw_mode(node.mode))?,
        }
        if unnamed {
            privileged::link(file.as_fd(), folder.as_fd(), name)?;
        }
        Ok(Some(file))
    }

    /// Gives something that this plan has just made the owner, group, attributes and mode of the old one.
    fn restore_metadata(&self, file: impl AsFd, mode: u32, kept: &Kept) -> io::Result<()> {
        for inherited in ACLS {
            match fs::fremovexattr(&file, inherited) {
                Ok(()) | Err(Errno::NODATA | Errno::NOTSUP) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let status = Status::of(&file)?;
        // The ACL goes last, since it can take away the right to set the others.
        for (name, value) in kept.xattrs.iter().rev() {
            let needs_root = name.starts_with(b"security.") || name.starts_with(b"trusted.");
            match fs::fsetxattr(&file, name.as_slice(), value, XattrFlags::empty()) {
                Err(Errno::PERM | Errno::ACCESS) if needs_root => {}
                set => set?,
            }
        }
        if status.gid != kept.gid {
            change_ids(file.as_fd(), status.uid, kept.gid)?;
        }
        // Only an undo brings a file's set-id bits back, and only to a file of the owner's.
        let keeps_set_id = status.is_dir() || kept.uid == self.roots.owner.uid;
        fs::fchmod(&file, Mode::from_raw_mode(if keeps_set_id { mode } else { mode & !SET_ID }))?;
        // This comes last: once it is someone else's, its mode is not the owner's to set.
        if status.uid != kept.uid {
            change_ids(file.as_fd(), kept.uid, kept.gid)?;
        }
        Ok(())
    }

    pub(super) fn open_up(&self, it: &Move<'_>) -> io::Result<()> {
        let Some(found) =
            it.found.filter(|found| found.mode & 0o700 != 0o700 && found.uid == self.roots.owner.uid)
        else {
            return Ok(());
        };
        let folder = self.folder(it.path)?;
        Ok(fs::fchmod(&folder, Mode::from_raw_mode(found.mode | 0o700))?)
    }

    /// Gives a directory its final mode and, if this plan brings it back, its old group and ACLs.
    pub(super) fn close_up(&self, it: &Move<'_>) -> io::Result<()> {
        let (Some(node), folder) = (it.to, self.folder(it.path)?) else { return Ok(()) };
        let status = Status::of(&folder)?;
        // Its name can be given to another directory at any time, so only the owner's own is dressed.
        if !self.roots.owner.controls(status.uid) {
            return Ok(());
        }
        let entry = &self.plan.body.entries[it.number];
        let revived =
            [&entry.before, &entry.after].iter().any(|side| !side.as_ref().is_some_and(Node::is_dir));
        match &node.kept {
            Some(kept) if revived => {
                let uid = if self.roots.owner.uid == 0 { kept.uid } else { status.uid };
                self.restore_metadata(&folder, node.mode, &Kept { uid, ..kept.clone() })
            }
            _ if status.mode & !SET_ID == node.mode & !SET_ID => Ok(()),
            _ => Ok(fs::fchmod(&folder, Mode::from_raw_mode(node.mode & !SET_ID | status.mode & SET_ID))?),
        }
    }
}
