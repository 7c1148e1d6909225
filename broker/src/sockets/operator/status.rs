//! The reports of jobs, their steps, and agents.

use crate::Result;
use crate::decisions::attention;
use crate::notices::expiry_warning;
use crate::records::{Attempt, Commit, DraftRecord, Execution, GrantRecord, JobRecord};
use crate::sockets::Broker;
use std::collections::{BTreeSet, HashSet};
use writ_protocol::receipt::{Outcome, PathHash, is_in_git};
use writ_protocol::report::{
    AgentReport, AttemptState, DraftStatus, EarlierAttempt, GrantState, JobStatus, Printed, Status,
    StepReport,
};

/// Changed files that a job's report lists.
const LISTED_CHANGES: usize = 50;
/// Executions that the list of a job's steps has.
const LISTED_STEPS: u32 = 30;
/// Lines of a failed step's output that it has.
const LAST_LINES: usize = 10;
/// Earlier attempts that it lists.
const LISTED_ATTEMPTS: u32 = 5;

pub async fn status(broker: &Broker, only: Option<&str>) -> Result<Status> {
    let mut status = from_the_journal(broker, only)?;
    for job in &mut status.jobs {
        if let (Some(attempt), Some(draft)) = (&job.attempt, &mut job.draft)
            && let Some(name) = broker.work.unlanded_draft(&broker.journal.get(attempt)?)?
        {
            match broker.work.measure_draft(name).await {
                Ok(size) => draft.size = Some(size),
                Err(why) => status
                    .warnings
                    .push(format!("The draft of `{}` cannot be measured. {}", job.job, why.message)),
            }
        }
    }
    Ok(status)
}

fn from_the_journal(broker: &Broker, only: Option<&str>) -> Result<Status> {
    let jobs = match only {
        Some(name) => vec![broker.journal.job_named(name)?],
        None => broker.journal.all()?.into_iter().filter(|job: &JobRecord| !job.forgotten).collect(),
    };
    let instance = &broker.authority.trust()?.instance;
    let mut warnings = Vec::new();
    if let Err(why) = broker.work.record_stops() {
        warnings.push(format!("A revocation or pause waits to be recorded. {}", why.message));
    }
    let mut expiring = broker.journal.flagged_grants()?;
    expiring.retain(|grant| grant.expiry_warned);
    warnings.extend(expiring.iter().map(expiry_warning));
    warnings.extend(broker.notices.secret_warnings()?.into_iter().map(|(_, warning)| warning));
    let undelivered = broker.notices.delivery_error()?;
    if let Some(error) = &undelivered {
        warnings.push(format!("Notifications are not getting through: {error}"));
    }
    let jobs: Vec<_> = jobs.iter().map(|job| job_status(broker, job)).collect::<Result<_>>()?;
    let items = broker.inbox.items()?;
    let attention = attention::of(&jobs, &items, &warnings, only.is_some());
    Ok(Status {
        instance: instance.id.clone(),
        single_user: instance.is_single_user(),
        paused: broker.authority.is_paused()?,
        waiting: items.len() as u64,
        warnings: instance.warning().map(str::to_owned).into_iter().chain(warnings).collect(),
        undelivered,
        attention,
        jobs,
    })
}

pub fn job_status(broker: &Broker, job: &JobRecord) -> Result<JobStatus> {
    let attempt = broker.journal.attempt_of(job)?;
    let attempt = attempt.as_ref();
    let commits: Vec<Commit> = match attempt {
        Some(attempt) => broker.journal.under(&attempt.id)?,
        None => Vec::new(),
    };
    let (changed, unlisted) = changed_paths(commits);
    let unlisted_in_git = unlisted.iter().filter(|path| path.is_in_git()).count();
    let (in_git, sources): (Vec<_>, Vec<_>) = changed.into_iter().partition(|path| is_in_git(path));
    let latest = job.attempt.clone().unwrap_or_default();
    let earlier = broker.journal.attempts_with_commits(&job.key, &latest, LISTED_ATTEMPTS)?;
    let mut unknown = broker.journal.open_ones::<Execution>()?;
    unknown.retain(|execution| execution.key == job.key && execution.outcome() == Outcome::Unknown);
    let running = job.running.as_ref().map(|id| broker.journal.get::<Execution>(id)).transpose()?;
    let failed = attempt
        .filter(|attempt| attempt.state != AttemptState::Completed)
        .and_then(|attempt| attempt.failed.as_ref());
    let failed = failed.map(|failed| broker.journal.get::<Execution>(&failed.execution)).transpose()?;
    let printed = |failed: Execution| Printed {
        execution: failed.summary(),
        text: failed.last_lines(LAST_LINES).join("\n"),
    };
    let mut status = JobStatus {
        job: job.id.clone(),
        agent: job.agent.clone(),
        title: job.title.clone(),
        workspace: job.workspace.clone(),
        paused: job.paused,
        grant: broker.authority.effective_grant_of(job)?.map(|grant| grant.report),
        attempt: job.attempt.clone(),
        state: attempt.map(|attempt| attempt.state),
        since: attempt.map(|attempt| attempt.since),
        note: attempt.and_then(|attempt| attempt.note.clone()),
        actions: attempt.map_or(0, |attempt| attempt.actions),
        running: running.as_ref().map(Execution::summary),
        failed: failed.filter(|failed| failed.outcome() != Outcome::Succeeded).map(printed),
        discarded: attempt.map(|attempt| attempt.discards.listed.clone()).unwrap_or_default(),
        amendment: attempt.map(|attempt| attempt.denied.clone()).unwrap_or_default(),
        discarded_total: attempt.map_or(0, |attempt| attempt.discards.total()),
        changed_total: (sources.len() + in_git.len() + unlisted.len()) as u64,
        changed_in_git: (in_git.len() + unlisted_in_git) as u64,
        changed: sources.into_iter().chain(in_git).take(LISTED_CHANGES).collect(),
        earlier: earlier
            .into_iter()
            .map(|Attempt { id, state, since, .. }| EarlierAttempt { attempt: id, state, since })
            .collect(),
        undo_dropped: job.undo_dropped.clone(),
        outside: attempt.map(|attempt| attempt.outside.clone()).unwrap_or_default(),
        outside_total: attempt.map_or(0, |attempt| attempt.outside_total),
        unknown: unknown.iter().map(Execution::summary).collect(),
        refusals: job.refusals.clone(),
        refusals_total: job.refusals_total,
        proof: match attempt {
            Some(attempt) => broker.work.proof_words(job, attempt)?,
            None => Vec::new(),
        },
        next_occurrence: job.next_due,
        occurrences: job.occurrences.clone(),
        next: None,
        draft: attempt
            .and_then(|attempt| attempt.draft.clone())
            .map(|DraftRecord { commands, proven, .. }| DraftStatus { size: None, commands, proven }),
    };
    let is_shared = broker.journal.jobs_with_id(&job.id)?.len() > 1;
    let pins_changed = broker
        .journal
        .grant_of(job)?
        .is_some_and(|grant| grant.report.state == GrantState::Live && grant.pin_change.is_some());
    status.next =
        next_command(&status, job, pins_changed, if is_shared { job.key.as_str() } else { job.id.as_str() });
    Ok(status)
}

pub fn steps(broker: &Broker, job: &str) -> Result<Vec<StepReport>> {
    let attempt = broker.journal.job_named(job)?.attempt.unwrap_or_default();
    let report =
        |execution: Execution| StepReport { outcome: execution.outcome(), receipt: execution.receipt };
    Ok(broker.journal.newest(&attempt, LISTED_STEPS)?.into_iter().map(report).collect())
}

/// The paths that receipts list, and the further ones that none of them does.
fn changed_paths(commits: Vec<Commit>) -> (BTreeSet<String>, HashSet<PathHash>) {
    let (mut listed, mut unlisted) = (BTreeSet::new(), HashSet::new());
    for commit in commits {
        listed.extend(commit.paths);
        unlisted.extend(commit.unlisted_paths);
    }
    if !unlisted.is_empty() {
        for path in &listed {
            unlisted.remove(&PathHash::of(path));
        }
    }
    (listed, unlisted)
}

pub fn agent_reports(broker: &Broker) -> Result<Vec<AgentReport>> {
    let live = broker.journal.open_ones::<GrantRecord>()?;
    let report = |agent: &writ_protocol::instance::Agent| {
        let record = broker.journal.agent(&agent.name)?;
        let expiries =
            live.iter().filter(|grant| grant.report.agent == agent.name).map(|grant| grant.report.expires_at);
        Ok(AgentReport {
            name: record.name,
            uid: agent.uid,
            mode: record.mode,
            generation: record.generation,
            paused: record.paused,
            revoked: record.revoked,
            live_grants: expiries.clone().count() as u64,
            next_expiry: expiries.min(),
            last_seen: record.last_seen,
        })
    };
    broker.authority.trust()?.instance.agents.iter().map(report).collect()
}

fn next_command(status: &JobStatus, job: &JobRecord, pins_changed: bool, name: &str) -> Option<String> {
    let attempt = status.attempt.as_deref().unwrap_or_default();
    let expired = status.grant.as_ref().is_some_and(|grant| grant.state == GrantState::Expired);
    let is_dropped = status.undo_dropped.as_ref().is_some_and(|dropped| dropped.latest.as_str() == attempt);
    let has_changes = status.changed_total > 0 && !is_dropped;
    Some(match (status.unknown.first(), job.held.first(), status.state) {
        (Some(unknown), ..) => format!("writ resolve {} --applied  # or --not-applied", unknown.execution),
        _ if pins_changed => format!("writ grants renew {name}  # a pinned file has changed"),
        (_, Some(held), _) => format!("writ approve {held}"),
        (.., Some(AttemptState::NeedsReview)) => format!("writ approve {attempt}"),
        (.., Some(AttemptState::Blocked)) => "writ inbox".to_owned(),
        _ if job.paused => format!("writ resume {name}"),
        _ if status.grant.is_none() => "writ authorize JOB.toml".to_owned(),
        _ if expired && (status.state != Some(AttemptState::Completed) || !job.occurrences.is_empty()) => {
            format!("writ grants renew {name}")
        }
        (.., Some(AttemptState::ReconciliationRequired)) => {
            format!("writ release {name}  # unless the agent comes back")
        }
        (.., Some(AttemptState::Completed)) if has_changes => format!("writ diff {name}"),
        (.., Some(AttemptState::Released | AttemptState::Failed)) if has_changes => {
            format!("writ undo {name}")
        }
        (.., Some(AttemptState::Failed)) => format!("writ log --job {name}"),
        _ => return None,
    })
}
