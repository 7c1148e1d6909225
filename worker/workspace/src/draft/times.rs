//! Modification times in a draft. Build tools trust them, so a source must look newer than all that was built from
//! other content: by an earlier draft, or by the owner in a directory that a cache starts from.

use super::differences::{if_readable, same_content};
use super::{CANDIDATE, Draft, unusable};
use crate::folder::{Folder, MAX_DEPTH, Status};
use crate::scope::is_git;
use crate::{Tree, moment};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::time::SystemTime;
use writ_protocol::Refusal;

/// The time for a copy of `file`, given the directory that had its place in the job's last draft.
pub fn after_earlier(
    file: &File,
    status: &Status,
    earlier: Option<&Folder>,
    name: &OsStr,
) -> io::Result<i64> {
    let old = earlier.map_or(Ok(None), |earlier| earlier.status(name))?.filter(|old| old.size == status.size);
    let (Some(earlier), Some(old)) = (earlier, old) else { return Ok(moment::now()) };
    let is_same = old.modified == status.modified
        || earlier.file(name)?.map_or(Ok(false), |(old, _)| same_content(file, &old, status.size))?;
    Ok(if is_same { status.modified.max(old.modified) } else { moment::now() })
}

impl Draft {
    /// If the owner has written to a cache's real directory after `known`, makes each file of the candidate that is not
    /// as the owner has it look newer than that. Gives the time to pass next.
    pub fn outdate_builds(&self, workspace: &Tree, known: i64) -> Result<i64, Refusal> {
        let mut built = 0;
        for cache in workspace.scope.caches() {
            if let Some(folder) = if_readable(workspace.roots.folder(cache)).map_err(unusable)? {
                built = built.max(last_write(&folder, 0).map_err(unusable)?);
            }
        }
        if built > known {
            freshen(&self.tree(CANDIDATE)?.root, Some(&workspace.roots.root), built).map_err(unusable)?;
        }
        Ok(built)
    }
}

/// A build makes new files, so the directories' own times tell.
fn last_write(folder: &Folder, depth: usize) -> io::Result<i64> {
    let mut latest = Status::of(folder)?.changed;
    for entry in folder.names()? {
        if let (name, true) = entry?
            && depth < MAX_DEPTH
            && let Some(inner) = if_readable(folder.folder(name))?
        {
            latest = latest.max(last_write(&inner, depth + 1)?);
        }
    }
    Ok(latest)
}

fn freshen(candidate: &Folder, real: Option<&Folder>, built: i64) -> io::Result<()> {
    for entry in candidate.names()? {
        let (name, is_dir) = entry?;
        if is_git(&name) {
            continue;
        }
        if is_dir {
            let real = if_readable(real.map_or(Ok(None), |real| real.folder(&name)))?;
            candidate.folder(&name)?.map_or(Ok(()), |inner| freshen(&inner, real.as_ref(), built))?;
            continue;
        }
        let version = |status: Status| (status.size, status.modified);
        let theirs = if_readable(real.map_or(Ok(None), |real| real.status(&name)))?.map(version);
        let ours = candidate.status(&name)?.map(version);
        if ours != theirs
            && ours.is_some_and(|(_, modified)| modified <= built)
            && let Some((file, _)) = candidate.file(&name)?
        {
            file.set_modified(SystemTime::now())?;
        }
    }
    Ok(())
}
