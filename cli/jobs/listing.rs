//! Asking an MCP server for its tools, in the sandbox of a trial.

use super::trial::hints_of_unseen;
use crate::context::Context;
use crate::throwaway::Throwaway;
use anyhow::{Context as _, Result};
use writ_operator::resolve::servers::LIST;
use writ_protocol::job::{Grantee, Job, Target};
use writ_protocol::mcp::Tool;
use writ_protocol::receipt::End;
use writ_protocol::report::Tried;
use writ_protocol::{Refusal, issuing, operator, text};

/// The lines of a server's standard error that a fault quotes.
const LAST_LINES: usize = 8;
const OFFLINE: &str = "Until the job is signed, a server runs with no network and no secret. So install it first, \
    and name its program, not `npx` or `uvx`.";

/// A [`writ_operator::resolve::ListTools`]. Where the instance would sign no trial, or there is none, a program is
/// tried in a temporary one.
pub fn list_tools(context: &Context, job: Job) -> Result<Option<Vec<Tool>>, (String, String)> {
    let uid = nix::unistd::geteuid().as_raw();
    let signs_trials = context
        .layout
        .instance()
        .is_ok_and(|instance| instance.is_operator(uid) && !instance.require_passkey);
    let tried = if signs_trials && context.resolver().is_ok() {
        try_out(context, job.clone())
    } else if job.services.values().any(|service| service.secret.is_some()) {
        return Ok(None);
    } else {
        Throwaway::start("writ-listing-", None)
            .and_then(|instance| try_out(&Context { layout: instance.layout(), json: false }, job.clone()))
    };
    let Tried { mut ran, output } = tried.map_err(|error| match error.downcast::<Refusal>() {
        Ok(refusal) => (format!("The server's tools cannot be listed. {}", refusal.message), refusal.next),
        Err(error) => (format!("The server's tools cannot be listed: {error:#}"), String::new()),
    })?;
    if let Some(tools) = ran.fields.remove("tools").and_then(|tools| serde_json::from_value(tools).ok()) {
        return Ok(Some(tools));
    }
    let why = match ran.end {
        End::NoReply(why) => text::visible(&why),
        End::TimedOut => "the server did not answer in time".to_owned(),
        end => format!("it ended with {end}"),
    };
    let printed: Vec<_> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    let last = printed[printed.len().saturating_sub(LAST_LINES)..].iter().copied();
    let denied = ran.network.iter().filter_map(|destination| destination.denied.as_deref());
    let said = last.chain(denied).chain(ran.warnings.iter().map(String::as_str));
    let quoted: String =
        said.map(|line| format!("\n    | {}", text::visible(&text::clip(line, 300)))).collect();
    let mut advice = hints_of_unseen(&job, &output);
    advice
        .push(if job.services.is_empty() { OFFLINE } else { "Check its service and its `path`." }.to_owned());
    Err((
        format!("The server's tools cannot be listed: {why}.{quoted}\n   "),
        text::visible(&advice.join(" ")),
    ))
}

fn try_out(context: &Context, mut job: Job) -> Result<Tried> {
    // No agent takes part in a trial, so any will do.
    let agents = context.resolver()?.agents;
    let agent = agents.iter().find(|agent| agent.name == job.agent.name).or(agents.first());
    let agent = agent.context("this instance has no agent; add one with `writ agents add`.")?;
    job.agent = Grantee { name: agent.name.clone(), uid: agent.uid, generation: agent.generation };
    let live = !job.services.is_empty();
    let grant = context.issuer(&issuing::Request::SignTrial { job: Box::new(job), live })?;
    let (target, params) = (Target::Step(LIST.to_owned()), Default::default());
    Ok(context.broker(&operator::Request::Try { grant, target, params })?)
}
