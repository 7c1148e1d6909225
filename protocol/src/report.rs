//! What the broker tells an operator.

use crate::amendment::Amendment;
use crate::envelope::Envelope;
use crate::ids::{AttemptId, ExecutionId, GrantId};
use crate::job::Job;
use crate::params::Values;
use crate::receipt::{Discarded, End, Outcome, Ran, Receipt};
use crate::{Code, Digest, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The name that a state, mode or code has in JSON, for use in a sentence.
pub fn name_of(value: impl Serialize) -> String {
    crate::text::json(&value).trim_matches('"').to_owned()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AttemptState {
    Running,
    ReconciliationRequired,
    NeedsReview,
    Blocked,
    Completed,
    Released,
    Failed,
}

impl AttemptState {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Released | Self::Failed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GrantState {
    Live,
    Expired,
    Revoked,
    Superseded,
}

/// What an agent may ask for, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Tools that change nothing.
    Observer,
    /// Granted jobs and `ask_owner`.
    Runner,
    #[default]
    Full,
}

impl std::str::FromStr for Mode {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        serde_json::from_value(name.into()).map_err(|_| "a mode is `full`, `runner` or `observer`".to_owned())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantReport {
    pub id: GrantId,
    pub job: String,
    pub agent: String,
    pub state: GrantState,
    /// Why it is no longer live.
    pub cause: Option<String>,
    pub approvers: Vec<u32>,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    pub completion_grant: Option<GrantId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignedGrant {
    pub report: GrantReport,
    pub grant: Envelope,
    pub completion: Option<Envelope>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tried {
    pub ran: Ran,
    /// The head and the tail, when it is long.
    pub output: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Status {
    pub instance: String,
    pub single_user: bool,
    pub paused: bool,
    /// Items in the inbox.
    pub waiting: u64,
    pub warnings: Vec<String>,
    /// Why notifications are not getting through. One of the `warnings` says it too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undelivered: Option<String>,
    /// Each thing that needs a person, in a few words.
    #[serde(default)]
    pub attention: Vec<String>,
    pub jobs: Vec<JobStatus>,
}

/// A job and its latest attempt. Lists are cut short; the totals are whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobStatus {
    pub job: String,
    pub agent: String,
    pub title: String,
    pub workspace: Option<String>,
    pub paused: bool,
    pub grant: Option<GrantReport>,
    pub attempt: Option<AttemptId>,
    pub state: Option<AttemptState>,
    pub since: Option<Timestamp>,
    /// Why the attempt is in that state, or the note that came with it.
    pub note: Option<String>,
    pub actions: u64,
    pub running: Option<ExecutionSummary>,
    /// The last lines of the step or check that failed last, unless it has succeeded since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed: Option<Printed>,
    /// Git's own files come last.
    pub changed: Vec<String>,
    pub changed_total: u64,
    /// How many of them are git's own.
    pub changed_in_git: u64,
    /// What its steps wrote and was not kept. A path that is not listed counts each time it was discarded.
    pub discarded: Vec<Discarded>,
    pub discarded_total: u64,
    /// What would allow all that the attempt was denied under its present grant.
    #[serde(default, skip_serializing_if = "Amendment::is_empty")]
    pub amendment: Amendment,
    /// The latest attempts before this one whose changes can still be shown and undone, newest first.
    pub earlier: Vec<EarlierAttempt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo_dropped: Option<DroppedUndoData>,
    pub outside: Vec<ExecutionSummary>,
    pub outside_total: u64,
    pub unknown: Vec<ExecutionSummary>,
    /// The latest ones.
    pub refusals: Vec<Refused>,
    pub refusals_total: u64,
    /// Each part of the proof, and `passed`, `failed`, `stale` or `missing`.
    pub proof: Vec<(String, String)>,
    pub next_occurrence: Option<Timestamp>,
    /// The latest scheduled occurrences, oldest first.
    pub occurrences: Vec<Occurrence>,
    /// The command that moves the job on, if it needs a person.
    pub next: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draft: Option<DraftStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DraftStatus {
    /// What it would land. `None` once it has landed, or is no longer kept.
    pub size: Option<DraftSize>,
    /// The shell's latest commands, oldest first.
    pub commands: Vec<CommandSummary>,
    /// Once it has landed: whether the checks passed on the very tree that did.
    pub proven: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DraftSize {
    pub files: u64,
    /// Of the new versions.
    pub bytes: u64,
    /// The first of the files.
    pub paths: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandSummary {
    pub execution: ExecutionId,
    /// The beginning of its line.
    pub command: String,
    pub at: Timestamp,
    /// `None` while it runs.
    pub end: Option<End>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EarlierAttempt {
    pub attempt: AttemptId,
    pub state: AttemptState,
    pub since: Timestamp,
}

/// A job's attempts whose undo data was deleted before the retention time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DroppedUndoData {
    pub attempts: u64,
    /// The last of them to lose its data, and when and why it did.
    pub latest: AttemptId,
    pub at: Timestamp,
    pub cause: DropCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DropCause {
    Limit,
    Space,
}

impl std::fmt::Display for DropCause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Limit => "to keep within `limits.disk`",
            Self::Space => "to free space on the disk",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExecutionSummary {
    pub execution: ExecutionId,
    pub step: String,
    pub outcome: Outcome,
    #[schemars(with = "String")]
    pub at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StepReport {
    pub receipt: Receipt,
    /// That of the receipt, unless it was unknown and has been resolved.
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Printed {
    pub execution: ExecutionSummary,
    /// As a terminal would show it. Of a long output, this is the head and the tail.
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutputPiece {
    pub execution: ExecutionSummary,
    #[serde(with = "crate::launch::base64_bytes")]
    pub bytes: Vec<u8>,
    /// The offset to ask for next. `None` once the execution has ended and this is the last of its output.
    pub next: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Refused {
    pub at: Timestamp,
    pub tool: String,
    pub code: Code,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Occurrence {
    pub due: Timestamp,
    /// `due`, `missed`, or the state of its attempt.
    pub outcome: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Events {
    /// The exact JSON of each event, oldest first. Empty when there are no more.
    pub lines: Vec<String>,
    /// The `after` for the next request.
    pub cursor: u64,
    /// The signed head of the whole journal at this moment.
    pub head: Envelope,
}

/// Whose changes a diff shows, when it was asked for by a job whose latest attempt has none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum DiffOf {
    /// Just what was named.
    Named,
    /// This earlier attempt, since the latest has yet to change anything.
    Earlier(AttemptId),
    /// Nothing, though this earlier attempt has changes.
    NothingSince(AttemptId),
}

/// A diff travels in pages of these, so that it can be of any size.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum DiffPart {
    /// The next file, with no `text`. Its contents follow in pieces.
    File(FileVersions),
    Before(#[serde(with = "crate::launch::base64_bytes")] Vec<u8>),
    After(#[serde(with = "crate::launch::base64_bytes")] Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileVersions {
    pub path: String,
    pub before: Option<Version>,
    pub after: Option<Version>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Version {
    /// As in `st_mode`, with the type bits.
    pub mode: u32,
    pub size: u64,
    pub digest: Digest,
    /// A link's target or a file's content; `None` when it is not text or is too large to send.
    pub text: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InboxItem {
    /// A contract, attempt, execution, question, grant or secret.
    pub id: String,
    /// Changes when anything that the operator would decide on changes.
    pub digest: Digest,
    pub agent: String,
    pub job: Option<String>,
    pub since: Timestamp,
    pub waiting: Waiting,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Waiting {
    /// `revises` is the agent's previous proposal with the same title or job id.
    Proposal {
        proposal: Box<Proposal>,
        revises: Option<Box<Proposal>>,
    },
    /// An addition to the job's newest grant, which is `grant`.
    Request {
        reason: String,
        amendment: Box<Amendment>,
        grant: GrantId,
    },
    /// A job that a command of this uid has resolved, on an instance where only a passkey can approve it.
    Unsigned {
        job: Box<Job>,
        by: u32,
    },
    /// `Diff` on the item's id shows the changes.
    Review {
        note: Option<String>,
        proof: Vec<(String, String)>,
        /// The changes are in a draft, and accepting them lands it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        draft: bool,
    },
    Blocked {
        note: Option<String>,
    },
    /// A held step. With `staged`, it has run and `Diff` shows what it would commit;
    /// without, it has not run.
    Held {
        step: String,
        params: Values,
        grant: GrantId,
        staged: bool,
    },
    Unknown {
        step: String,
        params: Values,
        cause: String,
    },
    Question {
        question: String,
    },
    /// What the job's grant pins is not as it was reviewed, so only reading goes on.
    PinChanged {
        cause: String,
    },
    /// The server no longer renews this secret. The item is about no agent.
    SignIn {
        secret: String,
        cause: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ContractType {
    ExternalAction,
    ScheduledTask,
    Research,
}

/// What an agent proposed, as it wrote it. With no `job` it is advisory: writ runs nothing for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proposal {
    #[serde(rename = "type")]
    pub kind: ContractType,
    pub title: String,
    pub reason: String,
    /// A job file's text.
    pub job: Option<String>,
    pub payload: Option<Value>,
    /// For a request, which has neither a job file nor a payload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub amendment: Option<Box<Amendment>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decided {
    pub id: String,
    /// What became of the item, in a word: `completed`, `running`, `approved`, `waiting` and so on.
    pub state: String,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentReport {
    pub name: String,
    pub uid: u32,
    pub mode: Mode,
    pub generation: u64,
    pub paused: bool,
    pub revoked: bool,
    pub live_grants: u64,
    pub next_expiry: Option<Timestamp>,
    pub last_seen: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ContractStatus {
    Proposed,
    Approved,
    Rejected,
    Expired,
    Archived,
}
