//! The real workspace, opened by identity.

use super::folder::{Folder, Status};
use super::node::{Node, Opened};
use super::scope::GIT;
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use writ_protocol::Refusal;
use writ_protocol::job::Directory;

/// Opens the very directory that a grant names, or refuses.
pub fn open_directory(granted: &Directory) -> Result<OwnedFd, Refusal> {
    crate::privileged::provider().open_directory(granted)
}

/// The workspace's owner. The jailer has given this process their access to files, so the kernel decides the rest.
#[derive(Debug)]
pub struct Owner {
    pub uid: u32,
}

impl Owner {
    /// Whether the owner may do anything at all to a file of this uid.
    pub fn controls(&self, uid: u32) -> bool {
        self.uid == uid || self.uid == 0
    }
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
        let owner = Owner { uid: root.uid };
        let git = git.map(open_directory).transpose()?.map(Folder);
        Ok(Self { root: Folder(open_directory(root)?), git, owner })
    }

    pub fn folder(&self, path: &Path) -> io::Result<Option<Folder>> {
        match (&self.git, path.strip_prefix(GIT)) {
            (Some(git), Ok(inside)) => git.folder(inside),
            _ => self.root.folder(path),
        }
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

    pub fn node_at(&self, path: &Path) -> io::Result<Option<Node>> {
        self.open_at(path)?.map(|opened| opened.node()).transpose()
    }

    pub fn open_at(&self, path: &Path) -> io::Result<Option<Opened>> {
        self.parent(path)?.map_or(Ok(None), |(folder, name)| Opened::at(&folder, name))
    }
}
