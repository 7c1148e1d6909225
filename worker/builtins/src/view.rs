//! The workspace as a built-in step sees it.

use super::{invalid, twins};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use writ_protocol::builtin::Builtin;
use writ_protocol::job::{Job, Workspace};
use writ_protocol::{Code, Refusal, params, text};
use writ_workspace::node::kind_of;
use writ_workspace::pattern::Patterns;
use writ_workspace::scope::{Denial, Kind, Scope};
use writ_workspace::{links, name};

/// The largest file that is held in memory, to be edited or patched.
pub const MAX_FILE: u64 = 64 << 20;

pub struct View<'a> {
    workspace: &'a Workspace,
    /// Only for a step that changes files.
    rules: Option<(Scope, Patterns)>,
}

impl<'a> View<'a> {
    pub fn new(job: &'a Job, builtin: Builtin) -> Result<Self, Refusal> {
        let workspace = job
            .workspace
            .as_ref()
            .ok_or_else(|| invalid("The job has no workspace.", "Use its own steps."))?;
        let mut view = Self { workspace, rules: None };
        if builtin.changes_files() {
            view.rules = Some((Scope::new(job, workspace)?, Patterns::new(&workspace.write)?));
        }
        Ok(view)
    }

    pub fn root(&self) -> &Path {
        Path::new(&self.workspace.root.path)
    }

    pub fn at(&self, path: &Path) -> PathBuf {
        self.root().join(path)
    }

    fn link(&self, path: &Path) -> Option<PathBuf> {
        self.at(path).read_link().ok()
    }

    /// The place that a given path leads to, through all links.
    pub fn resolve(&self, given: &str) -> Result<PathBuf, Refusal> {
        self.follow(&self.relative(given)?, given)
    }

    /// Like [`Self::resolve`], but a link at the end is itself the place.
    pub fn resolve_parent(&self, given: &str) -> Result<PathBuf, Refusal> {
        let path = self.relative(given)?;
        let (parent, name) = path.parent().zip(path.file_name()).ok_or_else(|| outside(given))?;
        Ok(self.follow(parent, given)?.join(name))
    }

    fn relative(&self, given: &str) -> Result<PathBuf, Refusal> {
        params::inside(given, &self.workspace.root.path)
            .map(|given| name::parse(&given))
            .ok_or_else(|| outside(given))
    }

    fn follow(&self, path: &Path, given: &str) -> Result<PathBuf, Refusal> {
        links::resolve(self.root(), path, &|link| self.link(link)).ok_or_else(|| outside(given))
    }

    pub fn status(&self, path: &Path) -> Result<Option<Metadata>, Refusal> {
        match self.at(path).symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            status => status.map(Some).map_err(self.failed(path)),
        }
    }

    pub fn open(&self, path: &Path) -> Result<(File, u64), Refusal> {
        let status = self.at(path).metadata().map_err(self.failed(path))?;
        if !status.is_file() {
            let what = if status.is_dir() { "a directory" } else { "a special file" };
            return Err(invalid(
                format!("{} is {what}.", name::quote(path)),
                "Name a file; file.list shows them.",
            ));
        }
        Ok((File::open(self.at(path)).map_err(self.failed(path))?, status.len()))
    }

    pub fn read(&self, path: &Path) -> Result<Vec<u8>, Refusal> {
        let (mut file, size) = self.open(path)?;
        if size > MAX_FILE {
            let message = format!("{} is larger than {}.", name::quote(path), text::size(MAX_FILE));
            return Err(Refusal::new(Code::LimitReached, message, "Use one of the job's own steps on it."));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map(|_| bytes).map_err(self.failed(path))
    }

    pub fn write(&self, path: &Path, bytes: &[u8]) -> Result<(), Refusal> {
        self.make_parents(path)?;
        fs::write(self.at(path), bytes).map_err(self.failed(path))
    }

    pub fn make_parents(&self, path: &Path) -> Result<(), Refusal> {
        path.parent()
            .map_or(Ok(()), |parent| fs::create_dir_all(self.at(parent)).map_err(self.failed(parent)))
    }

    /// `path` and all beneath it, each directory before its contents.
    pub fn beneath(&self, path: &Path) -> Result<Vec<(PathBuf, Kind)>, Refusal> {
        let (mut found, mut left) = (Vec::new(), vec![path.to_owned()]);
        while let Some(path) = left.pop() {
            let status = self.at(&path).symlink_metadata().map_err(self.failed(&path))?;
            let kind = kind_of(status.mode()).ok_or_else(|| self.denied(&path, Denial::Special))?;
            if kind == Kind::Directory {
                for entry in self.at(&path).read_dir().map_err(self.failed(&path))? {
                    left.push(path.join(entry.map_err(self.failed(&path))?.file_name()));
                }
            }
            self.allow(&path, kind)?;
            found.push((path, kind));
        }
        Ok(found)
    }

    /// Refuses a change that would only be discarded.
    pub fn allow(&self, path: &Path, kind: Kind) -> Result<(), Refusal> {
        let allowed = self
            .rules
            .as_ref()
            .map_or(Err(Denial::OutsideWrite), |(scope, write)| scope.allows(write, path, kind));
        allowed.map_err(|why| self.denied(path, why))
    }

    /// Whether a directory that looks empty in the view could still hold hidden files.
    pub fn may_hide_files_in(&self, directory: &Path) -> bool {
        self.rules.as_ref().is_none_or(|(scope, _)| scope.hide.may_match_beneath(directory))
    }

    /// Refuses to move a link to where it would lead out, and so be lost.
    pub fn allow_link(&self, from: &Path, to: &Path) -> Result<(), Refusal> {
        let leads = |target: PathBuf| links::destination(self.root(), to, &target, &|link| self.link(link));
        let hidden =
            |path: &PathBuf| self.rules.as_ref().is_some_and(|(scope, _)| scope.hide.covers(path, true));
        self.link(from)
            .and_then(leads)
            .filter(|path| !hidden(path))
            .map(drop)
            .ok_or_else(|| self.denied(to, Denial::LinkLeaves))
    }

    fn denied(&self, path: &Path, why: Denial) -> Refusal {
        let write = self.rules.as_ref().map(|(_, write)| write.texts().join(", ")).unwrap_or_default();
        let message = format!("{} may not be changed: {}.", name::quote(path), why.reason());
        let next = format!("The job may write: {write}. For more, use work_request or contract_propose.");
        let suggestion = twins::suggest(self, path).map(|question| question + " ").unwrap_or_default();
        Refusal::new(Code::PathDenied, message, suggestion + &next)
    }

    pub fn failed(&self, path: &Path) -> impl Fn(io::Error) -> Refusal {
        move |error| {
            let message = format!("{}: {error}.", name::quote(path));
            match error.kind() {
                ErrorKind::NotFound => self.missing(path),
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Refusal::new(
                    Code::PathDenied,
                    message,
                    "Its owner or mode forbids this. Ask the operator.",
                ),
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                    Refusal::new(Code::LimitReached, message, "Ask the operator for more space.")
                }
                _ => invalid(message, "Check the path with file.list."),
            }
        }
    }

    fn missing(&self, path: &Path) -> Refusal {
        let twin = twins::meant(self, path);
        let is_there = twin != path && self.at(&twin).symlink_metadata().is_ok();
        let meant = if is_there { Some(twin) } else { self.nearest(&twin) };
        let next = match meant {
            Some(meant) => twins::did_you_mean(&meant, path),
            None => "file.list shows what there is.".to_owned(),
        };
        Refusal::new(Code::NotFound, format!("There is no such file: {}.", name::quote(path)), next)
    }

    /// The file beside `path` of which `path` may be a misspelling.
    fn nearest(&self, path: &Path) -> Option<PathBuf> {
        let parent = path.parent()?;
        let siblings = self.at(parent).read_dir().ok()?.flatten().take(2000);
        let siblings: Vec<String> = siblings.map(|entry| name::show(entry.file_name().as_ref())).collect();
        let wanted = name::show(path.file_name()?.as_ref());
        let near = text::nearest(&wanted, siblings.iter().map(String::as_str))?;
        Some(parent.join(name::parse(near)))
    }
}

fn outside(given: &str) -> Refusal {
    let message = format!("{} does not lead to a place inside the workspace.", text::quote(given));
    Refusal::new(
        Code::PathDenied,
        message,
        "Give a path relative to the workspace, with no link that leaves it.",
    )
}
