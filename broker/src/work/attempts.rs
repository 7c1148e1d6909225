//! Attempts: starting one, moving it between states, and its lease on the workspace.

use crate::Result;
use crate::decisions::attempts::{
    WHILE_UNKNOWN, apply_trigger, carry_over, check_cleaned_up, check_no_overlap, check_outcomes_known,
    new_attempt, read_only_hint,
};
use crate::decisions::schedule::{note_outcome, take_occurrence};
use crate::decisions::transition::{self, Trigger};
use crate::journal::Subject;
use crate::records::{Attempt, CommitState, Execution, GrantRecord, JobRecord, Retained};
use crate::work::Work;
use writ_ipc::{clock, random};
use writ_protocol::audit::{Audit, StateChange};
use writ_protocol::grant::Grant;
use writ_protocol::ids::{AttemptId, GrantId, JobKey};
use writ_protocol::receipt::Outcome;
use writ_protocol::report::{AttemptState, name_of};
use writ_protocol::{Code, Refusal, later};

impl Work {
    /// The job's open attempt, or a new one.
    pub fn start(&self, key: &JobKey, unattended: bool) -> Result<Attempt> {
        let mut job: JobRecord = self.journal.get(key)?;
        let grant = self.authority.grant_for(&job)?;
        let now = clock::now();
        match self.journal.attempt_of(&job)? {
            Some(attempt) if attempt.state == AttemptState::Running => {
                return self.renew_lease(&attempt.id, &grant);
            }
            Some(attempt) if !attempt.state.is_final() => return Ok(attempt),
            Some(attempt) => check_cleaned_up(&attempt)?,
            None => {}
        }
        let mut record: GrantRecord = self.journal.get(&GrantId::new(&grant.id))?;
        let occurrence = take_occurrence(&mut job, &grant.job, unattended)?;
        if occurrence.is_none() && record.attempts >= grant.job.limits.attempts {
            let message = format!("All {} attempts that the grant allows are spent.", record.attempts);
            let next = format!("Ask the operator to run `writ grants renew {}`.", job.id);
            return Err(Refusal::new(Code::LimitReached, message, next));
        }
        self.check_order(&job, &grant)?;
        self.check_workspace_free(&job)?;
        let mut attempt = new_attempt(
            AttemptId::new(random::id('a')),
            job.key.clone(),
            &grant,
            occurrence,
            unattended,
            now,
        );
        attempt.draft = self.draft_for_next_attempt(&job, &grant)?;
        record.attempts += 1;
        job.attempt = Some(attempt.id.clone());
        job.refusals.clear();
        job.refusals_total = 0;
        self.journal.write(|| {
            self.journal.put(&job)?;
            self.journal.put(&record)?;
            self.journal.put(&attempt)?;
            let audit = Audit::AttemptStarted {
                attempt: attempt.id.clone(),
                grant: attempt.grant.clone(),
                occurrence,
            };
            self.journal.event(Subject::job(key), audit)?;
            if job.unknown.is_empty() {
                return Ok(attempt);
            }
            self.transition(
                &attempt.id,
                Trigger::Interrupt,
                Some("an earlier attempt left an outcome unknown"),
                None,
            )
        })
    }

    /// Applies `trigger` if the attempt's state allows it, with all that follows from the new state.
    pub fn transition(
        &self,
        id: &AttemptId,
        trigger: Trigger,
        note: Option<&str>,
        operator: Option<u32>,
    ) -> Result<Attempt> {
        let mut attempt: Attempt = self.journal.get(id)?;
        let (now, from) = (clock::now(), attempt.state);
        if !apply_trigger(&mut attempt, trigger, note, now) {
            return Ok(attempt);
        }
        let state = attempt.state;
        self.journal.write(|| {
            self.journal.put(&attempt)?;
            let change = StateChange { attempt: attempt.id.clone(), from, note: attempt.note.clone() };
            self.journal
                .event(Subject::job(&attempt.key).by(operator), Audit::attempt_entered(state, change))?;
            self.journal.update(&attempt.key, |job: &mut JobRecord| {
                if state == AttemptState::Completed {
                    job.replay_window += 1;
                }
                note_outcome(job, attempt.occurrence, &name_of(state));
            })?;
            if state.is_final() {
                let why = Refusal::new(
                    Code::NotRunning,
                    "Its attempt ended first.",
                    "Call work_start for a new one.",
                );
                self.slot(&attempt.key).end_shell(&why);
                self.slot(&attempt.key).servers.end();
                self.drop_held(&attempt.key, &why)?;
                let retained = self.retained(id)?;
                self.journal.delete::<Retained>(id)?;
                self.journal.put(&Retained {
                    ended_at: Some(now),
                    has_draft: attempt.draft.is_some(),
                    ..retained
                })?;
            }
            self.notices.announce_discards(&attempt, operator)?;
            self.notices.announce_state(&attempt, operator)
        })?;
        Ok(attempt)
    }

    /// Ends the job's attempt, unless `trigger` does not apply to its state.
    pub fn end_attempt(&self, job: &JobRecord, trigger: Trigger, why: &Refusal) -> Result<()> {
        let applies = |attempt: &Attempt| transition::next(attempt.state, trigger).is_some();
        let Some(attempt) = self.journal.attempt_of(job)?.filter(applies) else { return Ok(()) };
        self.journal.write(|| {
            self.journal.update(&attempt.id, |attempt: &mut Attempt| attempt.cause = Some(why.clone()))?;
            self.transition(&attempt.id, trigger, Some(&why.message), None).map(drop)
        })
    }

    /// Under a new grant an open attempt goes on, with fresh limits and without its evidence.
    pub fn carry_attempt_over(&self, job: &JobRecord, grant: &Grant) -> Result<()> {
        let Some(attempt) = self.journal.attempt_of(job)?.filter(|attempt| !attempt.state.is_final()) else {
            return Ok(());
        };
        let earlier = self.journal.granted_job(&attempt.grant)?;
        let change = if !earlier.has_same_workspace(&grant.job) {
            Some("The job was granted again for another workspace, or for a new one at the same path.")
        } else {
            (earlier.draft != grant.job.draft)
                .then_some("The job was granted again with another setting of `draft`.")
        };
        if let Some(message) = change {
            let why = Refusal::new(Code::NotRunning, message, "Call work_prepare, then work_start.");
            return self.end_attempt(job, Trigger::Overtake, &why);
        }
        self.journal.update(&GrantId::new(&grant.id), |record: &mut GrantRecord| {
            record.attempts = record.attempts.max(1)
        })?;
        self.journal.update(&attempt.id, |attempt| carry_over(attempt, &earlier, grant, clock::now()))?;
        Ok(())
    }

    /// What the agent can do while the job's effects outside are unknown.
    pub fn advice_while_unknown(&self, job: &JobRecord) -> Result<String> {
        let Some(id) = job.unknown.first() else { return Ok(WHILE_UNKNOWN.to_owned()) };
        Ok(self.with_read_only_hint(WHILE_UNKNOWN.to_owned(), &self.journal.get(id)?))
    }

    /// Adds the hint to `words` if the execution's effect is unknown, and its step, as now granted, may only look.
    pub fn with_read_only_hint(&self, words: String, execution: &Execution) -> String {
        if execution.outcome() != Outcome::Unknown || execution.commit != CommitState::None {
            return words;
        }
        let find_hint = || {
            let job: JobRecord = self.journal.get(&execution.key).ok()?;
            let grant = self.authority.grant_even_if_expired(&job).ok()?;
            read_only_hint(grant.job.task(execution.receipt.target.as_ref()?).ok()?)
        };
        match find_hint() {
            Some(hint) => format!("{words} {hint}"),
            None => words,
        }
    }

    /// The job's attempt, if the agent may act in it.
    pub fn running_attempt(&self, job: &JobRecord) -> Result<Attempt> {
        let refusal = |message: String, next: &str| Err(Refusal::new(Code::NotRunning, message, next));
        let Some(attempt) = self.journal.attempt_of(job)? else {
            return refusal(format!("`{}` has not been started.", job.id), "Call work_start first.");
        };
        match (attempt.state, &attempt.cause) {
            (AttemptState::Running, _) => check_outcomes_known(job).map(|()| attempt),
            (AttemptState::ReconciliationRequired, _) => {
                let message =
                    format!("The attempt was interrupted: {}.", attempt.note.as_deref().unwrap_or_default());
                let mut next = "Call work_reconcile, then go on.".to_owned();
                if self.waits_only_on_effects(job, &attempt)? {
                    next = format!("{next} {}", self.advice_while_unknown(job)?);
                }
                Err(Refusal::new(Code::ReconciliationRequired, message, next))
            }
            (_, Some(cause)) if job.grant.as_ref() == Some(&attempt.grant) => Err(cause.clone()),
            (state, _) if state.is_final() => refusal(
                format!("The attempt has ended as {}.", name_of(state)),
                "Call work_start for a new one.",
            ),
            (state, _) => refusal(
                format!("The attempt is {} and waits for the operator.", name_of(state)),
                "Stop here. work_status will show their decision.",
            ),
        }
    }

    pub fn renew_lease(&self, attempt: &AttemptId, grant: &Grant) -> Result<Attempt> {
        let until = later(clock::now(), grant.job.limits.lease);
        self.journal.update(attempt, |attempt: &mut Attempt| attempt.lease = Some(until))
    }

    /// Refuses while another job works in this one's workspace, or in one that overlaps it. A draft is always free.
    pub fn check_workspace_free(&self, job: &JobRecord) -> Result<()> {
        if job.has_drafts { Ok(()) } else { self.check_no_other_job_works_there(job) }
    }

    pub(super) fn check_no_other_job_works_there(&self, job: &JobRecord) -> Result<()> {
        if job.workspace.is_none() {
            return Ok(());
        }
        let mut at_work = Vec::new();
        for attempt in self.journal.open_ones::<Attempt>()? {
            if attempt.draft.is_none()
                && (attempt.state == AttemptState::Running || !attempt.cleanup.is_empty())
            {
                at_work.push(attempt.key);
            }
        }
        let half_applied =
            self.half_applied()?.into_iter().filter(|execution| !execution.receipt.is_private());
        at_work.extend(half_applied.map(|execution| execution.key));
        for key in at_work {
            if key != job.key {
                check_no_overlap(job, &self.journal.get(&key)?)?;
            }
        }
        Ok(())
    }

    pub fn check_order(&self, job: &JobRecord, grant: &Grant) -> Result<()> {
        for id in &grant.job.after {
            let attempt = match self.journal.find(&JobKey::of(&job.agent, id))? {
                Some(earlier) => self.journal.attempt_of(&earlier)?,
                None => None,
            };
            if attempt.is_none_or(|attempt| attempt.state != AttemptState::Completed) {
                let message = format!("`{}` comes after `{id}`, which has not completed.", job.id);
                return Err(Refusal::new(Code::NotDue, message, format!("Complete `{id}` first.")));
            }
        }
        Ok(())
    }
}
