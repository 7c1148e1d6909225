//! `writ run`: one more occurrence of a scheduled job.

use super::status;
use crate::context::Context;
use crate::progress::while_waiting;
use anyhow::{Context as _, Result};
use serde_json::json;
use std::process::ExitCode;
use std::time::Duration;
use writ_protocol::operator::Request;
use writ_protocol::report::{AttemptState, JobStatus, Occurrence, Status};
use writ_protocol::text::visible;

const PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Run {
    job: String,
    /// Wait until it has ended or needs a person, and exit 1 unless it has completed
    #[arg(long)]
    wait: bool,
}

impl Run {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let occurrence: Occurrence = context.broker(&Request::Run { job: self.job.clone() })?;
        if !self.wait {
            return context.show(&json!({ "job": self.job, "due": occurrence.due }), || {
                let job = visible(&self.job);
                format!("{job} is due now. Follow it with `writ status {job}` or `writ output {job} -f`.")
            });
        }
        let job = while_waiting("Waiting for the job", || self.until_it_rests(context, &occurrence))?;
        context.show(&job, || status::job(&job, &status::View::now(true)))?;
        let is_its =
            job.occurrences.last().is_some_and(|last| last.due == occurrence.due && last.outcome != "missed");
        Ok(if is_its && job.state == Some(AttemptState::Completed) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    fn until_it_rests(&self, context: &Context, opened: &Occurrence) -> Result<JobStatus> {
        loop {
            let mut status: Status = context.broker(&Request::Status { job: Some(self.job.clone()) })?;
            let job = status.jobs.pop().context("the broker no longer knows the job")?;
            let outcome =
                job.occurrences.iter().find(|listed| listed.due == opened.due).map(|listed| &*listed.outcome);
            let is_held = outcome == Some("running") && !status.attention.is_empty();
            if is_held || !matches!(outcome, Some("due" | "running")) {
                return Ok(job);
            }
            std::thread::sleep(PAUSE);
        }
    }
}
