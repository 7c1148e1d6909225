//! One inbox item, in a line and in full.

use crate::context::Context;
use crate::jobs::allow;
use crate::jobs::page::{Page, Tone};
use crate::jobs::{grants, review};
use crate::operate::diff;
use crate::progress::while_waiting;
use anyhow::{Result, bail};
use writ_operator::inbox::{ADVISORY, payload, whole_text};
use writ_operator::narrow::Narrowing;
use writ_operator::review::request;
use writ_operator::words;
use writ_protocol::Digest;
use writ_protocol::job::{Job, Target};
use writ_protocol::params::{self, Values};
use writ_protocol::report::{InboxItem, Proposal, Waiting, name_of};

/// How much of an agent's prose may stand above a review: lines, and bytes in each.
const EXCERPT: (usize, usize) = (8, 240);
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
        && proposal.job.is_some()
    {
        let job = proposed_job(context, &item, narrowing)?;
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
        Waiting::Unsigned { job, by } => {
            page.heading(format!("Unsigned {id}: a command of {} has sent this job", words::user(*by)));
            let job = submitted_job(context, &item, job, *by)?;
            page.append(review::with_notes(context, &job)?);
            return Ok(Opened { item, page, job: Some(job) });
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
        Waiting::SignIn { secret, cause } => {
            page.heading(format!("Sign-in {id}: the secret {secret} is no longer renewed"));
            page.row("cause", cause);
            page.heading(format!(
                "Sign in again with `writ secret login {secret}`. Rejecting this only takes it off the inbox."
            ));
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
    match &item.waiting {
        Waiting::Proposal { proposal, .. } if proposal.job.is_some() => {
            proposed_job(context, item, &Narrowing::default()).map(Some)
        }
        _ => Ok(None),
    }
}

fn proposed_job(context: &Context, item: &InboxItem, narrowing: &Narrowing) -> Result<Job> {
    let resolver = context.resolver()?;
    while_waiting("Checking the job's files", || resolver.proposal(item, &resolver.author(item), narrowing))
}

fn submitted_job(context: &Context, item: &InboxItem, job: &Job, by: u32) -> Result<Job> {
    let amended = job.amends.as_ref().map(|amends| grants::fetch(context, &amends.grant)).transpose()?;
    let signed = amended.as_ref().map_or(&[][..], |(_, grant)| grant.job.pins());
    let resolver = context.resolver()?;
    while_waiting("Checking the job's files", || resolver.submission(job, by, &resolver.author(item), signed))
}

/// What the agent says for its proposal. It binds nothing, so above a review it is cut short.
fn pitch(item: &InboxItem, proposal: &Proposal, revises: Option<&Proposal>, in_full: bool, page: &mut Page) {
    let (id, kind, since) = (&item.id, name_of(proposal.kind), words::time(item.since));
    page.heading(format!("Proposal {id} ({kind}) from agent {}, {since}", item.agent));
    let mut words = Page::default();
    words.quoted(&proposal.title);
    words.quoted(&proposal.reason);
    words.quoted(&payload(proposal));
    let mut parts = vec![words];
    if let Some(old) = revises {
        let mut changed = Page::default();
        changed.say(Tone::Strong, "Changed since its last proposal");
        changed.changes(&whole_text(old), &whole_text(proposal));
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

fn unknown(item: &InboxItem, step: &str, values: &Values, cause: &str, page: &mut Page) {
    let (id, job) = (&item.id, item.job.as_deref().unwrap_or_default());
    page.heading(format!("Unknown {id}: step {step} of {job} may or may not have taken effect"));
    page.row("when", words::time(item.since));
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
