//! An attempt's draft: making it, and pointing the job's sessions at it.

use crate::Result;
use crate::decisions::admission::Cause;
use crate::decisions::drafts::{next_draft, terms_for_files};
use crate::launcher::Session;
use crate::records::{Attempt, DraftRecord, JobRecord, Retained};
use crate::work::{Turn, Work};
use writ_protocol::grant::Grant;
use writ_protocol::ids::{AttemptId, ExecutionId, GrantId, JobKey};
use writ_protocol::launch::{DraftName, DraftStart, Request};
use writ_protocol::report::DraftSize;

impl Work {
    /// The record of the draft for the job's next attempt under `grant`, if that has drafts.
    pub(super) fn draft_for_next_attempt(
        &self,
        job: &JobRecord,
        grant: &Grant,
    ) -> Result<Option<DraftRecord>> {
        if !grant.job.draft {
            return Ok(None);
        }
        let mut previous = self.journal.attempt_of(job)?;
        if let Some(attempt) = &previous
            && !(self.has_draft(attempt)?
                && self.journal.granted_job(&attempt.grant)?.has_same_workspace(&grant.job))
        {
            previous = None;
        }
        Ok(Some(next_draft(previous.as_ref())))
    }

    /// Whether the attempt's draft has been made, and is still kept.
    pub fn has_draft(&self, attempt: &Attempt) -> Result<bool> {
        if attempt.draft.as_ref().is_none_or(|draft| draft.start.is_some()) {
            return Ok(false);
        }
        let retained = self.retained(&attempt.id)?;
        Ok(!attempt.state.is_final() || (retained.has_draft && retained.dropped.is_none()))
    }

    /// Makes the running attempt's draft, so that it is of the workspace as it is now.
    pub async fn make_draft(&self, turn: &Turn) -> Result<()> {
        let grant = self.authorize(turn, &Cause::Call)?.attempt.grant;
        self.with_session(turn, Some(&grant), async |_| Ok(())).await
    }

    /// If the job's attempt under `grant` has a draft, has the session work on that. The first time, this makes it.
    pub(super) async fn use_draft(&self, key: &JobKey, grant: &GrantId, session: &mut Session) -> Result<()> {
        let attempt = self.journal.attempt_of(&self.journal.get(key)?)?;
        let Some(Attempt { id, draft: Some(draft), .. }) = attempt.filter(|attempt| attempt.grant == *grant)
        else {
            return Ok(());
        };
        let name = DraftName { id: id.to_string(), base: draft.base };
        let Some(start) = draft.start else { return session.use_draft(name, None).await };
        let made = session.use_draft(name, Some(start.clone())).await;
        self.note_pins(grant, made.as_ref().err())?;
        made?;
        let terms = draft.terms.unwrap_or(terms_for_files(&self.journal.granted_job(grant)?));
        self.journal.update(&id, |attempt: &mut Attempt| {
            attempt.draft.iter_mut().for_each(|draft| (draft.start, draft.terms) = (None, Some(terms)));
        })?;
        match start {
            DraftStart::TakeOver(previous) => self.note_draft_gone(&AttemptId::new(previous)),
            DraftStart::Copy { after: Some(previous) } => {
                self.forget_if_landed(&AttemptId::new(previous.name.id)).await
            }
            DraftStart::Copy { after: None } => Ok(()),
        }
    }

    /// A draft that has landed is kept only until the next one has taken its files' times from it.
    async fn forget_if_landed(&self, attempt: &AttemptId) -> Result<()> {
        let has_landed = self.journal.get::<Attempt>(attempt)?.draft.is_some_and(|draft| draft.has_landed());
        if has_landed && self.forget_plans(&[draft_as_plan(attempt)]).await.is_ok() {
            self.note_draft_gone(attempt)?;
        }
        Ok(())
    }

    fn note_draft_gone(&self, attempt: &AttemptId) -> Result<()> {
        match self.journal.find::<Retained>(attempt)? {
            Some(retained) => self.journal.put(&Retained { has_draft: false, ..retained }),
            None => Ok(()),
        }
    }

    /// The name of the attempt's draft, if that is kept and has not landed.
    pub fn unlanded_draft(&self, attempt: &Attempt) -> Result<Option<DraftName>> {
        let Some(draft) = attempt.draft.as_ref().filter(|draft| !draft.has_landed()) else { return Ok(None) };
        Ok(self
            .has_draft(attempt)?
            .then(|| DraftName { id: attempt.id.to_string(), base: draft.base.clone() }))
    }

    /// What the draft would land. This needs no grant and no turn.
    pub async fn measure_draft(&self, DraftName { id, base }: DraftName) -> Result<DraftSize> {
        self.launcher.open_session()?.draft_size(&Request::MeasureDraft { draft: id, base }).await
    }
}

/// The launcher keeps a draft among the plans, under its attempt's id.
pub fn draft_as_plan(attempt: &AttemptId) -> ExecutionId {
    ExecutionId::new(attempt.as_str())
}
