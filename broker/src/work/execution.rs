//! The life of a step, top to bottom: recognise a repeat, admit, run, commit, record.

use crate::Result;
use crate::authority::RENEWAL_RETRY;
use crate::decisions::admission::{Cause, Order, bound_to_files};
use crate::decisions::attempts::check_outcomes_known;
use crate::decisions::proof::Digests;
use crate::launcher::Session;
use crate::launcher::output::Capture;
use crate::records::{Attempt, CommitState, Execution, JobRecord};
use crate::work::{Activity, Answer, TICK, Turn, Work};
use std::convert::Infallible;
use std::time::Duration;
use tokio::sync::mpsc;
use writ_ipc::{clock, fault};
use writ_protocol::Refusal;
use writ_protocol::grant::Grant;
use writ_protocol::ids::{ExecutionId, GrantId};
use writ_protocol::job::Task;
use writ_protocol::launch::Request;
use writ_protocol::receipt::{End, InDraft, Outcome, Ran, Receipt};
use writ_protocol::secret::Secrets;

pub struct Executed {
    pub execution: Execution,
    pub replayed: bool,
}

impl Work {
    /// Runs an order to its recorded end. A refusal means that nothing started.
    pub async fn execute(&self, turn: &Turn, order: &Order) -> Result<Executed> {
        if let Some(execution) = self.replay(turn, order).await? {
            return Ok(Executed { execution, replayed: true });
        }
        let grant = self.authorize(turn, &order.cause)?.grant;
        let task = grant.job.task(&order.target)?;
        if !task.is_builtin_read() {
            // The step may well fit as it is. If the failure lasts, the watch on the disk reports it.
            let _ = self.make_room(true).await;
        }
        if matches!(order.cause, Cause::Call | Cause::Read) {
            self.gather_background(turn).await?;
        }
        if matches!(order.cause, Cause::Call) {
            self.hold_draft_to_grant(turn).await?;
        }
        let bound = bound_to_files(&grant.job, order, task);
        let digests =
            if bound.is_empty() { Digests::new() } else { self.digests(turn, &grant, &bound).await? };
        self.authority.renew_tokens(&grant.job, task, &grant.approvers).await?;
        // The session is opened before admission, so that a launcher that cannot serve the grant costs no action.
        let grant_id = GrantId::new(&grant.id);
        let run = async |session: &mut Session| {
            let mut execution = self.admit(turn, order, &digests, session)?;
            if execution.receipt.outcome == Outcome::Running {
                fault::point("broker.admitted");
                self.run(&turn.activity, &grant, task, &mut execution, session).await;
                fault::point("broker.ran");
            }
            Ok(execution)
        };
        let mut execution = match task.server() {
            Some(server) => self.with_server(turn, &grant_id, server, run).await?,
            None => self.with_session(turn, Some(&grant_id), run).await?,
        };
        if execution.receipt.outcome == Outcome::Held {
            return Ok(Executed { execution, replayed: false });
        }

        let Ran { succeeded, changes, .. } = &execution.receipt.ran;
        if *succeeded && !changes.is_empty() {
            match self.may_commit(turn, &order.cause) {
                Ok(()) if order.is_held(task) => {
                    let execution = self.persist(turn, || self.hold(execution.clone())).await;
                    return Ok(Executed { execution, replayed: false });
                }
                Ok(()) => self.commit(turn, &mut execution).await,
                Err(why) => self.abandon(turn, &mut execution, why).await,
            }
        }

        let execution = self.persist(turn, || self.record_end(execution.clone())).await;
        fault::point("broker.recorded");
        self.follow_pins(turn, &grant, &execution).await;
        Ok(Executed { execution, replayed: false })
    }

    /// The digests of the inputs of these checks and steps. Refuses if a pin has changed.
    pub async fn digests(&self, turn: &Turn, grant: &Grant, names: &[String]) -> Result<Digests> {
        if grant.job.workspace.is_none() {
            return Ok(Digests::new());
        }
        let ask = async |session: &mut Session| session.digests(names.to_vec()).await;
        let id = GrantId::new(&grant.id);
        let digests = self.with_session(turn, Some(&id), ask).await;
        self.note_pins(&id, digests.as_ref().err())?;
        digests
    }

    pub(super) async fn run(
        &self,
        activity: &Activity,
        grant: &Grant,
        task: Task<'_>,
        execution: &mut Execution,
        session: &mut Session,
    ) {
        let receipt = &mut execution.receipt;
        // Artifacts count against the attempt's disk. Past that, output keeps only its head and tail.
        let room = self
            .journal
            .get::<Attempt>(&receipt.attempt)
            .is_ok_and(|attempt| attempt.output_bytes < grant.job.limits.disk);
        let mut capture = Capture::of(
            task,
            room.then(|| self.output_dir(&receipt.attempt).join(receipt.execution.as_str())),
        );
        self.printing.borrow_mut().insert(receipt.execution.clone(), capture.live.clone());
        let (renewed, renewals) = mpsc::channel(1);
        session.renewals = Some(renewals);
        let ran = tokio::select! {
            biased;
            ran = session.run(&mut capture, activity.stopped()) => ran,
            never = self.keep_tokens_fresh(grant, task, renewed) => match never {},
        };
        self.printing.borrow_mut().remove(&receipt.execution);
        receipt.ran =
            ran.unwrap_or_else(|why| Ran { end: End::Refused, problem: Some(why), ..Ran::default() });
        if matches!(receipt.ran.end, End::Killed | End::Lost) && receipt.ran.problem.is_none() {
            // The supervisor ends a step at expiry by itself, perhaps before the broker has noticed.
            let _ = self.catch_up(&execution.key);
            receipt.ran.problem = activity.reason_to_stop();
        }
        execution.structured = capture.structured.take();
        let output = capture.finish_run(&mut receipt.ran);
        (receipt.output_bytes, receipt.output_digest) = (output.bytes, Some(output.digest));
        (execution.output, execution.cut) = (output.text, output.cut);
        execution.judge();
        // If the files changed while the step ran, its success stands for no one state of them.
        if let Some((before, after)) = execution.receipt.ran.inputs
            && (execution.files != Some(before) || before != after)
        {
            execution.files = None;
        }
    }

    /// Sends the run's secrets whenever one has been renewed, for this run or for another.
    async fn keep_tokens_fresh(
        &self,
        grant: &Grant,
        task: Task<'_>,
        renewed: mpsc::Sender<Secrets>,
    ) -> Infallible {
        let (Grant { job, approvers, .. }, mut sent) = (grant, Secrets::new());
        while !renewed.is_closed() && self.authority.uses_short_tokens(job, task) {
            // A token that cannot be renewed shows in what the server answers the step.
            if self.authority.renew_tokens(job, task, approvers).await.is_err() {
                tokio::time::sleep(Duration::from_secs(RENEWAL_RETRY)).await;
            }
            if let Ok(secrets) = self.authority.secrets.release(job, task, approvers, clock::now())
                && secrets != sent
            {
                sent = secrets;
                let _ = renewed.send(sent.clone()).await;
            }
            tokio::time::sleep(TICK).await;
        }
        std::future::pending().await
    }

    pub(super) fn may_commit(&self, turn: &Turn, cause: &Cause) -> Result<()> {
        self.catch_up(&turn.key)?;
        turn.check_not_stopped()?;
        // A `read_only` step may run while an outcome is unknown, but nothing may change the files then.
        if matches!(cause, Cause::Read) {
            let job: JobRecord = self.journal.get(&turn.key)?;
            if !job.unknown.is_empty() {
                check_outcomes_known(&job)?;
            }
        }
        Ok(())
    }

    /// Applies the execution's staged plan. Its result is made durable first, for recovery to finish with.
    pub async fn commit(&self, turn: &Turn, execution: &mut Execution) {
        let mut durable = Execution { commit: CommitState::Applying, files: None, ..execution.clone() };
        durable.receipt.outcome = Outcome::Running;
        if let Err(why) = self.begin_commit(turn, &durable).await {
            return self.abandon(turn, execution, why).await;
        }
        fault::point("broker.committing");
        self.apply_plan(
            turn,
            execution,
            Request::Commit { execution: durable.receipt.execution.to_string() },
        )
        .await;
        fault::point("broker.committed");
        // The step stands for the files as they are now only if nobody else has changed one since it ran.
        let had_files = execution.files.take().is_some();
        let Receipt { execution: id, grant, ran, .. } = &execution.receipt;
        if had_files
            && execution.committed()
            && let Some(untouched) = ran.untouched
        {
            let digest = async |session: &mut Session| session.digest_result(id, untouched).await;
            execution.files = self.with_session(turn, Some(grant), digest).await.ok().flatten();
        }
    }

    async fn begin_commit(&self, turn: &Turn, execution: &Execution) -> Result<()> {
        let Receipt { execution: id, grant, draft, .. } = &execution.receipt;
        // Even a job that has no shell now may get one under its next grant, with the layer that it had before.
        if matches!(draft, Some(InDraft::Step | InDraft::Merge)) {
            let request = Request::NoteForShell { execution: id.to_string() };
            self.with_session(turn, Some(grant), async |session| session.tell(&request).await).await?;
            turn.check_not_stopped()?;
        }
        self.journal.write(|| {
            if execution.receipt.is_command() {
                self.journal.update(&turn.key, |job: &mut JobRecord| job.running = Some(id.clone()))?;
            }
            self.journal.put(execution)
        })
    }

    /// Fails an execution whose plan will not be applied.
    pub async fn abandon(&self, turn: &Turn, execution: &mut Execution, why: Refusal) {
        execution.fail(why);
        self.forget(turn, &execution.receipt.execution).await;
    }

    pub async fn forget(&self, turn: &Turn, plan: &ExecutionId) {
        let request = Request::Forget { plans: vec![plan.to_string()] };
        // A plan that stays behind costs space and nothing else.
        let _ = self.with_session(turn, None, async |session| session.tell(&request).await).await;
    }

    /// Records something that has already happened, trying until the journal takes it.
    pub async fn persist<T>(&self, turn: &Turn, record: impl Fn() -> Result<T>) -> T {
        loop {
            match self.journal.write(&record) {
                Ok(recorded) => {
                    turn.activity.stalled.take();
                    return recorded;
                }
                Err(why) => {
                    turn.activity.answer.send_replace(Some(Answer::Unrecorded(why.clone())));
                    turn.activity.stalled.replace(Some(why));
                    turn.slot.changed.notify_waiters();
                }
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}
