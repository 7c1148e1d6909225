//! The life of a step, from the broker's request to the answer.

use super::broker::Broker;
use super::caches::{self, Caches};
use super::draft::has_linked_git;
use super::git::Finished;
use super::meter::Meter;
use super::sandbox::Sandbox;
use super::watch::Watch;
use super::{Session, call, masks};
use crate::authority::Authority;
use crate::jailer;
use crate::outside::{Outside, Reaching, Sockets};
use std::path::{Path, PathBuf};
use std::time::Duration;
use writ_ipc::fault;
use writ_jailer::Storage;
use writ_jailer::requests::{BuildOptions, Built, BuiltView};
use writ_protocol::job::{Check, Job, SHELL, Task};
use writ_protocol::launch::{Reply, Run};
use writ_protocol::params::{self, Values};
use writ_protocol::receipt::{Discarded, End, MAX_DISCARDED, Ran};
use writ_protocol::{Code, Digest, Refusal, now, rules, text};
use writ_workspace::scope::Denial;
use writ_workspace::{Began, ChangeSet, Plans, Tree};

const APART_FROM_THE_SHELL: &str = "A check sees only what will land. It does not see the shell's caches, home, /tmp, \
    processes or discarded files.";

/// A request that the grant allows.
pub struct Execution<'a> {
    pub run: &'a Run,
    pub job: &'a Job,
    pub task: Task<'a>,
    pub values: Values,
    pub authority: &'a Authority,
    pub began: Option<Began>,
}

impl Execution<'_> {
    pub fn time_left(&self) -> Duration {
        self.authority.time_left(&self.run.target)
    }

    pub fn outside(&self, sockets: Sockets) -> Result<Outside, Refusal> {
        let Some(action) = self.task.action().filter(|action| action.reach.is_outside()) else {
            return Ok(Outside::default());
        };
        let (job, command, run, values) = (self.job, self.task.command(), self.run, &self.values);
        Outside::start(&Reaching { job, action, command, run, values }, sockets)
    }

    fn stage(&self, set: &ChangeSet, plans: &Plans) -> Result<Option<String>, Refusal> {
        let (execution, origin) = (&self.run.execution, self.authority.origin(&self.run.target)?);
        match self.task {
            Task::Step(step) if step.irreversible => {
                plans.stage_irreversible(execution, set, origin).map(|()| None)
            }
            _ => plans.stage(execution, set, origin),
        }
    }
}

/// A directory as the step sees it, with paths by which the supervisor reaches what is behind it.
pub struct View {
    pub at: PathBuf,
    pub is_cache: bool,
    /// Where the step's changes go.
    pub upper: PathBuf,
    /// For a cache, the real directory that it starts from, if there is one.
    pub real: Option<PathBuf>,
}

impl Session<'_> {
    /// An error means that nothing ran.
    pub(super) fn run(&mut self, run: &Run, broker: &mut Broker) -> Result<Reply, Refusal> {
        let authority = &*self.authority.clone();
        let job = authority.job();
        let is_outside = job.task(&run.target)?.action().is_some_and(|action| action.reach.is_outside());
        // A local step is prepared while the broker syncs its start record. One with outside effects waits for the sync.
        if is_outside && !broker.lets_go() {
            return Ok(Reply::Ran(Box::new(Ran { end: End::Killed, ..Ran::default() })));
        }
        let task = authority.allow(&run.target)?;
        // A trial has one session for all its steps.
        self.server.take_if(|server| task.server() != Some(server.name()));
        let values = params::check(job, task, &run.params)?;
        let check = if let Task::Check(check) = task { Some(check) } else { None };
        // Evidence and outside effects cannot be taken back, so for those no watch is trusted.
        if let Some(tree) = &mut self.tree
            && (check.is_some() || is_outside || task.reaches_outside())
        {
            tree.check_pins()?;
        }
        let begin = if task.is_builtin_read() { Tree::begin_reading } else { Tree::begin };
        let also_hidden = self.drafting.as_mut().map(|drafting| drafting.before(job, task)).transpose()?;
        let mut began = self.tree.as_mut().map(begin).transpose()?;
        if let (Some(began), Some(also_hidden)) = (&mut began, also_hidden) {
            began.hidden.extend(also_hidden);
        }
        // Saved output is not scrubbed, so it could hold the secret.
        if let (Some(tree), Some(began), Task::Builtin(..)) = (&self.tree, &mut began, task) {
            began.hidden.extend(tree.matching(&job.saved_with_secrets())?);
        }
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
        let execution = Execution { run, job, task, values, authority, began };
        fault::point("worker.allowed");

        let mut ran = match (task.action(), task.command()) {
            _ if task.server().is_some() => self.call_tool(&execution, broker)?,
            (Some(action), None) => {
                call::follow(&execution, action, execution.outside(&mut call::no_sandbox)?, broker)
            }
            _ => self.in_sandbox(&execution, broker)?,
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
        ran.warnings.extend(execution.began.into_iter().flat_map(|began| began.warnings));
        fault::point("worker.staged");
        Ok(Reply::Ran(Box::new(ran)))
    }

    /// Notes whether the inputs of a check, or of a step that another requires, stayed as they were `before`.
    fn digest_again(&mut self, execution: &Execution, before: Digest, ran: &mut Ran) -> Result<(), Refusal> {
        let after = match (&mut self.tree, &execution.began, execution.task) {
            (Some(tree), Some(began), Task::Check(check)) => tree.digest_after(check, began)?,
            (Some(tree), Some(began), _) => {
                let (after, untouched) = match &self.plans {
                    Some(plans) if ran.unlisted_changes > 0 => {
                        tree.digest_apart_from(&plans.changes(&execution.run.execution)?, Some(began))?
                    }
                    _ => tree.digest_apart_from(&ran.changes, Some(began))?,
                };
                ran.untouched = Some(untouched);
                after
            }
            _ => before,
        };
        ran.inputs = Some((before, after));
        Ok(())
    }

    fn in_sandbox(&mut self, execution: &Execution, broker: &mut Broker) -> Result<Ran, Refusal> {
        let mut caches = self.caches(execution)?;
        let hidden = execution.began.as_ref().map_or(&[][..], |began| &began.hidden);
        let options = self.options(execution, hidden, caches.as_ref())?;
        let mut sandbox = Sandbox::request(options)?;
        self.has_sandbox = true;
        let views = self.views(execution, &sandbox.built, caches.as_ref())?;
        let cache_warm =
            views.iter().any(|view| view.real.is_some()) || caches.as_ref().is_some_and(Caches::is_warm);
        let notes = caches.as_mut().map_or(Ok(Vec::new()), |caches| caches.follow_real(&views))?;
        fault::point("worker.built");

        // A built-in step builds nothing, and writes to no cache.
        caches.take_if(|_| matches!(execution.task, Task::Builtin(..)));
        let written = views.iter().filter(|view| caches.is_some() || !view.is_cache);
        let mut meter = Meter::start(
            written.map(|view| view.upper.clone()).collect(),
            sandbox.built.first_process,
            execution.job.limits.disk,
            caches.as_ref().map(Caches::usage).unwrap_or_default(),
            self.given.is_single_user,
        );
        let mut ran = caches.as_mut().map_or(Ok(()), Caches::begin).and_then(|()| {
            let outside = execution.outside(&mut |wanted| sandbox.socket(wanted))?;
            Watch::new(execution, broker, &mut meter, self.given.cgroup, outside).run(&mut sandbox)
        });
        fault::point("worker.ended");

        if let Ok(ran) = &mut ran {
            ran.cache_warm = cache_warm;
            ran.warnings.extend(notes);
            if !ran.succeeded && matches!(execution.task, Task::Check(check) if !check.share_cache) {
                let all = jailer::path_of(&self.storage(execution)?.1.caches);
                let of_steps = all.join(cache_name(execution.job, CacheSet::Steps));
                ran.warnings.extend(caches::unshared(&of_steps, &views));
            }
            if !ran.succeeded && execution.job.shell && matches!(execution.task, Task::Check(_)) {
                ran.warnings.push(APART_FROM_THE_SHELL.to_owned());
            }
            caches = self.take_changes(execution, &views, caches, ran, &mut |_| {});
        }
        // A step may have left a link in one cache where another is mounted. Starting afresh removes it.
        caches.take_if(|_| ran.as_ref().is_err_and(|refusal| refusal.code == Code::SandboxUnavailable));
        if let Some(caches) = caches {
            caches.keep(meter.usage);
        }
        ran
    }

    /// The uid that the step runs as, and where it leaves its files.
    fn storage(&self, execution: &Execution) -> Result<(u32, &Storage), Refusal> {
        let user = execution.task.action().and_then(|action| action.reach.user.as_ref());
        let uid = user.map_or(self.given.uid, |user| user.uid);
        let storage = self.given.storage.get(&uid).ok_or("writ is not running as root");
        Ok((uid, storage.map_err(jailer::WALL.cannot("run a step as another user"))?))
    }

    /// Steps share one set, and checks another.
    fn caches(&self, execution: &Execution) -> Result<Option<Caches>, Refusal> {
        if execution.job.cache.is_empty() {
            return Ok(None);
        }
        let (uid, storage) = self.storage(execution)?;
        let for_checks = matches!(execution.task, Task::Check(check) if !check.share_cache);
        let set = if for_checks { CacheSet::Checks } else { CacheSet::Steps };
        let sources = self.drafting.as_ref().map(|drafting| drafting.sources_for(set)).unwrap_or_default();
        let (all, tree) = (jailer::path_of(&storage.caches), self.path_to_tree());
        Caches::open(uid, &all, cache_name(execution.job, set), tree.as_deref(), sources).map(Some)
    }

    /// A path to the top of the tree that steps work on.
    fn path_to_tree(&self) -> Option<PathBuf> {
        match &self.drafting {
            Some(drafting) => Some(drafting.draft.path_to_candidate()),
            None => self.authority.job().workspace.as_ref().map(|workspace| jailer::path_to(&workspace.root)),
        }
    }

    pub(super) fn options(
        &mut self,
        execution: &Execution,
        hidden: &[PathBuf],
        caches: Option<&Caches>,
    ) -> Result<BuildOptions, Refusal> {
        let mut options = BuildOptions {
            target: execution.run.target.clone(),
            hidden: hidden.iter().map(Into::into).collect(),
            hidden_elsewhere: masks::candidates(&execution.job.hide)?,
            cache_layers: caches.map(Caches::name_of_layers),
            freshen: caches.map(Caches::stale).unwrap_or_default(),
            git_settings: PathBuf::new(),
            substitutes: Vec::new(),
            substitute_layers: PathBuf::new(),
            draft: self.drafting.as_ref().map(|drafting| drafting.layers(execution.job, execution.task)),
        };
        let workspace = self.tree.as_ref().filter(|_| self.drafting.is_none());
        self.git.prepare(workspace, execution.task, hidden, &mut options)?;
        Ok(options)
    }

    /// The workspace's come first.
    pub(super) fn views(
        &self,
        execution: &Execution,
        built: &Built,
        caches: Option<&Caches>,
    ) -> Result<Vec<View>, Refusal> {
        let session = jailer::path_of(&self.storage(execution)?.1.session);
        let view = |BuiltView { at, is_cache, has_lower, upper }: &BuiltView| View {
            at: at.clone(),
            is_cache: *is_cache,
            upper: caches
                .filter(|_| *is_cache)
                .map_or_else(|| session.join(upper), |caches| caches.upper(at)),
            real: (*is_cache && *has_lower).then(|| self.real_cache(execution.job, at)),
        };
        Ok(built.views.iter().map(view).collect())
    }

    /// A path to the real directory of the cache at `at`. The owner may be unable to pass the directories above it.
    fn real_cache(&self, job: &Job, at: &Path) -> PathBuf {
        if let Some(workspace) = &job.workspace
            && let Ok(inside) = at.strip_prefix(&workspace.root.path)
        {
            return jailer::path_to(&workspace.root).join(inside);
        }
        match self.given.real_caches.get(at) {
            Some(held) if at.symlink_metadata().is_err() => jailer::path_of(held),
            _ => at.to_owned(),
        }
    }

    /// Reads what the step changed in its view, and stages that. Returns the caches if they can be kept.
    /// `seen` is shown the changes, if they can be read.
    pub(super) fn take_changes(
        &mut self,
        execution: &Execution,
        views: &[View],
        caches: Option<Caches>,
        ran: &mut Ran,
        seen: &mut dyn FnMut(&ChangeSet),
    ) -> Option<Caches> {
        if ran.end == End::Lost || ran.end == End::Limit("disk".into()) {
            return None;
        }
        if execution.task.is_builtin_read() {
            return caches;
        }
        let (Some(top), Some(changes)) = (self.path_to_tree(), self.read_changes(execution, views, ran))
        else {
            return caches;
        };
        let (upper, is_trial) = (&views.first()?.upper, execution.authority.is_trial());
        let set = match changes {
            Ok(set) => set,
            // The broker knows why it was killed, and that is what the agent must hear.
            Err(_) if ran.end == End::Killed => return None,
            Err(refusal) => {
                fail(ran, refusal);
                return None;
            }
        };
        // A trial's view keeps its edits, so they never leave a cache stale.
        let caches = match caches {
            Some(caches) if !is_trial => caches.note_edits(&top, upper, &set),
            kept => kept,
        };
        seen(&set);
        stage(execution, set, self.plans.as_ref()?, ran);
        caches
    }

    /// How the view differs from the files. `None` for a job without a workspace.
    pub(super) fn read_changes(
        &mut self,
        execution: &Execution,
        views: &[View],
        ran: &mut Ran,
    ) -> Option<Result<ChangeSet, Refusal>> {
        let (tree, began, upper) = (self.tree.as_mut()?, execution.began.as_ref()?, &views.first()?.upper);
        let git_upper =
            views.get(1).filter(|_| has_linked_git(execution.job)).map(|view| view.upper.as_path());
        let step =
            Finished { task: execution.task, began, upper, git_upper, is_in_draft: self.drafting.is_some() };
        Some(self.git.changes(tree, &step, execution.authority.is_trial(), ran))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CacheSet {
    Steps,
    Checks,
    Shell,
}

/// The name of a set of caches. A job that is granted for another workspace gets other ones.
pub fn cache_name(job: &Job, set: CacheSet) -> PathBuf {
    let root = job.workspace.as_ref().map(|workspace| &workspace.root);
    let digest = match set {
        CacheSet::Shell => Digest::of_json(&(root, SHELL)),
        _ => Digest::of_json(&(root, set == CacheSet::Checks)),
    };
    digest.hex().into()
}

/// Makes the changes of a step that succeeded durable as a plan. The workspace is not touched.
fn stage(execution: &Execution, set: ChangeSet, plans: &Plans, ran: &mut Ran) {
    // A built-in step asks for one change, so a part of it is of no use: half a move would lose the file.
    // So would half of a tool's.
    let may_move = execution.task.server().is_some() && set.changes().any(|change| change.after.is_none());
    if ran.succeeded
        && (may_move || matches!(execution.task, Task::Builtin(builtin, _) if builtin.changes_files()))
        && let Some(refusal) = partly_discarded(&set)
    {
        fail(ran, refusal);
    }
    if ran.succeeded
        && let Some(refusal) = execution.task.stdout().and_then(|template| unsaved_output(template, &set))
    {
        fail(ran, refusal);
    }
    let (changes, unlisted) = set.listed_changes();
    ran.discarded_total = set.discarded_total;
    if ran.succeeded {
        match if execution.authority.is_trial() { Ok(None) } else { execution.stage(&set, plans) } {
            Ok(warning) => {
                (ran.changes, ran.unlisted_changes) = (changes, unlisted);
                ran.warnings.extend(warning);
            }
            Err(refusal) => fail(ran, refusal),
        }
    } else {
        let failed = |path| Discarded { path, reason: Discarded::STEP_FAILED.to_owned() };
        ran.discarded.extend(changes.into_iter().map(|change| failed(change.path)));
        ran.discarded_total += unlisted;
    }
    ran.discarded_total += ran.discarded.len() as u64;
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

fn unsaved_output(template: &str, set: &ChangeSet) -> Option<Refusal> {
    let output = rules::glob(&now::pattern(template)).ok()?.compile_matcher();
    let lost = set.discarded.iter().find(|discarded| output.is_match(&discarded.path))?;
    let message = format!("Its output cannot be saved as {}: {}.", text::quote(&lost.path), lost.reason);
    Some(Refusal::new(Code::PathDenied, message, "Ask the operator to correct its `stdout`."))
}

/// A job without a workspace has no inputs.
pub fn inputs(tree: &mut Option<Tree>, check: &Check) -> Result<Digest, Refusal> {
    tree.as_mut().map_or(Ok(Digest::of("")), |tree| tree.digest(check))
}

fn fail(ran: &mut Ran, why: Refusal) {
    ran.succeeded = false;
    ran.problem.get_or_insert(why);
}
