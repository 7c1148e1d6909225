//! What is wrong with a job's `stdin` and `stdout`, given its workspace.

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
    // An approver who is the agent's own user has no boundary to lose.
    let is_the_agents =
        workspace.root.uid == job.agent.uid && approver != job.agent.uid && job.agent.uid != 0;
    for (name, action) in
        job.actions().filter(|(_, action)| is_the_agents && !action.reach.secrets.is_empty())
    {
        if action.stdin.is_some() && job.steps.values().any(|step| step.stdout == action.stdin) {
            let table = if job.steps.contains_key(name) { "steps" } else { "checks" };
            let cause = "The agent's user owns the workspace, and so could change what this program with a secret reads.";
            faults.push(Fault::new(
                format!("{table}.{name}.stdin"),
                cause,
                "Give the workspace to another user.",
            ));
        }
    }
    faults
}
