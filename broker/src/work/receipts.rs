//! Recording the end of an execution, and all that follows from it for its job and attempt.

use crate::Result;
use crate::broker::Broker;
use crate::journal::Subject;
use crate::journal::records::{Attempt, Commit, Evidence, Execution, JobRecord, push_recent};
use crate::work::transition::Trigger;
use serde_json::json;
use writ_ipc::clock;
use writ_protocol::job::Target;
use writ_protocol::later;
use writ_protocol::receipt::{End, Outcome, is_in_git};
use writ_protocol::report::AttemptState;

/// Outside effects that an attempt's report lists.
const LISTED_EFFECTS: usize = 20;
/// Steps that the launcher may refuse in one attempt before they begin to cost actions.
const MAX_REFUNDS: u64 = 1000;

impl Broker {
    /// Writes an execution's receipt.
    pub fn conclude(&self, mut execution: Execution) -> Result<Execution> {
        self.journal.write(|| {
            let id = execution.receipt.execution.clone();
            let mut job: JobRecord = self.journal.get(&execution.key)?;
            let mut attempt: Attempt = self.journal.get(&execution.receipt.attempt)?;
            execution.receipt.ended_at = Some(clock::now());
            let started = job.running.take_if(|running| *running == id).is_some();
            job.held.retain(|held| *held != id);
            if started && execution.receipt.ran.end == End::Refused {
                refund(&mut job, &mut attempt, &execution);
            }
            if execution.receipt.outside {
                job.effects += 1;
                attempt.outside_total += 1;
                push_recent(&mut attempt.outside, execution.summary(), LISTED_EFFECTS);
            }
            if execution.cut {
                attempt.output_bytes += execution.receipt.output_bytes;
            }
            self.keep_lease(&mut attempt);
            note_last(&mut attempt, &execution);
            attempt.discards.note(&execution);
            if execution.corrected_output().is_some() {
                // A built-in step's `digest` would be that of content which may never have been written.
                execution.receipt.ran.fields.clear();
            }
            let unknown = execution.receipt.outcome == Outcome::Unknown;
            job.unknown.extend(unknown.then(|| id.clone()));
            self.take_effect(&mut job, &mut attempt, &mut execution)?;
            self.remember(&execution)?;
            self.journal.event("receipt", Subject::job(&job.key), json!(execution.receipt))?;
            if unknown {
                let note = format!("it is unknown whether `{}` ({id}) took effect", execution.name());
                self.shift(
                    job.attempt.as_ref().unwrap_or(&attempt.id),
                    Trigger::Interrupt,
                    Some(&note),
                    None,
                )?;
                self.notify("outcome_unknown", &job.key, &format!("{note}. See `writ inbox`."))?;
            }
            Ok(execution)
        })
    }

    /// Settles an unknown outcome. Its receipt stays as it was; `by` is the readback that told, if one did.
    pub fn settle(&self, id: &str, applied: bool, by: Option<&str>, operator: Option<u32>) -> Result<()> {
        self.journal.write(|| {
            let mut execution: Execution = self.journal.get(id)?;
            let mut job: JobRecord = self.journal.get(&execution.key)?;
            let mut attempt: Attempt = self.journal.get(&execution.receipt.attempt)?;
            (execution.applied, execution.given_up) = (Some(applied), false);
            let blocked_the_job = job.unknown.iter().any(|unknown| unknown == id);
            job.unknown.retain(|unknown| unknown != id);
            for listed in attempt.outside.iter_mut().filter(|listed| listed.execution == id) {
                *listed = execution.summary();
            }
            let era = execution.era;
            self.take_effect(&mut job, &mut attempt, &mut execution)?;
            if !blocked_the_job {
                // It belongs to an earlier occurrence, and must not stand in for a call of this one.
                self.journal.put(&Execution { era, ..execution })?;
            }
            let data = json!({ "execution": id, "applied": applied, "readback": by });
            self.journal.event("outcome_settled", Subject::job(&job.key).by(operator), data)
        })
    }

    /// Moves the epochs, the evidence and the list of commits on, and stores all three records.
    fn take_effect(
        &self,
        job: &mut JobRecord,
        attempt: &mut Attempt,
        execution: &mut Execution,
    ) -> Result<()> {
        let receipt = &execution.receipt;
        let id = receipt.execution.clone();
        if execution.committed() {
            let changes = &receipt.ran.changes;
            let only_git = !changes.is_empty() && changes.iter().all(|change| is_in_git(&change.path));
            job.era += 1;
            job.epoch += u64::from(!only_git);
            if receipt.target.is_some() {
                let paths = receipt.ran.changes.iter().map(|change| change.path.clone()).collect();
                self.journal.put(&Commit { execution: id.clone(), attempt: attempt.id.clone(), paths })?;
            } else {
                self.note_undone(attempt, &id, &receipt.about)?;
            }
        }
        let passed = execution.outcome() == Outcome::Succeeded;
        match &receipt.target {
            Some(Target::Step(name)) if passed => {
                attempt.done.insert(name.clone(), execution.done(job.epoch));
            }
            Some(Target::Check(name)) if receipt.ran.end != End::Refused => {
                let (grant, at, inputs) = (receipt.grant.clone(), receipt.started_at, receipt.ran.inputs);
                let evidence = Evidence {
                    execution: id,
                    passed,
                    grant,
                    epoch: job.epoch,
                    effects: job.effects,
                    at,
                    inputs,
                };
                attempt.evidence.insert(name.clone(), evidence);
            }
            _ => {}
        }
        execution.era = job.era;
        if execution.outcome() != Outcome::Unknown {
            execution.values.clear();
        }
        self.journal.put(job)?;
        self.journal.put(attempt)?;
        self.journal.put(execution)
    }

    fn note_undone(&self, attempt: &mut Attempt, undo: &str, plans: &[String]) -> Result<()> {
        attempt.done.retain(|_, done| !plans.contains(&done.execution));
        plans.iter().try_for_each(|plan| self.journal.delete::<Commit>(plan))?;
        self.forget_later(&attempt.id, plans.iter().map(String::as_str).chain([undo]))
    }

    /// A lease cannot lapse while something runs, and starts afresh when that ends.
    fn keep_lease(&self, attempt: &mut Attempt) {
        if attempt.state == AttemptState::Running
            && let Some(loaded) = self.slot(&attempt.key).grant.borrow().as_ref()
        {
            attempt.lease = Some(later(clock::now(), loaded.grant.job.limits.lease));
        }
    }
}

/// What never began costs neither an action nor its rate.
fn refund(job: &mut JobRecord, attempt: &mut Attempt, execution: &Execution) {
    if let Some(Target::Step(name)) = &execution.receipt.target
        && attempt.refunds < MAX_REFUNDS
    {
        attempt.refunds += 1;
        attempt.actions = attempt.actions.saturating_sub(1);
        job.rates.get_mut(name).map(Vec::pop);
    }
}

pub fn note_last(attempt: &mut Attempt, execution: &Execution) {
    if matches!(execution.receipt.target, Some(Target::Step(_) | Target::Check(_))) {
        attempt.last = vec![execution.receipt.execution.clone()];
    }
}
