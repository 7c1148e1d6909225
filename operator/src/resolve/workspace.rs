//! Binding a job to its workspace, and to the repository of a linked worktree.

use super::read_small;
use std::path::{Path, PathBuf};
use writ_protocol::job::{Directory, Job, Workspace};
use writ_protocol::rules::{self, Fault};
use writ_protocol::text::quote;
use writ_workspace::survey;

pub fn bind(workspace: &mut Workspace, path: &Path) -> Result<(), Fault> {
    workspace.root = survey::directory(path).map_err(|error| {
        let cause =
            format!("{} is not a directory that you can open: {error}.", quote(&path.to_string_lossy()));
        Fault::new("workspace", cause, "Check the path. A relative one starts at the job file's folder.")
    })?;
    workspace.git = main_repository(Path::new(&workspace.root.path))?;
    Ok(())
}

/// A `.git` file is anyone's to write, so the repository that it names must name it back.
fn main_repository(root: &Path) -> Result<Option<Directory>, Fault> {
    let file = root.join(".git");
    if !file.symlink_metadata().is_ok_and(|status| status.is_file()) {
        return Ok(None);
    }
    // A submodule or a stray file: git will not work in a step, and nothing more is granted.
    let Some(own) = pointer(&file, "gitdir: ") else { return Ok(None) };
    let Some(common) = pointer(&own.join("commondir"), "") else { return Ok(None) };
    if pointer(&own.join("gitdir"), "") != Some(file) || own.parent() != Some(&common.join("worktrees")) {
        let cause =
            format!("Its `.git` leads to {}, which does not lead back.", quote(&own.to_string_lossy()));
        return Err(Fault::new(
            "workspace",
            cause,
            "If you moved the worktree, run `git worktree repair` in it.",
        ));
    }
    survey::directory(&common).map(Some).map_err(|error| {
        Fault::new(
            "workspace",
            format!("Its main repository cannot be opened: {error}."),
            "Check its permissions.",
        )
    })
}

/// Where a file of git's that holds one path, after `prefix`, leads.
pub fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = read_small(file).ok()?;
    file.parent()?.join(text.strip_prefix(prefix)?.trim_end_matches(['\n', '\r'])).canonicalize().ok()
}

/// Spells a bare directory as all that is in it, so that `src` and `src/**` make the same grant.
pub fn spell_out(job: &mut Job) {
    let Some(workspace) = &mut job.workspace else { return };
    let pins = workspace.pin.iter_mut().map(|pin| &mut pin.pattern);
    let steps = job.steps.values_mut().flat_map(|step| &mut step.write);
    let checks = job.checks.values_mut().flat_map(|check| &mut check.inputs);
    for pattern in workspace.write.iter_mut().chain(pins).chain(steps).chain(checks) {
        *pattern = spelt_out(&workspace.root, pattern);
    }
}

pub fn spelt_out(root: &Directory, pattern: &str) -> String {
    let is_directory = |path: String| {
        Path::new(&root.path).join(path).symlink_metadata().is_ok_and(|status| status.is_dir())
    };
    if rules::literal_path(pattern).is_some_and(is_directory) {
        format!("{pattern}/**")
    } else {
        pattern.to_owned()
    }
}
