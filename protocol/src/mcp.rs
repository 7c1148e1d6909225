//! Other MCP servers under a grant. Each granted tool is a step, whose action says how its server is reached.

mod arguments;

pub use arguments::{check as check_arguments, schema as shown_schema};

use crate::job::{Job, Step};
use crate::{Digest, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// The most servers that one job may have.
pub const MAX_SERVERS: usize = 16;
/// The most images and other files that one result may have.
pub const MAX_ATTACHMENTS: usize = 16;
/// A structured result of more bytes than this is an attachment.
pub const MAX_INLINE_STRUCTURED: usize = 6000;

/// What makes a step a call to a server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mcp {
    pub server: String,
    /// A step without one only lists the server's tools. No job file can have such a step.
    pub tool: Option<Tool>,
}

/// A tool as its server defines it. The server's hints, such as `readOnlyHint`, are not kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// JSON with its keys in order. As text it keeps its digest, however deep it is and whatever numbers it has.
    pub input_schema: String,
    pub output_schema: Option<String>,
}

impl Tool {
    pub fn new(name: &str, description: &str, input_schema: Value, output_schema: Option<Value>) -> Self {
        let in_order = |mut schema: Value| {
            schema.sort_all_objects();
            text::json(&schema)
        };
        Self {
            name: name.to_owned(),
            description: description.to_owned(),
            input_schema: in_order(input_schema),
            output_schema: output_schema.map(in_order),
        }
    }

    /// Null until the server has been asked.
    pub fn schema(&self) -> Value {
        serde_json::from_str(&self.input_schema).unwrap_or_default()
    }

    /// The arguments that its schema names.
    pub fn arguments(&self) -> Vec<String> {
        self.schema()["properties"].as_object().map(|all| all.keys().cloned().collect()).unwrap_or_default()
    }
}

/// A part of a tool's result that is not text. The broker keeps it as an artifact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attachment {
    pub kind: AttachmentKind,
    pub mime_type: String,
    pub bytes: u64,
    pub digest: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AttachmentKind {
    Image,
    Audio,
    Resource,
    /// A structured result that was too long to be shown.
    Structured,
}

/// The name of the artifact that holds an execution's attachment. The first has the number 1.
pub fn artifact(execution: &str, number: usize) -> String {
    format!("{execution}.{number}")
}

impl Step {
    pub fn server(&self) -> Option<&str> {
        Some(&self.mcp.as_ref()?.server)
    }

    pub fn tool(&self) -> Option<&Tool> {
        self.mcp.as_ref()?.tool.as_ref()
    }
}

impl Job {
    /// Each server, with the steps that are its tools.
    pub fn servers(&self) -> BTreeMap<&str, Vec<(&str, &Step)>> {
        let mut servers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (name, step) in &self.steps {
            if let Some(server) = step.server() {
                servers.entry(server).or_default().push((name.as_str(), step));
            }
        }
        servers
    }

    /// Whether one of its servers gets this secret, or reaches a service that does.
    pub fn has_server_with(&self, secret: &str) -> bool {
        let mut reaches =
            self.steps.values().filter(|step| step.mcp.is_some()).map(|step| &step.action.reach);
        reaches.any(|reach| {
            let of_services =
                reach.services.iter().filter_map(|name| self.services.get(name)?.secret.as_ref());
            reach.secrets.values().chain(of_services).any(|name| name == secret)
        })
    }

    /// Whether all that it can do is to ask HTTP servers for their tools.
    pub fn only_lists_tools(&self) -> bool {
        let only_lists =
            |step: &Step| step.mcp.is_some() && step.tool().is_none() && step.action.work.command().is_none();
        self.checks.is_empty() && self.steps.values().all(|step| only_lists(step) && step.readback.is_none())
    }
}
