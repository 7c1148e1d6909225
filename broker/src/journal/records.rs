//! What the journal keeps about jobs, grants, attempts and executions.
//!
//! These are stored formats. A new field needs a default; anything else needs a migration.

use crate::work::discards::Discards;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use writ_protocol::envelope::Envelope;
use writ_protocol::job::{Job, Target};
use writ_protocol::params::Values;
use writ_protocol::receipt::{Outcome, Receipt};
use writ_protocol::report::{
    AttemptState, ExecutionSummary, GrantReport, GrantState, Mode, Occurrence, Refused,
};
use writ_protocol::{Digest, Refusal, Timestamp};

/// Job ids are each agent's own, so a job's key holds both names.
pub fn job_key(agent: &str, job: &str) -> String {
    format!("{agent}/{job}")
}

/// The agent and the job's id, which holds no `/`.
pub fn split_job_key(key: &str) -> Option<(&str, &str)> {
    key.rsplit_once('/')
}

/// Adds to a list that keeps only its latest entries.
pub fn push_recent<T>(list: &mut Vec<T>, entry: T, keep: usize) {
    list.push(entry);
    list.drain(..list.len().saturating_sub(keep));
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentRecord {
    pub name: String,
    pub mode: Mode,
    pub generation: u64,
    pub paused: bool,
    pub revoked: bool,
    pub last_seen: Option<Timestamp>,
}

/// All that outlives a job's grants and attempts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobRecord {
    pub key: String,
    pub agent: String,
    pub id: String,
    pub title: String,
    pub workspace: Option<String>,
    /// The newest grant and attempt, whatever became of them.
    pub grant: Option<String>,
    pub attempt: Option<String>,
    pub paused: bool,
    /// Rises with each commit or undo outside `.git`. Evidence is bound to it.
    pub epoch: u64,
    /// Rises with each commit, undo, completion and scheduled occurrence. Replays are bound to it.
    pub era: u64,
    /// Rises with each effect outside the workspace.
    pub effects: u64,
    /// The execution that has started and has no result yet.
    pub running: Option<String>,
    pub held: Vec<String>,
    /// Executions whose unknown outcome blocks the job.
    pub unknown: Vec<String>,
    /// When each step that has a `rate` last ran.
    pub rates: BTreeMap<String, Vec<Timestamp>>,
    pub refusals: Vec<Refused>,
    pub refusals_total: u64,
    pub next_due: Option<Timestamp>,
    /// The occurrence whose one run has not been used.
    pub due: Option<Timestamp>,
    pub occurrences: Vec<Occurrence>,
}

/// A job that is listed for its agent and has not been signed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Prepared {
    pub key: String,
    pub job: Job,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantRecord {
    pub key: String,
    pub report: GrantReport,
    /// Attempts started under it.
    pub attempts: u64,
    pub expiry_warned: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin_change: Option<PinChange>,
}

/// What a grant pins was last found not to be as it was reviewed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PinChange {
    pub since: Timestamp,
    pub message: String,
    /// The operator has taken it off the inbox.
    pub dismissed: bool,
}

/// Apart from [`GrantRecord`] because it is large and never changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Envelopes {
    pub id: String,
    pub grant: Envelope,
    pub completion: Option<Envelope>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub id: String,
    pub key: String,
    pub grant: String,
    pub state: AttemptState,
    pub since: Timestamp,
    pub note: Option<String>,
    /// Why it failed. Later calls are refused with this.
    pub cause: Option<Refusal>,
    pub deadline: Timestamp,
    /// `None` once it has lapsed.
    pub lease: Option<Timestamp>,
    pub occurrence: Option<Timestamp>,
    /// The broker runs it, with no model.
    pub unattended: bool,
    pub actions: u64,
    /// What costs no action is counted too, so that nothing fills the journal without end.
    pub refunds: u64,
    pub replays: u64,
    pub checks: u64,
    pub output_bytes: u64,
    pub on_failure: Vec<String>,
    /// The part of `on_failure` that has still to run.
    pub cleanup: Vec<String>,
    pub evidence: BTreeMap<String, Evidence>,
    pub done: BTreeMap<String, Done>,
    pub outside: Vec<ExecutionSummary>,
    pub outside_total: u64,
    #[serde(default, skip_serializing_if = "Discards::is_empty")]
    pub discards: Discards,
    /// The executions of the latest call.
    pub last: Vec<String>,
}

/// The latest run of one check, and the world that it ran in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evidence {
    pub execution: String,
    pub passed: bool,
    pub grant: String,
    pub epoch: u64,
    pub effects: u64,
    pub at: Timestamp,
    pub inputs: Option<(Digest, Digest)>,
}

/// The latest success of one step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Done {
    pub execution: String,
    pub epoch: u64,
    pub files: Option<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Execution {
    pub key: String,
    pub receipt: Receipt,
    /// Names the step and its parameters.
    pub call: Digest,
    /// Whole, for as long as an approval or a readback may need them.
    pub values: Values,
    pub idempotency_key: String,
    /// The workspace as it found it, or as its commit left it. Kept only for a step that another
    /// `requires`, and for a request that is held. `None` too if someone else changed a file meanwhile.
    pub files: Option<Digest>,
    pub reaches_outside: bool,
    /// It only looks outside, where things change, so the same call is never replayed.
    pub read_only: bool,
    /// The launcher may have begun to apply its plan.
    pub committing: bool,
    /// For an unknown outcome, whether it turned out to be applied.
    pub applied: Option<bool>,
    /// Its commit was half applied, and the operator chose to leave it so. It counts as not applied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub given_up: bool,
    /// The job's era just after it ended.
    pub era: u64,
    /// All of the output, or its head and tail when `cut`.
    pub output: String,
    pub cut: bool,
}

impl Execution {
    pub fn name(&self) -> &str {
        self.receipt.target.as_ref().map_or(writ_protocol::job::UNDO, Target::name)
    }

    /// The receipt's outcome, unless that was unknown and has been settled.
    pub fn outcome(&self) -> Outcome {
        match self.applied {
            Some(true) => Outcome::Succeeded,
            Some(false) => Outcome::Failed,
            None => self.receipt.outcome,
        }
    }

    /// Whether something outside the workspace happened, or may have.
    pub fn went_outside(&self) -> bool {
        self.receipt.outside && (self.committing || self.applied != Some(false))
    }

    /// Whether its changes reached the workspace.
    pub fn committed(&self) -> bool {
        self.receipt.committed || (self.committing && self.applied == Some(true))
    }

    pub fn done(&self, epoch: u64) -> Done {
        Done { execution: self.receipt.execution.clone(), epoch, files: self.files }
    }

    pub fn summary(&self) -> ExecutionSummary {
        ExecutionSummary {
            execution: self.receipt.execution.clone(),
            step: self.name().to_owned(),
            outcome: self.outcome(),
            at: self.receipt.started_at,
        }
    }
}

/// Finds the latest execution of a call, or of a key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Repeat {
    pub id: String,
    pub execution: String,
}

/// An execution's changes, while they are in the workspace and can be undone.
#[derive(Clone, Serialize, Deserialize)]
pub struct Commit {
    pub execution: String,
    pub attempt: String,
    pub paths: Vec<String>,
}

/// An attempt whose output and undo data are still kept.
#[derive(Clone, Serialize, Deserialize)]
pub struct Retained {
    pub attempt: String,
    pub ended_at: Option<Timestamp>,
    /// Plans besides its commits: undone ones, and the undos themselves.
    pub plans: Vec<String>,
}

/// Implements `Record` from a table's name and the fields that go in its columns.
macro_rules! record {
    ($type:ty, $table:literal, |$it:ident| id = $id:expr $(, parent = $parent:expr)? $(, open = $open:expr)?) => {
        impl $crate::journal::Record for $type {
            const TABLE: &'static str = $table;

            fn id(&self) -> &str {
                let $it = self;
                &$id
            }

            $(fn parent(&self) -> &str {
                let $it = self;
                &$parent
            })?

            $(fn is_open(&self) -> bool {
                let $it = self;
                $open
            })?
        }
    };
}
pub(crate) use record;

record!(AgentRecord, "agents", |it| id = it.name);
record!(JobRecord, "jobs", |it| id = it.key, parent = it.agent, open = it.running.is_some());
record!(Prepared, "prepared", |it| id = it.key);
record!(
    GrantRecord,
    "grants",
    |it| id = it.report.id,
    parent = it.key,
    open = it.report.state == GrantState::Live
);
record!(Envelopes, "envelopes", |it| id = it.id);
record!(
    Attempt,
    "attempts",
    |it| id = it.id,
    parent = it.key,
    open = !it.state.is_final() || !it.cleanup.is_empty()
);
record!(
    Execution,
    "executions",
    |it| id = it.receipt.execution,
    parent = it.receipt.attempt,
    open = !matches!(it.outcome(), Outcome::Succeeded | Outcome::Failed)
);
record!(Repeat, "repeats", |it| id = it.id);
record!(Commit, "commits", |it| id = it.execution, parent = it.attempt);
record!(Retained, "retained", |it| id = it.attempt, open = it.ended_at.is_some());
