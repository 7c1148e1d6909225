//! Each tool's arguments. Its schema is derived from these, so a field's comment is what a model reads.
//!
//! A string needs a greatest length. A comment on an enum's variant would change the form of its schema.

use crate::report::ContractType;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A call whose arguments fit. Each variant has its tool's name.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arguments {
    WorkList(WorkList),
    WorkPrepare(WorkPrepare),
    WorkStart(OfJob),
    WorkStep(WorkStep),
    WorkVerify(WorkVerify),
    WorkStatus(WorkStatus),
    WorkCancel(OfJob),
    WorkReconcile(OfJob),
    WorkFinish(WorkFinish),
    WorkArtifactRead(WorkArtifactRead),
    WorkRequest(WorkRequest),
    ContractPropose(ContractPropose),
    ContractGet(ContractGet),
    ContractList(Nothing),
    ContractArchive(ContractArchive),
    State(State),
    AskOwner(AskOwner),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OfJob {
    /// The job's id
    #[schemars(length(max = 200))]
    pub job: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkPrepare {
    /// The job's id
    #[schemars(length(max = 200))]
    pub job: String,
    /// Describe only this step
    #[schemars(length(max = 200))]
    pub step: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkList {
    /// The `next_offset` of a list that was cut; default 0
    pub offset: Option<u64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkStep {
    /// The job's id
    #[schemars(length(max = 200))]
    pub job: String,
    /// A step from work_prepare
    #[schemars(length(max = 200))]
    pub step: String,
    /// The step's parameters
    pub params: Option<Map<String, Value>>,
    /// The same key replays the first result; a new key runs the step again
    #[schemars(length(max = 200))]
    pub key: Option<String>,
    /// Seconds to wait before answering `running`; default 45
    pub wait: Option<u64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkVerify {
    /// The job's id
    #[schemars(length(max = 200))]
    pub job: String,
    /// One check; default all
    #[schemars(length(max = 200))]
    pub check: Option<String>,
    /// Seconds to wait before answering `running`; default 45
    pub wait: Option<u64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkStatus {
    /// The job's id
    #[schemars(length(max = 200))]
    pub job: String,
    /// Seconds to wait for a running step to end, such as 45; default 0
    pub wait: Option<u64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkFinish {
    /// The job's id
    #[schemars(length(max = 200))]
    pub job: String,
    /// Default complete
    pub disposition: Option<Disposition>,
    /// For the operator
    #[schemars(length(max = 4000))]
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Disposition {
    Complete,
    Review,
    Block,
    Release,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkArtifactRead {
    /// The job's id
    #[schemars(length(max = 200))]
    pub job: String,
    /// As a result named it
    #[schemars(length(max = 200))]
    pub artifact: String,
    /// The first byte; default 0
    pub offset: Option<u64>,
    /// Bytes; default as many as fit
    pub length: Option<u64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContractPropose {
    /// The kind of work
    #[serde(rename = "type")]
    pub kind: ContractType,
    /// One line
    #[schemars(length(max = 200))]
    pub title: String,
    /// Why this is needed
    #[schemars(length(max = 4000))]
    pub reason: String,
    #[schemars(length(max = 32768), description = JOB_FILE)]
    pub job: Option<String>,
    /// Details for the operator; writ does not enforce them
    pub payload: Option<Map<String, Value>>,
}

const JOB_FILE: &str = r#"A job file in TOML. Only what it lists can be done; ask for the least that will do.
id = "fix-tests"
title = "Make the tests pass"
workspace = "/absolute/path"  # leave out if no files are needed
expires = "8h"                # at most 30d
write = ["src/**"]            # file.read/list/search/write/edit/patch/move/delete come built in
pin = ["tests/**"]            # must not change; also hide, cache, tools (read-only paths), env
pin_existing = ["spec/**"]    # the same, but new files may be added where write allows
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

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkRequest {
    /// The job's id
    #[schemars(length(max = 200))]
    pub job: String,
    /// Why, for the operator
    #[schemars(length(max = 1000))]
    pub reason: String,
    /// More paths or patterns to change
    pub write: Option<Vec<String>>,
    /// More host:port to reach
    pub net: Option<Vec<String>>,
    /// The step or check that net is for; default the shell
    #[schemars(length(max = 200))]
    pub step: Option<String>,
    /// More absolute paths to read and run
    pub tools: Option<Vec<String>>,
    /// New [steps.NAME] tables, in TOML
    #[schemars(length(max = 16000))]
    pub steps: Option<String>,
    /// Higher limits, such as {"memory": "8GiB"}
    pub limits: Option<Map<String, Value>>,
    /// How much longer, such as 2h
    #[schemars(length(max = 40))]
    pub expires: Option<String>,
    /// Seconds to wait for the decision; default 0
    pub wait: Option<u64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContractGet {
    /// The contract's id
    #[schemars(length(max = 200))]
    pub contract: String,
    /// Seconds to wait for an answer or a change; default 0
    pub wait: Option<u64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContractArchive {
    /// The contract's id
    #[schemars(length(max = 200))]
    pub contract: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct State {
    /// What to do
    pub action: StateAction,
    /// The entry, or for load_role the role
    #[schemars(length(max = 200))]
    pub name: Option<String>,
    /// For write, the whole entry; for cancel {reason}; for locks {owner}
    pub data: Option<Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StateAction {
    Read,
    Write,
    Clear,
    Check,
    List,
    Cancel,
    CancelCheck,
    LoadRole,
    Lock,
    Unlock,
    LockCheck,
}

impl StateAction {
    pub fn only_reads(self) -> bool {
        matches!(
            self,
            Self::Read | Self::Check | Self::List | Self::CancelCheck | Self::LoadRole | Self::LockCheck
        )
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AskOwner {
    /// The question
    #[schemars(length(max = 4000))]
    pub question: String,
    /// The job it is about
    #[schemars(length(max = 200))]
    pub job: Option<String>,
    /// Seconds to wait before answering `running`; default 45
    pub wait: Option<u64>,
}
