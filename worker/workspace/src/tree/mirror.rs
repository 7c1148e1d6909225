//! Keeping a server's view in step with the files, which change beneath it while it stays mounted.
//!
//! An overlay does not follow its lower layer. So each path that has changed there is written into the view, and so is
//! each path at which the view has something that was not committed.

use super::Tree;
use super::index::{allowed_watches, can_watch};
use crate::changes::ChangeSet;
use crate::folder::{Folder, MAX_DEPTH, Status, path_of};
use crate::node::{Node, alike};
use crate::scope::{GIT, Scope};
use crate::shown::{Shown, show};
use crate::{failed, moment, name};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use writ_protocol::Refusal;

/// Beyond either of these, a new view is the cheaper way.
const MAX_PATHS: usize = 1000;
const MAX_BYTES: u64 = 64 << 20;

pub struct Mirror {
    /// The files as the view last caught up with them.
    files: BTreeMap<PathBuf, Status>,
    /// What the view has had since, where that could be committed.
    changed: BTreeMap<PathBuf, Option<Node>>,
    discarded: Vec<PathBuf>,
    /// Has an event once the files have changed, which spares most calls a walk. `None` if it cannot be had.
    inotify: Option<OwnedFd>,
}

/// One look at all the files. It leaves out what is hidden, the caches, and what the owner cannot reach.
struct Walk<'a> {
    scope: &'a Scope,
    mirror: Mirror,
    watches_left: usize,
}

impl Mirror {
    /// For a view that is about to be mounted.
    pub fn of(tree: &Tree) -> Result<Self, Refusal> {
        let is_watchable = can_watch(&tree.roots.root) && tree.roots.git.as_ref().is_none_or(can_watch);
        let inotify =
            inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok().filter(|_| is_watchable);
        let mirror =
            Self { files: BTreeMap::new(), changed: BTreeMap::new(), discarded: Vec::new(), inotify };
        // A job may have many servers, and the watches on its hidden and pinned files matter more.
        let mut walk = Walk { scope: &tree.scope, mirror, watches_left: allowed_watches() / 16 };
        walk.directory(&tree.roots.root, Path::new(""))?;
        if let Some(git) = &tree.roots.git {
            walk.mirror.files.remove(Path::new(GIT));
            walk.directory(git, Path::new(GIT))?;
        }
        Ok(walk.mirror)
    }

    /// Notes what a call has changed in the view, whether or not that will be committed.
    pub fn note(&mut self, set: &ChangeSet) {
        self.changed = set.entries.iter().map(|entry| (entry.path.clone(), entry.after.clone())).collect();
        self.discarded = set.discarded.iter().map(|discarded| name::parse(&discarded.path)).collect();
    }

    /// Gives the paths that the view must be shown, or `None` if they are too many. From here on it counts as having them.
    ///
    /// A write through a mapping, or through a hard link elsewhere, raises no event here. So even if there are no paths,
    /// the view's own copies must then be compared with the files.
    pub fn catch_up(&mut self, tree: &Tree) -> Result<Option<BTreeSet<PathBuf>>, Refusal> {
        let is_quiet = self.inotify.as_ref().is_some_and(|inotify| {
            poll(&mut [PollFd::new(inotify, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
        });
        if is_quiet && self.changed.is_empty() && self.discarded.is_empty() {
            return Ok(Some(BTreeSet::new()));
        }
        let Self { files: before, changed, discarded, .. } = std::mem::replace(self, Self::of(tree)?);
        let differs = |path: &&PathBuf| before.get(*path) != self.files.get(*path);
        let mut paths: BTreeSet<_> =
            before.keys().chain(self.files.keys()).filter(differs).cloned().collect();
        paths.extend(discarded.into_iter().chain(changed.keys().cloned()));
        // What the server itself wrote stays the very file that it may have open.
        for (path, in_view) in &changed {
            if alike(&tree.roots.node_at(path).map_err(failed(path))?, in_view) {
                paths.remove(path);
            }
        }
        let bytes: u64 = paths.iter().filter_map(|path| self.files.get(path)).map(|status| status.size).sum();
        Ok((paths.len() <= MAX_PATHS && bytes <= MAX_BYTES).then_some(paths))
    }

    /// Gives `send` each of the paths. One that is hidden, or in a cache, is sent as if nothing were there.
    pub fn show(
        &self,
        tree: &Tree,
        paths: &BTreeSet<PathBuf>,
        send: &mut dyn FnMut(&Shown, &mut dyn Read) -> io::Result<()>,
    ) -> Result<(), Refusal> {
        show(&tree.roots, paths, &|path| self.files.contains_key(path), send)
    }
}

impl Walk<'_> {
    fn directory(&mut self, folder: &Folder, at: &Path) -> Result<(), Refusal> {
        // Watched before it is read, so that nothing falls between.
        self.watch(folder);
        let may_hide = self.scope.hide.may_match_beneath(at);
        for entry in folder.names().map_err(failed(at))? {
            let (name, is_dir) = entry.map_err(failed(at))?;
            let path = at.join(&name);
            if (may_hide && self.scope.hide.matches(&path, is_dir)) || self.scope.is_cache(&path) {
                continue;
            }
            let Ok(Some(status)) = folder.status(&name) else { continue };
            if !is_dir {
                let changed = moment::version(0, status.changed);
                self.mirror.files.insert(path, Status { changed, ..status });
            } else if let Ok(Some(inner)) = folder.folder(&name)
                && at.iter().count() < MAX_DEPTH
            {
                self.directory(&inner, &path)?;
                // Its times follow its entries, which are listed themselves.
                self.mirror.files.insert(path, Status { mode: status.mode, ..Status::default() });
            }
        }
        Ok(())
    }

    fn watch(&mut self, folder: &Folder) {
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let changes = names | WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
        self.watches_left = self.watches_left.saturating_sub(1);
        let is_full = self.watches_left == 0;
        self.mirror
            .inotify
            .take_if(|inotify| is_full || inotify::add_watch(inotify, path_of(folder), changes).is_err());
    }
}
