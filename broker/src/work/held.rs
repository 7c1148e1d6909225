//! Steps with `hold`: the operator approves the exact request, or the exact diff, first.

use crate::Result;
use crate::broker::Broker;
use crate::journal::Subject;
use crate::journal::records::{Attempt, Execution, JobRecord};
use crate::work::admission::{Cause, Order};
use crate::work::slot::Turn;
use crate::work::transition::Trigger;
use serde_json::json;
use writ_protocol::grant::Grant;
use writ_protocol::job::Target;
use writ_protocol::receipt::{End, Outcome};
use writ_protocol::{Code, Refusal};

/// For each job.
const MAX_HELD: usize = 10;

pub fn check_room(job: &JobRecord, cause: &Cause) -> Result<()> {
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
pub fn take(job: &mut JobRecord, id: &str) -> Result<String> {
    let at = job.held.iter().position(|held| held == id);
    at.map(|at| job.held.remove(at))
        .ok_or_else(|| Refusal::new(Code::Conflict, format!("{id} is no longer held."), "See `writ inbox`."))
}

impl Execution {
    /// Whether it has run, and its changes wait as a plan.
    pub fn is_staged(&self) -> bool {
        !self.receipt.ran.changes.is_empty()
    }
}

impl Broker {
    pub fn hold(&self, mut execution: Execution) -> Result<Execution> {
        let id = execution.receipt.execution.clone();
        execution.receipt.outcome = Outcome::Held;
        self.journal.put(&execution)?;
        self.remember(&execution)?;
        self.journal.update(&execution.key, |job: &mut JobRecord| {
            job.running = None;
            job.held.push(id.clone());
        })?;
        self.journal.update(&execution.receipt.attempt, |it: &mut Attempt| {
            crate::work::receipts::note_last(it, &execution)
        })?;
        let data = json!({ "execution": id, "step": execution.name(), "params": execution.receipt.params });
        self.journal.event("execution_held", Subject::job(&execution.key), data)?;
        self.notify(
            "waiting",
            &execution.key,
            &format!("`{}` waits for approval. See `writ inbox`.", execution.name()),
        )?;
        Ok(execution)
    }

    /// Runs the held request, or commits the held changes. If it is refused, it stays held.
    pub async fn let_through(&self, turn: &Turn, id: &str, operator: u32) -> Result<Execution> {
        let mut held: Execution = self.journal.get(id)?;
        let cause = Cause::Approval(id.to_owned());
        let (mut job, grant, _) = self.footing(turn, &cause)?;
        take(&mut job, id)?;
        if held.receipt.grant != grant.id {
            let message = format!("{id} was held under an earlier grant.");
            return Err(Refusal::new(Code::GrantRevoked, message, format!("Run `writ reject {id}`.")));
        }
        self.journal.event(
            "execution_approved",
            Subject::job(&turn.key).by(operator),
            json!({ "execution": id }),
        )?;
        if !held.is_staged() {
            self.check_same_files(turn, &grant, &held).await?;
            let order = Order::new(Target::Step(held.name().to_owned()), held.values, cause);
            let order = Order { key: held.receipt.key, call_id: held.receipt.call_id, ..order };
            return Ok(self.execute(turn, &order).await?.execution);
        }
        self.digests(turn, &grant, &[]).await?;
        let (mut job, ..) = self.footing(turn, &cause)?;
        job.running = Some(take(&mut job, id)?);
        self.journal.put(&job)?;
        self.commit(turn, &mut held).await;
        Ok(self.persist(turn, || self.conclude(held.clone())).await)
    }

    /// A program such as `git push` sends the files, so a request is only approved for those it was made on.
    async fn check_same_files(&self, turn: &Turn, grant: &Grant, held: &Execution) -> Result<()> {
        let Some(files) = held.files else { return Ok(()) };
        let now = self.digests(turn, grant, &[held.name().to_owned()]).await?.into_values().next();
        let mut job: JobRecord = self.journal.get(&turn.key)?;
        take(&mut job, &held.receipt.execution)?;
        if now == Some(files) && job.era == held.era {
            return Ok(());
        }
        let message = "The files have changed since this was asked for, so it was not run.";
        let why = Refusal::new(Code::Conflict, message, "The agent can ask for it again.");
        self.turn_down(&held.receipt.execution, &why)?;
        Err(why)
    }

    pub fn reject_held(&self, id: &str, reason: &str, operator: u32) -> Result<()> {
        let why = Refusal::new(
            Code::NotPermitted,
            format!("The operator rejected it: {reason}"),
            "Do as they say.",
        );
        self.journal.write(|| {
            let key = self.journal.get::<Execution>(id)?.key;
            let data = json!({ "execution": id, "reason": reason });
            self.journal.event("execution_rejected", Subject::job(&key).by(operator), data)?;
            self.turn_down(id, &why)?;
            // With no agent to think again, the schedule would only ask for the same once more.
            let job: JobRecord = self.journal.get(&key)?;
            let unattended = self.attempt_of(&job)?.is_some_and(|attempt| attempt.unattended);
            if unattended { self.end_attempt(&job, Trigger::Fail, &why) } else { Ok(()) }
        })
    }

    fn turn_down(&self, id: &str, why: &Refusal) -> Result<()> {
        let mut held: Execution = self.journal.get(id)?;
        if held.is_staged() {
            self.forget_later(&held.receipt.attempt, [id])?;
        } else {
            held.receipt.ran.end = End::Refused;
        }
        held.fail(why.clone());
        self.conclude(held).map(drop)
    }

    /// What was asked under one grant and attempt is never approved under another.
    pub fn drop_held(&self, key: &str, why: &Refusal) -> Result<()> {
        self.journal.get::<JobRecord>(key)?.held.iter().try_for_each(|id| self.turn_down(id, why))
    }
}
