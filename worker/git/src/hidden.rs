//! Keeps git in a step from taking a hidden file for a deleted one.
//!
//! The step gets a copy of the index in which hidden files have the skip-worktree mark. If it writes the
//! index, the marks are taken off again before anything is committed.

use crate::disk::Disk;
use crate::index::{Index, as_path, is_beneath, within};
use crate::repository::{Repository, directories_above};
use gix_index::entry::Flags;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use writ_protocol::Refusal;
use writ_workspace::git::Files;
use writ_workspace::name;
use writ_workspace::scope::GIT;

/// A marked copy of each index that tracks a hidden file.
pub fn mark(disk: &Disk, hidden: &[PathBuf]) -> Result<Files, Refusal> {
    let (mut copies, mut tracked) = (Files::new(), Vec::new());
    for (top, repository, path) in repositories(disk, hidden) {
        let mut index = match Index::read(disk, &repository) {
            Ok(index) => index,
            // Steps that do not use git can still run. One that changes git's state will be refused.
            Err(refusal) => {
                disk.note(refusal.message);
                continue;
            }
        };
        let (hidden, known) = (within(top, hidden), tracked.len());
        for (entry, name) in index.0.entries_mut_with_paths() {
            if is_beneath(as_path(name), &hidden) {
                entry.flags |= Flags::SKIP_WORKTREE | Flags::EXTENDED;
                tracked.push(top.join(as_path(name)));
            }
        }
        if tracked.len() > known {
            copies.insert(path, index.to_bytes()?);
        }
    }
    if !tracked.is_empty() {
        disk.note(format!(
            "Git tracks hidden files, so its history still shows them to any step, as with `git show`: {}. \
             They stay tracked. Hide `.git` too if the agent must not see them.",
            name::list(tracked.iter().map(PathBuf::as_path))
        ));
    }
    Ok(copies)
}

/// Each of the `written` indexes, with only those marks on hidden files that the real index has.
pub fn unmark(disk: &Disk, hidden: &[PathBuf], written: &Files) -> Result<Files, Refusal> {
    let mut unmarked = Files::new();
    for (top, repository, path) in repositories(disk, hidden) {
        let Some(content) = written.get(&path) else { continue };
        let (real, hidden) = (Index::read(disk, &repository)?.0, within(top, hidden));
        let owners = real.entries().iter().filter(|entry| entry.flags.contains(Flags::SKIP_WORKTREE));
        let owners: BTreeSet<&Path> = owners.map(|entry| as_path(entry.path(&real))).collect();
        let mut index = Index::parse(disk, &repository, content, written)?;
        for (entry, name) in index.0.entries_mut_with_paths() {
            if is_beneath(as_path(name), &hidden) && !owners.contains(as_path(name)) {
                entry.flags.remove(Flags::SKIP_WORKTREE);
                entry.flags.set(Flags::EXTENDED, entry.flags.contains(Flags::INTENT_TO_ADD));
            }
        }
        unmarked.insert(path, index.to_bytes()?);
    }
    Ok(unmarked)
}

/// Each repository that holds a hidden path and whose index a step can see, with its top and that index.
fn repositories<'a>(disk: &Disk, hidden: &'a [PathBuf]) -> Vec<(&'a Path, Repository, PathBuf)> {
    let open = |top: &'a Path| {
        disk.status(&disk.root().join(top).join(GIT))?;
        let repository = Repository::checkout(disk, &disk.root().join(top)).ok()?;
        let index = repository.own_file(disk, "index")?;
        let mut unseen = hidden.iter().chain(disk.subject.caches.iter().map(|cache| &cache.0));
        (!unseen.any(|path| index.starts_with(path))).then_some((top, repository, index))
    };
    directories_above(hidden).into_iter().filter_map(open).collect()
}
