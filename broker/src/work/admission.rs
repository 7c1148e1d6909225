//! Admission: whether a call may run, and the durable record that it has started.

use crate::Result;
use crate::broker::Broker;
use crate::journal::Subject;
use crate::journal::records::{Attempt, Execution, JobRecord};
use crate::launcher::session::Session;
use crate::work::attempts::check_settled;
use crate::work::proof::{Digests, Present};
use crate::work::slot::Turn;
use serde_json::{Value, json};
use std::rc::Rc;
use writ_ipc::{clock, random};
use writ_protocol::grant::VerifiedGrant;
use writ_protocol::job::{Job, Rate, Target, Task};
use writ_protocol::launch::Run;
use writ_protocol::params::{self, Values};
use writ_protocol::receipt::{Outcome, Ran, Receipt};
use writ_protocol::report::AttemptState;
use writ_protocol::{Code, Digest, Refusal, Timestamp, later, text};

/// A longer parameter is recorded by its digest.
const MAX_RECORDED_VALUE: usize = 4096;
/// An attempt may run its checks once for each of its actions, and this many times more.
const SPARE_CHECKS: u64 = 1000;

/// On whose behalf something runs. That decides which states and limits stand in its way.
#[derive(Clone, Debug)]
pub enum Cause {
    /// The agent, or the schedule in its place.
    Call,
    /// The agent, with a step that only reads. An unknown effect outside does not stand in its way.
    Read,
    /// The operator approved this held execution.
    Approval(String),
    /// To settle this unknown execution.
    Readback(String),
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

impl Broker {
    /// The grant and the attempt that `cause` may act under now.
    pub fn footing(&self, turn: &Turn, cause: &Cause) -> Result<(JobRecord, Rc<VerifiedGrant>, Attempt)> {
        self.catch_up(&turn.key)?;
        let job: JobRecord = self.journal.get(&turn.key)?;
        let cleanup = matches!(cause, Cause::OnFailure);
        let grant = self.authority_or_expired(&job, cleanup)?;
        grant.check_time(clock::now(), cleanup)?;
        turn.go_on()?;
        let attempt = match (cause, self.attempt_of(&job)?) {
            (Cause::OnFailure | Cause::Readback(_), Some(attempt)) if attempt.grant == grant.id => attempt,
            // A restart while the request waited is no reason to make the operator wait for the agent.
            (Cause::Approval(_), Some(attempt)) if attempt.state == AttemptState::ReconciliationRequired => {
                check_settled(&job)?;
                self.check_workspace_free(&job)?;
                attempt
            }
            (Cause::Read, Some(attempt)) if self.waits_only_on_effects(&job, &attempt)? => attempt,
            _ => self.running_attempt(&job)?,
        };
        Ok((job, grant, attempt))
    }

    /// Whether the attempt is stopped by unknown effects outside, and the workspace is whole.
    pub fn waits_only_on_effects(&self, job: &JobRecord, attempt: &Attempt) -> Result<bool> {
        if attempt.state != AttemptState::ReconciliationRequired || job.unknown.is_empty() {
            return Ok(false);
        }
        for id in &job.unknown {
            if self.journal.get::<Execution>(id)?.committing {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Checks everything at one moment and records the start. `digests` are of what it `requires`, and of itself.
    /// What is not held is prepared in `session`, which gets ready while the record goes to the disk.
    pub fn admit(
        &self,
        turn: &Turn,
        order: &Order,
        digests: &Digests,
        session: &mut Session,
    ) -> Result<Execution> {
        let (mut job, grant, mut attempt) = self.footing(turn, &order.cause)?;
        let (task, now) = (grant.job.task(&order.target)?, clock::now());
        let values = params::check(&grant.job, task, &order.values)?;
        let step = if let Task::Step(step) = task { Some(step) } else { None };
        let hold = order.is_held(task);
        match (&order.cause, &order.target) {
            (Cause::Approval(_) | Cause::OnFailure, _) => {}
            (_, Target::Step(_)) => spend_action(&mut attempt, &grant.job)?,
            (_, Target::Check(_) | Target::Readback(_)) => spend_check(&mut attempt, &grant.job)?,
        }
        if hold {
            crate::work::held::check_room(&job, &order.cause)?;
        }
        if let Some(step) = step {
            let present =
                Present { job: &grant.job, record: &job, attempt: &attempt, now, digests: Some(digests) };
            present.allow(order.target.name(), &step.requires)?;
        }
        // What leaves the sandbox is held before it runs; what only changes files, before its commit.
        let waits = hold && step.is_some_and(|step| step.action.reach.is_outside());
        if let Some(rate) = step.and_then(|step| step.rate).filter(|_| !waits) {
            spend_rate(job.rates.entry(order.target.name().to_owned()).or_default(), rate, now)?;
        }
        self.journal.check_room()?;
        let secrets = self.secrets.release(&grant.job, task, &grant.approvers, now)?;

        let mut execution = self.new_execution(&job, &attempt, Some(order.target.clone()))?;
        let intent = order.key.as_ref().map_or_else(|| json!([order.call(), job.era]), |key| json!(key));
        execution.idempotency_key = Digest::of_json(&(&grant.instance, &job.key, intent)).hex();
        execution.call = order.call();
        execution.files = digests.get(order.target.name()).copied();
        execution.reaches_outside = task.reaches_outside();
        execution.read_only = step.is_some_and(|step| step.read_only);
        execution.values = if hold || task.reaches_outside() { values.clone() } else { Values::new() };
        execution.receipt.params =
            values.iter().map(|(name, value)| (name.clone(), recorded(value))).collect();
        (execution.receipt.key, execution.receipt.call_id) = (order.key.clone(), order.call_id.clone());
        match &order.cause {
            Cause::Approval(id) => execution.receipt.execution = crate::work::held::take(&mut job, id)?,
            Cause::Readback(id) => {
                execution.idempotency_key = self.journal.get::<Execution>(id)?.idempotency_key;
                execution.receipt.about = vec![id.clone()];
            }
            Cause::Call | Cause::Read | Cause::OnFailure => {}
        }
        self.journal.write(|| {
            if matches!(order.cause, Cause::Call | Cause::Read) && attempt.state == AttemptState::Running {
                attempt.lease = Some(later(now, grant.job.limits.lease));
            }
            self.journal.put(&attempt)?;
            if waits {
                self.journal.put(&job)?;
                return self.hold(execution);
            }
            self.record_start(job, &execution)?;
            session.prepare(Run {
                execution: execution.receipt.execution.clone(),
                target: order.target.clone(),
                params: values,
                secrets,
                idempotency_key: execution.idempotency_key.clone(),
            })?;
            Ok(execution)
        })
    }

    pub fn new_execution(
        &self,
        job: &JobRecord,
        attempt: &Attempt,
        target: Option<Target>,
    ) -> Result<Execution> {
        let id = random::id('x');
        Ok(Execution {
            key: job.key.clone(),
            call: Digest::of(&id),
            values: Values::new(),
            idempotency_key: String::new(),
            files: None,
            reaches_outside: false,
            read_only: false,
            committing: false,
            applied: None,
            given_up: false,
            era: job.era,
            output: String::new(),
            cut: false,
            receipt: Receipt {
                execution: id,
                attempt: attempt.id.clone(),
                grant: attempt.grant.clone(),
                target,
                params: Values::new(),
                key: None,
                call_id: None,
                about: Vec::new(),
                single_user: self.trust()?.instance.is_single_user(),
                started_at: clock::now(),
                ended_at: None,
                outcome: Outcome::Running,
                outside: false,
                committed: false,
                ran: Ran::default(),
                output_bytes: 0,
                output_digest: None,
            },
        })
    }

    /// From this write on, a crash leaves something for recovery to find.
    pub fn record_start(&self, mut job: JobRecord, execution: &Execution) -> Result<()> {
        let Receipt { execution: id, attempt, grant, target, params, .. } = &execution.receipt;
        if job.running.is_some() {
            return check_settled(&job);
        }
        job.running = Some(id.clone());
        self.journal.write(|| {
            self.journal.put(&job)?;
            self.journal.put(execution)?;
            let data = json!({ "execution": id, "attempt": attempt, "grant": grant, "target": target, "params": params });
            self.journal.event("execution_started", Subject::job(&job.key), data)
        })
    }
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
    if let Some(oldest) = runs.iter().min().filter(|_| runs.len() as u64 >= rate.count) {
        let message =
            format!("This step has met its rate of {} in {}.", rate.count, text::duration(rate.per));
        let next = format!("It can run again at {:.0}.", later(*oldest, rate.per + 1));
        return Err(Refusal::new(Code::LimitReached, message, next));
    }
    runs.push(now);
    Ok(())
}

pub fn recorded(value: &Value) -> Value {
    match value.as_str() {
        Some(text) if text.len() > MAX_RECORDED_VALUE => {
            json!({ "digest": Digest::of(text), "bytes": text.len() })
        }
        _ => value.clone(),
    }
}
