//! Grants, and what each allows.

use super::review::{self, JobReview, Rows};
use super::{label, section, when};
use crate::failure::Result;
use crate::html::{GRANTS, Page};
use crate::visitor::{Broker, Visitor};
use askama::Template;
use axum::extract::Path;
use writ_operator::review::Section;
use writ_operator::words;
use writ_protocol::operator::Request;
use writ_protocol::page;
use writ_protocol::report::{GrantReport, GrantState};

/// Besides all that are live.
const MAX_ENDED: usize = 100;

#[derive(Template)]
#[template(path = "grants.html")]
struct Grants {
    grants: Vec<GrantReport>,
    unlisted: usize,
}

#[derive(Template)]
#[template(path = "grant.html")]
struct Grant {
    report: GrantReport,
    facts: Section,
    review: JobReview,
}

pub async fn list(visitor: Visitor) -> Result<Page> {
    let grants = |broker: &mut Broker| {
        let all: Vec<GrantReport> = broker.call(&Request::Grants)?;
        let (mut grants, ended): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|grant| grant.state == GrantState::Live);
        let unlisted = ended.len().saturating_sub(MAX_ENDED);
        grants.extend(ended.into_iter().take(MAX_ENDED));
        Ok(Grants { grants, unlisted })
    };
    visitor.read(move |broker| broker.page(GRANTS, "Grants", grants)).await
}

pub async fn show(visitor: Visitor, Path(id): Path<String>) -> Result<Page> {
    let grant = move |broker: &mut Broker| {
        let (report, grant) = review::grant(broker, &id)?;
        Ok(Grant {
            facts: facts(&report),
            review: JobReview::new(broker, &grant.job, None, Vec::new()),
            report,
        })
    };
    visitor.read(|broker| broker.page(GRANTS, "Grant", grant)).await
}

fn facts(report: &GrantReport) -> Section {
    let approvers: Vec<_> = report.approvers.iter().map(|&uid| words::user(uid)).collect();
    let finish = if report.completion_grant.is_some() { "on its proof" } else { "when a person accepts it" };
    let mut rows = vec![
        ("id", report.id.to_string()),
        ("signed", format!("{} by {}", words::time(report.issued_at), approvers.join(", "))),
        ("expires", words::time(report.expires_at)),
        ("completes", finish.to_owned()),
    ];
    rows.extend(report.cause.clone().map(|cause| ("ended", cause)));
    section("This grant", rows)
}
