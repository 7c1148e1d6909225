//! Attempts: starting one, moving it between states, and its lease on the workspace.

use crate::Result;
use crate::broker::Broker;
use crate::journal::Subject;
use crate::journal::records::{Attempt, Execution, GrantRecord, JobRecord, Retained};
use crate::work::transition::{self, Trigger};
use serde_json::json;
use std::collections::BTreeMap;
use std::path::Path;
use writ_ipc::{clock, random};
use writ_protocol::grant::Grant;
use writ_protocol::report::{AttemptState, name_of};
use writ_protocol::{Code, Refusal, later, seconds_between};

/// For the agent, whenever an unknown effect outside stops it.
pub const WHILE_UNKNOWN: &str = "Steps that only read still run. If this step only looks outside, as a test \
    does, the operator can give it `read_only = true`, and it is then never unknown.";

impl Broker {
    /// The job's open attempt, or a new one.
    pub fn start(&self, key: &str, unattended: bool) -> Result<Attempt> {
        let mut job: JobRecord = self.journal.get(key)?;
        let grant = self.authority(&job)?;
        let now = clock::now();
        match self.attempt_of(&job)? {
            Some(attempt) if attempt.state == AttemptState::Running => {
                return self.renew_lease(&attempt.id, &grant);
            }
            Some(attempt) if !attempt.state.is_final() => return Ok(attempt),
            Some(attempt) => check_cleaned_up(&attempt)?,
            None => {}
        }
        let mut record: GrantRecord = self.journal.get(&grant.id)?;
        let occurrence = crate::work::schedule::take_occurrence(&mut job, &grant.job, unattended)?;
        if occurrence.is_none() && record.attempts >= grant.job.limits.attempts {
            let message = format!("All {} attempts that the grant allows are spent.", record.attempts);
            let next = format!("Ask the operator to run `writ grants renew {}`.", job.id);
            return Err(Refusal::new(Code::LimitReached, message, next));
        }
        self.check_order(&job, &grant)?;
        self.check_workspace_free(&job)?;
        let attempt = Attempt {
            id: random::id('a'),
            key: job.key.clone(),
            grant: grant.id.clone(),
            state: AttemptState::Running,
            since: now,
            note: None,
            cause: None,
            deadline: later(now, grant.job.limits.duration),
            lease: Some(later(now, grant.job.limits.lease)),
            occurrence,
            unattended,
            actions: 0,
            refunds: 0,
            replays: 0,
            checks: 0,
            output_bytes: 0,
            on_failure: grant.job.on_failure.clone(),
            cleanup: Vec::new(),
            evidence: BTreeMap::new(),
            done: BTreeMap::new(),
            outside: Vec::new(),
            outside_total: 0,
            discards: Default::default(),
            last: Vec::new(),
        };
        record.attempts += 1;
        (job.attempt, job.refusals, job.refusals_total) = (Some(attempt.id.clone()), Vec::new(), 0);
        self.journal.write(|| {
            self.journal.put(&job)?;
            self.journal.put(&record)?;
            self.journal.put(&attempt)?;
            let data = json!({ "attempt": attempt.id, "grant": grant.id, "occurrence": occurrence });
            self.journal.event("attempt_started", Subject::job(key), data)?;
            if job.unknown.is_empty() {
                return Ok(attempt);
            }
            self.shift(
                &attempt.id,
                Trigger::Interrupt,
                Some("an earlier attempt left an outcome unknown"),
                None,
            )
        })
    }

    /// Applies `trigger` if the attempt's state allows it, with all that follows from the new state.
    pub fn shift(
        &self,
        id: &str,
        trigger: Trigger,
        note: Option<&str>,
        operator: Option<u32>,
    ) -> Result<Attempt> {
        let mut attempt: Attempt = self.journal.get(id)?;
        let Some(state) = transition::next(attempt.state, trigger) else { return Ok(attempt) };
        let (now, from) = (clock::now(), attempt.state);
        if trigger == Trigger::SendBack {
            // Time spent waiting for a person is not the agent's.
            attempt.deadline = later(attempt.deadline, seconds_between(attempt.since, now));
        }
        // A lapsed lease has had its `on_failure` already.
        if matches!(state, AttemptState::Released | AttemptState::Failed) && attempt.lease.is_some() {
            attempt.cleanup = attempt.on_failure.clone();
        }
        (attempt.state, attempt.since, attempt.note) = (state, now, note.map(str::to_owned));
        self.journal.write(|| {
            self.journal.put(&attempt)?;
            let data = json!({ "attempt": id, "from": from, "note": note });
            self.journal.event(
                &format!("attempt_{}", name_of(state)),
                Subject::job(&attempt.key).by(operator),
                data,
            )?;
            self.journal.update(&attempt.key, |job: &mut JobRecord| {
                job.era += u64::from(state == AttemptState::Completed);
                crate::work::schedule::note_outcome(job, attempt.occurrence, &name_of(state));
            })?;
            if state.is_final() {
                let why = Refusal::new(
                    Code::NotRunning,
                    "Its attempt ended first.",
                    "Call work_start for a new one.",
                );
                self.drop_held(&attempt.key, &why)?;
                let plans = self.journal.find::<Retained>(id)?.map(|it| it.plans).unwrap_or_default();
                self.journal.delete::<Retained>(id)?;
                self.journal.put(&Retained { attempt: id.to_owned(), ended_at: Some(now), plans })?;
            }
            self.announce_discards(&attempt, operator)?;
            self.announce_state(&attempt, operator)
        })?;
        Ok(attempt)
    }

    /// Ends the job's attempt, unless `trigger` does not apply to its state.
    pub fn end_attempt(&self, job: &JobRecord, trigger: Trigger, why: &Refusal) -> Result<()> {
        let applies = |attempt: &Attempt| transition::next(attempt.state, trigger).is_some();
        let Some(attempt) = self.attempt_of(job)?.filter(applies) else { return Ok(()) };
        self.journal.write(|| {
            self.journal.update(&attempt.id, |attempt: &mut Attempt| attempt.cause = Some(why.clone()))?;
            self.shift(&attempt.id, trigger, Some(&why.message), None).map(drop)
        })
    }

    /// Under a new grant an open attempt goes on, with fresh limits and without its evidence.
    pub fn carry_attempt_over(&self, job: &JobRecord, grant: &Grant) -> Result<()> {
        let Some(attempt) = self.attempt_of(job)?.filter(|attempt| !attempt.state.is_final()) else {
            return Ok(());
        };
        let earlier = self.granted_job(&attempt.grant)?;
        if !earlier.has_same_workspace(&grant.job) {
            let message =
                "The job was granted again for another workspace, or for a new one at the same path.";
            let why = Refusal::new(Code::NotRunning, message, "Call work_prepare, then work_start.");
            return self.end_attempt(job, Trigger::Overtake, &why);
        }
        self.journal.update(&grant.id, |record: &mut GrantRecord| record.attempts = 1)?;
        let carried = |attempt: &mut Attempt| {
            attempt.grant.clone_from(&grant.id);
            attempt.on_failure.clone_from(&grant.job.on_failure);
            attempt.done.retain(|name, _| crate::work::repeats::same_step(&earlier, &grant.job, name));
            (attempt.actions, attempt.checks) = (0, 0);
            attempt.deadline = later(clock::now(), grant.job.limits.duration);
        };
        self.journal.update(&attempt.id, carried).map(drop)
    }

    /// The job's attempt, if the agent may act in it.
    pub fn running_attempt(&self, job: &JobRecord) -> Result<Attempt> {
        let refusal = |message: String, next: &str| Err(Refusal::new(Code::NotRunning, message, next));
        let Some(attempt) = self.attempt_of(job)? else {
            return refusal(format!("`{}` has not been started.", job.id), "Call work_start first.");
        };
        match (attempt.state, &attempt.cause) {
            (AttemptState::Running, _) => check_settled(job).map(|()| attempt),
            (AttemptState::ReconciliationRequired, _) => {
                let message =
                    format!("The attempt was interrupted: {}.", attempt.note.as_deref().unwrap_or_default());
                let mut next = "Call work_reconcile, then go on.".to_owned();
                if self.waits_only_on_effects(job, &attempt)? {
                    next = format!("{next} {WHILE_UNKNOWN}");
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

    pub fn renew_lease(&self, attempt: &str, grant: &Grant) -> Result<Attempt> {
        let until = later(clock::now(), grant.job.limits.lease);
        self.journal.update(attempt, |attempt: &mut Attempt| attempt.lease = Some(until))
    }

    /// Refuses while another job works in this one's workspace, or in one that overlaps it.
    pub fn check_workspace_free(&self, job: &JobRecord) -> Result<()> {
        let Some(ours) = job.workspace.as_deref().map(Path::new) else { return Ok(()) };
        let attempts = self.journal.open_ones::<Attempt>()?.into_iter();
        let working = attempts.filter(|it| it.state == AttemptState::Running || !it.cleanup.is_empty());
        let half_applied = self.journal.open_ones::<Execution>()?.into_iter().filter(|it| it.committing);
        for key in working.map(|it| it.key).chain(half_applied.map(|it| it.key)).filter(|key| *key != job.key)
        {
            let other: JobRecord = self.journal.get(&key)?;
            let overlaps = |theirs: &Path| theirs.starts_with(ours) || ours.starts_with(theirs);
            if other.workspace.as_deref().map(Path::new).is_some_and(overlaps) {
                let who = if other.agent == job.agent {
                    format!("The job `{}`", other.id)
                } else {
                    "Another job".into()
                };
                let next = "Try again when it has finished. The operator can free it with `writ release`.";
                return Err(Refusal::new(
                    Code::Busy,
                    format!("{who} holds the lease on this workspace."),
                    next,
                ));
            }
        }
        Ok(())
    }

    pub fn check_order(&self, job: &JobRecord, grant: &Grant) -> Result<()> {
        for id in &grant.job.after {
            let earlier = self.journal.find(&crate::journal::records::job_key(&job.agent, id))?;
            let attempt = earlier.map(|job| self.attempt_of(&job)).transpose()?.flatten();
            if attempt.is_none_or(|attempt| attempt.state != AttemptState::Completed) {
                let message = format!("`{}` comes after `{id}`, which has not completed.", job.id);
                return Err(Refusal::new(Code::NotDue, message, format!("Complete `{id}` first.")));
            }
        }
        Ok(())
    }
}

/// Refuses while an outcome is unknown, or has yet to be recovered.
pub fn check_settled(job: &JobRecord) -> Result<()> {
    let Some(execution) = job.unknown.first().or(job.running.as_ref()) else { return Ok(()) };
    Err(Refusal::new(
        Code::ReconciliationRequired,
        format!("It is unknown whether {execution} took effect."),
        format!(
            "Do not retry it. Call work_reconcile; if that cannot tell, the operator runs \
             `writ resolve {execution} --applied` or `--not-applied`."
        ),
    ))
}

pub fn check_cleaned_up(attempt: &Attempt) -> Result<()> {
    if attempt.cleanup.is_empty() {
        return Ok(());
    }
    Err(Refusal::new(Code::Busy, "The job's `on_failure` has not finished.", "Try again shortly."))
}
