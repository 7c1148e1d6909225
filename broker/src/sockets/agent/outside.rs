//! What an agent is told of a run that reached outside. None of it may lead it to repeat an effect that is open.

use crate::journal::records::Execution;
use serde_json::{Value, json};
use writ_protocol::receipt::{Effect, End, Outcome, Ran};

const UNANSWERED: &str = "A request that it sent got no answer that says what became of it.";

/// Sentences to add to the message of a run that did not succeed, each after a space.
pub fn remarks(ran: &Ran) -> String {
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
pub fn next_after_decline(ran: &Ran) -> String {
    let wait = if ran.retry_after.is_some() { "Wait as `retry_after` says" } else { "Wait a while" };
    format!("{wait}. Then send the same call, unchanged: it runs again.")
}

/// What to do after a failure that reached outside. `next` is the advice for any failure that ends in this way.
pub fn next_after_effect(ran: &Ran, next: &str) -> String {
    let repeat = match ran.end {
        // A 409 is left out: a server that is still working on the same request answers with it.
        End::Replied(307 | 308 | 400..=408 | 410..=459 | 501 | 505 | 511) => "; a new `key` runs it again.",
        _ => ". It may have taken effect. Only if you know that it did not, a new `key` runs it again.",
    };
    format!("{next} It reached outside, so the same call is replayed{repeat}")
}

/// Adds `retry_after`, and warns of an open request that a program's success would otherwise hide.
pub fn annotate(result: &mut Value, execution: &Execution) {
    let ran = &execution.receipt.ran;
    if let Some(wait) = &ran.retry_after {
        result["retry_after"] = json!(wait);
    }
    let is_open = execution.receipt.outside && ran.effect == Some(Effect::Open);
    if is_open && execution.receipt.outcome == Outcome::Succeeded {
        result["next"] = json!(format!("{UNANSWERED} It may have taken effect, so do not send it again."));
    }
}
