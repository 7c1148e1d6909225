//! The `work_*` tools that act.

use super::{Connection, commands, results};
use crate::Result;
use crate::decisions::admission::{Cause, Order};
use crate::decisions::repeats::key_reused;
use crate::decisions::transition::Trigger;
use crate::journal::Subject;
use crate::records::{Attempt, JobRecord};
use crate::sockets::Broker;
use crate::work::{Activity, Answer, CallIdentity, Turn};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use writ_protocol::audit::Audit;
use writ_protocol::ids::JobKey;
use writ_protocol::job::{self, Target};
use writ_protocol::params::{self, Values};
use writ_protocol::receipt::End;
use writ_protocol::report::AttemptState;
use writ_protocol::tools::arguments::{Disposition, WorkFinish, WorkStep, WorkVerify};
use writ_protocol::tools::results::{Cancelled, NothingToCancel, Reconciling, Running, ToolResult};
use writ_protocol::tools::{self, DEFAULT_WAIT, MAX_INLINE_OUTPUT};
use writ_protocol::{Code, Digest, Refusal, net};

/// However short its `wait`, a call gets this long for its turn and to be admitted or refused.
const ADMISSION_PATIENCE: Duration = Duration::from_secs(2);

fn default_deadline() -> Instant {
    Instant::now() + Duration::from_secs(DEFAULT_WAIT)
}

pub async fn start(broker: &'static Broker, job: &JobRecord) -> Result<ToolResult> {
    broker.authority.grant_for(job)?;
    // Starting an open attempt again is harmless, and must not wait for its running step.
    let is_open = broker.journal.attempt_of(job)?.is_some_and(|attempt| !attempt.state.is_final());
    let turn = if is_open { None } else { Some(broker.work.turn(&job.key, default_deadline()).await?) };
    let attempt = broker.work.start(&job.key, false)?;
    drop(turn);
    let lacks_draft = attempt.draft.as_ref().is_some_and(|draft| draft.start.is_some());
    if lacks_draft && attempt.state == AttemptState::Running {
        broker.work.make_draft(&broker.work.turn(&job.key, default_deadline()).await?).await?;
    }
    Ok(ToolResult::Attempt(results::attempt(&broker.journal.get(&job.key)?, &attempt)))
}

pub async fn step(
    broker: &'static Broker,
    job: &JobRecord,
    arguments: WorkStep,
    call_id: Option<String>,
    connection: &Connection,
) -> Result<ToolResult> {
    let grant = broker.authority.grant_for(job)?;
    let target = Target::Step(arguments.step);
    let is_command = grant.job.is_shell(&target);
    if !is_command && connection.streams.take().is_some() {
        let next = "Ask the operator to add [shell] to the job, or use work_step with one of its steps.";
        return Err(Refusal::new(Code::UnknownStep, format!("`{}` has no shell.", job.id), next));
    }
    let task = grant.job.task(&target)?;
    let values = params::check(&grant.job, task, &arguments.params.unwrap_or_default())?;
    if let Some(job::Work::Http(http)) = task.action().map(|action| &action.work)
        && task.server().is_none()
    {
        net::request(&grant.job, http, &values)?;
    }
    check_attended(broker, job)?;
    let key = arguments.key.filter(|key| !key.is_empty());
    let cause = if task.only_reads() { Cause::Read } else { Cause::Call };
    let order = Order { key, call_id, ..Order::new(target, values, cause) };
    let wait = tools::wait(arguments.wait, DEFAULT_WAIT);
    if is_command {
        return commands::run(broker, job, Order { cause: Cause::Command, ..order }, wait, connection).await;
    }

    let call = CallIdentity { digest: order.call(), key: order.key.clone() };
    let answer = detached(broker, job, call, wait, &connection.withdrawn, async move |turn| {
        let executed = broker.work.execute(turn, &order).await?;
        Ok(results::step(broker.work, &executed.execution, executed.replayed, MAX_INLINE_OUTPUT))
    });
    Ok(match answer.await? {
        (Some(ToolResult::Step(mut step)), true) => {
            step.replayed = true;
            ToolResult::Step(step)
        }
        (Some(result), _) => result,
        (None, _) => ToolResult::Running(results::running(&broker.journal.get(&job.key)?)),
    })
}

pub async fn verify(
    broker: &'static Broker,
    job: &JobRecord,
    arguments: &WorkVerify,
    call_id: Option<String>,
    withdrawn: &Notify,
) -> Result<ToolResult> {
    let grant = broker.authority.grant_for(job)?;
    check_attended(broker, job)?;
    let names: Vec<String> = match arguments.check.as_deref().filter(|name| !name.is_empty()) {
        Some(name) => grant.job.task(&Target::Check(name.to_owned())).map(|_| vec![name.to_owned()])?,
        None => grant.job.checks.keys().cloned().collect(),
    };
    if names.is_empty() {
        let next = "Its proof, if it has any, is its required steps. Run them, then call work_finish.";
        return Err(Refusal::new(Code::UnknownStep, format!("`{}` has no checks.", job.id), next));
    }
    let call = CallIdentity { digest: Digest::of_json(&("verify", &names)), key: None };
    let answer = detached(
        broker,
        job,
        call,
        tools::wait(arguments.wait, DEFAULT_WAIT),
        withdrawn,
        async move |turn| {
            let mut done = Vec::new();
            for name in names {
                let required = grant.job.checks.get(&name).is_some_and(|check| check.required);
                let order = Order {
                    call_id: call_id.clone(),
                    ..Order::new(Target::Check(name), Values::new(), Cause::Call)
                };
                let execution = broker.work.execute(turn, &order).await?.execution;
                if let (End::Refused, Some(why)) =
                    (&execution.receipt.ran.end, &execution.receipt.ran.problem)
                {
                    return Err(why.clone());
                }
                done.push((execution, required));
            }
            if let [(first, _), _, ..] = done.as_slice() {
                let ids = done.iter().map(|(execution, _)| execution.receipt.execution.clone()).collect();
                broker.journal.update(&first.receipt.attempt, |attempt: &mut Attempt| attempt.last = ids)?;
            }
            Ok(results::checks(&done, MAX_INLINE_OUTPUT))
        },
    );
    if let (Some(result), _) = answer.await? {
        return Ok(result);
    }
    let running = results::running(&broker.journal.get(&job.key)?);
    Ok(ToolResult::Running(Running { passed: Some(false), evidence: Some(Vec::new()), ..running }))
}

pub async fn cancel(broker: &'static Broker, job: &JobRecord) -> Result<ToolResult> {
    // Only the agent's own calls: it cannot cut short a recovery, an `on_failure` or an operator's order.
    let slot = broker.work.slot(&job.key);
    let mut own = slot.commands();
    own.extend(slot.activity().filter(|activity| activity.call.is_some()));
    if own.is_empty() {
        let message = "Nothing of yours was running.".to_owned();
        return Ok(ToolResult::NothingToCancel(NothingToCancel { ok: true, cancelled: false, message }));
    }
    own.iter().try_for_each(|activity| stop(broker, &job.key, activity))?;
    let (deadline, mut outcome) = (default_deadline(), None);
    for activity in &own {
        outcome = answer_of(activity, deadline).await.and_then(|result| result.outcome());
    }
    Ok(ToolResult::Cancelled(Cancelled {
        ok: true,
        cancelled: true,
        execution: job.running.clone().or(job.commands.last().cloned()),
        outcome,
    }))
}

pub(super) fn cancelled() -> Refusal {
    Refusal::new(Code::Cancelled, "It was cancelled.", "Run it again if you still need it.")
}

fn stop(broker: &Broker, key: &JobKey, activity: &Activity) -> Result<()> {
    if activity.answer.borrow().is_some() || !activity.ask_to_stop(&cancelled()) {
        return Ok(());
    }
    let running = broker.journal.get::<JobRecord>(key)?.running;
    broker.journal.event(Subject::job(key), Audit::Cancelled { execution: running })
}

pub async fn reconcile(broker: &'static Broker, job: &JobRecord, withdrawn: &Notify) -> Result<ToolResult> {
    let attempt = broker.journal.attempt_of(job)?;
    let state = attempt.as_ref().map(|attempt| attempt.state);
    if let Some(attempt) = attempt
        && job.unknown.is_empty()
        && state != Some(AttemptState::ReconciliationRequired)
        && (job.running.is_none()
            || broker.work.slot(&job.key).activity().is_some_and(|activity| activity.call.is_some()))
    {
        return Ok(ToolResult::Attempt(results::attempt(job, &attempt)));
    }
    let (call, wait) =
        (CallIdentity { digest: Digest::of("reconcile"), key: None }, Duration::from_secs(DEFAULT_WAIT));
    let answer = detached(broker, job, call, wait, withdrawn, async move |turn| {
        let attempt = broker.work.reconcile(turn).await?;
        let job: JobRecord = broker.journal.get(&turn.key)?;
        let mut result = results::attempt(&job, &attempt);
        if let Some(id) = job.unknown.first() {
            let mut next = format!(
                "writ cannot tell whether {id} took effect. Do not retry it. Stop here: the operator settles it \
                 with `writ resolve {id} --applied` or `--not-applied`, and then work_reconcile will succeed."
            );
            if broker.work.waits_only_on_effects(&job, &attempt)? {
                next = format!("{next} {}", broker.work.advice_while_unknown(&job)?);
            }
            result.next = next;
        }
        Ok(ToolResult::Attempt(result))
    });
    if let (Some(result), _) = answer.await? {
        return Ok(result);
    }
    let next = "A readback is running. Call work_reconcile again.".to_owned();
    Ok(ToolResult::Reconciling(Reconciling { ok: true, state, next }))
}

pub async fn finish(
    broker: &'static Broker,
    job: &JobRecord,
    arguments: &WorkFinish,
    withdrawn: &Notify,
) -> Result<ToolResult> {
    check_attended(broker, job)?;
    let (disposition, note) =
        (arguments.disposition.unwrap_or(Disposition::Complete), arguments.note.as_deref());
    let is_drafting = |attempt: Attempt| attempt.draft.is_some() && attempt.state == AttemptState::Running;
    if matches!(disposition, Disposition::Complete | Disposition::Review)
        && broker.journal.attempt_of(job)?.is_some_and(is_drafting)
    {
        return finish_draft(broker, job, disposition, note.map(str::to_owned), withdrawn).await;
    }
    let turn = broker.work.turn(&job.key, default_deadline()).await?;
    let job: &JobRecord = &broker.journal.get(&job.key)?;
    let earlier =
        broker.journal.attempt_of(job)?.filter(|attempt| job.grant.as_ref() == Some(&attempt.grant));
    let attempt = match (disposition, earlier) {
        // The same call, sent again, gets the same answer.
        (Disposition::Complete | Disposition::Review, Some(attempt))
            if matches!(attempt.state, AttemptState::Completed | AttemptState::NeedsReview) =>
        {
            attempt
        }
        (Disposition::Block, Some(attempt)) if attempt.state == AttemptState::Blocked => attempt,
        (Disposition::Release, _) => {
            broker.authority.check_not_paused(job)?;
            broker.work.release(&turn, note, None)?
        }
        (Disposition::Block, _) => {
            let attempt = broker.work.authorize(&turn, &Cause::Call)?.attempt;
            broker.work.transition(&attempt.id, Trigger::Block, note, None)?
        }
        (Disposition::Complete | Disposition::Review, _) => {
            broker.work.finish(&turn, disposition == Disposition::Review, note).await?
        }
    };
    drop(turn);
    let attempt = broker.work.after_cleanup(attempt, default_deadline()).await?;
    Ok(ToolResult::Attempt(results::attempt(&broker.journal.get(&job.key)?, &attempt)))
}

/// This may run the checks again, so it goes on when its caller has stopped waiting.
async fn finish_draft(
    broker: &'static Broker,
    job: &JobRecord,
    disposition: Disposition,
    note: Option<String>,
    withdrawn: &Notify,
) -> Result<ToolResult> {
    let wants_review = disposition == Disposition::Review;
    let call = CallIdentity { digest: Digest::of_json(&("finish", wants_review)), key: None };
    let answer =
        detached(broker, job, call, Duration::from_secs(DEFAULT_WAIT), withdrawn, async move |turn| {
            let attempt = broker.work.finish(turn, wants_review, note.as_deref()).await?;
            Ok(ToolResult::Attempt(results::attempt(&broker.journal.get(&turn.key)?, &attempt)))
        });
    if let (Some(result), _) = answer.await? {
        return Ok(result);
    }
    let next =
        "The draft is being merged and checked. Call work_finish again to wait for the end.".to_owned();
    Ok(ToolResult::Reconciling(Reconciling { ok: true, state: Some(AttemptState::Running), next }))
}

/// An occurrence that the broker runs by itself is not the agent's to act in.
fn check_attended(broker: &Broker, job: &JobRecord) -> Result<()> {
    if broker.journal.attempt_of(job)?.is_some_and(|attempt| attempt.unattended && !attempt.state.is_final())
    {
        let message = format!("writ is running `{}` by itself.", job.id);
        return Err(Refusal::new(Code::Busy, message, "Follow it with work_status."));
    }
    Ok(())
}

/// Does `work` in the job's turn and in a task of its own, or joins the same call if that is running.
/// Gives its answer if that comes within `wait`, and whether it was joined.
/// A call that is withdrawn leaves the queue, or stops the work that it started or joined.
pub(super) async fn detached(
    broker: &'static Broker,
    job: &JobRecord,
    call: CallIdentity,
    wait: Duration,
    withdrawn: &Notify,
    work: impl AsyncFnOnce(&Turn) -> Result<ToolResult> + 'static,
) -> Result<(Option<ToolResult>, bool)> {
    let (slot, deadline) = (broker.work.slot(&job.key), Instant::now() + wait);
    let patience = deadline.max(Instant::now() + ADMISSION_PATIENCE);
    let attend = async |running: &Activity| {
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
        broker.work.start_chores(&job.key)?;
        if let Some(running) = slot.activity()
            && let Some(other) = &running.call
        {
            match &call.key {
                Some(key) if call.key == other.key && call.digest != other.digest => {
                    return Err(key_reused(key));
                }
                Some(_) if call.key != other.key => {}
                _ if call.digest == other.digest => return Ok((attend(&running).await, true)),
                _ => {}
            }
        }
        if let Some(turn) = slot.try_turn(&job.key, Some(call.clone())) {
            break turn;
        }
        tokio::select! {
            biased;
            () = withdrawn.notified() => return Err(cancelled()),
            changed = slot.wait_for_change(patience) => changed?,
        }
    };
    let running = turn.activity.clone();
    tokio::task::spawn_local(async move {
        let answer = work(&turn).await.unwrap_or_else(ToolResult::from);
        turn.activity.answer.send_replace(Some(Answer::Result(answer)));
    });
    let mut answer = attend(&running).await;
    // `running` is said only of what has been admitted, so that a refusal is never lost.
    while answer.is_none() && broker.journal.get::<JobRecord>(&job.key)?.running.is_none() {
        answer = answer_of(&running, Instant::now() + Duration::from_millis(5)).await;
    }
    Ok((answer, false))
}

pub(super) async fn answer_of(activity: &Activity, deadline: Instant) -> Option<ToolResult> {
    let mut answers = activity.answer.subscribe();
    let answer = timeout_at(deadline, answers.wait_for(Option::is_some)).await.ok()?.ok()?.clone()?;
    match answer {
        Answer::Result(result) => Some(result),
        Answer::Unrecorded(why) => Some(results::unrecorded(&why)),
    }
}
