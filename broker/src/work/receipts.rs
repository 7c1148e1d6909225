//! Recording the end of an execution, and all that follows from it for its job and attempt.

use crate::Result;
use crate::decisions::drafts::withdraws_review;
use crate::decisions::receipts::{note_end, note_resolution};
use crate::decisions::transition::Trigger;
use crate::journal::Subject;
use crate::notices::Topic;
use crate::records::{Attempt, Commit, Execution, JobRecord};
use crate::work::Work;
use std::collections::HashSet;
use writ_ipc::clock;
use writ_protocol::audit::Audit;
use writ_protocol::ids::ExecutionId;
use writ_protocol::later;
use writ_protocol::launch::Settled;
use writ_protocol::receipt::{InDraft, Outcome, Receipt};
use writ_protocol::report::AttemptState;

impl Work {
    /// Writes an execution's receipt.
    pub(super) fn record_end(&self, mut execution: Execution) -> Result<Execution> {
        self.journal.write(|| {
            let id = execution.receipt.attempt.clone();
            if withdraws_review(&execution)
                && self.journal.get::<Attempt>(&id)?.state == AttemptState::NeedsReview
            {
                let note = "A command changed the draft, which withdrew its review.";
                self.transition(&id, Trigger::Withdraw, Some(note), None)?;
                execution.receipt.ran.warnings.push(format!("{note} Verify and finish again."));
            }
            let mut job: JobRecord = self.journal.get(&execution.key)?;
            let mut attempt: Attempt = self.journal.get(&execution.receipt.attempt)?;
            note_end(&mut job, &mut attempt, &mut execution, clock::now());
            self.restart_lease(&mut attempt);
            self.store(&job, &attempt, &execution)?;
            self.remember(&execution)?;
            self.journal
                .event(Subject::job(&job.key), Audit::Receipt(Box::new(execution.receipt.clone())))?;
            if execution.receipt.outcome == Outcome::Unknown {
                let id = &execution.receipt.execution;
                let note = format!("it is unknown whether `{}` ({id}) took effect", execution.name());
                let latest = job.attempt.as_ref().unwrap_or(&attempt.id);
                self.transition(latest, Trigger::Interrupt, Some(&note), None)?;
                self.notices.notify_of_item(
                    Topic::OutcomeUnknown,
                    &job.key,
                    &format!("{note}. See `writ inbox`."),
                    id,
                )?;
            }
            self.complete_if_landed(&attempt, &execution)?;
            Ok(execution)
        })
    }

    /// Records what became of an unknown outcome, and the `readback` that told, if one did. The receipt stays as it was.
    pub(super) fn record_resolution(
        &self,
        id: &ExecutionId,
        applied: bool,
        readback: Option<ExecutionId>,
        operator: Option<u32>,
    ) -> Result<()> {
        self.resolve_record(self.journal.get(id)?, applied, readback, operator)
    }

    /// Records which of its ends a half-applied plan has come to.
    pub(super) fn record_settled_plan(
        &self,
        id: &ExecutionId,
        settled: Settled,
        operator: Option<u32>,
    ) -> Result<()> {
        let mut execution: Execution = self.journal.get(id)?;
        let applied = settled != Settled::Untouched;
        if let Settled::Applied { summary, .. } = settled {
            execution.plan = summary;
        }
        self.resolve_record(execution, applied, None, operator)
    }

    fn resolve_record(
        &self,
        mut execution: Execution,
        applied: bool,
        readback: Option<ExecutionId>,
        operator: Option<u32>,
    ) -> Result<()> {
        self.journal.write(|| {
            let mut job: JobRecord = self.journal.get(&execution.key)?;
            let mut attempt: Attempt = self.journal.get(&execution.receipt.attempt)?;
            note_resolution(&mut job, &mut attempt, &mut execution, applied);
            self.store(&job, &attempt, &execution)?;
            let audit =
                Audit::OutcomeSettled { execution: execution.receipt.execution.clone(), applied, readback };
            self.journal.event(Subject::job(&job.key).by(operator), audit)?;
            self.complete_if_landed(&attempt, &execution)
        })
    }

    fn complete_if_landed(&self, attempt: &Attempt, execution: &Execution) -> Result<()> {
        if execution.receipt.draft == Some(InDraft::Landing) && execution.outcome() == Outcome::Succeeded {
            // The note of an interruption is not the agent's, and no longer holds.
            let note =
                attempt.note.as_deref().filter(|_| attempt.state != AttemptState::ReconciliationRequired);
            self.transition(&attempt.id, Trigger::Land, note, None)?;
        }
        Ok(())
    }

    /// Stores the three records, and brings the attempt's list of commits up to date.
    fn store(&self, job: &JobRecord, attempt: &Attempt, execution: &Execution) -> Result<()> {
        let receipt @ Receipt { execution: id, ran, .. } = &execution.receipt;
        if execution.committed() && receipt.is_private() {
            // A draft is not undone but given up, so these plans may go whenever room is needed.
            self.forget_later(&attempt.id, [id.clone()])?;
        } else if execution.committed() && !receipt.is_undo() {
            let paths = ran.changes.iter().map(|change| change.path.clone()).collect();
            let unlisted_paths = execution.plan.unlisted_paths.clone();
            self.journal.put(&Commit {
                execution: id.clone(),
                attempt: attempt.id.clone(),
                paths,
                unlisted_paths,
            })?;
            let mut retained = self.retained(&attempt.id)?;
            retained.undo_bytes += execution.plan.undo_bytes;
            self.journal.put(&retained)?;
        } else if execution.committed() {
            self.store_undo(receipt)?;
        }
        self.journal.put(job)?;
        self.journal.put(attempt)?;
        self.journal.put(execution)
    }

    /// An undo of only some paths leaves the commits, so that the rest can be undone later.
    fn store_undo(&self, undo: &Receipt) -> Result<()> {
        let taken_back: HashSet<&String> = undo.ran.changes.iter().map(|change| &change.path).collect();
        let mut spent = vec![undo.execution.clone()];
        for id in &undo.about {
            if undo.params.is_empty() {
                self.journal.delete::<Commit>(id)?;
                spent.push(id.clone());
            } else {
                self.journal.update(id, |commit: &mut Commit| {
                    commit.paths.retain(|path| !taken_back.contains(path))
                })?;
            }
        }
        self.forget_later(&undo.attempt, spent)
    }

    /// A lease cannot lapse while something runs, and starts afresh when that ends.
    fn restart_lease(&self, attempt: &mut Attempt) {
        if attempt.state == AttemptState::Running
            && let Some(loaded) = self.authority.last_loaded(&attempt.key)
        {
            attempt.lease = Some(later(clock::now(), loaded.grant.job.limits.lease));
        }
    }
}
