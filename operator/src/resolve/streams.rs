//! What is wrong with a job's saved files, given its workspace.

use std::os::unix::fs::MetadataExt;
use writ_protocol::job::Job;
use writ_protocol::now;
use writ_protocol::rules::Fault;
use writ_protocol::text::quote;
use writ_workspace::survey;

pub fn faults(job: &Job, approver: u32) -> Vec<Fault> {
    let (Some(workspace), mut faults) = (&job.workspace, Vec::new()) else { return Vec::new() };
    for (name, step) in &job.steps {
        if let Some(output) =
            step.stdout.as_ref().filter(|output| !survey::covers(job, &step.write, &now::example(output)))
        {
            let cause = format!(
                "{} would never be kept: it is hidden, pinned, in a cache or outside `write`.",
                quote(output)
            );
            faults.push(Fault::new(format!("steps.{name}.stdout"), cause, "Name another file."));
        }
    }
    let with_secrets = job.actions().find(|(_, action)| !action.reach.secrets.is_empty());
    // An approver who is the agent's own user has no boundary to lose.
    let has_boundary = approver != job.agent.uid && job.agent.uid != 0;
    if let Some((name, _)) = with_secrets
        && has_boundary
        && !job.all_writes().is_empty()
        && (workspace.root.uid == job.agent.uid || is_shared(&workspace.root.path))
    {
        let table = if job.steps.contains_key(name) { "steps" } else { "checks" };
        let cause = "The agent's user could read and change what this job saves, and so get at the secret.";
        let fix = "Use a workspace that another user owns, and run `chmod go-w` on it.";
        faults.push(Fault::new(format!("{table}.{name}.secrets"), cause, fix));
    }
    faults
}

/// Whether others than its owner can write the directory. A group with the owner's number is the owner's alone.
fn is_shared(directory: &str) -> bool {
    std::fs::metadata(directory)
        .is_ok_and(|status| status.mode() & if status.gid() == status.uid() { 0o002 } else { 0o022 } != 0)
}
