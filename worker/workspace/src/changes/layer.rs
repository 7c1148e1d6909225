//! Reading an overlay's upper layer.

use crate::folder::{Folder, Status};
use crate::node::kind_of;
use crate::privileged::{Marks, provider};
use crate::scope::Kind;
use rustix::fs::{self, AtFlags, Mode};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

/// What a commit always leaves the owner able to do, so that it can be checked and undone.
pub fn least_mode(kind: Kind) -> u32 {
    if kind == Kind::Directory { 0o500 } else { 0o400 }
}

/// What a step made unreadable must be made readable first.
pub fn make_readable(upper: &Folder, name: &OsStr, status: &Status) -> io::Result<()> {
    match kind_of(status.mode).map(least_mode) {
        Some(least) if status.mode & least != least => {
            Ok(fs::chmodat(upper, name, Mode::from_raw_mode(status.mode | least), AtFlags::empty())?)
        }
        _ => Ok(()),
    }
}

/// The real directory whose entries show through the upper directory `name`, given its parent's.
/// `base` is where the layer's root is in the workspace.
pub fn shows_through(
    upper: &Folder,
    base: &Path,
    parent: Option<&Path>,
    name: &OsStr,
) -> io::Result<Option<PathBuf>> {
    let Marks { opaque, redirect, .. } = provider().marks(upper.as_fd())?;
    if opaque.is_some_and(|value| value == b"y") {
        return Ok(None);
    }
    let Some(redirect) = redirect.map(|bytes| PathBuf::from(OsString::from_vec(bytes))) else {
        return Ok(parent.map(|parent| parent.join(name)));
    };
    if redirect.components().any(|it| it == Component::ParentDir) {
        return Err(io::Error::other("its redirect is malformed"));
    }
    Ok(match redirect.strip_prefix("/") {
        Ok(from_root) => Some(base.join(from_root)),
        Err(_) => parent.map(|parent| parent.join(redirect)),
    })
}

/// Whether the file began as a copy of a real one.
pub fn was_copied_up(file: impl AsFd) -> io::Result<bool> {
    Ok(provider().marks(file.as_fd())?.origin.is_some())
}
