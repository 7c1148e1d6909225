//! `work_status`: where a job's attempt stands. It runs nothing.

use super::results;
use crate::Result;
use crate::decisions::proof::{Digests, Present, Standing};
use crate::records::{Attempt, Execution, GrantRecord, JobRecord};
use crate::sockets::Broker;
use tokio::time::{Instant, timeout_at};
use writ_ipc::clock;
use writ_protocol::ids::{ExecutionId, JobKey};
use writ_protocol::job::{Job, Target};
use writ_protocol::report::AttemptState;
use writ_protocol::tools::arguments::WorkStatus;
use writ_protocol::tools::results::{AttemptStatus, NotStarted, Remaining, ToolResult};
use writ_protocol::tools::{self, MAX_INLINE_OUTPUT};
use writ_protocol::{Timestamp, seconds_between};

pub async fn status(broker: &'static Broker, key: &JobKey, arguments: &WorkStatus) -> Result<ToolResult> {
    let (slot, deadline) = (broker.work.slot(key), Instant::now() + tools::wait(arguments.wait, 0));
    let commands = broker.journal.get::<JobRecord>(key)?.commands;
    loop {
        let job: JobRecord = broker.journal.get(key)?;
        // The wait ends with the first command that does, so that no result hides another.
        let none_has_ended = !commands.is_empty() && commands.iter().all(|id| job.commands.contains(id));
        let is_busy = slot.activity().is_some() || !job.held.is_empty() || none_has_ended;
        let change = async {
            tokio::select! { () = slot.changed.notified() => (), () = broker.journal.written.notified() => () }
        };
        if !is_busy || Instant::now() >= deadline || timeout_at(deadline, change).await.is_err() {
            break;
        }
    }
    let digests = digests_now(broker, key).await;
    let record: JobRecord = broker.journal.get(key)?;
    let authority = broker.authority.grant_for(&record);
    let Some(attempt) = broker.journal.attempt_of(&record)? else {
        let granted = authority.is_ok();
        let next = match authority {
            Ok(_) => "Call work_start.".to_owned(),
            Err(why) => why.next,
        };
        return Ok(ToolResult::NotStarted(NotStarted { ok: true, job: record.id, state: (), granted, next }));
    };
    let job = match &authority {
        Ok(grant) => grant.job.clone(),
        Err(_) => broker.journal.granted_job(&attempt.grant)?,
    };
    let now = clock::now();
    let present = Present { job: &job, record: &record, attempt: &attempt, now, digests: digests.as_ref() };
    let parts = present.parts();
    let stale = parts.iter().filter(|(_, standing)| matches!(standing, Standing::Stale(_)));
    let running = record
        .running
        .as_ref()
        .or(record.commands.last())
        .map(|id| broker.journal.get::<Execution>(id))
        .transpose()?;
    let grant = broker.journal.grant_of(&record)?;

    let mut summary = results::attempt(&record, &attempt);
    if running.is_some() || !record.held.is_empty() {
        summary.next = "Call work_status with `wait` until it has ended.".to_owned();
    } else if attempt.state != AttemptState::Completed
        && let Err(why) = &authority
    {
        summary.cause = Some(why.code);
        summary.next = format!("{} {}", why.message, why.next);
    }
    Ok(ToolResult::Status(Box::new(AttemptStatus {
        attempt: summary,
        granted: authority.is_ok(),
        running: running.as_ref().map(Execution::summary),
        held: record.held.clone(),
        stale: stale.map(|(name, _)| (*name).to_owned()).collect(),
        proof: present.words().into_iter().map(|(name, word)| (name, word.into())).collect(),
        remaining: remaining(&job, grant.as_ref(), &attempt, now),
        last: if record.running.is_some() { None } else { last(broker, &job, &attempt)? },
    })))
}

fn remaining(job: &Job, grant: Option<&GrantRecord>, attempt: &Attempt, now: Timestamp) -> Remaining {
    let attempts = match grant {
        Some(grant) if job.schedule.is_none() => Some(job.limits.attempts.saturating_sub(grant.attempts)),
        _ => None,
    };
    let end = grant.map_or(now, |grant| grant.report.expires_at).min(attempt.deadline);
    Remaining {
        actions: job.limits.actions.saturating_sub(attempt.actions),
        attempts,
        seconds: seconds_between(now, end),
    }
}

/// Only the launcher can see someone else's edit. It is asked when that matters and the job is idle.
async fn digests_now(broker: &Broker, key: &JobKey) -> Option<Digests> {
    let job: JobRecord = broker.journal.get(key).ok()?;
    let attempt = broker.journal.attempt_of(&job).ok()??;
    let matters = attempt.evidence.values().any(|evidence| evidence.passed && evidence.epoch == job.epoch);
    if !matters || attempt.state.is_final() {
        return None;
    }
    let grant = broker.authority.grant_for(&job).ok()?;
    let turn = broker.work.slot(key).try_turn(key, None)?;
    // Inputs that cannot be digested, as after a pin changed, match no evidence.
    Some(broker.work.all_digests(&turn, &grant).await.unwrap_or_default())
}

fn last(broker: &Broker, job: &Job, attempt: &Attempt) -> Result<Option<ToolResult>> {
    let load = |id: &ExecutionId| {
        let execution: Execution = broker.journal.get(id)?;
        let required = job.checks.get(execution.name()).is_some_and(|check| check.required);
        Ok((execution, required))
    };
    let executions = attempt.last.iter().map(load).collect::<Result<Vec<_>>>()?;
    let budget = MAX_INLINE_OUTPUT - 2000;
    Ok(match executions.first() {
        None => None,
        Some((first, _)) if matches!(first.receipt.target, Some(Target::Check(_))) => {
            Some(results::checks(&executions, budget))
        }
        Some((first, _)) => Some(results::step(broker.work, first, false, budget)),
    })
}
