//! Finding out what happened: after a crash, by a readback, or from the operator. And undo.

use crate::Result;
use crate::admission::{Cause, Order};
use crate::attempts::{check_cleaned_up, check_settled};
use crate::broker::Broker;
use crate::journal::Subject;
use crate::records::{Attempt, Commit, Execution, JobRecord};
use crate::slot::Turn;
use crate::transition::Trigger;
use serde_json::json;
use writ_ipc::fault;
use writ_protocol::job::Target;
use writ_protocol::launch::{Request, Settled, WhenStuck};
use writ_protocol::receipt::{End, Outcome, Ran};
use writ_protocol::report::AttemptState;
use writ_protocol::{Code, Refusal};

/// How often recovery is tried at once when the supervisor that does it dies.
const RECOVERY_TRIES: usize = 3;

impl Broker {
    /// The first write of a broker: no attempt is still running, and no grant of a backup is alive.
    pub fn note_start(&self) -> Result<()> {
        self.journal.write(|| {
            self.journal.event(
                "broker_started",
                Subject::default(),
                json!({ "version": env!("CARGO_PKG_VERSION") }),
            )?;
            if self.journal.take_backup_mark()? {
                self.journal.event("journal_restored", Subject::default(), json!({}))?;
                // The agent's work since the backup is not this journal's to take back.
                for attempt in self.journal.open_ones::<Attempt>()? {
                    self.journal.put(&Attempt { on_failure: Vec::new(), cleanup: Vec::new(), ..attempt })?;
                }
                self.revoke_all(self.journal.all()?, "the journal was restored from a backup", None)?;
            }
            for attempt in self.journal.open_ones::<Attempt>()? {
                self.shift(&attempt.id, Trigger::Interrupt, Some("the broker restarted"), None)?;
            }
            Ok(())
        })
    }

    /// Gives a receipt to an execution that a broker started and did not live to record.
    pub async fn recover(&self, turn: &Turn, id: &str) -> Result<()> {
        let mut execution: Execution = self.journal.get(id)?;
        fault::point("broker.recovering");
        if execution.committing {
            let request = Request::Recover { execution: id.to_owned(), when_stuck: WhenStuck::Ask };
            self.apply_plan(turn, &mut execution, request).await;
        } else {
            execution.receipt.ran = crate::session::unreported();
            execution.judge();
            self.forget(turn, id).await;
        }
        fault::point("broker.recovered");
        self.conclude(execution).map(drop)
    }

    /// Sends a commit, undo or recover, and sets the execution's outcome from how its plan ends.
    pub async fn apply_plan(&self, turn: &Turn, execution: &mut Execution, request: Request) {
        let id = execution.receipt.execution.clone();
        let stuck = |why: String| {
            let next = format!(
                "Call work_reconcile once that is mended. Or the operator runs `writ resolve {id} --applied` to \
                 finish the change, or `--not-applied` to take it back."
            );
            Refusal::new(Code::ReconciliationRequired, format!("The change is half applied: {why}"), next)
        };
        match self.settle_plan(turn, &id, request).await {
            Ok(Settled::Applied(changes)) => {
                execution.committing = false;
                (execution.receipt.committed, execution.receipt.outcome) = (true, Outcome::Succeeded);
                execution.receipt.ran.changes = changes;
            }
            Ok(Settled::Stuck(why)) => {
                (execution.committing, execution.receipt.outcome) = (true, Outcome::Unknown);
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

    /// A refusal means that the plan is not applied at all. When nobody can say, it is stuck.
    async fn settle_plan(&self, turn: &Turn, id: &str, mut request: Request) -> Result<Settled> {
        let mut why = "its supervisor died.".to_owned();
        for _ in 0..=RECOVERY_TRIES {
            let answer =
                self.with_session(turn, None, async |session| Ok(session.settle(&request).await)).await;
            let when_stuck = match (answer, &request) {
                (Ok(Some(Err(refusal))) | Err(refusal), Request::Recover { when_stuck, .. }) => {
                    why = refusal.message;
                    *when_stuck
                }
                (Ok(Some(settled)), _) => return settled,
                (_, Request::Recover { when_stuck, .. }) => *when_stuck,
                _ => WhenStuck::Ask,
            };
            request = Request::Recover { execution: id.to_owned(), when_stuck };
        }
        Ok(Settled::Stuck(why))
    }

    /// Settles what can be settled, and takes the attempt up again if nothing is left unknown.
    pub async fn reconcile(&self, turn: &Turn) -> Result<Attempt> {
        let job: JobRecord = self.journal.get(&turn.key)?;
        for id in &job.unknown {
            self.find_out(turn, self.journal.get(id)?).await?;
        }
        let job: JobRecord = self.journal.get(&turn.key)?;
        let grant = self.authority(&job)?;
        match self.attempt_of(&job)? {
            Some(attempt)
                if attempt.state == AttemptState::ReconciliationRequired && check_settled(&job).is_ok() =>
            {
                check_cleaned_up(&attempt)?;
                self.check_workspace_free(&job)?;
                self.journal.write(|| {
                    self.renew_lease(&attempt.id, &grant)?;
                    self.shift(&attempt.id, Trigger::Reconcile, None, None)
                })
            }
            Some(attempt) => Ok(attempt),
            None => self.running_attempt(&job),
        }
    }

    async fn find_out(&self, turn: &Turn, unknown: Execution) -> Result<()> {
        let id = unknown.receipt.execution.clone();
        if unknown.committing {
            return match self.finish_plan(turn, &id, WhenStuck::Ask, None).await {
                Err(why) if why.code == Code::ReconciliationRequired => Ok(()),
                finished => finished,
            };
        }
        let grant = self.authority(&self.journal.get(&turn.key)?)?;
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
            (End::Exited(code @ (0 | 1)), _) => self.settle(&id, code == 0, Some(&readback.execution), None),
            (End::Refused, Some(why)) => Err(why),
            _ => Ok(()),
        }
    }

    /// The operator's word on an unknown outcome. A half-applied change is finished or rolled back to match.
    pub async fn resolve(&self, turn: &Turn, id: &str, applied: bool, operator: u32) -> Result<()> {
        let execution: Execution = self.journal.get(id)?;
        if execution.applied == Some(applied) {
            Ok(())
        } else if execution.outcome() != Outcome::Unknown {
            let outcome = writ_protocol::report::name_of(execution.outcome());
            Err(Refusal::new(
                Code::Conflict,
                format!("{id} is not unknown: it is {outcome}."),
                "See `writ inbox`.",
            ))
        } else if execution.committing {
            let way = if applied { WhenStuck::Finish } else { WhenStuck::RollBack };
            self.finish_plan(turn, id, way, Some(operator)).await
        } else {
            self.settle(id, applied, None, Some(operator))
        }
    }

    async fn finish_plan(
        &self,
        turn: &Turn,
        id: &str,
        when_stuck: WhenStuck,
        operator: Option<u32>,
    ) -> Result<()> {
        if operator.is_some() {
            let data = json!({ "execution": id, "way": when_stuck });
            self.journal.event("resolution_ordered", Subject::job(&turn.key).by(operator), data)?;
        }
        match self.settle_plan(turn, id, Request::Recover { execution: id.to_owned(), when_stuck }).await? {
            Settled::Stuck(why) => {
                let message = format!("The change is still half applied: {why}");
                Err(Refusal::new(Code::ReconciliationRequired, message, "Mend that, and try again."))
            }
            settled => self.settle(id, settled != Settled::Untouched, None, operator),
        }
    }

    /// Takes back an attempt's commits, or `only` one of them. `None` when there is nothing to take back.
    pub async fn undo(
        &self,
        turn: &Turn,
        attempt: &str,
        only: Option<&str>,
        operator: Option<u32>,
    ) -> Result<Option<Execution>> {
        let (job, attempt) =
            (self.journal.get::<JobRecord>(&turn.key)?, self.journal.get::<Attempt>(attempt)?);
        let commits = self.journal.under::<Commit>(&attempt.id)?.into_iter().map(|commit| commit.execution);
        let plans: Vec<_> = commits.filter(|plan| only.is_none_or(|only| only == plan)).collect();
        if self.journal.open_ones::<Execution>()?.iter().any(|it| it.committing && it.key == job.key) {
            check_settled(&job)?;
        }
        if plans.is_empty() {
            return Ok(None);
        }
        let mut execution = self.new_execution(&job, &attempt, None)?;
        let id = execution.receipt.execution.clone();
        execution.committing = true;
        execution.receipt.about.clone_from(&plans);
        execution.receipt.ran = Ran { end: End::Exited(0), succeeded: true, ..Ran::default() };
        self.journal.write(|| {
            let data = json!({ "execution": id, "undoes": plans });
            self.journal.event("undo_ordered", Subject::job(&turn.key).by(operator), data)?;
            self.record_start(job, &execution)
        })?;
        self.apply_plan(turn, &mut execution, Request::Undo { execution: id, plans }).await;
        Ok(Some(self.persist(turn, || self.conclude(execution.clone())).await))
    }
}
