//! Putting what an MCP server says of its tools into the job that is signed.
//!
//! The server is asked in a trial, before anyone has reviewed the job. So a program gets no network and no secret for it.

use std::collections::BTreeMap;
use writ_protocol::job::{Action, Job, Reach, Step, Work};
use writ_protocol::mcp::{Mcp, Tool};
use writ_protocol::net::SERVICE_SLOT;
use writ_protocol::params;
use writ_protocol::rules::Fault;
use writ_protocol::text::{self, quote};

/// The name of a listing job's one step.
pub const LIST: &str = "list";
/// Seconds.
const LONGEST_WAIT: u64 = 30;
/// Many servers exit at once if a variable is missing. Nothing listens at that port in the sandbox.
const NO_SECRET: &str = "not-released-while-tools-are-listed";
const NO_SERVICE: &str = "http://127.0.0.1:9";

/// A job that can only list the tools of `server`, which `action` reaches.
pub fn listing(job: &Job, server: &str, action: &Action) -> Job {
    let mut action = Action { timeout: action.timeout.min(LONGEST_WAIT), ..action.clone() };
    let mut env = job.env.clone();
    if let Work::Run(command) = &mut action.work {
        let Reach { secrets, .. } = std::mem::take(&mut action.reach);
        action.env.extend(secrets.into_keys().map(|variable| (variable, NO_SECRET.to_owned())));
        for text in command.args.iter_mut().chain(action.env.values_mut()).chain(env.values_mut()) {
            *text = params::fill(text, |slot| slot.starts_with(SERVICE_SLOT).then(|| NO_SERVICE.to_owned()));
        }
    }
    let (mut workspace, mut services) = (job.workspace.clone(), job.services.clone());
    if let Some(workspace) = &mut workspace {
        (workspace.write, workspace.pin) = Default::default();
    }
    services.retain(|name, _| action.reach.services.contains(name));
    let step =
        Step { action, mcp: Some(Mcp { server: server.to_owned(), tool: None }.into()), ..Step::default() };
    Job {
        workspace,
        env,
        services,
        steps: [(LIST.to_owned(), step)].into(),
        checks: BTreeMap::new(),
        on_failure: Vec::new(),
        timezone: job.timezone.clone().or_else(|| Some(job.schedule.as_ref()?.timezone.clone())),
        schedule: None,
        draft: false,
        shell: false,
        ..job.clone()
    }
}

/// Gives each granted tool of `server` its definition from among those `offered`.
pub fn define(job: &mut Job, server: &str, offered: &[Tool]) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (name, step) in job.steps.iter_mut().filter(|(_, step)| step.server() == Some(server)) {
        let Some(tool) = step.mcp.as_mut().and_then(|mcp| mcp.tool.as_mut()) else { continue };
        let key = format!("steps.{name}");
        match offered.iter().filter(|found| found.name == tool.name).collect::<Vec<_>>()[..] {
            [found] => *tool = found.clone(),
            [] => {
                let fix = choices(&tool.name, offered.iter().map(|found| found.name.as_str()));
                faults.push(Fault::new(key, format!("The server has no tool {}.", quote(&tool.name)), fix));
                continue;
            }
            _ => {
                faults.push(Fault::new(key, "The server defines this tool twice.", "Leave it out."));
                continue;
            }
        }
        // A limit on a misspelt name would limit nothing.
        let arguments = tool.arguments();
        for limited in step.params.keys().filter(|limited| !arguments.contains(limited)) {
            let cause = format!("The tool has no argument {}.", quote(limited));
            let fix = choices(limited, arguments.iter().map(String::as_str));
            faults.push(Fault::new(format!("{key}.params.{limited}"), cause, fix));
        }
    }
    faults
}

fn choices<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    text::visible(&text::clip(&text::choices(given, known), 4000))
}
