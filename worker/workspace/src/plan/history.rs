//! What a run of plans amounts to, for showing it and for taking it back.

use super::git::{may_be_index, spare_objects};
use super::pages::Pages;
use super::store::{Body, Draft, Origin, Plan, State};
use super::{Plans, storage};
use crate::changes::{Entry, notable};
use crate::node::Node;
use crate::pattern::parents;
use crate::roots::Roots;
use crate::scope::is_git;
use crate::{failed, name};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use writ_protocol::report::DiffPart;
use writ_protocol::{Code, Digest, Refusal};

/// A larger file of git's own is a pack or an index, which no diff shows.
const LARGEST_IN_GIT: u64 = 1 << 20;
const MAX_OPEN: usize = 128;

/// Plans, oldest first, folded into one. There may be too many to hold open at once.
pub struct History<'a> {
    plans: &'a Plans,
    /// Each path before the first plan that changed it and after the last.
    body: Body,
    /// A plan that holds each content.
    holders: BTreeMap<Digest, &'a str>,
    /// What someone else changed between two of the plans.
    interrupted: Vec<Entry>,
    unapplied: Option<&'a str>,
}

impl<'a> History<'a> {
    /// `None` for no plans.
    pub fn read(plans: &'a Plans, executions: &'a [String]) -> Result<Option<Self>, Refusal> {
        let (mut history, mut entries) = (None, BTreeMap::<PathBuf, Entry>::new());
        for execution in executions {
            let Plan { state, body, .. } = plans.get(execution)?;
            let history = history.get_or_insert_with(|| Self {
                plans,
                body: Body {
                    job: body.job,
                    origin: Some(Origin::Undo),
                    root: body.root.clone(),
                    git: body.git.clone(),
                    entries: Vec::new(),
                },
                holders: BTreeMap::new(),
                interrupted: Vec::new(),
                unapplied: None,
            });
            if !history.body.root.is_same(&body.root) {
                let message = "These executions changed different workspaces.";
                return Err(Refusal::new(Code::InvalidParams, message, "Name one execution at a time."));
            }
            // Undoing an undo would commit a step's changes again, with no grant.
            if state != State::Applied || body.origin == Some(Origin::Undo) {
                history.unapplied.get_or_insert(execution);
            }
            for entry in body.entries {
                let nodes = entry.before.iter().chain(&entry.after);
                history
                    .holders
                    .extend(nodes.filter(|it| it.size > 0).map(|it| (it.digest, execution.as_str())));
                match entries.get_mut(&entry.path) {
                    Some(earlier) => {
                        let left = std::mem::replace(&mut earlier.after, entry.after);
                        if !alike(&left, &entry.before) {
                            history.interrupted.push(Entry {
                                path: entry.path,
                                before: left,
                                after: entry.before,
                            });
                        }
                    }
                    None => drop(entries.insert(entry.path.clone(), entry)),
                }
            }
        }
        Ok(history
            .map(|it| Self { body: Body { entries: entries.into_values().collect(), ..it.body }, ..it }))
    }

    /// Sends each file that differs, git's own last, with each content of up to `largest` bytes.
    pub fn diff(&self, largest: u64, pages: &mut Pages) -> Result<(), Refusal> {
        let mut entries: Vec<_> = notable(&self.body.entries).collect();
        entries.sort_by_key(|entry| entry.path.iter().any(is_git));
        let mut open = BTreeMap::new();
        for Entry { path, before, after } in entries {
            let [before, after] = [before, after].map(|node| node.clone().filter(|node| !node.is_dir()));
            if alike(&before, &after) {
                continue;
            }
            pages.file(path, before.as_ref(), after.as_ref()).map_err(failed(path))?;
            let largest = if path.iter().any(is_git) { largest.min(LARGEST_IN_GIT) } else { largest };
            if let Some(node) = before.filter(|node| node.size <= largest) {
                self.copy(&mut open, path, &node, pages.content(DiffPart::Before))?;
            }
            if let Some(node) = after.filter(|node| node.size <= largest) {
                self.copy(&mut open, path, &node, pages.content(DiffPart::After))?;
            }
        }
        pages.flush().map_err(failed(".".as_ref()))
    }

    /// Stages the plan that leads from the files as they are back to how they were.
    /// False if they are there already.
    pub fn stage_undo(&self, at: &Path) -> Result<bool, Refusal> {
        if let Some(execution) = self.unapplied {
            let message =
                format!("The changes of {execution} were not applied, or only in part, or are an undo.");
            return Err(Refusal::new(Code::Conflict, message, "See `writ status` for what it needs."));
        }
        let roots = Roots::open(&self.body.root, self.body.git.as_ref())?;
        let now = |path: &Path| roots.open_at(path).and_then(|it| it.map(|it| it.node()).transpose());
        let (mut entries, mut strangers) = (BTreeMap::new(), BTreeSet::new());
        for change in self.interrupted.iter().filter(|change| !self.only_refreshes(change)) {
            strangers.insert(change.path.clone());
        }
        let is_refreshed = |path: &Path, version: &Option<Node>| {
            let stored = version.as_ref().and_then(|node| Some((self.holder_of_index(path, node)?, node)));
            stored.is_some_and(|(plan, node)| plan.is_refreshed(&roots, path, node))
        };
        for Entry { path, before, after } in &self.body.entries {
            let both_directories =
                |a: &Option<Node>| a.iter().chain(after).filter(|it| it.is_dir()).count() == 2;
            match now(path) {
                _ if alike(before, after) => {}
                Ok(now) if alike(&now, before) => drop(strangers.remove(path)),
                Ok(now) if alike(&now, after) || both_directories(&now) => {
                    entries.insert(
                        path.clone(),
                        Entry { path: path.clone(), before: now, after: before.clone() },
                    );
                }
                Ok(_) if is_refreshed(path, before) => drop(strangers.remove(path)),
                Ok(_) if is_refreshed(path, after) => {
                    let entry = Entry { path: path.clone(), before: after.clone(), after: before.clone() };
                    entries.insert(path.clone(), entry);
                }
                _ => drop(strangers.insert(path.clone())),
            }
        }
        if !strangers.is_empty() {
            let files = name::list(strangers.iter().map(PathBuf::as_path));
            let message = format!("Someone else has changed {files} since, so nothing was undone.");
            let next = "Put those files back as the job left them, or undo the other executions one by one.";
            return Err(Refusal::new(Code::Conflict, message, next));
        }
        spare_objects(&roots, &mut entries);
        let above: BTreeSet<PathBuf> =
            entries.keys().flat_map(|it| parents(it)).map(Path::to_owned).collect();
        for path in above {
            if let Ok(Some(locked)) =
                now(&path).map(|it| it.filter(|it| it.is_dir() && it.mode & 0o700 != 0o700))
            {
                entries.entry(path.clone()).or_insert(Entry {
                    path,
                    before: Some(locked.clone()),
                    after: Some(locked),
                });
            }
        }
        if entries.is_empty() {
            return Ok(false);
        }
        let (mut draft, mut open) = (Draft::create(at).map_err(storage(at))?, BTreeMap::new());
        for entry in entries.values() {
            for node in entry.before.iter().chain(&entry.after) {
                draft.add(node, |out| self.copy(&mut open, &entry.path, node, out))?;
            }
        }
        let Body { job, origin, root, git, .. } = &self.body;
        let body = Body {
            job: job.clone(),
            origin: origin.clone(),
            root: root.clone(),
            git: git.clone(),
            entries: entries.into_values().collect(),
        };
        draft.finish(&body).map(|()| true).map_err(storage(at))
    }

    /// Whether a change is one that `git status` makes to an index.
    fn only_refreshes(&self, Entry { path, before, after }: &Entry) -> bool {
        let Some((before, after)) = before.as_ref().zip(after.as_ref()) else { return false };
        let content = self.holder_of_index(path, after).and_then(|plan| plan.content(after).ok());
        let both = self.holder_of_index(path, before).zip(content);
        both.is_some_and(|(plan, content)| plan.has_same_entries(path, before, content))
    }

    /// The plan that holds a version of git's index. `None` for any other file.
    fn holder_of_index(&self, path: &Path, node: &Node) -> Option<Plan> {
        let holder = self.holders.get(&node.digest).filter(|_| may_be_index(path, node))?;
        self.plans.get(holder).ok()
    }

    /// `open` keeps the plans that were lately read from.
    fn copy(
        &self,
        open: &mut BTreeMap<&'a str, Plan>,
        path: &Path,
        node: &Node,
        to: impl std::io::Write,
    ) -> Result<(), Refusal> {
        let Some(&holder) = self.holders.get(&node.digest) else { return Ok(()) };
        if !open.contains_key(holder) {
            if open.len() == MAX_OPEN {
                open.clear();
            }
            open.insert(holder, self.plans.get(holder)?);
        }
        open[holder].copy(node, to).map_err(failed(path))
    }
}

fn alike(a: &Option<Node>, b: &Option<Node>) -> bool {
    match (a, b) {
        (Some(a), Some(b)) => a.same(b),
        _ => a.is_none() && b.is_none(),
    }
}
