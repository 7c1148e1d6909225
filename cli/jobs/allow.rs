//! `writ allow`, and what it shares with an agent's request: the review of only what a new grant adds.

use super::authorize::{self, Consent};
use super::page::Page;
use super::trial::assignment;
use super::{grants, review, terminal};
use crate::context::Context;
use crate::operate::style::shell_word;
use crate::progress::while_waiting;
use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::ExitCode;
use writ_ipc::clock;
use writ_operator::narrow::Narrowing;
use writ_operator::resolve::read_small;
use writ_protocol::amendment::Amendment;
use writ_protocol::job::{Job, SHELL};
use writ_protocol::operator::Approval;

#[derive(clap::Args)]
pub struct Allow {
    job: String,
    /// Let it change these paths too; may be repeated
    #[arg(long, value_name = "PATTERN")]
    write: Vec<String>,
    /// Let a step reach this host too; may be repeated
    #[arg(long, value_name = "HOST:PORT")]
    net: Vec<String>,
    /// The step or check that --net and --write are for [default: the shell]
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// Let it read and run what is under this path; may be repeated
    #[arg(long, value_name = "PATH")]
    tool: Vec<PathBuf>,
    /// Add the [steps.NAME] tables in this file
    #[arg(long, value_name = "FILE")]
    steps: Option<PathBuf>,
    /// Raise a limit, as in memory=8GiB; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    limit: Vec<(String, String)>,
    /// Let the grant last this much longer
    #[arg(long, value_name = "DURATION")]
    expires: Option<String>,
    /// Show the review and its digest, and sign nothing
    #[arg(long, conflicts_with = "digest")]
    show: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Allow {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let (job, page) = open(context, &self.job, &self.amendment()?, &Narrowing::default())?;
        if self.show {
            return context
                .show(&json!({ "job": job.id, "digest": job.digest() }), || terminal::render(&page));
        }
        authorize::check_no_passkey_required(context, &job, &self.consent)?;
        sign(context, job, page, &self.consent, None)
    }

    fn amendment(&self) -> Result<Amendment> {
        let read =
            |file: &PathBuf| read_small(file).with_context(|| format!("cannot read {}", file.display()));
        let whole = |tool: &PathBuf| Ok(std::path::absolute(tool)?.to_string_lossy().into_owned());
        let value = |text: &str| text.parse::<u64>().map_or_else(|_| text.into(), Value::from);
        let amendment = Amendment {
            write: self.write.clone(),
            net: self.net.clone(),
            step: self.step.clone(),
            tools: self.tool.iter().map(whole).collect::<Result<_>>()?,
            steps: self.steps.as_ref().map(read).transpose()?,
            limits: self.limit.iter().map(|(name, text)| (name.clone(), value(text))).collect(),
            expires: self.expires.clone(),
        };
        ensure!(
            !amendment.is_empty(),
            "say what to allow: --write, --net, --tool, --steps, --limit or --expires"
        );
        Ok(amendment)
    }
}

/// The job as the amendment leaves it, and its review. `id` names a job, for its newest grant, or that grant itself.
pub fn open(
    context: &Context,
    id: &str,
    amendment: &Amendment,
    narrowing: &Narrowing,
) -> Result<(Job, Page)> {
    let (signed, grant) = grants::fetch(context, id)?;
    let resolver = context.resolver()?;
    let job = while_waiting("Checking the job's files", || {
        resolver.amendment(&grant.job, &signed.report, amendment, narrowing, clock::now())
    })?;
    let mut page = review::difference(context, &grant, &job)?;
    page.heading(match signed.report.completion_grant {
        Some(_) => "All else stays, also its completion grant.",
        None => "All else stays.",
    });
    if job.shell && !job.has_same_shell(&grant.job) {
        page.heading("Its shell starts anew, which ends the processes in it. The draft is kept.");
    }
    Ok((job, page))
}

pub fn sign(
    context: &Context,
    job: Job,
    page: Page,
    consent: &Consent,
    request: Option<Approval>,
) -> Result<ExitCode> {
    let purpose = format!("add this to {} for agent {}", job.id, job.agent.name);
    consent.authorize(&job, &purpose, || Ok(page))?;
    let complete = consent.complete || job.amends.as_ref().is_some_and(|amends| amends.completion.is_some());
    authorize::sign(context, job, complete, request, "They run the same command.")
}

/// The command that grants an amendment which writ has suggested. It is not safe for a terminal yet.
pub fn command(job: &str, amendment: &Amendment) -> String {
    let mut command = format!("writ allow {}", shell_word(job));
    let step: Vec<_> = amendment.step.iter().filter(|step| *step != SHELL).cloned().collect();
    let lists =
        [("write", &amendment.write), ("net", &amendment.net), ("tool", &amendment.tools), ("step", &step)];
    for (option, values) in lists {
        for value in values {
            let joint = if value.starts_with('-') { '=' } else { ' ' };
            command += &format!(" --{option}{joint}{}", shell_word(value));
        }
    }
    command
}
