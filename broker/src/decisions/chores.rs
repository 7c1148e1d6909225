//! What the broker has to do for a job before anyone else may have its turn, and when it must look again.

use crate::decisions::attempts::is_timed;
use crate::decisions::grants::expiry_warning_time;
use crate::records::{Attempt, GrantRecord, JobRecord};
use writ_protocol::Timestamp;
use writ_protocol::grant::Grant;
use writ_protocol::ids::{AttemptId, ExecutionId};
use writ_protocol::report::AttemptState;

pub enum Chore {
    Recover(ExecutionId),
    Cleanup(AttemptId),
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

/// The earliest time at which the job can need the broker, if none of its records changes. `None` if it never will.
/// `live` is its grant, if that is live.
pub fn next_alarm(
    job: &JobRecord,
    live: Option<(&GrantRecord, &Grant)>,
    attempt: Option<&Attempt>,
) -> Option<Timestamp> {
    if job.due.is_some() || next_chore(job, attempt, false).is_some() {
        return Some(Timestamp::MIN);
    }
    let mut times = Vec::new();
    if let Some((record, grant)) = live {
        times.push(grant.expires_at);
        times.extend(expiry_warning_time(record, grant, attempt));
        times.extend(job.next_due);
    }
    if let Some(attempt) = attempt
        && is_timed(attempt)
    {
        times.push(attempt.deadline);
        times.extend(attempt.lease);
    }
    times.into_iter().min()
}
