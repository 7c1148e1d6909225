//! Root's part in finding what a job's absolute `hide` patterns match. It lists and resolves; the supervisor matches.

use crate::session::misuse;
use crate::terms::Job;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use writ_core::{Code, Digest, Refusal, text};

pub fn covers(hidden: &BTreeSet<PathBuf>, path: &Path) -> bool {
    path.ancestors().any(|above| hidden.contains(above))
}

/// Refuses unless `path` lies at or beneath the part of the pattern that has no wildcard.
fn check_reach(job: &Job, pattern: usize, path: &Path) -> Result<(), Refusal> {
    let start = job.hide.get(pattern).and_then(|pattern| match pattern.split_once(['*', '?', '[', '{']) {
        Some((start, _)) => Some(start.rsplit_once('/')?.0),
        None => Some(pattern.as_str()),
    });
    let rest = start.and_then(|start| path.strip_prefix(format!("{start}/")).ok());
    if rest.is_none_or(|rest| rest.components().any(|part| part == Component::ParentDir)) {
        return Err(misuse("asked for a path that no pattern of `hide` reaches"));
    }
    Ok(())
}

pub fn digest(job: &Job, matches: &[(usize, OsString)]) -> Result<Digest, Refusal> {
    let mut found = BTreeMap::new();
    for (pattern, path) in matches {
        check_reach(job, *pattern, path.as_ref())?;
        if let Some(real) = resolve(job, path.as_ref())
            && let Ok(status) = real.symlink_metadata()
        {
            found.insert(real, (status.ino(), status.created().ok()));
        }
    }
    Ok(Digest::of(format!("{found:?}")))
}

pub fn list(job: &Job, pattern: usize, directory: &Path) -> Result<Vec<(OsString, bool)>, Refusal> {
    check_reach(job, pattern, directory)?;
    let real = resolve(job, directory).filter(|real| !real.is_symlink());
    let entries = real.into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    Ok(entries.map(|entry| (entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_dir()))).collect())
}

/// The real paths of the `matches` that exist: what a hidden link leads to is hidden under any name. One in the
/// workspace must be among those that are `guarded` by its own patterns, which are all that a commit knows of.
pub fn resolve_all(
    job: &Job,
    matches: &[(usize, OsString)],
    guarded: &BTreeSet<PathBuf>,
) -> Result<BTreeSet<PathBuf>, Refusal> {
    let mut found = BTreeSet::new();
    for (pattern, path) in matches {
        let (Some(pattern), Some(real)) = (job.hide.get(*pattern), resolve(job, path.as_ref())) else {
            continue;
        };
        if in_workspace(job, &real) && !covers(guarded, &real) {
            let (pattern, path) = (text::quote(pattern), text::quote(&real.to_string_lossy()));
            let message = format!("{pattern} in `hide` matches {path}, in the workspace.");
            let next = "Ask the operator to add it to `hide` by a pattern that is relative to the workspace.";
            return Err(Refusal::new(Code::InvalidJob, message, next));
        }
        found.insert(real);
    }
    Ok(found)
}

/// Follows no link in the workspace: a step can make one, and so choose what to hide from a check.
fn resolve(job: &Job, path: &Path) -> Option<PathBuf> {
    let mut real = PathBuf::from("/");
    for part in path.components() {
        if real.is_symlink() {
            return None;
        } else if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
        }
        if real.symlink_metadata().ok()?.is_symlink() && !in_workspace(job, &real) {
            real = real.canonicalize().ok()?;
        }
    }
    Some(real)
}

fn in_workspace(job: &Job, path: &Path) -> bool {
    job.directories().any(|directory| path.starts_with(&directory.path))
}
