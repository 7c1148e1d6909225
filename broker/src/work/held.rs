//! Steps with `hold`: the operator approves the exact request, or the exact diff, first.

use crate::Result;
use crate::decisions::admission::{Cause, Order, take_held};
use crate::decisions::receipts::note_last;
use crate::decisions::transition::Trigger;
use crate::journal::Subject;
use crate::notices::Topic;
use crate::records::{Execution, JobRecord};
use crate::work::{Authorized, Turn, Work};
use writ_protocol::audit::Audit;
use writ_protocol::grant::Grant;
use writ_protocol::ids::{ExecutionId, JobKey};
use writ_protocol::job::Target;
use writ_protocol::receipt::{End, Outcome};
use writ_protocol::{Code, Refusal};

impl Work {
    pub fn hold(&self, mut execution: Execution) -> Result<Execution> {
        let id = execution.receipt.execution.clone();
        execution.receipt.outcome = Outcome::Held;
        self.journal.put(&execution)?;
        self.remember(&execution)?;
        self.journal.update(&execution.key, |job: &mut JobRecord| {
            job.running = None;
            job.held.push(id.clone());
        })?;
        self.journal.update(&execution.receipt.attempt, |attempt| note_last(attempt, &execution))?;
        let (step, params) = (execution.name().to_owned(), execution.receipt.params.clone());
        self.journal
            .event(Subject::job(&execution.key), Audit::ExecutionHeld { execution: id, step, params })?;
        self.notices.notify_of_item(
            Topic::Waiting,
            &execution.key,
            &format!("`{}` waits for approval. See `writ inbox`.", execution.name()),
            &execution.receipt.execution,
        )?;
        Ok(execution)
    }

    /// Runs the held request, or commits the held changes. If it is refused, it stays held.
    pub async fn approve_held(&self, turn: &Turn, id: &ExecutionId, operator: u32) -> Result<Execution> {
        let mut held: Execution = self.journal.get(id)?;
        let cause = Cause::Approval(id.clone());
        let Authorized { mut job, grant, .. } = self.authorize(turn, &cause)?;
        take_held(&mut job, id)?;
        if held.receipt.grant != grant.id {
            let message = format!("{id} was held under an earlier grant.");
            return Err(Refusal::new(Code::GrantRevoked, message, format!("Run `writ reject {id}`.")));
        }
        self.journal.event(
            Subject::job(&turn.key).by(operator),
            Audit::ExecutionApproved { execution: id.clone() },
        )?;
        if !held.is_staged() {
            self.check_same_files(turn, &grant, &held).await?;
            let order = Order::new(Target::Step(held.name().to_owned()), held.values, cause);
            let order = Order { key: held.receipt.key, call_id: held.receipt.call_id, ..order };
            return Ok(self.execute(turn, &order).await?.execution);
        }
        self.digests(turn, &grant, &[]).await?;
        let mut job = self.authorize(turn, &cause)?.job;
        take_held(&mut job, id)?;
        job.running = Some(id.clone());
        self.journal.put(&job)?;
        self.commit(turn, &mut held).await;
        Ok(self.persist(turn, || self.record_end(held.clone())).await)
    }

    /// A program such as `git push` sends the files, so a request is only approved for those it was made on.
    async fn check_same_files(&self, turn: &Turn, grant: &Grant, held: &Execution) -> Result<()> {
        let Some(files) = held.files else { return Ok(()) };
        let now = self.digests(turn, grant, &[held.name().to_owned()]).await?.into_values().next();
        let mut job: JobRecord = self.journal.get(&turn.key)?;
        take_held(&mut job, &held.receipt.execution)?;
        if now == Some(files) && job.replay_window == held.replay_window {
            return Ok(());
        }
        let message = "The files have changed since this was asked for, so it was not run.";
        let why = Refusal::new(Code::Conflict, message, "The agent can ask for it again.");
        self.turn_down(&held.receipt.execution, &why)?;
        Err(why)
    }

    pub fn reject_held(&self, id: &ExecutionId, reason: &str, operator: u32) -> Result<()> {
        let why = Refusal::new(
            Code::NotPermitted,
            format!("The operator rejected it: {reason}"),
            "Do as they say.",
        );
        self.journal.write(|| {
            let key = self.journal.get::<Execution>(id)?.key;
            let audit = Audit::ExecutionRejected { execution: id.clone(), reason: reason.to_owned() };
            self.journal.event(Subject::job(&key).by(operator), audit)?;
            self.turn_down(id, &why)?;
            // With no agent to think again, the schedule would only ask for the same once more.
            let job: JobRecord = self.journal.get(&key)?;
            let unattended = self.journal.attempt_of(&job)?.is_some_and(|attempt| attempt.unattended);
            if unattended { self.end_attempt(&job, Trigger::Fail, &why) } else { Ok(()) }
        })
    }

    fn turn_down(&self, id: &ExecutionId, why: &Refusal) -> Result<()> {
        let mut held: Execution = self.journal.get(id)?;
        if held.is_staged() {
            self.forget_later(&held.receipt.attempt, [id.clone()])?;
        } else {
            held.receipt.ran.end = End::Refused;
        }
        held.fail(why.clone());
        self.record_end(held).map(drop)
    }

    /// Fails all that the job has held, since what was asked under one grant and attempt is never approved under another.
    pub fn drop_held(&self, key: &JobKey, why: &Refusal) -> Result<()> {
        for id in self.journal.get::<JobRecord>(key)?.held {
            self.turn_down(&id, why)?;
        }
        Ok(())
    }
}
