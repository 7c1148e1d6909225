//! A session's work on a draft: making it, merging the workspace's changes into it, and staging its landing.

use super::caches::Sources;
use super::step::CacheSet;
use super::{Session, misuse};
use crate::jailer;
use std::path::PathBuf;
use writ_ipc::clock;
use writ_jailer::requests::{DraftLayers, Request};
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::{self, Acceptance};
use writ_protocol::job::{Job, Task};
use writ_protocol::launch::{DraftName, DraftStart, Reply};
use writ_protocol::receipt::Ran;
use writ_protocol::{Code, Digest, Refusal, later};
use writ_workspace::pattern::Selection;
use writ_workspace::scope::GIT;
use writ_workspace::{Draft, Origin, Tree};

/// Seconds for which an operator's acceptance stands in for a grant that has expired.
const ACCEPTANCE_LIFETIME: u64 = 60 * 60;

/// While a session has this, its own tree is the draft's candidate.
pub struct Drafting {
    pub draft: Draft,
    pub workspace: Tree,
    /// When the owner last built in the real directory of a cache, as far as the candidate's times allow for it.
    last_build: i64,
    /// The digest of the draft's changes, as of the last check or step that reaches outside.
    changes: Option<Digest>,
}

impl Drafting {
    /// Gets the candidate ready for a step or a check, and gives the paths to hide besides its own.
    pub fn before(&mut self, job: &Job, task: Task) -> Result<Vec<PathBuf>, Refusal> {
        if matches!(task, Task::Check(_)) || task.action().is_some_and(|action| action.reach.is_outside()) {
            self.changes = self.draft.allowed_changes(&self.workspace, &job.all_writes())?;
        }
        if task.action().is_some() && !job.cache.is_empty() {
            self.last_build = self.draft.outdate_builds(&self.workspace, self.last_build)?;
        }
        // A cache inside the workspace starts from the real directory, with whatever is hidden there.
        let mut hidden = self.workspace.hidden()?;
        if matches!(task, Task::Check(_)) && self.draft.git_for_checks().is_none() {
            hidden.push(GIT.into());
        }
        Ok(hidden)
    }

    pub fn sources_for(&self, set: CacheSet) -> Sources<'_> {
        let (changes, landed) = match set {
            CacheSet::Checks => (self.changes, self.draft.landed_before()),
            CacheSet::Steps | CacheSet::Shell => (None, None),
        };
        Sources { lineage: self.draft.lineage(), changes, landed }
    }

    pub fn layers(&self, job: &Job, task: Task) -> DraftLayers {
        let [workspace, linked] = self.draft.layers_for_steps();
        let git = match task {
            Task::Check(_) => self.draft.git_for_checks(),
            _ => has_linked_git(job).then_some(linked),
        };
        DraftLayers { workspace, git, lasting: None }
    }
}

pub fn has_linked_git(job: &Job) -> bool {
    job.workspace.as_ref().is_some_and(|workspace| workspace.git.is_some())
}

pub fn no_draft() -> Refusal {
    misuse("has no draft")
}

impl Session<'_> {
    pub(super) fn use_draft(
        &mut self,
        name: &DraftName,
        start: Option<&DraftStart>,
    ) -> Result<Reply, Refusal> {
        let (grant, plans) = (self.authority.grant()?, self.plans.as_ref().ok_or_else(no_draft)?);
        let job = &grant.job;
        if !job.draft || grant.trial.is_some() || self.shell.is_some() {
            return Err(no_draft());
        }
        if let Some(drafting) = self.drafting.as_mut().filter(|drafting| drafting.draft.id() == name.id) {
            drafting.draft = Draft::open(plans, name)?;
            return Ok(Reply::Done);
        }
        (self.drafting, self.tree) = (None, None);
        let mut workspace = Tree::open(job)?.ok_or_else(no_draft)?;
        match start {
            Some(DraftStart::Copy { after }) => {
                grant.check_time(clock::now(), false)?;
                let indexes = self.git.marked_indexes(&mut workspace)?;
                Draft::create(plans, &name.id, after.as_ref(), &mut workspace, &indexes)?;
            }
            Some(DraftStart::TakeOver(previous)) => {
                grant.check_time(clock::now(), false)?;
                Draft::take_over(plans, &name.id, previous)?;
            }
            None => {}
        }
        let draft = Draft::open(plans, name)?;
        self.tree = Some(draft.candidate(job)?);
        self.drafting = Some(Drafting { draft, workspace, last_build: 0, changes: None });
        Ok(Reply::Done)
    }

    pub(super) fn note_for_shell(&self, execution: &str) -> Result<Reply, Refusal> {
        let drafting = self.drafting.as_ref().ok_or_else(no_draft)?;
        drafting.draft.note_for_shell(self.plans()?, execution).map(|()| Reply::Done)
    }

    pub(super) fn survey(&self, only: &[String]) -> Result<Reply, Refusal> {
        let Drafting { draft, workspace, .. } = self.drafting.as_ref().ok_or_else(no_draft)?;
        draft.survey(workspace, &self.authority.job().all_writes(), &Selection::new(only)?).map(Reply::Survey)
    }

    pub(super) fn merge(&mut self, execution: &str, acceptance: Option<Envelope>) -> Result<Reply, Refusal> {
        let (origin, write) = (self.origin_of_landing(acceptance)?, self.authority.job().all_writes());
        let (Some(Drafting { draft, workspace, .. }), Some(plans)) = (&mut self.drafting, &self.plans) else {
            return Err(no_draft());
        };
        let indexes = self.git.marked_indexes(workspace)?;
        Ok(Reply::Ran(Box::new(draft.merge(plans, (execution, origin), workspace, &write, &indexes)?)))
    }

    pub(super) fn land(
        &mut self,
        execution: &str,
        only: &[String],
        acceptance: Option<Envelope>,
    ) -> Result<Reply, Refusal> {
        let (origin, write) = (self.origin_of_landing(acceptance)?, self.authority.job().all_writes());
        let (Some(Drafting { draft, workspace, .. }), Some(plans)) = (&mut self.drafting, &self.plans) else {
            return Err(no_draft());
        };
        let chosen = Selection::new(only)?;
        let mut set = self.git.with_guard(|git| draft.landing(workspace, &write, &chosen, git))?;
        if set.as_ref().is_some_and(|set| self.git.learn(workspace, set)) {
            set = self.git.with_guard(|git| draft.landing(workspace, &write, &chosen, git))?;
        }
        let moved = || {
            Refusal::new(Code::Conflict, "The workspace has changed since the last merge.", "Finish again.")
        };
        let set = set.ok_or_else(moved)?;
        let warnings = Vec::from_iter(plans.stage(execution, &set, origin)?);
        let (changes, unlisted_changes) = set.listed_changes();
        Ok(Reply::Ran(Box::new(Ran { changes, unlisted_changes, warnings, ..Ran::done() })))
    }

    /// Refuses unless the grant is live, or an operator has lately accepted this very draft.
    fn origin_of_landing(&self, acceptance: Option<Envelope>) -> Result<Origin, Refusal> {
        let (grant, drafting) = (self.authority.grant()?, self.drafting.as_ref().ok_or_else(no_draft)?);
        let Some(signed) = acceptance else {
            grant.check_time(clock::now(), false)?;
            return Ok(Origin::Step { grant: grant.id.clone(), expires_at: grant.expires_at });
        };
        let accepted: Acceptance = signed.peek().map_err(grant::invalid)?;
        jailer::ask::<()>(&Request::VerifyAcceptance(signed))?;
        let until = later(accepted.issued_at, ACCEPTANCE_LIFETIME);
        if accepted.attempt != drafting.draft.id() || clock::now() >= until {
            return self.origin_of_landing(None);
        }
        Ok(Origin::Accepted { grant: grant.id.clone(), until })
    }
}
