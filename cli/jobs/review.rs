//! Laying a job's review out for a terminal.

use super::page::{Page, Tone};
use crate::context::Context;
use crate::progress::while_waiting;
use anyhow::Result;
use writ_ipc::clock;
use writ_operator::review::{self, Circumstances, Entries, Entry, Review};
use writ_protocol::grant::Grant;
use writ_protocol::job::Job;
use writ_protocol::operator::Request;

pub fn page(job: &Job, has_cgroups: bool) -> Page {
    laid_out(Review::of(job, has_cgroups, clock::now()), "Risks", review::NO_RISKS)
}

/// Which job this is, and its risks.
pub fn risks(job: &Job, has_cgroups: bool) -> Page {
    laid_out(
        Review { sections: Vec::new(), ..Review::of(job, has_cgroups, clock::now()) },
        "Risks",
        review::NO_RISKS,
    )
}

/// Only what `job` has beyond the `signed` one, with the notes that are new.
pub fn difference(context: &Context, signed: &Grant, job: &Job) -> Result<Page> {
    let review = Review::of_amended(job, signed, context.steps_have_cgroups(), clock::now());
    let mut page = laid_out(review, "New risks", "None.");
    let circumstances = circumstances(context, job)?;
    let notes =
        while_waiting("Looking over the workspace", || review::new_notes(job, &signed.job, &circumstances));
    add_notes(notes, &mut page);
    Ok(page)
}

fn laid_out(review: Review, risks: &str, no_risks: &str) -> Page {
    let mut page = Page::default();
    page.heading(review.summary.heading);
    lay_out(review.summary.entries, &mut page);
    page.heading(risks);
    if review.risks.is_empty() {
        page.marked("  ", "  ", Tone::Plain, no_risks);
    }
    for risk in review.risks {
        page.marked("  ! ", "    ", Tone::Risk, risk.words);
    }
    for section in review.sections {
        page.heading(section.heading);
        lay_out(section.entries, &mut page);
    }
    page
}

pub fn lay_out(entries: Entries, page: &mut Page) {
    for entry in entries.0 {
        match entry {
            Entry::Row { label, text } => page.row(&label, text),
            Entry::Quote(prose) => page.quoted(&prose),
        }
    }
}

/// The review, and under it what this machine adds to it.
pub fn with_notes(context: &Context, job: &Job) -> Result<Page> {
    let mut page = page(job, context.steps_have_cgroups());
    let circumstances = circumstances(context, job)?;
    let notes = while_waiting("Looking over the workspace", || review::notes(job, &circumstances));
    add_notes(notes, &mut page);
    Ok(page)
}

fn add_notes(notes: Vec<String>, page: &mut Page) {
    if !notes.is_empty() {
        page.heading("Notes");
    }
    for note in notes {
        page.marked("  * ", "    ", Tone::Plain, note);
    }
}

pub fn doubts(context: &Context, job: &Job) -> Result<Vec<String>> {
    let circumstances = circumstances(context, job)?;
    Ok(while_waiting("Checking the patterns", || review::doubts(job, &circumstances)))
}

fn circumstances(context: &Context, job: &Job) -> Result<Circumstances> {
    let grants = context.broker(&Request::Grants)?;
    let has_secrets = !review::secrets_named(job).is_empty();
    let secrets = if has_secrets { context.broker(&Request::Secrets)? } else { Vec::new() };
    Ok(Circumstances { now: clock::now(), instance: context.layout.instance()?, grants, secrets })
}
