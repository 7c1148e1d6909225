//! For a view whose lower layer is another tree than the one that it is compared with.

use crate::folder::Status;
use crate::moment;
use crate::roots::Roots;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub struct Lower<'a> {
    pub roots: Rc<Roots>,
    /// Everywhere else it is the same as the tree that it is compared with.
    pub diverged: &'a Diverged,
}

/// A set of paths, with the directories above them.
#[derive(Default)]
pub struct Diverged(BTreeMap<PathBuf, BTreeSet<OsString>>);

impl Diverged {
    pub fn add(&mut self, path: &Path) {
        for (directory, name) in path.ancestors().filter_map(|path| path.parent().zip(path.file_name())) {
            if !self.0.entry(directory.to_owned()).or_default().insert(name.to_owned()) {
                break;
            }
        }
    }

    pub fn names_in(&self, directory: &Path) -> impl Iterator<Item = &OsString> + use<'_> {
        self.0.get(directory).into_iter().flatten()
    }

    pub fn has(&self, directory: &Path, name: &OsStr) -> bool {
        self.0.get(directory).is_some_and(|names| names.contains(name))
    }

    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().flat_map(|(directory, names)| names.iter().map(|name| directory.join(name)))
    }
}

/// What one comparison of a lasting layer met, so that the next neither reads nor reports the same again.
#[derive(Debug, Default)]
pub struct Seen(HashMap<PathBuf, Sight>);

#[derive(Clone, Copy, Debug)]
pub struct Sight {
    old: Option<Status>,
    new: Option<Status>,
    /// Whether the view had something else here the time before.
    pub is_news: bool,
    /// Whether the two were compared, with nothing to commit, and any later write is sure to show in a status.
    pub is_settled: bool,
    /// Whether the new version is so recent that a further write may leave its status as it is.
    is_recent: bool,
}

impl Seen {
    /// Notes both versions of a path, given what was seen `before`.
    pub fn note(&mut self, before: &Self, path: &Path, old: Option<Status>, new: Option<Status>) -> Sight {
        let earlier = before.0.get(path).filter(|earlier| earlier.new == new);
        let sight = Sight {
            old,
            new,
            is_news: earlier.is_none(),
            is_settled: earlier.is_some_and(|earlier| earlier.is_settled && earlier.old == old),
            is_recent: new.is_some_and(|status| moment::tick_end(status.changed) > moment::now()),
        };
        self.0.insert(path.to_owned(), sight);
        sight
    }

    pub fn settle(&mut self, path: &Path) {
        if let Some(sight) = self.0.get_mut(path) {
            sight.is_settled = !sight.is_recent;
        }
    }

    pub fn is_old_news(&self, path: &Path) -> bool {
        self.0.get(path).is_some_and(|sight| !sight.is_news)
    }

    pub fn news(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|(_, sight)| sight.is_news).map(|(path, _)| path.as_path())
    }
}
