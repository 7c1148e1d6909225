//! The `work_*` tools that only look.

use super::results;
use crate::Result;
use crate::decisions::proof::{Digests, Present, Standing};
use crate::launcher::output::fitting;
use crate::records::{Attempt, Execution, JobRecord, Prepared};
use crate::sockets::Broker;
use serde_json::{Value, json};
use std::fs::File;
use std::os::unix::fs::FileExt;
use tokio::time::{Instant, timeout_at};
use writ_ipc::clock;
use writ_protocol::job::{Action, Job, Rate, Target, Work};
use writ_protocol::report::{AttemptState, GrantState};
use writ_protocol::tools::{Arguments, MAX_INLINE_OUTPUT, MAX_RESULT};
use writ_protocol::{Code, Refusal, params, seconds_between, text};

/// The artifact that holds a job's description, for when that is too long for one result.
const DESCRIPTION: &str = "description";

pub fn list(broker: &Broker, agent: &str) -> Result<Value> {
    let mut jobs = Vec::new();
    for job in broker.journal.under::<JobRecord>(agent)?.into_iter().rev() {
        broker.work.catch_up(&job.key)?;
        let (grant, attempt) = (broker.authority.effective_grant_of(&job)?, broker.journal.attempt_of(&job)?);
        jobs.push(json!({
            "job": job.id,
            "title": job.title,
            "granted": grant.as_ref().is_some_and(|grant| grant.report.state == GrantState::Live),
            "grant": grant.map(|grant| grant.report.state),
            "state": attempt.as_ref().map(|attempt| attempt.state),
            "since": attempt.as_ref().map(|attempt| attempt.since),
            "attempt": attempt.map(|attempt| attempt.id),
        }));
    }
    // If the list has to be cut, what can be worked on stays.
    jobs.sort_by_key(|job| job["granted"] != true);
    let next = if jobs.iter().any(|job| job["granted"] == true) {
        "Call work_prepare on a granted job, then work_start."
    } else {
        "Nothing is granted. Ask the operator, or propose a job with contract_propose."
    };
    Ok(json!({ "ok": true, "jobs": jobs, "next": next }))
}

pub fn prepare(broker: &Broker, job: &JobRecord) -> Result<Value> {
    let mut result = describe(broker, job)?;
    if text::json(&result).len() > MAX_RESULT {
        result["artifact"] = json!(DESCRIPTION);
    }
    Ok(result)
}

fn describe(broker: &Broker, record: &JobRecord) -> Result<Value> {
    let grant = broker.authority.effective_grant_of(record)?;
    let live = grant.as_ref().filter(|grant| grant.report.state == GrantState::Live);
    let job = match (&grant, broker.journal.find::<Prepared>(&record.key)?) {
        (Some(grant), prepared) if live.is_some() || prepared.is_none() => {
            broker.journal.granted_job(&grant.report.id)?
        }
        _ => broker.journal.get::<Prepared>(&record.key)?.job,
    };
    let steps = job.steps.iter().map(|(name, step)| {
        let mut entry = action(name, &step.description, &step.action);
        entry["params"] = params::schema(&step.params);
        let rate = step.rate.map(Rate::words);
        let more = json!({
            "write": step.write, "requires": step.requires, "required": step.required, "rate": rate, "hold": step.hold,
            "reaches_outside": step.action.reach.is_outside() && !step.read_only,
        });
        add_those_set(&mut entry, more);
        entry
    });
    let builtins = job.builtins().map(|builtin| {
        json!({ "name": builtin.name(), "description": builtin.description(), "params": params::schema(&builtin.params()) })
    });
    let checks = job.checks.iter().map(|(name, check)| {
        let mut entry = action(name, &check.description, &check.action);
        entry["required"] = json!(check.required);
        entry
    });
    let next = match (live, grant.as_ref().and_then(|grant| grant.refusal())) {
        (Some(_), _) => "Call work_start.".to_owned(),
        (_, Some(why)) => why.next,
        _ => "Ask the operator to run `writ authorize` on it.".to_owned(),
    };
    let mut result = json!({
        "ok": true, "job": job.id, "title": job.title, "granted": live.is_some(),
        "expires_at": live.map(|grant| grant.report.expires_at),
        "may_complete": live.is_some_and(|grant| grant.report.completion_grant.is_some()) && !job.review,
        "scope": scope(&job),
        "steps": steps.chain(builtins).collect::<Vec<_>>(),
        "checks": checks.collect::<Vec<_>>(),
        "limits": job.limits,
        "next": next,
    });
    add_those_set(
        &mut result,
        json!({ "after": job.after, "on_failure": job.on_failure, "schedule": job.schedule }),
    );
    Ok(result)
}

fn scope(job: &Job) -> Value {
    let Some(workspace) = &job.workspace else { return json!({ "workspace": null }) };
    let pins: Vec<_> = workspace.pin.iter().map(|pin| &pin.pattern).collect();
    json!({ "workspace": workspace.root.path, "write": workspace.write, "hide": workspace.hide, "pin": pins, "cache": job.cache })
}

fn action(name: &str, description: &str, action: &Action) -> Value {
    let mut entry = json!({ "name": name, "description": description, "timeout": action.timeout });
    match &action.work {
        Work::Run(command) => {
            entry["argv"] = std::iter::once(&command.program).chain(&command.args).cloned().collect()
        }
        Work::Http(http) => {
            entry["http"] = json!(format!("{} {} on {}", http.method, http.path, http.service))
        }
    }
    add_those_set(&mut entry, json!({ "net": action.reach.net }));
    entry
}

/// Leaves out what is empty or false, which would only cost a model its attention.
fn add_those_set(entry: &mut Value, more: Value) {
    let is_set = |value: &Value| ![json!(null), json!(false), json!([])].contains(value);
    for (name, value) in more.as_object().into_iter().flatten().filter(|(_, value)| is_set(value)) {
        entry[name] = value.clone();
    }
}

pub async fn status(broker: &'static Broker, key: &str, arguments: &Arguments) -> Result<Value> {
    let (slot, deadline) = (broker.work.slot(key), Instant::now() + arguments.wait(0));
    loop {
        let is_busy = slot.activity().is_some() || !broker.journal.get::<JobRecord>(key)?.held.is_empty();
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
        let next = authority.as_ref().map_or_else(|why| why.next.as_str(), |_| "Call work_start.");
        return Ok(
            json!({ "ok": true, "job": record.id, "state": null, "granted": authority.is_ok(), "next": next }),
        );
    };
    let job = authority
        .as_ref()
        .map_or_else(|_| broker.journal.granted_job(&attempt.grant), |grant| Ok(grant.job.clone()))?;
    let now = clock::now();
    let present = Present { job: &job, record: &record, attempt: &attempt, now, digests: digests.as_ref() };
    let parts = present.parts();
    let stale = parts.iter().filter(|(_, standing)| matches!(standing, Standing::Stale(_)));
    let running = record.running.as_ref().map(|id| broker.journal.get::<Execution>(id)).transpose()?;
    let grant = broker.journal.grant_of(&record)?;

    let mut result = results::attempt(&record, &attempt);
    result["granted"] = json!(authority.is_ok());
    result["running"] = json!(running.as_ref().map(Execution::summary));
    result["held"] = json!(record.held);
    result["stale"] = stale.map(|(name, _)| *name).collect();
    result["proof"] = present.words().into_iter().collect();
    result["remaining"] = json!({
        "actions": job.limits.actions.saturating_sub(attempt.actions),
        "attempts": grant.as_ref().filter(|_| job.schedule.is_none()).map(|it| job.limits.attempts.saturating_sub(it.attempts)),
        "seconds": seconds_between(now, grant.map_or(now, |it| it.report.expires_at).min(attempt.deadline)),
    });
    result["last"] = if running.is_some() { Value::Null } else { last(broker, &job, &attempt)? };
    if running.is_some() || !record.held.is_empty() {
        result["next"] = json!("Call work_status with `wait` until it has ended.");
    } else if let Some(why) = authority.err().filter(|_| attempt.state != AttemptState::Completed) {
        (result["cause"], result["next"]) = (json!(why.code), json!(format!("{} {}", why.message, why.next)));
    }
    Ok(result)
}

/// Only the launcher can see someone else's edit. It is asked when that matters and the job is idle.
async fn digests_now(broker: &Broker, key: &str) -> Option<Digests> {
    let job: JobRecord = broker.journal.get(key).ok()?;
    let attempt = broker.journal.attempt_of(&job).ok()??;
    let matters = attempt.evidence.values().any(|evidence| evidence.passed && evidence.epoch == job.epoch);
    let grant = broker.authority.grant_for(&job).ok().filter(|_| matters && !attempt.state.is_final())?;
    let turn = broker.work.slot(key).try_turn(key, None)?;
    // Inputs that cannot be digested, as after a pin changed, match no evidence.
    Some(broker.work.all_digests(&turn, &grant).await.unwrap_or_default())
}

fn last(broker: &Broker, job: &Job, attempt: &Attempt) -> Result<Value> {
    let load = |id: &String| {
        let execution: Execution = broker.journal.get(id)?;
        let required = job.checks.get(execution.name()).is_some_and(|check| check.required);
        Ok((execution, required))
    };
    let executions = attempt.last.iter().map(load).collect::<Result<Vec<_>>>()?;
    let budget = MAX_INLINE_OUTPUT - 2000;
    Ok(match executions.first() {
        None => Value::Null,
        Some((first, _)) if matches!(first.receipt.target, Some(Target::Check(_))) => {
            results::checks(&executions, budget)
        }
        Some((first, _)) => results::step(first, false, budget),
    })
}

pub fn artifact(broker: &Broker, job: &JobRecord, arguments: &Arguments) -> Result<Value> {
    let (name, offset) = (arguments.required("artifact"), arguments.count("offset").unwrap_or(0));
    let length = arguments
        .count("length")
        .map_or(MAX_INLINE_OUTPUT, |length| length.min(MAX_INLINE_OUTPUT as u64) as usize);
    let gone = |why: &str| {
        Refusal::new(Code::NotFound, format!("{} {why}.", text::quote(name)), "Run the step again.")
    };
    let slice = |whole: &[u8]| {
        let rest = whole.get(usize::try_from(offset).unwrap_or(usize::MAX)..).unwrap_or_default();
        (rest[..length.min(rest.len())].to_vec(), whole.len() as u64)
    };
    let (bytes, size) =
        match broker.journal.find::<Execution>(name)?.filter(|execution| execution.key == job.key) {
            None if name == DESCRIPTION => slice(text::json(&describe(broker, job)?).as_bytes()),
            None => return Err(gone("is no artifact of this job")),
            Some(execution) if let Some(output) = execution.corrected_output() => slice(output.as_bytes()),
            Some(it) if !it.cut && it.output.len() as u64 == it.receipt.output_bytes => {
                slice(it.output.as_bytes())
            }
            Some(it) => {
                let read = || -> std::io::Result<_> {
                    let file =
                        File::open(broker.work.output_dir(&it.receipt.attempt).join(&it.receipt.execution))?;
                    let (size, mut bytes) = (file.metadata()?.len(), vec![0; length]);
                    let count = file.read_at(&mut bytes, offset.min(size))?;
                    bytes.truncate(count);
                    Ok((bytes, size))
                };
                read().map_err(|_| gone("is no longer kept, or was past the job's `disk` limit"))?
            }
        };
    let mut result = json!({ "ok": true, "artifact": name, "offset": offset, "size": size });
    let used = add_content(&mut result, &bytes) as u64;
    (result["length"], result["next_offset"]) =
        (json!(used), json!((offset + used < size).then_some(offset + used)));
    Ok(result)
}

/// Adds as much of `bytes` as fits, as `text` where it is text, and says how much that was.
fn add_content(result: &mut Value, bytes: &[u8]) -> usize {
    use base64::{Engine, prelude::BASE64_STANDARD};
    // A piece may begin or end inside a character.
    let skipped = bytes.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
    let valid = bytes[skipped..].utf8_chunks().next().map_or("", |chunk| chunk.valid());
    if bytes.is_empty() || (!valid.is_empty() && bytes.len() - skipped - valid.len() < 4) {
        let text = &valid[..fitting(valid.chars(), MAX_INLINE_OUTPUT)];
        result["text"] = json!(text);
        return skipped + text.len();
    }
    let bytes = &bytes[..bytes.len().min(MAX_INLINE_OUTPUT / 4 * 3)];
    result["base64"] = json!(BASE64_STANDARD.encode(bytes));
    bytes.len()
}
