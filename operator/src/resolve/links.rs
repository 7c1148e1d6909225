//! The links that lie outside all that a step sees, on the way to something that it does see. uv reaches a
//! Python through one, for example. They are signed with the job, and made anew in each sandbox. There they can
//! lead only to what the sandbox holds anyway, so it does not matter who made them.

use super::programs::sees;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use writ_protocol::job::{Job, Work};
use writ_protocol::rules::MAX_LINKS;
use writ_worker::links_on_the_way;

/// No more of one directory is searched.
const MAX_ENTRIES: usize = 10_000;

/// `written` has the job's tools and caches as its file spelled them.
pub fn find(job: &Job, written: Vec<PathBuf>) -> BTreeMap<String, String> {
    let leads_in = |path: &PathBuf| fs::canonicalize(path).is_ok_and(|real| sees(job, &real));
    let mut paths = [written, named(job), installed(job)].concat();
    paths.retain(leads_in);

    let mut found = BTreeMap::new();
    for (link, target) in paths.iter().flat_map(|path| links_on_the_way(path)) {
        let is_private = ["/proc", "/sys", "/dev"].iter().any(|private| link.starts_with(private));
        if sees(job, &link) || is_private || target == Path::new("/") || found.len() == MAX_LINKS {
            continue;
        }
        if let (Some(link), Some(target)) = (link.to_str(), target.to_str()) {
            found.insert(link.to_owned(), target.to_owned());
        }
    }
    found
}

/// The absolute paths among the job's programs, arguments and variables.
fn named(job: &Job) -> Vec<PathBuf> {
    let mut commands: Vec<_> = job.steps.values().flat_map(|step| &step.readback).collect();
    let mut words: Vec<_> = job.env.values().collect();
    for (_, action) in job.actions() {
        words.extend(action.env.values());
        if let Work::Run(command) = &action.work {
            commands.push(command);
        }
    }
    for command in commands {
        words.push(&command.program);
        words.extend(&command.args);
    }
    words
        .into_iter()
        .flat_map(|word| word.split(':'))
        .filter(|part| part.starts_with('/'))
        .map(Into::into)
        .collect()
}

/// The links where a script would look for a program: in the tools, and in the likes of `.venv/bin`.
fn installed(job: &Job) -> Vec<PathBuf> {
    let mut directories = Vec::new();
    for tool in job.tools.iter().map(Path::new) {
        directories.extend([tool.to_owned(), tool.join("bin")]);
    }
    if let Some(workspace) = &job.workspace {
        let root = Path::new(&workspace.root.path);
        directories.push(root.to_owned());
        directories.extend(entries(root).into_iter().map(|entry| entry.join("bin")));
    }
    directories.iter().flat_map(|directory| entries(directory)).filter(|entry| entry.is_symlink()).collect()
}

/// In order, so that the same files give the same job.
fn entries(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten().take(MAX_ENTRIES);
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
