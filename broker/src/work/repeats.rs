//! Recognising a call that has been made before. Hosts resend calls, and give them no stable id.

use crate::Result;
use crate::decisions::admission::{Cause, Order};
use crate::decisions::repeats::{Verdict, by_call, by_key, judge, key_reused, same_step};
use crate::journal::Subject;
use crate::records::{Attempt, Execution, JobRecord, Repeat};
use crate::work::{Turn, Work};
use writ_protocol::audit::Audit;
use writ_protocol::job::Target;
use writ_protocol::receipt::Outcome;
use writ_protocol::report::AttemptState;

/// Replays in one attempt that get an event each. Later ones are only counted.
const RECORDED_REPLAYS: u64 = 1000;

impl Work {
    /// The earlier execution that answers this order, if it is not to run again.
    pub async fn replay(&self, turn: &Turn, order: &Order) -> Result<Option<Execution>> {
        let (Target::Step(step), Cause::Call | Cause::Read) = (&order.target, &order.cause) else {
            return Ok(None);
        };
        let job: JobRecord = self.journal.get(&turn.key)?;
        let id = match &order.key {
            Some(key) => by_key(&job.key, key),
            None => by_call(&job.key, order.call()),
        };
        let Some(repeat) = self.journal.find::<Repeat>(&id)? else { return Ok(None) };
        let earlier: Execution = self.journal.get(&repeat.execution)?;
        if let Some(key) = &order.key
            && earlier.call != order.call()
        {
            return Err(key_reused(key));
        }
        let replays = match judge(&earlier, &job, order.key.is_some()) {
            Verdict::Run => false,
            Verdict::Replay => true,
            Verdict::ReplayIfIntact => self.is_intact(turn, &job, &earlier).await?,
        };
        // A replay runs nothing, so an interrupted attempt may have one: that is how a lost answer is recovered.
        let job: JobRecord = self.journal.get(&turn.key)?;
        let open = self.journal.attempt_of(&job)?.filter(|attempt| replays && !attempt.state.is_final());
        let Some(attempt) = open else { return Ok(None) };
        let grant = self.authority.grant_for(&job)?;
        // The earlier success counts as proof only in the same replay window, and if the step still means the same.
        let mut is_done =
            earlier.outcome() == Outcome::Succeeded && earlier.replay_window == job.replay_window;
        if is_done && earlier.receipt.grant != grant.id {
            is_done = same_step(&self.journal.granted_job(&earlier.receipt.grant)?, &grant.job, step);
        }
        self.journal.write(|| {
            if attempt.state == AttemptState::Running {
                self.renew_lease(&attempt.id, &grant)?;
            }
            let attempt = self.journal.update(&attempt.id, |attempt: &mut Attempt| {
                attempt.replays += 1;
                attempt.last = vec![repeat.execution.clone()];
                if is_done {
                    attempt.done.insert(step.clone(), earlier.done(job.epoch));
                }
            })?;
            if attempt.replays > RECORDED_REPLAYS {
                return Ok(());
            }
            let audit = Audit::Replayed {
                execution: repeat.execution.clone(),
                step: step.clone(),
                call_id: order.call_id.clone(),
            };
            self.journal.event(Subject::job(&job.key), audit)
        })?;
        Ok(Some(earlier))
    }

    /// Whether the job's workspace has an execution's changes, just as it left them.
    async fn is_intact(&self, turn: &Turn, job: &JobRecord, earlier: &Execution) -> Result<bool> {
        if earlier.receipt.is_private() && job.attempt.as_ref() != Some(&earlier.receipt.attempt) {
            return Ok(false);
        }
        let (then, now) = (&earlier.receipt.grant, self.authority.grant_for(job)?);
        if *then != now.id && !self.journal.granted_job(then)?.has_same_workspace(&now.job) {
            return Ok(false);
        }
        self.with_session(turn, None, async |session| session.is_intact(&earlier.receipt.execution).await)
            .await
    }

    /// Makes an execution findable by its key, and by its call if running that again could do harm.
    pub fn remember(&self, execution: &Execution) -> Result<()> {
        let receipt = &execution.receipt;
        if receipt.is_command() {
            return Ok(());
        }
        let matters = receipt.outside
            || execution.committed()
            || matches!(receipt.outcome, Outcome::Held | Outcome::Unknown);
        let store = |id| self.journal.put(&Repeat { id, execution: receipt.execution.clone() });
        if matters {
            store(by_call(&execution.key, execution.call))?;
        }
        if let Some(key) = &receipt.key {
            store(by_key(&execution.key, key))?;
        }
        Ok(())
    }
}
