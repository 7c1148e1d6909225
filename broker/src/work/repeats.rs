//! Recognising a call that has been made before. Hosts resend calls, and give them no stable id.

use crate::Result;
use crate::broker::Broker;
use crate::journal::Subject;
use crate::journal::records::{Attempt, Execution, JobRecord, Repeat};
use crate::work::admission::{Cause, Order};
use crate::work::slot::Turn;
use serde_json::json;
use writ_protocol::job::{Job, Target};
use writ_protocol::receipt::Outcome;
use writ_protocol::report::AttemptState;
use writ_protocol::{Code, Digest, Refusal, text};

/// Replays in one attempt that get an event each. Later ones are only counted.
const RECORDED_REPLAYS: u64 = 1000;

enum Verdict {
    Run,
    Replay,
    /// Unless someone else has changed the files that it committed.
    ReplayIfIntact,
}

fn judge(earlier: &Execution, job: &JobRecord, keyed: bool) -> Verdict {
    let id = &earlier.receipt.execution;
    let ran = &earlier.receipt.ran;
    let had_result =
        ran.end.is_conclusive() && !ran.was_declined() && ran.problem.is_none() && earlier.applied.is_none();
    let current = earlier.era == job.era;
    if job.held.contains(id) || job.unknown.contains(id) {
        Verdict::Replay
    } else if keyed {
        let happened = had_result || earlier.went_outside() || earlier.committed();
        if happened { Verdict::Replay } else { Verdict::Run }
    } else if current && earlier.went_outside() {
        Verdict::Replay
    } else if current && earlier.committed() && !earlier.read_only {
        Verdict::ReplayIfIntact
    } else {
        Verdict::Run
    }
}

/// Whether two grants' jobs mean the same by a step's name.
pub fn same_step(one: &Job, other: &Job, name: &str) -> bool {
    let [one, other] = [one, other].map(|job| {
        let step = job.steps.get(name);
        let services = step.into_iter().flat_map(|step| &step.action.reach.services);
        let services: Vec<_> = services.map(|name| job.services.get(name)).collect();
        (step.map(|step| &step.action), services, &job.env, job.workspace.as_ref().map(|it| &it.root))
    });
    one == other
}

fn by_call(job: &str, call: Digest) -> String {
    Digest::of_json(&(job, "call", call)).hex()
}

fn by_key(job: &str, key: &str) -> String {
    Digest::of_json(&(job, "key", key)).hex()
}

pub fn key_reused(key: &str) -> Refusal {
    let message = format!("The key {} was used for another step or other parameters.", text::quote(key));
    Refusal::new(Code::Conflict, message, "Use a new key for a new call.")
}

impl Broker {
    /// The earlier execution that answers this order, if it is not to run again.
    pub async fn replay(&self, turn: &Turn, order: &Order) -> Result<Option<Execution>> {
        let (Target::Step(step), Cause::Call | Cause::Read) = (&order.target, &order.cause) else {
            return Ok(None);
        };
        let job: JobRecord = self.journal.get(&turn.key)?;
        let id =
            order.key.as_ref().map_or_else(|| by_call(&job.key, order.call()), |key| by_key(&job.key, key));
        let Some(repeat) = self.journal.find::<Repeat>(&id)? else { return Ok(None) };
        let earlier: Execution = self.journal.get(&repeat.execution)?;
        if let Some(key) = order.key.as_ref().filter(|_| earlier.call != order.call()) {
            return Err(key_reused(key));
        }
        let replays = match judge(&earlier, &job, order.key.is_some()) {
            Verdict::Run => false,
            Verdict::Replay => true,
            Verdict::ReplayIfIntact => self.is_intact(turn, &job, &earlier).await?,
        };
        // A replay runs nothing, so an interrupted attempt may have one: that is how a lost answer is recovered.
        let job: JobRecord = self.journal.get(&turn.key)?;
        let open = self.attempt_of(&job)?.filter(|attempt| replays && !attempt.state.is_final());
        let Some(attempt) = open else { return Ok(None) };
        let grant = self.authority(&job)?;
        // It stands for the step only if that is still what it ran, in this era.
        let mut is_done = earlier.outcome() == Outcome::Succeeded && earlier.era == job.era;
        if is_done && earlier.receipt.grant != grant.id {
            is_done = same_step(&self.granted_job(&earlier.receipt.grant)?, &grant.job, step);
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
            let data = json!({ "execution": repeat.execution, "step": step, "call_id": order.call_id });
            self.journal.event("replayed", Subject::job(&job.key), data)
        })?;
        Ok(Some(earlier))
    }

    /// Whether the job's workspace has an execution's changes, just as it left them.
    async fn is_intact(&self, turn: &Turn, job: &JobRecord, earlier: &Execution) -> Result<bool> {
        let (then, now) = (&earlier.receipt.grant, self.authority(job)?);
        if *then != now.id && !self.granted_job(then)?.has_same_workspace(&now.job) {
            return Ok(false);
        }
        self.with_session(turn, None, async |session| session.is_intact(&earlier.receipt.execution).await)
            .await
    }

    /// Makes an execution findable by its key, and by its call if running that again could do harm.
    pub fn remember(&self, execution: &Execution) -> Result<()> {
        let receipt = &execution.receipt;
        let matters = receipt.outside
            || receipt.committed
            || matches!(receipt.outcome, Outcome::Held | Outcome::Unknown);
        let call = matters.then(|| by_call(&execution.key, execution.call));
        let key = receipt.key.as_ref().map(|key| by_key(&execution.key, key));
        let mut ids = call.into_iter().chain(key);
        ids.try_for_each(|id| self.journal.put(&Repeat { id, execution: receipt.execution.clone() }))
    }
}
