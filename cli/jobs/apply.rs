//! `writ apply`: bringing the grants in line with a folder of job files.

use super::authorize::{Consent, resolve_file};
use super::batch::{self, Batch};
use super::grants;
use crate::context::Context;
use anyhow::{Context as _, Result, anyhow, ensure};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use writ_protocol::job::Job;
use writ_protocol::operator::Request;
use writ_protocol::report::{GrantReport, GrantState};

const MAX_FILES: usize = 1000;

#[derive(clap::Args)]
pub struct Apply {
    /// Each of its *.toml files is a job
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Show the review and its digest, and sign nothing
    #[arg(long, conflicts_with = "digest")]
    show: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Apply {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let (grants, mut batch) = (context.broker::<Vec<GrantReport>>(&Request::Grants)?, Batch::default());
        for job in resolve_all(context, &self.folder)? {
            let newest = grants.iter().find(|grant| grant.job == job.id && grant.agent == job.agent.name);
            let last = newest.map(|report| grants::fetch(context, &report.id)).transpose()?;
            match last {
                Some((signed, grant)) if signed.report.state == GrantState::Live && grant.job == job => {
                    batch.left_alone.push(job.id);
                }
                last => batch.add(job, last.map(|(signed, grant)| (signed.report, grant.job))),
            }
        }
        batch.run(context, self.show, &self.consent)
    }
}

/// Fails with the faults of every file.
fn resolve_all(context: &Context, folder: &Path) -> Result<Vec<Job>> {
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.with_context(|| format!("cannot read the folder {}", folder.display()))?;
    // An editor's lock on a file is a dot-file with the same ending.
    let is_job = |name: &str| name.ends_with(".toml") && !name.starts_with('.');
    let mut files: Vec<_> = entries
        .iter()
        .filter(|entry| is_job(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect();
    files.sort();
    ensure!(!files.is_empty(), "{} holds no *.toml file", folder.display());
    ensure!(files.len() <= MAX_FILES, "{} holds more than {MAX_FILES} job files; split it", folder.display());

    let (mut jobs, mut faults): (Vec<(&PathBuf, Job)>, _) = (Vec::new(), Vec::new());
    for file in &files {
        match resolve_file(context, file) {
            Ok(job)
                if let Some((first, _)) =
                    jobs.iter().find(|(_, other)| (&other.id, &other.agent) == (&job.id, &job.agent)) =>
            {
                faults.push(anyhow!(
                    "{} has the id `{}`, as {} has.",
                    file.display(),
                    job.id,
                    first.display()
                ));
            }
            Ok(job) => jobs.push((file, job)),
            Err(error) => faults.push(error),
        }
    }
    batch::refuse_all(faults)?;
    Ok(jobs.into_iter().map(|(_, job)| job).collect())
}
