//! Copies the workspace into trees of a draft, without its hidden files and caches.
//!
//! Larger contents go by `copy_file_range`, which shares them where the filesystem can. The candidate's files are not hard
//! links to the base's, because programs such as gzip refuse a file that has several names.

use super::differences::{copied_mode, if_readable};
use super::{PARTS, times, unusable};
use crate::folder::{Folder, MAX_DEPTH, Status};
use crate::git::Files;
use crate::node::kind_of;
use crate::roots::Roots;
use crate::scope::{GIT, Kind};
use crate::{Tree, failed};
use rustix::fs::{self, AtFlags, Mode, OFlags, Timespec, Timestamps};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use writ_protocol::{Code, Refusal, text};

const THREADS: usize = 4;
/// What a name is reckoned to take on the disk, besides its content.
const ENTRY_BYTES: u64 = 1024;
/// Up to this size, a file is read once and written from memory.
const SMALL_FILE: u64 = 4096;

/// A tree that was made before, and what to take from it.
#[derive(Clone, Copy)]
pub enum Earlier<'a> {
    None,
    /// That of the job's last draft, from which its caches were built.
    Candidate(&'a Roots),
    /// The base that this copy replaces, whose files it shares but for those at these paths.
    Base(&'a Roots, &'a BTreeSet<PathBuf>),
}

pub struct Copier<'a> {
    workspace: &'a Roots,
    scope: &'a crate::scope::Scope,
    earlier: Earlier<'a>,
    /// Files to be given this content in place of their own.
    replaced: &'a Files,
    limit: u64,
    bytes: AtomicU64,
}

/// One directory, in the workspace and in each tree.
struct Place {
    from: Folder,
    earlier: Option<Folder>,
    to: Vec<Folder>,
}

impl<'a> Copier<'a> {
    pub fn new(workspace: &'a Tree, earlier: Earlier<'a>, replaced: &'a Files) -> Self {
        let Tree { roots, scope, disk, .. } = workspace;
        Self { workspace: roots, scope, earlier, replaced, limit: *disk, bytes: AtomicU64::new(0) }
    }

    /// Makes each of `trees`. The caller must sync them.
    pub fn copy(&self, trees: &[PathBuf]) -> Result<(), Refusal> {
        let sources = [Some(&self.workspace.root), self.workspace.git.as_ref()];
        for ((source, part), top) in sources.into_iter().zip(PARTS).zip(["", GIT]) {
            let Some(source) = source else { continue };
            let make = |tree: &PathBuf| {
                std::fs::create_dir_all(tree.join(part))?;
                File::open(tree.join(part)).map(|opened| Folder(opened.into()))
            };
            let targets = trees.iter().map(make).collect::<io::Result<Vec<_>>>().map_err(unusable)?;
            self.copy_part(source, top.as_ref(), &targets)?;
        }
        Ok(())
    }

    /// `top` is the path in the workspace that `source` stands for.
    fn copy_part(&self, source: &Folder, top: &Path, targets: &[Folder]) -> Result<(), Refusal> {
        let mut directories = vec![(PathBuf::new(), Status::of(source).map_err(failed(top))?.mode)];
        self.make_directories(source, top, Path::new(""), targets, &mut directories)?;

        let next = AtomicUsize::new(0);
        let work = || {
            while let Some((inside, _)) = directories.get(next.fetch_add(1, Relaxed)) {
                self.fill_directory(source, top, inside, targets)?;
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            // Without further threads this one does it all.
            let helpers = (1..THREADS).map(|_| std::thread::Builder::new().spawn_scoped(scope, work));
            let helpers: Vec<_> = helpers.flatten().collect();
            let own = work();
            let joined = helpers.into_iter().map(|helper| helper.join());
            let joined = joined.map(|done| done.unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            joined.fold(own, Result::and)
        })?;

        for (inside, mode) in directories.iter().rev() {
            for target in targets {
                let (path, mode) = (Path::new(".").join(inside), Mode::from_raw_mode(copied_mode(*mode)));
                fs::chmodat(target, path, mode, AtFlags::empty()).map_err(|error| unusable(error.into()))?;
            }
        }
        Ok(())
    }

    fn make_directories(
        &self,
        folder: &Folder,
        top: &Path,
        inside: &Path,
        targets: &[Folder],
        made: &mut Vec<(PathBuf, u32)>,
    ) -> Result<(), Refusal> {
        for entry in folder.names().map_err(failed(inside))? {
            let (name, true) = entry.map_err(failed(inside))? else { continue };
            let (inner, path) = (inside.join(&name), top.join(inside).join(&name));
            let status = if_readable(folder.status(&name)).map_err(failed(&path))?;
            let Some(status) =
                status.filter(|status| status.is_dir() && !self.scope.is_left_out(&path, true))
            else {
                continue;
            };
            if inner.iter().count() > MAX_DEPTH {
                return Err(failed(&path)(io::Error::other(format!(
                    "it is over {MAX_DEPTH} directories deep"
                ))));
            }
            self.count(0)?;
            for target in targets {
                fs::mkdirat(target, &inner, Mode::RWXU).map_err(|error| unusable(error.into()))?;
            }
            made.push((inner.clone(), status.mode));
            if let Some(folder) = if_readable(folder.folder(&name)).map_err(failed(&path))? {
                self.make_directories(&folder, top, &inner, targets, made)?;
            }
        }
        Ok(())
    }

    fn fill_directory(
        &self,
        source: &Folder,
        top: &Path,
        inside: &Path,
        targets: &[Folder],
    ) -> Result<(), Refusal> {
        let at = top.join(inside);
        let Some(from) = if_readable(source.folder(inside)).map_err(failed(&at))? else { return Ok(()) };
        let earlier = match self.earlier {
            Earlier::None => None,
            Earlier::Candidate(tree) | Earlier::Base(tree, _) => tree.folder(&at).map_err(unusable)?,
        };
        let open = |target: &Folder| target.folder(inside)?.ok_or(io::ErrorKind::NotFound.into());
        let to = targets.iter().map(open).collect::<io::Result<_>>().map_err(unusable)?;
        let place = Place { from, earlier, to };
        for entry in place.from.names().map_err(failed(&at))? {
            let (name, false) = entry.map_err(failed(&at))? else { continue };
            let path = at.join(&name);
            let status = if_readable(place.from.status(&name)).map_err(failed(&path))?;
            let Some(status) = status.filter(|_| !self.scope.is_left_out(&path, false)) else { continue };
            self.count(status.size)?;
            let copied = match kind_of(status.mode) {
                Some(Kind::File) => self.copy_file(&place, &name, &path),
                Some(Kind::Link) => copy_link(&place, &name),
                _ => Ok(()),
            };
            copied.map_err(|error| unusable(writ_ipc::files::at(&path)(error)))?;
        }
        Ok(())
    }

    fn copy_file(&self, place: &Place, name: &OsStr, path: &Path) -> io::Result<()> {
        let replacement = self.replaced.get(path);
        if let (Earlier::Base(_, changed), Some(earlier), None) = (self.earlier, &place.earlier, replacement)
            && !changed.contains(path)
            && place.to.iter().all(|to| fs::linkat(earlier, name, to, name, AtFlags::empty()).is_ok())
        {
            return Ok(());
        }
        let Some((file, status)) = if_readable(place.from.file(name))? else { return Ok(()) };
        let modified = match self.earlier {
            Earlier::Candidate(_) if !super::in_git(path, false) => {
                times::after_earlier(&file, &status, place.earlier.as_ref(), name)?
            }
            _ => status.modified,
        };
        let Some((first, others)) = place.to.split_first() else { return Ok(()) };
        let mut small = Vec::new();
        let in_memory = match replacement {
            None if status.size <= SMALL_FILE => {
                small.reserve_exact(status.size as usize);
                copy_content(&file, status.size, &mut small)?;
                Some(&small)
            }
            replacement => replacement,
        };
        let fill = |from: &File, to: &mut File| match in_memory {
            Some(content) => to.write_all(content),
            None => copy_content(from, status.size, to),
        };
        let mut original = create(first, name)?;
        fill(&file, &mut original)?;
        stamp(&original, status.mode, modified)?;
        for other in others {
            // Git shares its objects by hard links itself.
            if path.starts_with(".git/objects") {
                fs::linkat(first, name, other, name, AtFlags::empty())?;
                continue;
            }
            // From the first copy, since the owner may be writing to the file.
            let mut copy = create(other, name)?;
            fill(&original, &mut copy)?;
            stamp(&copy, status.mode, modified)?;
        }
        Ok(())
    }

    fn count(&self, bytes: u64) -> Result<(), Refusal> {
        let bytes = bytes.min(self.limit) + ENTRY_BYTES;
        if self.bytes.fetch_add(bytes, Relaxed) + bytes <= self.limit {
            return Ok(());
        }
        let limit = text::size(self.limit);
        let message =
            format!("The workspace holds over {limit} (`limits.disk`), which is the most for a draft.");
        let next =
            "Ask the operator to put large directories in `cache` or `hide`, or to raise `limits.disk`.";
        Err(Refusal::new(Code::LimitReached, message, next))
    }
}

fn copy_link(place: &Place, name: &OsStr) -> io::Result<()> {
    let Some(target) = place.from.link(name)? else { return Ok(()) };
    place.to.iter().try_for_each(|to| Ok(fs::symlinkat(&target, to, name)?))
}

fn create(folder: &Folder, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

fn copy_content(mut from: &File, size: u64, to: &mut impl Write) -> io::Result<()> {
    from.rewind()?;
    io::copy(&mut from.take(size), to).map(drop)
}

fn stamp(file: &File, mode: u32, modified: i64) -> io::Result<()> {
    let second = crate::moment::SECOND;
    let time = Timespec { tv_sec: modified.div_euclid(second), tv_nsec: modified.rem_euclid(second) };
    fs::fchmod(file, Mode::from_raw_mode(copied_mode(mode)))?;
    Ok(fs::futimens(file, &Timestamps { last_access: time, last_modification: time })?)
}
