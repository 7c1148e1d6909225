//! What a run of plans amounts to, for showing it and for taking it back.

use super::git::{SameEntries, StoredVersions, spare_objects};
use super::pages::Pages;
use super::store::{self, Body, Location, Origin, Plan, State};
use super::writer::PlanWriter;
use super::{Plans, storage};
use crate::changes::{Entry, has_entry, listing};
use crate::node::{Node, alike, kind_of};
use crate::pattern::{Selection, parents};
use crate::roots::Roots;
use crate::scope::{Kind, is_git};
use crate::{failed, merge, name};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use writ_protocol::report::DiffPart;
use writ_protocol::{Code, Digest, Refusal};

/// A larger file of git's own is a pack or an index, which no diff shows.
const LARGEST_IN_GIT: u64 = 1 << 20;

/// Plans, oldest first, folded into one. There may be too many to hold open at once.
pub struct History<'a> {
    plans: &'a Plans,
    /// The job and the workspace. It has no entries.
    body: Body,
    /// Each path before the first plan that changed it and after the last.
    entries: Vec<Entry>,
    /// For each content, a plan that holds it and where.
    contents: BTreeMap<Digest, (&'a String, Location)>,
    /// The contents that no plan holds: of each file that an undo merges, as it is and as it will be.
    merged: BTreeMap<Digest, Vec<u8>>,
    /// What someone else changed between two of the plans.
    interrupted: Vec<Entry>,
    unapplied: Option<&'a str>,
    /// The paths that an irreversible plan has changed.
    irreversible: BTreeSet<PathBuf>,
}

impl<'a> History<'a> {
    /// `None` for no plans.
    pub fn read(plans: &'a Plans, executions: &'a [String]) -> Result<Option<Self>, Refusal> {
        let (mut history, mut folded) = (None, 0);
        for execution in executions {
            let plan = plans.get(execution)?;
            let history = history.get_or_insert_with(|| Self::new(plans, &plan.body));
            history.add(execution, plan)?;
            // Folding only when the entries have doubled keeps both the time and the memory linear.
            if history.entries.len() > 2 * folded {
                history.fold();
                folded = history.entries.len();
            }
        }
        if let Some(history) = &mut history {
            history.fold();
        }
        Ok(history)
    }

    fn new(plans: &'a Plans, first: &Body) -> Self {
        let body = Body {
            job: first.job.clone(),
            origin: Some(Origin::Undo),
            root: first.root.clone(),
            git: first.git.clone(),
            entries: Arc::default(),
            irreversible: false,
        };
        Self {
            plans,
            body,
            entries: Vec::new(),
            contents: BTreeMap::new(),
            merged: BTreeMap::new(),
            interrupted: Vec::new(),
            unapplied: None,
            irreversible: BTreeSet::new(),
        }
    }

    fn add(
        &mut self,
        execution: &'a String,
        Plan { state, body, locations, .. }: Plan,
    ) -> Result<(), Refusal> {
        if !self.body.root.is_same(&body.root) {
            let message = "These executions changed different workspaces.";
            return Err(Refusal::new(Code::InvalidParams, message, "Name one execution at a time."));
        }
        // Undoing an undo would commit a step's changes again, with no grant.
        if state != State::Applied || body.origin == Some(Origin::Undo) {
            self.unapplied.get_or_insert(execution);
        }
        self.contents.extend(locations.into_iter().map(|(digest, location)| (digest, (execution, location))));
        let entries = Arc::unwrap_or_clone(body.entries);
        if body.irreversible {
            self.irreversible.extend(listing::notable(&entries).map(|entry| entry.path.clone()));
        }
        if self.entries.is_empty() {
            self.entries = entries;
        } else {
            self.entries.extend(entries);
        }
        Ok(())
    }

    /// Joins the entries of each path into one. The sort is stable, so it leaves those oldest first.
    fn fold(&mut self) {
        self.entries.sort_by(|one, other| one.path.cmp(&other.path));
        self.entries.dedup_by(|later, earlier| {
            if later.path != earlier.path {
                return false;
            }
            let left = std::mem::replace(&mut earlier.after, later.after.take());
            if !alike(&left, &later.before) {
                self.interrupted.push(Entry {
                    path: later.path.clone(),
                    before: left,
                    after: later.before.take(),
                });
            }
            true
        });
    }

    /// Sends each file that differs, git's own last, with each kept content of up to `largest` bytes.
    pub fn diff(&self, largest: u64, chosen: &Selection, pages: &mut Pages) -> Result<(), Refusal> {
        for Entry { path, before, after } in listing::notable(&self.entries) {
            let [before, after] = [before, after].map(|node| node.clone().filter(|node| !node.is_dir()));
            if alike(&before, &after) || !chosen.covers(path) {
                continue;
            }
            pages.file(path, before.as_ref(), after.as_ref()).map_err(failed(path))?;
            let largest = if path.iter().any(is_git) { largest.min(LARGEST_IN_GIT) } else { largest };
            let is_shown = |node: &Node| node.size <= largest && self.contents.contains_key(&node.digest);
            if let Some(node) = before.filter(is_shown) {
                self.copy(&node, pages.content(DiffPart::Before)).map_err(failed(path))?;
            }
            if let Some(node) = after.filter(is_shown) {
                self.copy(&node, pages.content(DiffPart::After)).map_err(failed(path))?;
            }
        }
        pages.flush().map_err(failed(".".as_ref()))
    }

    /// Stages the plan that leads from the files as they are back to how they were.
    /// False if they are there already.
    pub fn stage_undo(mut self, directory: &File, at: &Path, chosen: &Selection) -> Result<bool, Refusal> {
        if let Some(execution) = self.unapplied {
            let message =
                format!("The changes of {execution} were not applied, or only in part, or are an undo.");
            return Err(Refusal::new(Code::Conflict, message, "See `writ status` for what it needs."));
        }
        let lasting =
            name::list(self.irreversible.iter().map(PathBuf::as_path).filter(|path| chosen.covers(path)));
        if !lasting.is_empty() {
            let message = format!("A step with `undo = false` has changed {lasting}, so nothing was undone.");
            return Err(Refusal::new(Code::NotFound, message, "Name the other paths to undo."));
        }
        let roots = Roots::open(&self.body.root, self.body.git.as_ref())?;
        self.keep_only(chosen);
        let mut entries = self.reverse(&roots)?;
        spare_objects(&roots, &mut entries);
        add_read_only_directories(&roots, &mut entries);
        if entries.is_empty() {
            return Ok(false);
        }
        self.check_kept(&entries)?;
        let mut writer = PlanWriter::create(directory, at).map_err(storage(at))?;
        for entry in &entries {
            for node in entry.nodes() {
                if writer.lacks(node) {
                    self.store(node, &mut writer).map_err(failed(&entry.path))?;
                }
            }
        }
        writer.finish(&Body { entries: Arc::new(entries), ..self.body }).map_err(storage(at))?;
        Ok(true)
    }

    fn store(&self, node: &Node, writer: &mut PlanWriter<'_>) -> io::Result<()> {
        if let Some(content) = self.merged.get(&node.digest) {
            return writer.add(node, &content[..]).map(drop);
        }
        let (source, location) = self.find(node)?;
        writer.add_from(node, &source, location)
    }

    /// Leaves out all but the `chosen` paths, and the directories that must come back to hold them.
    fn keep_only(&mut self, chosen: &Selection) {
        if chosen.is_everything() {
            return;
        }
        let restored =
            self.entries.iter().filter(|entry| entry.before.is_some() && chosen.covers(&entry.path));
        let above: BTreeSet<PathBuf> =
            restored.flat_map(|entry| parents(&entry.path)).map(Path::to_owned).collect();
        self.entries.retain(|entry| {
            chosen.covers(&entry.path) || (above.contains(&entry.path) && !is_dir(&entry.after))
        });
        self.interrupted.retain(|change| chosen.covers(&change.path));
    }

    /// The text file that someone has edited since it was `left`, with only the change from `original` taken back.
    /// Its contents now and then are added to `merged`. `None` where the two changes overlap.
    fn merge_back(
        &self,
        roots: &Roots,
        path: &Path,
        [original, left, now]: [&Option<Node>; 3],
        merged: &mut BTreeMap<Digest, Vec<u8>>,
    ) -> Option<Node> {
        let (original, left, now) = (original.as_ref()?, left.as_ref()?, now.as_ref()?);
        if path.iter().any(is_git) || merged.values().map(Vec::len).sum::<usize>() > merge::MAX_MERGED_BYTES {
            return None;
        }
        let text = |node: &Node| {
            let is_small_file = kind_of(node.mode) == Some(Kind::File) && node.size <= merge::MAX_TEXT;
            is_small_file
                .then(|| StoredVersions::read(self, node).ok())?
                .filter(|content| !content.contains(&0))
        };
        let present = merge::text_of(&roots.open_at(path).ok()??).ok()??;
        let result = merge::text(&text(left)?, &text(original)?, &present).ok()?;
        if result.has_conflicts || Digest::of(&present) != now.digest {
            return None;
        }
        let node = result.node(merge::mode(left.mode, original.mode, now.mode), now);
        merged.extend([(now.digest, present), (node.digest, result.content)]);
        Some(node)
    }

    /// Turns the entries into those of the undo, or refuses if someone else's change to a path is in the way.
    fn reverse(&mut self, roots: &Roots) -> Result<Vec<Entry>, Refusal> {
        let interrupted = self.interrupted.iter().filter(|change| !self.only_refreshes(change));
        let mut conflicts: BTreeSet<PathBuf> = interrupted.map(|change| change.path.clone()).collect();
        let (mut entries, mut merged) = (std::mem::take(&mut self.entries), BTreeMap::new());
        entries.retain_mut(|Entry { path, before, after }| {
            if alike(before, after) {
                return false;
            }
            let Ok(mut now) = roots.node_at(path) else {
                conflicts.insert(path.clone());
                return false;
            };
            let is_refreshed = |version: &Option<Node>| {
                version.as_ref().is_some_and(|node| self.is_refreshed(roots, path, node))
            };
            let both_directories = is_dir(&now) && is_dir(after);
            let is_as_left = alike(&now, after) || both_directories;
            if alike(&now, before) || (!is_as_left && is_refreshed(before)) {
                conflicts.remove(path);
                return false;
            }
            if !is_as_left {
                if let Some(node) = self.merge_back(roots, path, [before, after, &now], &mut merged) {
                    (*before, *after) = (now, Some(node));
                    return !alike(before, after);
                }
                if !is_refreshed(after) {
                    conflicts.insert(path.clone());
                    return false;
                }
                now = after.take();
            }
            *after = std::mem::replace(before, now);
            true
        });
        self.merged = merged;
        if conflicts.is_empty() {
            return Ok(entries);
        }
        let files = name::list(conflicts.iter().map(PathBuf::as_path));
        let message = format!("Someone else has changed {files} since, so nothing was undone.");
        let next = "Put those files back as the job left them, or name the other paths to undo.";
        Err(Refusal::new(Code::Conflict, message, next))
    }

    /// Refuses an undo that needs an old content which was left out of its plan.
    fn check_kept(&self, undo: &[Entry]) -> Result<(), Refusal> {
        let is_lost = |node: &Node| {
            node.size > 0
                && !self.contents.contains_key(&node.digest)
                && !self.merged.contains_key(&node.digest)
        };
        let lost = undo.iter().filter(|entry| entry.after.as_ref().is_some_and(is_lost));
        let files = name::list(lost.map(|entry| entry.path.as_path()));
        if files.is_empty() {
            return Ok(());
        }
        let message =
            format!("The disk had no room to keep the old content of {files}, so nothing was undone.");
        Err(Refusal::new(Code::NotFound, message, "Undo the other executions one by one."))
    }

    /// The path of a plan that holds the content of `node`, and where it does.
    fn find(&self, node: &Node) -> io::Result<(PathBuf, &Location)> {
        let (execution, location) = self.contents.get(&node.digest).ok_or_else(store::damaged_content)?;
        Ok((self.plans.directory.join(execution), location))
    }

    fn copy(&self, node: &Node, to: impl Write) -> io::Result<()> {
        let (plan, location) = self.find(node)?;
        location.copy(&plan, &File::open(&plan)?, node, to)
    }
}

impl StoredVersions for History<'_> {
    fn body(&self) -> &Body {
        &self.body
    }

    fn same_entries(&self) -> SameEntries {
        self.plans.same_entries
    }

    fn read(&self, node: &Node) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy(node, &mut bytes)?;
        Ok(bytes)
    }
}

/// The commit must know the mode of each read-only directory that it has to open up for a moment.
pub fn add_read_only_directories(roots: &Roots, entries: &mut Vec<Entry>) {
    let above: HashSet<&Path> = entries.iter().flat_map(|entry| parents(&entry.path)).collect();
    let mut read_only = Vec::new();
    for path in above.into_iter().filter(|path| !has_entry(entries, path)) {
        if let Ok(Some(node)) = roots.node_at(path)
            && node.is_dir()
            && node.mode & 0o700 != 0o700
        {
            read_only.push(Entry { path: path.to_owned(), before: Some(node.clone()), after: Some(node) });
        }
    }
    if !read_only.is_empty() {
        entries.append(&mut read_only);
        entries.sort_unstable_by(|one, other| one.path.cmp(&other.path));
    }
}

fn is_dir(version: &Option<Node>) -> bool {
    version.as_ref().is_some_and(Node::is_dir)
}
