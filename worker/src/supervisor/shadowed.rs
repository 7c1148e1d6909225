//! Comparing a cache's private copy with the real directory, or with another copy.
//!
//! A copy hides only the entries that it has. The step sees all the rest of the real directory as it is.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use writ_protocol::Timestamp;

/// A Python environment has its packages this far down, in `lib/python3.N/site-packages`.
const PACKAGE_DEPTH: usize = 4;

/// The inode numbers of the real entries that those at the top of a copy stand in for, by name.
pub type Originals = BTreeMap<String, u64>;

pub fn originals(copy: &Path, real: &Path) -> Originals {
    let original = |name: OsString| Some((name.to_str()?.to_owned(), inode(real, &name)?));
    names(copy).into_iter().filter_map(original).collect()
}

/// The entries at the top of `copy` whose originals have changed `since`, or are other files than `before`.
/// Times alone would miss an original that was removed, or that was moved into place with its whole directory.
pub fn outdated(
    copy: &Path,
    real: Option<&Path>,
    before: Option<&Originals>,
    since: Timestamp,
) -> Vec<OsString> {
    if real.is_none() && before.is_none() {
        return Vec::new();
    }
    let is_replaced = |name: &OsStr| {
        let now = real.and_then(|real| inode(real, name));
        name.to_str().is_some_and(|name| now != before.and_then(|before| before.get(name).copied()))
    };
    let is_changed = |name: &OsStr| {
        real.is_some_and(|real| hides_a_change(Some(&copy.join(name)), &real.join(name), since))
    };
    names(copy).into_iter().filter(|name| is_replaced(name) || is_changed(name)).collect()
}

fn inode(directory: &Path, name: &OsStr) -> Option<u64> {
    Some(directory.join(name).symlink_metadata().ok()?.ino())
}

/// Whether `real`, or something in it that `copy` stands in for, has changed. With no `copy`, all of it counts.
fn hides_a_change(copy: Option<&Path>, real: &Path, since: Timestamp) -> bool {
    let Ok(real_status) = real.symlink_metadata() else { return false };
    let has_changed = has_changed(&real_status, since);
    if !has_changed && !real_status.is_dir() {
        return false;
    }
    // The smaller of two directories is listed, since either may be huge.
    let (copy, listed) = match copy.map(|path| (path, path.symlink_metadata())) {
        Some((_, Err(_))) => return false,
        Some((copy, Ok(status))) if status.is_dir() => {
            (Some(copy), if status.len() < real_status.len() { copy } else { real })
        }
        // A step has removed or replaced the whole directory.
        _ => (None, real),
    };
    has_changed
        || names(listed).iter().any(|name| {
            let inner = copy.map(|copy| copy.join(name));
            hides_a_change(inner.as_deref(), &real.join(name), since)
        })
}

/// This goes by the change time, since installers set the modification time to the package's own.
fn has_changed(status: &Metadata, since: Timestamp) -> bool {
    // Some filesystems keep whole seconds only.
    let nanoseconds = if status.ctime_nsec() == 0 { 999_999_999 } else { status.ctime_nsec() };
    (status.ctime(), nanoseconds) >= (since.as_second(), since.subsec_nanosecond().into())
}

/// An entry at the top of `copy`, or a directory further down, that `other` lacks. That is how an installed package
/// looks. Files further down do not count, since two builds of the same source differ in those.
pub fn first_missing(copy: &Path, other: &Path) -> Option<PathBuf> {
    let mut pending: VecDeque<_> = names(copy).into_iter().map(PathBuf::from).collect();
    let is_directory = |path: &Path| path.symlink_metadata().is_ok_and(|status| status.is_dir());
    while let Some(path) = pending.pop_front() {
        if other.join(&path).symlink_metadata().is_err() {
            return Some(path);
        }
        let inside = copy.join(&path);
        if path.components().count() == PACKAGE_DEPTH
            || !is_directory(&inside)
            || !is_directory(&other.join(&path))
        {
            continue;
        }
        let names = names(&inside);
        // Cargo gives its directories other names in each build.
        if !names.iter().any(|name| name == ".cargo-lock") {
            let directories = names.into_iter().filter(|name| is_directory(&inside.join(name)));
            pending.extend(directories.map(|name| path.join(name)));
        }
    }
    None
}

fn names(directory: &Path) -> Vec<OsString> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
}
