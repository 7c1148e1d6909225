//! The tool catalog: all that the broker's agent socket accepts, and nothing administrative.
//!
//! The MCP front end and every plugin list these; the broker checks arguments against them.

pub mod arguments;
pub mod results;

pub use arguments::Arguments;

use crate::params::{Kind, Param};
use crate::report::Mode;
use crate::{Code, Refusal, bounded, text};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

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
    /// For a command in the shell: its input and output pass through, as [`crate::shell`] describes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub streams: bool,
    /// Such a command starts an attempt if none is open, unless this is set.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_start: bool,
}

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// The least mode that may call it. Tools for observers change nothing.
    pub mode: Mode,
    schema_of: fn() -> Schema,
}

/// One property of a tool's derived schema.
struct Argument {
    name: String,
    shape: Shape,
    required: bool,
    description: String,
}

enum Shape {
    Plain(Kind),
    Object,
    /// Of strings.
    List,
}

/// The most items in a list, and the most bytes in each.
const MAX_LIST: (usize, usize) = (50, 1024);
const AN_OBJECT: &str = "a JSON object";

pub const CATALOG: &[Tool] = &[
    Tool {
        name: "work_list",
        description: "Start here: list your writ jobs. Each says whether it is granted and how far it is.",
        mode: Mode::Observer,
        schema_of: schema_of::<arguments::WorkList>,
    },
    Tool {
        name: "work_prepare",
        description: "Show what a job allows. That is its paths, steps with their parameters, checks and limits.",
        mode: Mode::Observer,
        schema_of: schema_of::<arguments::WorkPrepare>,
    },
    Tool {
        name: "work_start",
        description: "Start an attempt at a granted job. Harmless if one is already running.",
        mode: Mode::Runner,
        schema_of: schema_of::<arguments::OfJob>,
    },
    Tool {
        name: "work_step",
        description: "Run one of a job's steps in its sandbox. Built in: file.read {path, offset?, limit?}, \
            file.list {path?, glob?}, file.search {pattern, path?}, file.write {path, content}, \
            file.edit {path, old, new}, file.patch {patch}, file.move {from, to}, file.delete {path}. \
            A job with a shell also has shell {command, stdin?, cwd?}. \
            If the outcome is `running`, poll work_status. Never retry an `unknown`: call work_reconcile.",
        mode: Mode::Runner,
        schema_of: schema_of::<arguments::WorkStep>,
    },
    Tool {
        name: "work_verify",
        description: "Run a job's checks and record the evidence. Any later edit makes it stale.",
        mode: Mode::Runner,
        schema_of: schema_of::<arguments::WorkVerify>,
    },
    Tool {
        name: "work_status",
        description: "Show a job's state, or wait for its step. Says what is running, unknown or stale, and the last result. Runs nothing.",
        mode: Mode::Observer,
        schema_of: schema_of::<arguments::WorkStatus>,
    },
    Tool {
        name: "work_cancel",
        description: "Stop the step or check that a job is running. Its file changes are dropped.",
        mode: Mode::Runner,
        schema_of: schema_of::<arguments::OfJob>,
    },
    Tool {
        name: "work_reconcile",
        description: "Take up an interrupted job again. For after a restart, a lapsed lease or an unknown outcome.",
        mode: Mode::Runner,
        schema_of: schema_of::<arguments::OfJob>,
    },
    Tool {
        name: "work_finish",
        description: "End the attempt, and land its draft. `complete` needs fresh proof from work_verify; `review` hands proven \
            work to the operator; `block` asks them for help; `release` gives up.",
        mode: Mode::Runner,
        schema_of: schema_of::<arguments::WorkFinish>,
    },
    Tool {
        name: "work_artifact_read",
        description: "Read part of an output that was too long for its result.",
        mode: Mode::Observer,
        schema_of: schema_of::<arguments::WorkArtifactRead>,
    },
    Tool {
        name: "work_request",
        description: "Ask the operator for a little more in a job. A refusal's `request` holds the arguments. \
            Repeat the call to get the decision.",
        mode: Mode::Full,
        schema_of: schema_of::<arguments::WorkRequest>,
    },
    Tool {
        name: "contract_propose",
        description: "Ask the operator to approve a new job. Nothing runs until they do; poll contract_get. \
            Without `job` the proposal is only advisory.",
        mode: Mode::Full,
        schema_of: schema_of::<arguments::ContractPropose>,
    },
    Tool {
        name: "contract_get",
        description: "Show what became of a proposal. Gives its status, the constraints that it was approved under, and the operator's note.",
        mode: Mode::Observer,
        schema_of: schema_of::<arguments::ContractGet>,
    },
    Tool {
        name: "contract_list",
        description: "List your proposals.",
        mode: Mode::Observer,
        schema_of: schema_of::<arguments::Nothing>,
    },
    Tool {
        name: "contract_archive",
        description: "Withdraw a proposal, or close one whose work is over. Its grant ends.",
        mode: Mode::Full,
        schema_of: schema_of::<arguments::ContractArchive>,
    },
    Tool {
        name: "state",
        description: "Keep small named notes that outlive a conversation. Also cancel flags and locks; load a role's text.",
        mode: Mode::Observer,
        schema_of: schema_of::<arguments::State>,
    },
    Tool {
        name: "ask_owner",
        description: "Ask the operator a question. Ask the same question again to get the answer.",
        mode: Mode::Runner,
        schema_of: schema_of::<arguments::AskOwner>,
    },
];

pub fn find(name: &str) -> Result<&'static Tool, Refusal> {
    CATALOG.iter().find(|tool| tool.name == name).ok_or_else(|| {
        let next = text::choices(name, CATALOG.iter().map(|tool| tool.name));
        Refusal::new(Code::UnknownTool, format!("There is no tool {}.", text::quote(name)), next)
    })
}

/// How long a call waits, if it asked for `given` seconds.
pub fn wait(given: Option<u64>, default: u64) -> Duration {
    Duration::from_secs(given.unwrap_or(default).min(MAX_WAIT))
}

fn schema_of<T: JsonSchema>() -> Schema {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>()
}

impl Argument {
    fn all_in(schema: &Schema) -> Vec<Self> {
        let schema = schema.as_value();
        let required = schema["required"].as_array().map(Vec::as_slice).unwrap_or_default();
        let properties = schema["properties"].as_object().into_iter().flatten();
        let argument = |(name, property): (&String, &Value)| Self {
            name: name.clone(),
            shape: shape_of(property),
            required: required.contains(&json!(name)),
            description: property["description"].as_str().unwrap_or_default().to_owned(),
        };
        properties.map(argument).collect()
    }

    fn expected(&self) -> String {
        match &self.shape {
            Shape::Plain(kind) => kind.expected(),
            Shape::Object => AN_OBJECT.to_owned(),
            Shape::List => {
                format!("a list of at most {} strings, of up to {} bytes each", MAX_LIST.0, MAX_LIST.1)
            }
        }
    }

    fn accept(&self, value: &Value) -> Result<Value, String> {
        match &self.shape {
            Shape::Plain(kind) => kind.accept(value, None).ok_or_else(|| kind.expected()),
            Shape::Object => object(value).map(Value::Object),
            Shape::List => list(value).map(Value::from).ok_or_else(|| self.expected()),
        }
    }
}

fn shape_of(property: &Value) -> Shape {
    match kind_of(property) {
        Some(kind) => Shape::Plain(kind),
        None if property["items"].is_object() => Shape::List,
        None => Shape::Object,
    }
}

/// A list, also when it came as a JSON string, or as its only item.
fn list(value: &Value) -> Option<Vec<String>> {
    let items: Vec<String> = match value {
        Value::String(text) if text.trim().is_empty() => Vec::new(),
        Value::String(text) => serde_json::from_str(text).unwrap_or_else(|_| vec![text.clone()]),
        value => Vec::deserialize(value).ok()?,
    };
    (items.len() <= MAX_LIST.0 && items.iter().all(|item| item.len() <= MAX_LIST.1)).then_some(items)
}

/// One of some words, a string with a greatest length, or a count.
fn kind_of(property: &Value) -> Option<Kind> {
    if let Some(values) = property["enum"].as_array() {
        return Some(Kind::Enum {
            values: values.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
        });
    }
    if let Some(max_length) = property["maxLength"].as_u64() {
        return Some(Kind::String { pattern: None, max_length });
    }
    property["minimum"].as_i64().map(|min| Kind::Integer { min: Some(min), max: None })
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
            Ok(_) => Err(AN_OBJECT.to_owned()),
            Err(error) => Err(format!("{AN_OBJECT} ({error})")),
        },
        _ => Err(AN_OBJECT.to_owned()),
    }
}

impl Tool {
    /// A runner has less than an observer in one way: no proposals and no `state`, even to read.
    pub fn allows(&self, mode: Mode) -> bool {
        let for_runners = self.name.starts_with("work_") || self.name == "ask_owner";
        mode >= self.mode && (mode != Mode::Runner || for_runners)
    }

    /// The derived schema, in the plain form that every host takes: no `null`, no `format` and no references.
    pub fn schema(&self) -> Value {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for argument in self.arguments() {
            let description = argument.description.clone();
            let schema = match &argument.shape {
                Shape::List => {
                    json!({ "type": "array", "items": { "type": "string" }, "description": description })
                }
                Shape::Plain(kind) => Param { description, ..Param::new(kind.clone()) }.schema(),
                Shape::Object => {
                    json!({ "type": "object", "additionalProperties": true, "description": description })
                }
            };
            properties.insert(argument.name.clone(), schema);
            if argument.required {
                required.push(&argument.name);
            }
        }
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
    }

    /// Checks a call's arguments, and reports every fault at once. Null counts as absent.
    pub fn check(&self, arguments: &Value) -> Result<Arguments, Refusal> {
        let mut given = object(arguments).map_err(|what| self.wrong(&format!("they must be {what}")))?;
        drop_meaningless(&mut given);
        let (mut checked, mut faults) = (Map::new(), Vec::new());
        for argument in self.arguments() {
            let name = &argument.name;
            match given.remove(name).map(|value| argument.accept(&value)) {
                Some(Ok(value)) => {
                    checked.insert(name.clone(), value);
                }
                Some(Err(what)) => faults.push(format!("`{name}` must be {what}")),
                None if argument.required => faults.push(format!("`{name}` is missing")),
                None => {}
            }
        }
        for name in given.keys().take(10) {
            faults.push(format!("there is no argument {}", text::quote(name)));
        }
        if !faults.is_empty() {
            return Err(self.wrong(&faults.join("; ")));
        }
        let tagged = Value::from_iter([(self.name, Value::Object(checked))]);
        serde_json::from_value(tagged).map_err(|error| self.wrong(&error.to_string()))
    }

    fn arguments(&self) -> &'static [Argument] {
        static BY_TOOL: LazyLock<BTreeMap<&str, Vec<Argument>>> = LazyLock::new(|| {
            CATALOG.iter().map(|tool| (tool.name, Argument::all_in(&(tool.schema_of)()))).collect()
        });
        BY_TOOL.get(self.name).map(Vec::as_slice).unwrap_or_default()
    }

    fn wrong(&self, faults: &str) -> Refusal {
        let describe = |argument: &Argument| {
            let mark = if argument.required { "" } else { "?" };
            format!("{}{mark} ({})", argument.name, argument.expected())
        };
        let next = match self.arguments().iter().map(describe).collect::<Vec<_>>().as_slice() {
            [] => "It takes no arguments.".to_owned(),
            expected => format!("Expected: {}.", expected.join("; ")),
        };
        Refusal::new(Code::InvalidParams, format!("Wrong arguments for {}: {faults}.", self.name), next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_work_as_models_send_them() {
        let sent = json!({ "job": "j", "step": "s", "params": "{\"a\":1}", "key": null, "wait": "3" });
        let arguments = find("work_step").unwrap().check(&sent).unwrap();
        let Arguments::WorkStep(step) = arguments else { panic!("{arguments:?}") };
        assert_eq!(step.params.unwrap()["a"], 1);
        assert_eq!((step.key, step.wait), (None, Some(3)));
    }

    #[test]
    fn all_that_fits_a_schema_fits_its_struct() {
        for tool in CATALOG {
            let sample = |argument: &Argument| match &argument.shape {
                Shape::List => json!(["a"]),
                Shape::Plain(Kind::Enum { values }) => json!(values.last()),
                Shape::Plain(_) => json!(1),
                Shape::Object => json!({}),
            };
            for only_required in [true, false] {
                let arguments =
                    tool.arguments().iter().filter(|argument| argument.required || !only_required);
                let sent: Value = arguments.map(|argument| (&argument.name, sample(argument))).collect();
                assert!(tool.check(&sent).is_ok(), "{}: {sent}", tool.name);
            }
        }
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
