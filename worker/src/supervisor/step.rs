//! The life of a step, from the broker's request to the answer.

use super::authority::Authority;
use super::broker::Broker;
use super::caches::{self, Caches};
use super::design::{self, Design};
use super::git::Finished;
use super::meter::Meter;
use super::watch::Watch;
use super::{Session, call, order};
use crate::outside::{Errand, Outside, Sockets};
use crate::sandbox::Sandbox;
use crate::sandbox::blueprint::Blueprint;
use std::path::{Path, PathBuf};
use std::time::Duration;
use writ_ipc::fault;
use writ_protocol::job::{Check, Job, Task};
use writ_protocol::launch::{Reply, Run};
use writ_protocol::params::{self, Values};
use writ_protocol::receipt::{Discarded, End, MAX_DISCARDED, Ran};
use writ_protocol::{Code, Digest, Refusal, text};
use writ_workspace::scope::Denial;
use writ_workspace::{Began, ChangeSet, Plans, Tree};

/// A request that the grant allows.
pub struct Execution<'a> {
    pub run: &'a Run,
    pub job: &'a Job,
    pub task: Task<'a>,
    pub values: Values,
    /// It gives evidence or has effects outside, and neither can be taken back.
    is_final: bool,
    authority: &'a Authority,
    began: Option<Began>,
}

impl Execution<'_> {
    pub fn time_left(&self) -> Duration {
        self.authority.time_left(&self.run.target)
    }

    fn stage(&self, set: &ChangeSet, plans: &Plans) -> Result<(), Refusal> {
        plans.stage(&self.run.execution, set, self.authority.origin(&self.run.target)?)
    }
}

impl Session {
    /// An error means that nothing ran.
    pub(super) fn run(&mut self, run: &Run, plans: &Plans, broker: &mut Broker) -> Result<Reply, Refusal> {
        let authority = &*self.authority.clone();
        let job = authority.job();
        let is_outside = job.task(&run.target)?.action().is_some_and(|it| it.reach.is_outside());
        // Any other is got ready while the broker records its start.
        if is_outside && !broker.lets_go() {
            return Ok(Reply::Ran(Box::new(Ran { end: End::Killed, ..Ran::default() })));
        }
        let task = authority.allow(&run.target)?;
        let values = params::check(job, task, &run.params)?;
        let check = if let Task::Check(check) = task { Some(check) } else { None };
        let is_final = check.is_some() || is_outside;
        // For what is final, no watch is trusted.
        self.tree.as_mut().filter(|_| is_final).map_or(Ok(()), Tree::check_pins)?;
        let begin = if task.is_builtin_read() { Tree::begin_reading } else { Tree::begin };
        let began = self.tree.as_mut().map(begin).transpose()?;
        // A built-in read runs none of the workspace's code, so it needs no pin to hold.
        let changed_pin = match self.tree.as_mut().map(Tree::check_watched_pins) {
            Some(Err(refusal)) if refusal.code == Code::PinChanged && task.is_builtin_read() => Some(refusal),
            Some(Err(refusal)) => return Err(refusal),
            _ => None,
        };
        let whole_workspace = Check::default();
        let is_required = job.is_required_step(&run.target) && !authority.is_trial();
        let bound_to = check.or(is_required.then_some(&whole_workspace));
        let before = bound_to.map(|check| inputs(&mut self.tree, check)).transpose()?;
        let execution = Execution { run, job, task, values, is_final, authority, began };
        fault::point("worker.allowed");

        let mut ran = match (task.action(), task.command()) {
            (Some(action), None) => {
                call::follow(&execution, action, self.outside(&execution, &mut call::no_sandbox)?, broker)
            }
            _ => self.in_sandbox(&execution, plans, broker)?,
        };

        if let Some(before) = before
            && let Err(refusal) = self.digest_again(&execution, before, &mut ran)
        {
            fail(&mut ran, refusal);
        }
        if let Some(refusal) = changed_pin {
            ran.pins_changed = true;
            ran.warnings
                .push(format!("{} Until the operator has seen to that, you can only read.", refusal.message));
        }
        ran.warnings.extend(execution.began.into_iter().flat_map(|it| it.warnings));
        fault::point("worker.staged");
        Ok(Reply::Ran(Box::new(ran)))
    }

    /// Notes whether the inputs of a check, or of a step that another requires, stayed as they were `before`.
    fn digest_again(&mut self, execution: &Execution, before: Digest, ran: &mut Ran) -> Result<(), Refusal> {
        let after = match (&mut self.tree, &execution.began, execution.task) {
            (Some(tree), Some(began), Task::Check(check)) => tree.digest_after(check, began)?,
            (Some(tree), Some(began), _) => {
                let (after, untouched) = tree.digest_apart_from(&ran.changes, Some(began))?;
                ran.untouched = Some(untouched);
                after
            }
            _ => before,
        };
        ran.inputs = Some((before, after));
        Ok(())
    }

    fn in_sandbox(&mut self, it: &Execution, plans: &Plans, broker: &mut Broker) -> Result<Ran, Refusal> {
        let mut caches = self.caches(it)?;
        let mut blueprint = self.blueprint(it, caches.as_ref())?;
        if let (Some(git), Some(tree), Some(began)) = (&mut self.git, &self.tree, &it.began) {
            git.prepare(tree, it.task, &began.hidden, &mut blueprint)?;
        }
        let seeded = blueprint.views.iter().any(|view| view.is_cache && view.lower.is_some());
        let cache_warm = seeded || caches.as_ref().is_some_and(Caches::is_warm);
        let mut notes = Vec::new();
        if let Some(caches) = &mut caches {
            notes = caches.follow_real(&blueprint.views, |tree| self.sandboxes.discard(tree))?;
        }
        let mut sandbox = self.sandboxes.take(blueprint, it.job, it.is_final)?;
        fault::point("worker.built");

        // A built-in step builds nothing, and writes to no cache.
        caches.take_if(|_| matches!(it.task, Task::Builtin(..)));
        let mut meter = Meter::start(&sandbox, caches.as_ref().map(Caches::usage));
        let mut ran = caches.as_mut().map_or(Ok(()), Caches::begin).and_then(|()| {
            let outside = self.outside(it, &mut |family| sandbox.socket(family))?;
            let (order, cgroup) =
                (order::of(it, &sandbox.blueprint, &outside), self.sandboxes.site.cgroup.as_ref());
            Watch::new(it, broker, &mut meter, cgroup, outside).run(&mut sandbox, &order)
        });
        fault::point("worker.ended");

        if let Ok(ran) = &mut ran {
            ran.cache_warm = cache_warm;
            ran.warnings.extend(notes);
            if !ran.succeeded && matches!(it.task, Task::Check(check) if !check.share_cache) {
                let of_steps = self.cache_directory(it, false);
                ran.warnings.extend(caches::unshared(&of_steps, &sandbox.blueprint.views));
            }
            caches = self.settle(it, &sandbox, caches, plans, ran);
        }
        caches.into_iter().for_each(|caches| caches.keep(meter.usage));
        self.sandboxes.retire(sandbox, !it.authority.is_trial());
        ran
    }

    fn outside(&self, it: &Execution, sockets: Sockets) -> Result<Outside, Refusal> {
        let Some(action) = it.task.action().filter(|action| action.reach.is_outside()) else {
            return Ok(Outside::default());
        };
        let (upstream, identity) = (self.layout.instance()?.proxy, self.slot.egress);
        let (job, command, run, values) = (it.job, it.task.command(), it.run, &it.values);
        Outside::start(&Errand { job, action, command, run, values, upstream, identity }, sockets)
    }

    /// Steps share one set and checks another. A trial's go when it ends.
    fn caches(&mut self, it: &Execution) -> Result<Option<Caches>, Refusal> {
        if it.job.cache.is_empty() {
            return Ok(None);
        }
        let root = it.job.workspace.as_ref().map(|it| &it.root);
        let for_checks = matches!(it.task, Task::Check(check) if !check.share_cache);
        let directory = self.cache_directory(it, for_checks);
        let (caches, old) = Caches::open(directory, root.map(|root| Path::new(&root.path)))?;
        old.into_iter().for_each(|tree| self.sandboxes.discard(tree));
        Ok(Some(caches))
    }

    fn cache_directory(&self, execution: &Execution, for_checks: bool) -> PathBuf {
        let root = execution.job.workspace.as_ref().map(|workspace| &workspace.root);
        let uid = design::user(execution.task).map(|user| user.uid);
        let home =
            if execution.authority.is_trial() { &self.sandboxes.directory } else { &self.slot.directory };
        home.join(Digest::of_json(&(root, for_checks, uid)).hex())
    }

    fn blueprint(&self, it: &Execution, caches: Option<&Caches>) -> Result<Blueprint, Refusal> {
        let hidden = it.began.as_ref().map_or(&[][..], |began| &began.hidden);
        let kept_in = if it.authority.is_trial() { &self.sandboxes.directory } else { Path::new("") };
        let (reach, identity) = (&self.reach, self.slot.step);
        Design { job: it.job, task: it.task, reach, identity, hidden, caches, kept_in }.blueprint()
    }

    /// Reads what the step changed in its view, and stages that. Returns the caches if they can be kept.
    fn settle(
        &mut self,
        it: &Execution,
        sandbox: &Sandbox,
        caches: Option<Caches>,
        plans: &Plans,
        ran: &mut Ran,
    ) -> Option<Caches> {
        if ran.end == End::Lost || ran.end == End::Limit("disk".into()) {
            return None;
        }
        if it.task.is_builtin_read() {
            return caches;
        }
        let (Some(tree), Some(began), Some(workspace)) = (&mut self.tree, &it.began, &it.job.workspace)
        else {
            return caches;
        };
        let (upper, git) = (sandbox.upper(0)?, workspace.git.as_ref().and(sandbox.upper(1)));
        let step = Finished { task: it.task, began, upper: &upper, git_upper: git.as_deref() };
        let set = self.git.as_mut()?.changes(tree, &step, it.authority.is_trial(), ran);
        let set = set.map_err(|refusal| fail(ran, refusal)).ok()?;
        // A trial's view keeps its edits, so they never leave a cache stale.
        let caches = match it.authority.is_trial() {
            true => caches,
            false => caches.and_then(|caches| caches.note_edits(workspace.root.path.as_ref(), &upper, &set)),
        };
        stage(it, set, plans, ran);
        caches
    }
}

/// Makes the changes of a step that succeeded durable as a plan. The workspace is not touched.
fn stage(it: &Execution, set: ChangeSet, plans: &Plans, ran: &mut Ran) {
    // A built-in step asks for one change, so a part of it is of no use: half a move would lose the file.
    if ran.succeeded
        && matches!(it.task, Task::Builtin(builtin, _) if builtin.changes_files())
        && let Some(refusal) = partly_discarded(&set)
    {
        fail(ran, refusal);
    }
    if ran.succeeded {
        match if it.authority.is_trial() { Ok(()) } else { it.stage(&set, plans) } {
            Ok(()) => ran.changes = set.changes(),
            Err(refusal) => fail(ran, refusal),
        }
    } else {
        let failed = |path| Discarded { path, reason: Discarded::STEP_FAILED.to_owned() };
        ran.discarded.extend(set.changes().into_iter().map(|it| failed(it.path)));
    }
    ran.discarded_total = set.discarded_total + ran.discarded.len() as u64;
    ran.discarded.extend(set.discarded);
    ran.discarded.truncate(MAX_DISCARDED);
}

/// A file that only loses its set-id bits is still committed.
fn partly_discarded(set: &ChangeSet) -> Option<Refusal> {
    let lost = set.discarded.iter().find(|discarded| discarded.reason != Denial::SetId.reason())?;
    let message =
        format!("{} may not be changed: {}. Nothing was applied.", text::quote(&lost.path), lost.reason);
    Some(Refusal::new(Code::PathDenied, message, "Leave that path out, or ask the operator."))
}

/// A job without a workspace has no inputs.
pub fn inputs(tree: &mut Option<Tree>, check: &Check) -> Result<Digest, Refusal> {
    tree.as_mut().map_or(Ok(Digest::of("")), |tree| tree.digest(check))
}

fn fail(ran: &mut Ran, why: Refusal) {
    ran.succeeded = false;
    ran.problem.get_or_insert(why);
}
