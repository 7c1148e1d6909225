//! What the broker has to do for a job before anyone else may have its turn.

use crate::records::{Attempt, JobRecord};
use writ_protocol::report::AttemptState;

pub enum Chore {
    Recover(String),
    Cleanup(String),
    RunOccurrence,
}

/// `unattended_run_is_due` says that an occurrence is due, and that the broker is to run it by itself.
pub fn next_chore(job: &JobRecord, attempt: Option<&Attempt>, unattended_run_is_due: bool) -> Option<Chore> {
    if let Some(execution) = &job.running {
        return Some(Chore::Recover(execution.clone()));
    }
    match attempt {
        Some(attempt) if !attempt.cleanup.is_empty() => Some(Chore::Cleanup(attempt.id.clone())),
        Some(attempt) if !attempt.state.is_final() => {
            let waits_for_a_person =
                matches!(attempt.state, AttemptState::NeedsReview | AttemptState::Blocked)
                    || !job.held.is_empty();
            (attempt.unattended && !waits_for_a_person).then_some(Chore::RunOccurrence)
        }
        _ => unattended_run_is_due.then_some(Chore::RunOccurrence),
    }
}
