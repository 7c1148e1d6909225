//! The workspace between steps: what is hidden, whether the pins hold, and what a check's inputs are.

mod contents;
mod index;
pub(super) mod listing;

pub(super) use contents::Contents;
pub(super) use index::Index;

use super::changes::{ChangeSet, Rules};
use super::pattern::Patterns;
use super::roots::{Roots, open_directory};
use super::scope::Scope;
use super::{failed, moment, name, survey};
use listing::{Listed, Unreadable};
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use writ_protocol::job::{Check, Job, Pin, Workspace};
use writ_protocol::{Code, Digest, Refusal, text};

/// Lives as long as a job's session, and so can keep watches and caches.
pub struct Tree {
    workspace: Workspace,
    disk: u64,
    job: String,
    warnings: Vec<String>,
    roots: Roots,
    scope: Scope,
    index: Index,
    contents: Contents,
    /// For each pin, its files when it last held.
    pinned: HashMap<String, Vec<Listed>>,
    /// Compiling patterns costs more than all else in a small step.
    compiled: HashMap<Vec<String>, Patterns>,
}

/// The workspace at the moment a step was let go.
#[derive(Clone, Debug)]
pub struct Began {
    /// As [`Tree::hidden`] gives them.
    pub hidden: Vec<PathBuf>,
    pub warnings: Vec<String>,
    pub(super) at: i64,
}

impl Tree {
    /// `None` for a job without a workspace.
    pub fn open(job: &Job) -> Result<Option<Self>, Refusal> {
        let Some(workspace) = job.workspace.clone() else { return Ok(None) };
        Ok(Some(Self {
            roots: Roots::open(&workspace.root, workspace.git.as_ref())?,
            scope: Scope::new(job, &workspace)?,
            warnings: survey::mount_warning(workspace.root.path.as_ref()).into_iter().collect(),
            workspace,
            disk: job.limits.disk,
            job: job.id.clone(),
            index: Index::default(),
            contents: Contents::default(),
            pinned: HashMap::new(),
            compiled: HashMap::new(),
        }))
    }

    /// The topmost paths that `hide` matches now, sorted and relative to the workspace.
    pub fn hidden(&mut self) -> Result<Vec<PathBuf>, Refusal> {
        self.index.refresh(&self.roots.root, &self.scope)?;
        Ok(self.index.hidden.iter().cloned().collect())
    }

    /// Checks the workspace's identity and its pins, and notes the time for finding conflicts.
    pub fn begin(&mut self) -> Result<Began, Refusal> {
        self.check_identity()?;
        let at = moment::mark().map_err(failed(".".as_ref()))?;
        let hidden = self.hidden()?;
        if !self.index.pins_hold {
            self.check_pins()?;
        }
        Ok(Began { hidden, warnings: self.warnings.clone(), at })
    }

    /// Looks at every pinned file, trusting no watch: none sees a write through a mapping.
    pub fn check_pins(&mut self) -> Result<(), Refusal> {
        self.check_identity()?;
        self.index.refresh(&self.roots.root, &self.scope)?;
        self.index.pins_hold = false;
        for pin in self.workspace.pin.clone() {
            let mut files = Vec::new();
            let digest =
                self.list(std::slice::from_ref(&pin.pattern), Unreadable::Refuse, &mut |it| files.push(it))?;
            if digest != pin.digest {
                return Err(self.pin_changed(&pin, &files));
            }
            self.pinned.insert(pin.pattern, files);
        }
        self.index.pins_hold = true;
        Ok(())
    }

    /// The digest of a check's inputs: their names, contents and executable bits.
    pub fn digest(&mut self, check: &Check) -> Result<Digest, Refusal> {
        self.check_identity()?;
        self.list(&check.inputs, Unreadable::UseStatus, &mut |_| {})
    }

    /// What a step changed in its view, sorted into what `write` allows and what is discarded.
    pub fn changes(
        &mut self,
        began: &Began,
        write: &[String],
        upper: &Path,
        git_upper: Option<&Path>,
    ) -> Result<ChangeSet, Refusal> {
        let write = compile(&mut self.compiled, write)?;
        let (workspace, job, disk) = (&self.workspace, &self.job, self.disk);
        let rules = Rules { workspace, job, disk, write, began };
        ChangeSet::read(&self.roots, &mut self.scope, rules, upper, git_upper)
    }

    fn check_identity(&self) -> Result<(), Refusal> {
        let mut directories = std::iter::once(&self.workspace.root).chain(&self.workspace.git);
        directories.try_for_each(|directory| open_directory(directory).map(drop))
    }

    fn list(
        &mut self,
        patterns: &[String],
        unreadable: Unreadable,
        each: &mut dyn FnMut(Listed),
    ) -> Result<Digest, Refusal> {
        let patterns = compile(&mut self.compiled, patterns)?;
        listing::digest(&self.roots.root, &self.scope, patterns, unreadable, &mut self.contents, each)
    }

    fn pin_changed(&self, pin: &Pin, files: &[Listed]) -> Refusal {
        let detail = match self.pinned.get(&pin.pattern) {
            Some(before) => {
                let [before, now] =
                    [before, files].map(|all| all.iter().map(Listed::key).collect::<BTreeSet<_>>());
                let differing: BTreeSet<_> = before.symmetric_difference(&now).map(|it| it.0).collect();
                name::list(differing)
            }
            // The grant holds only one digest for them all.
            None => match files.iter().max_by_key(|it| it.changed) {
                Some(newest) if files.len() as u64 >= pin.files => {
                    format!("the last to change was {}", name::quote(&newest.path))
                }
                _ => format!("it matched {} files, and now matches {}", pin.files, files.len()),
            },
        };
        let message = format!("What {} pins is not as it was reviewed: {detail}.", text::quote(&pin.pattern));
        Refusal::new(
            Code::PinChanged,
            message,
            "Ask the operator to restore it, or to authorize the job again.",
        )
    }
}

fn compile<'a>(
    known: &'a mut HashMap<Vec<String>, Patterns>,
    texts: &[String],
) -> Result<&'a Patterns, Refusal> {
    if !known.contains_key(texts) {
        known.insert(texts.to_vec(), Patterns::new(texts)?);
    }
    Ok(&known[texts])
}

#[cfg(test)]
mod tests;
