//! Walks the view beside the real workspace, wherever the two can differ, and judges file by file.
//!
//! Only what will be committed is kept in memory, and there is a limit to that.

mod content;
mod record;
mod upper;

use super::{Found, Rules, Uppers, layer};
use crate::folder::{Folder, MAX_DEPTH, Status, is_mount};
use crate::node::kind_of;
use crate::privileged::Marks;
use crate::roots::Roots;
use crate::scope::{Denial, GIT, Kind, Scope};
use crate::{failed, name};
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use writ_protocol::{Code, Refusal};

const MAX_PATH: usize = 4000;

pub(super) fn layers(
    roots: &Roots,
    scope: &Scope,
    rules: Rules<'_>,
    uppers: Option<&Uppers>,
    found: &mut Found,
) -> Result<(), Refusal> {
    let masked = rules.began.hidden.iter().map(PathBuf::as_path).collect();
    let mut walk = Walk {
        hidden: &Hidden { scope, masked },
        roots,
        lower: rules.lower.map_or(roots, |lower| &lower.roots),
        is_landing: uppers.is_none(),
        scope,
        rules,
        found,
        base: Path::new(""),
        old_bytes: 0,
        new_bytes: 0,
        name_bytes: 0,
        seen_bytes: 0,
    };
    let git = uppers.and_then(|uppers| uppers.git.as_ref()).map(|upper| (Some(upper), GIT));
    for (upper, base) in [(uppers.map(|uppers| &uppers.workspace), "")].into_iter().chain(git) {
        walk.base = Path::new(base);
        if names(upper).map_err(failed(walk.base))?.next().is_none() && walk.diverged(walk.base).is_empty() {
            continue;
        }
        let real = roots.folder(walk.base).map_err(failed(walk.base))?;
        let blocked = real.as_ref().is_none_or(|real| !walk.may_fill(real)).then_some(Denial::NotOwners);
        walk.directory(&Level {
            path: walk.base,
            upper,
            source: Some(walk.base),
            real: real.as_ref(),
            blocked,
        })?;
    }
    Ok(())
}

struct Walk<'a> {
    hidden: &'a Hidden<'a>,
    roots: &'a Roots,
    /// What shows through the upper layer. For a step, that is `roots`.
    lower: &'a Roots,
    /// The view is a candidate, with no upper layer. Only the paths at which it has diverged may change.
    is_landing: bool,
    scope: &'a Scope,
    rules: Rules<'a>,
    found: &'a mut Found,
    /// Where this layer's root is in the workspace.
    base: &'a Path,
    /// The sizes of the files that the commit replaces or removes, and of those that it writes.
    old_bytes: u64,
    new_bytes: u64,
    name_bytes: usize,
    seen_bytes: usize,
}

/// What `hide` covers, and what else this step's view had masked.
struct Hidden<'a> {
    scope: &'a Scope,
    masked: HashSet<&'a Path>,
}

impl Hidden<'_> {
    fn has(&self, path: &Path, is_dir: bool) -> bool {
        self.scope.hide.covers(path, is_dir)
            || path.ancestors().any(|ancestor| self.masked.contains(ancestor))
    }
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
    /// Those of a regular file in the upper layer.
    marks: Option<&'a Marks>,
}

impl<'a> Item<'a> {
    fn real(folder: &'a Folder, name: &'a OsStr, status: Status) -> Self {
        Self { folder, name, status, in_upper: false, marks: None }
    }
}

impl Walk<'_> {
    /// Says whether all that the real directory holds is to be removed.
    fn directory(&mut self, level: &Level<'_>) -> Result<bool, Refusal> {
        let (fail, hidden) = (failed(level.path), self.hidden);
        let in_place = level.source == Some(level.path);
        let diverged = if in_place { self.diverged(level.path) } else { Vec::new() };
        let source = match level.source.filter(|_| !in_place || !diverged.is_empty()) {
            Some(from) => self.lower.folder(from).map_err(failed(from))?.map(|folder| (from, folder)),
            None => None,
        };
        let in_upper = |name: &OsStr| level.upper.map_or(Ok(None), |upper| upper.status(name)).map_err(&fail);
        let in_source = |name: &OsStr| match &source {
            Some((from, folder)) => folder.status(name).map_err(&fail).map(|status| {
                let visible = status.filter(|status| !hidden.has(&from.join(name), status.is_dir()));
                visible.map(|status| (folder, status))
            }),
            None => Ok(None),
        };
        let mut emptied = true;
        if let Some(upper) = level.upper {
            emptied &= self.upper_entries(level, upper)?;
        }
        if in_place {
            for name in diverged {
                if in_upper(&name)?.is_none() {
                    let new = in_source(&name)?.map(|(folder, status)| Item::real(folder, &name, status));
                    self.entry(level, &name, new)?;
                }
            }
            return Ok(false);
        }
        for name in names(source.as_ref().map(|source| &source.1)).map_err(&fail)? {
            let name = name.map_err(&fail)?;
            if let (None, Some((folder, status))) = (in_upper(&name)?, in_source(&name)?) {
                emptied &= self.entry(level, &name, Some(Item::real(folder, &name, status)))?;
            }
        }
        for name in names(level.real).map_err(&fail)? {
            let name = name.map_err(&fail)?;
            if in_upper(&name)?.is_none() && in_source(&name)?.is_none() {
                emptied &= self.entry(level, &name, None)?;
            }
        }
        Ok(emptied)
    }

    /// The names in a directory at which the lower layer may differ from the tree that it is compared with.
    fn diverged(&self, directory: &Path) -> Vec<OsString> {
        let names = self.rules.lower.into_iter().flat_map(|lower| lower.diverged.names_in(directory));
        // A linked worktree's git directory is a layer of its own.
        names
            .filter(|name| self.roots.git.is_none() || directory.join(name) != Path::new(GIT))
            .cloned()
            .collect()
    }

    /// Says whether all the real things that have a name in `folder`, the level's upper one, are to go.
    fn upper_entries(&mut self, level: &Level<'_>, folder: &Folder) -> Result<bool, Refusal> {
        let mut names = names(Some(folder)).map_err(failed(level.path))?;
        let mut emptied = true;
        loop {
            let entries = upper::next_entries(folder, level.path, &mut names)?;
            if entries.is_empty() {
                return Ok(emptied);
            }
            for entry in &entries {
                let (name, marks) = (entry.name.as_os_str(), entry.marks.as_ref());
                let new = entry.status.map(|status| Item { folder, name, status, in_upper: true, marks });
                emptied &= self.entry(level, name, new)?;
            }
        }
    }

    /// Compares what the view has under one name with what is really there.
    /// Says whether the real thing, if there is one, is to be removed or replaced.
    fn entry(&mut self, level: &Level<'_>, name: &OsStr, new: Option<Item<'_>>) -> Result<bool, Refusal> {
        let path = level.path.join(name);
        let old = level.real.map_or(Ok(None), |real| real.status(name)).map_err(failed(&path))?;
        let old = level.real.zip(old).map(|(folder, status)| Item::real(folder, name, status));
        let is_dir = |item: &Option<Item<'_>>| item.is_some_and(|item| item.status.is_dir());
        let either_is_dir = is_dir(&old) || is_dir(&new);
        let stays =
            self.is_landing && !self.rules.lower.is_some_and(|lower| lower.diverged.has(level.path, name));
        if stays || (old.is_none() && new.is_none()) || self.scope.is_cache(&path) {
            return Ok(old.is_none());
        }
        if let Some(before) = self.rules.seen {
            self.count_seen(&path)?;
            let [old_status, new_status] = [old, new].map(|item| item.map(|item| item.status));
            if self.found.seen.note(before, &path, old_status, new_status).is_settled {
                return Ok(old.is_none());
            }
        }
        let unjudged = if self.hidden.has(&path, either_is_dir) {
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
        if let Some(item) = new.filter(|item| item.in_upper) {
            layer::make_readable(item.folder, name, &item.status).map_err(failed(&path))?;
        }
        if old.zip(new).is_some_and(|(old, new)| self.is_only_touched(level, &path, old, new)) {
            self.found.touch(&path);
            return Ok(false);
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
            if old.iter().chain(&new).all(|item| item.status.is_dir()) {
                let quiet = self.found.discarded_total > reported
                    || (new.is_none() && !emptied && verdict == Err(Denial::InTheWay));
                return self.directory_itself(&path, old, new, verdict, quiet);
            }
        }
        let goes = match verdict {
            Ok(()) => self.accept(level, &path, old, new)?,
            Err(why) => self.reject(level, &path, old, new, why)?,
        };
        // A denial that depends on other paths, or on git's config, may be lifted with no change to this one.
        let is_final =
            matches!(verdict, Ok(()) | Err(Denial::OutsideWrite | Denial::Pinned | Denial::PinnedExisting));
        if is_final && !either_is_dir && !self.found.entries.contains_key(&path) {
            self.found.seen.settle(&path);
        }
        Ok(goes)
    }

    fn allows(&self, path: &Path, kind: Kind) -> Result<(), Denial> {
        self.scope.allows(self.rules.write, path, kind)?;
        match self.found.guard.get_or_init(self.rules.git.find_guard) {
            Ok(guard) => guard.allows(self.rules.write, path, kind),
            Err(_) => Err(Denial::GitControl),
        }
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
        for item in old
            .iter()
            .chain(&new)
            .filter(|item| !item.in_upper && kind_of(item.status.mode) == Some(Kind::File))
        {
            let readable = item.folder.file(item.name);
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
        let open = |item: Option<Item<'_>>| match item.filter(|item| item.status.is_dir()) {
            Some(item) => item.folder.folder(item.name),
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
            Some((_, item)) => (None, above.source.map(|source| source.join(item.name))),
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
}

fn names(folder: Option<&Folder>) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
    Ok(folder.map(Folder::names).transpose()?.into_iter().flatten().map(|entry| entry.map(|(name, _)| name)))
}

fn holds_hidden(directory: &Path) -> Refusal {
    let message = format!(
        "The step removed or renamed {}, which holds a hidden file, so nothing was applied.",
        name::quote(directory)
    );
    Refusal::new(Code::PathDenied, message, "Move or delete the files in it, and leave the directory itself.")
}
