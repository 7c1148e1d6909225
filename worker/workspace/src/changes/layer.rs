//! Reading an overlay's upper layer.

use crate::folder::{Folder, Status, path_of};
use crate::node::kind_of;
use crate::privileged::{Marks, provider};
use crate::scope::Kind;
use rustix::fs::{self, AtFlags, Mode, OFlags};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// What a commit always leaves the owner able to do, so that it can be checked and undone.
pub fn least_mode(kind: Kind) -> u32 {
    if kind == Kind::Directory { 0o500 } else { 0o400 }
}

/// What a step made unreadable must be made readable first. A shell's processes may put a link in its place meanwhile,
/// so the mode is set on what is held open.
pub fn make_readable(upper: &Folder, name: &OsStr, status: &Status) -> io::Result<()> {
    let Some(least) = kind_of(status.mode).map(least_mode).filter(|least| status.mode & least != *least)
    else {
        return Ok(());
    };
    let held = fs::openat(upper, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    if Status::of(&held)?.file_type() != status.file_type() {
        return Ok(());
    }
    Ok(fs::chmodat(fs::CWD, path_of(&held), Mode::from_raw_mode(status.mode | least), AtFlags::empty())?)
}

/// The real directory whose entries show through the upper directory `name`, given its parent's.
/// `base` is where the layer's root is in the workspace.
pub fn shows_through(
    upper: &Folder,
    base: &Path,
    parent: Option<&Path>,
    name: &OsStr,
) -> io::Result<Option<PathBuf>> {
    let marks = marks(upper)?;
    if marks.opaque.as_ref().is_some_and(|value| value == b"y") {
        return Ok(None);
    }
    follow_redirect(&marks, base, parent, name)
}

fn marks(file: impl AsFd) -> io::Result<Marks> {
    provider().marks(&[file.as_fd()])?.pop().ok_or_else(|| io::Error::other("its marks could not be read"))
}

/// The real file that holds the content of the upper file `name`, or `None` if that has its own.
/// `parent` is the real directory that shows through the one that it is in.
pub fn content_source(
    marks: &Marks,
    base: &Path,
    parent: Option<&Path>,
    name: &OsStr,
) -> io::Result<Option<PathBuf>> {
    // A redirect stays on a file after a write has given it content of its own.
    if !marks.metacopy {
        return Ok(None);
    }
    let source = follow_redirect(marks, base, parent, name)?;
    source.map(Some).ok_or_else(|| io::Error::other("the view does not say where its content is"))
}

/// The same for `file`, which is at `path` in `layer`, when no walk has led to it.
pub fn find_content(layer: &Folder, base: &Path, path: &Path, file: &File) -> io::Result<Option<PathBuf>> {
    let marks = marks(file)?;
    if !marks.metacopy {
        return Ok(None);
    }
    let (directory, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let (mut walked, mut parent) = (PathBuf::new(), Some(base.to_owned()));
    for part in directory {
        walked.push(part);
        let upper = layer.folder(&walked)?.ok_or(io::ErrorKind::NotFound)?;
        parent = shows_through(&upper, base, parent.as_deref(), part)?;
    }
    content_source(&marks, base, parent.as_deref(), name)
}

/// Where something with these marks is in the real workspace. A redirect says where it was before a rename or link.
fn follow_redirect(
    marks: &Marks,
    base: &Path,
    parent: Option<&Path>,
    name: &OsStr,
) -> io::Result<Option<PathBuf>> {
    let Some(redirect) = marks.redirect.as_ref().map(|bytes| Path::new(OsStr::from_bytes(bytes))) else {
        return Ok(parent.map(|parent| parent.join(name)));
    };
    if redirect.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other("its redirect is malformed"));
    }
    Ok(match redirect.strip_prefix("/") {
        Ok(from_root) => Some(base.join(from_root)),
        Err(_) => parent.map(|parent| parent.join(redirect)),
    })
}
