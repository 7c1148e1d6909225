//! Finds out from the files what is left to do of a plan, and what someone else has changed.

use super::{Direction, Move, Pass, spare};
use crate::changes::Entry;
use crate::folder::Status;
use crate::moment;
use crate::node::Node;
use crate::plan::git::StoredVersions;
use crate::plan::store::Plan;
use crate::roots::Roots;
use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::Path;

impl<'a> Pass<'a> {
    /// Looks at every path in the plan. Unless it has `begun`, each must be exactly as it was staged.
    pub fn look(
        plan: &'a Plan,
        roots: &'a Roots,
        execution: &'a str,
        direction: Direction,
        begun: bool,
    ) -> Self {
        let (moves, conflicts) = (Vec::with_capacity(plan.body.entries.len()), BTreeSet::new());
        let mut pass = Self { plan, roots, execution, direction, moves, conflicts, unreadable: None };
        let mut directories = HashSet::new();
        for (number, entry) in plan.body.entries.iter().enumerate() {
            match pass.look_at(number, entry, begun, &directories) {
                Ok(Some(change)) => {
                    if change.wants_dir() {
                        directories.insert(change.path);
                    }
                    pass.moves.push(change);
                }
                Ok(None) => {
                    pass.conflicts.insert(&entry.path);
                }
                Err(error) => {
                    // No plan holds a special file, so one of those is surely someone else's.
                    if error.kind() != io::ErrorKind::Unsupported {
                        pass.unreadable = Some((&entry.path, error));
                    }
                    pass.conflicts.insert(&entry.path);
                }
            }
        }
        pass.find_crowded();
        pass
    }

    pub fn has_arrived(&self) -> bool {
        self.conflicts.is_empty() && self.moves.iter().all(|change| change.arrived)
    }

    /// `None` if the path matches neither side. `directories` are those that this pass will make or keep.
    fn look_at(
        &self,
        number: usize,
        entry: &'a Entry,
        begun: bool,
        directories: &HashSet<&Path>,
    ) -> io::Result<Option<Move<'a>>> {
        let (path, looked_at) = (entry.path.as_path(), moment::now());
        let (from, to) = match self.direction {
            Direction::Forward => (entry.before.as_ref(), entry.after.as_ref()),
            Direction::Back => (entry.after.as_ref(), entry.before.as_ref()),
        };
        let (mut now, found) = self.read(path)?.unzip();
        // An index that `git status` has rewritten counts as the version whose entries it holds.
        if let Some(now) = &mut now
            && !entry.nodes().any(|side| now.same(side))
            && let Some(side) = [to.filter(|_| begun), from]
                .into_iter()
                .flatten()
                .find(|side| self.plan.is_refreshed(self.roots, path, side))
        {
            *now = side.clone();
        }
        let matches = |side: Option<&Node>| match (&now, side) {
            (Some(now), Some(side)) => now.same(side) || (begun && now.is_dir() && side.is_dir()),
            (now, side) => now.is_none() && side.is_none(),
        };
        let (arrived, sets_aside) = (begun && matches(to), spare::is_set_aside(self.plan, entry));
        // The path is empty for a moment when its type changes, and when its old file is set aside.
        let changes_type = from.zip(to).is_some_and(|(from, to)| from.is_dir() != to.is_dir());
        let is_between = now.is_none() && (changes_type || sets_aside);
        let is_expected = if begun { arrived || matches(from) || is_between } else { now.as_ref() == from };
        if !is_expected {
            return Ok(None);
        }
        if now.is_none()
            && to.is_some()
            && let Some(parent) = path.parent()
            && !directories.contains(parent)
            && !matches!(self.roots.folder(parent), Ok(Some(_)))
        {
            return Ok(None);
        }
        if sets_aside && self.direction == Direction::Back && !arrived {
            let aside =
                spare::aside_directory(self.plan, path).join(spare::aside_name(self.execution, number));
            if self.roots.status(&aside)?.is_none() {
                return Ok(None);
            }
        }
        let is_ambiguous =
            found.is_some_and(|found| moment::ambiguous_until(found.changed) > Some(looked_at));
        let content = if is_ambiguous { now.map(|node| node.digest) } else { None };
        Ok(Some(Move { number, path, to, found, content, arrived, sets_aside }))
    }

    pub(super) fn read(&self, path: &Path) -> io::Result<Option<(Node, Status)>> {
        let Some(opened) = self.roots.open_at(path)? else { return Ok(None) };
        Ok(Some((opened.node()?, opened.status)))
    }

    /// A directory cannot give way to a file while it holds something that the plan does not remove.
    fn find_crowded(&mut self) {
        let replaced =
            self.moves.iter().filter(|change| change.found_dir() && change.wanted_file().is_some());
        let replaced: HashSet<&Path> = replaced.map(|change| change.path).collect();
        if replaced.is_empty() {
            return;
        }
        let leaving: HashSet<&Path> =
            self.moves.iter().filter(|change| change.to.is_none()).map(|change| change.path).collect();
        for change in self.moves.iter().filter(|change| change.found_dir()) {
            if let Some(top) = change.path.ancestors().find_map(|path| replaced.get(path))
                && !self.holds_only(change.path, &leaving).unwrap_or(false)
            {
                self.conflicts.insert(top);
            }
        }
        self.moves.retain(|change| !self.conflicts.contains(change.path));
    }

    fn holds_only(&self, directory: &Path, paths: &HashSet<&Path>) -> io::Result<bool> {
        for entry in self.folder(directory)?.names()? {
            let (name, _) = entry?;
            if !paths.contains(directory.join(name).as_path()) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
