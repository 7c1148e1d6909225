//! What the journal keeps about jobs, grants, attempts and executions, as plain data.
//!
//! These are stored formats. A new field needs a default; anything else needs a migration.

mod discards;
mod draft;
mod execution;

pub use discards::Discards;
pub use draft::DraftRecord;
pub use execution::{CommitState, Execution, nothing_done};

use crate::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use writ_protocol::amendment::Amendment;
use writ_protocol::audit::{Done, Evidence};
use writ_protocol::envelope::Envelope;
use writ_protocol::ids::{AttemptId, ExecutionId, GrantId, JobKey};
use writ_protocol::job::Job;
use writ_protocol::receipt::PathHash;
use writ_protocol::report::{
    AttemptState, DropCause, DroppedUndoData, ExecutionSummary, GrantReport, GrantState, Mode, Occurrence,
    Refused,
};
use writ_protocol::{Code, Refusal, Timestamp, text};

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
    pub key: JobKey,
    pub agent: String,
    pub id: String,
    pub title: String,
    pub workspace: Option<String>,
    /// Its attempts work on drafts, and so hold no lease on the workspace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_drafts: bool,
    /// The newest grant and attempt, whatever became of them.
    pub grant: Option<GrantId>,
    pub attempt: Option<AttemptId>,
    pub paused: bool,
    /// Rises with each commit or undo outside `.git`. Evidence from an earlier epoch is stale.
    pub epoch: u64,
    /// Rises with each commit, undo, completion and scheduled occurrence. A call without a key is replayed only
    /// in the window in which it ended.
    #[serde(rename = "era")]
    pub replay_window: u64,
    /// Rises with each effect outside the workspace.
    pub effects: u64,
    /// The execution that has started and has no result yet.
    pub running: Option<ExecutionId>,
    /// The shell's commands that have started and have no result yet. One that is being committed is `running` too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<ExecutionId>,
    pub held: Vec<ExecutionId>,
    /// Executions whose unknown outcome blocks the job.
    pub unknown: Vec<ExecutionId>,
    /// When each step that has a `rate` last ran.
    pub rates: BTreeMap<String, Vec<Timestamp>>,
    pub refusals: Vec<Refused>,
    pub refusals_total: u64,
    pub next_due: Option<Timestamp>,
    /// The occurrence whose one run has not been used.
    pub due: Option<Timestamp>,
    pub occurrences: Vec<Occurrence>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo_dropped: Option<DroppedUndoData>,
    /// It is in no list, until it is prepared or granted again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forgotten: bool,
}

/// A job that is listed for its agent and has not been signed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Prepared {
    pub key: JobKey,
    pub job: Job,
    /// While it waits in the inbox for a passkey.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub submission: Option<Submission>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    pub id: String,
    pub by: u32,
    pub at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantRecord {
    pub key: JobKey,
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
    pub id: GrantId,
    pub grant: Envelope,
    pub completion: Option<Envelope>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    pub key: JobKey,
    pub grant: GrantId,
    pub state: AttemptState,
    pub since: Timestamp,
    /// `None` for one that an earlier release started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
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
    /// What would allow all that it was denied under its present grant.
    #[serde(default, skip_serializing_if = "Amendment::is_empty")]
    pub denied: Amendment,
    /// The executions of the latest call.
    pub last: Vec<ExecutionId>,
    /// The step or check that failed last, unless it has succeeded since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed: Option<ExecutionSummary>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draft: Option<DraftRecord>,
}

/// Finds the latest execution of a call, or of a key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Repeat {
    pub id: String,
    pub execution: ExecutionId,
}

/// An execution's changes, while they are in the workspace and can be undone.
#[derive(Clone, Serialize, Deserialize)]
pub struct Commit {
    pub execution: ExecutionId,
    pub attempt: AttemptId,
    pub paths: Vec<String>,
    /// The further paths, which its receipt does not list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unlisted_paths: Vec<PathHash>,
}

/// An attempt whose output and undo data are still kept.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Retained {
    pub attempt: AttemptId,
    pub ended_at: Option<Timestamp>,
    /// It has ended, and left its draft.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_draft: bool,
    /// Plans besides its commits: undone ones, the undos themselves, and those that changed only a draft.
    pub plans: Vec<ExecutionId>,
    /// How many of those, from the first, have been deleted to make room.
    #[serde(default)]
    pub plans_deleted: usize,
    /// The size of all that its commits have stored.
    #[serde(default)]
    pub undo_bytes: u64,
    /// Why all its undo data was deleted before the retention time, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped: Option<DropCause>,
}

impl Attempt {
    /// Whether its `on_failure`, or one of the `unsettled` executions, may still act on its plans.
    pub fn needs_its_plans(&self, unsettled: &[Execution]) -> bool {
        !self.cleanup.is_empty() || unsettled.iter().any(|execution| execution.receipt.attempt == self.id)
    }
}

impl GrantRecord {
    /// Why it gives no authority, once it has ended.
    pub fn refusal(&self) -> Option<Refusal> {
        let GrantReport { job, state, cause, expires_at, .. } = &self.report;
        let cause = cause.as_deref().unwrap_or_default();
        let (code, what, next) = match state {
            GrantState::Live => return None,
            GrantState::Expired => (
                Code::GrantExpired,
                format!("expired at {expires_at:.0}"),
                format!("Ask the operator to run `writ grants renew {job}`."),
            ),
            GrantState::Revoked => (
                Code::GrantRevoked,
                format!("was revoked: {cause}"),
                format!(
                    "Stop work on this job. Only the operator can grant it again, with `writ grants renew {job}`."
                ),
            ),
            GrantState::Superseded => (
                Code::GrantRevoked,
                format!("was {cause}"),
                "Call work_prepare to see the new one.".to_owned(),
            ),
        };
        Some(Refusal::new(code, format!("The grant for `{job}` {what}."), next))
    }
}

/// Refuses JSON that is too large to give back, or too deep to store inside a record.
pub fn check_data(data: &Value) -> Result<()> {
    const MAX_DATA: usize = 12 * 1024;
    const MAX_DEPTH: usize = 32;
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    if text::json(data).len() > MAX_DATA || depth(data) > MAX_DEPTH {
        let message = format!(
            "The data may be at most {} of JSON, {MAX_DEPTH} levels deep.",
            text::size(MAX_DATA as u64)
        );
        return Err(Refusal::new(Code::LimitReached, message, "Send less. Nothing was changed."));
    }
    Ok(())
}
