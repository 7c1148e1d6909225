//! Admission: whether a call may run, and the durable record that it has started.

use crate::Result;
use crate::decisions::admission::{self, Admitted, Cause, Order, recorded_params, take_held};
use crate::decisions::attempts::check_outcomes_known;
use crate::decisions::drafts::note_command_start;
use crate::decisions::proof::Digests;
use crate::journal::Subject;
use crate::launcher::Session;
use crate::records::{Attempt, CommitState, Execution, JobRecord};
use crate::work::{Turn, Work};
use serde_json::json;
use std::rc::Rc;
use writ_ipc::{clock, random};
use writ_protocol::Digest;
use writ_protocol::audit::Audit;
use writ_protocol::grant::VerifiedGrant;
use writ_protocol::ids::ExecutionId;
use writ_protocol::job::{Target, Task};
use writ_protocol::launch::Run;
use writ_protocol::params::Values;
use writ_protocol::receipt::{InDraft, Outcome, Ran, Receipt};
use writ_protocol::report::AttemptState;
use writ_protocol::shell::COMMAND;

/// The job, the grant and the attempt that a call may act under.
pub struct Authorized {
    pub job: JobRecord,
    pub grant: Rc<VerifiedGrant>,
    pub attempt: Attempt,
}

impl Work {
    /// Refuses unless `cause` may act in the job at this moment. The answer holds until the next `await`.
    pub fn authorize(&self, turn: &Turn, cause: &Cause) -> Result<Authorized> {
        self.catch_up(&turn.key)?;
        let job: JobRecord = self.journal.get(&turn.key)?;
        let is_cleanup = matches!(cause, Cause::OnFailure);
        let is_acceptance = matches!(cause, Cause::Acceptance);
        let grant = if is_cleanup || is_acceptance {
            self.authority.grant_even_if_expired(&job)?
        } else {
            self.authority.grant_for(&job)?
        };
        if !is_acceptance {
            grant.check_time(clock::now(), is_cleanup)?;
        }
        turn.check_not_stopped()?;
        let attempt = match (cause, self.journal.attempt_of(&job)?) {
            (Cause::OnFailure | Cause::Readback(_), Some(attempt)) if attempt.grant == grant.id => attempt,
            // A restart while the request waited is no reason to make the operator wait for the agent.
            (Cause::Approval(_), Some(attempt)) if attempt.state == AttemptState::ReconciliationRequired => {
                check_outcomes_known(&job)?;
                self.check_workspace_free(&job)?;
                attempt
            }
            (Cause::Command | Cause::Acceptance, Some(attempt))
                if attempt.state == AttemptState::NeedsReview =>
            {
                check_outcomes_known(&job)?;
                attempt
            }
            (Cause::Read, Some(attempt)) if self.waits_only_on_effects(&job, &attempt)? => attempt,
            _ => self.running_attempt(&job)?,
        };
        Ok(Authorized { job, grant, attempt })
    }

    /// Whether the attempt is stopped by unknown effects outside, and the workspace is whole.
    pub fn waits_only_on_effects(&self, job: &JobRecord, attempt: &Attempt) -> Result<bool> {
        if attempt.state != AttemptState::ReconciliationRequired || job.unknown.is_empty() {
            return Ok(false);
        }
        for id in &job.unknown {
            if self.journal.get::<Execution>(id)?.commit == CommitState::Applying {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Checks everything at one moment, and records the start or the hold. A run that is not held is sent to
    /// `session` at once, so that the supervisor gets ready while the record goes to the disk.
    pub(super) fn admit(
        &self,
        turn: &Turn,
        order: &Order,
        digests: &Digests,
        session: &mut Session,
    ) -> Result<Execution> {
        let Authorized { mut job, grant, mut attempt } = self.authorize(turn, &order.cause)?;
        let (task, now) = (grant.job.task(&order.target)?, clock::now());
        let Admitted { values, waits_for_approval } =
            admission::admit(order, &grant.job, &mut job, &mut attempt, digests, now)?;
        self.journal.check_room()?;
        let secrets = self.authority.secrets.release(&grant.job, task, &grant.approvers, now)?;
        let ssh = self.authority.secrets.release_ssh_key(task, &grant.approvers, now)?;

        let mut execution = self.new_execution(&job, &attempt, Some(order.target.clone()))?;
        let intent = match &order.key {
            Some(key) => json!(key),
            None => json!([order.call(), job.replay_window]),
        };
        execution.idempotency_key = Digest::of_json(&(&grant.instance, &job.key, intent)).hex();
        execution.call = order.call();
        execution.files = digests.get(order.target.name()).copied();
        execution.reaches_outside = task.reaches_outside();
        execution.read_only = matches!(task, Task::Step(step) if step.read_only);
        if order.is_held(task) || task.reaches_outside() {
            execution.values = values.clone();
        }
        execution.receipt.params = recorded_params(&values);
        execution.receipt.key = order.key.clone();
        execution.receipt.call_id = order.call_id.clone();
        match &order.cause {
            Cause::Approval(id) => {
                take_held(&mut job, id)?;
                execution.receipt.execution = id.clone();
            }
            Cause::Readback(id) => {
                execution.idempotency_key = self.journal.get::<Execution>(id)?.idempotency_key;
                execution.receipt.about = vec![id.clone()];
            }
            Cause::Command => {
                execution.receipt.draft = Some(InDraft::Command);
                // However long, the line is what the receipt is for.
                execution
                    .receipt
                    .params
                    .extend(values.get_key_value(COMMAND).map(|(name, line)| (name.clone(), line.clone())));
                execution.values.clear();
                attempt.draft.iter_mut().for_each(|draft| note_command_start(draft, &execution));
                attempt.last.clear();
            }
            Cause::Call | Cause::Read | Cause::Acceptance | Cause::OnFailure => {}
        }
        self.journal.write(|| {
            self.journal.put(&attempt)?;
            if waits_for_approval {
                self.journal.put(&job)?;
                return self.hold(execution);
            }
            self.record_start(job, &execution)?;
            session.prepare(Run {
                execution: execution.receipt.execution.to_string(),
                target: order.target.clone(),
                params: values,
                secrets,
                idempotency_key: execution.idempotency_key.clone(),
                ssh,
                started: attempt.started_at.unwrap_or(attempt.since),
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
        let id = ExecutionId::new(random::id('x'));
        let draft = (attempt.draft.is_some() && target.is_some()).then_some(InDraft::Step);
        Ok(Execution {
            key: job.key.clone(),
            call: Digest::of(id.as_str()),
            values: Values::new(),
            idempotency_key: String::new(),
            files: None,
            reaches_outside: false,
            read_only: false,
            commit: CommitState::None,
            plan: Default::default(),
            replay_window: job.replay_window,
            output: String::new(),
            cut: false,
            structured: None,
            receipt: Receipt {
                execution: id,
                attempt: attempt.id.clone(),
                grant: attempt.grant.clone(),
                target,
                params: Values::new(),
                key: None,
                call_id: None,
                about: Vec::new(),
                single_user: self.authority.trust()?.instance.is_single_user(),
                started_at: clock::now(),
                ended_at: None,
                outcome: Outcome::Running,
                outside: false,
                committed: false,
                ran: Ran::default(),
                output_bytes: 0,
                output_digest: None,
                draft,
                proven: None,
            },
        })
    }

    /// Records that an execution has started. From this write on, a crash leaves something for recovery to find.
    pub fn record_start(&self, mut job: JobRecord, execution: &Execution) -> Result<()> {
        let Receipt { execution: id, attempt, grant, target, params, draft, .. } = execution.receipt.clone();
        if job.running.is_some() {
            return check_outcomes_known(&job);
        }
        if execution.receipt.is_command() {
            job.commands.push(id.clone());
        } else {
            job.running = Some(id.clone());
        }
        self.journal.write(|| {
            self.journal.put(&job)?;
            self.journal.put(execution)?;
            let audit = Audit::ExecutionStarted { execution: id, attempt, grant, target, params, draft };
            self.journal.event(Subject::job(&job.key), audit)
        })
    }
}
