//! The workspace between steps: what is hidden, whether the pins hold, and what a check's inputs are.

mod contents;
mod index;
pub(super) mod listing;
mod mirror;

pub(super) use contents::{Contents, is_on_disk};
pub(super) use index::Index;
pub use mirror::Mirror;

use super::changes::{ChangeSet, GitFacts, Lower, Rules, Seen, Uppers};
use super::moment::Resolution;
use super::pattern::{Patterns, parents};
use super::roots::{Roots, open_directory};
use super::scope::{GIT, Scope, is_git};
use super::{failed, name, survey};
use listing::{Listed, Summary, Unreadable};
use sha2::{Digest as _, Sha256};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use writ_protocol::job::{Check, Directory, Job, Pin, Workspace};
use writ_protocol::receipt::Change;
use writ_protocol::{Code, Digest, Refusal, text};

/// Lives as long as a job's session, and so can keep watches and caches.
pub struct Tree {
    workspace: Workspace,
    /// The workspace's directories, or those of a draft's candidate.
    target: (Directory, Option<Directory>),
    pub(super) disk: u64,
    pub(super) job: String,
    warnings: Vec<String>,
    pub(super) roots: Roots,
    /// The coarser of the workspace's and its git directory's.
    resolution: Resolution,
    pub(super) scope: Scope,
    index: Index,
    contents: Contents,
    pinned: Vec<Pinned>,
    /// Compiling patterns costs more than all else in a small step.
    compiled: HashMap<Vec<String>, Patterns>,
}

struct Pinned {
    pin: Pin,
    patterns: Patterns,
    /// Its files when it last held.
    held: Option<Vec<Listed>>,
}

/// The workspace at the moment a step was let go.
#[derive(Clone, Debug)]
pub struct Began {
    /// As [`Tree::hidden`] gives them. Whatever else the view masks in the workspace belongs here too.
    pub hidden: Vec<PathBuf>,
    pub warnings: Vec<String>,
    pub(super) at: i64,
}

impl Tree {
    /// `None` for a job without a workspace.
    pub fn open(job: &Job) -> Result<Option<Self>, Refusal> {
        let Some(workspace) = job.workspace.clone() else { return Ok(None) };
        Self::at(job, (workspace.root.clone(), workspace.git.clone()), workspace).map(Some)
    }

    /// A draft's candidate. Its pins held when it was copied, and no step's change to one is ever committed.
    pub(super) fn of_candidate(job: &Job, root: Directory, git: Option<Directory>) -> Result<Self, Refusal> {
        let mut tree = Self::at(job, (root, git), job.workspace.clone().unwrap_or_default())?;
        tree.scope.is_of_a_candidate = true;
        Ok(Self { pinned: Vec::new(), ..tree })
    }

    fn at(job: &Job, target: (Directory, Option<Directory>), workspace: Workspace) -> Result<Self, Refusal> {
        let roots = Roots::open(&target.0, target.1.as_ref())?;
        let mut resolution = Resolution::of(&roots.root).map_err(failed(".".as_ref()))?;
        if let Some(git) = &roots.git {
            resolution = resolution.max(Resolution::of(git).map_err(failed(GIT.as_ref()))?);
        }
        let mut pinned = Vec::new();
        for pin in &workspace.pin {
            let patterns = Patterns::of_pins(std::slice::from_ref(pin))?;
            // A `pin_existing` that found no file has nothing to hold.
            if !patterns.is_empty() {
                pinned.push(Pinned { pin: pin.clone(), patterns, held: None });
            }
        }
        Ok(Self {
            target,
            roots,
            resolution,
            scope: Scope::new(job, &workspace)?,
            warnings: survey::mount_warning(workspace.root.path.as_ref()).into_iter().collect(),
            workspace,
            disk: job.limits.disk,
            job: job.id.clone(),
            index: Index::default(),
            contents: Contents::default(),
            pinned,
            compiled: HashMap::new(),
        })
    }

    /// The topmost paths that `hide` matches now, sorted and relative to the workspace.
    pub fn hidden(&mut self) -> Result<Vec<PathBuf>, Refusal> {
        self.index.refresh(&self.roots.root, &self.scope)?;
        Ok(self.index.hidden.iter().cloned().collect())
    }

    /// The same for other patterns. It walks the whole tree.
    pub fn matching(&self, patterns: &[String]) -> Result<Vec<PathBuf>, Refusal> {
        if patterns.is_empty() {
            return Ok(Vec::new());
        }
        let (mut scope, mut index) = (self.scope.clone(), Index::with_budget(0));
        scope.hide = Patterns::new(patterns)?;
        index.refresh(&self.roots.root, &scope)?;
        Ok(index.hidden.into_iter().collect())
    }

    /// Checks the workspace's identity, and notes the time for finding conflicts.
    pub fn begin(&mut self) -> Result<Began, Refusal> {
        self.begin_at(self.resolution)
    }

    /// The same for a step that commits nothing and gives no evidence, and so need not wait out coarse times.
    pub fn begin_reading(&mut self) -> Result<Began, Refusal> {
        self.begin_at(Resolution::FINEST)
    }

    fn begin_at(&mut self, resolution: Resolution) -> Result<Began, Refusal> {
        self.check_identity()?;
        let roots: Vec<_> = std::iter::once(&self.roots.root).chain(&self.roots.git).collect();
        let at = resolution.mark(&roots, &|path| self.scope.is_cache(path)).map_err(failed(".".as_ref()))?;
        let hidden = self.hidden()?;
        Ok(Began { hidden, warnings: self.warnings.clone(), at })
    }

    /// Looks at the pinned files, unless the watches have seen no change since they last held.
    pub fn check_watched_pins(&mut self) -> Result<(), Refusal> {
        self.index.refresh(&self.roots.root, &self.scope)?;
        if self.index.pins_hold { Ok(()) } else { self.check_pins() }
    }

    /// Looks at every pinned file, trusting no watch: none sees a write through a mapping.
    pub fn check_pins(&mut self) -> Result<(), Refusal> {
        self.check_pins_since(i64::MAX)
    }

    /// Also refuses if a pinned file was changed at or after `since`, and then put back.
    pub(super) fn check_pins_since(&mut self, since: i64) -> Result<(), Refusal> {
        self.check_identity()?;
        self.index.refresh(&self.roots.root, &self.scope)?;
        self.index.pins_hold = false;
        for Pinned { pin, patterns, held } in &mut self.pinned {
            let mut files = Vec::new();
            let (root, each) = (&self.roots.root, &mut |listed: Listed<&Path>| files.push(listed.owned()));
            let found =
                listing::digest(root, &self.scope, patterns, Unreadable::Refuse, &mut self.contents, each)?;
            if found.digest != pin.digest {
                return Err(pin_changed(pin, held.as_deref(), &files));
            }
            if found.changed >= since {
                let pattern = text::quote(&pin.pattern);
                let message = format!("Someone else touched what {pattern} pins while the step ran.");
                return Err(Refusal::new(
                    Code::PinChanged,
                    message,
                    "It is as it was reviewed again. Run the step again.",
                ));
            }
            *held = Some(files);
        }
        self.index.pins_hold = true;
        Ok(())
    }

    /// The digest of a check's inputs: their names, contents and executable bits.
    pub fn digest(&mut self, check: &Check) -> Result<Digest, Refusal> {
        Ok(self.inputs(check, &mut |_| {})?.digest)
    }

    /// The digest once a check has run. It differs if an input was changed meanwhile, even if put back.
    pub fn digest_after(&mut self, check: &Check, began: &Began) -> Result<Digest, Refusal> {
        Ok(self.inputs(check, &mut |_| {})?.digest_since(began.at))
    }

    /// The digest of a step's inputs, and of those that are not among `changes`, from one look at them.
    /// With `began`, the first differs if an input was changed since, even if put back.
    pub fn digest_apart_from(
        &mut self,
        changes: &[Change],
        began: Option<&Began>,
    ) -> Result<(Digest, Digest), Refusal> {
        let changed: HashSet<PathBuf> = changes.iter().map(|change| name::parse(&change.path)).collect();
        let mut others = Sha256::new();
        let all = self.inputs(&Check::default(), &mut |file| {
            if !changed.contains(file.path) {
                file.add_to(&mut others);
            }
        })?;
        let since = began.map_or(i64::MAX, |began| began.at);
        Ok((all.digest_since(since), Digest(others.finalize().into())))
    }

    /// What a step changed in its view, sorted into what `write` allows and what is discarded.
    pub fn changes(
        &mut self,
        began: &Began,
        write: &[String],
        upper: &Path,
        git_upper: Option<&Path>,
        git: &GitFacts<'_>,
    ) -> Result<ChangeSet, Refusal> {
        self.index.refresh(&self.roots.root, &self.scope)?;
        if !self.index.pins_hold {
            self.check_pins_since(began.at)?;
        }
        let write = compile(&mut self.compiled, write)?;
        let (workspace, target, job, disk) = (&self.workspace, &self.target, &self.job, self.disk);
        let rules = Rules { workspace, target, lower: None, seen: None, job, disk, write, began, git };
        let uppers = Uppers::open(upper, git_upper.filter(|_| self.roots.git.is_some()))?;
        ChangeSet::read(&self.roots, &self.scope, rules, Some(uppers))
    }

    /// The same for a view of another tree, with a layer that lasts or with none. Times tell of no conflict here.
    pub(super) fn compare(
        &mut self,
        write: &[String],
        lower: &Lower<'_>,
        layers: Option<(Uppers, &Seen)>,
        git: &GitFacts<'_>,
    ) -> Result<ChangeSet, Refusal> {
        let began = &Began { hidden: self.hidden()?, warnings: Vec::new(), at: i64::MAX };
        let (write, (uppers, seen)) = (compile(&mut self.compiled, write)?, layers.unzip());
        let (workspace, target, job, disk) = (&self.workspace, &self.target, &self.job, self.disk);
        let rules = Rules { workspace, target, lower: Some(lower), seen, job, disk, write, began, git };
        ChangeSet::read(&self.roots, &self.scope, rules, uppers)
    }

    /// The directories above a change that hold a `.git` or a `HEAD`, and so may be repositories.
    pub fn repositories_above(&self, set: &ChangeSet) -> Vec<PathBuf> {
        let above: BTreeSet<&Path> = set.entries.iter().flat_map(|entry| parents(&entry.path)).collect();
        let has = |path: PathBuf| self.roots.status(&path).is_ok_and(|status| status.is_some());
        let in_work_tree = above.into_iter().filter(|directory| !directory.iter().any(is_git));
        in_work_tree.filter(|top| has(top.join(GIT)) || has(top.join("HEAD"))).map(Path::to_owned).collect()
    }

    /// A plain file of the workspace, opened as its owner. `None` where the owner finds none.
    pub fn open_file(&self, path: &Path) -> Option<File> {
        self.roots.open_at(path).ok()?.filter(|opened| !opened.status.is_dir())?.file
    }

    fn check_identity(&self) -> Result<(), Refusal> {
        std::iter::once(&self.target.0)
            .chain(&self.target.1)
            .try_for_each(|directory| open_directory(directory).map(drop))
    }

    fn inputs(&mut self, check: &Check, each: &mut dyn FnMut(Listed<&Path>)) -> Result<Summary, Refusal> {
        self.check_identity()?;
        let (root, patterns) = (&self.roots.root, compile(&mut self.compiled, &check.inputs)?);
        listing::digest(root, &self.scope, patterns, Unreadable::UseStatus, &mut self.contents, each)
    }
}

fn pin_changed(pin: &Pin, held: Option<&[Listed]>, files: &[Listed]) -> Refusal {
    let detail = match held {
        Some(before) => {
            let [before, now] =
                [before, files].map(|all| all.iter().map(Listed::key).collect::<BTreeSet<_>>());
            let differing: BTreeSet<_> = before.symmetric_difference(&now).map(|file| file.0).collect();
            name::list(differing)
        }
        // The grant holds only one digest for them all.
        None => match files.iter().max_by_key(|file| file.changed) {
            Some(newest) if files.len() as u64 >= pin.files => {
                format!("the last to change was {}", name::quote(&newest.path))
            }
            _ => format!("the number of files fell from {} to {}", pin.files, files.len()),
        },
    };
    let message = format!("What {} pins is not as it was reviewed: {detail}.", text::quote(&pin.pattern));
    Refusal::new(Code::PinChanged, message, "Ask the operator to restore it, or to authorize the job again.")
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
