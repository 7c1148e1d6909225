//! Why an execution did not succeed, and what to do about it. No advice may lead an agent to repeat an effect
//! that is still open.

use crate::Result;
use crate::decisions::attempts::WHILE_UNKNOWN;
use crate::records::{CommitState, Execution};
use writ_protocol::receipt::{Effect, End, Outcome, Ran};
use writ_protocol::{Code, Refusal};

pub const UNANSWERED: &str = "A request that it sent got no answer that says what became of it.";

pub struct Explanation {
    pub message: String,
    pub next: String,
}

/// What happened to an execution that did not succeed, and what to do.
pub fn explain(execution: &Execution) -> Explanation {
    let ran = &execution.receipt.ran;
    let ended = format!("It ended with {}.", ran.end);
    let (message, next) = match (&ran.problem, &ran.end) {
        (Some(problem), _) => (problem.message.clone(), problem.next.clone()),
        (None, End::Limit(name)) => (
            format!("It reached its limit on {name}."),
            format!("Do less, or ask the operator to raise `limits.{name}`."),
        ),
        (None, End::TimedOut) => (ended, "Do less, or ask the operator to raise its `timeout`.".to_owned()),
        (None, End::Exited(_) | End::Replied(_)) => match ran.discarding_exit() {
            Some(status) => (
                format!("{ended} So its changes were discarded."),
                format!(
                    "Read the output, and put the cause right. If the program exits with {status} after work that \
                     should be kept, ask the operator to add {status} to the step's `ok_exit`."
                ),
            ),
            None => (ended, "Read the output, and put the cause right.".to_owned()),
        },
        (None, End::Answered) => {
            ("The tool reported an error.".to_owned(), "Read the output, and put the cause right.".to_owned())
        }
        (None, _) => (ended, "You may run it again.".to_owned()),
    };
    let message = message + &remarks(ran);
    let (message, next) = match execution.commit {
        CommitState::None if execution.outcome() == Outcome::Unknown => (
            format!("{message} It may or may not have taken effect outside."),
            format!("Do not retry it. Call work_reconcile. {WHILE_UNKNOWN}"),
        ),
        CommitState::GivenUp => (
            "It was interrupted, and the operator gave it up with its changes half applied.".into(),
            "Look at the files before you run it again.".into(),
        ),
        CommitState::RolledBack | CommitState::EffectResolved { took_effect: false } => (
            "It was interrupted, and is known not to have taken effect.".into(),
            "You may run it again.".into(),
        ),
        _ if execution.receipt.is_command() => (message, next),
        _ if ran.was_declined() => (message, next_after_decline(ran)),
        _ if execution.went_outside() => (message, next_after_effect(ran, &next)),
        CommitState::Applying | CommitState::Finished => (message, next),
        _ if ran.end.is_conclusive() => (message, next),
        _ => (format!("{message} No file was changed."), next),
    };
    Explanation { message, next }
}

pub fn check_succeeded(execution: &Execution) -> Result<()> {
    if execution.outcome() == Outcome::Succeeded {
        return Ok(());
    }
    let message = format!("`{}` did not succeed. {}", execution.name(), explain(execution).message);
    Err(Refusal::new(Code::NotRunning, message, "See `writ log`."))
}

/// Sentences to add to the message of a run that did not succeed, each after a space.
fn remarks(ran: &Ran) -> String {
    let mut remarks = String::new();
    match (ran.effect, &ran.end) {
        (Some(Effect::Declined), _) => remarks += " The server did not act on the request.",
        (Some(Effect::Open), End::Exited(_)) => remarks += &format!(" {UNANSWERED}"),
        _ => {}
    }
    if let Some(wait) = &ran.retry_after {
        let unit = if wait.parse::<u32>().is_ok() { " seconds" } else { "" };
        remarks += &format!(" The server's Retry-After is {wait}{unit}.");
    }
    remarks
}

/// What to do after the server declined.
fn next_after_decline(ran: &Ran) -> String {
    let wait = if ran.retry_after.is_some() { "Wait as `retry_after` says" } else { "Wait a while" };
    format!("{wait}. Then send the same call, unchanged: it runs again.")
}

/// What to do after a failure that reached outside. `next` is the advice for any failure that ends in this way.
fn next_after_effect(ran: &Ran, next: &str) -> String {
    let repeat = match ran.end {
        // A 409 is left out: a server that is still working on the same request answers with it.
        End::Replied(307 | 308 | 400..=408 | 410..=459 | 501 | 505 | 511) => "; a new `key` runs it again.",
        _ => ". It may have taken effect. Only if you know that it did not, a new `key` runs it again.",
    };
    format!("{next} It reached outside, so the same call is replayed{repeat}")
}
