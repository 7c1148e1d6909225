//! Landing: the one commit of a draft to the real workspace.

use super::{CANDIDATE, Draft, differences, in_git, node_at};
use crate::changes::{ChangeSet, Diverged, GitFacts, Lower};
use crate::node::{Node, kind_of};
use crate::pattern::{Patterns, Selection};
use crate::roots::Roots;
use crate::scope::{Kind, is_aside, original_path};
use crate::{Tree, failed, merge, name};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use writ_protocol::launch::Survey;
use writ_protocol::receipt::Discarded;
use writ_protocol::{Code, Digest, Refusal};

/// The conflicts that a survey names.
const LISTED: usize = 20;

impl Draft {
    /// What stands between the candidate and its landing, as far as the `chosen` paths go.
    /// `write` is all that the job's steps may change.
    pub fn survey(&self, workspace: &Tree, write: &[String], chosen: &Selection) -> Result<Survey, Refusal> {
        let (base, candidate, changed) =
            (self.tree(&self.name.base)?, self.tree(CANDIDATE)?, self.changed()?);
        let markers = |tree: &Roots, path: &Path| {
            let text = tree.open_at(path).and_then(|found| found.as_ref().map_or(Ok(None), merge::text_of));
            text.map(|text| text.map_or(0, |text| merge::count_markers(&text))).map_err(failed(path))
        };
        let not_allowed = self.not_allowed(workspace, write, &changed)?;
        let mut conflicts = Vec::new();
        for path in
            changed.iter().filter(|path| chosen.covers(&original_path(path)) && !not_allowed.contains(*path))
        {
            let is_file =
                candidate.status(path).map_err(failed(path))?.is_some_and(|status| !status.is_dir());
            if conflicts.len() < LISTED
                && is_file
                && (is_aside(path) || markers(&candidate, path)? > markers(&base, path)?)
            {
                conflicts.push(name::show(path));
            }
        }
        let must_take_back =
            !not_allowed.is_empty() || !self.hollow_directories(workspace, write, &changed)?.is_empty();
        Ok(Survey { needs_merge: must_take_back || self.has_moved(workspace)?, conflicts })
    }

    /// Gives a digest of the draft's changes, if it has any. Refuses unless `write` and the pins allow each of them.
    pub fn allowed_changes(&self, workspace: &Tree, write: &[String]) -> Result<Option<Digest>, Refusal> {
        let changed = self.changed()?;
        let not_allowed = self.not_allowed(workspace, write, &changed)?;
        if !not_allowed.is_empty() {
            let paths = name::list(not_allowed.iter().map(PathBuf::as_path));
            let message =
                format!("The draft has changes from an earlier grant that this one does not allow: {paths}.");
            return Err(Refusal::new(Code::PathDenied, message, "Call work_verify, which takes them back."));
        }
        self.digest_of(&changed)
    }

    pub(super) fn digest_of(&self, changed: &BTreeSet<PathBuf>) -> Result<Option<Digest>, Refusal> {
        let (candidate, mut so_far) = (self.tree(CANDIDATE)?, None);
        for path in changed {
            let version = node_at(&candidate, path)?.map(|node| (node.mode, node.digest));
            so_far = Some(Digest::of(format!("{so_far:?} {path:?} {version:?}")));
        }
        Ok(so_far)
    }

    /// The new directories that may land only for the sake of what is in them.
    fn implied_directories(
        &self,
        workspace: &Tree,
        write: &[String],
        changed: &BTreeSet<PathBuf>,
    ) -> Result<BTreeSet<PathBuf>, Refusal> {
        let (base, candidate, write) =
            (self.tree(&self.name.base)?, self.tree(CANDIDATE)?, Patterns::new(write)?);
        let mut found = BTreeSet::new();
        for path in changed {
            if candidate.status(path).map_err(failed(path))?.is_some_and(|status| status.is_dir())
                && base.status(path).map_err(failed(path))?.is_none()
                && (is_aside(path) || workspace.scope.allows(&write, path, Kind::Directory).is_err())
            {
                found.insert(path.clone());
            }
        }
        Ok(found)
    }

    /// Those of them that hold nothing any more. They will not land, so a merge removes them.
    pub(super) fn hollow_directories(
        &self,
        workspace: &Tree,
        write: &[String],
        changed: &BTreeSet<PathBuf>,
    ) -> Result<BTreeSet<PathBuf>, Refusal> {
        let (candidate, mut hollow) = (self.tree(CANDIDATE)?, BTreeSet::new());
        // Those inside come first.
        for path in self.implied_directories(workspace, write, changed)?.into_iter().rev() {
            let Some(folder) = candidate.folder(&path).map_err(failed(&path))? else { continue };
            let mut names = folder.names().map_err(failed(&path))?;
            if names.all(|entry| entry.is_ok_and(|(name, _)| hollow.contains(&path.join(name)))) {
                hollow.insert(path.clone());
            }
        }
        Ok(hollow)
    }

    /// The changes that an earlier grant allowed, and the present one does not.
    pub(super) fn not_allowed(
        &self,
        workspace: &Tree,
        write: &[String],
        changed: &BTreeSet<PathBuf>,
    ) -> Result<BTreeSet<PathBuf>, Refusal> {
        let (trees, write) = ([self.tree(&self.name.base)?, self.tree(CANDIDATE)?], Patterns::new(write)?);
        let mut found = BTreeSet::new();
        for path in changed {
            for tree in &trees {
                // A directory may be there only for what is in it.
                if let Some(kind) =
                    tree.status(path).map_err(failed(path))?.and_then(|status| kind_of(status.mode))
                    && kind != Kind::Directory
                    && workspace.scope.allows(&write, &original_path(path), kind).is_err()
                {
                    found.insert(path.clone());
                }
            }
        }
        Ok(found)
    }

    fn has_moved(&self, workspace: &Tree) -> Result<bool, Refusal> {
        let skip = |path: &Path, is_dir| in_git(path, is_dir) || workspace.scope.is_left_out(path, is_dir);
        let base = self.tree(&self.name.base)?;
        Ok(!differences::of_workspace(&workspace.roots, &base, self.taken, &skip)?.is_empty())
    }

    /// The changes that would make the workspace equal to the candidate, at the `chosen` paths.
    /// `None` if the workspace is not as the base has it, so that a merge must come first.
    pub fn landing(
        &self,
        workspace: &mut Tree,
        write: &[String],
        chosen: &Selection,
        git: &GitFacts<'_>,
    ) -> Result<Option<ChangeSet>, Refusal> {
        let (changed, mut diverged) = (self.changed()?, Diverged::default());
        for path in changed.difference(&self.implied_directories(workspace, write, &changed)?) {
            if chosen.covers(path) {
                diverged.add(path);
            }
        }
        let lower = Lower { roots: self.tree(CANDIDATE)?.into(), diverged: &diverged };
        let set = match workspace.compare(write, &lower, None, git) {
            Err(refusal) if refusal.code == Code::Conflict => return Ok(None),
            set => set?,
        };
        // The commit refuses if any of these old versions has changed by then, so no edit of the owner's is lost.
        let base = self.tree(&self.name.base)?;
        let as_copied = |node: &Node| (differences::copied_mode(node.mode), node.digest);
        for entry in set.entries.iter() {
            if entry.before.as_ref().map(as_copied) != node_at(&base, &entry.path)?.as_ref().map(as_copied) {
                return Ok(None);
            }
        }
        if self.has_moved(workspace)? {
            return Ok(None);
        }
        if !set.discarded.is_empty() {
            let why = Discarded::in_words(&set.discarded, 5);
            let message = format!("The draft cannot land whole, so nothing was applied. {why}.");
            return Err(Refusal::new(
                Code::PathDenied,
                message,
                "Put those back as they were, or ask the operator.",
            ));
        }
        Ok(Some(set))
    }
}
