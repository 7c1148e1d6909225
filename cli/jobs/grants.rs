//! `writ grants`: list, show, revoke and renew.

use super::authorize::{self, Consent};
use super::batch::{self, Batch};
use super::listing::list_tools;
use super::page::{self, Look, Page};
use super::{review, terminal};
use crate::context::{self, Context};
use crate::progress::while_waiting;
use anyhow::{Result, anyhow};
use serde_json::json;
use std::process::ExitCode;
use writ_operator::words;
use writ_protocol::grant::Grant;
use writ_protocol::job::Job;
use writ_protocol::operator::Request;
use writ_protocol::report::{AttemptState, GrantReport, GrantState, SignedGrant, Status, name_of};
use writ_protocol::{jobfile, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the grants, newest first
    List,
    /// Show what a grant allows
    Show {
        /// A grant, a completion grant, or a job for its newest grant
        id: String,
        /// Print the signed DSSE envelope instead
        #[arg(long)]
        envelope: bool,
    },
    /// End a grant now, and any step that runs under it
    Revoke {
        /// A grant, a completion grant, or a job for its newest grant
        id: String,
    },
    /// Review a job's newest grant and sign it afresh
    Renew {
        #[arg(required_unless_present = "all")]
        job: Option<String>,
        /// Every job whose grant is live, or has expired before its work was done, in one review
        #[arg(long, conflicts_with = "job")]
        all: bool,
        /// How long the new grant lasts [default: as long as the last]
        #[arg(long, value_name = "DURATION", value_parser = jobfile::duration)]
        expires: Option<u64>,
        /// Show the review and its digest, and sign nothing
        #[arg(long, conflicts_with = "digest")]
        show: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::List => {
                let grants: Vec<GrantReport> = context.broker(&Request::Grants)?;
                context.show(&grants, || table(&grants))
            }
            Self::Show { id, envelope } => show(context, &id, envelope),
            Self::Revoke { id } => {
                let report: GrantReport = context.broker(&Request::Revoke { id: id.clone() })?;
                context.show(&report, || {
                    format!(
                        "Revoked {}. Grant {} for {} is {}.",
                        text::visible(&id),
                        report.id,
                        report.job,
                        name_of(report.state)
                    )
                })
            }
            Self::Renew { job: Some(job), expires, show, consent, .. } => {
                renew(context, &job, expires, show, &consent)
            }
            Self::Renew { job: None, expires, show, consent, .. } => {
                renew_all(context, expires, show, &consent)
            }
        }
    }
}

pub fn fetch(context: &Context, id: &str) -> Result<(SignedGrant, Grant)> {
    let signed: SignedGrant = context.broker(&Request::Grant { id: id.to_owned() })?;
    let grant = signed.grant.open(context.layout.issuer_keys()?.all());
    Ok((signed, grant.map_err(|why| anyhow!("the stored grant is not valid: {why}"))?))
}

fn table(grants: &[GrantReport]) -> String {
    if grants.is_empty() {
        return "There are no grants. `writ authorize JOB.toml` makes one.".to_owned();
    }
    let row = |report: &GrantReport| {
        let finish = if report.completion_grant.is_some() { "on proof" } else { "on review" };
        vec![
            report.id.to_string(),
            report.job.clone(),
            report.agent.clone(),
            name_of(report.state),
            words::time(report.expires_at),
            finish.to_owned(),
        ]
    };
    page::table(&["GRANT", "JOB", "AGENT", "STATE", "EXPIRES", "COMPLETES"], grants.iter().map(row))
        .join("\n")
}

fn show(context: &Context, id: &str, envelope: bool) -> Result<ExitCode> {
    let (SignedGrant { report, grant: signed, completion }, grant) = fetch(context, id)?;
    if envelope {
        let is_completion = completion
            .as_ref()
            .and_then(|envelope| envelope.peek::<writ_protocol::grant::Completion>().ok())
            .is_some_and(|completion| completion.id == id);
        context::print(&context::json(&completion.filter(|_| is_completion).unwrap_or(signed)))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut page = review::page(&grant.job, context.steps_have_cgroups());
    page.heading(format!("Grant {}", report.id));
    let state = match &report.cause {
        Some(cause) if report.state != GrantState::Expired => format!("{}: {cause}", name_of(report.state)),
        _ => name_of(report.state),
    };
    page.row("state", state);
    let approvers: Vec<_> = report.approvers.iter().map(|uid| format!("uid {uid}")).collect();
    page.row("signed", format!("{} by {}", words::time(report.issued_at), approvers.join(", ")));
    page.row("expires", words::time(report.expires_at));
    page.row("completion", report.completion_grant.as_deref().unwrap_or("none: a person accepts the result"));
    let mut data = json!(report);
    data["digest"] = json!(grant.job.digest());
    data["payload"] = json!(grant);
    context.show(&data, || terminal::render(&page))
}

/// Renews what was signed, not what the job file says by now.
fn renew(
    context: &Context,
    id: &str,
    expires: Option<u64>,
    show: bool,
    consent: &Consent,
) -> Result<ExitCode> {
    let (signed, grant) = fetch(context, id)?;
    let old = Job { amends: None, ..grant.job };
    let resolver = context.resolver()?;
    let job = while_waiting("Checking the job's files", || {
        resolver.renewal(&old, expires, &mut |job| list_tools(context, job))
    })?;

    let mut page = review::with_notes(context, &job)?;
    let last = format!("grant {} ({})", signed.report.id, name_of(signed.report.state));
    if job == old {
        page.heading(format!("Nothing has changed since {last}."));
    } else {
        page.heading(format!("CHANGED since {last}"));
        changes(&old, &job, context.steps_have_cgroups(), &mut page);
    }
    if show {
        return context
            .show(&json!({ "job": job.id, "digest": job.digest(), "changed": job != old }), || {
                terminal::render(&page)
            });
    }
    authorize::check_no_passkey_required(context, &job, consent)?;
    let complete = consent.obtain(&job, || Ok(page))?;
    authorize::sign(context, job, complete, None, "They run the same command.")
}

fn renew_all(context: &Context, expires: Option<u64>, show: bool, consent: &Consent) -> Result<ExitCode> {
    let (status, resolver) = (context.broker::<Status>(&Request::Status { job: None })?, context.resolver()?);
    let (mut batch, mut faults) = (Batch::default(), Vec::new());
    for job in status.jobs {
        let is_done = job.state == Some(AttemptState::Completed) && job.occurrences.is_empty();
        let is_wanted = |grant: &GrantReport| {
            grant.state == GrantState::Live || (grant.state == GrantState::Expired && !is_done)
        };
        let Some(report) = job.grant.filter(is_wanted) else { continue };
        let old = Job { amends: None, ..fetch(context, &report.id)?.1.job };
        match while_waiting("Checking the jobs' files", || {
            resolver.renewal(&old, expires, &mut |job| list_tools(context, job))
        }) {
            Ok(job) => batch.add(job, Some((report, old))),
            Err(error) => faults.push(error),
        }
    }
    batch::refuse_all(faults)?;
    batch.run(context, show, consent)
}

pub fn changes(old: &Job, new: &Job, has_cgroups: bool, page: &mut Page) {
    let identity =
        |job: &Job| job.workspace.as_ref().map(|workspace| (workspace.root.inode, workspace.root.born));
    if identity(old) != identity(new) {
        page.row("workspace", "it is another directory than the one that was signed");
    }
    if old.agent.generation != new.agent.generation {
        page.row("agent", "it has been rotated");
    }
    let words = |job| review::page(job, has_cgroups).render(Look { width: usize::MAX, colour: false });
    page.changes(&words(old), &words(new));
}
