//! What is wrong with a proposal, judged from its text alone so that the answer reveals nothing else.

use crate::job::Job;
use crate::params;
use crate::report::{ContractType, Proposal};
use crate::rules::{self, Fault};
use crate::text::quote;
use std::collections::BTreeSet;

/// The id of the proposed job, if the proposal has one; or every fault.
pub fn check_proposal(proposal: &Proposal) -> Result<Option<String>, Vec<String>> {
    let Some(text) = &proposal.job else { return Ok(None) };
    let more = |draft: &super::Draft| {
        let mut faults = type_faults(proposal, &draft.job);
        let paths =
            draft.job.workspace.iter().map(|workspace| ("workspace".to_owned(), &workspace.root.path));
        let paths =
            paths.chain(draft.ca_files.iter().map(|(name, file)| (format!("services.{name}.ca"), file)));
        for (key, path) in paths.filter(|(_, path)| !path.starts_with('/')) {
            let cause = format!("{} is not absolute, and a proposal has no folder of its own.", quote(path));
            faults.push(Fault::new(key, cause, "Give the whole path, from `/`."));
        }
        for server in draft.job.servers().keys() {
            let cause = "A proposal cannot have an MCP server, which would have to run before the review.";
            faults.push(Fault::new(
                format!("mcp.{server}"),
                cause,
                "Ask the operator to run `writ init mcp`.",
            ));
        }
        faults
    };
    let draft = super::parse_with(text.as_bytes(), more);
    draft.map(|draft| Some(draft.job.id)).map_err(|faults| faults.iter().map(ToString::to_string).collect())
}

/// The ways in which `job` is more than the proposal's type says.
pub fn type_faults(proposal: &Proposal, job: &Job) -> Vec<Fault> {
    match proposal.kind {
        ContractType::ScheduledTask if job.schedule.is_none() => {
            let fix = "Add one such as schedule = \"0 3 * * *\", with a `timezone`.";
            vec![Fault::new("schedule", "A scheduled_task needs a schedule.", fix)]
        }
        ContractType::Research => research(proposal, job),
        ContractType::ScheduledTask | ContractType::ExternalAction => Vec::new(),
    }
}

fn research(proposal: &Proposal, job: &Job) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (name, _) in job.steps.iter().filter(|(_, step)| step.action.reach.is_outside() && !step.read_only) {
        let fix = "Add read_only = true if it only looks, or propose an external_action.";
        faults.push(Fault::new(format!("steps.{name}"), "Research may have no outside effect.", fix));
    }
    let Some(workspace) = &job.workspace else { return faults };
    let location =
        proposal.payload.as_ref().and_then(|payload| payload.pointer("/deliverable/location")?.as_str());
    let steps = job.steps.iter().map(|(name, step)| (format!("steps.{name}.write"), &step.write));
    let lists: Vec<_> = std::iter::once(("write".to_owned(), &workspace.write)).chain(steps).collect();
    let deliverable = match location {
        Some(location) => params::inside(location, workspace.root.path.trim_end_matches('/')),
        None => lists.iter().flat_map(|(_, list)| *list).find_map(|pattern| rules::literal_path(pattern)),
    };
    let mut seen = BTreeSet::new();
    for (key, list) in lists {
        let is_deliverable =
            |pattern: &String| deliverable.is_some() && rules::literal_path(pattern) == deliverable;
        for pattern in list.iter().filter(|pattern| !is_deliverable(pattern) && seen.insert(*pattern)) {
            let cause =
                format!("Research may change no file but its deliverable, and {} is more.", quote(pattern));
            let fix = deliverable.as_ref().map_or_else(
                || "Name one file inside the workspace, as in write = [\"report.md\"].".to_owned(),
                |path| format!("Name only {}.", quote(&rules::literal(path))),
            );
            faults.push(Fault::new(&key, cause, fix));
        }
    }
    faults
}
