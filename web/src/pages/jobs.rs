//! Jobs, with their state, proof, steps and output.

use super::review::Rows;
use super::{label, section, when};
use crate::failure::{Failure, Result};
use crate::html::{self, JOBS, Page};
use crate::visitor::{Broker, Visitor};
use askama::Template;
use axum::extract::Path;
use writ_operator::review::Section;
use writ_operator::{events, words};
use writ_protocol::ids::JobKey;
use writ_protocol::operator::Request;
use writ_protocol::page;
use writ_protocol::receipt::Outcome;
use writ_protocol::report::{GrantState, InboxItem, JobStatus, Printed, Status, StepReport};

#[derive(Template)]
#[template(path = "jobs.html")]
struct Jobs {
    status: Status,
}

#[derive(Template)]
#[template(path = "job.html")]
struct Job {
    job: JobStatus,
    key: JobKey,
    waiting: Vec<InboxItem>,
    sections: Vec<Section>,
    steps: Vec<StepReport>,
}

#[derive(Template)]
#[template(path = "output.html")]
struct Output {
    printed: Printed,
}

pub async fn list(visitor: Visitor) -> Result<Page> {
    let jobs = |broker: &mut Broker| {
        let mut status: Status = broker.call(&Request::Status { job: None })?;
        status.jobs.sort_by_key(|job| std::cmp::Reverse(job.since));
        Ok(Jobs { status })
    };
    visitor.review(move |broker| broker.page(JOBS, "Jobs", jobs)).await
}

pub async fn show(visitor: Visitor, Path((agent, id)): Path<(String, String)>) -> Result<Page> {
    let key = JobKey::of(&agent, &id);
    visitor.review(move |broker| broker.page(JOBS, &id, |broker| job(broker, key))).await
}

pub async fn output(visitor: Visitor, Path(id): Path<String>) -> Result<Page> {
    visitor.read(|broker| html::fragment(&Output { printed: broker.call(&Request::Output { id })? })).await
}

fn job(broker: &mut Broker, key: JobKey) -> Result<Job> {
    let mut status: Status = broker.call(&Request::Status { job: Some(key.to_string()) })?;
    let job = status.jobs.pop().ok_or_else(|| Failure::not_found("There is no such job."))?;
    let mut waiting = broker.inbox()?;
    waiting.retain(|item| item.agent == job.agent && item.job.as_ref() == Some(&job.job));
    let steps = broker.call(&Request::Steps { job: key.to_string() })?;
    Ok(Job { sections: sections(&job), job, key, waiting, steps })
}

fn sections(job: &JobStatus) -> Vec<Section> {
    let grant = job.grant.as_ref().map(|grant| match grant.state {
        GrantState::Live => format!("expires {}", when(&grant.expires_at)),
        state => label(&state),
    });
    let draft = job.draft.as_ref().and_then(|draft| match (&draft.size, draft.proven) {
        (Some(size), _) => Some(format!("{}, not landed", words::count(size.files, "file"))),
        (None, Some(true)) => Some("landed".to_owned()),
        (None, Some(false)) => Some("landed, as a tree that was not proven".to_owned()),
        (None, None) => None,
    });
    let facts = [
        ("agent", Some(job.agent.clone())),
        ("workspace", job.workspace.clone()),
        ("grant", grant),
        ("note", job.note.clone()),
        ("draft", draft),
        ("changed", (job.changed_total > 0).then(|| words::count(job.changed_total, "file"))),
        ("next run", job.next_occurrence.map(words::time)),
    ];
    let refusals = job.refusals.iter().rev().map(|refused| (label(&refused.code), refused.message.clone()));
    let discarded = job.discarded.iter().map(|discard| ("", format!("{}: {}", discard.path, discard.reason)));
    let occurrences =
        job.occurrences.iter().rev().map(|run| (run.outcome.replace('_', " "), words::time(run.due)));
    let mut sections = vec![
        section("State", facts.into_iter().filter_map(|(name, fact)| Some((name, fact?)))),
        section("Proof", job.proof.clone()),
        section("Refused", refusals),
        section("Written and not kept", discarded),
        section("Scheduled runs", occurrences),
    ];
    sections.retain(|section| !section.entries.0.is_empty());
    sections
}

fn state(job: &JobStatus) -> String {
    match (job.state, &job.grant) {
        (Some(state), _) => label(&state),
        (None, Some(_)) => "not started".to_owned(),
        (None, None) => "not granted".to_owned(),
    }
}
