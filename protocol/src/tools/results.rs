//! Each tool's result. A field that is empty is often left out, since it would only cost a model its attention.
//!
//! The crates that root links do without `schemars`, so a field of one of their types says what it is in JSON.

use crate::amendment::Amendment;
use crate::ids::{AttemptId, ContractId, ExecutionId, QuestionId};
use crate::job::{Limits, Schedule};
use crate::receipt::Outcome;
use crate::report::{AttemptState, ContractStatus, ContractType, ExecutionSummary, GrantState};
use crate::{Code, Digest, Refusal, Timestamp, text};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde::Serialize;
use serde_json::{Map, Value};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ToolResult {
    Refused(Refused),
    JobList(JobList),
    JobDescription(Box<JobDescription>),
    NotStarted(NotStarted),
    Attempt(AttemptResult),
    Status(Box<AttemptStatus>),
    Step(Box<StepResult>),
    Checks(CheckResults),
    Running(Running),
    Reconciling(Reconciling),
    Cancelled(Cancelled),
    NothingToCancel(NothingToCancel),
    Artifact(ArtifactPiece),
    Contract(Box<ContractDescription>),
    ContractList(ContractList),
    Request(RequestResult),
    Question(QuestionResult),
    State(StateResult),
}

impl ToolResult {
    /// The JSON Schema that every result fits. Each kind of result has its own entry in `$defs`.
    pub fn schema() -> Schema {
        SchemaSettings::default().for_serialize().into_generator().into_root_schema_for::<Self>()
    }

    /// The outcome of the step that this is about, if it is about one.
    pub fn outcome(&self) -> Option<Outcome> {
        match self {
            Self::Step(step) => Some(step.outcome),
            Self::Refused(refused) => refused.outcome,
            _ => None,
        }
    }
}

impl From<Refusal> for ToolResult {
    fn from(why: Refusal) -> Self {
        Self::Refused(Refused::from(&why))
    }
}

impl From<&Refusal> for Refused {
    fn from(why: &Refusal) -> Self {
        let (message, next) = (text::clip(&why.message, 6000), text::clip(&why.next, 3000));
        Self {
            ok: false,
            code: why.code,
            message,
            ran: false,
            next,
            execution: None,
            outcome: None,
            request: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Refused {
    pub ok: bool,
    #[schemars(with = "String")]
    pub code: Code,
    pub message: String,

    /// True only for a run whose end the journal has not taken yet.
    pub ran: bool,
    pub next: String,

    /// For a step that was refused after its admission.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution: Option<ExecutionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,

    /// The arguments of a `work_request` for the authority that was lacking.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<RequestArguments>>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct JobList {
    pub ok: bool,
    pub jobs: Vec<ListedJob>,
    pub next: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<u64>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ListedJob {
    pub job: String,
    pub title: String,
    pub granted: bool,
    pub grant: Option<GrantState>,
    pub state: Option<AttemptState>,
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    pub attempt: Option<AttemptId>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct JobDescription {
    pub ok: bool,
    pub job: String,
    pub title: String,
    pub granted: bool,
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<Timestamp>,
    pub may_complete: bool,

    /// Steps work on a private copy of the workspace, which lands when the attempt is finished.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub draft: bool,
    pub scope: Scope,
    pub steps: Vec<StepDescription>,
    pub checks: Vec<CheckDescription>,
    #[schemars(with = "BTreeMap<String, u64>")]
    pub limits: Limits,
    pub next: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub on_failure: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,

    /// Names the whole description, when it is too long for one result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact: Option<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Scope {
    pub workspace: Option<String>,
    #[serde(flatten)]
    pub paths: Option<ScopePaths>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ScopePaths {
    pub write: Vec<String>,
    pub hide: Vec<String>,
    pub pin: Vec<String>,
    /// What these matched at the review must stay as it is. New files may be added where `write` allows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pin_existing: Vec<String>,
    pub cache: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct ActionDescription {
    pub name: String,
    pub description: String,

    /// A built-in step has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub argv: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub net: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct StepDescription {
    #[serde(flatten)]
    pub action: ActionDescription,

    /// A JSON Schema.
    pub params: Value,

    /// For a server's tool: the JSON Schema of `structured` in its result. It is given for a single `step` only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hold: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reaches_outside: bool,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CheckDescription {
    #[serde(flatten)]
    pub action: ActionDescription,
    pub required: bool,
}

/// The status of a job that has no attempt.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct NotStarted {
    pub ok: bool,
    pub job: String,

    /// Always null.
    pub state: (),
    pub granted: bool,
    pub next: String,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct AttemptResult {
    pub ok: bool,
    pub job: String,
    pub attempt: AttemptId,
    pub state: AttemptState,
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub cause: Option<Code>,
    pub unknown: Vec<ExecutionId>,
    pub next: String,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct AttemptStatus {
    #[serde(flatten)]
    pub attempt: AttemptResult,
    pub granted: bool,
    pub running: Option<ExecutionSummary>,
    pub held: Vec<ExecutionId>,
    pub stale: Vec<String>,

    /// Each part of the proof, and `passed`, `failed`, `stale` or `missing`.
    pub proof: Map<String, Value>,
    pub remaining: Remaining,

    /// The result of the latest step or checks.
    pub last: Option<ToolResult>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Remaining {
    pub actions: u64,
    pub attempts: Option<u64>,
    pub seconds: u64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StepResult {
    pub ok: bool,
    pub execution: ExecutionId,
    pub step: String,
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    pub changed: Vec<String>,
    pub discarded: Vec<String>,
    pub replayed: bool,
    #[serde(flatten)]
    pub run: RunOutput,

    /// What a built-in step adds, such as a file's `digest`. None has the name of another field here.
    #[serde(flatten)]
    pub fields: Map<String, Value>,

    /// The structured result of a server's tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub structured: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attached>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub discarded_because: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    #[serde(flatten)]
    pub failure: Option<StepFailure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<String>,

    /// The arguments of a `work_request` for the authority that was lacking.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<RequestArguments>>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StepFailure {
    #[schemars(with = "String")]
    pub code: Code,
    pub message: String,
    pub ran: bool,
}

/// What a step or a check printed, and what stood in its way.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct RunOutput {
    /// The status of an HTTP reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,

    /// Names the whole output, when `output` is not all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact: Option<ExecutionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_bytes: Option<u64>,
    pub output: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<Denied>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Denied {
    pub to: String,
    pub why: String,
    pub allow_with: Option<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CheckResults {
    pub ok: bool,
    pub passed: bool,
    pub evidence: Vec<CheckResult>,
    pub next: String,

    /// The arguments of a `work_request` for the authority that was lacking.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<RequestArguments>>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CheckResult {
    pub check: String,
    pub passed: bool,
    pub required: bool,
    pub execution: ExecutionId,
    pub cache_warm: bool,
    #[schemars(with = "Option<String>")]
    pub inputs: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(flatten)]
    pub run: RunOutput,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// A step or a check that did not end within the call's `wait`. It has the fields of one that did, empty.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Running {
    pub ok: bool,
    pub execution: Option<ExecutionId>,
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    pub output: String,
    pub changed: Vec<String>,
    pub discarded: Vec<String>,
    pub replayed: bool,
    pub next: String,

    /// This and `evidence` are only for checks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Vec<CheckResult>>,
}

/// A readback did not end within the call's wait.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Reconciling {
    pub ok: bool,
    pub state: Option<AttemptState>,
    pub next: String,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Cancelled {
    pub ok: bool,
    pub cancelled: bool,
    pub execution: Option<ExecutionId>,
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct NothingToCancel {
    pub ok: bool,
    pub cancelled: bool,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ArtifactPiece {
    pub ok: bool,
    pub artifact: String,
    pub offset: u64,
    pub size: u64,
    #[serde(flatten)]
    pub content: Content,
    pub length: u64,
    pub next_offset: Option<u64>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Text(String),
    Base64(String),
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ContractSummary {
    pub contract: ContractId,

    #[serde(rename = "type")]
    pub kind: ContractType,
    pub title: String,
    pub status: ContractStatus,
    pub advisory: bool,
    pub job: Option<String>,
    #[schemars(with = "String")]
    pub proposed_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct RequestResult {
    pub ok: bool,
    pub request: ContractId,
    pub status: ContractStatus,
    pub job: String,
    pub note: Option<String>,
    pub next: String,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct RequestArguments {
    pub job: String,
    pub reason: String,
    #[serde(flatten)]
    pub amendment: Amendment,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ContractList {
    pub ok: bool,
    pub contracts: Vec<ContractSummary>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ContractDescription {
    pub ok: bool,
    #[serde(flatten)]
    pub summary: ContractSummary,
    pub reason: String,
    pub payload: Option<Value>,

    /// What its grant allows, or without a grant the `constraints` of its payload.
    pub constraints: Value,
    #[schemars(with = "String")]
    pub expiration: Timestamp,
    pub note: Option<String>,
    #[schemars(with = "Option<String>")]
    pub decided_at: Option<Timestamp>,
    pub approvers: Vec<u32>,
    pub next: String,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct QuestionResult {
    pub ok: bool,
    pub question: QuestionId,
    pub status: QuestionStatus,
    pub answer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum QuestionStatus {
    Waiting,
    Answered,
    Declined,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StateResult {
    pub ok: bool,
    #[serde(flatten)]
    pub answer: StateAnswer,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StateSummary {
    pub name: String,
    pub exists: bool,
    pub active: bool,
    pub stale: bool,
    pub phase: Option<Value>,
    pub iteration: Option<Value>,
    pub age_seconds: Option<u64>,
    pub cancelled: bool,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Lock {
    pub held: bool,
    pub owner: Option<String>,
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acquired: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released: Option<bool>,
}

/// What each action of the `state` tool answers.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum StateAnswer {
    List {
        states: Vec<StateSummary>,
    },
    Role {
        role: &'static str,
        prompt: &'static str,
        read_only: bool,
    },
    Read {
        exists: bool,
        data: Option<Value>,
        stale: bool,
        age_seconds: Option<u64>,
    },
    Check(Box<StateSummary>),
    Write {
        written: bool,
    },
    Clear {
        cleared: bool,
    },
    Cancel {
        cancelled: bool,
        reason: String,
    },
    CancelCheck {
        cancelled: bool,
        reason: Option<String>,
        #[schemars(with = "Option<String>")]
        requested_at: Option<Timestamp>,
    },
    Lock(Lock),
}

/// An image or another file in the result of a server's tool.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Attached {
    pub artifact: String,
    pub kind: crate::mcp::AttachmentKind,
    pub mime_type: String,
    pub bytes: u64,
}
