//! What a step changed, worked out from its view's upper layer once all its processes are dead.

mod compare;
mod git;
mod layer;
pub(super) mod listing;
mod lower;

pub use git::{GitFacts, Uppers};
pub(super) use layer::least_mode;
pub(super) use lower::{Diverged, Lower, Seen};

use super::hooks::Guard;
use super::node::{Node, Opened};
use super::pattern::{Patterns, parents};
use super::roots::Roots;
use super::scope::{Denial, GIT, Scope};
use super::tree::Began;
use super::{conflict, links, name};
use serde::{Deserialize, Serialize};
use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use writ_protocol::Refusal;
use writ_protocol::job::{Directory, Workspace};
use writ_protocol::receipt::{Change, Discarded, MAX_DISCARDED};

const MAX_TOUCHED: usize = 1000;
/// Names looked up to judge one commit's links. A step can build chains that would take hours.
const MAX_LOOKUPS: usize = 500_000;
/// The most bytes of discarded names that are kept, to be looked up in git's index.
const MAX_LOST_BYTES: usize = 32 << 20;

/// One path before and after. Entries are kept sorted, so a directory comes just before its contents.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    #[serde(with = "name::stored")]
    pub path: PathBuf,
    pub before: Option<Node>,
    pub after: Option<Node>,
}

impl Entry {
    /// The old version and the new one, as far as they exist.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.before.iter().chain(&self.after)
    }
}

/// Whether sorted `entries` have one for `path`.
pub(super) fn has_entry(entries: &[Entry], path: &Path) -> bool {
    entries.binary_search_by(|entry| entry.path.as_path().cmp(path)).is_ok()
}

/// The real files that a step wrote to, but that its change set leaves as they are.
/// A cache may hold something built from the discarded version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Touched {
    Files(Vec<PathBuf>),
    TooMany,
}

#[derive(Debug)]
pub struct ChangeSet {
    pub discarded: Vec<Discarded>,
    pub discarded_total: u64,
    pub touched: Touched,
    /// Every path with a discarded change that git could record. `None` if there are too many to hold.
    pub lost: Option<Vec<PathBuf>>,
    /// The first path that is discarded because git's config or links lead to it.
    pub guarded: Option<(PathBuf, Denial)>,
    pub(super) entries: Arc<Vec<Entry>>,
    pub(super) job: String,
    pub(super) disk: u64,
    pub(super) root: Directory,
    pub(super) git: Option<Directory>,
    /// For a file whose content is not in the upper layer, such as one that was only renamed, the real file with it.
    moved: BTreeMap<PathBuf, PathBuf>,
    /// Where those real files are, if that is not the tree which the commit changes.
    lower: Option<Rc<Roots>>,
    /// A landing has none.
    uppers: Option<Uppers>,
    pub(super) seen: Seen,
}

#[derive(Clone, Copy)]
pub(super) struct Rules<'a> {
    pub workspace: &'a Workspace,
    /// The directories that a commit changes: the workspace's, or those of a draft's candidate.
    pub target: &'a (Directory, Option<Directory>),
    pub lower: Option<&'a Lower<'a>>,
    /// For a layer that lasts, what the last comparison met.
    pub seen: Option<&'a Seen>,
    pub job: &'a str,
    pub disk: u64,
    pub write: &'a Patterns,
    pub began: &'a Began,
    pub git: &'a GitFacts<'a>,
}

/// What a comparison has found so far.
#[derive(Default)]
struct Found {
    /// The old and the new version of each path.
    entries: BTreeMap<PathBuf, (Option<Node>, Option<Node>)>,
    moved: BTreeMap<PathBuf, PathBuf>,
    /// The targets of new links, which can be judged only when all else is known.
    links: BTreeMap<PathBuf, PathBuf>,
    /// New directories outside `write`, wanted only for what is in them.
    implied: BTreeSet<PathBuf>,
    conflicts: BTreeSet<PathBuf>,
    discarded: Vec<Discarded>,
    discarded_total: u64,
    touched: Vec<PathBuf>,
    lost: Vec<PathBuf>,
    lost_bytes: usize,
    guard: OnceCell<Result<Rc<Guard>, Refusal>>,
    guarded: Option<(PathBuf, Denial)>,
    seen: Seen,
}

/// As many of the changes as a receipt lists, and the number of the rest.
pub(super) fn listed(entries: &[Entry]) -> (Vec<Change>, u64) {
    let (listed, rest) = listing::split(listing::changes(entries));
    (listed, rest.count() as u64)
}

impl ChangeSet {
    pub(super) fn read(
        roots: &Roots,
        scope: &Scope,
        rules: Rules<'_>,
        uppers: Option<Uppers>,
    ) -> Result<Self, Refusal> {
        let base = Path::new(&rules.workspace.root.path);
        let mut found = Found::default();
        compare::layers(roots, scope, rules, uppers.as_ref(), &mut found)?;
        // Without a guard every change was denied. That matters only if there was one.
        if let (Some(Err(unread)), Some(_)) = (found.guard.take(), &found.guarded) {
            return Err(unread);
        }
        found.judge_links(base, roots, scope);
        if !found.conflicts.is_empty() {
            return Err(conflict(found.conflicts.iter().map(PathBuf::as_path)));
        }
        let entries = found.entries.into_iter().map(|(path, (before, after))| Entry { path, before, after });
        found.discarded.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Self {
            discarded: found.discarded,
            discarded_total: found.discarded_total,
            touched: if found.touched.len() > MAX_TOUCHED {
                Touched::TooMany
            } else {
                Touched::Files(found.touched)
            },
            lost: (found.lost_bytes <= MAX_LOST_BYTES).then_some(found.lost),
            guarded: found.guarded,
            entries: Arc::new(entries.collect()),
            job: rules.job.to_owned(),
            disk: rules.disk,
            root: rules.target.0.clone(),
            git: rules.target.1.clone(),
            moved: found.moved,
            lower: rules.lower.map(|lower| lower.roots.clone()),
            uppers,
            seen: found.seen,
        })
    }

    /// Whether the view is just as the files are.
    pub fn is_empty(&self) -> bool {
        self.discarded_total == 0 && self.changes().next().is_none()
    }

    /// All that a commit would apply.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        listing::changes(&self.entries)
    }

    /// As many of the changes as a receipt lists, and the number of the rest.
    pub fn listed_changes(&self) -> (Vec<Change>, u64) {
        listed(&self.entries)
    }

    /// Opens the new version of `path`.
    pub(super) fn open_new(&self, roots: &Roots, path: &Path) -> io::Result<Option<Opened>> {
        if let Some(source) = self.moved.get(path) {
            return self.lower.as_deref().unwrap_or(roots).open_at(source);
        }
        let Some((layer, path)) = self.uppers.as_ref().map(|uppers| uppers.locate(path)) else {
            return Ok(None);
        };
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        layer.folder(parent)?.map_or(Ok(None), |folder| Opened::at(&folder, name))
    }
}

impl Found {
    fn discard(&mut self, path: &Path, why: Denial) {
        if why != Denial::Cache && self.lost_bytes <= MAX_LOST_BYTES {
            self.lost_bytes += path.as_os_str().len() + size_of::<PathBuf>();
            self.lost.push(path.to_owned());
        }
        self.discard_untracked(path, why);
    }

    /// For a change that git keeps no record of: to a directory itself, or to permissions other than `x`.
    fn discard_untracked(&mut self, path: &Path, why: Denial) {
        if why == Denial::Cache || self.seen.is_old_news(path) {
            return;
        }
        if matches!(why, Denial::GitControl | Denial::GitProgram | Denial::GitUnread)
            && self.guarded.is_none()
        {
            self.guarded = Some((path.to_owned(), why));
        }
        self.discarded_total += 1;
        if self.discarded.len() < MAX_DISCARDED {
            self.discarded.push(Discarded { path: name::show(path), reason: why.reason().to_owned() });
        }
    }

    fn touch(&mut self, path: &Path) {
        if self.touched.len() <= MAX_TOUCHED && !path.starts_with(GIT) {
            self.touched.push(path.to_owned());
        }
    }

    fn holds_entries(&self, directory: &Path) -> bool {
        use std::ops::Bound::{Excluded, Unbounded};
        let next = self.entries.range::<Path, _>((Excluded(directory), Unbounded)).next();
        next.is_some_and(|(path, _)| path.starts_with(directory))
    }

    /// Drops each new link that would lead astray in the workspace as the commit leaves it.
    /// That brings back what was in its place, so the rest are judged again.
    fn judge_links(&mut self, base: &Path, roots: &Roots, scope: &Scope) {
        let lookups = Cell::new(0);
        loop {
            let read = |path: &Path| match self.entries.contains_key(path) {
                // Past the limit, every name counts as leading out.
                _ if lookups.replace(lookups.get() + 1) > MAX_LOOKUPS => Some("/".into()),
                true => self.links.get(path).cloned(),
                false => roots.link(path),
            };
            let astray = |(path, target): &(&PathBuf, &PathBuf)| {
                links::destination(base, path, target, &read).is_none_or(|to| scope.hide.covers(&to, true))
            };
            let astray: Vec<PathBuf> =
                self.links.iter().filter(astray).map(|(path, _)| path.clone()).collect();
            if astray.is_empty() {
                return;
            }
            for path in astray {
                self.links.remove(&path);
                if self.entries.remove(&path).is_some_and(|(before, _)| before.is_some()) {
                    self.touch(&path);
                }
                self.discard(&path, Denial::LinkLeaves);
                for parent in parents(&path) {
                    if self.implied.contains(parent) && !self.holds_entries(parent) {
                        self.entries.remove(parent);
                    }
                }
            }
        }
    }
}
