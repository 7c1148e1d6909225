//! What the live grants rely on: workspaces and tools that only writ should be able to change.

use super::access::{self, Person};
use super::filesystems::Filesystem;
use super::finding::Finding;
use super::{agents, kernel};
use crate::context::Context;
use crate::operate::style::shell_word;
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use writ_protocol::grant::Grant;
use writ_protocol::job::{Directory, Job, Workspace};
use writ_protocol::operator::Request;
use writ_protocol::report::{GrantReport, GrantState, SignedGrant};
use writ_protocol::{Code, Refusal};
use writ_workspace::survey;

pub fn examine(context: &Context, release: &str) -> Vec<Finding> {
    let jobs = match live_jobs(context) {
        Ok(jobs) => jobs,
        Err(refusal) => {
            let message = format!("workspaces and tools were not checked: {}", refusal.message);
            return vec![Finding::note(
                "grants",
                message,
                "Run `writ doctor` as root while the broker is up.",
            )];
        }
    };
    let findings: Vec<_> = jobs.iter().flat_map(|job| examine_job(job, kernel::version(release))).collect();
    if findings.is_empty() && jobs.iter().all(|job| job.agent.uid != 0) {
        let message = format!("{} live, with no workspace or tool that an agent can write", jobs.len());
        return vec![Finding::ok("grants", message)];
    }
    findings
}

fn live_jobs(context: &Context) -> Result<Vec<Job>, Refusal> {
    let job = |report: GrantReport| {
        let signed: SignedGrant = context.broker(&Request::Grant { id: report.id.to_string() })?;
        let grant = signed.grant.peek::<Grant>().map_err(|why| Refusal::new(Code::GrantInvalid, why, ""))?;
        Ok(grant.job)
    };
    let reports: Vec<GrantReport> = context.broker(&Request::Grants)?;
    reports.into_iter().filter(|report| report.state == GrantState::Live).map(job).collect()
}

fn examine_job(job: &Job, linux: (u32, u32)) -> Vec<Finding> {
    let agent = Person::with_uid(job.agent.uid);
    // Root can change any file. That is reported once, and no chown would mend it.
    let way = |path: &Path| match agent.uid {
        0 => path.metadata().map(|_| None),
        _ => access::way_to_change_tree(&agent, path),
    };
    let mut findings = Vec::new();
    for directory in job.workspace.iter().flat_map(Workspace::directories) {
        let path = Path::new(&directory.path);
        findings
            .extend(Filesystem::observe(path).and_then(|filesystem| filesystem.judge_workspace(path, linux)));
        findings.extend(replaced(job, directory));
        findings.extend(judge("workspace", job, path, way(path)));
    }
    for path in tools(job) {
        findings.extend(judge("tool", job, path, way(path)));
    }
    findings
}

/// A grant names a directory by its identity, so a fresh clone at the same path is of no use to it.
fn replaced(job: &Job, granted: &Directory) -> Option<Finding> {
    let found = survey::directory(Path::new(&granted.path)).ok()?;
    if found.is_same(granted) {
        return None;
    }
    Some(Finding::problem(
        "workspace",
        format!(
            "{} is no longer the directory that `{}` was granted for, so no step can run",
            granted.path, job.id
        ),
        format!("Put the old one back, or run `writ grants renew {}` for the new one.", shell_word(&job.id)),
    ))
}

/// The job's `tools`, and the programs that it runs from outside them and its workspace.
fn tools(job: &Job) -> BTreeSet<&Path> {
    let programs = job.commands().map(|(_, command)| Path::new(&command.program));
    let apart = programs.filter(|program| !job.trees().any(|tree| program.starts_with(tree)));
    job.tools.iter().map(Path::new).chain(apart).collect()
}

fn judge(subject: &'static str, job: &Job, path: &Path, way: io::Result<Option<PathBuf>>) -> Option<Finding> {
    let (agent, what) = (&job.agent.name, format!("{}, a {subject} of `{}`", path.display(), job.id));
    Some(match way {
        Ok(None) => return None,
        Ok(Some(way)) if subject == "tool" => {
            let message = format!("{agent} can change {what}, and so what its steps and checks do");
            Finding::problem(subject, message, agents::close(&way))
        }
        Ok(Some(way)) => Finding::problem(
            subject,
            format!("{agent} can change {what}, directly: outside `write`, and with no receipt"),
            format!(
                "Take away its write access to {}, or turn off its own shell and file tools.",
                shell_word(way)
            ),
        ),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Finding::problem(
            subject,
            format!("{what}, is gone"),
            format!("Put it back, or run `writ grants revoke {}`.", shell_word(&job.id)),
        ),
        Err(error) => {
            Finding::note(subject, format!("{what}, was not checked: {error}"), "Run `writ doctor` as root.")
        }
    })
}
