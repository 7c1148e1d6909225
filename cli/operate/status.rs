//! `writ status`: the morning report.

use super::style::{self, Paint};
use crate::context::Context;
use crate::jobs::allow;
use anyhow::Result;
use std::process::ExitCode;
use writ_operator::words::{self, count, relative};
use writ_protocol::operator::Request;
use writ_protocol::receipt::{End, is_in_git};
use writ_protocol::report::{
    AttemptState, CommandSummary, DraftStatus, DroppedUndoData, EarlierAttempt, ExecutionSummary, GrantState,
    JobStatus, Status, name_of,
};
use writ_protocol::{Timestamp, text};

pub struct View {
    now: Timestamp,
    colour: bool,
    /// The most items that one list shows.
    items: usize,
}

impl View {
    pub fn now(in_full: bool) -> Self {
        Self {
            now: writ_ipc::clock::now(),
            colour: style::colour(&std::io::stdout()),
            items: if in_full { usize::MAX } else { 5 },
        }
    }
}

pub fn run(context: &Context, job: Option<String>) -> Result<ExitCode> {
    let view = View::now(job.is_some());
    let status: Status = context.broker(&Request::Status { job })?;
    context.show(&status, || report(&status, &view))
}

pub fn check(context: &Context, job: Option<String>) -> Result<ExitCode> {
    let status: Status = context.broker(&Request::Status { job })?;
    context.show(&status, || match status.attention.as_slice() {
        [] => "Nothing needs a person.".to_owned(),
        all => all.iter().map(|what| text::visible(what) + "\n").collect(),
    })?;
    Ok(if status.attention.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn report(status: &Status, view: &View) -> String {
    let mut notices: Vec<String> =
        status.warnings.iter().map(|warning| format!("Warning: {}", text::visible(warning))).collect();
    notices.extend(status.paused.then(|| "All jobs are paused: writ resume".to_owned()));
    notices.extend(
        (status.waiting > 0)
            .then(|| format!("Waiting for you: {} in `writ inbox`", count(status.waiting, "item"))),
    );
    let mut parts: Vec<String> = Vec::new();
    if !notices.is_empty() {
        parts.push(notices.iter().map(|notice| Paint::Yellow.on(notice, view.colour) + "\n").collect());
    }
    // Those that need a person come first.
    let mut jobs: Vec<&JobStatus> = status.jobs.iter().collect();
    jobs.sort_by_key(|job| !needs_a_person(job));
    parts.extend(jobs.iter().map(|report| job(report, view)));
    parts.push(match jobs.is_empty() {
        true => "No jobs yet. In a project's folder: writ init, then writ authorize writ.toml".to_owned(),
        false => {
            "This covers what went through writ, not what an agent did with its host's own tools.".to_owned()
        }
    });
    parts.join("\n")
}

fn needs_a_person(job: &JobStatus) -> bool {
    use AttemptState::{Blocked, Failed, NeedsReview};
    !job.unknown.is_empty() || matches!(job.state, Some(Blocked | Failed | NeedsReview))
}

pub fn job(job: &JobStatus, view: &View) -> String {
    let mut words =
        format!("{}: {}\n", Paint::Bold.on(&text::visible(&job.job), view.colour), headline(job, view));
    for (label, lines) in rows(job, view) {
        for (index, line) in lines.iter().enumerate() {
            let line = text::visible(&text::clip(
                line,
                if label == "allow it" { usize::MAX } else { view.items.saturating_mul(60) },
            ));
            words += &format!("  {:<9} {line}\n", if index == 0 { label } else { "" });
        }
    }
    words
}

fn headline(job: &JobStatus, view: &View) -> String {
    let state = match (job.state, &job.grant) {
        (Some(state), _) => name_of(state),
        (None, Some(_)) => "not started".to_owned(),
        (None, None) => "not granted".to_owned(),
    };
    let paint = match job.state {
        Some(AttemptState::Completed) => Paint::Green,
        Some(AttemptState::Failed) => Paint::Red,
        Some(AttemptState::Running) => Paint::Cyan,
        _ => Paint::Yellow,
    };
    let mut details: Vec<String> = job.since.iter().map(|&since| relative(since, view.now)).collect();
    details.extend(job.state.map(|_| count(job.actions, "step")));
    details.extend(job.paused.then(|| "paused".to_owned()));
    details.iter().fold(paint.on(&state, view.colour), |line, detail| format!("{line}, {detail}"))
}

fn rows(job: &JobStatus, view: &View) -> Vec<(&'static str, Vec<String>)> {
    let execution = |summary: &ExecutionSummary| {
        format!(
            "{} {}, {} ({})",
            summary.step,
            name_of(summary.outcome),
            relative(summary.at, view.now),
            summary.execution
        )
    };
    let place = job.workspace.as_ref().map(|path| format!(", in {path}")).unwrap_or_default();
    let grant = job.grant.iter().map(|grant| match (grant.state, &grant.cause) {
        (GrantState::Live, _) => format!("{} expires {}", grant.id, relative(grant.expires_at, view.now)),
        (GrantState::Expired, _) => format!("{} expired {}", grant.id, relative(grant.expires_at, view.now)),
        (state, None) => format!("{} {}", grant.id, name_of(state)),
        (state, Some(cause)) => format!("{} {}: {cause}", grant.id, name_of(state)),
    });
    let refusals = job
        .refusals
        .iter()
        .rev()
        .map(|refusal| format!("{} {}: {}", refusal.tool, name_of(refusal.code), refusal.message));
    let discarded = job.discarded.iter().map(|discard| format!("{}: {}", discard.path, discard.reason));
    let past = job
        .occurrences
        .iter()
        .rev()
        .map(|occurrence| format!("{} {}", words::time(occurrence.due), occurrence.outcome));
    let coming = job.next_occurrence.map(|due| format!("{} is next", words::time(due)));
    let mut schedule: Vec<String> = coming.into_iter().collect();
    schedule.extend(some(past, job.occurrences.len() as u64, view));
    let proof: Vec<String> = job.proof.iter().map(|(part, state)| format!("{part} {state}")).collect();
    let is_open = job.state.is_some_and(|state| !state.is_final());
    let allow = (is_open && !job.amendment.is_empty()).then(|| allow::command(&job.job, &job.amendment));
    vec![
        ("title", Vec::from_iter((!job.title.is_empty()).then(|| job.title.clone()))),
        ("agent", vec![format!("{}{place}", job.agent)]),
        ("grant", grant.collect()),
        ("note", job.note.iter().cloned().collect()),
        ("running", job.running.iter().map(execution).collect()),
        (
            "failed",
            job.failed
                .iter()
                .flat_map(|failed| [vec![execution(&failed.execution)], quoted(&failed.text)].concat())
                .collect(),
        ),
        ("draft", job.draft.iter().flat_map(|status| draft(status, view)).collect()),
        ("commands", job.draft.iter().flat_map(|status| commands(status, view)).collect()),
        ("changed", changed(job, view)),
        ("discarded", some(discarded, job.discarded_total, view)),
        ("outside", some(job.outside.iter().map(execution), job.outside_total, view)),
        ("unknown", job.unknown.iter().map(execution).collect()),
        ("refused", some(refusals, job.refusals_total, view)),
        ("allow it", Vec::from_iter(allow)),
        ("proof", Vec::from_iter((!proof.is_empty()).then(|| proof.join(", ")))),
        ("earlier", earlier(job, view)),
        ("undo data", job.undo_dropped.iter().map(|dropped| undo_dropped(dropped, view)).collect()),
        ("schedule", schedule),
        ("next", job.next.iter().cloned().collect()),
    ]
}

fn quoted(output: &str) -> Vec<String> {
    output.lines().map(|line| format!("| {}", line.replace('\t', "    "))).collect()
}

fn draft(draft: &DraftStatus, view: &View) -> Vec<String> {
    match (&draft.size, draft.proven) {
        (Some(size), _) if size.files == 0 => vec!["no changes yet".to_owned()],
        (Some(size), _) => {
            let total = format!("{}, {}, not landed", count(size.files, "file"), text::size(size.bytes));
            [vec![total], some(size.paths.iter().cloned(), size.files, view)].concat()
        }
        (None, Some(true)) => vec!["landed".to_owned()],
        (None, Some(false)) => vec!["landed, as a tree that was not proven".to_owned()],
        (None, None) => Vec::new(),
    }
}

/// The latest comes first.
fn commands(draft: &DraftStatus, view: &View) -> Vec<String> {
    let line = |CommandSummary { command, at, end, .. }: &CommandSummary| {
        let end = match end {
            None => "running".to_owned(),
            Some(end @ End::Exited(_)) => end.to_string(),
            Some(end) => format!("ended with {end}"),
        };
        format!("{}, {end}: {command}", relative(*at, view.now))
    };
    draft.commands.iter().rev().take(view.items).map(line).collect()
}

fn changed(job: &JobStatus, view: &View) -> Vec<String> {
    let sources = job.changed.iter().filter(|path| !is_in_git(path)).cloned();
    let mut lines = some(sources, job.changed_total.saturating_sub(job.changed_in_git), view);
    if job.changed_in_git > 0 {
        lines.push(format!("{} of git's own files", job.changed_in_git));
    }
    lines
}

fn undo_dropped(DroppedUndoData { attempts, latest, at, cause }: &DroppedUndoData, view: &View) -> String {
    let (attempts, when) = (count(*attempts, "attempt"), relative(*at, view.now));
    format!("dropped for {attempts}; last for {latest}, {when}, {cause}")
}

/// The overview of all jobs has room for the latest one only.
fn earlier(job: &JobStatus, view: &View) -> Vec<String> {
    let line = |EarlierAttempt { attempt, state, since }: &EarlierAttempt| {
        format!("{} {}, with changes: writ diff {attempt}", name_of(state), relative(*since, view.now))
    };
    let shown = if view.items == usize::MAX { job.earlier.len() } else { 1 };
    job.earlier.iter().take(shown).map(line).collect()
}

/// As many as the view shows, and a line for the rest.
fn some(items: impl Iterator<Item = String>, total: u64, view: &View) -> Vec<String> {
    let mut shown: Vec<String> = items.take(view.items).collect();
    let rest = total.saturating_sub(shown.len() as u64);
    shown.extend((rest > 0).then(|| format!("and {rest} more")));
    shown
}
