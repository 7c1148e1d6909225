//! What an operator should know about git in a job's steps, and what git's config guards.

use super::workspace::pointer;
use anyhow::Result;
use std::path::{Path, PathBuf};
use writ_protocol::job::{Job, Workspace};
use writ_protocol::text::quote;
use writ_worker::GitReader;
use writ_workspace::git::{self, Files, Places, Question, Subject};
use writ_workspace::hooks::{GuardedPath, Role};
use writ_workspace::{name, survey};

/// The notes for a review: what git will not do in a step, and which programs its config runs.
pub fn notes(job: &Job) -> Vec<String> {
    let Some(workspace) = &job.workspace else { return Vec::new() };
    let subject = Subject::of(job, workspace);
    let (reader, mut notes) = (GitReader::new(&subject), Vec::from_iter(out_of_reach(job)));
    match reader.ask::<Places>(&Question::Places { repositories: Vec::new() }, &Files::new()) {
        Ok((answer, _)) => {
            let programs = answer.value.places.iter().filter(|place| matches!(place.role, Role::Program));
            let programs = programs.map(|place| place.path.as_path());
            let programs: Vec<_> =
                programs.filter(|path| Path::new(&workspace.root.path).join(path).is_file()).collect();
            if !programs.is_empty() {
                let programs = name::list(programs);
                notes.push(format!("Git's config has git run {programs}, so only a `write` pattern that names one changes it."));
            }
            notes.extend(answer.notes);
        }
        Err(refusal) => notes.push(format!(
            "No change will be committed, as writ cannot tell what git would run. {}",
            refusal.message
        )),
    }
    for question in [Question::Settings, Question::MarkHidden { hidden: git::names(&survey::hidden(job)) }] {
        match reader.ask::<()>(&question, &Files::new()) {
            Ok((answer, _)) => notes.extend(answer.notes),
            Err(refusal) => notes.push(refusal.message),
        }
    }
    notes.dedup();
    notes
}

/// The places that a pattern unlocks by naming them.
pub fn guarded(job: &Job) -> Result<Vec<GuardedPath>> {
    let Some(workspace) = &job.workspace else { return Ok(Vec::new()) };
    let subject = Subject::of(job, workspace);
    let (answer, _) = GitReader::new(&subject)
        .ask::<Places>(&Question::Places { repositories: Vec::new() }, &Files::new())?;
    let places =
        answer.value.places.into_iter().filter(|place| !matches!(place.role, Role::Way | Role::Unread));
    Ok(places.collect())
}

/// Why git works in the workspace but will not in a step, and what to write instead.
pub fn out_of_reach(job: &Job) -> Option<String> {
    let workspace = job.workspace.as_ref()?;
    let root = Path::new(&workspace.root.path);
    let is_seen = |path: &Path| {
        job.trees().chain(workspace.git.iter().map(|main| &main.path)).any(|tree| path.starts_with(tree))
    };
    let cause = match git_directory(root) {
        Some(own) if is_seen(&own) => return borrowed_objects(workspace, &own, &is_seen),
        Some(own) if holder(root, &own).is_some() => {
            format!("the workspace is a submodule, whose git directory is outside it, at {}", show(&own))
        }
        Some(own) => {
            return Some(format!(
                "Git will not work in steps: the workspace's git directory is outside it, at {}. \
                 To let steps read it, add that to `tools`.",
                show(&own)
            ));
        }
        None if root.join(".git").symlink_metadata().is_ok_and(|dot_git| !dot_git.is_dir()) => {
            return Some(
                "Git will not work in steps: the workspace's `.git` leads to no repository. If it is a linked \
                 worktree whose main repository was moved, run `git worktree repair` there."
                    .to_owned(),
            );
        }
        None => {
            "the workspace is only a folder of a larger repository, whose `.git` a step cannot see".to_owned()
        }
    };
    // The nearest repository above may be a submodule itself.
    let top = root
        .ancestors()
        .skip(1)
        .find(|top| git_directory(top).is_some_and(|own| holder(top, &own).is_none()))?;
    let folder = root.strip_prefix(top).ok()?;
    Some(format!(
        "Git will not work in steps: {cause}. If they need git, write workspace = {}, give each step cwd = {}, and start \
         each pattern with {}. Steps can then read all of that repository.",
        toml_string(top),
        toml_string(folder),
        toml_string(&folder.join(""))
    ))
}

/// The git directory of the work tree at `top`, if it is one.
fn git_directory(top: &Path) -> Option<PathBuf> {
    let dot_git = top.join(".git");
    let own = if dot_git.is_dir() { dot_git.canonicalize().ok() } else { pointer(&dot_git, "gitdir: ") };
    own.filter(|own| own.join("HEAD").exists())
}

/// The work tree above `top` that has it as a submodule.
fn holder<'a>(top: &'a Path, own: &Path) -> Option<&'a Path> {
    top.ancestors()
        .skip(1)
        .find(|above| git_directory(above).is_some_and(|outer| own.starts_with(outer.join("modules"))))
}

/// A clone made with `--shared` or `--reference` reads objects from another repository.
fn borrowed_objects(workspace: &Workspace, own: &Path, is_seen: &dyn Fn(&Path) -> bool) -> Option<String> {
    let objects = workspace.git.as_ref().map_or(own, |main| Path::new(&main.path)).join("objects");
    let alternates = super::read_small(&objects.join("info/alternates")).ok()?;
    let unseen = alternates
        .lines()
        .filter_map(|line| objects.join(line).canonicalize().ok())
        .find(|path| !is_seen(path))?;
    Some(format!(
        "Git will not work in steps: the repository borrows objects from {}. Add that to `tools`.",
        show(&unseen)
    ))
}

fn show(path: &Path) -> String {
    quote(&path.to_string_lossy())
}

/// A JSON string is a TOML string too.
fn toml_string(path: &Path) -> String {
    writ_protocol::text::visible(&writ_protocol::text::json(&path.to_string_lossy()))
}
