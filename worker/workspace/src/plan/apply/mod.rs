//! Moves the workspace from one side of a plan to the other, as its owner and following no link.
//!
//! What is left to do is read from the files, never remembered, so the same code commits, finishes
//! after a crash and rolls back. All that needs space is done before anything is replaced or removed.

mod look;
mod make;
mod spare;

pub use spare::{delete_set_aside, sweep};

use super::git::StoredVersions;
use super::store::Plan;
use super::sync::SyncBatch;
use crate::folder::{Folder, Status};
use crate::name;
use crate::node::Node;
use crate::roots::Roots;
use rustix::fs::{self, AtFlags, Mode, RenameFlags};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use writ_ipc::fault;
use writ_protocol::Digest;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Back,
}

pub enum Failure {
    /// Someone else changed this path.
    Changed(PathBuf),
    Io(PathBuf, io::Error),
}

/// One path on its way from one side of the plan to the other.
struct Move<'a> {
    /// Its entry's place in the plan.
    number: usize,
    path: &'a Path,
    to: Option<&'a Node>,
    /// What was there when it was looked at.
    found: Option<Status>,
    /// Its content then, if its times were too coarse and too recent to show a further edit.
    content: Option<Digest>,
    arrived: bool,
    /// The plan does not hold its old content, so the old file itself is kept under a spare name.
    sets_aside: bool,
}

pub struct Pass<'a> {
    plan: &'a Plan,
    roots: &'a Roots,
    execution: &'a str,
    direction: Direction,
    moves: Vec<Move<'a>>,
    /// Paths that match neither side. They are never touched.
    pub conflicts: BTreeSet<&'a Path>,
    /// One of them that is there only because it could not be read, and why.
    pub unreadable: Option<(&'a Path, io::Error)>,
}

/// For each file that waits under a spare name, by its entry's number, the directory that it waits in.
type Waiting<'a> = HashMap<usize, &'a Path>;

impl Move<'_> {
    fn found_dir(&self) -> bool {
        self.found.is_some_and(|found| found.is_dir())
    }

    fn wants_dir(&self) -> bool {
        self.to.is_some_and(Node::is_dir)
    }

    /// The file or link that must still be put in place.
    fn wanted_file(&self) -> Option<&Node> {
        self.to.filter(|node| !node.is_dir() && !self.arrived)
    }

    /// Whether what is there must go first, since no rename can replace it.
    fn needs_removal(&self) -> bool {
        !self.arrived && self.found.is_some() && (self.to.is_none() || self.found_dir() != self.wants_dir())
    }
}

impl<'a> Pass<'a> {
    pub fn run(&self) -> Result<(), Failure> {
        self.open_directories()?;
        let made = self.make_directories()?;
        let waiting = self.prepare()?;
        fault::point("commit.prepared");

        for change in self.moves.iter().filter(|change| !change.arrived) {
            self.check(change)?;
        }
        let mut done = 0;
        let mut count = || {
            if done == 1 {
                fault::point("commit.between");
            }
            done += 1;
        };
        for change in self.moves.iter().rev().filter(|change| change.needs_removal()) {
            count();
            self.check(change)?;
            self.remove(change).map_err(io_at(change.path))?;
        }
        for change in self.moves.iter().filter(|change| !change.arrived) {
            if let Some(directory) = waiting.get(&change.number) {
                count();
                self.check(change)?;
                self.rename(change, directory).map_err(io_at(change.path))?;
            } else if change.wants_dir() && !change.found_dir() && !made.contains(&change.number) {
                count();
                self.make_directory(change).map_err(io_at(change.path))?;
            }
        }
        for change in self.moves.iter().rev().filter(|change| change.wants_dir()) {
            self.close_up(change).map_err(io_at(change.path))?;
        }
        fault::point("commit.renamed");
        self.sync_directories(&waiting)
    }

    /// Removes what is only to go, before the rest is written: a full disk may be why a commit failed.
    pub fn make_room(&self) -> Result<(), Failure> {
        self.open_directories()?;
        for change in self.moves.iter().rev().filter(|change| change.to.is_none() && change.found.is_some()) {
            self.check(change)?;
            self.remove(change).map_err(io_at(change.path))?;
        }
        Ok(())
    }

    fn open_directories(&self) -> Result<(), Failure> {
        for change in self.moves.iter().filter(|change| change.found_dir()) {
            self.open_up(change).map_err(io_at(change.path))?;
        }
        Ok(())
    }

    /// Makes the new directories that have no file in their way, and returns their numbers.
    fn make_directories(&self) -> Result<HashSet<usize>, Failure> {
        let mut made = HashSet::new();
        for change in self.moves.iter().filter(|change| change.wants_dir() && change.found.is_none()) {
            if self.roots.parent(change.path).map_err(io_at(change.path))?.is_some() {
                self.make_directory(change).map_err(io_at(change.path))?;
                made.insert(change.number);
            }
        }
        Ok(made)
    }

    /// Writes each new file under a spare name, in the nearest directory that exists, and syncs them all.
    fn prepare(&self) -> Result<Waiting<'a>, Failure> {
        let (mut waiting, mut unsynced) = (Waiting::new(), self.sync_batch());
        for change in &self.moves {
            let Some(node) = change.wanted_file() else { continue };
            if self.comes_from_aside(change) {
                waiting.insert(change.number, spare::aside_directory(self.plan, change.path));
                continue;
            }
            let mut above = change.path.ancestors().skip(1);
            let nearest = above.find_map(|directory| Some((directory, self.roots.folder(directory).ok()??)));
            let (directory, folder) = nearest.ok_or_else(|| Failure::Changed(change.path.to_owned()))?;
            let name = spare::new_name(self.execution, change.number);
            if let Some(file) = self.write(&folder, &name, node).map_err(io_at(change.path))? {
                unsynced.add(file).map_err(io_at(change.path))?;
            }
            waiting.insert(change.number, directory);
        }
        unsynced.sync().map_err(io_at("".as_ref()))?;
        Ok(waiting)
    }

    /// Refuses to replace or remove a file that has changed since it was looked at.
    fn check(&self, change: &Move<'_>) -> Result<(), Failure> {
        if self.is_as_found(change).map_err(io_at(change.path))? {
            return Ok(());
        }
        let mut sides = self.plan.body.entries[change.number].nodes();
        if sides.any(|side| self.plan.is_refreshed(self.roots, change.path, side)) {
            return Ok(());
        }
        Err(Failure::Changed(change.path.to_owned()))
    }

    fn is_as_found(&self, change: &Move<'_>) -> io::Result<bool> {
        let Some(found) = change.found.filter(|found| !found.is_dir()) else { return Ok(true) };
        if let Some(content) = change.content
            && self.read(change.path)?.is_none_or(|(node, _)| node.digest != content)
        {
            return Ok(false);
        }
        let Some(now) = self.roots.status(change.path)? else { return Ok(false) };
        let version = |status: Status| (status.inode, status.mode, status.size, status.modified);
        // Replacing one hard link moves the ctime of the others, so that counts only for a file with one name.
        Ok(version(now) == version(found) && (found.links != 1 || now.changed == found.changed))
    }

    fn parent<'p>(&self, path: &'p Path) -> io::Result<(Folder, &'p OsStr)> {
        self.roots.parent(path)?.ok_or_else(|| io::Error::other("its directory is gone"))
    }

    fn folder(&self, path: &Path) -> io::Result<Folder> {
        self.roots.folder(path)?.ok_or_else(|| io::Error::other(format!("{} is gone", name::quote(path))))
    }

    fn make_directory(&self, change: &Move<'_>) -> io::Result<()> {
        let (parent, name) = self.parent(change.path)?;
        Ok(fs::mkdirat(&parent, name, Mode::RWXU)?)
    }

    fn goes_aside(&self, change: &Move<'_>) -> bool {
        change.sets_aside && self.direction == Direction::Forward
    }

    fn comes_from_aside(&self, change: &Move<'_>) -> bool {
        change.sets_aside && self.direction == Direction::Back
    }

    fn remove(&self, change: &Move<'_>) -> io::Result<()> {
        let (parent, name) = self.parent(change.path)?;
        if self.goes_aside(change) {
            let target = self.folder(spare::aside_directory(self.plan, change.path))?;
            let aside = spare::aside_name(self.execution, change.number);
            return Ok(fs::renameat(&parent, name, &target, aside)?);
        }
        let flags = if change.found_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        match fs::unlinkat(&parent, name, flags).map_err(io::Error::from) {
            // The directory holds someone else's files now, and they keep it.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty && change.to.is_none() => Ok(()),
            removed => removed,
        }
    }

    /// Puts the file that waits in `directory` in its place.
    fn rename(&self, change: &Move<'_>, directory: &Path) -> io::Result<()> {
        let mut replaces = change.found.is_some() && !change.found_dir();
        if replaces && self.goes_aside(change) {
            self.remove(change)?;
            replaces = false;
        }
        let spare_name = if self.comes_from_aside(change) { spare::aside_name } else { spare::new_name };
        let spare_name = spare_name(self.execution, change.number);
        let (parent, name) = self.parent(change.path)?;
        let elsewhere =
            if change.path.parent() == Some(directory) { None } else { Some(self.folder(directory)?) };
        let flags = if replaces { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
        Ok(fs::renameat_with(elsewhere.as_ref().unwrap_or(&parent), spare_name, &parent, name, flags)?)
    }

    /// Syncs those of paths that had arrived already too: whoever put them there may have died before this.
    fn sync_directories(&self, waiting: &Waiting<'a>) -> Result<(), Failure> {
        let mut directories: HashSet<&Path> = waiting.values().copied().collect();
        for change in &self.moves {
            directories.extend(change.path.parent());
            if change.wants_dir() {
                directories.insert(change.path);
            }
            if change.sets_aside {
                directories.insert(spare::aside_directory(self.plan, change.path));
            }
        }
        let mut unsynced = self.sync_batch();
        for path in directories {
            if let Some(Folder(directory)) = self.roots.folder(path).map_err(io_at(path))? {
                unsynced.add(directory).map_err(io_at(path))?;
            }
        }
        unsynced.sync().map_err(io_at("".as_ref()))
    }

    fn sync_batch(&self) -> SyncBatch<'a> {
        SyncBatch::new(std::iter::once(&self.roots.root).chain(&self.roots.git).map(Folder::as_fd))
    }
}

fn io_at(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| match error.kind() {
        io::ErrorKind::AlreadyExists => Failure::Changed(path.to_owned()),
        _ => Failure::Io(path.to_owned(), error),
    }
}
