//! Rules for a job with a draft, and for its shell.

use super::Faults;
use crate::job::{Job, Reach, SHELL};

pub(super) fn check(job: &Job, found: &mut Faults) {
    if job.draft && job.workspace.is_none() {
        let key = if job.shell { SHELL } else { "draft" };
        found.add(key, "The job has no workspace.", "Add workspace = \".\" at the top, or remove this.");
    }
    if job.shell {
        shell(job, found);
    }
}

fn shell(job: &Job, found: &mut Faults) {
    if !job.draft {
        found.add("draft", "A shell always works on a draft.", "Remove this line.");
    }
    let Some(step) = job.steps.get(SHELL) else {
        return found.add(SHELL, "Its step is missing.", "Write the job again from its file.");
    };
    let Reach { net, services, .. } = step.action.reach.clone();
    if step.action.reach != (Reach { net, services, ..Reach::default() })
        || step.action.work.command().is_none()
    {
        found.add(SHELL, "A shell may reach only `net` and services.", "Put the rest in a named step.");
    }
    let is_guarded = step.hold || step.rate.is_some() || !step.requires.is_empty() || step.readback.is_some();
    if is_guarded || step.required || step.read_only {
        let cause = "A shell's commands cannot be held, rated or counted as proof.";
        found.add(SHELL, cause, "Use a named step for that, or take the shell out.");
    }
    for (name, _) in job.steps.iter().filter(|(_, other)| other.requires.iter().any(|needed| needed == SHELL))
    {
        let cause = "Any command would satisfy `shell`.";
        found.add(format!("steps.{name}.requires"), cause, "Name a check or a named step.");
    }
}
