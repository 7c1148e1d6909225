//! Rules that keep the agent from steering a program that has a secret through the job's files.
//!
//! Such a job may save output and have steps that write, as long as the agent chooses nothing of what is written.

use super::{Faults, glob, steps};
use crate::job::{Job, Step};
use crate::now;
use crate::params::Kind;
use crate::text::quote;
use std::path::Path;

pub(super) fn check(job: &Job, found: &mut Faults) {
    let with_secrets: Vec<_> =
        steps::actions(job).filter(|(_, action)| !action.reach.secrets.is_empty()).collect();
    let agent_edits = job.workspace.as_ref().is_some_and(|workspace| !workspace.write.is_empty())
        || (job.shell && job.steps.values().any(writes));
    for (key, action) in &with_secrets {
        if agent_edits {
            let cause = "`secrets` is not allowed in a job with `write`, or with a shell and saved files: the agent could steer the program.";
            let fix = "Save its output with `stdout`, and give `write` only to the steps that need it. Or use a service.";
            found.add(format!("{key}.secrets"), cause, fix);
        } else if let Some(stdin) = &action.stdin {
            input(job, &format!("{key}.stdin"), stdin, found);
        }
    }
    if with_secrets.is_empty() || agent_edits || !job.steps.values().any(writes) {
        return;
    }
    for (name, step) in job.steps.iter().filter(|(_, step)| step.action.work.command().is_some()) {
        if step.mcp.is_some() {
            let cause =
                "In a job that has `secrets` and saves files, a tool's arguments could steer a program.";
            found.add(format!("steps.{name}"), cause, "Remove `write` or `secrets`, or use a service.");
        }
        for (param, _) in
            step.params.iter().filter(|(_, param)| matches!(param.kind, Kind::String { .. } | Kind::Path))
        {
            let cause =
                "In a job that has `secrets` and saves files, the agent's own text could steer a program.";
            found.add(format!("steps.{name}.params.{param}"), cause, "Make it an enum or an integer.");
        }
    }
}

fn writes(step: &Step) -> bool {
    !step.write.is_empty() || step.stdout.is_some()
}

/// The input is either what a step has saved, or a file that no step can change, which is then pinned.
fn input(job: &Job, key: &str, stdin: &str, found: &mut Faults) {
    if job.steps.values().any(|step| step.stdout.as_deref() == Some(stdin)) {
        return;
    }
    let covers = |pattern: &String| {
        glob(pattern).is_ok_and(|glob| {
            let matcher = glob.compile_matcher();
            Path::new(stdin).ancestors().any(|path| matcher.is_match(path))
        })
    };
    if now::slots(stdin).next().is_some() || job.all_writes().iter().any(covers) {
        let cause =
            format!("{} cannot be pinned, so it could steer a program that has a secret.", quote(stdin));
        found.add(
            key,
            cause,
            "Name a file that no step may write, or write it just as another step's `stdout`.",
        );
    }
}
