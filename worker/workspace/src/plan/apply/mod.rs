//! Moves the workspace from one side of a plan to the other, as its owner and following no link.
//!
//! What is left to do is read from the files, never remembered, so the same code commits, finishes
//! after a crash and rolls back. All that needs space is done before anything is replaced or removed.

mod make;

use super::store::Plan;
use crate::folder::{Folder, Status};
use crate::node::Node;
use crate::pattern::parents;
use crate::roots::Roots;
use crate::{moment, name};
use rustix::fs::{self, AtFlags, Mode, RenameFlags};
use rustix::io::Errno;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use writ_ipc::fault;
use writ_protocol::Digest;

/// Files synced together, so that they share the filesystem's journal commits.
const BATCH: usize = 64;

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

/// One path on its way.
struct Move<'a> {
    number: usize,
    path: &'a Path,
    to: Option<&'a Node>,
    /// What was there when it was looked at.
    found: Option<Status>,
    /// Its content then, if its times were too coarse and too recent to show a further edit.
    content: Option<Digest>,
    arrived: bool,
}

pub struct Pass<'a> {
    plan: &'a Plan,
    roots: &'a Roots,
    execution: &'a str,
    moves: Vec<Move<'a>>,
    /// Paths that match neither side. They are never touched.
    pub strangers: BTreeSet<&'a Path>,
    /// One of them that is there only because it could not be read, and why.
    pub unreadable: Option<(&'a Path, io::Error)>,
}

impl Move<'_> {
    fn found_dir(&self) -> bool {
        self.found.is_some_and(|it| it.is_dir())
    }

    fn wants_dir(&self) -> bool {
        self.to.is_some_and(Node::is_dir)
    }

    /// The file or link that must still be put in place.
    fn wanted_file(&self) -> Option<&Node> {
        self.to.filter(|it| !it.is_dir() && !self.arrived)
    }
}

impl<'a> Pass<'a> {
    /// Looks at every path in the plan. Unless it has `begun`, each must be exactly as it was staged.
    pub fn look(
        plan: &'a Plan,
        roots: &'a Roots,
        execution: &'a str,
        direction: Direction,
        begun: bool,
    ) -> Self {
        let mut pass =
            Self { plan, roots, execution, moves: Vec::new(), strangers: BTreeSet::new(), unreadable: None };
        let (mut directories, looked_at) = (BTreeSet::new(), moment::now());
        for (number, entry) in plan.body.entries.iter().enumerate() {
            let (path, sides) = (entry.path.as_path(), (entry.before.as_ref(), entry.after.as_ref()));
            let (from, to) = if direction == Direction::Forward { sides } else { (sides.1, sides.0) };
            let seen =
                roots.open_at(path).and_then(|it| it.map(|it| Ok((it.node()?, it.status))).transpose());
            let (now, found) = match seen {
                Ok(seen) => seen.unzip(),
                Err(error) => {
                    // No plan holds a special file, so one of those is surely someone else's.
                    if error.kind() != io::ErrorKind::Unsupported {
                        pass.unreadable = Some((path, error));
                    }
                    pass.strangers.insert(path);
                    continue;
                }
            };
            // An index that `git status` has rewritten counts as the version whose entries it holds.
            let now = match now {
                Some(now) if !from.into_iter().chain(to).any(|side| now.same(side)) => {
                    let side = to.filter(|to| begun && plan.is_refreshed(roots, path, to));
                    Some(
                        side.or(from.filter(|from| plan.is_refreshed(roots, path, from)))
                            .cloned()
                            .unwrap_or(now),
                    )
                }
                now => now,
            };
            let is = |side: Option<&Node>| match (&now, side) {
                (Some(now), Some(side)) => now.same(side) || (begun && now.is_dir() && side.is_dir()),
                (now, side) => now.is_none() && side.is_none(),
            };
            let swapping = now.is_none() && from.zip(to).is_some_and(|(a, b)| a.is_dir() != b.is_dir());
            let expected = if begun { is(from) || is(to) || swapping } else { now.as_ref() == from };
            let has_parent =
                |parent| directories.contains(parent) || matches!(roots.folder(parent), Ok(Some(_)));
            if !expected || (now.is_none() && to.is_some() && !path.parent().is_some_and(has_parent)) {
                pass.strangers.insert(path);
                continue;
            }
            directories.extend(to.is_some_and(Node::is_dir).then_some(path));
            let is_ambiguous =
                found.is_some_and(|found| moment::ambiguous_until(found.changed) > Some(looked_at));
            let content = if is_ambiguous { now.as_ref().map(|node| node.digest) } else { None };
            pass.moves.push(Move { number, path, to, found, content, arrived: begun && is(to) });
        }
        pass.find_crowded();
        pass
    }

    pub fn has_arrived(&self) -> bool {
        self.strangers.is_empty() && self.moves.iter().all(|it| it.arrived)
    }

    /// A directory cannot give way to a file while it holds something that the plan does not remove.
    fn find_crowded(&mut self) {
        let leaving: BTreeSet<&Path> =
            self.moves.iter().filter(|it| it.to.is_none()).map(|it| it.path).collect();
        let crowded = |path: &Path| {
            let Ok(Some(folder)) = self.roots.folder(path) else { return true };
            let stays = |name: &OsStr| !leaving.contains(path.join(name).as_path());
            folder.names().map_or(true, |mut names| names.any(|it| it.map_or(true, |(name, _)| stays(&name))))
        };
        let replaced = self.moves.iter().filter(|it| it.found_dir() && it.wanted_file().is_some());
        let replaced: BTreeSet<&Path> = replaced.map(|it| it.path).collect();
        for it in self.moves.iter().filter(|it| it.found_dir()) {
            if let Some(top) = it.path.ancestors().find_map(|path| replaced.get(path))
                && crowded(it.path)
            {
                self.strangers.insert(top);
            }
        }
        self.moves.retain(|it| !self.strangers.contains(it.path));
    }

    pub fn run(&self) -> Result<(), Failure> {
        self.each(self.moves.iter().filter(|it| it.found_dir()), |it| self.open_up(it))?;
        let mut made = BTreeSet::new();
        for it in self.moves.iter().filter(|it| it.wants_dir() && it.found.is_none()) {
            if self.roots.parent(it.path).map_err(io_at(it.path))?.is_some() {
                self.make_directory(it).map_err(io_at(it.path))?;
                made.insert(it.number);
            }
        }
        let beside = self.prepare()?;
        fault::point("commit.prepared");

        let pending = || self.moves.iter().filter(|it| !it.arrived);
        pending().try_for_each(|it| self.check(it))?;
        let removals = pending()
            .rev()
            .filter(|it| it.found.is_some() && (it.to.is_none() || it.found_dir() != it.wants_dir()));
        let arrivals = pending().filter(|it| {
            it.to.is_some() && !(it.wants_dir() && (it.found_dir() || made.contains(&it.number)))
        });
        for (done, (it, removing)) in
            removals.map(|it| (it, true)).chain(arrivals.map(|it| (it, false))).enumerate()
        {
            if done == 1 {
                fault::point("commit.between");
            }
            let moved = match beside.get(&it.number) {
                _ if removing => self.check(it).map(|()| self.remove(it))?,
                Some(directory) => self.check(it).map(|()| self.rename(it, directory))?,
                None => self.make_directory(it),
            };
            moved.map_err(io_at(it.path))?;
        }
        self.each(self.moves.iter().rev().filter(|it| it.wants_dir()), |it| self.close_up(it))?;
        fault::point("commit.renamed");
        self.sync(beside.into_values())
    }

    /// Removes what is only to go, before the rest is written: a full disk may be why a commit failed.
    pub fn make_room(&self) -> Result<(), Failure> {
        self.each(self.moves.iter().filter(|it| it.found_dir()), |it| self.open_up(it))?;
        let mut going = self.moves.iter().rev().filter(|it| it.to.is_none() && it.found.is_some());
        going.try_for_each(|it| self.check(it).and_then(|()| self.remove(it).map_err(io_at(it.path))))
    }

    fn each<'m>(
        &self,
        mut moves: impl Iterator<Item = &'m Move<'m>>,
        action: impl Fn(&Move<'_>) -> io::Result<()>,
    ) -> Result<(), Failure> {
        moves.try_for_each(|it| action(it).map_err(io_at(it.path)))
    }

    /// Refuses to replace or remove a file that has changed since it was looked at.
    fn check(&self, it: &Move<'_>) -> Result<(), Failure> {
        // Not the ctime: replacing one hard link moves that of the others.
        let key =
            |it: Status| (it.inode, it.mode, it.size, it.modified, (it.links == 1).then_some(it.changed));
        let Some(found) = it.found.filter(|it| !it.is_dir()) else { return Ok(()) };
        let unless_refreshed = || {
            let entry = &self.plan.body.entries[it.number];
            let mut sides = entry.before.iter().chain(&entry.after);
            match sides.any(|side| self.plan.is_refreshed(self.roots, it.path, side)) {
                true => Ok(()),
                false => Err(Failure::Changed(it.path.to_owned())),
            }
        };
        if let Some(content) = it.content {
            let opened = self.roots.open_at(it.path).map_err(io_at(it.path))?;
            let node = opened.map(|opened| opened.node()).transpose().map_err(io_at(it.path))?;
            if node.is_none_or(|node| node.digest != content) {
                return unless_refreshed();
            }
        }
        match self.roots.status(it.path).map_err(io_at(it.path))? {
            Some(now) if key(Status { links: found.links, ..now }) == key(found) => Ok(()),
            _ => unless_refreshed(),
        }
    }

    fn parent<'p>(&self, path: &'p Path) -> io::Result<(Folder, &'p OsStr)> {
        self.roots.parent(path)?.ok_or_else(|| io::Error::other("its directory is gone"))
    }

    fn folder(&self, path: &Path) -> io::Result<Folder> {
        self.roots.folder(path)?.ok_or_else(|| io::Error::other(format!("{} is gone", name::quote(path))))
    }

    fn act<T>(&self, action: impl FnOnce() -> Result<T, Errno>) -> io::Result<T> {
        self.roots.owner.act(|| Ok(action()?))
    }

    fn make_directory(&self, it: &Move<'_>) -> io::Result<()> {
        let (parent, name) = self.parent(it.path)?;
        self.act(|| fs::mkdirat(&parent, name, Mode::RWXU))
    }

    /// Writes each new file under a spare name, in the nearest directory that exists, and says where.
    fn prepare(&self) -> Result<BTreeMap<usize, &'a Path>, Failure> {
        let (mut beside, mut unsynced) = (BTreeMap::new(), Vec::new());
        let mut wanted = self.moves.iter().filter_map(|it| Some((it, it.wanted_file()?))).peekable();
        while let Some((it, node)) = wanted.next() {
            let nearest = it.path.ancestors().skip(1).find_map(|at| Some((at, self.roots.folder(at).ok()??)));
            let (at, folder) = nearest.ok_or_else(|| Failure::Changed(it.path.to_owned()))?;
            let file =
                self.write(&folder, &spare_name(self.execution, it.number), node).map_err(io_at(it.path))?;
            unsynced.extend(file.map(|file| (it.path, file)));
            beside.insert(it.number, at);
            if unsynced.len() == BATCH || wanted.peek().is_none() {
                unsynced.drain(..).try_for_each(|(path, file)| file.sync_all().map_err(io_at(path)))?;
            }
        }
        Ok(beside)
    }

    fn remove(&self, it: &Move<'_>) -> io::Result<()> {
        let (parent, name) = self.parent(it.path)?;
        let flags = if it.found_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        match self.act(|| fs::unlinkat(&parent, name, flags)) {
            // It holds someone else's files now, and they keep it.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty && it.to.is_none() => Ok(()),
            removed => removed,
        }
    }

    fn rename(&self, it: &Move<'_>, from: &Path) -> io::Result<()> {
        let (source, (parent, name)) = (self.folder(from)?, self.parent(it.path)?);
        let replaces = it.found.is_some() && !it.found_dir();
        let flags = if replaces { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
        self.act(|| fs::renameat_with(&source, spare_name(self.execution, it.number), &parent, name, flags))
    }

    /// Also for what had arrived already: whoever put it there may have died before this.
    fn sync(&self, beside: impl Iterator<Item = &'a Path>) -> Result<(), Failure> {
        let own = self.moves.iter().filter(|it| it.wants_dir()).map(|it| it.path);
        let directories: BTreeSet<&Path> =
            self.moves.iter().filter_map(|it| it.path.parent()).chain(own).chain(beside).collect();
        directories.into_iter().try_for_each(|path| {
            let synced = self.roots.folder(path).and_then(|it| Ok(it.map(fs::fsync).transpose()?));
            synced.map(drop).map_err(io_at(path))
        })
    }
}

fn spare_name(execution: &str, number: usize) -> String {
    format!(".writ-{execution}-{number}")
}

/// Removes the spare files of an earlier pass, wherever it may have put them.
pub fn sweep(plan: &Plan, roots: &Roots, execution: &str) {
    for (number, entry) in plan.body.entries.iter().enumerate() {
        for folder in parents(&entry.path).chain([Path::new("")]).filter_map(|at| roots.folder(at).ok()?) {
            let name = spare_name(execution, number);
            // One that stays makes the next pass fail, with the cause.
            let _ = roots.owner.act(|| Ok(fs::unlinkat(&folder, name, AtFlags::empty())?));
        }
    }
}

fn io_at(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| match error.kind() {
        io::ErrorKind::AlreadyExists => Failure::Changed(path.to_owned()),
        _ => Failure::Io(path.to_owned(), error),
    }
}
