//! The digest of all the files that some patterns cover, as a step would see them.

use super::contents::{Contents, Entry};
use crate::folder::{Folder, MAX_DEPTH, Status, is_mount};
use crate::node::kind_of;
use crate::pattern::Patterns;
use crate::scope::{GIT, Kind, Scope, is_git};
use crate::{failed, moment};
use sha2::{Digest as _, Sha256};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use writ_protocol::{Digest, Refusal};

const LARGE: u64 = 1 << 20;
/// The most that one pass reads of large files, or a sparse one could hold the supervisor for hours.
/// For those that do not fit, the inode and ctime stand for the content.
const LARGE_BYTES: u64 = 4 << 30;

#[derive(Clone, Debug)]
pub struct Listed<P = PathBuf> {
    pub path: P,
    pub changed: i64,
    kind: u8,
    digest: Digest,
}

impl Listed {
    pub fn key(&self) -> (&Path, u8, Digest) {
        (&self.path, self.kind, self.digest)
    }
}

impl Listed<&Path> {
    pub fn is_link(&self) -> bool {
        self.kind == b'l'
    }

    pub fn add_to(&self, hasher: &mut Sha256) {
        hasher.update(self.path.as_os_str().as_bytes());
        hasher.update([0, self.kind]);
        hasher.update(self.digest.0);
    }

    pub fn owned(self) -> Listed {
        Listed { path: self.path.to_owned(), changed: self.changed, kind: self.kind, digest: self.digest }
    }
}

/// What to do about a file or directory that cannot be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unreadable {
    Refuse,
    /// Lets its inode and ctime stand for its content.
    UseStatus,
}

pub struct Summary {
    pub digest: Digest,
    /// The latest ctime of a listed file, or of a directory in which one could have been swapped.
    pub changed: i64,
}

impl Summary {
    /// A digest that no tree has, if anything was changed at or after `time`.
    pub fn digest_since(&self, time: i64) -> Digest {
        if self.changed < time { self.digest } else { Digest::of_json(&(self.digest, self.changed)) }
    }
}

/// No patterns means everything. Hidden files and caches are left out, and so is `.git` unless named.
pub fn digest(
    root: &Folder,
    scope: &Scope,
    patterns: &Patterns,
    unreadable: Unreadable,
    contents: &mut Contents,
    each: &mut dyn FnMut(Listed<&Path>),
) -> Result<Summary, Refusal> {
    contents.start_pass(root);
    let mut walk = Walk {
        scope,
        patterns,
        unreadable,
        contents,
        each,
        hasher: Sha256::new(),
        listed: 0,
        changed: 0,
        budget: LARGE_BYTES,
    };
    walk.directory(root, Path::new(""), Position { covered: patterns.is_empty(), in_git: false, depth: 0 })?;
    Ok(Summary { digest: Digest(walk.hasher.finalize().into()), changed: walk.changed })
}

struct Walk<'a> {
    scope: &'a Scope,
    patterns: &'a Patterns,
    unreadable: Unreadable,
    contents: &'a mut Contents,
    each: &'a mut dyn FnMut(Listed<&Path>),
    hasher: Sha256,
    listed: u64,
    changed: i64,
    /// What is left of [`LARGE_BYTES`].
    budget: u64,
}

#[derive(Clone, Copy)]
struct Position {
    covered: bool,
    in_git: bool,
    depth: usize,
}

impl Walk<'_> {
    fn directory(&mut self, folder: &Folder, at: &Path, above: Position) -> Result<(), Refusal> {
        let mut directory = self.contents.open(folder).map_err(failed(at))?;
        let may_hide = self.scope.hide.may_match_beneath(at);
        let may_cache = self.scope.leads_to_cache(at);
        let listed = self.listed;
        let mut buffer = PathBuf::new();
        for entry in &mut directory.entries {
            let (name, is_dir) = (&*entry.name, entry.is_dir);
            buffer.clear();
            buffer.extend([at.as_os_str(), name]);
            let path = &*buffer;
            let in_git = above.in_git || is_git(name);
            let covered = match in_git {
                true => self.patterns.covers_naming(path, is_dir, GIT.as_ref()),
                false => above.covered || self.patterns.matches(path, is_dir),
            };
            let wanted = covered || (is_dir && self.may_match_beneath(path, in_git));
            if !wanted
                || (may_hide && self.scope.hide.matches(path, is_dir))
                || (may_cache && self.scope.is_cache(path))
            {
                continue;
            }
            if !is_dir {
                self.file(folder, entry, path)?;
                continue;
            }
            match folder.folder(name) {
                Ok(Some(_)) if above.depth == MAX_DEPTH => {
                    return Err(failed(path)(io::Error::other(format!(
                        "it is over {MAX_DEPTH} directories deep"
                    ))));
                }
                Ok(Some(inner)) => {
                    self.directory(&inner, path, Position { covered, in_git, depth: above.depth + 1 })?
                }
                Err(error) if !is_mount(&error) => self.unreadable(folder, name, path, error)?,
                _ => {}
            }
        }
        self.contents.keep(directory);
        if above.covered || (self.listed > listed && above.depth > 0) {
            self.note(&Status::of(folder).map_err(failed(at))?);
        }
        Ok(())
    }

    /// A ctime in the future is from before the clock was set back.
    fn note(&mut self, status: &Status) {
        if status.changed > self.changed && status.changed <= moment::now() {
            self.changed = status.changed;
        }
    }

    fn may_match_beneath(&self, path: &Path, in_git: bool) -> bool {
        let names_git = || self.patterns.texts().iter().any(|text| text.contains(GIT));
        self.patterns.may_match_beneath(path) && (!in_git || names_git())
    }

    fn file(&mut self, folder: &Folder, entry: &mut Entry, path: &Path) -> Result<(), Refusal> {
        let Some(status) = folder.status(&entry.name).map_err(failed(path))? else { return Ok(()) };
        let (kind, digest) = match kind_of(status.mode) {
            Some(Kind::File) if !self.affords(status.size) => (b'?', Ok(Some(stand_in(&status)))),
            Some(Kind::File) if status.mode & 0o100 != 0 => {
                (b'x', self.contents.digest(folder, entry, &status))
            }
            Some(Kind::File) => (b'f', self.contents.digest(folder, entry, &status)),
            Some(Kind::Link) => (
                b'l',
                folder.link(&entry.name).map(|target| Some(Digest::of(target?.as_os_str().as_bytes()))),
            ),
            _ => (b's', Ok(Some(Digest::of("")))),
        };
        match digest {
            Ok(Some(digest)) => self.add(path, kind, digest, &status),
            Ok(None) => {}
            Err(error) => self.unreadable(folder, &entry.name, path, error)?,
        }
        Ok(())
    }

    fn unreadable(
        &mut self,
        folder: &Folder,
        name: &OsStr,
        path: &Path,
        error: io::Error,
    ) -> Result<(), Refusal> {
        if self.unreadable == Unreadable::Refuse || error.kind() != io::ErrorKind::PermissionDenied {
            return Err(failed(path)(error));
        }
        if let Some(status) = folder.status(name).map_err(failed(path))? {
            self.add(path, b'?', stand_in(&status), &status);
        }
        Ok(())
    }

    fn affords(&mut self, size: u64) -> bool {
        size <= LARGE || self.budget.checked_sub(size).map(|left| self.budget = left).is_some()
    }

    fn add(&mut self, path: &Path, kind: u8, digest: Digest, status: &Status) {
        self.note(status);
        self.listed += 1;
        let file = Listed { path, changed: status.changed, kind, digest };
        file.add_to(&mut self.hasher);
        (self.each)(file);
    }
}

/// A ctime can stand for the content only once every later edit is sure to move it.
fn stand_in(status: &Status) -> Digest {
    moment::outlast(status.changed);
    Digest::of_json(&(status.inode, status.changed))
}
