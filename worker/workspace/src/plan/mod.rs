//! Plans: durable records of a change, from which it is committed, finished after a crash, or undone.
//!
//! A plan names its workspace by identity and holds the contents, so it needs no view.
//! Beginning a step's commit needs that step's grant. Recovery and undo need none.

mod apply;
mod chunks;
mod git;
mod history;
mod pages;
mod settle;
mod stage;
mod store;
mod sync;
mod writer;

use super::changes::listing;
use super::pattern::Selection;
use super::roots::Roots;
use super::{conflict, failed};
use apply::{Direction, Failure, Pass};
use git::SameEntries;
use history::History;
pub(crate) use history::add_read_only_directories;
pub(crate) use pages::Pages;
use settle::{conclude, drive, settle};
pub(crate) use stage::Proposed;
use std::collections::BTreeSet;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
pub use store::Origin;
use store::{Body, Plan, State};
pub(crate) use sync::SyncBatch;
use writ_ipc::{clock, fault, files};
use writ_protocol::grant::VerifiedGrant;
use writ_protocol::job::Directory;
use writ_protocol::launch::{Settled, WhenStuck};
use writ_protocol::receipt::Change;
use writ_protocol::report::DiffPart;
use writ_protocol::{Code, Refusal, text};

/// A smaller plan is committed however much undo data its job has. The `actions` limit bounds those.
const LARGE: u64 = 1 << 20;

pub struct Plans {
    directory: PathBuf,
    same_entries: SameEntries,
}

impl Plans {
    pub fn new(directory: PathBuf, same_entries: SameEntries) -> Self {
        Self { directory, same_entries }
    }

    /// The job, the workspace and the git directory that the plan in this file names.
    pub fn workspace_of(path: &Path) -> io::Result<(String, Directory, Option<Directory>)> {
        let plan = Plan::read(path.to_owned(), File::open(path)?, |_, _, _, _| false)?;
        let Body { job, root, git, .. } = plan.ok_or(io::ErrorKind::InvalidData)?.body;
        Ok((job, root, git))
    }

    /// Applies a step's staged plan whole, or refuses with nothing applied. The refusal is `limit_reached`
    /// only if the job has too much undo data, and the commit can be asked for again once some is forgotten.
    pub fn commit(&self, execution: &str, grant: &VerifiedGrant) -> Result<Settled, Refusal> {
        self.apply(execution, |plan| {
            check_authority(execution, &plan.body, grant)?;
            let limit = grant.job.limits.disk;
            if plan.size() >= LARGE
                && chunks::usage(&self.directory).map_err(storage(&self.directory))? > limit
            {
                return Err(over_limit(&plan.body.job, limit));
            }
            Ok(())
        })
    }

    fn apply(
        &self,
        execution: &str,
        may_begin: impl FnOnce(&Plan) -> Result<(), Refusal>,
    ) -> Result<Settled, Refusal> {
        let plan = self.lock(execution)?.ok_or_else(|| missing(execution))?;
        match plan.state {
            State::Staged => may_begin(&plan)?,
            State::Dead => return Err(missing(execution)),
            _ => return Ok(settle(&plan, execution, WhenStuck::Ask)),
        }
        let roots = Roots::open(&plan.body.root, plan.body.git.as_ref())?;
        let pass = Pass::look(&plan, &roots, execution, Direction::Forward, false);
        if !pass.conflicts.is_empty() {
            return Err(conflict(pass.conflicts));
        }
        if let Err(error) = plan.set_state(State::Applying) {
            // The byte may have been written all the same, and must not start a recovery.
            let _ = plan.set_state(State::Staged);
            return Err(storage(&self.directory)(error));
        }
        fault::point("commit.begun");
        let refusal = match pass.run() {
            Ok(()) => return Ok(conclude(&plan, &roots, execution, State::Applied, &BTreeSet::new())),
            Err(Failure::Changed(path)) => conflict([path.as_path()]),
            Err(Failure::Io(path, error)) => failed(&path)(error),
        };
        drop(pass);
        match drive(&plan, &roots, execution, Direction::Back, WhenStuck::RollBack) {
            // Nothing was applied, so it may be committed again once the cause is mended.
            Settled::Untouched => {
                plan.set_state(State::Staged).map_err(storage(&self.directory))?;
                Err(refusal)
            }
            stuck => Ok(stuck),
        }
    }

    /// Takes back applied plans, given oldest first, at the `chosen` paths, as one new plan.
    pub fn undo(&self, execution: &str, plans: &[String], chosen: &Selection) -> Result<Settled, Refusal> {
        let path = self.path(execution)?;
        if let Some(history) = History::read(self, plans)?
            && history.stage_undo(&self.open_directory()?, &path, chosen)?
        {
            fault::point("commit.undo");
            return self.apply(execution, |_| Ok(()));
        }
        Ok(Settled::Applied { changes: Vec::new(), unlisted: 0, summary: Default::default() })
    }

    /// Finishes a commit that had begun. One that had not can never begin afterwards.
    pub fn recover(&self, execution: &str, when_stuck: WhenStuck) -> Result<Settled, Refusal> {
        // An empty file takes the name from a supervisor that is dying, but has yet to stage or commit.
        // If even that cannot be made, neither can a plan.
        let path = self.path(execution)?;
        if self.open_directory().is_ok() {
            let _ = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        }
        files::remove(&store::partial_path(&path)).map_err(storage(&path))?;
        Ok(self.lock(execution)?.map_or(Settled::Untouched, |plan| settle(&plan, execution, when_stuck)))
    }

    /// Whether the plan was applied, and all that it changed is still as it left it.
    pub fn intact(&self, execution: &str) -> Result<bool, Refusal> {
        let Some(plan) = self.lock(execution)?.filter(|plan| plan.state == State::Applied) else {
            return Ok(false);
        };
        // Nothing is intact in a workspace that is gone, or has been replaced.
        let Ok(roots) = Roots::open(&plan.body.root, plan.body.git.as_ref()) else { return Ok(false) };
        Ok(Pass::look(&plan, &roots, execution, Direction::Forward, true).has_arrived())
    }

    /// All of a plan's changes, of which its receipt may list only the first.
    pub fn changes(&self, execution: &str) -> Result<Vec<Change>, Refusal> {
        Ok(listing::changes(&self.get(execution)?.body.entries).collect())
    }

    /// Sends each file before the first of these plans and after the last, a page at a time.
    pub fn diff(
        &self,
        plans: &[String],
        largest: u64,
        chosen: &Selection,
        send: &mut dyn FnMut(Vec<DiffPart>) -> io::Result<()>,
    ) -> Result<(), Refusal> {
        match History::read(self, plans)? {
            Some(history) => history.diff(largest, chosen, &mut Pages::new(send)),
            None => Ok(()),
        }
    }

    /// Deletes drafts and plans, unless they are half applied, and the chunks that no other plan shares.
    pub fn forget(&self, plans: &[String]) -> Result<(), Refusal> {
        // A plan that cannot be read must not keep the others, so the first failure is reported last.
        let outcomes: Vec<_> = plans.iter().map(|execution| self.forget_one(execution)).collect();
        files::unless_absent(chunks::collect_garbage(&self.directory)).map_err(storage(&self.directory))?;
        outcomes.into_iter().collect()
    }

    fn forget_one(&self, execution: &str) -> Result<(), Refusal> {
        let path = self.path(execution)?;
        if let Some(draft) = [&path, &store::partial_path(&path)].into_iter().find(|path| path.is_dir()) {
            return crate::draft::remove(draft).map_err(storage(draft));
        }
        let file = open(&path)?;
        if let Some(file) = &file {
            let head = file.lock().and_then(|()| store::read_head(file)).map_err(storage(&path))?;
            if let Some((State::Applying | State::RollingBack, _)) = head {
                return Ok(());
            }
        }
        files::remove(&store::partial_path(&path)).and(files::remove(&path)).map_err(storage(&path))
    }

    /// Every path that a plan has an entry for.
    pub(crate) fn paths(&self, execution: &str) -> Result<Vec<PathBuf>, Refusal> {
        Ok(self.get(execution)?.body.entries.iter().map(|entry| entry.path.clone()).collect())
    }

    /// Keeps other processes from beginning a plan or a draft.
    pub(crate) fn lock_directory(&self) -> Result<File, Refusal> {
        chunks::lock(&self.directory).map_err(storage(&self.directory))
    }

    pub(crate) fn path(&self, execution: &str) -> Result<PathBuf, Refusal> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
        if !(1..=64).contains(&execution.len()) || !execution.bytes().all(plain) {
            let message = format!("{} is not the id of an execution.", text::quote(execution));
            return Err(Refusal::new(Code::InvalidRequest, message, "`writ log` shows the ids."));
        }
        Ok(self.directory.join(execution))
    }

    /// Opens the directory of the plans, and makes it the first time.
    fn open_directory(&self) -> Result<File, Refusal> {
        let made = match DirBuilder::new().mode(0o700).create(&self.directory) {
            Ok(()) => files::sync_parent(&self.directory),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            Err(error) => Err(error),
        };
        made.and_then(|()| File::open(&self.directory)).map_err(storage(&self.directory))
    }

    /// Waits until no other process works on the plan. The lock ends with its holder.
    fn lock(&self, execution: &str) -> Result<Option<Plan>, Refusal> {
        let path = self.path(execution)?;
        let Some(file) = open(&path)? else { return Ok(None) };
        file.lock().and_then(|()| Plan::read(path.clone(), file, self.same_entries)).map_err(storage(&path))
    }

    /// Reads a plan without its lock, so its state may be out of date at once.
    fn get(&self, execution: &str) -> Result<Plan, Refusal> {
        let path = self.path(execution)?;
        let file = open(&path)?.ok_or_else(|| missing(execution))?;
        let plan = Plan::read(path.clone(), file, self.same_entries).map_err(storage(&path))?;
        plan.ok_or_else(|| missing(execution))
    }
}

fn open(path: &Path) -> Result<Option<File>, Refusal> {
    match OpenOptions::new().read(true).write(true).open(path) {
        Ok(file) => Ok(Some(file)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(storage(path)(error)),
    }
}

/// Refuses unless `grant` is the one that the plan was staged under, and its time has not run out.
fn check_authority(execution: &str, plan: &Body, grant: &VerifiedGrant) -> Result<(), Refusal> {
    let expires_at = match &plan.origin {
        Some(Origin::Step { grant: id, expires_at }) if *id == grant.id => *expires_at,
        Some(Origin::Accepted { grant: id, until }) if *id == grant.id && clock::now() < *until => {
            return Ok(());
        }
        // A plan of format 1 names only its job and its workspace.
        None if plan.job == grant.job.id
            && grant.trial.is_none()
            && grant.job.workspace.as_ref().is_some_and(|workspace| workspace.root.is_same(&plan.root)) =>
        {
            grant.expires_at
        }
        _ => {
            let message = format!("The changes of {execution} were not made under this grant.");
            return Err(Refusal::new(Code::GrantInvalid, message, "Run the step again."));
        }
    };
    // Only the plan of an `on_failure` step expires later than its grant.
    grant.check_time(clock::now(), expires_at > grant.expires_at)
}

fn over_limit(job: &str, limit: u64) -> Refusal {
    let limit = text::size(limit);
    let message =
        format!("The undo data of `{job}` would exceed {limit} (`limits.disk`), so nothing was applied.");
    let next =
        "Change less in one attempt, or ask the operator to raise `limits.disk` and authorize the job again.";
    Refusal::new(Code::LimitReached, message, next)
}

fn missing(execution: &str) -> Refusal {
    let message = format!("No changes are kept for {execution}: it made none, or they have been dropped.");
    Refusal::new(Code::NotFound, message, "`writ log` shows what each execution changed.")
}

fn storage(path: &Path) -> impl Fn(io::Error) -> Refusal {
    move |error| {
        let message =
            format!("A plan cannot be stored or read, so nothing was applied: {}.", files::at(path)(error));
        Refusal::new(
            Code::StorageUnavailable,
            message,
            "Ask the operator to run `writ doctor`, and to free space if the disk is full.",
        )
    }
}

#[cfg(test)]
mod tests;
