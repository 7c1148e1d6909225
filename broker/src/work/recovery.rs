//! Finding out what happened: after a crash, by a readback, or from the operator. And undo.

use crate::Result;
use crate::decisions::admission::{Cause, Order};
use crate::decisions::attempts::{check_cleaned_up, check_outcomes_known, check_outcomes_known_to_operator};
use crate::decisions::transition::Trigger;
use crate::journal::Subject;
use crate::launcher::{plan_names, unreported};
use crate::records::{Attempt, Commit, CommitState, Execution, JobRecord};
use crate::work::{Turn, Work};
use writ_ipc::fault;
use writ_protocol::audit::Audit;
use writ_protocol::ids::{AttemptId, ExecutionId};
use writ_protocol::job::Target;
use writ_protocol::launch::{Request, Settled, WhenStuck};
use writ_protocol::receipt::{Effect, End, Outcome, Ran};
use writ_protocol::report::AttemptState;
use writ_protocol::{Code, Refusal};

/// How often recovery is tried at once when the supervisor that does it dies.
const RECOVERY_TRIES: usize = 4;

/// The operator's commands for a commit that is half applied.
fn ways_out(id: &ExecutionId) -> String {
    format!(
        "`writ resolve {id} --applied` finishes the change, and `--not-applied` takes it back; both need the \
         workspace at its path. If it is gone for good, `writ resolve {id} --give-up` leaves its files as they are."
    )
}

impl Work {
    /// The first write of a broker: no attempt is still running, and no grant of a backup is alive.
    pub fn note_start(&self) -> Result<()> {
        self.journal.write(|| {
            self.journal.event(
                Subject::default(),
                Audit::BrokerStarted { version: env!("CARGO_PKG_VERSION").into() },
            )?;
            if self.journal.take_backup_mark()? {
                self.journal.event(Subject::default(), Audit::JournalRestored {})?;
                // The agent's work since the backup is not this journal's to take back.
                for attempt in self.journal.open_ones::<Attempt>()? {
                    self.journal.put(&Attempt { on_failure: Vec::new(), cleanup: Vec::new(), ..attempt })?;
                }
                self.revoke_all(self.journal.all()?, "the journal was restored from a backup", None)?;
            }
            for job in self.journal.open_ones::<JobRecord>()? {
                self.record_lost_commands(&job)?;
            }
            for attempt in self.journal.open_ones::<Attempt>()? {
                self.transition(&attempt.id, Trigger::Interrupt, Some("the broker restarted"), None)?;
            }
            Ok(())
        })
    }

    /// Gives a receipt to an execution that a broker started and did not live to record.
    pub async fn recover(&self, turn: &Turn, id: &ExecutionId) -> Result<()> {
        let mut execution: Execution = self.journal.get(id)?;
        fault::point("broker.recovering");
        if execution.commit == CommitState::Applying {
            let request = Request::Recover { execution: id.to_string(), when_stuck: WhenStuck::Ask };
            self.apply_plan(turn, &mut execution, request).await;
        } else {
            execution.receipt.ran = unreported();
            execution.judge();
            self.forget(turn, id).await;
        }
        fault::point("broker.recovered");
        self.record_end(execution).map(drop)
    }

    /// Sends a commit, undo or recover, and sets the execution's outcome from how its plan ends.
    pub async fn apply_plan(&self, turn: &Turn, execution: &mut Execution, request: Request) {
        let id = execution.receipt.execution.clone();
        let stuck = |why: String| {
            let next = format!("Call work_reconcile once that is mended. {}", ways_out(&id));
            Refusal::new(Code::ReconciliationRequired, format!("The change is half applied: {why}"), next)
        };
        match self.send_plan_request(turn, execution, request).await {
            Ok(Settled::Applied { changes, unlisted, summary }) => {
                execution.mark_applied(changes, unlisted, summary);
            }
            Ok(Settled::Stuck(why)) => {
                execution.commit = CommitState::Applying;
                execution.receipt.outcome = Outcome::Unknown;
                execution.receipt.ran.problem = Some(stuck(why));
            }
            Ok(Settled::Untouched) => {
                let message = "It was interrupted before its commit, and changed no file.";
                self.abandon(
                    turn,
                    execution,
                    Refusal::new(Code::SandboxUnavailable, message, "Run it again."),
                )
                .await;
            }
            Err(why) => self.abandon(turn, execution, why).await,
        }
    }

    /// Sends the request, and has the plan recovered if its supervisor dies. A refusal means that the plan is not
    /// applied at all. When nobody can say, it is stuck.
    async fn send_plan_request(
        &self,
        turn: &Turn,
        execution: &Execution,
        request: Request,
    ) -> Result<Settled> {
        let receipt = &execution.receipt;
        let when_stuck = match request {
            Request::Recover { when_stuck, .. } => when_stuck,
            _ => loop {
                let grant = matches!(request, Request::Commit { .. }).then_some(&receipt.grant);
                let answer =
                    self.with_session(turn, grant, async |session| Ok(session.apply_plan(&request).await));
                let Some(settled) = answer.await? else { break WhenStuck::Ask };
                // A commit that would pass the limit on undo data is tried again while old data can go.
                let is_over_limit = matches!(settled, Err(Refusal { code: Code::LimitReached, .. }));
                if !is_over_limit || !self.drop_oldest_undo_data(&turn.key).await? {
                    return settled;
                }
            },
        };
        let recover = Request::Recover { execution: receipt.execution.to_string(), when_stuck };
        let mut why = "its supervisor died.".to_owned();
        for _ in 0..RECOVERY_TRIES {
            match self.with_session(turn, None, async |session| Ok(session.apply_plan(&recover).await)).await
            {
                Ok(Some(Ok(settled))) => return Ok(settled),
                Ok(Some(Err(refusal))) | Err(refusal) => why = refusal.message,
                Ok(None) => {}
            }
        }
        Ok(Settled::Stuck(why))
    }

    /// Resolves the unknown outcomes that can be resolved, and takes the attempt up again if nothing is left unknown.
    pub async fn reconcile(&self, turn: &Turn) -> Result<Attempt> {
        let job: JobRecord = self.journal.get(&turn.key)?;
        for id in &job.unknown {
            self.find_out(turn, self.journal.get(id)?).await?;
        }
        let job: JobRecord = self.journal.get(&turn.key)?;
        let grant = self.authority.grant_for(&job)?;
        match self.journal.attempt_of(&job)? {
            Some(attempt)
                if attempt.state == AttemptState::ReconciliationRequired
                    && check_outcomes_known(&job).is_ok() =>
            {
                check_cleaned_up(&attempt)?;
                self.check_workspace_free(&job)?;
                self.journal.write(|| {
                    self.renew_lease(&attempt.id, &grant)?;
                    self.transition(&attempt.id, Trigger::Reconcile, None, None)
                })
            }
            Some(attempt) => Ok(attempt),
            None => self.running_attempt(&job),
        }
    }

    async fn find_out(&self, turn: &Turn, unknown: Execution) -> Result<()> {
        let id = unknown.receipt.execution.clone();
        if unknown.commit == CommitState::Applying {
            return match self.finish_plan(turn, &unknown, WhenStuck::Ask, None).await {
                Err(why) if why.code == Code::ReconciliationRequired => Ok(()),
                finished => finished,
            };
        }
        let grant = self.authority.grant_for(&self.journal.get(&turn.key)?)?;
        let order = Order::new(
            Target::Readback(unknown.name().to_owned()),
            unknown.values,
            Cause::Readback(id.clone()),
        );
        if grant.job.task(&order.target).is_err() {
            return Ok(());
        }
        let readback = self.execute(turn, &order).await?.execution.receipt;
        match (readback.ran.end, readback.ran.problem) {
            // A readback that got no answer from the server has not found that the effect is missing.
            (End::Exited(1), _) if readback.ran.effect == Some(Effect::Open) => Ok(()),
            (End::Exited(code @ (0 | 1)), _) => {
                self.record_resolution(&id, code == 0, Some(readback.execution), None)
            }
            (End::Refused, Some(why)) => Err(why),
            _ => Ok(()),
        }
    }

    /// The operator's word on an unknown outcome. A half-applied change is finished or rolled back to match.
    pub async fn resolve(&self, turn: &Turn, id: &ExecutionId, applied: bool, operator: u32) -> Result<()> {
        let execution: Execution = self.journal.get(id)?;
        let way = if applied { WhenStuck::Finish } else { WhenStuck::RollBack };
        if execution.commit == CommitState::GivenUp {
            self.check_kept(&self.journal.get(&execution.receipt.attempt)?)?;
            self.finish_plan(turn, &execution, way, Some(operator)).await
        } else if execution.commit.resolution() == Some(applied) {
            Ok(())
        } else if execution.outcome() != Outcome::Unknown {
            Err(not_unknown(&execution))
        } else if execution.commit == CommitState::Applying {
            self.finish_plan(turn, &execution, way, Some(operator)).await
        } else {
            self.record_resolution(id, applied, None, Some(operator))
        }
    }

    /// Leaves a half-applied commit as it is, and fails the attempt, whose files can no longer be vouched for.
    pub async fn give_up(&self, turn: &Turn, id: &ExecutionId, operator: u32) -> Result<()> {
        let execution: Execution = self.journal.get(id)?;
        if execution.commit == CommitState::GivenUp {
            return Ok(());
        } else if execution.outcome() != Outcome::Unknown {
            return Err(not_unknown(&execution));
        } else if execution.commit != CommitState::Applying {
            let next = "Look where it would have acted, and resolve it with `--applied` or `--not-applied`.";
            return Err(Refusal::new(Code::Conflict, format!("{id} is not a half-applied commit."), next));
        }
        // The plan may prove to be whole after all, or never to have begun. Then that is what is recorded.
        let request = Request::Recover { execution: id.to_string(), when_stuck: WhenStuck::GiveUp };
        match self.send_plan_request(turn, &execution, request).await? {
            Settled::Stuck(_) => self.record_given_up(execution, operator),
            settled => self.record_settled_plan(id, settled, Some(operator)),
        }
    }

    fn record_given_up(&self, execution: Execution, operator: u32) -> Result<()> {
        let id = execution.receipt.execution.clone();
        let message = format!("The operator gave up on {id}, whose changes may be half applied.");
        let why = Refusal::new(Code::NotRunning, message, "Call work_start for a new attempt.");
        let execution = Execution { commit: CommitState::GivenUp, ..execution };
        self.journal.write(|| {
            self.journal.put(&execution)?;
            self.forget_later(&execution.receipt.attempt, [id.clone()])?;
            let job = self.journal.update(&execution.key, |job: &mut JobRecord| {
                job.unknown.retain(|unknown| *unknown != id);
                job.epoch += 1;
            })?;
            let subject = Subject::job(&job.key).by(operator);
            self.journal.event(subject, Audit::CommitGivenUp { execution: id.clone() })?;
            self.end_attempt(&job, Trigger::Overtake, &why)
        })
    }

    async fn finish_plan(
        &self,
        turn: &Turn,
        execution: &Execution,
        when_stuck: WhenStuck,
        operator: Option<u32>,
    ) -> Result<()> {
        let id = &execution.receipt.execution;
        if operator.is_some() {
            let audit = Audit::ResolutionOrdered { execution: id.clone(), way: when_stuck };
            self.journal.event(Subject::job(&turn.key).by(operator), audit)?;
        }
        match self
            .send_plan_request(turn, execution, Request::Recover { execution: id.to_string(), when_stuck })
            .await?
        {
            Settled::Stuck(why) => {
                let message = format!("The change is still half applied: {why}");
                let next = format!("Mend that, and try again. {}", ways_out(id));
                Err(Refusal::new(Code::ReconciliationRequired, message, next))
            }
            settled => self.record_settled_plan(id, settled, operator),
        }
    }

    /// The executions, of any job, whose plans may be half applied.
    pub(super) fn half_applied(&self) -> Result<Vec<Execution>> {
        let mut executions = self.journal.open_ones::<Execution>()?;
        executions.retain(|execution| execution.commit == CommitState::Applying);
        Ok(executions)
    }

    /// Takes back an attempt's commits, or `only` one of them, at these `paths` or at all.
    /// `None` when there is nothing to take back.
    pub async fn undo(
        &self,
        turn: &Turn,
        attempt: &AttemptId,
        only: Option<&ExecutionId>,
        paths: Vec<String>,
        operator: Option<u32>,
    ) -> Result<Option<Execution>> {
        let (job, attempt) =
            (self.journal.get::<JobRecord>(&turn.key)?, self.journal.get::<Attempt>(attempt)?);
        let plans = match only {
            Some(id) => Vec::from_iter(self.journal.find::<Commit>(id)?.map(|commit| commit.execution)),
            None => self.journal.commits_of(&attempt.id)?,
        };
        if self.half_applied()?.iter().any(|execution| execution.key == job.key) {
            match operator {
                Some(_) => check_outcomes_known_to_operator(&job)?,
                None => check_outcomes_known(&job)?,
            }
        }
        if plans.is_empty() {
            return Ok(None);
        }
        let mut execution = self.new_execution(&job, &attempt, None)?;
        let id = execution.receipt.execution.clone();
        execution.commit = CommitState::Applying;
        execution.receipt.about.clone_from(&plans);
        execution.receipt.ran = Ran::done();
        if !paths.is_empty() {
            execution.receipt.params.insert("only".to_owned(), paths.clone().into());
        }
        self.journal.write(|| {
            let audit = Audit::UndoOrdered { execution: id.clone(), undoes: plans.clone() };
            self.journal.event(Subject::job(&turn.key).by(operator), audit)?;
            self.record_start(job, &execution)
        })?;
        let request = Request::Undo { execution: id.to_string(), plans: plan_names(&plans), only: paths };
        self.apply_plan(turn, &mut execution, request).await;
        Ok(Some(self.persist(turn, || self.record_end(execution.clone())).await))
    }
}

fn not_unknown(execution: &Execution) -> Refusal {
    let outcome = writ_protocol::report::name_of(execution.outcome());
    let message = format!("{} is not unknown: it is {outcome}.", execution.receipt.execution);
    Refusal::new(Code::Conflict, message, "See `writ inbox`.")
}
