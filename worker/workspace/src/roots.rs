//! The real workspace, opened by identity.

use super::folder::{Folder, Status, nanoseconds};
use super::node::Opened;
use super::owner::Owner;
use super::scope::GIT;
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags};
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use writ_protocol::job::Directory;
use writ_protocol::{Code, Refusal, text};

/// Opens an absolute path with no link in it, and says what is there.
pub fn identify(path: &str) -> io::Result<(OwnedFd, Directory)> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let opened = fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let it = fs::statx(&opened, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
    let born = (it.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| nanoseconds(it.stx_btime));
    Ok((
        opened,
        Directory { path: path.to_owned(), inode: it.stx_ino, born, uid: it.stx_uid, gid: it.stx_gid },
    ))
}

/// Opens the very directory that a grant names, or refuses.
pub fn open_directory(granted: &Directory) -> Result<OwnedFd, Refusal> {
    match identify(&granted.path) {
        Err(error) => Err(unusable(granted, &format!("cannot be opened: {error}"))),
        Ok((_, found)) if (found.inode, found.born) != (granted.inode, granted.born) => {
            Err(unusable(granted, "is no longer the directory that was granted"))
        }
        Ok((_, found)) if found.uid != granted.uid => Err(unusable(granted, "has another owner now")),
        Ok((opened, _)) => Ok(opened),
    }
}

fn unusable(directory: &Directory, why: &str) -> Refusal {
    let message = format!("The workspace {} {why}.", text::quote(&directory.path));
    Refusal::new(
        Code::SandboxUnavailable,
        message,
        "Ask the operator to put it back, or to grant the job again with `writ authorize JOB.toml`.",
    )
}

/// The workspace, with a linked worktree's git directory standing in for `.git`.
#[derive(Debug)]
pub struct Roots {
    pub root: Folder,
    pub git: Option<Folder>,
    pub owner: Owner,
}

impl Roots {
    pub fn open(root: &Directory, git: Option<&Directory>) -> Result<Self, Refusal> {
        let owner =
            Owner::of(root).map_err(|error| unusable(root, &format!("has an unknown owner: {error}")))?;
        let git = git.map(open_directory).transpose()?.map(Folder);
        Ok(Self { root: Folder(open_directory(root)?), git, owner })
    }

    /// A directory, opened as the owner.
    pub fn folder(&self, path: &Path) -> io::Result<Option<Folder>> {
        self.owner.act(|| match (&self.git, path.strip_prefix(GIT)) {
            (Some(git), Ok(inside)) => git.folder(inside),
            _ => self.root.folder(path),
        })
    }

    /// The directory that holds `path`, and its name there.
    pub fn parent<'a>(&self, path: &'a Path) -> io::Result<Option<(Folder, &'a OsStr)>> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.folder(parent)?.map(|folder| (folder, name)))
    }

    pub fn status(&self, path: &Path) -> io::Result<Option<Status>> {
        self.parent(path)?.map_or(Ok(None), |(folder, name)| folder.status(name))
    }

    /// `None` where there is no link that the owner can reach.
    pub fn link(&self, path: &Path) -> Option<PathBuf> {
        let (folder, name) = self.parent(path).ok()??;
        folder.link(name).ok()?
    }

    /// What is at `path`, opened as the owner.
    pub fn open_at(&self, path: &Path) -> io::Result<Option<Opened>> {
        self.parent(path)?.map_or(Ok(None), |(folder, name)| Opened::as_owner(&self.owner, &folder, name))
    }
}
