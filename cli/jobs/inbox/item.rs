//! One inbox item, in a line and in full.

use crate::context::Context;
use crate::jobs::allow;
use crate::jobs::page::{Page, Tone};
use crate::jobs::{grants, review};
use crate::operate::{diff, style};
use crate::progress::while_waiting;
use anyhow::{Result, bail};
use writ_operator::narrow::Narrowing;
use writ_operator::review::request;
use writ_operator::words;
use writ_protocol::Digest;
use writ_protocol::job::{Job, Target};
use writ_protocol::params::{self, Values};
use writ_protocol::report::{InboxItem, Proposal, Waiting, name_of};

/// How much of an agent's prose may stand above a review: lines, and bytes in each.
const EXCERPT: (usize, usize) = (8, 240);
const ADVISORY: &str =
    "ADVISORY: it has no job. writ will run nothing for it, and enforces nothing that it says.";

const WHOLE_DRAFT: &str =
    "Your own edits are merged first, and the checks run again. Rejecting sends it back to the agent.";
const PART_OF_A_DRAFT: &str = "The checks cannot run on this part alone, so it lands unproven. The rest is left out, and the attempt ends.";

/// An item with all that a decision on it needs.
pub struct Opened {
    pub item: InboxItem,
    pub page: Page,
    /// What approving a proposal or a request would sign.
    pub job: Option<Job>,
}

impl Opened {
    /// Names what was shown. A proposal's text alone would not: a link in it can be moved.
    pub fn digest(&self) -> Digest {
        self.job.as_ref().map_or(self.item.digest, Job::digest)
    }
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
        Waiting::Review { note, .. } => ("review", noted(note)),
        Waiting::Blocked { note } => ("blocked", noted(note)),
        Waiting::Held { step, .. } => ("held", format!("{job}: step {step}")),
        Waiting::Unknown { step, .. } => ("unknown", format!("{job}: step {step}")),
        Waiting::Question { question } => ("question", question.clone()),
        Waiting::PinChanged { cause } => ("pin", format!("{job}: {cause}")),
    }
}

/// What a yes means.
pub fn question(item: &InboxItem) -> &'static str {
    match item.waiting {
        Waiting::Proposal { .. } => "Record your approval of this advisory proposal?",
        Waiting::Request { .. } => "Add this to the grant?",
        Waiting::Review { draft: true, .. } => "Land these changes in the workspace?",
        Waiting::Review { .. } => "Accept this work as complete?",
        Waiting::Blocked { .. } => "Send it back to the agent to go on?",
        Waiting::Held { staged: true, .. } => "Commit exactly these changes?",
        Waiting::Held { staged: false, .. } => "Let exactly this run?",
        Waiting::Unknown { .. } => "Have you seen for yourself that it took effect?",
        Waiting::Question { .. } => "Answer it?",
        Waiting::PinChanged { .. } => "Have you put the pinned files back as they were?",
    }
}

pub fn open(context: &Context, item: InboxItem, narrowing: &Narrowing, in_full: bool) -> Result<Opened> {
    open_part(context, item, narrowing, in_full, &[])
}

/// Of a draft, this shows `only` the chosen paths.
pub fn open_part(
    context: &Context,
    item: InboxItem,
    narrowing: &Narrowing,
    in_full: bool,
    only: &[String],
) -> Result<Opened> {
    let mut page = Page::default();
    let (id, agent) = (&item.id, &item.agent);
    let job = item.job.as_deref().unwrap_or_default();
    if let Waiting::Proposal { proposal, revises } = &item.waiting
        && let Some(file) = &proposal.job
    {
        let job = proposed_job(context, &item, proposal, file, narrowing)?;
        pitch(&item, proposal, revises.as_deref(), in_full, &mut page);
        if !narrowing.is_empty() {
            page.heading("This is the job as you narrowed it:");
        }
        page.append(review::with_notes(context, &job)?);
        return Ok(Opened { item, page, job: Some(job) });
    }
    if !narrowing.is_empty() && !matches!(item.waiting, Waiting::Request { .. }) {
        bail!(
            "only a proposal with a job, or a request, can be narrowed; `--note` tells the agent what you want"
        );
    }
    match &item.waiting {
        Waiting::Proposal { proposal, revises } => {
            page.say(Tone::Risk, ADVISORY);
            pitch(&item, proposal, revises.as_deref(), true, &mut page);
            page.gap();
            page.say(Tone::Risk, ADVISORY);
        }
        Waiting::Request { reason, amendment, grant } => {
            let (amended, review) = allow::open(context, grant, amendment, narrowing)?;
            page.heading(format!("Request {id}: agent {agent} asks for more in {job}"));
            let mut words = Page::default();
            words.quoted(reason);
            if !in_full && words.shorten(EXCERPT.0, EXCERPT.1) {
                words.marked(
                    "  ",
                    "  ",
                    Tone::Plain,
                    format!("(cut short: `writ inbox {id} --all` has all of it)"),
                );
            }
            page.extend(words);
            page.append(review);
            return Ok(Opened { item, page, job: Some(amended) });
        }
        Waiting::Review { note, proof, draft } => {
            page.heading(format!("Review {id}: agent {agent} says that {job} is done"));
            page.quoted(note.as_deref().unwrap_or_default());
            page.heading(if proof.is_empty() { "Proof: none, as the job has no check" } else { "Proof" });
            proof.iter().for_each(|(name, state)| page.row(name, state));
            if *draft {
                changes(context, id, only, "Changes that would land", &mut page)?;
                page.heading(if only.is_empty() { WHOLE_DRAFT } else { PART_OF_A_DRAFT });
            } else {
                changes(context, id, &[], "Changes, already in the workspace", &mut page)?;
                page.heading(format!(
                    "Rejecting sends it back to the agent. `writ undo {job}` takes the changes back."
                ));
            }
        }
        Waiting::Blocked { note } => {
            page.heading(format!("Blocked {id}: agent {agent} needs help with {job}"));
            page.quoted(note.as_deref().unwrap_or_default());
            page.heading(format!("Send it back with a note, or end it with `writ release {job}`."));
        }
        Waiting::Held { step, params, grant, staged } => {
            page.heading(format!("Held {id}: agent {agent} asks for step {step} of {job}"));
            let (_, grant) = grants::fetch(context, grant)?;
            let task = grant.job.task(&Target::Step(step.clone()))?;
            review::lay_out(request(&grant.job, task, params), &mut page);
            if *staged {
                changes(context, id, &[], "Changes, not yet committed", &mut page)?;
            }
        }
        Waiting::Unknown { step, params, cause } => unknown(&item, step, params, cause, &mut page),
        Waiting::Question { question } => {
            let about = if job.is_empty() { String::new() } else { format!(", about {job}") };
            page.heading(format!("Question {id} from agent {agent}{about}"));
            page.quoted(question);
            page.heading("An answer is only words: it grants nothing.");
        }
        Waiting::PinChanged { cause } => {
            page.heading(format!("Pin {id}: agent {agent} can only read in {job}"));
            page.quoted(cause);
            page.heading(format!(
                "`writ grants renew {job}` accepts the files as they are. Or put them back, and approve this."
            ));
        }
    }
    page.row("digest", item.digest.to_string());
    Ok(Opened { item, page, job: None })
}

/// The job of a request, or of a proposal that has one, with no narrowing.
pub fn resolve_as_proposed(context: &Context, item: &InboxItem) -> Result<Option<Job>> {
    if let Waiting::Request { amendment, grant, .. } = &item.waiting {
        return Ok(Some(allow::open(context, grant, amendment, &Narrowing::default())?.0));
    }
    let Waiting::Proposal { proposal, .. } = &item.waiting else { return Ok(None) };
    let Some(file) = &proposal.job else { return Ok(None) };
    proposed_job(context, item, proposal, file, &Narrowing::default()).map(Some)
}

fn proposed_job(
    context: &Context,
    item: &InboxItem,
    proposal: &Proposal,
    file: &str,
    narrowing: &Narrowing,
) -> Result<Job> {
    let resolver = context.resolver()?;
    while_waiting("Checking the job's files", || resolver.proposal(item, proposal, file, narrowing))
}

/// What the agent says for its proposal. It binds nothing, so above a review it is cut short.
fn pitch(item: &InboxItem, proposal: &Proposal, revises: Option<&Proposal>, in_full: bool, page: &mut Page) {
    let (id, kind, since) = (&item.id, name_of(proposal.kind), style::time(item.since));
    page.heading(format!("Proposal {id} ({kind}) from agent {}, {since}", item.agent));
    let mut words = Page::default();
    words.quoted(&proposal.title);
    words.quoted(&proposal.reason);
    words.quoted(&payload(proposal));
    let mut parts = vec![words];
    if let Some(old) = revises {
        let whole = |proposal: &Proposal| {
            let job = proposal.job.as_deref().unwrap_or_default().trim_end();
            format!(
                "{job}\n{}\n{}\n{}\n{}\n",
                name_of(proposal.kind),
                proposal.title,
                proposal.reason,
                payload(proposal)
            )
        };
        let mut changed = Page::default();
        changed.say(Tone::Strong, "Changed since its last proposal");
        changed.changes(&whole(old), &whole(proposal));
        if old == proposal {
            changed.row("nothing", "it is the same again");
        }
        parts.push(changed);
    }
    for (at, mut part) in parts.into_iter().enumerate() {
        if !in_full && part.shorten(EXCERPT.0 * (at + 1), EXCERPT.1) {
            part.marked(
                "  ",
                "  ",
                Tone::Plain,
                format!("(cut short: `writ inbox {id} --all` has all of it)"),
            );
        }
        if at > 0 {
            page.gap();
        }
        page.extend(part);
    }
}

fn payload(proposal: &Proposal) -> String {
    proposal.payload.as_ref().map(|payload| format!("{payload:#}")).unwrap_or_default()
}

fn unknown(item: &InboxItem, step: &str, values: &Values, cause: &str, page: &mut Page) {
    let (id, job) = (&item.id, item.job.as_deref().unwrap_or_default());
    page.heading(format!("Unknown {id}: step {step} of {job} may or may not have taken effect"));
    page.row("when", style::time(item.since));
    page.row("cause", cause);
    for (name, value) in values {
        page.row(&format!("{{{name}}}"), words::word(&params::word(value)));
    }
    page.heading(
        "Look where it would have acted. Approve if it did; reject if it did not, and it may run again.",
    );
}

fn changes(context: &Context, id: &str, only: &[String], heading: &str, page: &mut Page) -> Result<()> {
    let (diff, files) = diff::for_an_item(context, id, only)?;
    if files == 0 && !only.is_empty() {
        bail!("the draft changes nothing there; `writ diff {id} --stat` lists its paths");
    }
    page.heading(format!("{heading}: {}", words::count(files, "file")));
    for line in diff.lines() {
        let tone = match line.as_bytes().first() {
            Some(b'+') => Tone::Added,
            Some(b'-') => Tone::Removed,
            Some(b' ' | b'@') => Tone::Plain,
            _ => Tone::Strong,
        };
        page.marked("  ", "   > ", tone, line.replace('\t', "→   "));
    }
    page.gap();
    Ok(())
}
