//! Oh My Hermes's two tools: `state` under other names, and checks chosen by their command line.

use super::{Alias, Arg, Reply, ambiguous, ask, is_open, items, word};
use crate::Caller;
use serde_json::{Value, json};
use std::time::{Duration, Instant};
use writ_protocol::tools::{MAX_RESULT, MAX_WAIT};
use writ_protocol::{Code, Refusal, text};

const MAX_COMMANDS: usize = 10;
const DEFAULT_TIMEOUT: u64 = 120;
const DEFAULT_TRUNCATE: u64 = 2000;

pub const ALIASES: &[Alias] = &[
    Alias {
        name: "omh_state",
        description: "Keep a mode's state, cancel flag and locks across conversations; load a role's text.",
        tool: "state",
        args: &[
            Arg(
                "action",
                "string",
                true,
                "read, write, clear, check, list, cancel, cancel_check, load_role, lock, unlock or lock_check",
            ),
            Arg("mode", "string", false, "The state's name, such as ralph"),
            Arg("instance_id", "string", false, "Keeps several runs of one mode apart"),
            Arg("data", "object", false, "For write: the whole state"),
            Arg("reason", "string", false, "For cancel"),
            Arg("role", "string", false, "For load_role"),
            Arg("lock_key", "string", false, "For locks: what to lock within the mode"),
            Arg("session_id", "string", false, "For locks: who holds it"),
        ],
    },
    Alias {
        name: "omh_gather_evidence",
        description: "Run granted checks by their command lines. Each must equal a check's; work_prepare lists them.",
        tool: "work_verify",
        args: &[
            Arg("commands", "strings", true, "1 to 10 command lines"),
            Arg("timeout", "integer", false, "Seconds to wait for each; default 120"),
            Arg(
                "truncate",
                "integer",
                false,
                "How many of each output's last characters to keep; default 2000",
            ),
            Arg("job", "string", false, "Needed only when several jobs have these checks"),
        ],
    },
];

pub async fn call(caller: &Caller<'_>, alias: &Alias, arguments: &Value) -> Reply {
    if alias.tool == "state" {
        return ask(caller, "state", state(arguments)).await;
    }
    let commands: Vec<_> = items(&arguments["commands"]).iter().map(word).collect();
    if !(1..=MAX_COMMANDS).contains(&commands.len()) {
        return Err(alias.wrong(&[format!("`commands` must hold 1 to {MAX_COMMANDS} command lines")]));
    }
    let (job, checks) = choose(caller, &commands, arguments["job"].as_str()).await?;
    ask(caller, "work_start", json!({ "job": job })).await?;

    let deadline = Instant::now() + Duration::from_secs(MAX_WAIT);
    let mut evidence = Vec::new();
    for check in checks {
        let left = deadline.saturating_duration_since(Instant::now()).as_secs();
        let wait = arguments["timeout"].as_u64().unwrap_or(DEFAULT_TIMEOUT).min(left);
        let mut verified =
            ask(caller, "work_verify", json!({ "job": job, "check": check, "wait": wait })).await?;
        if verified["outcome"] == "running" {
            // A timeout stopped the command in Oh My Hermes, and the next check needs the job to itself.
            caller.call("work_cancel", json!({ "job": job })).await;
            caller.call("work_status", json!({ "job": job, "wait": 10 })).await;
            verified = json!({ "evidence": [{ "output": format!("Stopped after {wait} seconds.") }] });
        }
        evidence.push(verified["evidence"][0].clone());
    }
    let mut keep = arguments["truncate"].as_u64().unwrap_or(DEFAULT_TRUNCATE).min(MAX_RESULT as u64) as usize;
    loop {
        let result = report(&job, &commands, &evidence, keep);
        if keep == 0 || result.to_string().len() <= MAX_RESULT {
            return Ok(result);
        }
        keep /= 2;
    }
}

fn state(arguments: &Value) -> Value {
    let parts: Vec<_> =
        ["mode", "instance_id", "lock_key"].iter().filter_map(|key| arguments[key].as_str()).collect();
    let mode = json!((!parts.is_empty()).then(|| parts.join("/")));
    let (name, data) = match word(&arguments["action"]) {
        "load_role" => (&arguments["role"], Value::Null),
        "cancel" => (&mode, json!({ "reason": arguments["reason"] })),
        "lock" | "unlock" if arguments["session_id"].is_string() => {
            (&mode, json!({ "owner": arguments["session_id"] }))
        }
        _ => (&mode, arguments["data"].clone()),
    };
    json!({ "action": arguments["action"], "name": name, "data": data })
}

/// The one job that has a check for every command, and those checks. An open attempt comes first.
async fn choose(
    caller: &Caller<'_>,
    commands: &[&str],
    named: Option<&str>,
) -> Result<(String, Vec<String>), Value> {
    let listed = ask(caller, "work_list", json!({})).await?;
    let eligible = |job: &&Value| named.map_or(job["granted"] == true, |name| job["job"] == name);
    let (mut fitting, mut granted, mut seen) = (Vec::new(), Vec::new(), vec![false; commands.len()]);
    for job in items(&listed["jobs"]).iter().filter(eligible) {
        let prepared = ask(caller, "work_prepare", json!({ "job": job["job"] })).await?;
        let checks = items(&prepared["checks"]);
        granted.extend(
            checks.iter().filter_map(|check| shlex::try_join(items(&check["argv"]).iter().map(word)).ok()),
        );
        let check = |command: &&str| checks.iter().find(|check| is_argv(command, items(&check["argv"])));
        let found: Vec<_> = commands
            .iter()
            .map(|command| check(command).map(|check| word(&check["name"]).to_owned()))
            .collect();
        seen.iter_mut().zip(&found).for_each(|(seen, found)| *seen |= found.is_some());
        fitting.extend(found.into_iter().collect::<Option<Vec<_>>>().map(|checks| (job, checks)));
    }
    if fitting.iter().any(|(job, _)| is_open(job)) {
        fitting.retain(|(job, _)| is_open(job));
    }
    match fitting.as_slice() {
        [(job, checks)] => Ok((word(&job["job"]).to_owned(), checks.clone())),
        [] => {
            let message = match commands.iter().zip(seen).find(|(_, seen)| !seen) {
                Some((command, _)) => {
                    format!("{} is not the exact command of a granted check.", text::quote(command))
                }
                None => "These commands are checks of different jobs.".to_owned(),
            };
            let next = match granted.as_slice() {
                [] => "No check is granted. Ask the operator for a job.".to_owned(),
                _ => format!("The granted ones are: {}", granted.join("; ")),
            };
            Err(Refusal::new(Code::UnknownStep, message, next).to_result())
        }
        several => {
            Err(ambiguous(&several.iter().map(|(job, _)| word(&job["job"])).collect::<Vec<_>>(), "job"))
        }
    }
}

/// A grant holds a program's whole path, and a command line may give only its end. This only
/// chooses a check: what runs is always the grant's own argv.
fn is_argv(command: &str, argv: &[Value]) -> bool {
    let words = shlex::split(command).unwrap_or_default();
    let (Some((program, args)), Some((granted, granted_args))) = (words.split_first(), argv.split_first())
    else {
        return false;
    };
    let program = program.trim_start_matches("./");
    !program.is_empty() && std::path::Path::new(word(granted)).ends_with(program) && granted_args == args
}

fn report(job: &str, commands: &[&str], evidence: &[Value], keep: usize) -> Value {
    let result = |(command, evidence): (&&str, &Value)| {
        let output = word(&evidence["output"]);
        let cut = output.chars().count().saturating_sub(keep);
        json!({
            "command": text::clip(command, 200),
            "exit_code": evidence["exit_code"],
            "output": output.chars().skip(cut).collect::<String>(),
            "truncated": cut > 0 || evidence["artifact"].is_string(),
            "passed": evidence["passed"] == true,
        })
    };
    let results: Vec<_> = commands.iter().zip(evidence).map(result).collect();
    let passed = results.iter().filter(|result| result["passed"] == true).count();
    let summary = format!("{passed} of {} passed", results.len());
    json!({ "ok": true, "job": job, "all_pass": passed == results.len(), "summary": summary, "results": results })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_must_equal_the_whole_argv() {
        let argv = [json!("/usr/bin/make"), json!("test"), json!("A=b c")];
        for command in ["make test 'A=b c'", "/usr/bin/make  test A=b\\ c"] {
            assert!(is_argv(command, &argv), "{command}");
        }
        for command in
            ["make test", "make test 'A=b c' x", "ake test 'A=b c'", "/tmp/make test 'A=b c'", "", "'"]
        {
            assert!(!is_argv(command, &argv), "{command}");
        }
    }
}
