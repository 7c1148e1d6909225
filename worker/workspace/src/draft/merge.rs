//! Merging what the owner has changed into the candidate: by file, and then by hunk.
//!
//! The workspace is first copied to a new base, so the three trees hold still. Where both sides changed the same
//! lines, the file gets conflict markers. Where hunks cannot help, as when one side removed the file or it is not text,
//! the owner's version takes the path, and the draft's is kept beside it as `NAME.draft-conflict`.

use super::copy::{Copier, Earlier};
use super::{CANDIDATE, Draft, differences, in_git, node_at, remove, seal_base, unusable};
use crate::changes::Entry;
use crate::git::Files;
use crate::node::{Node, Opened};
use crate::pattern::parents;
use crate::plan::{Origin, Proposed};
use crate::roots::Roots;
use crate::scope::KEPT_ASIDE;
use crate::{Plans, Tree, failed, merge, name};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use writ_protocol::launch::FIRST_BASE;
use writ_protocol::receipt::Ran;
use writ_protocol::{Digest, Refusal};

/// What is kept aside for a path that the draft had removed.
const WAS_REMOVED: &str = "The draft had removed this file's namesake, and its owner has changed it since.\n";

/// Where the candidate's new version of a path comes from.
enum Source {
    Workspace,
    /// Another path in the candidate.
    Draft(PathBuf),
    Merged(Vec<u8>),
}

struct Merge {
    base: Roots,
    /// The new base.
    workspace: Roots,
    draft: Roots,
    /// What the candidate is to have at each path that changes. `None` is nothing.
    wanted: BTreeMap<PathBuf, Option<(Node, Source)>>,
    merged_bytes: usize,
    conflicts: BTreeSet<PathBuf>,
}

impl Draft {
    /// Takes a new base named `execution`, and stages the plan that brings the candidate up to it. The base counts
    /// only once that plan is committed. Changes that `write` no longer allows are taken back too.
    pub fn merge(
        &self,
        plans: &Plans,
        (execution, origin): (&str, Origin),
        workspace: &mut Tree,
        write: &[String],
        indexes: &Files,
    ) -> Result<Ran, Refusal> {
        plans.path(execution)?;
        self.take_base(execution, workspace, indexes)?;
        let mut merge = Merge {
            base: self.tree(&self.name.base)?,
            workspace: self.tree(execution)?,
            draft: self.tree(CANDIDATE)?,
            wanted: BTreeMap::new(),
            merged_bytes: 0,
            conflicts: BTreeSet::new(),
        };
        let theirs = differences::of_copies(&merge.base, &merge.workspace, i64::MIN, &in_git)?;
        let mut ours = self.changed()?;
        let taken_back = self.not_allowed(workspace, write, &ours)?;
        ours.retain(|path| !taken_back.contains(path));
        let hollow = self.hollow_directories(workspace, write, &ours)?;
        ours.retain(|path| !hollow.contains(path));
        merge.decide(&ours, &theirs.iter().chain(&taken_back).chain(&hollow).cloned().collect())?;

        let (root, git) = self.directories(CANDIDATE)?;
        let open_new = |path: &Path| match merge.wanted.get(path) {
            Some(Some((_, Source::Workspace))) => merge.workspace.open_at(path),
            Some(Some((_, Source::Draft(other)))) => merge.draft.open_at(other),
            Some(Some((_, Source::Merged(content)))) => Ok(Some(Opened::in_memory(content.clone()))),
            _ => Ok(None),
        };
        let entries = merge.entries()?;
        let (changes, unlisted_changes) = crate::changes::listed(&entries);
        let (job, disk) = (&workspace.job, workspace.disk);
        let proposed = Proposed {
            job,
            disk,
            root: &root,
            git: git.as_ref(),
            entries: entries.into(),
            irreversible: false,
        };
        plans.stage_entries(execution, proposed, origin, &open_new)?;

        let mut ran = Ran { changes, unlisted_changes, ..Ran::done() };
        ran.conflicts = merge.conflicts.iter().take(20).map(|path| name::show(path)).collect();
        if !taken_back.is_empty() {
            let paths = name::list(taken_back.iter().map(PathBuf::as_path));
            ran.warnings
                .push(format!("The grant does not allow the changes to {paths}, so they were taken back."));
        }
        Ok(ran)
    }

    fn take_base(&self, name: &str, workspace: &mut Tree, indexes: &Files) -> Result<(), Refusal> {
        for entry in fs::read_dir(&self.directory).map_err(unusable)? {
            let path = entry.map_err(unusable)?.path();
            let is_needed = [FIRST_BASE, CANDIDATE, &self.name.base].iter().any(|tree| path.ends_with(tree));
            if path.is_dir() && !is_needed {
                remove(&path).map_err(unusable)?;
            }
        }
        let filesystem = File::open(&self.directory).map_err(unusable)?;
        let (taken, base) = (workspace.begin()?.at, self.tree(&self.name.base)?);
        let skip = |path: &Path, is_dir| workspace.scope.is_left_out(path, is_dir);
        let changed = differences::of_workspace(&workspace.roots, &base, self.taken, &skip)?;
        let new = self.directory.join(name);
        Copier::new(workspace, Earlier::Base(&base, &changed), indexes).copy(std::slice::from_ref(&new))?;
        seal_base(&new, taken, &filesystem)
    }
}

impl Merge {
    /// `ours` and `theirs` are the paths that the draft and the workspace have changed.
    fn decide(&mut self, ours: &BTreeSet<PathBuf>, theirs: &BTreeSet<PathBuf>) -> Result<(), Refusal> {
        let mut contested = BTreeSet::new();
        for path in theirs {
            if !ours.contains(path) {
                self.take_theirs(path)?;
            } else if !self.merge_file(path)? {
                contested.insert(path.clone());
            }
        }
        // One side has a change inside what the other has made a file.
        for (paths, own, other, others) in
            [(ours, &self.draft, &self.workspace, theirs), (theirs, &self.workspace, &self.draft, ours)]
        {
            let is_file = |path: &&Path| {
                others.contains(*path)
                    && other.status(path).is_ok_and(|found| found.is_some_and(|status| !status.is_dir()))
            };
            for path in paths.iter().filter(|path| own.status(path).is_ok_and(|found| found.is_some())) {
                contested.extend(parents(path).find(is_file).map(Path::to_owned));
            }
        }
        let changed: BTreeSet<_> = ours.union(theirs).collect();
        for top in contested.iter().filter(|top| !parents(top).any(|above| contested.contains(above))) {
            let beneath = changed.range::<&PathBuf, _>(top..).take_while(|path| path.starts_with(top));
            self.keep_aside(top, beneath.copied())?;
        }
        self.add_directories()
    }

    fn take_theirs(&mut self, path: &Path) -> Result<(), Refusal> {
        let node =
            node_at(&self.workspace, path)?.map(|node| (Node { kept: None, ..node }, Source::Workspace));
        self.wanted.insert(path.to_owned(), node);
        Ok(())
    }

    /// For a path that both sides have changed. False if hunks cannot settle it.
    fn merge_file(&mut self, path: &Path) -> Result<bool, Refusal> {
        let (draft, workspace) = match (node_at(&self.draft, path)?, node_at(&self.workspace, path)?) {
            (None, None) => return Ok(true),
            (Some(draft), Some(workspace)) => (draft, workspace),
            // One side removed a directory, and the other only gave it another mode.
            (Some(only), None) | (None, Some(only)) => return Ok(only.is_dir()),
        };
        if draft.same(&workspace) || (draft.is_dir() && workspace.is_dir()) {
            return self.take_theirs(path).map(|()| true);
        }
        let text = |tree: &Roots| {
            let text = tree
                .open_at(path)
                .and_then(|found| found.as_ref().map_or(Ok(Some(Vec::new())), merge::text_of));
            text.map_err(failed(path))
        };
        let (Some(old), Some(ours), Some(theirs)) =
            (text(&self.base)?, text(&self.draft)?, text(&self.workspace)?)
        else {
            return Ok(false);
        };
        self.merged_bytes += ours.len() + theirs.len();
        if self.merged_bytes > merge::MAX_MERGED_BYTES {
            return Ok(false);
        }
        let merged = merge::text(&old, &ours, &theirs).map_err(failed(path))?;
        if merged.content.len() as u64 > merge::MAX_TEXT && merged.has_conflicts {
            return Ok(false);
        }
        self.conflicts.extend(merged.has_conflicts.then(|| path.to_owned()));
        let old_mode = self.base.status(path).map_err(failed(path))?.map_or(0, |status| status.mode);
        let node = merged.node(merge::mode(old_mode, draft.mode, workspace.mode), &draft);
        self.wanted.insert(path.to_owned(), Some((node, Source::Merged(merged.content))));
        Ok(true)
    }

    /// Gives `top`, and the changed `paths` at and beneath it, to the owner's versions.
    fn keep_aside<'a>(
        &mut self,
        top: &Path,
        paths: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<(), Refusal> {
        let aside = top.with_added_extension(KEPT_ASIDE);
        for path in paths {
            self.take_theirs(path)?;
            if let Some(node) = node_at(&self.draft, path)? {
                let new_path = aside.iter().chain(path.iter().skip(top.iter().count())).collect();
                self.wanted
                    .insert(new_path, Some((Node { kept: None, ..node }, Source::Draft(path.clone()))));
            }
        }
        self.wanted.entry(aside).or_insert_with(|| {
            let (size, digest) = (WAS_REMOVED.len() as u64, Digest::of(WAS_REMOVED));
            Some((Node { mode: 0o100_644, size, digest, kept: None }, Source::Merged(WAS_REMOVED.into())))
        });
        self.conflicts.insert(top.to_owned());
        Ok(())
    }

    /// Brings back each directory that one side has removed, and that the other has put something in.
    /// One that the candidate has already is kept by the commit, which removes only empty ones.
    fn add_directories(&mut self) -> Result<(), Refusal> {
        let made = self.wanted.iter().filter(|(_, node)| node.is_some());
        let above: BTreeSet<PathBuf> = made.flat_map(|(path, _)| parents(path)).map(Path::to_owned).collect();
        for path in above {
            let is_there = match self.wanted.get(&path) {
                Some(wanted) => wanted.is_some(),
                None => self.draft.status(&path).map_err(failed(&path))?.is_some(),
            };
            if !is_there {
                let mode = self
                    .workspace
                    .status(&path)
                    .map_err(failed(&path))?
                    .map_or(0o040_755, |status| status.mode);
                let node = Node { mode, size: 0, digest: Digest::of(""), kept: None };
                self.wanted.insert(path, Some((node, Source::Workspace)));
            }
        }
        Ok(())
    }

    fn entries(&self) -> Result<Vec<Entry>, Refusal> {
        let mut entries = Vec::new();
        for (path, wanted) in &self.wanted {
            let (before, after) =
                (node_at(&self.draft, path)?, wanted.as_ref().map(|(node, _)| node.clone()));
            if !crate::node::alike(&before, &after) {
                entries.push(Entry { path: path.clone(), before, after });
            }
        }
        crate::plan::add_read_only_directories(&self.draft, &mut entries);
        Ok(entries)
    }
}
