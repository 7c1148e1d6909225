//! Where a repository keeps its files, and which repositories there are.

use crate::disk::{Disk, MAX_TEXT, unreadable};
use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use writ_protocol::Refusal;
use writ_workspace::scope::{GIT, is_git};

/// The most directories that are searched for repositories. The parent names those above a change.
const MAX_DIRECTORIES: usize = 50_000;

#[derive(Clone, Debug)]
pub struct Repository {
    /// The work tree, or a bare repository's own directory.
    pub top: PathBuf,
    /// The git directory, which holds `HEAD` and the index.
    pub own: PathBuf,
    /// The one that holds the config, the hooks and the branches. It is another in a linked worktree.
    pub common: PathBuf,
}

impl Repository {
    /// The repository whose work tree is `top`, whether or not it exists yet.
    pub fn checkout(disk: &Disk, top: &Path) -> Result<Self, Refusal> {
        let dot_git = top.join(GIT);
        let is_file = disk.status(&dot_git).is_some_and(|status| status.is_file());
        let own = if is_file { pointer(disk, &dot_git, "gitdir: ")? } else { None };
        Self::with_git_directory(disk, top, own.unwrap_or(dot_git))
    }

    pub fn with_git_directory(disk: &Disk, top: &Path, own: PathBuf) -> Result<Self, Refusal> {
        let common = pointer(disk, &own.join("commondir"), "")?.unwrap_or_else(|| own.clone());
        Ok(Self { top: top.to_owned(), own, common })
    }

    /// What the workspace calls a file of the git directory. `None` if that is out of a step's sight.
    pub fn own_file(&self, disk: &Disk, name: impl AsRef<Path>) -> Option<PathBuf> {
        Some(disk.inside(&disk.resolve(&self.own).real)?.join(name))
    }

    pub fn common_file(&self, disk: &Disk, name: impl AsRef<Path>) -> Option<PathBuf> {
        Some(disk.inside(&disk.resolve(&self.common).real)?.join(name))
    }

    /// The other work trees, which share its config and have config of their own.
    pub fn worktrees(&self, disk: &Disk) -> Result<Vec<Self>, Refusal> {
        let (common, mut found) = (disk.resolve(&self.common).real, Vec::new());
        if let Some(top) = common.parent().filter(|_| common.ends_with(GIT)) {
            found.push(Self { top: top.to_owned(), own: common.clone(), common: common.clone() });
        }
        let directory = common.join("worktrees");
        for own in disk.list(&directory).map_err(unreadable(&directory))? {
            if let Some(top) = pointer(disk, &own.join("gitdir"), "")?.as_deref().and_then(Path::parent) {
                found.push(Self { top: disk.resolve(top).real, own, common: common.clone() });
            }
        }
        found.retain(|other| other.top != self.top);
        Ok(found)
    }
}

/// The line in a small file of git's, after `prefix`.
pub fn line(disk: &Disk, file: &Path, prefix: &str) -> Result<Option<PathBuf>, Refusal> {
    let content = disk.read(file, MAX_TEXT).map_err(unreadable(file))?.unwrap_or_default();
    let Some(mut line) = content.strip_prefix(prefix.as_bytes()) else { return Ok(None) };
    while let [rest @ .., b'\n' | b'\r'] = line {
        line = rest;
    }
    let line = line.split(|&byte| byte == 0).next().unwrap_or_default();
    Ok((!line.is_empty()).then(|| OsStr::from_bytes(line).into()))
}

/// The path that a file names. A relative one starts beside the file.
fn pointer(disk: &Disk, file: &Path, prefix: &str) -> Result<Option<PathBuf>, Refusal> {
    Ok(line(disk, file, prefix)?.map(|target| file.parent().unwrap_or(file).join(target)))
}

/// The directories of the workspace that hold a `.git` or a `HEAD`, the nearest to the top first.
/// Caches and mounts are passed over, and so is a directory that the owner cannot read.
pub fn search(disk: &Disk) -> BTreeSet<PathBuf> {
    let device = |directory: &Path| Path::new(".").join(directory).metadata().ok().map(|status| status.dev());
    let (mut found, mut waiting) = (BTreeSet::new(), VecDeque::from([PathBuf::new()]));
    let (own_device, mut room) = (device("".as_ref()), MAX_DIRECTORIES);
    while let Some(directory) = waiting.pop_front() {
        if disk.subject.caches.iter().any(|cache| cache.0 == directory) || device(&directory) != own_device {
            continue;
        }
        for entry in fs::read_dir(Path::new(".").join(&directory)).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if is_git(&name) || name == "HEAD" {
                found.insert(directory.clone());
            } else if room > 0 && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                room -= 1;
                waiting.push_back(directory.join(name));
            }
        }
    }
    found
}

/// Each directory of the workspace that holds one of `paths`, at any depth.
pub fn directories_above<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> BTreeSet<&'a Path> {
    paths.into_iter().flat_map(|path| path.ancestors().skip(1)).collect()
}
