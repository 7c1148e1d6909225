//! A session that is bound to a job: what the jailer does for its supervisor.

use crate::authority::Authority;
use crate::design::Design;
use crate::helpers::workspace::{self, Answer, Helper, answer};
use crate::helpers::{self, Owner};
use crate::reach::Reach;
use crate::requests::{BuildOptions, Request, State};
use crate::sandbox::cgroup::Cgroup;
use crate::sandbox::{Deadline, Shared};
use crate::sandboxes::Sandboxes;
use crate::session::{Session, misuse};
use crate::slot::Slot;
use crate::store::Store;
use crate::sys::Child;
use crate::{disk, hidden, inspect};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;
use writ_core::Refusal;
use writ_core::terms::{BUILTIN_TIMEOUT, Target};

pub struct Bound<'a> {
    pub session: &'a Session<'a>,
    pub authority: Authority,
    /// A later grant, under which the session's shell goes on.
    amended: Option<Authority>,
    pub reach: Reach,
    pub slot: Slot,
    pub shared: Shared,
    /// `None` for a job without a workspace.
    store: Option<Store>,
    sandboxes: Sandboxes,
    egress: Option<Child>,
}

impl<'a> Bound<'a> {
    pub fn open(session: &'a Session<'a>, authority: Authority) -> Result<Self, Refusal> {
        let (paths, resources, job) = (session.paths, session.resources, &authority.grant.job);
        let reach = Reach::new(&authority.grant.approvers, paths);
        for directory in job.directories() {
            reach.keep_apart("workspace", directory.path.as_ref())?;
            directory.open()?;
        }
        let slot = Slot::of_job(paths, &authority.instance, job)?;
        std::fs::create_dir_all(&resources.views).map_err(disk::unusable(resources.views.display()))?;
        let cgroup = resources.cgroup.as_ref().map(|path| Cgroup::make(path, &job.limits)).transpose()?;
        let shared = Shared { stage: paths.stage(), cgroup, idmaps: Default::default() };
        let sandboxes = Sandboxes::new(resources.views.clone());
        let store = Store::of_job(paths, job).map_err(disk::unusable(paths.stores().display()))?;
        Ok(Self { session, authority, amended: None, reach, slot, shared, store, sandboxes, egress: None })
    }

    /// Starts the supervisor, which answers the broker's `request`, and serves it. Gives its exit status.
    pub fn supervise(mut self, request: u64) -> Result<Option<i32>, Refusal> {
        let store = self.store.clone();
        let owner = store.as_ref().map_or_else(|| Owner::of_steps(self.slot.step), Store::owner);
        let mut supervisor = workspace::start_supervisor(&mut self, store, owner, request)?;
        while let Some((request, descriptors)) = supervisor.next_request() {
            let state = if self.sandboxes.is_running() { State::Running } else { State::Idle };
            let answer = self.serve(&mut supervisor, state, request, descriptors);
            supervisor.answer(answer);
            self.sandboxes.tidy_up(&mut self.shared, self.session.programs, &self.authority.authorization);
        }
        Ok(supervisor.wait())
    }

    fn serve(
        &mut self,
        supervisor: &mut Helper,
        state: State,
        request: Request,
        passed: Vec<OwnedFd>,
    ) -> Answer {
        let job = &self.authority.grant.job;
        match request {
            _ if !request.is_allowed_in(state) => Err(workspace::not_now(state)),
            Request::Plans(frame) => answer(self.session.work_on_plans(&frame, Some(&job.id))?),
            Request::VerifyAcceptance(signed) => {
                answer(self.authority.verify_acceptance(self.session.paths, &signed)?)
            }
            Request::Amend(signed) => {
                self.amended = Some(self.authority.amended(self.session.paths, signed)?);
                answer(())
            }
            Request::List { pattern, directory } => answer(hidden::list(job, pattern, directory.as_ref())?),
            Request::DigestHidden(matches) => answer(hidden::digest(job, &matches)?),
            Request::Build(options) => self.build(&options),
            Request::StartEgress(target) => self.start_egress(&target),
            Request::StopEgress => {
                self.egress = None;
                answer(())
            }
            Request::HeldFiles { pid, by_thread } => answer(inspect::held_files(pid, by_thread)),
            Request::KillStep => {
                self.sandboxes.kill(&self.shared);
                answer(())
            }
            Request::ReadMarks => {
                let marks = passed.iter().map(|file| inspect::marks(file, self.slot.step.single_user));
                answer(marks.collect::<Result<Vec<_>, _>>()?)
            }
            Request::Discard { uid, tree } => {
                self.sandboxes.discard(&self.in_caches(uid, &tree)?);
                answer(())
            }
            Request::Retire { again } => {
                self.sandboxes.retire(again);
                answer(())
            }
            _ => supervisor.serve(state, request, passed),
        }
    }

    fn build(&mut self, options: &BuildOptions) -> Answer {
        let time_left = self.authority.allow(&options.target)?;
        let action = self.authority.grant.job.task(&options.target).map(|task| &task.action);
        let blueprint =
            Design { bound: self, options, outside: action.map(|action| &action.reach) }.blueprint()?;
        // In a sandbox that is kept, the supervisor holds each command or call to the timeout.
        let timeout = match action {
            _ if self.authority.grant.job.keeps_sandbox(&options.target) => time_left,
            Some(action) => Duration::from_secs(action.timeout),
            None => Duration::from_secs(BUILTIN_TIMEOUT),
        };
        let has_network = blueprint.has_network;
        let (programs, authorization) = (self.session.programs, &self.authority.authorization);
        let sandbox = self.sandboxes.take(blueprint, &mut self.shared, programs, authorization)?;
        let descriptors =
            sandbox.hand_over(&options.target, &Deadline { timeout, time_left }, has_network)?;
        Ok((serde_json::json!(sandbox.describe(&self.session.resources.views)), descriptors))
    }

    fn start_egress(&mut self, target: &Target) -> Answer {
        let authority = self.amended.as_ref().unwrap_or(&self.authority);
        authority.allow(target)?;
        if !authority.grant.job.has_network(target) {
            return Err(misuse("asked for a network that the step does not have"));
        }
        let proxy = self.session.paths.instance()?.proxy;
        let (process, control) = helpers::egress::start(self.slot.egress)?;
        self.egress = Some(process);
        Ok((proxy.into(), vec![control.into()]))
    }

    /// Where the supervisor may write, for the steps with this uid, what lasts only for this session.
    pub fn scratch(&self, uid: u32) -> PathBuf {
        self.session.resources.views.join(crate::requests::scratch_name(uid))
    }

    /// Where the caches of the steps with this uid are. A trial's go with its session.
    pub fn caches(&self, uid: u32) -> PathBuf {
        match self.authority.grant.trial {
            Some(_) => self.scratch(uid),
            None => self.slot.directory.join(uid.to_string()),
        }
    }

    pub fn in_plans(&self, path: &Path) -> Result<PathBuf, Refusal> {
        let store = self.store.as_ref().ok_or_else(|| misuse("has no workspace"))?;
        disk::beneath(&store.plans(), path)
    }

    pub fn in_caches(&self, uid: u32, path: &Path) -> Result<PathBuf, Refusal> {
        disk::beneath(&self.caches(uid), path)
    }
}
