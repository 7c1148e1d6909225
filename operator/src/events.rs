//! The journal's events in words. Whatever shows them must escape them for its medium.

use crate::words;
use serde_json::Value;
use writ_protocol::audit::Audit;
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::Grant;
use writ_protocol::job::Target;
use writ_protocol::passkey::Confirmation;
use writ_protocol::receipt::{Discarded, End, Event, InDraft, Receipt};
use writ_protocol::report::name_of;
use writ_protocol::text;

/// What an event says besides its kind, its time and whom it is about.
pub fn details(event: &Event) -> String {
    let details = match Audit::decode(event) {
        Ok(Audit::Receipt(ended)) => Some(receipt(&ended)),
        Ok(Audit::ExecutionStarted { execution, target: started, draft, .. }) => {
            Some(format!("{} ({execution})", target(started.as_ref(), draft)))
        }
        Ok(Audit::GrantRegistered { grant: signed, completion, .. }) => grant(&signed, completion.is_some()),
        Ok(Audit::PasskeyDecision { confirmation }) => decision(&confirmation),
        _ => None,
    };
    details.unwrap_or_else(|| fields(&event.data))
}

fn target(target: Option<&Target>, draft: Option<InDraft>) -> String {
    match target {
        Some(Target::Step(name)) => name.clone(),
        Some(Target::Check(name)) => format!("check {name}"),
        Some(Target::Readback(name)) => format!("readback of {name}"),
        None => draft.map_or("undo".to_owned(), name_of),
    }
}

/// What was run, with its parameters cut short.
pub fn call(receipt: &Receipt) -> String {
    let what = target(receipt.target.as_ref(), receipt.draft);
    let mut params = receipt.params.clone();
    if receipt.is_command() {
        params.retain(|_, value| value != "" && value != ".");
    }
    let params = text::clip(&fields(&serde_json::json!(params)), 160);
    format!("{what} {params}").trim_end().to_owned()
}

/// What came of a run, besides its outcome.
pub fn effects(receipt: &Receipt) -> Vec<String> {
    let mut parts = Vec::new();
    parts.extend((receipt.ran.end != End::Exited(0)).then(|| format!("ended with {}", receipt.ran.end)));
    parts.extend(receipt.ran.problem.iter().map(|problem| name_of(problem.code)));
    let changed = receipt.ran.changes_total();
    if receipt.committed && changed > 0 {
        let place = if receipt.is_private() { " in the draft" } else { "" };
        parts.push(format!("{} changed{place}", words::count(changed, "file")));
    }
    parts.extend((receipt.proven == Some(false)).then(|| "not proven".to_owned()));
    parts.extend(
        (!receipt.ran.conflicts.is_empty())
            .then(|| format!("conflicts in {}", receipt.ran.conflicts.join(" "))),
    );
    parts.extend(receipt.outside.then(|| "reached outside".to_owned()));
    if receipt.ran.discarded_total > 0 {
        let count = words::count(receipt.ran.discarded_total, "file");
        parts.push(format!("{count} discarded [{}]", Discarded::in_words(&receipt.ran.discarded, 3)));
    }
    if let Some(status) = receipt.ran.discarding_exit() {
        parts.push(format!("{status} is not in `ok_exit`"));
    }
    parts
}

fn receipt(receipt: &Receipt) -> String {
    let parts = [vec![name_of(receipt.outcome)], effects(receipt)].concat();
    format!("{}: {} ({})", call(receipt), parts.join(", "), receipt.execution)
}

fn decision(signed: &Envelope) -> Option<String> {
    let confirmation: Confirmation = signed.peek().ok()?;
    let (decision, passkey) = (confirmation.read_statement().ok()?.decision, confirmation.passkey);
    Some(format!("{}, with passkey {} ({})", decision.words(), words::word(&passkey.name), passkey.id))
}

fn grant(signed: &Envelope, has_completion: bool) -> Option<String> {
    let grant: Grant = signed.peek().ok()?;
    let completion = if has_completion { ", with completion" } else { "" };
    Some(format!("{} until {}{completion}", grant.id, words::time(grant.expires_at)))
}

/// The plain fields of an object, cut short. `--json` has the rest.
fn fields(data: &Value) -> String {
    let field = |(name, value): (&String, &Value)| match value {
        Value::Null | Value::Object(_) => None,
        Value::String(word) if !word.is_empty() && !word.contains([' ', '"']) => {
            Some(format!("{name}={}", text::clip(word, 120)))
        }
        Value::String(words) => Some(format!("{name}={}", Value::from(text::clip(words, 120)))),
        other => Some(format!("{name}={}", text::clip(&other.to_string(), 120))),
    };
    data.as_object().into_iter().flatten().filter_map(field).collect::<Vec<_>>().join(" ")
}
