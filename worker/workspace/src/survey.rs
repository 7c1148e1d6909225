//! What the operator's commands need to know of a workspace in order to prepare a job.

use super::folder::Folder;
use super::pattern::Patterns;
use super::roots::open_directory;
use super::scope::{Kind, Scope};
use super::tree::listing::{self, Listed, Unreadable};
use super::tree::{Contents, Index};
use super::{links, name};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use writ_protocol::job::{Directory, Job, Pin, Workspace};
use writ_protocol::{Code, Digest, Refusal};

/// The identity of the directory that `path` leads to.
pub fn directory(path: &Path) -> io::Result<Directory> {
    let path = path.canonicalize()?;
    let path = path.to_str().ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
    Ok(Directory::identify(path)?.1)
}

/// Binds a pin to all that it covers now, less hidden files, caches and, unless it is named, `.git`.
pub fn bind(job: &Job, pin: &Pin) -> Result<Pin, Refusal> {
    let Some(workspace) = &job.workspace else {
        return Err(Refusal::new(
            Code::InvalidJob,
            "`pin` needs a workspace.",
            "Add `workspace`, or remove `pin`.",
        ));
    };
    let (mut files, mut existing) = (0, pin.existing.as_ref().map(|_| Vec::new()));
    let digest = list(job, workspace, &Patterns::new([&pin.pattern])?, &mut |listed| {
        files += 1;
        if let Some(paths) = &mut existing {
            paths.push(name::show(listed.path));
        }
    })?;
    Ok(Pin { pattern: pin.pattern.clone(), files, digest, existing })
}

fn list(
    job: &Job,
    workspace: &Workspace,
    patterns: &Patterns,
    each: &mut dyn FnMut(Listed<&Path>),
) -> Result<Digest, Refusal> {
    let (root, scope) = (Folder(open_directory(&workspace.root)?), Scope::new(job, workspace)?);
    listing::digest(&root, &scope, patterns, Unreadable::Refuse, &mut Contents::single_use(), each)
        .map(|pin| pin.digest)
}

/// Whether a step with these `write` patterns would get a change to the file at `path` committed.
pub fn covers(job: &Job, write: &[String], path: &str) -> bool {
    let scope = job.workspace.as_ref().and_then(|workspace| Scope::new(job, workspace).ok());
    let rules = scope.zip(Patterns::new(write).ok());
    rules.is_some_and(|(scope, write)| scope.allows(&write, Path::new(path), Kind::File).is_ok())
}

/// The topmost paths that `hide` matches now. None if the workspace cannot be read.
pub fn hidden(job: &Job) -> Vec<PathBuf> {
    let Some(workspace) = &job.workspace else { return Vec::new() };
    let (Ok(root), Ok(scope)) = (open_directory(&workspace.root), Scope::new(job, workspace)) else {
        return Vec::new();
    };
    let mut index = Index::with_budget(0);
    match index.refresh(&Folder(root), &scope) {
        Ok(()) => index.hidden.into_iter().collect(),
        Err(_) => Vec::new(),
    }
}

/// What will not be as the operator may expect.
pub fn warnings(job: &Job) -> Vec<String> {
    let Some(workspace) = &job.workspace else { return Vec::new() };
    let Ok(scope) = Scope::new(job, workspace) else { return Vec::new() };
    let base = Path::new(&workspace.root.path);
    let hidden = hidden(job);
    let mut pinned_links = Vec::new();
    if !scope.pin.is_empty() {
        // A pin that cannot be read has its own refusal.
        let _ = list(job, workspace, &scope.pin, &mut |listed| {
            pinned_links.extend(listed.is_link().then(|| listed.path.to_owned()))
        });
    }
    let leads_past = |patterns: &Patterns, path: &Path| {
        let target = links::resolve(base, path, &|link| base.join(link).read_link().ok());
        target.is_some_and(|target| !patterns.covers(&target, base.join(&target).is_dir()))
    };
    let found: [(Vec<PathBuf>, &str); 3] = [
        (
            hard_linked(base, &hidden),
            "Hidden files have other hard links, through which a step may read them",
        ),
        (
            hidden.iter().filter(|link| leads_past(&scope.hide, link)).cloned().collect(),
            "Hidden links lead to files that are not hidden",
        ),
        (
            pinned_links.into_iter().filter(|link| leads_past(&scope.pin, link)).collect(),
            "Pinned links lead to files that are not pinned",
        ),
    ];
    let in_git = |pattern: &String| workspace.git.is_some() && pattern.starts_with(".git/");
    let missed = scope.hide.texts().iter().chain(scope.pin.texts()).filter(|pattern| in_git(pattern));
    let missed: Vec<PathBuf> = missed.map(PathBuf::from).collect();
    let git = warning("`hide` and `pin` do not reach into a linked worktree's git directory", &missed);
    found
        .iter()
        .filter_map(|(paths, what)| warning(what, paths))
        .chain(git)
        .chain(mount_warning(base))
        .collect()
}

fn warning(what: &str, paths: &[PathBuf]) -> Option<String> {
    (!paths.is_empty()).then(|| format!("{what}: {}.", name::list(paths.iter().map(PathBuf::as_path))))
}

fn hard_linked<'a>(base: &Path, hidden: impl IntoIterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    let walk = |path| ignore::WalkBuilder::new(base.join(path)).standard_filters(false).build();
    let files = hidden.into_iter().filter(|path| !base.join(path).is_symlink()).flat_map(walk).flatten();
    let linked = files
        .filter(|entry| entry.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.nlink() > 1));
    linked.filter_map(|entry| Some(entry.path().strip_prefix(base).ok()?.to_owned())).collect()
}

pub(super) fn mount_warning(base: &Path) -> Option<String> {
    let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    let points = table.lines().filter_map(|line| line.split(' ').nth(4));
    let points = points
        .map(|escaped| escapes.iter().fold(escaped.to_owned(), |point, (from, to)| point.replace(from, to)));
    let inside = points.filter_map(|point| Some(Path::new(&point).strip_prefix(base).ok()?.to_owned()));
    let inside: Vec<_> = inside.filter(|point| point.file_name().is_some()).collect();
    warning("Steps cannot see into mounts in the workspace", &inside)
}
