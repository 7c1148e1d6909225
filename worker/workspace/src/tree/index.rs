//! Knows what is hidden, and whether a pinned file may have changed, without walking for each step.
//!
//! An event only says where to look again. When events were lost, or watches cannot be had,
//! everything is looked at again.

use super::contents::{filesystem, is_on_disk};
use crate::failed;
use crate::folder::{Folder, MAX_DEPTH, is_mount, path_of};
use crate::scope::{GIT, Scope, is_git};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use writ_protocol::Refusal;

const TMPFS: u32 = 0x0102_1994;

pub struct Index {
    pub hidden: BTreeSet<PathBuf>,
    /// Set by whoever finds that the pins hold, and cleared here when that may no longer be so.
    pub pins_hold: bool,
    watches: Option<Watches>,
    /// The most watches to use. Other programs of the same user need them too.
    budget: usize,
}

struct Watches {
    inotify: OwnedFd,
    by_path: BTreeMap<PathBuf, i32>,
    /// Hard links give a pinned file several paths and one watch.
    paths: HashMap<i32, Vec<PathBuf>>,
}

impl Default for Index {
    fn default() -> Self {
        Self::with_budget(allowed_watches() / 2)
    }
}

/// For all the processes of one user.
pub fn allowed_watches() -> usize {
    let allowed = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
    allowed.trim().parse().unwrap_or(8192)
}

impl Index {
    pub fn with_budget(budget: usize) -> Self {
        Self { hidden: BTreeSet::new(), pins_hold: false, watches: None, budget }
    }

    pub fn refresh(&mut self, root: &Folder, scope: &Scope) -> Result<(), Refusal> {
        if scope.hide.is_empty() && scope.pin.is_empty() {
            return Ok(());
        }
        let refreshed = match self.watches.as_ref().and_then(|watches| watches.drain(&self.hidden)) {
            Some(paths) => self.look_again(root, scope, &paths),
            None => self.start_over(root, scope),
        };
        if refreshed.is_err() {
            self.watches = None;
        }
        refreshed
    }

    fn start_over(&mut self, root: &Folder, scope: &Scope) -> Result<(), Refusal> {
        let inotify = (can_watch(root) && self.budget > 0)
            .then(|| inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK));
        let watches = |inotify| Watches { inotify, by_path: BTreeMap::new(), paths: HashMap::new() };
        self.watches = inotify.and_then(Result::ok).map(watches);
        self.hidden.clear();
        self.pins_hold = false;
        self.directory(root, Path::new(""), scope)
    }

    fn look_again(&mut self, root: &Folder, scope: &Scope, paths: &BTreeSet<PathBuf>) -> Result<(), Refusal> {
        // All are forgotten first: a directory that moved has the same watch at its new path.
        for path in paths {
            let gone: Vec<_> = self
                .hidden
                .range(path.clone()..)
                .take_while(|hidden| hidden.starts_with(path))
                .cloned()
                .collect();
            gone.iter().for_each(|hidden| drop(self.hidden.take(hidden)));
            // What came and went again may have been there while a step ran.
            self.pins_hold &= !is_pinned(scope, path, true);
            if self
                .watches
                .as_mut()
                .is_some_and(|watches| watches.forget(path, |watched| is_pinned(scope, watched, false)))
            {
                self.pins_hold = false;
            }
        }
        let mut done: Option<&Path> = None;
        for path in paths {
            if done.is_some_and(|done| path.starts_with(done)) {
                continue;
            }
            done = Some(path);
            let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { continue };
            let Some(folder) = root.folder(parent).map_err(failed(parent))? else { continue };
            if let Some(status) = folder.status(name).map_err(failed(path))? {
                self.entry(&folder, name, path, status.is_dir(), scope)?;
            }
        }
        Ok(())
    }

    fn directory(&mut self, folder: &Folder, at: &Path, scope: &Scope) -> Result<(), Refusal> {
        // Watched before it is read, so that nothing falls between.
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ATTRIB;
        self.watch(path_of(folder).as_ref(), at, names);
        for name in folder.names().map_err(failed(at))? {
            let (name, is_dir) = name.map_err(failed(at))?;
            self.entry(folder, &name, &at.join(&name), is_dir, scope)?;
        }
        Ok(())
    }

    fn entry(
        &mut self,
        folder: &Folder,
        name: &OsStr,
        path: &Path,
        is_dir: bool,
        scope: &Scope,
    ) -> Result<(), Refusal> {
        if scope.hide.matches(path, is_dir) {
            self.hidden.insert(path.to_owned());
            return Ok(());
        }
        let pinned = is_pinned(scope, path, is_dir);
        if !is_dir {
            if pinned {
                // On the file itself, to see writes through a hard link from anywhere.
                let writes = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
                self.watch(&Path::new(&path_of(folder)).join(name), path, writes | WatchFlags::DONT_FOLLOW);
                self.pins_hold = false;
            }
            return Ok(());
        }
        let may_hide = scope.hide.may_match_beneath(path);
        if !(may_hide || pinned || (scope.pin.may_match_beneath(path) && !scope.is_cache(path))) {
            return Ok(());
        }
        match folder.folder(name) {
            Ok(Some(inner)) if path.iter().count() <= MAX_DEPTH => {
                return self.directory(&inner, path, scope);
            }
            Ok(None) => return Ok(()),
            Err(error) if is_mount(&error) => return Ok(()),
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return Err(failed(path)(error)),
            _ => {}
        }
        // What cannot be searched might hold a secret, so it is hidden whole.
        self.hidden.extend(may_hide.then(|| path.to_owned()));
        self.pins_hold = false;
        Ok(())
    }

    fn watch(&mut self, through: &Path, path: &Path, flags: WatchFlags) {
        let Some(watches) = &mut self.watches else { return };
        match inotify::add_watch(&watches.inotify, through, flags | WatchFlags::MASK_ADD) {
            Ok(watch) if watches.paths.len() < self.budget => {
                watches.by_path.insert(path.to_owned(), watch);
                watches.paths.entry(watch).or_default().push(path.to_owned());
            }
            // Its directory has an event waiting.
            Err(Errno::NOENT) if !path.as_os_str().is_empty() => {}
            _ => (self.watches, self.budget) = (None, 0),
        }
    }
}

/// A network filesystem, or an overlay, can change without an event.
pub fn can_watch(root: &Folder) -> bool {
    filesystem(root).is_some_and(|kind| is_on_disk(kind) || kind == TMPFS)
}

fn is_pinned(scope: &Scope, path: &Path, is_dir: bool) -> bool {
    let covered = scope.pin.covers(path, is_dir) && !scope.is_cache(path);
    covered && (!path.iter().any(is_git) || scope.pin.covers_naming(path, is_dir, GIT.as_ref()))
}

impl Watches {
    /// The paths at which something happened, or `None` if that is not known.
    fn drain(&self, hidden: &BTreeSet<PathBuf>) -> Option<BTreeSet<PathBuf>> {
        let mut buffer = [MaybeUninit::uninit(); 8 << 10];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut paths = BTreeSet::new();
        // A writer that never pauses must not hold the supervisor here.
        for _ in 0..100_000 {
            let event = match events.next() {
                Err(Errno::AGAIN) => return Some(paths),
                event => event.ok()?,
            };
            if event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) {
                return None;
            }
            for watched in self.paths.get(&event.wd()).into_iter().flatten() {
                let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
                let path = name.map_or_else(|| watched.clone(), |name| watched.join(name));
                // A directory's mode matters only if it was hidden for being unreadable.
                if !event.events().contains(ReadFlags::ATTRIB | ReadFlags::ISDIR) || hidden.contains(&path) {
                    paths.insert(path);
                }
            }
        }
        None
    }

    /// Drops the watches at and beneath `path`, and says whether any of them was `notable`.
    fn forget(&mut self, path: &Path, notable: impl Fn(&Path) -> bool) -> bool {
        let beneath =
            self.by_path.range(path.to_owned()..).take_while(|(watched, _)| watched.starts_with(path));
        let gone: Vec<_> = beneath.map(|(path, watch)| (path.clone(), *watch)).collect();
        for (path, watch) in &gone {
            self.by_path.remove(path);
            let paths = self.paths.entry(*watch).or_default();
            paths.retain(|other| other != path);
            if paths.is_empty() {
                self.paths.remove(watch);
                // The kernel has already dropped the watch of a deleted file.
                let _ = inotify::remove_watch(&self.inotify, *watch);
            }
        }
        gone.iter().any(|(path, _)| notable(path))
    }
}
