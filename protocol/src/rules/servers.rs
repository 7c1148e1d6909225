//! Rules for the steps that are a server's tools.

use super::Faults;
use crate::job::{Job, Step, Work};
use crate::mcp::MAX_SERVERS;
use crate::params::{self, Piece};

pub(super) fn check(job: &Job, found: &mut Faults) {
    let servers = job.servers();
    if servers.len() > MAX_SERVERS {
        found.add("mcp", format!("It has {} servers.", servers.len()), format!("Use at most {MAX_SERVERS}."));
    }
    for (server, tools) in servers {
        for (name, step) in tools {
            tool(server, name, step, found);
        }
    }
}

fn tool(server: &str, name: &str, step: &Step, found: &mut Faults) {
    let (key, action, reach) = (format!("steps.{name}"), &step.action, &step.action.reach);
    if step.tool().is_some_and(|tool| name != format!("{server}.{}", tool.name)) {
        found.add(&key, "It is not named after its server and its tool.", "Make the job from a job file.");
    }
    let has_streams = step.stdout.is_some() || action.stdin.is_some() || step.readback.is_some();
    if has_streams || reach.system || reach.ssh.is_some() || !reach.sockets.is_empty() {
        found.add(&key, "It has a key that no server can have.", "Make the job from a job file.");
    }
    match &action.work {
        Work::Run(command) => {
            let is_param = |name: &str| step.params.contains_key(name);
            let mut pieces = command.args.iter().flat_map(|argument| params::pieces(argument, is_param));
            if pieces.any(|piece| matches!(piece, Piece::Slot(_))) {
                let cause = "A server outlasts its calls, so no parameter can go into its arguments.";
                found.add(format!("{key}.run"), cause, "Write the value itself.");
            }
        }
        Work::Http(http) => {
            let has_program_keys = !step.write.is_empty() || !action.env.is_empty() || action.cwd.is_some();
            if has_program_keys || !reach.net.is_empty() || reach.services.len() > 1 {
                let cause = "A service runs elsewhere, so it has no use for `write`, `env`, `cwd`, `net` or `services`.";
                found.add(format!("{key}.service"), cause, "Remove them.");
            }
            if http.path.contains(['{', '*']) {
                found.add(format!("{key}.path"), "A server has one fixed path.", "Write it like \"/mcp\".");
            }
        }
    }
}
