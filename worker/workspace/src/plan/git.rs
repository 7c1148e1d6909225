//! What plans must know of git: `git status` rewrites the index, and anyone's ref can come to need an object.

use super::store::Body;
use crate::changes::{Entry, has_entry};
use crate::git::{MAX_INDEX, is_index};
use crate::node::{self, Node, kind_of};
use crate::roots::Roots;
use crate::scope::{Kind, is_git};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use writ_protocol::job::Workspace;

/// Asks the git reader whether two versions of the index at a path hold the same entries.
pub type SameEntries = fn(&Workspace, &Path, Vec<u8>, Vec<u8>) -> bool;

/// The most names in a git directory that an undo looks at. With more, it leaves the objects.
const MAX_NAMES: usize = 500_000;

/// A plan, or a run of them, with whose versions of git's index another can be compared.
pub trait StoredVersions {
    fn body(&self) -> &Body;
    fn same_entries(&self) -> SameEntries;
    fn read(&self, node: &Node) -> io::Result<Vec<u8>>;

    /// Whether `path` is git's index, and holds the same entries now as the version `stored`.
    fn is_refreshed(&self, roots: &Roots, path: &Path, stored: &Node) -> bool {
        if !may_be_index(path, stored) {
            return false;
        }
        let Ok(Some(opened)) = roots.open_at(path) else { return false };
        let (status, mut content) = (opened.status, Vec::new());
        kind_of(status.mode) == Some(Kind::File)
            && status.size <= MAX_INDEX
            && node::copy(opened.content(), &mut content).is_ok()
            && self.has_same_entries(path, stored, content)
    }

    /// Whether a change between two stored versions is one that `git status` makes to an index.
    fn only_refreshes(&self, Entry { path, before, after }: &Entry) -> bool {
        let (Some(before), Some(after)) = (before, after) else { return false };
        may_be_index(path, before)
            && may_be_index(path, after)
            && self.read(after).is_ok_and(|content| self.has_same_entries(path, before, content))
    }

    fn has_same_entries(&self, path: &Path, stored: &Node, other: Vec<u8>) -> bool {
        let Body { root, git, .. } = self.body();
        let workspace = Workspace { root: root.clone(), git: git.clone(), ..Workspace::default() };
        self.read(stored).is_ok_and(|stored| self.same_entries()(&workspace, path, stored, other))
    }
}

fn may_be_index(path: &Path, node: &Node) -> bool {
    is_index(path) && kind_of(node.mode) == Some(Kind::File) && node.size <= MAX_INDEX
}

/// Takes the removal of git's objects out of an undo, in each repository in which anything else has changed
/// since they were made. A new branch, tag or stash may need them, and `git gc` removes them if none does.
pub fn spare_objects(roots: &Roots, undo: &mut Vec<Entry>) {
    let mut repositories: BTreeMap<PathBuf, (i64, BTreeSet<PathBuf>)> = BTreeMap::new();
    for path in undo.iter().filter(|entry| entry.after.is_none()).map(|entry| &entry.path) {
        let Some(directory) = git_directory_of_object(roots, path) else { continue };
        let made = roots.status(path).ok().flatten().map_or(i64::MIN, |status| status.modified);
        let (since, objects) = repositories.entry(directory.to_owned()).or_insert((made, BTreeSet::new()));
        *since = made.min(*since);
        objects.insert(path.clone());
    }
    for (directory, (since, objects)) in repositories {
        if has_other_changes(roots, &directory, since, undo).unwrap_or(true) {
            undo.retain(|entry| !objects.contains(&entry.path));
        }
    }
}

/// The outermost `.git` or the bare repository in which `path` is an object, a pack or a directory of them.
fn git_directory_of_object<'a>(roots: &Roots, path: &'a Path) -> Option<&'a Path> {
    let holder = path.ancestors().skip(1).filter(|above| above.ends_with("objects")).last()?.parent()?;
    match holder.ancestors().filter(|above| above.file_name().is_some_and(is_git)).last() {
        // A branch may be called `objects/x`.
        Some(dot_git) => {
            holder.strip_prefix(dot_git).ok()?.iter().all(|name| name != "refs").then_some(dot_git)
        }
        None => roots.status(&holder.join("HEAD")).ok()?.map(|_| holder),
    }
}

/// Whether a file in `directory` that the undo leaves as it is has changed at or after `since`.
fn has_other_changes(roots: &Roots, directory: &Path, since: i64, undo: &[Entry]) -> io::Result<bool> {
    let (mut waiting, mut seen) = (vec![directory.to_owned()], 0);
    while let Some(directory) = waiting.pop() {
        let Some(folder) = roots.folder(&directory)? else { continue };
        for entry in folder.names()? {
            let (name, is_dir) = entry?;
            let path = directory.join(&name);
            seen += 1;
            if seen > MAX_NAMES {
                return Ok(true);
            } else if is_dir {
                waiting.push(path);
            } else if !has_entry(undo, &path)
                && folder.status(&name)?.is_some_and(|status| status.changed >= since)
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
