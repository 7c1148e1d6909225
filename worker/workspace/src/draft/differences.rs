//! Where two trees differ, in all that a copy keeps: names, types, permissions and contents.

use crate::changes::least_mode;
use crate::failed;
use crate::folder::{Folder, MAX_DEPTH, Status, is_mount};
use crate::node::{SET_ID, kind_of};
use crate::roots::Roots;
use crate::scope::{GIT, Kind};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use writ_protocol::Refusal;

/// Says of a path, and whether it is a directory, that neither it nor what is in it is to be compared.
pub type Skip<'a> = &'a dyn Fn(&Path, bool) -> bool;

/// Compares two of a draft's trees. Files with one size and one time from before `taken` are copies of each other.
pub fn of_copies(one: &Roots, other: &Roots, taken: i64, skip: Skip) -> Result<BTreeSet<PathBuf>, Refusal> {
    Comparison { skip, taken, is_workspace: false, found: BTreeSet::new() }.run(one, other)
}

/// Compares the workspace with a base that was `taken` from it.
pub fn of_workspace(
    workspace: &Roots,
    base: &Roots,
    taken: i64,
    skip: Skip,
) -> Result<BTreeSet<PathBuf>, Refusal> {
    Comparison { skip, taken, is_workspace: true, found: BTreeSet::new() }.run(workspace, base)
}

/// The mode of a copy.
pub fn copied_mode(mode: u32) -> u32 {
    mode & !SET_ID | kind_of(mode).map_or(0, least_mode)
}

/// A step could not see into a mount, or what the owner may not read, so a copy leaves both out.
pub fn if_readable<T>(opened: io::Result<Option<T>>) -> io::Result<Option<T>> {
    match opened {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied || is_mount(&error) => Ok(None),
        opened => opened,
    }
}

pub fn same_content(one: &File, other: &File, size: u64) -> io::Result<bool> {
    let [mut one, mut other] = [one, other].map(|file| BufReader::with_capacity(64 << 10, file.take(size)));
    loop {
        let (ours, theirs) = (one.fill_buf()?, other.fill_buf()?);
        let length = ours.len().min(theirs.len());
        if length == 0 || ours[..length] != theirs[..length] {
            return Ok(ours.is_empty() && theirs.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}

struct Comparison<'a> {
    skip: Skip<'a>,
    taken: i64,
    /// Whether the first tree is the workspace, whose owner can give a file any modification time.
    is_workspace: bool,
    found: BTreeSet<PathBuf>,
}

type Pair<'a> = [Option<&'a Folder>; 2];

impl Comparison<'_> {
    fn run(mut self, one: &Roots, other: &Roots) -> Result<BTreeSet<PathBuf>, Refusal> {
        self.directory([Some(&one.root), Some(&other.root)], Path::new(""), true)?;
        if one.git.is_some() && !(self.skip)(GIT.as_ref(), true) {
            self.directory([one.git.as_ref(), other.git.as_ref()], GIT.as_ref(), true)?;
        }
        Ok(self.found)
    }

    /// Without `trusts_times`, the directory may have been moved here, with files whose times say nothing of that.
    fn directory(&mut self, folders: Pair, at: &Path, trusts_times: bool) -> Result<(), Refusal> {
        if at.iter().count() > MAX_DEPTH {
            return Err(failed(at)(io::Error::other(format!("it is over {MAX_DEPTH} directories deep"))));
        }
        let mut names = BTreeSet::<OsString>::new();
        for folder in folders.into_iter().flatten() {
            for entry in folder.names().map_err(failed(at))? {
                names.insert(entry.map_err(failed(at))?.0);
            }
        }
        for name in names {
            self.entry(folders, &name, &at.join(&name), trusts_times)?;
        }
        Ok(())
    }

    fn entry(&mut self, folders: Pair, name: &OsStr, path: &Path, trusts_times: bool) -> Result<(), Refusal> {
        let look = |folder: Option<&Folder>| {
            let status =
                if_readable(folder.map_or(Ok(None), |folder| folder.status(name))).map_err(failed(path))?;
            Ok(status.filter(|status| kind_of(status.mode).is_some() && !(self.skip)(path, status.is_dir())))
        };
        let statuses: [Option<Status>; 2] = [look(folders[0])?, look(folders[1])?];
        if !self.is_same(folders, name, statuses, trusts_times).map_err(failed(path))? {
            self.found.insert(path.to_owned());
        }
        let open = |side: usize| match (folders[side], statuses[side]) {
            (Some(folder), Some(status)) if status.is_dir() => if_readable(folder.folder(name)),
            _ => Ok(None),
        };
        let (one, other) = (open(0).map_err(failed(path))?, open(1).map_err(failed(path))?);
        if one.is_none() && other.is_none() {
            return Ok(());
        }
        let may_have_moved =
            self.is_workspace && statuses[0].is_some_and(|status| status.changed >= self.taken);
        self.directory([one.as_ref(), other.as_ref()], path, trusts_times && !may_have_moved)
    }

    fn is_same(
        &self,
        folders: Pair,
        name: &OsStr,
        statuses: [Option<Status>; 2],
        trusts_times: bool,
    ) -> io::Result<bool> {
        let ([Some(ours), Some(theirs)], [Some(one), Some(other)]) = (folders, statuses) else {
            return match (folders[0], statuses) {
                (Some(folder), [Some(only), None])
                    if self.is_workspace && kind_of(only.mode) == Some(Kind::File) =>
                {
                    Ok(if_readable(folder.file(name))?.is_none())
                }
                _ => Ok(statuses == [None, None]),
            };
        };
        if copied_mode(one.mode) != copied_mode(other.mode) {
            return Ok(false);
        }
        let last_change = if self.is_workspace { one.changed } else { one.modified };
        match kind_of(one.mode) {
            Some(Kind::Link) => Ok(ours.link(name)? == theirs.link(name)?),
            Some(Kind::File) if one.size != other.size => Ok(false),
            Some(Kind::File) if (one.device, one.inode) == (other.device, other.inode) => Ok(true),
            Some(Kind::File)
                if trusts_times && one.modified == other.modified && last_change < self.taken =>
            {
                Ok(true)
            }
            Some(Kind::File) => match (if_readable(ours.file(name))?, theirs.file(name)?) {
                (Some((ours, _)), Some((theirs, _))) => same_content(&ours, &theirs, one.size),
                _ => Ok(false),
            },
            _ => Ok(true),
        }
    }
}
