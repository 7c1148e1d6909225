//! The machine's files, as one answer reads them. Every name that is looked up is stamped, so that the
//! parent can tell later whether the answer still holds. Paths here are absolute.

use nix::fcntl::OFlag;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use writ_protocol::{Code, Refusal, text};
use writ_workspace::git::{Stamp, Subject};
use writ_workspace::scope::GIT;
use writ_workspace::{links, name};

/// The largest config file, list of attributes or list of ignored files.
pub const MAX_TEXT: u64 = 16 << 20;
/// The most names in a directory of hooks or of worktrees.
const MAX_NAMES: usize = 10_000;

pub struct Disk<'a> {
    pub subject: &'a Subject,
    stamps: RefCell<BTreeMap<PathBuf, Stamp>>,
    notes: RefCell<Vec<String>>,
}

/// A path with its links followed.
#[derive(Default)]
pub struct Resolved {
    pub real: PathBuf,
    pub links: Vec<PathBuf>,
    /// The other names that were looked up, whether they exist or not.
    pub way: Vec<PathBuf>,
}

impl<'a> Disk<'a> {
    pub fn new(subject: &'a Subject) -> Self {
        Self { subject, stamps: RefCell::default(), notes: RefCell::default() }
    }

    pub fn finish(self) -> (Vec<Stamp>, Vec<String>) {
        (self.stamps.into_inner().into_values().collect(), self.notes.into_inner())
    }

    /// Adds a sentence for the review.
    pub fn note(&self, note: String) {
        self.notes.borrow_mut().push(note);
    }

    pub fn root(&self) -> &'a Path {
        Path::new(&self.subject.workspace.root.path)
    }

    /// What the workspace calls `real`. There, `.git/` stands for a linked worktree's main repository.
    pub fn inside(&self, real: &Path) -> Option<PathBuf> {
        let main = self.subject.workspace.git.as_ref();
        match main.and_then(|main| real.strip_prefix(&main.path).ok()) {
            Some(rest) => Some(Path::new(GIT).join(rest)),
            None => real.strip_prefix(self.root()).ok().map(Path::to_owned),
        }
    }

    /// The reverse of [`Self::inside`].
    pub fn absolute(&self, inside: &Path) -> PathBuf {
        match (&self.subject.workspace.git, inside.strip_prefix(GIT)) {
            (Some(main), Ok(rest)) => Path::new(&main.path).join(rest),
            _ => self.root().join(inside),
        }
    }

    /// The path to give the kernel. The owner may have no right to pass the directories above the workspace.
    pub fn reachable(&self, real: &Path) -> PathBuf {
        real.strip_prefix(self.root()).map_or_else(|_| real.to_owned(), |rest| Path::new(".").join(rest))
    }

    pub fn resolve(&self, path: &Path) -> Resolved {
        let (top, resolved) = (Path::new("/"), RefCell::new(Resolved::default()));
        let real = links::resolve(top, path, &|name| {
            let name = top.join(name);
            let status = self.reachable(&name).symlink_metadata().ok();
            let stamp = || Stamp::of_name(&name, status.as_ref());
            self.stamps.borrow_mut().entry(name.clone()).or_insert_with(stamp);
            let target = self.reachable(&name).read_link().ok();
            let mut resolved = resolved.borrow_mut();
            match target {
                Some(_) => resolved.links.push(name),
                None => resolved.way.push(name),
            }
            target
        });
        Resolved { real: top.join(real.unwrap_or_default()), ..resolved.into_inner() }
    }

    /// `None` where the owner finds nothing.
    pub fn status(&self, path: &Path) -> Option<Metadata> {
        self.reachable(&self.resolve(path).real).symlink_metadata().ok()
    }

    /// The whole file, or `None` where there is none.
    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let Some((real, status)) = self.stamp_content(path)? else { return Ok(None) };
        if real == Path::new("/dev/null") {
            return Ok(None);
        }
        if !status.is_file() || status.len() > limit {
            return Err(io::Error::other(format!("it is not a plain file of at most {}", text::size(limit))));
        }
        // Without NONBLOCK, a FIFO put in the file's place would hang the reader.
        let file = File::options()
            .read(true)
            .custom_flags((OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits())
            .open(real)?;
        let mut content = Vec::new();
        file.take(limit).read_to_end(&mut content)?;
        Ok(Some(content))
    }

    /// The paths in a directory. There are none in anything else.
    pub fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        let Some((real, status)) = self.stamp_content(directory)? else { return Ok(Vec::new()) };
        if !status.is_dir() {
            return Ok(Vec::new());
        }
        let mut paths = Vec::new();
        for entry in fs::read_dir(real)? {
            if paths.len() == MAX_NAMES {
                return Err(io::Error::other(format!("it holds more than {MAX_NAMES} names")));
            }
            paths.push(directory.join(entry?.file_name()));
        }
        Ok(paths)
    }

    /// Called before the content is read, so that no later change can be missed.
    fn stamp_content(&self, path: &Path) -> io::Result<Option<(PathBuf, Metadata)>> {
        let real = self.resolve(path).real;
        let reachable = self.reachable(&real);
        let absent = [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::InvalidFilename];
        let status = match reachable.symlink_metadata() {
            Err(error) if absent.contains(&error.kind()) => return Ok(None),
            status => status?,
        };
        let mut stamps = self.stamps.borrow_mut();
        if stamps.get(&real).is_none_or(|earlier| !earlier.is_of_content()) {
            stamps.insert(real.clone(), Stamp::of_content(&real, &status));
        }
        Ok(Some((reachable, status)))
    }
}

pub fn unreadable<E: Display>(path: &Path) -> impl Fn(E) -> Refusal {
    move |cause| {
        let message = format!("Git's file {} cannot be read: {cause}.", name::quote(path));
        let next = "Nothing was applied. Ask the operator to mend that file, then try again.";
        Refusal::new(Code::PathDenied, message, next)
    }
}
