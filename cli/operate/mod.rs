//! Seeing what happened, taking it back, and stopping it.

mod agents;
mod audit;
pub mod config;
pub mod diff;
mod log;
mod output;
mod run;
mod status;
pub mod style;

use crate::context::Context;
use crate::progress::while_waiting;
use anyhow::{Result, ensure};
use serde_json::json;
use std::path::PathBuf;
use std::process::ExitCode;
use writ_operator::words;
use writ_protocol::ids::{ExecutionId, GrantId};
use writ_protocol::operator::Request;
use writ_protocol::receipt::{Outcome, Receipt, is_in_git};
use writ_protocol::report::JobStatus;
use writ_protocol::text::visible;

/// The most paths that `writ undo` prints.
const LISTED_PATHS: usize = 40;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Show each job's outcome, changes, outside effects and refusals, and what to do next
    Status {
        /// Only this job, in full
        job: Option<String>,
        /// For monitoring: list only what needs a person, and exit 1 if anything does
        #[arg(long)]
        check: bool,
    },
    /// Show what a step printed, or is printing
    Output(output::Output),
    /// Show the journal
    Log(log::Log),
    /// Show what a job changed in its workspace, or what its draft would land
    Diff(diff::Diff),
    /// Take back a job's changes to its workspace
    ///
    /// Works after the grant has ended. Your later edits to a text file are kept. If one overlaps the job's, nothing
    /// is undone.
    Undo {
        /// A job for its latest attempt, or the id of an attempt or an execution
        #[arg(value_name = "JOB")]
        id: String,
        /// Only these files, directories or patterns, from the top of the workspace
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Settle an execution whose outcome is unknown, once you have looked
    #[command(group = clap::ArgGroup::new("finding").required(true))]
    Resolve {
        execution: String,
        /// The effect happened, and must not be repeated
        #[arg(long, group = "finding")]
        applied: bool,
        /// The effect did not happen, and may be tried again
        #[arg(long, group = "finding")]
        not_applied: bool,
        /// Leave a half-applied commit as it is, because its workspace is gone for good
        #[arg(long, group = "finding")]
        give_up: bool,
    },
    /// End a job's attempt without completing it, and free its workspace
    Release { job: String },
    /// Have a scheduled job run once more, now
    Run(run::Run),
    /// Take an ended job out of the lists; the journal keeps it
    Forget { job: String },
    /// End running steps and refuse new ones, until `writ resume`
    Pause {
        /// Only this job [default: the whole instance]
        job: Option<String>,
    },
    /// Lift a pause
    Resume {
        /// The job that was paused [default: the whole instance]
        job: Option<String>,
    },
    /// Add, list and restrict agents
    Agents {
        #[command(subcommand)]
        command: Option<agents::Agents>,
    },
    /// Export the journal, or verify it
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Write a copy of the journal that revives no grant when it is restored
    Backup,
    /// Show the instance's settings, or change them as root
    Config(config::Config),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Status { job, check: false } => status::run(context, job),
            Self::Status { job, check: true } => status::check(context, job),
            Self::Output(output) => output.run(context),
            Self::Run(run) => run.run(context),
            Self::Forget { job } => forget(context, job),
            Self::Log(log) => log.run(context),
            Self::Diff(diff) => diff.run(context),
            Self::Undo { id, paths } => undo(context, id, diff::as_in_receipts(&paths)),
            Self::Resolve { execution, give_up: true, .. } => {
                move_on(context, &Request::GiveUp { execution: ExecutionId::new(execution) })
            }
            Self::Resolve { execution, applied, .. } => {
                move_on(context, &Request::Resolve { execution: ExecutionId::new(execution), applied })
            }
            Self::Release { job } => move_on(context, &Request::Release { job }),
            Self::Pause { job } => pause(context, job, true),
            Self::Resume { job } => pause(context, job, false),
            Self::Agents { command } => command.unwrap_or(agents::Agents::List).run(context),
            Self::Audit(audit) => audit.run(context),
            Self::Backup => backup(context),
            Self::Config(config) => config.run(context),
        }
    }
}

fn undo(context: &Context, id: String, only: Vec<String>) -> Result<ExitCode> {
    let receipt: Receipt = while_waiting("Undoing", || context.broker(&Request::Undo { id, only }))?;
    ensure!(
        receipt.outcome == Outcome::Succeeded,
        "The undo {} did not finish. `writ status` says what to do.",
        receipt.execution
    );
    context.show(&receipt, || {
        let ran = &receipt.ran;
        let mut words = format!("Took back the changes to {}.\n", words::count(ran.changes_total(), "file"));
        let (in_git, sources): (Vec<_>, Vec<_>) =
            ran.changes.iter().partition(|change| is_in_git(&change.path));
        for change in sources.iter().take(LISTED_PATHS) {
            let verb = if change.after.is_some() { "restored" } else { "removed " };
            words += &format!("  {verb} {}\n", visible(&change.path));
        }
        let more = sources.len().saturating_sub(LISTED_PATHS) as u64 + ran.unlisted_changes;
        if !in_git.is_empty() {
            words += &format!("  and {} of git's own files\n", in_git.len());
        }
        if more > 0 {
            words += &format!("  and {more} more\n");
        }
        words
    })
}

fn move_on(context: &Context, request: &Request) -> Result<ExitCode> {
    let job: JobStatus = while_waiting("Waiting for the job", || context.broker(request))?;
    context.show(&job, || status::job(&job, &status::View::now(false)))
}

fn forget(context: &Context, job: String) -> Result<ExitCode> {
    let revoked: Option<GrantId> = context.broker(&Request::Forget { job: job.clone() })?;
    context.show(&json!({ "forgotten": job, "revoked": revoked }), || {
        let (job, revoked) = (visible(&job), revoked.as_ref().map(|grant| format!(", and revoked {grant}")));
        format!(
            "Forgot {job}{}. `writ log --job {job}` still shows its history.",
            revoked.unwrap_or_default()
        )
    })
}

fn pause(context: &Context, job: Option<String>, paused: bool) -> Result<ExitCode> {
    context.broker::<()>(&Request::Pause { job: job.clone(), paused })?;
    context.show(&json!({ "job": job, "paused": paused }), || match (job.as_deref().map(visible), paused) {
        (Some(job), true) => format!("Paused {job}. It runs nothing until `writ resume {job}`."),
        (None, true) => "Paused all jobs. Nothing runs until `writ resume`.".to_owned(),
        (Some(job), false) => format!("Resumed {job}."),
        (None, false) => "Resumed. A job or an agent that was paused by name stays paused.".to_owned(),
    })
}

fn backup(context: &Context) -> Result<ExitCode> {
    let path: String = while_waiting("Copying the journal", || context.broker(&Request::Backup))?;
    context.show(&json!({ "path": path }), || {
        let journal = context.layout.journal();
        format!(
            "Wrote {}\nTo restore it: stop writ, remove {}*, and copy it there with `cp -p` as journal.db.\n\
             Every grant in it is dead, so each job must then be authorized again.",
            visible(&path),
            visible(&journal.to_string_lossy())
        )
    })
}
