//! Refuses a commit after which git's own files would speak of changes that the workspace does not get.

use crate::disk::Disk;
use crate::index::{Index, Recorded, within};
use crate::repository::{self, Repository, directories_above};
use std::collections::BTreeSet;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use writ_protocol::{Code, Refusal};
use writ_workspace::git::{Files, MAX_INDEX};
use writ_workspace::name;
use writ_workspace::scope::GIT;

/// The files of a git directory of which one changes whenever HEAD is moved, or reset to where it is.
const HEAD_FILES: [&str; 4] = ["HEAD", "ORIG_HEAD", "logs/HEAD", "reftable/tables.list"];
/// Those that work trees share. A stash is the only copy of the changes that it takes out of the files.
const SHARED_FILES: [&str; 3] = ["refs/stash", "logs/refs/stash", "reftable/tables.list"];

pub struct Step {
    /// The paths under a `.git` that the commit changes.
    pub changed: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    pub discarded: Vec<PathBuf>,
    /// The indexes that the step wrote, committed or not.
    pub indexes: Files,
}

pub fn check(disk: &Disk, step: &Step) -> Result<(), Refusal> {
    let caches: Vec<PathBuf> = disk.subject.caches.iter().map(|cache| cache.0.clone()).collect();
    for top in directories_above(step.discarded.iter().chain(&step.hidden).chain(&caches)) {
        let dot_git = top.join(GIT);
        let is_new = || step.changed.iter().any(|path| path.starts_with(&dot_git));
        if disk.status(&disk.root().join(&dot_git)).is_some() || is_new() {
            check_repository(disk, top, step, &caches)?;
        }
    }
    Ok(())
}

fn check_repository(disk: &Disk, top: &Path, step: &Step, caches: &[PathBuf]) -> Result<(), Refusal> {
    let repository = Repository::checkout(disk, &disk.root().join(top))?;
    let Some(index) = repository.own_file(disk, "index") else { return Ok(()) };
    let branch = repository::line(disk, &repository.own.join("HEAD"), "ref: ")?;
    let own = HEAD_FILES.iter().filter_map(|file| repository.own_file(disk, file));
    let shared = SHARED_FILES.iter().map(Path::new).chain(branch.as_deref());
    let shared = shared.filter_map(|file| repository.common_file(disk, file));
    let moves_head = own.chain(shared).any(|file| step.changed.contains(&file));
    if !moves_head && !step.changed.contains(&index) {
        return Ok(());
    }

    let before = Index::read(disk, &repository)?;
    let written =
        step.indexes.get(&index).map(|content| Index::parse(disk, &repository, content, &step.indexes));
    let written = written.transpose()?;
    let after = written.as_ref().unwrap_or(&before);
    let differing = |paths: &[PathBuf], even_if_same: bool| -> BTreeSet<&Path> {
        let paths = within(top, paths);
        let (old, new) = (before.beneath(&paths), after.beneath(&paths));
        old.keys()
            .chain(new.keys())
            .copied()
            .filter(|path| even_if_same || old.get(path) != new.get(path))
            .collect()
    };
    let list = |paths: &BTreeSet<&Path>| {
        let paths: Vec<PathBuf> = paths.iter().map(|path| top.join(path)).collect();
        name::list(paths.iter().map(PathBuf::as_path))
    };
    let action = if moves_head { "moved git's HEAD or stash" } else { "changed git's index" };
    let refuse = |what: String, next: &str| {
        Err(Refusal::new(
            Code::PathDenied,
            format!("The step {action}, but {what}, so nothing was applied."),
            next,
        ))
    };

    let hidden = differing(&step.hidden, false);
    if !hidden.is_empty() {
        let what = format!("git would then record a change to {}, which is hidden", list(&hidden));
        return refuse(what, "Leave hidden files as git has them, or ask the operator to run this command.");
    }
    let discarded = differing(&step.discarded, moves_head);
    if !discarded.is_empty() {
        let what = format!("its change to {}, which git tracks, may not be kept", list(&discarded));
        return refuse(
            what,
            "Leave those files as they are, or ask the operator to let the step change them.",
        );
    }
    // What a step writes in a cache is not compared, so the real files must be what git will record.
    let (mut cached, recorded) = (differing(caches, false), after.beneath(&within(top, caches)));
    cached.retain(|path| !is_as_recorded(disk, &repository.top.join(path), recorded.get(path)));
    if !cached.is_empty() {
        let what = format!("git would then record a change to {}, which is in a cache", list(&cached));
        return refuse(
            what,
            "A cache is never committed. Have git ignore it, or ask the operator to take it out of `cache`.",
        );
    }
    Ok(())
}

fn is_as_recorded(disk: &Disk, file: &Path, recorded: Option<&Recorded>) -> bool {
    let content = match disk.reachable(file).read_link() {
        Ok(target) => Ok(Some(target.into_os_string().into_vec())),
        Err(_) => disk.read(file, MAX_INDEX),
    };
    match (content, recorded.map(Vec::as_slice)) {
        (Ok(Some(content)), Some([(_, _, id)])) => {
            let mut hasher = gix_hash::hasher(id.kind());
            hasher.update(format!("blob {}\0", content.len()).as_bytes());
            hasher.update(&content);
            hasher.try_finalize().is_ok_and(|found| found == *id)
        }
        // Git may stop tracking a file and leave it where it is.
        (_, recorded) => recorded.is_none(),
    }
}
