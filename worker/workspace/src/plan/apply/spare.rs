//! The spare names that files have in the workspace during a commit.
//!
//! A new file is written under one and then renamed into place. An old file whose content the plan does not
//! hold is set aside under another, so that the commit can be taken back until it is complete.

use crate::changes::{Entry, has_entry};
use crate::pattern::parents;
use crate::plan::store::Plan;
use crate::roots::Roots;
use rustix::fs::{self, AtFlags};
use std::collections::BTreeSet;
use std::path::Path;

pub fn new_name(execution: &str, number: usize) -> String {
    format!(".writ-{execution}-{number}")
}

pub fn aside_name(execution: &str, number: usize) -> String {
    format!(".writ-{execution}-{number}-old")
}

pub fn is_set_aside(plan: &Plan, entry: &Entry) -> bool {
    entry.before.as_ref().is_some_and(|node| !plan.holds(node))
}

/// The nearest directory above `path` that the plan neither removes nor makes read-only.
pub fn aside_directory<'a>(plan: &Plan, path: &'a Path) -> &'a Path {
    parents(path).find(|directory| !has_entry(&plan.body.entries, directory)).unwrap_or(Path::new(""))
}

/// Removes the new files that an earlier pass left under spare names, wherever it may have put them.
pub fn sweep(plan: &Plan, roots: &Roots, execution: &str) {
    for (number, entry) in plan.body.entries.iter().enumerate() {
        for directory in parents(&entry.path).chain([Path::new("")]) {
            // A file that stays makes the next pass fail, with the cause.
            delete(roots, directory, &new_name(execution, number));
        }
    }
}

/// Deletes the old files that were set aside, once the plan has reached one of its ends.
pub fn delete_set_aside(plan: &Plan, roots: &Roots, execution: &str) {
    let mut directories = BTreeSet::new();
    for (number, entry) in plan.body.entries.iter().enumerate() {
        if is_set_aside(plan, entry) {
            let directory = aside_directory(plan, &entry.path);
            delete(roots, directory, &aside_name(execution, number));
            directories.insert(directory);
        }
    }
    for directory in directories {
        // The commit is complete whatever happens here: a file that stays costs only its space.
        if let Ok(Some(folder)) = roots.folder(directory) {
            let _ = fs::fsync(folder);
        }
    }
}

fn delete(roots: &Roots, directory: &Path, name: &str) {
    if let Ok(Some(folder)) = roots.folder(directory) {
        let _ = fs::unlinkat(&folder, name, AtFlags::empty());
    }
}
