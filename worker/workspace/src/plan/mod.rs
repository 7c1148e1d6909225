//! Plans: durable records of a change, from which it is committed, finished after a crash, or undone.
//!
//! A plan names its workspace by identity and holds every content, so it needs no view.
//! Beginning a step's commit needs that step's grant. Recovery and undo need none.

mod apply;
mod git;
mod history;
mod pages;
mod store;

use super::changes::{self, ChangeSet};
use super::node::{self, Node, Opened};
use super::roots::Roots;
use super::{conflict, failed, name};
use apply::{Direction, Failure, Pass};
use git::SameEntries;
use history::History;
use pages::Pages;
use std::collections::BTreeSet;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
pub use store::Origin;
use store::{Body, Draft, Plan, State};
use writ_ipc::{clock, fault, files};
use writ_protocol::grant::VerifiedGrant;
use writ_protocol::job::Directory;
use writ_protocol::launch::{Settled, WhenStuck};
use writ_protocol::receipt::{Change, MAX_CHANGES, MAX_NAME_BYTES};
use writ_protocol::report::DiffPart;
use writ_protocol::{Code, Refusal, text};

/// Smaller plans are not counted against a job's undo data: its `actions` limit bounds them.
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
        let plan = Plan::read(File::open(path)?, |_, _, _, _| false)?;
        let Body { job, root, git, .. } = plan.ok_or(io::ErrorKind::InvalidData)?.body;
        Ok((job, root, git))
    }

    /// Makes a change set durable, with its old and new contents. The workspace is not touched.
    pub fn stage(&self, execution: &str, set: &ChangeSet, origin: Origin) -> Result<(), Refusal> {
        if set.entries.is_empty() {
            return Ok(());
        }
        let path = self.path(execution)?;
        self.make_directory()?;
        self.check_room(set)?;
        let roots = Roots::open(&set.root, set.git.as_ref())?;
        let mut draft = Draft::create(&path).map_err(storage(&path))?;
        for entry in &set.entries {
            let copy = |node: &Node, opened: io::Result<Option<Opened>>, out: &mut dyn Write| {
                let opened = opened.map_err(failed(&entry.path))?;
                match opened.map(|it| node::copy(it.content(), out)).transpose().map_err(storage(&path))? {
                    Some((_, digest)) if digest == node.digest => Ok(()),
                    _ => Err(conflict([entry.path.as_path()])),
                }
            };
            if let Some(node) = &entry.before {
                draft.add(node, |out| copy(node, roots.open_at(&entry.path), out))?;
            }
            if let Some(node) = &entry.after {
                draft.add(node, |out| copy(node, set.open_new(&roots, &entry.path), out))?;
            }
        }
        let body = Body {
            job: set.job.clone(),
            origin: Some(origin),
            root: set.root.clone(),
            git: set.git.clone(),
            entries: set.entries.clone(),
        };
        draft.finish(&body).map_err(storage(&path))?;
        fault::point("commit.staged");
        Ok(())
    }

    /// Applies a step's staged plan whole, or refuses with nothing applied.
    pub fn commit(&self, execution: &str, grant: &VerifiedGrant) -> Result<Settled, Refusal> {
        self.apply(execution, |body| check_authority(execution, body, grant))
    }

    fn apply(
        &self,
        execution: &str,
        may_begin: impl FnOnce(&Body) -> Result<(), Refusal>,
    ) -> Result<Settled, Refusal> {
        let plan = self.lock(execution)?.ok_or_else(|| missing(execution))?;
        match plan.state {
            State::Staged => may_begin(&plan.body)?,
            State::Dead => return Err(missing(execution)),
            _ => return Ok(settle(&plan, execution, WhenStuck::Ask)),
        }
        let roots = Roots::open(&plan.body.root, plan.body.git.as_ref())?;
        let pass = Pass::look(&plan, &roots, execution, Direction::Forward, false);
        if !pass.strangers.is_empty() {
            return Err(conflict(pass.strangers));
        }
        if let Err(error) = plan.set_state(State::Applying) {
            // The byte may have been written all the same, and must not start a recovery.
            let _ = plan.set_state(State::Staged);
            return Err(storage(&self.directory)(error));
        }
        fault::point("commit.begun");
        let refusal = match pass.run() {
            Ok(()) => return Ok(conclude(&plan, State::Applied, &BTreeSet::new())),
            Err(Failure::Changed(path)) => conflict([path.as_path()]),
            Err(Failure::Io(path, error)) => failed(&path)(error),
        };
        match drive(&plan, &roots, execution, Direction::Back, WhenStuck::RollBack) {
            // Nothing was applied, so it may be committed again once the cause is mended.
            Settled::Untouched => {
                plan.set_state(State::Staged).map_err(storage(&self.directory)).and(Err(refusal))
            }
            stuck => Ok(stuck),
        }
    }

    /// Takes back applied plans, given oldest first, as one new plan.
    pub fn undo(&self, execution: &str, plans: &[String]) -> Result<Settled, Refusal> {
        let path = self.path(execution)?;
        match History::read(self, plans)? {
            Some(history) if history.stage_undo(&path)? => {
                fault::point("commit.undo");
                self.apply(execution, |_| Ok(()))
            }
            _ => Ok(applied(Vec::new())),
        }
    }

    /// Finishes a commit that had begun. One that had not can never begin afterwards.
    pub fn recover(&self, execution: &str, when_stuck: WhenStuck) -> Result<Settled, Refusal> {
        // An empty file takes the name from a supervisor that is dying, but has yet to stage or commit.
        // If even that cannot be made, neither can a plan.
        let path = self.path(execution)?;
        let _ = self
            .make_directory()
            .map(|()| OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path));
        files::remove(&store::draft_path(&path)).map_err(storage(&path))?;
        Ok(self.lock(execution)?.map_or(Settled::Untouched, |plan| settle(&plan, execution, when_stuck)))
    }

    /// Whether the plan was applied, and all that it changed is still as it left it.
    pub fn intact(&self, execution: &str) -> Result<bool, Refusal> {
        let Some(plan) = self.lock(execution)?.filter(|it| it.state == State::Applied) else {
            return Ok(false);
        };
        // Nothing is intact in a workspace that is gone, or has been replaced.
        let Ok(roots) = Roots::open(&plan.body.root, plan.body.git.as_ref()) else { return Ok(false) };
        Ok(Pass::look(&plan, &roots, execution, Direction::Forward, true).has_arrived())
    }

    pub fn changes(&self, execution: &str) -> Result<Vec<Change>, Refusal> {
        Ok(changes::changes(&self.get(execution)?.body.entries))
    }

    /// Sends each file before the first of these plans and after the last, a page at a time.
    pub fn diff(
        &self,
        plans: &[String],
        largest: u64,
        send: &mut dyn FnMut(Vec<DiffPart>) -> io::Result<()>,
    ) -> Result<(), Refusal> {
        match History::read(self, plans)? {
            Some(history) => history.diff(largest, &mut Pages::new(send)),
            None => Ok(()),
        }
    }

    /// Deletes plans, unless they are half applied.
    pub fn forget(&self, plans: &[String]) -> Result<(), Refusal> {
        let forget = |execution: &String| {
            let (path, plan) = (self.path(execution)?, self.lock(execution)?);
            if plan.as_ref().is_none_or(|it| !matches!(it.state, State::Applying | State::RollingBack)) {
                files::remove(&store::draft_path(&path)).and(files::remove(&path)).map_err(storage(&path))?;
            }
            Ok(())
        };
        // One that cannot be read must not keep the others.
        let outcomes: Vec<_> = plans.iter().map(forget).collect();
        outcomes.into_iter().collect()
    }

    fn path(&self, execution: &str) -> Result<PathBuf, Refusal> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
        if !(1..=64).contains(&execution.len()) || !execution.bytes().all(plain) {
            let message = format!("{} is not the id of an execution.", text::quote(execution));
            return Err(Refusal::new(Code::InvalidRequest, message, "`writ log` shows the ids."));
        }
        Ok(self.directory.join(execution))
    }

    fn make_directory(&self) -> Result<(), Refusal> {
        match DirBuilder::new().mode(0o700).create(&self.directory) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made.and_then(|()| files::sync_parent(&self.directory)).map_err(storage(&self.directory)),
        }
    }

    /// Waits until no other supervisor works on the plan. The lock ends with its holder.
    fn lock(&self, execution: &str) -> Result<Option<Plan>, Refusal> {
        self.open(execution, File::lock)
    }

    /// For reading only what never changes.
    fn get(&self, execution: &str) -> Result<Plan, Refusal> {
        self.open(execution, |_| Ok(()))?.ok_or_else(|| missing(execution))
    }

    fn open(&self, execution: &str, lock: impl Fn(&File) -> io::Result<()>) -> Result<Option<Plan>, Refusal> {
        let path = self.path(execution)?;
        match OpenOptions::new().read(true).write(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => file
                .and_then(|file| lock(&file).and_then(|()| Plan::read(file, self.same_entries)))
                .map_err(storage(&path)),
        }
    }

    /// Keeps a job's undo data within its `disk` limit.
    fn check_room(&self, set: &ChangeSet) -> Result<(), Refusal> {
        let wanted: u64 =
            set.entries.iter().flat_map(|it| it.before.iter().chain(&it.after)).map(|it| it.size).sum();
        if wanted < LARGE {
            return Ok(());
        }
        let stored = std::fs::read_dir(&self.directory).map_err(storage(&self.directory))?.flatten();
        let large = stored
            .filter_map(|it| Some((it.metadata().ok()?.len(), it.file_name())))
            .filter(|it| it.0 >= LARGE);
        let own = large
            .filter(|(_, name)| self.get(&name.to_string_lossy()).is_ok_and(|it| it.body.job == set.job));
        if wanted.saturating_add(own.map(|it| it.0).sum()) <= set.disk {
            return Ok(());
        }
        let (job, limit) = (&set.job, text::size(set.disk));
        let message =
            format!("The undo data of `{job}` would exceed {limit} (`limits.disk`), so nothing was applied.");
        Err(Refusal::new(
            Code::LimitReached,
            message,
            "Ask the operator to raise `limits.disk` and authorize the job again.",
        ))
    }
}

/// Refuses unless `grant` is the one that the plan was staged under, and its time has not run out.
fn check_authority(execution: &str, plan: &Body, grant: &VerifiedGrant) -> Result<(), Refusal> {
    let expires_at = match &plan.origin {
        Some(Origin::Step { grant: id, expires_at }) if *id == grant.id => *expires_at,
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

/// Brings a plan, in whatever state, to rest.
fn settle(plan: &Plan, execution: &str, when_stuck: WhenStuck) -> Settled {
    let direction = match (plan.state, when_stuck) {
        // Rolling back a finished undo would commit a step's changes again, with no grant.
        (State::Applied, _) => return applied(changes::changes(&plan.body.entries)),
        (State::Dead, _) => return Settled::Untouched,
        (State::Staged, _) => return conclude(plan, State::Dead, &BTreeSet::new()),
        (_, WhenStuck::RollBack) | (State::RollingBack, WhenStuck::Ask) => Direction::Back,
        (State::GivenUp, WhenStuck::Ask) | (_, WhenStuck::GiveUp) => {
            return match plan.set_state(State::GivenUp) {
                Ok(()) => Settled::Stuck("The operator has given it up.".to_owned()),
                Err(error) => unrecorded(&error),
            };
        }
        (_, WhenStuck::Ask | WhenStuck::Finish) => Direction::Forward,
    };
    fault::point("commit.recovering");
    match Roots::open(&plan.body.root, plan.body.git.as_ref()) {
        Ok(roots) => drive(plan, &roots, execution, direction, when_stuck),
        // The workspace may only have been moved, and it is still torn wherever it is.
        Err(refusal) => Settled::Stuck(refusal.message),
    }
}

/// Takes a half-applied plan to one of its ends.
fn drive(
    plan: &Plan,
    roots: &Roots,
    execution: &str,
    direction: Direction,
    when_stuck: WhenStuck,
) -> Settled {
    apply::sweep(plan, roots, execution);
    let look = || Pass::look(plan, roots, execution, direction, true);
    let mut pass = look();
    let stuck = |paths: String| {
        Settled::Stuck(format!("Someone else changed {paths} while the commit was half applied."))
    };
    // Someone else's edit can be passed over, but a file that cannot be read may be either side of the plan.
    if let Some((path, error)) = pass.unreadable.take() {
        return Settled::Stuck(failed(path)(error).message);
    }
    if when_stuck == WhenStuck::Ask && !pass.strangers.is_empty() {
        return stuck(name::list(pass.strangers));
    }
    let (during, end) = match direction {
        Direction::Forward => (State::Applying, State::Applied),
        Direction::Back => (State::RollingBack, State::Dead),
    };
    if let Err(error) = plan.set_state(during) {
        return unrecorded(&error);
    }
    if direction == Direction::Back {
        fault::point("commit.rolling_back");
        // What fails here fails again below, and is reported there.
        let _ = pass.make_room();
        pass = look();
    }
    let Err(failure) = pass.run() else { return conclude(plan, end, &pass.strangers) };
    apply::sweep(plan, roots, execution);
    match failure {
        Failure::Changed(path) => stuck(name::quote(&path)),
        Failure::Io(path, error) => Settled::Stuck(failed(&path)(error).message),
    }
}

fn conclude(plan: &Plan, end: State, left_out: &BTreeSet<&Path>) -> Settled {
    match plan.set_state(end) {
        Err(error) => unrecorded(&error),
        Ok(()) if end == State::Dead => Settled::Untouched,
        Ok(()) => {
            fault::point("commit.applied");
            let mut changes = changes::changes(&plan.body.entries);
            changes.retain(|it| !left_out.contains(name::parse(&it.path).as_path()));
            applied(changes)
        }
    }
}

/// Lists as many changes as one step can make, so that the answer and its receipt always fit in a message.
fn applied(mut changes: Vec<Change>) -> Settled {
    let (mut listed, mut name_bytes) = (0, 0);
    for change in changes.iter().take(MAX_CHANGES) {
        name_bytes += text::json(&change.path).len();
        if name_bytes > MAX_NAME_BYTES {
            break;
        }
        listed += 1;
    }
    let unlisted = (changes.len() - listed) as u64;
    changes.truncate(listed);
    Settled::Applied { changes, unlisted }
}

fn unrecorded(error: &io::Error) -> Settled {
    Settled::Stuck(format!("The state of the commit cannot be recorded: {error}."))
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
