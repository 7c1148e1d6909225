//! The items of the inbox, in order and in a few words.

use std::collections::BTreeMap;
use writ_protocol::report::{InboxItem, Proposal, Waiting, name_of};

pub const ADVISORY: &str =
    "ADVISORY: it has no job. writ will run nothing for it, and enforces nothing that it says.";

/// Work that is stuck comes first, so that no flood of requests can bury it.
pub fn in_order(mut items: Vec<InboxItem>) -> Vec<InboxItem> {
    let mut asked = BTreeMap::new();
    let mut turn =
        |item: &InboxItem| *asked.entry(item.agent.clone()).and_modify(|count| *count += 1).or_insert(1);
    // Agents take turns, so that one cannot bury another's either.
    let turns: BTreeMap<_, usize> =
        items.iter().filter(|item| is_request(item)).map(|item| (item.id.clone(), turn(item))).collect();
    items.sort_by_key(|item| turns.get(&item.id).copied());
    items
}

/// Whether an agent can make such an item at will.
pub fn is_request(item: &InboxItem) -> bool {
    matches!(
        item.waiting,
        Waiting::Proposal { .. }
            | Waiting::Request { .. }
            | Waiting::Unsigned { .. }
            | Waiting::Question { .. }
    )
}

/// Its kind, and what it is about.
pub fn summary(item: &InboxItem) -> (&'static str, String) {
    let job = item.job.as_deref().unwrap_or_default();
    let noted =
        |note: &Option<String>| note.as_ref().map_or_else(|| job.to_owned(), |note| format!("{job}: {note}"));
    match &item.waiting {
        Waiting::Proposal { proposal, .. } if proposal.job.is_none() => ("advisory", proposal.title.clone()),
        Waiting::Proposal { proposal, revises: Some(_) } => ("revised", proposal.title.clone()),
        Waiting::Proposal { proposal, .. } => ("proposal", proposal.title.clone()),
        Waiting::Request { reason, .. } => ("request", format!("{job}: {reason}")),
        Waiting::Unsigned { job, .. } => ("unsigned", format!("{}: {}", job.id, job.title)),
        Waiting::Review { note, .. } => ("review", noted(note)),
        Waiting::Blocked { note } => ("blocked", noted(note)),
        Waiting::Held { step, .. } => ("held", format!("{job}: step {step}")),
        Waiting::Unknown { step, .. } => ("unknown", format!("{job}: step {step}")),
        Waiting::Question { question } => ("question", question.clone()),
        Waiting::PinChanged { cause } => ("pin", format!("{job}: {cause}")),
        Waiting::SignIn { secret, .. } => ("sign-in", format!("{secret}: run `writ secret login {secret}`")),
    }
}

/// What a yes means.
pub fn question(item: &InboxItem) -> &'static str {
    match item.waiting {
        Waiting::Proposal { .. } => "Record your approval of this advisory proposal?",
        Waiting::Request { .. } => "Add this to the grant?",
        Waiting::Unsigned { .. } => "Grant this job?",
        Waiting::Review { draft: true, .. } => "Land these changes in the workspace?",
        Waiting::Review { .. } => "Accept this work as complete?",
        Waiting::Blocked { .. } => "Send it back to the agent to go on?",
        Waiting::Held { staged: true, .. } => "Commit exactly these changes?",
        Waiting::Held { staged: false, .. } => "Let exactly this run?",
        Waiting::Unknown { .. } => "Have you seen for yourself that it took effect?",
        Waiting::Question { .. } => "Answer it?",
        Waiting::PinChanged { .. } => "Have you put the pinned files back as they were?",
        Waiting::SignIn { .. } => "Have you signed in again?",
    }
}

pub fn payload(proposal: &Proposal) -> String {
    proposal.payload.as_ref().map(|payload| format!("{payload:#}")).unwrap_or_default()
}

/// All of a proposal, to be compared with the one that it revises.
pub fn whole_text(proposal: &Proposal) -> String {
    let Proposal { kind, title, reason, job, .. } = proposal;
    let job = job.as_deref().unwrap_or_default().trim_end();
    format!("{job}\n{}\n{title}\n{reason}\n{}\n", name_of(kind), payload(proposal))
}
