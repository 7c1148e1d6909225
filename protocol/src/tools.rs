//! The tool catalog: all that the broker's agent socket accepts, and nothing administrative.
//!
//! The MCP front end and every plugin list these; the broker checks arguments against them.

use crate::params::{Kind, Param};
use crate::report::Mode;
use crate::{Code, Refusal, bounded, text};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The largest result, in bytes of JSON.
pub const MAX_RESULT: usize = 16 * 1024;
/// The most output that a step's result carries whole, in bytes once escaped as JSON.
pub const MAX_INLINE_OUTPUT: usize = 12_000;
/// The most JSON values in one message. Parsed, a value takes far more memory than its text.
pub const MAX_VALUES: usize = 500_000;
/// Seconds that a call waits before it answers `running`, unless it says otherwise.
pub const DEFAULT_WAIT: u64 = 45;
/// A longer `wait` is cut to this: Hermes gives up on a call after 300 seconds.
pub const MAX_WAIT: u64 = 240;

/// The one request on the agent socket. Its answer is the tool's result, with `ok` in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub tool: String,
    #[serde(deserialize_with = "bounded::deserialize")]
    pub arguments: Value,
    /// The host's id for this call, kept in the receipt.
    pub call_id: Option<String>,
    /// Narrows the agent's own mode; it never widens it.
    pub mode: Mode,
}

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// The least mode that may call it. Tools for observers change nothing.
    pub mode: Mode,
    args: &'static [Arg],
}

/// Name, shape, whether it is required, and description.
struct Arg(&'static str, Shape, bool, &'static str);

enum Shape {
    Text(u64),
    Count,
    OneOf(&'static [&'static str]),
    Object,
}

use Shape::{Count, Object, OneOf, Text};

const JOB: Arg = Arg("job", Text(200), true, "The job's id");
const WAIT: Arg = Arg("wait", Count, false, "Seconds to wait before answering `running`; default 45");
const POLL: Arg = Arg("wait", Count, false, "Seconds to wait for an answer or a change; default 0");
const CONTRACT: Arg = Arg("contract", Text(200), true, "The contract's id");

const JOB_FILE: &str = r#"A job file in TOML. Only what it lists can be done; ask for the least that will do.
id = "fix-tests"
title = "Make the tests pass"
workspace = "/absolute/path"  # leave out if no files are needed
expires = "8h"                # at most 30d
write = ["src/**"]            # file.read/list/search/write/edit/patch/move/delete come built in
pin = ["tests/**"]            # must not change; also hide, cache, tools (read-only paths), env
[steps.test]
run = ["pytest", "-k", "{name}"]  # an argv, never a shell line
params.name = { type = "string", pattern = "\\w+" }  # or integer, boolean, enum (values), path
[checks.suite]                # the proof: at least one check, or a step with required = true
run = ["pytest"]
Steps also take timeout, net = ["host:443"], rate = "3/1h", hold = true, and instead of run:
http = { service = "chat", method = "POST", path = "/x", json = { text = "{text}" } }, with
[services.chat] url, secret (its name), header = "Authorization: Bearer {secret}", allow = ["POST /x"].
A scheduled_task needs schedule = "0 3 * * *" and timezone; on_schedule = ["step"] runs without you.
A research job may write one file: its deliverable."#;

pub const CATALOG: &[Tool] = &[
    Tool {
        name: "work_list",
        description: "List your jobs, with whether each is granted and how far it is. Start here.",
        mode: Mode::Observer,
        args: &[],
    },
    Tool {
        name: "work_prepare",
        description: "Show what a job allows: its paths, steps with their parameters, checks and limits.",
        mode: Mode::Observer,
        args: &[JOB],
    },
    Tool {
        name: "work_start",
        description: "Start an attempt at a granted job. Harmless if one is already running.",
        mode: Mode::Runner,
        args: &[JOB],
    },
    Tool {
        name: "work_step",
        description: "Run one of a job's steps in its sandbox. Built in: file.read {path, offset?, limit?}, \
            file.list {path?, glob?}, file.search {pattern, path?}, file.write {path, content}, \
            file.edit {path, old, new}, file.patch {patch}, file.move {from, to}, file.delete {path}. \
            If the outcome is `running`, poll work_status. Never retry an `unknown`: call work_reconcile.",
        mode: Mode::Runner,
        args: &[
            JOB,
            Arg("step", Text(200), true, "A step from work_prepare"),
            Arg("params", Object, false, "The step's parameters"),
            Arg(
                "key",
                Text(200),
                false,
                "The same key replays the first result; a new key runs the step again",
            ),
            WAIT,
        ],
    },
    Tool {
        name: "work_verify",
        description: "Run a job's checks and record the evidence. Any later edit makes it stale.",
        mode: Mode::Runner,
        args: &[JOB, Arg("check", Text(200), false, "One check; default all"), WAIT],
    },
    Tool {
        name: "work_status",
        description: "Show a job's state, what is running, unknown or stale, and the last result. Runs nothing.",
        mode: Mode::Observer,
        args: &[
            JOB,
            Arg("wait", Count, false, "Seconds to wait for a running step to end, such as 45; default 0"),
        ],
    },
    Tool {
        name: "work_cancel",
        description: "Stop the step or check that a job is running. Its file changes are dropped.",
        mode: Mode::Runner,
        args: &[JOB],
    },
    Tool {
        name: "work_reconcile",
        description: "Take up a job again after a restart, a lapsed lease or an unknown outcome.",
        mode: Mode::Runner,
        args: &[JOB],
    },
    Tool {
        name: "work_finish",
        description: "End the attempt. `complete` needs fresh proof from work_verify; `review` hands proven \
            work to the operator; `block` asks them for help; `release` gives up.",
        mode: Mode::Runner,
        args: &[
            JOB,
            Arg("disposition", OneOf(&["complete", "review", "block", "release"]), false, "Default complete"),
            Arg("note", Text(4000), false, "For the operator"),
        ],
    },
    Tool {
        name: "work_artifact_read",
        description: "Read part of an output that was too long for its result.",
        mode: Mode::Observer,
        args: &[
            JOB,
            Arg("artifact", Text(200), true, "As a result named it"),
            Arg("offset", Count, false, "The first byte; default 0"),
            Arg("length", Count, false, "Bytes; default as many as fit"),
        ],
    },
    Tool {
        name: "contract_propose",
        description: "Ask the operator to approve a new job. Nothing runs until they do; poll contract_get. \
            Without `job` the proposal is only advisory.",
        mode: Mode::Full,
        args: &[
            Arg("type", OneOf(&["external_action", "scheduled_task", "research"]), true, "The kind of work"),
            Arg("title", Text(200), true, "One line"),
            Arg("reason", Text(4000), true, "Why this is needed"),
            Arg("job", Text(32 * 1024), false, JOB_FILE),
            Arg("payload", Object, false, "Details for the operator; writ does not enforce them"),
        ],
    },
    Tool {
        name: "contract_get",
        description: "Show a proposal's status, the constraints that it was approved under, and the operator's note.",
        mode: Mode::Observer,
        args: &[CONTRACT, POLL],
    },
    Tool { name: "contract_list", description: "List your proposals.", mode: Mode::Observer, args: &[] },
    Tool {
        name: "contract_archive",
        description: "Withdraw a proposal, or close one whose work is over. Its grant ends.",
        mode: Mode::Full,
        args: &[CONTRACT],
    },
    Tool {
        name: "state",
        description: "Keep small named notes that outlive a conversation, cancel flags and locks; load a role's text.",
        mode: Mode::Observer,
        args: &[
            Arg(
                "action",
                OneOf(&[
                    "read",
                    "write",
                    "clear",
                    "check",
                    "list",
                    "cancel",
                    "cancel_check",
                    "load_role",
                    "lock",
                    "unlock",
                    "lock_check",
                ]),
                true,
                "What to do",
            ),
            Arg("name", Text(200), false, "The entry, or for load_role the role"),
            Arg("data", Object, false, "For write, the whole entry; for cancel {reason}; for locks {owner}"),
        ],
    },
    Tool {
        name: "ask_owner",
        description: "Ask the operator a question. Ask the same question again to get the answer.",
        mode: Mode::Runner,
        args: &[
            Arg("question", Text(4000), true, "The question"),
            Arg("job", Text(200), false, "The job it is about"),
            WAIT,
        ],
    },
];

pub fn find(name: &str) -> Result<&'static Tool, Refusal> {
    CATALOG.iter().find(|tool| tool.name == name).ok_or_else(|| {
        let next = text::choices(name, CATALOG.iter().map(|tool| tool.name));
        Refusal::new(Code::UnknownTool, format!("There is no tool {}.", text::quote(name)), next)
    })
}

impl Shape {
    /// `None` for an object.
    fn kind(&self) -> Option<Kind> {
        match *self {
            Text(max_length) => Some(Kind::String { pattern: None, max_length }),
            Count => Some(Kind::Integer { min: Some(0), max: None }),
            OneOf(values) => Some(Kind::Enum { values: values.iter().map(|&it| it.to_owned()).collect() }),
            Object => None,
        }
    }

    fn expected(&self) -> String {
        self.kind().map_or_else(|| "a JSON object".to_owned(), |kind| kind.expected())
    }
}

/// Counts without parsing, so that it can be asked of any JSON from an agent.
pub fn has_too_many_values(json: &[u8]) -> bool {
    let (mut values, mut in_string, mut escaped) = (0, false, false);
    for byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b',' | b'[' | b'{' if !in_string => values += 1,
            _ => {}
        }
    }
    values > MAX_VALUES
}

/// Arguments that a host adds to every call for its own use, and then passes on.
const ADDED_BY_HOSTS: [&str; 3] = [
    "wait_for_previous", // Gemini CLI
    "toolCallId",        // n8n
    "task_progress",     // Cline
];

/// Removes the arguments that say nothing to a tool: each null, and those that a host added.
pub fn drop_meaningless(arguments: &mut Map<String, Value>) {
    arguments.retain(|name, value| !value.is_null() && !ADDED_BY_HOSTS.contains(&name.as_str()));
}

/// An object, also when it came as a JSON string or as nothing. The error says what it must be.
pub fn object(value: &Value) -> Result<Map<String, Value>, String> {
    match value {
        Value::Object(fields) => Ok(fields.clone()),
        Value::Null => Ok(Map::new()),
        // The JSON libraries of Lua and PHP write an empty table as a list.
        Value::Array(items) if items.is_empty() => Ok(Map::new()),
        Value::String(text) if text.trim().is_empty() => Ok(Map::new()),
        Value::String(text) => match bounded::parse(text.as_bytes()) {
            Ok(Value::Object(fields)) => Ok(fields),
            Ok(_) => Err(Object.expected()),
            Err(error) => Err(format!("{} ({error})", Object.expected())),
        },
        _ => Err(Object.expected()),
    }
}

impl Tool {
    /// A runner has less than an observer in one way: no proposals and no `state`, even to read.
    pub fn allows(&self, mode: Mode) -> bool {
        let for_runners = self.name.starts_with("work_") || self.name == "ask_owner";
        mode >= self.mode && (mode != Mode::Runner || for_runners)
    }

    pub fn schema(&self) -> Value {
        let property = |Arg(name, shape, _, description): &Arg| {
            let schema = match shape.kind() {
                Some(kind) => Param { description: (*description).to_owned(), ..Param::new(kind) }.schema(),
                None => json!({ "type": "object", "additionalProperties": true, "description": description }),
            };
            ((*name).to_owned(), schema)
        };
        let properties: Map<_, _> = self.args.iter().map(property).collect();
        let required: Vec<_> = self.args.iter().filter(|arg| arg.2).map(|arg| arg.0).collect();
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
    }

    /// Checks a call's arguments, and reports every fault at once. Null counts as absent.
    pub fn check(&self, arguments: &Value) -> Result<Arguments, Refusal> {
        let mut given = object(arguments).map_err(|what| self.wrong(&format!("they must be {what}")))?;
        drop_meaningless(&mut given);
        let (mut checked, mut faults) = (Map::new(), Vec::new());
        for Arg(name, shape, required, _) in self.args {
            let Some(value) = given.remove(*name) else {
                faults.extend(required.then(|| format!("`{name}` is missing")));
                continue;
            };
            let accepted = match shape.kind() {
                Some(kind) => kind.accept(&value, None).ok_or_else(|| kind.expected()),
                None => object(&value).map(Value::Object),
            };
            match accepted {
                Ok(value) => drop(checked.insert((*name).to_owned(), value)),
                Err(what) => faults.push(format!("`{name}` must be {what}")),
            }
        }
        faults
            .extend(given.keys().take(10).map(|name| format!("there is no argument {}", text::quote(name))));
        if faults.is_empty() { Ok(Arguments(checked)) } else { Err(self.wrong(&faults.join("; "))) }
    }

    fn wrong(&self, faults: &str) -> Refusal {
        let describe =
            |arg: &Arg| format!("{}{} ({})", arg.0, if arg.2 { "" } else { "?" }, arg.1.expected());
        let next = match self.args.iter().map(describe).collect::<Vec<_>>().as_slice() {
            [] => "It takes no arguments.".to_owned(),
            expected => format!("Expected: {}.", expected.join("; ")),
        };
        Refusal::new(Code::InvalidParams, format!("Wrong arguments for {}: {faults}.", self.name), next)
    }
}

/// Arguments that fit their tool.
#[derive(Clone, Debug)]
pub struct Arguments(Map<String, Value>);

impl Arguments {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str()
    }

    /// A text argument that the tool requires.
    pub fn required(&self, name: &str) -> &str {
        self.text(name).unwrap_or_default()
    }

    pub fn count(&self, name: &str) -> Option<u64> {
        self.0.get(name)?.as_u64()
    }

    pub fn object(&self, name: &str) -> Option<&Map<String, Value>> {
        self.0.get(name)?.as_object()
    }

    pub fn wait(&self, default: u64) -> std::time::Duration {
        std::time::Duration::from_secs(self.count("wait").unwrap_or(default).min(MAX_WAIT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_work_as_models_send_them() {
        let sent = json!({ "job": "j", "step": "s", "params": "{\"a\":1}", "key": null, "wait": "3" });
        let arguments = find("work_step").unwrap().check(&sent).unwrap();
        assert_eq!(arguments.object("params").unwrap()["a"], 1);
        assert_eq!((arguments.text("key"), arguments.count("wait")), (None, Some(3)));
    }

    #[test]
    fn every_fault_is_reported_with_what_was_expected() {
        let refusal =
            find("work_step").unwrap().check(&json!({ "jbo": "j", "step": [], "wait": -1 })).unwrap_err();
        assert_eq!(refusal.code, Code::InvalidParams);
        for fault in ["`job` is missing", "`step` must be a string", "`wait` must be an integer", "`jbo`"] {
            assert!(refusal.message.contains(fault), "{}", refusal.message);
        }
        assert!(refusal.next.contains("params? (a JSON object)"));
    }

    #[test]
    fn an_object_sent_as_a_string_has_the_same_limit_on_values() {
        let sent = |count| object(&json!(json!({ "a": vec![0; count] }).to_string()));
        assert!(sent(1000).is_ok() && sent(10_000).unwrap_err().contains("10000 JSON values"));
    }
}
