//! What needs a person, for `writ status --check`. A pause does not: someone has chosen it.

use writ_protocol::report::{AttemptState, GrantState, InboxItem, JobStatus, name_of};

/// With `only_jobs`, what is not about one of `jobs` is left out.
pub fn of(jobs: &[JobStatus], items: &[InboxItem], warnings: &[String], only_jobs: bool) -> Vec<String> {
    let is_about =
        |item: &InboxItem, job: &JobStatus| item.agent == job.agent && item.job.as_ref() == Some(&job.job);
    let waiting = items.iter().filter(|item| !only_jobs || jobs.iter().any(|job| is_about(item, job)));
    let mut all: Vec<_> =
        jobs.iter().filter_map(|job| Some(format!("{}: {}", job.job, trouble(job)?))).collect();
    all.extend(waiting.map(|item| format!("{} waits in `writ inbox`.", item.id)));
    all.extend(warnings.iter().filter(|_| !only_jobs).cloned());
    all
}

fn trouble(job: &JobStatus) -> Option<String> {
    use AttemptState::{Failed, ReconciliationRequired};
    let grant = job.grant.as_ref()?.state;
    let last = job.occurrences.last();
    match job.state {
        // The operator knows of a revocation, and of what it has ended.
        _ if grant == GrantState::Revoked => None,
        Some(state @ (Failed | ReconciliationRequired)) => {
            Some(format!("its attempt is {}.", name_of(state)))
        }
        _ if last.is_some_and(|occurrence| occurrence.outcome == "missed") => {
            Some("its last run was missed.".into())
        }
        _ if last.is_some() && grant == GrantState::Expired => {
            Some("its grant has expired, so it no longer runs.".into())
        }
        _ => None,
    }
}
