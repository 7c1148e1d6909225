//! The `work_*` tools that act.

use super::results;
use crate::Result;
use crate::broker::Broker;
use crate::journal::Subject;
use crate::journal::records::{Attempt, JobRecord};
use crate::work::admission::{Cause, Order};
use crate::work::attempts::WHILE_UNKNOWN;
use crate::work::slot::{Turn, Work};
use crate::work::transition::Trigger;
use serde_json::{Map, Value, json};
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use writ_protocol::job::{self, Target};
use writ_protocol::params::{self, Values};
use writ_protocol::receipt::End;
use writ_protocol::report::AttemptState;
use writ_protocol::tools::{Arguments, DEFAULT_WAIT, MAX_INLINE_OUTPUT};
use writ_protocol::{Code, Digest, Refusal, net};

/// However short its `wait`, a call gets this long for its turn and to be admitted or refused.
const ADMISSION_PATIENCE: Duration = Duration::from_secs(2);

fn default_deadline() -> Instant {
    Instant::now() + Duration::from_secs(DEFAULT_WAIT)
}

pub async fn start(broker: &'static Broker, job: &JobRecord) -> Result<Value> {
    broker.authority(job)?;
    // Starting an open attempt again is harmless, and must not wait for its running step.
    let is_open = broker.attempt_of(job)?.is_some_and(|attempt| !attempt.state.is_final());
    let _turn = if is_open { None } else { Some(broker.turn(&job.key, default_deadline()).await?) };
    let attempt = broker.start(&job.key, false)?;
    Ok(results::attempt(&broker.journal.get(&job.key)?, &attempt))
}

pub async fn step(
    broker: &'static Broker,
    job: &JobRecord,
    arguments: Arguments,
    call_id: Option<String>,
    withdrawn: &Notify,
) -> Result<Value> {
    let grant = broker.authority(job)?;
    let target = Target::Step(arguments.required("step").to_owned());
    let task = grant.job.task(&target)?;
    let values = params::check(&grant.job, task, arguments.object("params").unwrap_or(&Map::new()))?;
    if let Some(job::Work::Http(http)) = task.action().map(|action| &action.work) {
        net::request(&grant.job, http, &values)?;
    }
    check_attended(broker, job)?;
    let key = arguments.text("key").filter(|key| !key.is_empty()).map(str::to_owned);
    let cause = if task.only_reads() { Cause::Read } else { Cause::Call };
    let order = Order { key, call_id, ..Order::new(target, values, cause) };
    let (call, wait) = ((order.call(), order.key.clone()), arguments.wait(DEFAULT_WAIT));
    drop(arguments);
    let answer = detached(broker, job, call, wait, withdrawn, async move |turn| {
        let executed = broker.execute(turn, &order).await?;
        Ok(results::step(&executed.execution, executed.replayed, MAX_INLINE_OUTPUT))
    });
    Ok(match answer.await? {
        (Some(mut result), true) if result["replayed"] == false => {
            result["replayed"] = json!(true);
            result
        }
        (Some(result), _) => result,
        (None, _) => results::running(&broker.journal.get(&job.key)?),
    })
}

pub async fn verify(
    broker: &'static Broker,
    job: &JobRecord,
    arguments: &Arguments,
    call_id: Option<String>,
    withdrawn: &Notify,
) -> Result<Value> {
    let grant = broker.authority(job)?;
    check_attended(broker, job)?;
    let names: Vec<String> = match arguments.text("check").filter(|name| !name.is_empty()) {
        Some(name) => grant.job.task(&Target::Check(name.to_owned())).map(|_| vec![name.to_owned()])?,
        None => grant.job.checks.keys().cloned().collect(),
    };
    if names.is_empty() {
        let next = "Its proof, if it has any, is its required steps. Run them, then call work_finish.";
        return Err(Refusal::new(Code::UnknownStep, format!("`{}` has no checks.", job.id), next));
    }
    let call = (Digest::of_json(&("verify", &names)), None);
    let answer = detached(broker, job, call, arguments.wait(DEFAULT_WAIT), withdrawn, async move |turn| {
        let mut done = Vec::new();
        for name in names {
            let required = grant.job.checks.get(&name).is_some_and(|check| check.required);
            let order = Order {
                call_id: call_id.clone(),
                ..Order::new(Target::Check(name), Values::new(), Cause::Call)
            };
            let execution = broker.execute(turn, &order).await?.execution;
            if let (End::Refused, Some(why)) = (&execution.receipt.ran.end, &execution.receipt.ran.problem) {
                return Err(why.clone());
            }
            done.push((execution, required));
        }
        if let [(first, _), _, ..] = done.as_slice() {
            let ids = done.iter().map(|(execution, _)| execution.receipt.execution.clone()).collect();
            broker.journal.update(&first.receipt.attempt, |attempt: &mut Attempt| attempt.last = ids)?;
        }
        Ok(results::checks(&done, MAX_INLINE_OUTPUT))
    });
    answer.await?.0.map_or_else(
        || {
            let mut result = results::running(&broker.journal.get(&job.key)?);
            (result["passed"], result["evidence"]) = (json!(false), json!([]));
            Ok(result)
        },
        Ok,
    )
}

pub async fn cancel(broker: &'static Broker, job: &JobRecord) -> Result<Value> {
    // Only the agent's own calls: it cannot cut short a recovery, an `on_failure` or an operator's order.
    let Some(work) = broker.slot(&job.key).work().filter(|work| work.call.is_some()) else {
        return Ok(json!({ "ok": true, "cancelled": false, "message": "Nothing of yours was running." }));
    };
    stop(broker, &job.key, &work)?;
    let outcome = answer_of(&work, default_deadline()).await.map(|result| result["outcome"].clone());
    Ok(json!({ "ok": true, "cancelled": true, "execution": job.running, "outcome": outcome }))
}

fn cancelled() -> Refusal {
    Refusal::new(Code::Cancelled, "It was cancelled.", "Run it again if you still need it.")
}

fn stop(broker: &Broker, key: &str, work: &Work) -> Result<()> {
    if work.answer.borrow().is_some() || !work.ask_to_stop(&cancelled()) {
        return Ok(());
    }
    let running = broker.journal.get::<JobRecord>(key)?.running;
    broker.journal.event("cancelled", Subject::job(key), json!({ "execution": running }))
}

pub async fn reconcile(broker: &'static Broker, job: &JobRecord, withdrawn: &Notify) -> Result<Value> {
    let attempt = broker.attempt_of(job)?;
    let state = attempt.as_ref().map(|attempt| attempt.state);
    if let Some(attempt) = attempt.filter(|_| job.unknown.is_empty())
        && state != Some(AttemptState::ReconciliationRequired)
        && (job.running.is_none() || broker.slot(&job.key).work().is_some_and(|work| work.call.is_some()))
    {
        return Ok(results::attempt(job, &attempt));
    }
    let (call, wait) = ((Digest::of("reconcile"), None), Duration::from_secs(DEFAULT_WAIT));
    let answer = detached(broker, job, call, wait, withdrawn, async move |turn| {
        let attempt = broker.reconcile(turn).await?;
        let job: JobRecord = broker.journal.get(&turn.key)?;
        let mut result = results::attempt(&job, &attempt);
        if let Some(id) = job.unknown.first() {
            let mut next = format!(
                "writ cannot tell whether {id} took effect. Do not retry it. Stop here: the operator settles it \
                 with `writ resolve {id} --applied` or `--not-applied`, and then work_reconcile will succeed."
            );
            if broker.waits_only_on_effects(&job, &attempt)? {
                next = format!("{next} {WHILE_UNKNOWN}");
            }
            result["next"] = json!(next);
        }
        Ok(result)
    });
    let still_running =
        || json!({ "ok": true, "state": state, "next": "A readback is running. Call work_reconcile again." });
    Ok(answer.await?.0.unwrap_or_else(still_running))
}

pub async fn finish(broker: &'static Broker, job: &JobRecord, arguments: &Arguments) -> Result<Value> {
    check_attended(broker, job)?;
    let (disposition, note) = (arguments.text("disposition").unwrap_or("complete"), arguments.text("note"));
    let turn = broker.turn(&job.key, default_deadline()).await?;
    let job: &JobRecord = &broker.journal.get(&job.key)?;
    let earlier = broker.attempt_of(job)?.filter(|attempt| job.grant.as_ref() == Some(&attempt.grant));
    let attempt = match (disposition, earlier.as_ref().map(|attempt| attempt.state).zip(earlier)) {
        ("complete" | "review", Some((AttemptState::Completed | AttemptState::NeedsReview, attempt)))
        | ("block", Some((AttemptState::Blocked, attempt))) => attempt,
        ("release", _) => {
            broker.check_not_paused(job)?;
            broker.release(&turn, note, None)?
        }
        ("block", _) => {
            broker.shift(&broker.footing(&turn, &Cause::Call)?.2.id, Trigger::Block, note, None)?
        }
        _ => broker.finish(&turn, disposition == "review", note).await?,
    };
    drop(turn);
    let attempt = broker.after_cleanup(attempt, default_deadline()).await?;
    Ok(results::attempt(&broker.journal.get(&job.key)?, &attempt))
}

/// An occurrence that the broker runs by itself is not the agent's to act in.
fn check_attended(broker: &Broker, job: &JobRecord) -> Result<()> {
    if broker.attempt_of(job)?.is_some_and(|attempt| attempt.unattended && !attempt.state.is_final()) {
        let message = format!("writ is running `{}` by itself.", job.id);
        return Err(Refusal::new(Code::Busy, message, "Follow it with work_status."));
    }
    Ok(())
}

/// Does `work` in the job's turn and in a task of its own, or joins the same call if that is running.
/// Gives its answer if that comes within `wait`, and whether it was joined.
/// A call that is withdrawn leaves the queue, or stops the work that it started or joined.
async fn detached(
    broker: &'static Broker,
    job: &JobRecord,
    call: (Digest, Option<String>),
    wait: Duration,
    withdrawn: &Notify,
    work: impl AsyncFnOnce(&Turn) -> Result<Value> + 'static,
) -> Result<(Option<Value>, bool)> {
    let (slot, deadline) = (broker.slot(&job.key), Instant::now() + wait);
    let patience = deadline.max(Instant::now() + ADMISSION_PATIENCE);
    let attend = async |running: &Rc<Work>| {
        tokio::select! {
            biased;
            answer = answer_of(running, deadline) => return answer,
            () = withdrawn.notified() => {}
        }
        // It stops even if that cannot be recorded.
        let _ = stop(broker, &job.key, running);
        answer_of(running, deadline).await
    };
    let turn = loop {
        broker.start_chores(&job.key)?;
        if let Some(running) = slot.work()
            && let Some((running_call, running_key)) = &running.call
        {
            match &call.1 {
                Some(key) if call.1 == *running_key && call.0 != *running_call => {
                    return Err(crate::work::repeats::key_reused(key));
                }
                Some(_) if call.1 != *running_key => {}
                _ if call.0 == *running_call => return Ok((attend(&running).await, true)),
                _ => {}
            }
        }
        if let Some(turn) = slot.try_turn(&job.key, Some(call.clone())) {
            break turn;
        }
        tokio::select! {
            biased;
            () = withdrawn.notified() => return Err(cancelled()),
            changed = broker.wait_for_change(&slot, patience) => changed?,
        }
    };
    let running = turn.work.clone();
    tokio::task::spawn_local(async move {
        let answer = work(&turn).await.unwrap_or_else(|why| why.to_result());
        turn.work.answer.send_replace(Some(answer));
    });
    let mut answer = attend(&running).await;
    // `running` is said only of what has been admitted, so that a refusal is never lost.
    while answer.is_none() && broker.journal.get::<JobRecord>(&job.key)?.running.is_none() {
        answer = answer_of(&running, Instant::now() + Duration::from_millis(5)).await;
    }
    Ok((answer, false))
}

async fn answer_of(work: &Rc<Work>, deadline: Instant) -> Option<Value> {
    let mut answers = work.answer.subscribe();
    timeout_at(deadline, answers.wait_for(Option::is_some)).await.ok()?.ok()?.clone()
}
