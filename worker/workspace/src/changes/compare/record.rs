//! Records what the walk meets: as an entry to commit, a discard or a conflict.

use super::{Item, Level, Walk};
use crate::changes::{Entry, layer};
use crate::folder::{Folder, Status, path_of};
use crate::node::{Node, Opened, SET_ID, kind_of};
use crate::scope::{Denial, Kind};
use crate::{failed, moment};
use rustix::fs::{Access, AtFlags, CWD, accessat};
use std::os::fd::AsFd;
use std::path::Path;
use writ_protocol::{Code, Digest, Refusal, text};

/// The most files and directories in one commit. All of them are held in memory.
const MAX_ENTRIES: usize = 250_000;
/// The most that their paths may take together.
const MAX_NAME_BYTES: usize = 32 << 20;
/// The most for the paths in a shell's layer, whether or not they will land. These are held in memory too.
const MAX_SEEN_BYTES: usize = 64 << 20;

impl Walk<'_> {
    /// Deals with a directory that was made, removed or kept, once its contents are judged.
    pub(super) fn directory_itself(
        &mut self,
        path: &Path,
        old: Option<Item<'_>>,
        new: Option<Item<'_>>,
        mut verdict: Result<(), Denial>,
        quiet: bool,
    ) -> Result<bool, Refusal> {
        let needed = self.found.holds_entries(path);
        let mode = |item: Item<'_>| item.status.mode & !SET_ID | layer::least_mode(Kind::Directory);
        let kept = old.zip(new);
        let same = kept.is_some_and(|(old, new)| mode(old) == mode(new));
        if kept.is_some_and(|(old, _)| !self.is_owners(&old.status)) {
            verdict = verdict.and(Err(Denial::NotOwners));
        }
        // A directory whose ctime moved alone was put there by a rename, or had its mode changed.
        let swapped = |status: &Status| self.is_new(status.changed) && !self.is_new(status.modified);
        if old.is_some_and(|old| swapped(&old.status) && (needed || (!same && verdict.is_ok()))) {
            self.found.conflicts.insert(path.to_owned());
        }
        let mount_point = old.is_none() && self.scope.leads_to_cache(path);
        let commit = if old.is_none() && needed { true } else { verdict.is_ok() && !same && !mount_point };
        if let (Err(why), false) = (verdict, same || quiet || mount_point || (needed && kept.is_none())) {
            self.found.discard_untracked(path, why);
        }
        // The commit must know the mode of a read-only directory that it has to open up for a moment.
        let locked =
            needed && old.is_some_and(|old| self.is_owners(&old.status) && old.status.mode & 0o700 != 0o700);
        if !commit && !locked {
            return Ok(old.is_none());
        }
        let before = self.node(path, old)?.map(|version| version.0);
        let after = match new.filter(|_| commit) {
            Some(new) => Some(match before.clone() {
                Some(old) => Node { mode: mode(new) | old.mode & SET_ID, ..old },
                None => Node { mode: mode(new), size: 0, digest: Digest::of(""), kept: None },
            }),
            None => before.clone().filter(|_| !commit),
        };
        self.found.implied.extend((old.is_none() && verdict.is_err()).then(|| path.to_owned()));
        self.add(Entry { path: path.to_owned(), before, after })?;
        Ok(commit)
    }

    /// Takes in a change, to or from a file or link, that the job allows.
    pub(super) fn accept(
        &mut self,
        level: &Level<'_>,
        path: &Path,
        old: Option<Item<'_>>,
        new: Option<Item<'_>>,
    ) -> Result<bool, Refusal> {
        let size = |item: Option<Item<'_>>| item.map_or(0, |item| item.status.size);
        let (old_bytes, new_bytes) =
            (self.old_bytes.saturating_add(size(old)), self.new_bytes.saturating_add(size(new)));
        if old_bytes.max(new_bytes) > self.rules.disk {
            let limit = format!("{} of old or of new content (`limits.disk`)", text::size(self.rules.disk));
            return Err(too_much(&limit));
        }
        let (before, after) = (self.node(path, old)?, self.new_version(level, path, new)?);
        let raced = before.is_some() != old.is_some() || after.is_some() != new.is_some();
        let copied_up = old.is_none() && after.as_ref().is_some_and(|version| version.was_copied_up);
        let (mut after, content_source) = match after {
            Some(version) => (Some(version.node), version.source),
            None => (None, None),
        };
        let parent = level.real.filter(|_| copied_up).map(Status::of).transpose().map_err(failed(path))?;
        let moved = new.filter(|item| !item.in_upper);
        let witnesses =
            before.iter().map(|version| version.1.status).chain(moved.map(|item| item.status)).chain(parent);
        let is_refreshed =
            before.as_ref().is_some_and(|(old, _)| self.rules.git.refreshed.get(path) == Some(&old.digest));
        let source_changed = content_source.as_ref().is_some_and(|(_, status)| self.is_new(status.changed));
        let disturbed = raced
            || source_changed
            || (!is_refreshed && witnesses.into_iter().any(|status| self.is_new(status.changed)));

        if let Some(after) = &mut after {
            let kind = kind_of(after.mode).unwrap_or(Kind::File);
            if before.as_ref().is_some_and(|(old, _)| old.digest == after.digest && old.mode == after.mode) {
                self.found.touch(path);
                return Ok(false);
            }
            if kind == Kind::File && after.mode & SET_ID != 0 {
                self.found.discard_untracked(path, Denial::SetId);
            }
            after.mode = after.mode & !SET_ID | layer::least_mode(kind);
            after.kept = match &before {
                Some((old, _)) if old.same(after) => return Ok(false),
                Some((old, opened)) if kind == Kind::File && kind_of(old.mode) == Some(kind) => {
                    let writable =
                        opened.file.as_ref().is_some_and(|file| self.owner_may(file, Access::WRITE_OK));
                    if !(self.is_owners(&opened.status) || (writable && after.mode == old.mode & !SET_ID)) {
                        self.found.touch(path);
                        self.found.discard(path, Denial::NotOwners);
                        return Ok(false);
                    }
                    old.kept.clone()
                }
                _ => after
                    .kept
                    .take()
                    .filter(|_| !self.is_landing && moved.is_some_and(|item| self.is_owners(&item.status))),
            };
        }
        if disturbed {
            self.found.conflicts.insert(path.to_owned());
        }
        if let Some(new) = new.filter(|item| kind_of(item.status.mode) == Some(Kind::Link)) {
            let target = new.folder.link(new.name).map_err(failed(path))?.unwrap_or_default();
            // A shell's process may have put another link there since this one was digested.
            if after
                .as_ref()
                .is_some_and(|after| after.digest != Digest::of(target.as_os_str().as_encoded_bytes()))
            {
                self.found.conflicts.insert(path.to_owned());
            }
            self.found.links.insert(path.to_owned(), target);
        }
        if let Some((moved, source)) = moved.zip(level.source) {
            self.found.moved.insert(path.to_owned(), source.join(moved.name));
        }
        if let Some((source, _)) = content_source {
            self.found.moved.insert(path.to_owned(), source);
        }
        (self.old_bytes, self.new_bytes) = (old_bytes, new_bytes);
        self.add(Entry { path: path.to_owned(), before: before.map(|version| version.0), after })?;
        Ok(true)
    }

    /// Reports a change that the job does not allow, unless the file was only opened or touched.
    pub(super) fn reject(
        &mut self,
        level: &Level<'_>,
        path: &Path,
        old: Option<Item<'_>>,
        new: Option<Item<'_>>,
        why: Denial,
    ) -> Result<bool, Refusal> {
        if old.is_some_and(|old| !old.status.is_dir()) {
            self.found.touch(path);
        }
        // Git records a file's type and whether its owner may run it.
        let for_git = |item: Item<'_>| (item.status.file_type(), item.status.mode & 0o100, item.status.size);
        let old_digest = || Some(self.node(path, old).ok()??.0.digest);
        let new_digest = || Some(self.new_version(level, path, new).ok()??.node.digest);
        let alike =
            old.map(for_git) == new.map(for_git) && old_digest().is_some_and(|old| new_digest() == Some(old));
        if !alike {
            self.found.discard(path, why);
        } else if old.map(|item| item.status.mode) != new.map(|item| item.status.mode) {
            self.found.discard_untracked(path, why);
        }
        Ok(old.is_none())
    }

    pub(super) fn node(
        &self,
        path: &Path,
        item: Option<Item<'_>>,
    ) -> Result<Option<(Node, Opened)>, Refusal> {
        let opened = match item {
            Some(item) => Opened::at(item.folder, item.name),
            None => Ok(None),
        };
        opened
            .and_then(|found| found.map(|opened| Ok((opened.node()?, opened))).transpose())
            .map_err(failed(path))
    }

    fn add(&mut self, entry: Entry) -> Result<(), Refusal> {
        self.name_bytes += entry.path.as_os_str().len();
        self.found.entries.insert(entry.path, (entry.before, entry.after));
        if self.found.entries.len() > MAX_ENTRIES {
            return Err(too_much(&format!("{MAX_ENTRIES} files and directories")));
        }
        if self.name_bytes > MAX_NAME_BYTES {
            return Err(too_much(&format!("{} of file names", text::size(MAX_NAME_BYTES as u64))));
        }
        Ok(())
    }

    pub(super) fn count_seen(&mut self, path: &Path) -> Result<(), Refusal> {
        self.seen_bytes += path.as_os_str().len();
        if self.seen_bytes > MAX_SEEN_BYTES {
            return Err(too_much(&format!("{} of file names", text::size(MAX_SEEN_BYTES as u64))));
        }
        Ok(())
    }

    /// Whether a time falls in the step. One in the future is from before the clock was set back.
    fn is_new(&self, time: i64) -> bool {
        time >= self.rules.began.at && time <= moment::now()
    }

    fn is_owners(&self, status: &Status) -> bool {
        self.roots.owner.controls(status.uid)
    }

    /// Even root may be unable to write in another user's directory, since a helper has no capability.
    pub(super) fn may_fill(&self, folder: &Folder) -> bool {
        Status::of(folder).is_ok_and(|status| status.uid == self.roots.owner.uid)
            || self.owner_may(folder, Access::WRITE_OK | Access::EXEC_OK)
    }

    /// Asks about the open file, as its name may be another's by now.
    fn owner_may(&self, file: impl AsFd, access: Access) -> bool {
        accessat(CWD, path_of(&file), access, AtFlags::EACCESS).is_ok()
    }
}

fn too_much(limit: &str) -> Refusal {
    let message = format!(
        "The step changed more than {limit}, which is the most for one commit, so nothing was applied."
    );
    let next = "Change less in one step. Build output belongs in `cache`, or outside `write`.";
    Refusal::new(Code::LimitReached, message, next)
}
