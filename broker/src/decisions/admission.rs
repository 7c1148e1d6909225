//! Whether a call may run within its job's limits, and what it costs.

use crate::Result;
use crate::decisions::proof::{Digests, Present};
use crate::records::{Attempt, JobRecord};
use serde_json::{Value, json};
use writ_protocol::ids::ExecutionId;
use writ_protocol::job::{Job, Rate, Target, Task};
use writ_protocol::params::{self, Values};
use writ_protocol::report::AttemptState;
use writ_protocol::{Code, Digest, Refusal, Timestamp, later, text};

/// A longer parameter is recorded by its digest.
const MAX_RECORDED_VALUE: usize = 4096;
/// An attempt may run its checks once for each of its actions, and this many times more.
const SPARE_CHECKS: u64 = 1000;
/// The most steps of one job that may wait for approval.
const MAX_HELD: usize = 10;

/// On whose behalf something runs. That decides which states and limits stand in its way.
#[derive(Clone, Debug)]
pub enum Cause {
    /// The agent, or the schedule in its place.
    Call,
    /// The agent, with a step that only reads. An unknown effect outside does not stand in its way.
    Read,
    /// The agent, with a command in the shell. A review that waits does not stand in its way.
    Command,
    /// The operator has accepted a draft that waits for review. The grant may have expired since.
    Acceptance,
    /// The operator approved this held execution.
    Approval(ExecutionId),
    /// To settle this unknown execution.
    Readback(ExecutionId),
    OnFailure,
}

#[derive(Clone, Debug)]
pub struct Order {
    pub target: Target,
    pub values: Values,
    pub key: Option<String>,
    pub call_id: Option<String>,
    pub cause: Cause,
}

impl Order {
    pub fn new(target: Target, values: Values, cause: Cause) -> Self {
        Self { target, values, key: None, call_id: None, cause }
    }

    /// Whether the operator has yet to approve it.
    pub fn is_held(&self, task: Task<'_>) -> bool {
        matches!(task, Task::Step(step) if step.hold) && !matches!(self.cause, Cause::Approval(_))
    }

    /// Names the call: the same for each resend of it.
    pub fn call(&self) -> Digest {
        Digest::of_json(&(&self.target, &self.values))
    }
}

/// An order that may go ahead.
pub struct Admitted {
    /// Its parameters, checked and with their defaults.
    pub values: Values,
    /// It reaches outside and is held, so it must not run before the operator approves. A held step that only
    /// changes files runs at once, and waits before its commit.
    pub waits_for_approval: bool,
}

/// Checks an order against the `granted` job, and charges it to the job and the attempt. After a refusal, neither
/// may be stored. `digests` are those of [`bound_to_files`].
pub fn admit(
    order: &Order,
    granted: &Job,
    job: &mut JobRecord,
    attempt: &mut Attempt,
    digests: &Digests,
    now: Timestamp,
) -> Result<Admitted> {
    let task = granted.task(&order.target)?;
    let values = params::check(granted, task, &order.values)?;
    match (&order.cause, &order.target) {
        (Cause::Approval(_) | Cause::OnFailure, _) => {}
        (_, Target::Step(_)) => spend_action(attempt, granted)?,
        (_, Target::Check(_) | Target::Readback(_)) => spend_check(attempt, granted)?,
    }
    let mut waits_for_approval = false;
    if let Task::Step(step) = task {
        if order.is_held(task) {
            check_may_hold(job, &order.cause)?;
            waits_for_approval = step.is_outside();
        }
        let present = Present { job: granted, record: job, attempt, now, digests: Some(digests) };
        present.allow(order.target.name(), &step.requires)?;
        if !waits_for_approval && let Some(rate) = step.rate {
            spend_rate(job.rates.entry(order.target.name().to_owned()).or_default(), rate, now)?;
        }
    }
    if matches!(order.cause, Cause::Call | Cause::Read | Cause::Command)
        && attempt.state == AttemptState::Running
    {
        attempt.lease = Some(later(now, granted.limits.lease));
    }
    Ok(Admitted { values, waits_for_approval })
}

/// The checks and steps whose inputs admission must know: what a step `requires`, and the step itself
/// when another requires it, or when an approval will be for the files that its program would see.
pub fn bound_to_files(job: &Job, order: &Order, task: Task<'_>) -> Vec<String> {
    let Task::Step(step) = task else { return Vec::new() };
    let name = order.target.name().to_owned();
    let is_required = job.is_required_step(&order.target);
    let agent_can_sway_it =
        step.action.reach.is_outside() || (step.mcp.is_some() && !job.all_writes().is_empty());
    let is_held = step.hold && agent_can_sway_it && task.command().is_some();
    step.requires.iter().cloned().chain((is_required || is_held).then_some(name)).collect()
}

fn check_may_hold(job: &JobRecord, cause: &Cause) -> Result<()> {
    if matches!(cause, Cause::OnFailure) {
        let message = "A step with `hold` cannot run from `on_failure`.";
        return Err(Refusal::new(Code::Held, message, "Take it out of one or the other."));
    }
    if job.held.len() >= MAX_HELD {
        let message = format!("{MAX_HELD} steps of this job already wait for the operator.");
        return Err(Refusal::new(Code::LimitReached, message, "Wait for their decision with work_status."));
    }
    Ok(())
}

/// Takes an execution off the job's held list, so that it is decided only once.
pub fn take_held(job: &mut JobRecord, id: &ExecutionId) -> Result<()> {
    let Some(index) = job.held.iter().position(|held| held == id) else {
        return Err(Refusal::new(Code::Conflict, format!("{id} is no longer held."), "See `writ inbox`."));
    };
    job.held.remove(index);
    Ok(())
}

fn spend_action(attempt: &mut Attempt, job: &Job) -> Result<()> {
    let limit = job.limits.actions;
    if attempt.actions >= limit {
        let message = format!("All {limit} actions of this attempt are spent.");
        return Err(Refusal::new(
            Code::LimitReached,
            message,
            "You can still call work_verify and work_finish.",
        ));
    }
    attempt.actions += 1;
    Ok(())
}

fn spend_check(attempt: &mut Attempt, job: &Job) -> Result<()> {
    let rounds = job.limits.actions.saturating_add(SPARE_CHECKS);
    if attempt.checks >= rounds.saturating_mul(job.checks.len().max(1) as u64) {
        let message = format!("This attempt has run its checks {rounds} times.");
        return Err(Refusal::new(Code::LimitReached, message, "Call work_finish."));
    }
    attempt.checks += 1;
    Ok(())
}

/// Runs in the future, as after a clock is set back, count as recent.
fn spend_rate(runs: &mut Vec<Timestamp>, rate: Rate, now: Timestamp) -> Result<()> {
    runs.retain(|&at| later(at, rate.per) > now);
    if runs.len() as u64 >= rate.count
        && let Some(oldest) = runs.iter().min()
    {
        let message =
            format!("This step has met its rate of {} in {}.", rate.count, text::duration(rate.per));
        let next = format!("It can run again at {:.0}.", later(*oldest, rate.per + 1));
        return Err(Refusal::new(Code::LimitReached, message, next));
    }
    runs.push(now);
    Ok(())
}

/// Parameters as the journal records them.
pub fn recorded_params(values: &Values) -> Values {
    values.iter().map(|(name, value)| (name.clone(), recorded(value))).collect()
}

fn recorded(value: &Value) -> Value {
    match params::word(value) {
        text if text.len() > MAX_RECORDED_VALUE => {
            json!({ "digest": Digest::of(&text), "bytes": text.len() })
        }
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_counts_the_runs_in_its_period_and_those_in_the_future() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let (rate, mut runs) = (Rate { count: 2, per: 60 }, Vec::new());
        let allowed =
            [1000, 1030, 1059, 1060, 1061, 500, 1090].map(|now| spend_rate(&mut runs, rate, at(now)).is_ok());
        assert_eq!(allowed, [true, true, false, true, false, false, true]);
    }
}
