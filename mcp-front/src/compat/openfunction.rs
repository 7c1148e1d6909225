//! OpenFunction's `of_work_*` tools: the same calls under other names.

use super::{Alias, Arg, Reply, ambiguous, ask, is_open, items, word};
use crate::Caller;
use serde_json::{Value, json};
use writ_protocol::tools::MAX_RESULT;
use writ_protocol::{Code, Refusal, Timestamp};

const ITEM: Arg = Arg("workItemId", "string", true, "The job's id");
const CURRENT: Arg = Arg("workItemId", "string", false, "Needed only while several attempts are open");
const RENAMED: [(&str, &str); 4] =
    [("workItemId", "job"), ("stepKey", "step"), ("stepId", "check"), ("artifactId", "artifact")];

pub const ALIASES: &[Alias] = &[
    Alias {
        name: "of_work_prepare",
        description: "Show what a work item allows, and whether it is granted.",
        tool: "work_prepare",
        args: &[ITEM],
    },
    Alias {
        name: "of_work_start",
        description: "Start an attempt at a work item.",
        tool: "work_start",
        args: &[ITEM],
    },
    Alias {
        name: "of_work_step",
        description: "Run a step of the current attempt.",
        tool: "work_step",
        args: &[
            Arg("stepKey", "string", true, "A step from of_work_prepare"),
            Arg("params", "object", false, "The step's parameters"),
            CURRENT,
        ],
    },
    Alias {
        name: "of_work_verify",
        description: "Run a check of the current attempt, and record the evidence.",
        tool: "work_verify",
        args: &[Arg("stepId", "string", false, "One check; default all"), CURRENT],
    },
    Alias {
        name: "of_work_status",
        description: "Show the current attempt.",
        tool: "work_status",
        args: &[CURRENT],
    },
    Alias {
        name: "of_work_reconcile",
        description: "Take up the current attempt again after a restart or an unknown outcome.",
        tool: "work_reconcile",
        args: &[CURRENT],
    },
    Alias {
        name: "of_work_finish",
        description: "End the current attempt. Completing it needs fresh proof from of_work_verify.",
        tool: "work_finish",
        args: &[
            Arg("disposition", "string", false, "complete (the default), review, block or release"),
            CURRENT,
        ],
    },
    Alias {
        name: "of_work_artifact_read",
        description: "Read part of an output that was too long for its result.",
        tool: "work_artifact_read",
        args: &[
            Arg("artifactId", "string", true, "As a result named it"),
            Arg("offset", "integer", false, "The first byte"),
            Arg("length", "integer", false, "Bytes"),
            CURRENT,
        ],
    },
];

pub async fn call(caller: &Caller<'_>, alias: &Alias, mut arguments: Value) -> Reply {
    for (theirs, ours) in RENAMED {
        if let Some(value) = arguments.as_object_mut().and_then(|all| all.remove(theirs)) {
            arguments[ours] = value;
        }
    }
    if arguments["job"].is_null() {
        arguments["job"] = current(items(&ask(caller, "work_list", json!({})).await?["jobs"]))?;
    }
    let mut result = ask(caller, alias.tool, arguments).await?;
    // Its steps returned data, so output that is a JSON object is also given as one.
    if let Ok(data @ Value::Object(_)) = serde_json::from_str(word(&result["output"]))
        && result.to_string().len() + data.to_string().len() + r#","result":"#.len() <= MAX_RESULT
    {
        result["result"] = data;
    }
    Ok(result)
}

/// The job of the open attempt, or else of the attempt that ended last.
fn current(jobs: &[Value]) -> Reply {
    let open: Vec<_> = jobs.iter().filter(|job| is_open(job)).map(|job| word(&job["job"])).collect();
    let ended = jobs.iter().filter(|job| job["attempt"].is_string());
    match (open.as_slice(), ended.max_by_key(|job| word(&job["since"]).parse::<Timestamp>().ok())) {
        ([job], _) => Ok(json!(job)),
        ([], Some(job)) => Ok(job["job"].clone()),
        ([], None) => {
            Err(Refusal::new(Code::NotRunning, "You have no attempt.", "Call of_work_start.").to_result())
        }
        (several, _) => Err(ambiguous(several, "workItemId")),
    }
}
