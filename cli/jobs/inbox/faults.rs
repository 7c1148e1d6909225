//! Sending a proposal's faults back to its agent.
//!
//! Some faults show only when an operator's command resolves the job. They tell of files that the agent
//! may not see, so they go back only when the operator says so.

use super::item;
use crate::context::Context;
use crate::jobs::page::{Page, Tone};
use crate::jobs::review;
use crate::jobs::terminal::Terminal;
use anyhow::Result;
use std::io::{self, Write};
use std::process::ExitCode;
use writ_protocol::report::{Decided, InboxItem};
use writ_protocol::{Code, Refusal};

pub const KEY: char = 's';

/// Why the job cannot be granted as it was proposed, whatever an operator's flags would make of it.
pub fn of(context: &Context, item: &InboxItem) -> Option<String> {
    let refusal = item::resolve_as_proposed(context, item).err()?.downcast::<Refusal>().ok()?;
    (refusal.code == Code::InvalidJob).then_some(refusal.message)
}

/// For a job that can be granted: what the review says will not work as it is written.
pub fn doubts(context: &Context, item: &InboxItem) -> Option<String> {
    let job = item::resolve_as_proposed(context, item).ok()??;
    let doubts = review::doubts(context, &job).ok()?;
    if doubts.is_empty() {
        return None;
    }
    Some(format!("Proposal {} may not do what is meant:\n  {}", item.id, doubts.join("\n  ")))
}

pub fn send_back(context: &Context, item: &InboxItem, faults: &str) -> Result<Decided, Refusal> {
    super::reject(context, item, &format!("{faults}\nCorrect the job, and propose it again."))
}

/// Reports why an item could not be opened. If the proposal is at fault, offers to send that back:
/// on `terminal` with one key, and otherwise by naming the command.
pub fn report(
    context: &Context,
    item: &InboxItem,
    error: anyhow::Error,
    terminal: Option<Terminal>,
) -> Result<ExitCode> {
    let Some(faults) = of(context, item) else { return Err(error) };
    // These are shown instead of `error`, so that exactly what the operator has read is sent.
    let refusal = Refusal::new(Code::InvalidJob, &faults, "Nothing was signed and nothing ran.");
    let failure = context.report(&refusal.into());
    match terminal {
        Some(mut terminal) => offer(context, item, &faults, &mut terminal)?,
        None => writeln!(io::stderr(), "`writ reject {} --faults` sends this back to the agent.", item.id)?,
    }
    Ok(failure)
}

/// Shows the doubts apart from the rest of the review, so that the operator sees what would be sent.
pub fn offer_doubts(
    context: &Context,
    item: &InboxItem,
    doubts: &str,
    terminal: &mut Terminal,
) -> Result<()> {
    let mut page = Page::default();
    for line in doubts.lines() {
        page.say(Tone::Plain, line);
    }
    terminal.show(&page, "")?;
    offer(context, item, doubts, terminal)
}

fn offer(context: &Context, item: &InboxItem, faults: &str, terminal: &mut Terminal) -> Result<()> {
    let question =
        format!("Press {KEY} to send this back to the agent, or any other key to leave it waiting.");
    if terminal.presses(KEY, &question)? {
        super::report(context, &send_back(context, item, faults)?)?;
    }
    Ok(())
}
