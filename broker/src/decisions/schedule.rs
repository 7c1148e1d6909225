//! Using up the occurrences of a schedule.

use crate::Result;
use crate::records::JobRecord;
use writ_protocol::job::Job;
use writ_protocol::{Code, Refusal, Timestamp};

/// Uses up the occurrence that is due. `None` for a job with no schedule.
pub fn take_occurrence(job: &mut JobRecord, granted: &Job, unattended: bool) -> Result<Option<Timestamp>> {
    let Some(schedule) = &granted.schedule else { return Ok(None) };
    let next = match job.next_due {
        Some(next) => format!("Its next occurrence is at {next:.0}."),
        None => "No occurrence is left in its grant.".to_owned(),
    };
    if !schedule.steps.is_empty() && !unattended {
        return Err(Refusal::new(
            Code::NotDue,
            format!("writ runs `{}` by itself, on its schedule.", job.id),
            next,
        ));
    }
    let message = format!("`{}` runs once for each occurrence of its schedule, and none is due.", job.id);
    let due = job.due.take().ok_or_else(|| Refusal::new(Code::NotDue, message, next))?;
    note_outcome(job, Some(due), "running");
    Ok(Some(due))
}

/// Notes, for the job's report, what became of the occurrence that was `due`.
pub fn note_outcome(job: &mut JobRecord, due: Option<Timestamp>, outcome: &str) {
    if let Some(occurrence) = job.occurrences.iter_mut().find(|occurrence| Some(occurrence.due) == due) {
        outcome.clone_into(&mut occurrence.outcome);
    }
}
