//! Executions and attempts, as an agent is told of them.

use crate::decisions::attempts::check_outcomes_known;
use crate::decisions::explain::{Explanation, UNANSWERED, explain};
use crate::launcher::output::excerpt;
use crate::records::{Attempt, Execution, JobRecord};
use serde_json::{Value, json};
use writ_protocol::job::Target;
use writ_protocol::receipt::{Discarded, Effect, End, Outcome};
use writ_protocol::report::AttemptState;
use writ_protocol::tools::MAX_INLINE_OUTPUT;
use writ_protocol::{Code, Refusal, text};

/// Bytes of JSON for a list of paths.
const LIST_BUDGET: usize = 1000;
/// Bytes of JSON that a result has to spare for the reasons of discards.
const REASONS_BUDGET: usize = 300;
const POLL: &str = "Call work_status with `wait` until it has ended. Do not send it again.";

pub fn step(execution: &Execution, replayed: bool, budget: usize) -> Value {
    let (receipt, outcome) = (&execution.receipt, execution.outcome());
    let ran = &receipt.ran;
    if let (End::Refused, Some(why)) = (&ran.end, &ran.problem) {
        let mut result = why.to_result();
        (result["execution"], result["outcome"]) = (json!(receipt.execution), json!(outcome));
        return result;
    }
    let changed = if execution.committed() { ran.changes.as_slice() } else { &[] };
    let mut result = json!({
        "ok": !matches!(outcome, Outcome::Failed | Outcome::Unknown),
        "execution": receipt.execution,
        "step": execution.name(),
        "outcome": if outcome == Outcome::Held { Outcome::Running } else { outcome },
        "exit_code": null,
        "changed": paths(changed.iter().map(|change| &change.path), changed.len() as u64),
        "discarded": paths(ran.discarded.iter().map(|discard| &discard.path), ran.discarded_total),
        "replayed": replayed,
    });
    let because = discarded_because(&ran.discarded);
    // The names in a long explanation take their room from the output.
    let excess = text::json(&because).len().saturating_sub(REASONS_BUDGET);
    add_run(&mut result, execution, budget.saturating_sub(excess));
    if let Some(because) = because {
        result["discarded_because"] = json!(because);
    }
    match outcome {
        Outcome::Succeeded if replayed => {
            result["next"] =
                json!("This is the earlier result; nothing ran. To run the step again, send a new `key`.");
        }
        Outcome::Succeeded => {}
        Outcome::Running => result["next"] = json!(POLL),
        Outcome::Held => {
            result["held"] = json!(true);
            result["next"] = json!(format!("It has no effect until the operator approves it. {POLL}"));
        }
        Outcome::Failed | Outcome::Unknown => {
            let Explanation { message, next } = explain(execution);
            result["code"] = json!(match (&ran.problem, &ran.end) {
                _ if outcome == Outcome::Unknown => Code::ReconciliationRequired,
                (Some(problem), _) => problem.code,
                (None, End::Limit(_) | End::TimedOut) => Code::LimitReached,
                (None, _) => Code::StepFailed,
            });
            (result["message"], result["ran"]) = (json!(text::clip(&message, 800)), json!(true));
            result["next"] = json!(text::clip(&next, 600));
        }
    }
    annotate(&mut result, execution);
    result
}

/// The one reason that all these paths share, or else each reason after its own paths.
fn discarded_because(discarded: &[Discarded]) -> Option<String> {
    let first = discarded.first()?;
    if discarded.iter().all(|other| other.reason == first.reason) {
        return Some(first.reason.clone());
    }
    let mut most = discarded.len();
    loop {
        let words = Discarded::in_words(discarded, most);
        if most == 1 || text::json(&words).len() <= 2 * LIST_BUDGET {
            return Some(text::clip(&words, 2 * LIST_BUDGET));
        }
        most /= 2;
    }
}

/// The result of one or more checks. `passed` follows the required ones, where there are any.
pub fn checks(executions: &[(Execution, bool)], budget: usize) -> Value {
    let passed = |execution: &Execution| execution.outcome() == Outcome::Succeeded;
    let any_required = executions.iter().any(|(_, required)| *required);
    let all_passed = executions.iter().all(|(it, required)| passed(it) || (any_required && !required));
    // Failures get the room, as they are what the agent has to read.
    let weight = |execution: &Execution| if passed(execution) { 1 } else { 4 };
    let shares: usize = executions.iter().map(|(execution, _)| weight(execution)).sum();
    let room = budget.saturating_sub(300 * executions.len().saturating_sub(1));
    let evidence = executions.iter().map(|(execution, required)| {
        let (receipt, ran) = (&execution.receipt, &execution.receipt.ran);
        let mut entry = json!({
            "check": execution.name(), "passed": passed(execution), "required": required,
            "execution": receipt.execution, "cache_warm": ran.cache_warm, "inputs": ran.inputs.map(|it| it.1),
        });
        add_run(&mut entry, execution, room * weight(execution) / shares);
        annotate(&mut entry, execution);
        if !passed(execution) && !matches!(ran.end, End::Exited(_)) {
            entry["message"] = json!(text::clip(&explain(execution).message, 400));
        }
        entry
    });
    let is_spoiled = |(execution, required): &(Execution, bool)| {
        let inputs_changed = execution.receipt.ran.inputs.is_some_and(|(before, after)| before != after);
        inputs_changed && (*required || !any_required)
    };
    let next = if !all_passed {
        "Put right what failed, and verify again."
    } else if executions.iter().any(is_spoiled) {
        "The files changed while a check ran, so its pass proves nothing. Verify again."
    } else {
        "Call work_finish, or go on working."
    };
    json!({ "ok": true, "passed": all_passed, "evidence": evidence.collect::<Vec<_>>(), "next": next })
}

fn add_run(result: &mut Value, execution: &Execution, budget: usize) {
    let (receipt, ran) = (&execution.receipt, &execution.receipt.ran);
    match ran.end {
        End::Exited(code) => result["exit_code"] = json!(code),
        End::Replied(status) => result["status"] = json!(status),
        _ => {}
    }
    let corrected = execution.corrected_output();
    if let Some(output) = &corrected {
        result["output"] = json!(output);
    } else {
        let output = excerpt(&execution.output, receipt.output_bytes, budget.min(MAX_INLINE_OUTPUT));
        if execution.cut || output != execution.output {
            (result["artifact"], result["output_bytes"]) =
                (json!(receipt.execution), json!(receipt.output_bytes));
        }
        result["output"] = json!(output);
    }
    let denied = ran.network.iter().filter(|it| it.denied.is_some()).take(5);
    let denied: Vec<_> =
        denied.map(|it| json!({ "to": it.to, "why": it.denied, "allow_with": it.allow_with })).collect();
    if !denied.is_empty() {
        result["denied"] = json!(denied);
    }
    if !ran.warnings.is_empty() {
        result["warnings"] = json!(ran.warnings);
    }
    // These come from inside the sandbox, and never stand in for a field of the broker's.
    const RESERVED: [&str; 7] = ["code", "message", "next", "ran", "held", "artifact", "status"];
    if corrected.is_none() && matches!(receipt.target, Some(Target::Step(_))) {
        for (name, value) in ran.fields.iter().filter(|(name, _)| !RESERVED.contains(&name.as_str())) {
            result.as_object_mut().map(|fields| fields.entry(name).or_insert_with(|| value.clone()));
        }
    }
}

fn paths<'a>(paths: impl Iterator<Item = &'a String>, total: u64) -> Vec<String> {
    let mut used = 0;
    let fits = |path: &&String| {
        used += text::json(path).len() + 1;
        used <= LIST_BUDGET
    };
    let mut listed: Vec<String> = paths.take_while(fits).cloned().collect();
    let more = total.saturating_sub(listed.len() as u64);
    listed.extend((more > 0).then(|| format!("… and {more} more")));
    listed
}

pub fn running(job: &JobRecord) -> Value {
    json!({
        "ok": true, "execution": job.running, "outcome": Outcome::Running, "exit_code": null, "output": "",
        "changed": [], "discarded": [], "replayed": false, "next": POLL,
    })
}

/// For a run whose end the journal has not taken yet.
pub fn unrecorded(why: &Refusal) -> Value {
    let mut result = why.to_result();
    (result["ran"], result["outcome"]) = (json!(true), json!(Outcome::Running));
    result["message"] = json!(format!("It ran, but its result is not recorded yet. {}", why.message));
    result["next"] = json!(format!("The broker goes on trying. {POLL}"));
    result
}

pub fn attempt(job: &JobRecord, attempt: &Attempt) -> Value {
    let next = match attempt.state {
        AttemptState::Running => {
            "Work with work_step, prove it with work_verify, then call work_finish.".to_owned()
        }
        AttemptState::ReconciliationRequired => match check_outcomes_known(job) {
            Err(why) if job.running.is_none() => why.next,
            _ => "Call work_reconcile, then go on.".to_owned(),
        },
        AttemptState::NeedsReview | AttemptState::Blocked => {
            "Stop here: the operator decides, in `writ inbox`.".to_owned()
        }
        AttemptState::Completed => "The job is done.".to_owned(),
        AttemptState::Released | AttemptState::Failed => attempt
            .cause
            .as_ref()
            .map_or("work_start begins a new attempt.".to_owned(), |why| why.next.clone()),
    };
    let note = attempt.note.as_deref().map(|note| text::clip(note, 2000));
    let mut result =
        json!({ "ok": true, "job": job.id, "attempt": attempt.id, "state": attempt.state, "note": note });
    if let Some(cause) = &attempt.cause {
        result["cause"] = json!(cause.code);
    }
    (result["unknown"], result["next"]) = (json!(job.unknown), json!(next));
    result
}

/// Adds `retry_after`, and warns of an open request that a program's success would otherwise hide.
fn annotate(result: &mut Value, execution: &Execution) {
    let ran = &execution.receipt.ran;
    if let Some(wait) = &ran.retry_after {
        result["retry_after"] = json!(wait);
    }
    let is_open = execution.receipt.outside && ran.effect == Some(Effect::Open);
    if is_open && execution.receipt.outcome == Outcome::Succeeded {
        result["next"] = json!(format!("{UNANSWERED} It may have taken effect, so do not send it again."));
    }
}
