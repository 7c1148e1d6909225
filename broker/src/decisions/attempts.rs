//! The life of an attempt: how it begins, what a change of state does to it, and what stands in its way.

use crate::Result;
use crate::decisions::repeats::same_step;
use crate::decisions::transition::{self, Trigger};
use crate::records::{Attempt, JobRecord};
use std::collections::BTreeMap;
use std::path::Path;
use writ_protocol::grant::Grant;
use writ_protocol::ids::{AttemptId, GrantId, JobKey};
use writ_protocol::job::{Job, Task, Work};
use writ_protocol::report::AttemptState;
use writ_protocol::{Code, Refusal, Timestamp, later, seconds_between};

/// For the agent, whenever an unknown effect outside stops it.
pub const WHILE_UNKNOWN: &str = "Steps that only read still run.";
const READ_ONLY_HINT: &str = "If this step only looks outside, as a test does, the operator can give it \
    `read_only = true`, and it is then never unknown.";

/// Suggests `read_only` for a step whose outcome is unknown, unless its HTTP method asks for a change.
pub fn read_only_hint(task: Task) -> Option<&'static str> {
    match &task.action()?.work {
        Work::Http(http) if !["GET", "HEAD", "OPTIONS"].contains(&http.method.as_str()) => None,
        _ => Some(READ_ONLY_HINT),
    }
}

pub fn new_attempt(
    id: AttemptId,
    key: JobKey,
    grant: &Grant,
    occurrence: Option<Timestamp>,
    unattended: bool,
    now: Timestamp,
) -> Attempt {
    Attempt {
        id,
        key,
        grant: GrantId::new(&grant.id),
        state: AttemptState::Running,
        since: now,
        started_at: Some(now),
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
        denied: Default::default(),
        last: Vec::new(),
        failed: None,
        draft: None,
    }
}

/// Moves the attempt to the state that `trigger` leads to. Returns false, and changes nothing, if there is none.
pub fn apply_trigger(attempt: &mut Attempt, trigger: Trigger, note: Option<&str>, now: Timestamp) -> bool {
    let Some(state) = transition::next(attempt.state, trigger) else { return false };
    if matches!(trigger, Trigger::SendBack | Trigger::Withdraw) {
        // Time spent waiting for a person is not the agent's.
        attempt.deadline = later(attempt.deadline, seconds_between(attempt.since, now));
    }
    // An attempt whose lease has lapsed has had its `on_failure` already.
    if matches!(state, AttemptState::Released | AttemptState::Failed) && attempt.lease.is_some() {
        attempt.cleanup = attempt.on_failure.clone();
    }
    attempt.state = state;
    attempt.since = now;
    attempt.note = note.map(str::to_owned);
    true
}

/// Carries an open attempt over to a new grant, with fresh limits unless that is an amendment. `earlier` is the job of its old grant.
pub fn carry_over(attempt: &mut Attempt, earlier: &Job, grant: &Grant, now: Timestamp) {
    attempt.grant = GrantId::new(&grant.id);
    attempt.on_failure.clone_from(&grant.job.on_failure);
    attempt.done.retain(|name, _| same_step(earlier, &grant.job, name));
    attempt.denied = Default::default();
    if grant.job.amends.is_some() {
        attempt.deadline =
            later(attempt.deadline, grant.job.limits.duration.saturating_sub(earlier.limits.duration));
        return;
    }
    attempt.actions = 0;
    attempt.checks = 0;
    attempt.deadline = later(now, grant.job.limits.duration);
}

pub enum Overdue {
    DurationSpent,
    LeaseLapsed,
}

/// Whether its deadline and its lease count. Time stands still for an attempt that waits for a person.
pub fn is_timed(attempt: &Attempt) -> bool {
    matches!(attempt.state, AttemptState::Running | AttemptState::ReconciliationRequired)
}

/// What the passing of time has done to an attempt.
pub fn overdue(job: &JobRecord, attempt: &Attempt, now: Timestamp) -> Option<Overdue> {
    if !is_timed(attempt) {
        return None;
    }
    if now >= attempt.deadline {
        return Some(Overdue::DurationSpent);
    }
    let is_busy =
        job.running.is_some() || !job.commands.is_empty() || !job.held.is_empty() || attempt.unattended;
    if !is_busy && attempt.lease.is_some_and(|until| now >= until) {
        return Some(Overdue::LeaseLapsed);
    }
    None
}

/// Refuses if `other`, which is at work, has the job's workspace or one that overlaps it.
pub fn check_no_overlap(job: &JobRecord, other: &JobRecord) -> Result<()> {
    let (Some(ours), Some(theirs)) = (&job.workspace, &other.workspace) else { return Ok(()) };
    if !Path::new(theirs).starts_with(ours) && !Path::new(ours).starts_with(theirs) {
        return Ok(());
    }
    let who = if other.agent == job.agent { format!("The job `{}`", other.id) } else { "Another job".into() };
    let next = "Try again when it has finished. The operator can free it with `writ release`.";
    Err(Refusal::new(Code::Busy, format!("{who} holds the lease on this workspace."), next))
}

/// Refuses while an outcome is unknown, or has yet to be recovered.
pub fn check_outcomes_known(job: &JobRecord) -> Result<()> {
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

/// The same refusal, with advice for the operator, who has none of the agent's tools.
pub fn check_outcomes_known_to_operator(job: &JobRecord) -> Result<()> {
    let Some(execution) = job.unknown.first().or(job.running.as_ref()) else { return Ok(()) };
    let next = format!(
        "Look where it would have acted, run `writ resolve {execution} --applied` or `--not-applied`, and try again."
    );
    check_outcomes_known(job).map_err(|refusal| Refusal { next, ..refusal })
}

pub fn check_nothing_held(job: &JobRecord) -> Result<()> {
    let Some(held) = job.held.first() else { return Ok(()) };
    let message = format!("{held} still waits for the operator's approval.");
    Err(Refusal::new(Code::Held, message, "Wait for the decision with work_status."))
}

pub fn check_cleaned_up(attempt: &Attempt) -> Result<()> {
    if attempt.cleanup.is_empty() {
        return Ok(());
    }
    Err(Refusal::new(Code::Busy, "The job's `on_failure` has not finished.", "Try again shortly."))
}
