//! Walks the view beside the real workspace, wherever the two can differ, and judges file by file.
//!
//! Only what will be committed is kept in memory, and there is a limit to that.

use super::{Entry, Found, Rules, layer};
use crate::files::folder::{Folder, MAX_DEPTH, Status, is_mount, path_of};
use crate::files::node::{Node, Opened, SET_ID, kind_of};
use crate::files::roots::Roots;
use crate::files::scope::{Denial, GIT, Kind, Scope};
use crate::files::{failed, moment, name};
use rustix::fs::{Access, AtFlags, CWD, accessat};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use writ_protocol::receipt::MAX_CHANGES;
use writ_protocol::{Code, Digest, Refusal, text};

const MAX_PATH: usize = 4000;
/// The names of one commit must fit in a message.
const MAX_NAME_BYTES: usize = 2 << 20;

pub(super) fn layers(
    roots: &Roots,
    scope: &Scope,
    rules: Rules<'_>,
    layers: &[(Option<&Folder>, &str)],
    found: &mut Found,
) -> Result<(), Refusal> {
    let mut walk = Walk { roots, scope, rules, found, base: Path::new(""), bytes: 0, name_bytes: 0 };
    for (upper, base) in layers {
        walk.base = Path::new(base);
        let Some(upper) = upper else { continue };
        if upper.names().map_err(failed(walk.base))?.next().is_some() {
            let real = roots.folder(walk.base).map_err(failed(walk.base))?;
            let blocked = real.as_ref().is_none_or(|it| !walk.may_fill(it)).then_some(Denial::NotOwners);
            let source = Some(walk.base);
            walk.directory(&Level {
                path: walk.base,
                upper: Some(upper),
                source,
                real: real.as_ref(),
                blocked,
            })?;
        }
    }
    Ok(())
}

struct Walk<'a> {
    roots: &'a Roots,
    scope: &'a Scope,
    rules: Rules<'a>,
    found: &'a mut Found,
    /// Where this layer's root is in the workspace.
    base: &'a Path,
    bytes: u64,
    name_bytes: usize,
}

/// One directory. In the view it is `upper` laid over the real directory `source`.
struct Level<'a> {
    path: &'a Path,
    upper: Option<&'a Folder>,
    /// Another path than its own if it was renamed, and none if it is new or gone.
    source: Option<&'a Path>,
    real: Option<&'a Folder>,
    /// Why nothing directly in it can change.
    blocked: Option<Denial>,
}

/// Something that has a name in a directory.
#[derive(Clone, Copy)]
struct Item<'a> {
    folder: &'a Folder,
    name: &'a OsStr,
    status: Status,
    /// False for what is in the real workspace.
    in_upper: bool,
}

impl Walk<'_> {
    /// Says whether all that the real directory holds is to be removed.
    fn directory(&mut self, level: &Level<'_>) -> Result<bool, Refusal> {
        let fail = failed(level.path);
        let in_place = level.source == Some(level.path);
        let source = match level.source.filter(|_| !in_place) {
            Some(from) => self.roots.folder(from).map_err(failed(from))?.map(|folder| (from, folder)),
            None => None,
        };
        let in_upper = |name: &OsStr| level.upper.map_or(Ok(None), |it| it.status(name)).map_err(&fail);
        let in_source = |name: &OsStr| match &source {
            Some((from, folder)) => folder.status(name).map_err(&fail).map(|status| {
                let visible = status.filter(|it| !self.scope.hide.covers(&from.join(name), it.is_dir()));
                visible.map(|status| (folder, status))
            }),
            None => Ok(None),
        };
        let mut emptied = !in_place;
        for name in names(level.upper).map_err(&fail)? {
            let name = name.map_err(&fail)?;
            let new = level.upper.zip(in_upper(&name)?).filter(|(_, status)| !status.is_whiteout);
            let new = new.map(|(folder, status)| Item { folder, name: &name, status, in_upper: true });
            emptied &= self.entry(level, &name, new)?;
        }
        for name in names(source.as_ref().map(|it| &it.1)).map_err(&fail)? {
            let name = name.map_err(&fail)?;
            if let (None, Some((folder, status))) = (in_upper(&name)?, in_source(&name)?) {
                emptied &=
                    self.entry(level, &name, Some(Item { folder, name: &name, status, in_upper: false }))?;
            }
        }
        for name in names(level.real.filter(|_| !in_place)).map_err(&fail)? {
            let name = name.map_err(&fail)?;
            if in_upper(&name)?.is_none() && in_source(&name)?.is_none() {
                emptied &= self.entry(level, &name, None)?;
            }
        }
        Ok(emptied)
    }

    /// Compares what the view has under one name with what is really there.
    /// Says whether the real thing, if there is one, is to be removed or replaced.
    fn entry(&mut self, level: &Level<'_>, name: &OsStr, new: Option<Item<'_>>) -> Result<bool, Refusal> {
        let path = level.path.join(name);
        let old = level.real.map_or(Ok(None), |it| it.status(name)).map_err(failed(&path))?;
        let old = level.real.zip(old).map(|(folder, status)| Item { folder, name, status, in_upper: false });
        let is_dir = |item: &Option<Item<'_>>| item.is_some_and(|it| it.status.is_dir());
        let either_is_dir = is_dir(&old) || is_dir(&new);
        if (old.is_none() && new.is_none()) || self.scope.is_cache(&path) {
            return Ok(old.is_none());
        }
        let unjudged = if self.scope.hide.covers(&path, either_is_dir) {
            Some(Denial::Hidden)
        } else if path.as_os_str().len() > MAX_PATH || (either_is_dir && path.iter().count() > MAX_DEPTH) {
            Some(Denial::TooDeep)
        } else {
            (self.roots.git.is_some() && path == Path::new(GIT)).then_some(Denial::GitControl)
        };
        if let Some(why) = unjudged {
            // A hidden file that the view lacks was not deleted.
            if new.is_some() || why != Denial::Hidden {
                self.found.discard(&path, why);
            } else if level.source != Some(level.path) && self.allows(level.path, Kind::Directory).is_ok() {
                return Err(holds_hidden(level.path));
            }
            return Ok(old.is_none());
        }
        if let Some(item) = new.filter(|it| it.in_upper) {
            layer::make_readable(item.folder, name, &item.status).map_err(failed(&path))?;
        }
        let (mut emptied, mut verdict) = (true, self.judge(level, &path, old, new));
        if either_is_dir {
            let reported = self.found.discarded_total;
            match self.descend(level, &path, old, new, verdict)? {
                Some(all_gone) => emptied = all_gone,
                None => verdict = verdict.and(Err(Denial::NotOwners)),
            }
            if !is_dir(&new) && !emptied {
                verdict = verdict.and(Err(Denial::InTheWay));
            }
            if old.iter().chain(&new).all(|it| it.status.is_dir()) {
                let quiet = self.found.discarded_total > reported
                    || (new.is_none() && !emptied && verdict == Err(Denial::InTheWay));
                return self.directory_itself(&path, old, new, verdict, quiet);
            }
        }
        match verdict {
            Ok(()) => self.accept(level, &path, old, new),
            Err(why) => self.reject(&path, old, new, why),
        }
    }

    fn allows(&self, path: &Path, kind: Kind) -> Result<(), Denial> {
        self.scope.allows(self.rules.write, path, kind)
    }

    /// Whether the real thing may go and the new one come, as far as names and types can tell.
    fn judge(
        &self,
        level: &Level<'_>,
        path: &Path,
        old: Option<Item<'_>>,
        new: Option<Item<'_>>,
    ) -> Result<(), Denial> {
        for item in old.iter().chain(&new) {
            self.allows(path, kind_of(item.status.mode).ok_or(Denial::Special)?)?;
        }
        if let Some(why) = level.blocked {
            return Err(why);
        }
        let owner = &self.roots.owner;
        for item in
            old.iter().chain(&new).filter(|it| !it.in_upper && kind_of(it.status.mode) == Some(Kind::File))
        {
            let readable = owner.act(|| item.folder.file(item.name));
            if readable
                .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied || is_mount(&error))
            {
                return Err(Denial::NotOwners);
            }
        }
        Ok(())
    }

    /// Compares the contents of a directory on either side. `None` if the owner cannot read it.
    fn descend(
        &mut self,
        above: &Level<'_>,
        path: &Path,
        old: Option<Item<'_>>,
        new: Option<Item<'_>>,
        verdict: Result<(), Denial>,
    ) -> Result<Option<bool>, Refusal> {
        let open = |item: Option<Item<'_>>| match item.filter(|it| it.status.is_dir()) {
            Some(it) if it.in_upper => it.folder.folder(it.name),
            Some(it) => self.roots.owner.act(|| it.folder.folder(it.name)),
            None => Ok(None),
        };
        let (real, view) = match open(old).and_then(|real| Ok((real, open(new)?))) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied || is_mount(&error) => {
                return Ok(None);
            }
            opened => opened.map_err(failed(path))?,
        };
        let (upper, source) = match view.zip(new) {
            Some((upper, item)) if item.in_upper => {
                let source = layer::shows_through(&upper, self.base, above.source, item.name);
                (Some(upper), source.map_err(failed(path))?)
            }
            Some((_, item)) => (None, above.source.map(|it| it.join(item.name))),
            None => (None, None),
        };
        let blocked = match (&real, old) {
            (Some(real), _) => (!self.may_fill(real)).then_some(Denial::NotOwners),
            (None, Some(_)) => verdict.err().map(|_| Denial::InTheWay),
            (None, None) => above.blocked,
        };
        let level =
            Level { path, upper: upper.as_ref(), source: source.as_deref(), real: real.as_ref(), blocked };
        self.directory(&level).map(Some)
    }

    /// Deals with a directory that was made, removed or kept, once its contents are judged.
    fn directory_itself(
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
        let swapped = |it: &Status| self.is_new(it.changed) && !self.is_new(it.modified);
        if old.is_some_and(|it| swapped(&it.status) && (needed || (!same && verdict.is_ok()))) {
            self.found.conflicts.insert(path.to_owned());
        }
        let mount_point = old.is_none() && self.scope.leads_to_cache(path);
        let commit = if old.is_none() && needed { true } else { verdict.is_ok() && !same && !mount_point };
        if let (Err(why), false) = (verdict, same || quiet || mount_point || (needed && kept.is_none())) {
            self.found.discard(path, why);
        }
        // The commit must know the mode of a read-only directory that it has to open up for a moment.
        let locked =
            needed && old.is_some_and(|it| self.is_owners(&it.status) && it.status.mode & 0o700 != 0o700);
        if !commit && !locked {
            return Ok(old.is_none());
        }
        let before = self.node(path, old)?.map(|it| it.0);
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
    fn accept(
        &mut self,
        level: &Level<'_>,
        path: &Path,
        old: Option<Item<'_>>,
        new: Option<Item<'_>>,
    ) -> Result<bool, Refusal> {
        let size: u64 = old.iter().chain(&new).fold(0, |sum, it| sum.saturating_add(it.status.size));
        if self.bytes.saturating_add(size) > self.rules.disk {
            let limit = format!("{} of old and new content (`limits.disk`)", text::size(self.rules.disk));
            return Err(too_much(&limit));
        }
        let (before, after) = (self.node(path, old)?, self.node(path, new)?);
        let raced = before.is_some() != old.is_some() || after.is_some() != new.is_some();
        let copied_up = match (&after, new) {
            (Some((_, Opened { file: Some(file), .. })), Some(new)) if old.is_none() && new.in_upper => {
                layer::was_copied_up(file).map_err(failed(path))?
            }
            _ => false,
        };
        let parent = level.real.filter(|_| copied_up).map(Status::of).transpose().map_err(failed(path))?;
        let moved = new.filter(|it| !it.in_upper);
        let witnesses = before.iter().map(|it| it.1.status).chain(moved.map(|it| it.status)).chain(parent);
        let disturbed = raced || witnesses.into_iter().any(|it| self.is_new(it.changed));

        let mut after = after.map(|it| it.0);
        if let Some(after) = &mut after {
            let kind = kind_of(after.mode).unwrap_or(Kind::File);
            if before.as_ref().is_some_and(|(old, _)| old.digest == after.digest && old.mode == after.mode) {
                self.found.touch(path);
                return Ok(false);
            }
            if kind == Kind::File && after.mode & SET_ID != 0 {
                self.found.discard(path, Denial::SetId);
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
                _ => after.kept.take().filter(|_| moved.is_some_and(|it| self.is_owners(&it.status))),
            };
        }
        if disturbed {
            self.found.conflicts.insert(path.to_owned());
        }
        if let Some(new) = new.filter(|it| kind_of(it.status.mode) == Some(Kind::Link)) {
            let target = new.folder.link(new.name).map_err(failed(path))?.unwrap_or_default();
            self.found.links.insert(path.to_owned(), target);
        }
        if let Some((moved, source)) = moved.zip(level.source) {
            self.found.moved.insert(path.to_owned(), source.join(moved.name));
        }
        self.bytes += size;
        self.add(Entry { path: path.to_owned(), before: before.map(|it| it.0), after })?;
        Ok(true)
    }

    /// Reports a change that the job does not allow, unless the file was only opened or touched.
    fn reject(
        &mut self,
        path: &Path,
        old: Option<Item<'_>>,
        new: Option<Item<'_>>,
        why: Denial,
    ) -> Result<bool, Refusal> {
        if old.is_some_and(|it| !it.status.is_dir()) {
            self.found.touch(path);
        }
        let alike = old
            .zip(new)
            .is_some_and(|(a, b)| (a.status.mode, a.status.size) == (b.status.mode, b.status.size));
        let digest = |item| self.node(path, item).ok().flatten().map(|it| it.0.digest);
        if !(alike && digest(old).is_some_and(|old| digest(new) == Some(old))) {
            self.found.discard(path, why);
        }
        Ok(old.is_none())
    }

    fn node(&self, path: &Path, item: Option<Item<'_>>) -> Result<Option<(Node, Opened)>, Refusal> {
        let opened = match item {
            Some(it) if it.in_upper => Opened::at(it.folder, it.name),
            Some(it) => Opened::as_owner(&self.roots.owner, it.folder, it.name),
            None => Ok(None),
        };
        opened.and_then(|it| it.map(|it| Ok((it.node()?, it))).transpose()).map_err(failed(path))
    }

    fn add(&mut self, entry: Entry) -> Result<(), Refusal> {
        self.name_bytes += text::json(&name::show(&entry.path)).len();
        self.found.entries.insert(entry.path.clone(), entry);
        if self.found.entries.len() > MAX_CHANGES {
            return Err(too_much(&format!("{MAX_CHANGES} files and directories")));
        }
        if self.name_bytes > MAX_NAME_BYTES {
            return Err(too_much(&format!("{} of file names", text::size(MAX_NAME_BYTES as u64))));
        }
        Ok(())
    }

    /// Whether a time falls in the step. One in the future is from before the clock was set back.
    fn is_new(&self, time: i64) -> bool {
        time >= self.rules.began.at && time <= moment::now()
    }

    fn is_owners(&self, status: &Status) -> bool {
        self.roots.owner.uid == status.uid || self.roots.owner.uid == 0
    }

    fn may_fill(&self, folder: &Folder) -> bool {
        Status::of(folder).is_ok_and(|it| self.is_owners(&it))
            || self.owner_may(folder, Access::WRITE_OK | Access::EXEC_OK)
    }

    /// Asks about the open file, as its name may be another's by now.
    fn owner_may(&self, file: impl AsFd, access: Access) -> bool {
        self.roots.owner.act(|| Ok(accessat(CWD, path_of(&file), access, AtFlags::EACCESS)?)).is_ok()
    }
}

fn names(folder: Option<&Folder>) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
    Ok(folder.map(Folder::names).transpose()?.into_iter().flatten().map(|it| it.map(|(name, _)| name)))
}

fn too_much(limit: &str) -> Refusal {
    let message = format!(
        "The step changed more than {limit}, which is the most for one commit, so nothing was applied."
    );
    let next = "Change less in one step. Build output belongs in `cache`, or outside `write`.";
    Refusal::new(Code::LimitReached, message, next)
}

fn holds_hidden(directory: &Path) -> Refusal {
    let message = format!(
        "The step removed or renamed {}, which holds a hidden file, so nothing was applied.",
        name::quote(directory)
    );
    Refusal::new(Code::PathDenied, message, "Move or delete the files in it, and leave the directory itself.")
}
