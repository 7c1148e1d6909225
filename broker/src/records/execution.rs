//! One run of a step, a check or an undo, and how far its commit has come.

use serde::{Deserialize, Serialize};
use writ_protocol::audit::Done;
use writ_protocol::builtin::Builtin;
use writ_protocol::ids::JobKey;
use writ_protocol::job::Target;
use writ_protocol::launch::PlanSummary;
use writ_protocol::params::Values;
use writ_protocol::receipt::{Change, Outcome, Receipt};
use writ_protocol::report::ExecutionSummary;
use writ_protocol::{Digest, Refusal};

/// Of an execution's last lines: the bytes of one, and how many are writ's own.
const MAX_LINE: usize = 300;
const MAX_REMARKS: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Execution {
    pub key: JobKey,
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
    #[serde(flatten)]
    pub commit: CommitState,
    /// What the launcher said of its applied plan. This is stored with its commit, and not here.
    #[serde(skip)]
    pub plan: PlanSummary,
    /// The job's replay window just after it ended.
    #[serde(rename = "era")]
    pub replay_window: u64,
    /// All of the output, or its head and tail when `cut`.
    pub output: String,
    pub cut: bool,
    /// The structured result of a server's tool, if it is short.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub structured: Option<serde_json::Value>,
}

impl Execution {
    /// The end of its output, and then what writ itself has to say of its connections.
    pub fn last_lines(&self, most: usize) -> Vec<String> {
        let ran = &self.receipt.ran;
        let printed: Vec<_> = self.output.lines().filter(|line| !line.trim().is_empty()).collect();
        let printed = printed[printed.len().saturating_sub(most)..].iter().map(|line| (*line).to_owned());
        let denied = ran
            .network
            .iter()
            .filter_map(|to| Some(format!("{} is denied: {}.", to.to, to.denied.as_ref()?)));
        let own =
            denied.chain(ran.warnings.iter().cloned()).take(MAX_REMARKS).map(|line| format!("writ: {line}"));
        printed.chain(own).map(|line| writ_protocol::text::clip(&line, MAX_LINE)).collect()
    }

    pub fn name(&self) -> &str {
        self.receipt.name()
    }

    /// The receipt's outcome, unless that was unknown and has been resolved.
    pub fn outcome(&self) -> Outcome {
        match self.commit.resolution() {
            Some(true) => Outcome::Succeeded,
            Some(false) => Outcome::Failed,
            None => self.receipt.outcome,
        }
    }

    /// Whether something outside the workspace happened, or may have.
    pub fn went_outside(&self) -> bool {
        self.receipt.outside && self.commit != CommitState::EffectResolved { took_effect: false }
    }

    /// Whether its changes reached the workspace.
    pub fn committed(&self) -> bool {
        matches!(self.commit, CommitState::Applied | CommitState::Finished)
    }

    /// Whether it has run, and its changes wait as a plan.
    pub fn is_staged(&self) -> bool {
        !self.receipt.ran.changes.is_empty()
    }

    /// Sets the outcome from how the run ended.
    pub fn judge(&mut self) {
        let ran = &self.receipt.ran;
        self.receipt.outside = self.reaches_outside && ran.may_have_acted();
        // An interrupted command blocks nothing, so its outcome is never unknown.
        self.receipt.outcome = ran.outcome(self.reaches_outside && !self.receipt.is_command());
    }

    /// Records a failure that changed no file. What reached outside stays as it is recorded.
    pub fn fail(&mut self, why: Refusal) {
        self.commit = CommitState::None;
        self.receipt.outcome = Outcome::Failed;
        self.receipt.ran.changes.clear();
        self.receipt.ran.unlisted_changes = 0;
        self.receipt.ran.problem = Some(why);
    }

    /// The launcher has applied the whole plan, which made these changes.
    pub fn mark_applied(&mut self, changes: Vec<Change>, unlisted: u64, plan: PlanSummary) {
        self.plan = plan;
        self.commit = CommitState::Applied;
        self.receipt.committed = true;
        // A command's changes are kept whatever its exit status.
        self.receipt.outcome = if self.receipt.ran.succeeded { Outcome::Succeeded } else { Outcome::Failed };
        self.receipt.ran.changes = changes;
        self.receipt.ran.unlisted_changes = unlisted;
    }

    /// A built-in step says what it did to its view, before the commit. Where that is not what happened to
    /// the workspace, this is said instead, and the step's fields do not hold either.
    pub fn corrected_output(&self) -> Option<String> {
        let Some(Target::Step(name)) = &self.receipt.target else { return None };
        if self.receipt.output_bytes == 0 {
            return None;
        }
        let builtin = Builtin::named(name).filter(|builtin| builtin.changes_files())?;
        let words = match self.outcome() {
            _ if self.commit == CommitState::GivenUp => "The change is half applied.\n",
            Outcome::Failed => return Some(nothing_done(builtin)),
            Outcome::Succeeded if self.commit.resolution().is_none() => return None,
            Outcome::Succeeded => {
                "The change was finished later, except in files that someone else had changed.\n"
            }
            Outcome::Held => "Nothing has been changed yet.\n",
            Outcome::Running => "",
            Outcome::Unknown => "The change may be half applied.\n",
        };
        Some(words.to_owned())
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

/// The output of a built-in step whose change is not committed.
pub fn nothing_done(builtin: Builtin) -> String {
    let done = match builtin {
        Builtin::Delete => "deleted",
        Builtin::Move => "moved",
        Builtin::Write => "written",
        _ => "changed",
    };
    format!("Nothing was {done}.\n")
}

/// How far an execution's changes have come, and what was found out if it was interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredCommitState", into = "StoredCommitState")]
pub enum CommitState {
    /// No commit has begun, or the one that began changed nothing.
    None,
    /// The launcher may have begun to apply the plan. With an unknown outcome, it is stuck half way.
    Applying,
    /// The plan was applied whole, and the receipt says so.
    Applied,
    /// The plan was stuck, and was finished after the receipt had been written.
    Finished,
    /// The plan was stuck, and was taken back.
    RolledBack,
    /// The plan was stuck, and the operator chose to leave it half applied. It counts as not applied.
    GivenUp,
    /// No commit began. The effect outside was unknown, until a readback or the operator told.
    EffectResolved { took_effect: bool },
}

impl CommitState {
    /// For an outcome that was unknown and is no longer: whether it took effect.
    pub fn resolution(self) -> Option<bool> {
        match self {
            Self::None | Self::Applying | Self::Applied => None,
            Self::Finished => Some(true),
            Self::RolledBack | Self::GivenUp => Some(false),
            Self::EffectResolved { took_effect } => Some(took_effect),
        }
    }

    /// The state once an unknown outcome has been found out.
    pub fn resolved(self, took_effect: bool) -> Self {
        match self {
            Self::None | Self::EffectResolved { .. } => Self::EffectResolved { took_effect },
            _ if took_effect => Self::Finished,
            _ => Self::RolledBack,
        }
    }
}

/// The three fields in which the journal stores a [`CommitState`]. `Applied` is stored in the receipt.
#[derive(Serialize, Deserialize)]
struct StoredCommitState {
    committing: bool,
    applied: Option<bool>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    given_up: bool,
}

impl From<CommitState> for StoredCommitState {
    fn from(state: CommitState) -> Self {
        let committing = matches!(
            state,
            CommitState::Applying | CommitState::Finished | CommitState::RolledBack | CommitState::GivenUp
        );
        Self { committing, applied: state.resolution(), given_up: state == CommitState::GivenUp }
    }
}

impl From<StoredCommitState> for CommitState {
    fn from(stored: StoredCommitState) -> Self {
        match (stored.committing, stored.applied) {
            _ if stored.given_up => Self::GivenUp,
            (true, None) => Self::Applying,
            (true, Some(true)) => Self::Finished,
            (true, Some(false)) => Self::RolledBack,
            (false, None) => Self::None,
            (false, Some(took_effect)) => Self::EffectResolved { took_effect },
        }
    }
}

// `remote = "Self"` makes the derived code inherent functions, so that reading can consult the receipt.
impl Serialize for Execution {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Execution {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let mut execution = Self::deserialize(deserializer)?;
        if execution.receipt.committed {
            execution.commit = CommitState::Applied;
        }
        Ok(execution)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use writ_protocol::receipt::Ran;

    #[test]
    fn each_commit_state_is_stored_as_the_first_release_stored_it() {
        let stored = |committed: bool, flags: &str| {
            let (digest, ran) = (Digest::of(""), writ_protocol::text::json(&Ran::default()));
            let receipt = format!(
                r#"{{"execution":"x","attempt":"a","grant":"g","target":null,"params":{{}},"key":null,"call_id":null,"about":[],"single_user":false,"started_at":"2027-01-01T00:00:00Z","ended_at":null,"outcome":"unknown","outside":false,"committed":{committed},"ran":{ran},"output_bytes":0,"output_digest":null}}"#
            );
            format!(
                r#"{{"key":"a/j","receipt":{receipt},"call":"{digest}","values":{{}},"idempotency_key":"","files":null,"reaches_outside":false,"read_only":false,{flags},"era":3,"output":"","cut":false}}"#
            )
        };
        for (state, flags) in [
            (CommitState::None, r#""committing":false,"applied":null"#),
            (CommitState::Applying, r#""committing":true,"applied":null"#),
            (CommitState::Applied, r#""committing":false,"applied":null"#),
            (CommitState::Finished, r#""committing":true,"applied":true"#),
            (CommitState::RolledBack, r#""committing":true,"applied":false"#),
            (CommitState::GivenUp, r#""committing":true,"applied":false,"given_up":true"#),
            (CommitState::EffectResolved { took_effect: true }, r#""committing":false,"applied":true"#),
            (CommitState::EffectResolved { took_effect: false }, r#""committing":false,"applied":false"#),
        ] {
            let stored = stored(state == CommitState::Applied, flags);
            let execution: Execution = serde_json::from_str(&stored).unwrap();
            assert_eq!(execution.commit, state);
            assert_eq!(writ_protocol::text::json(&execution), stored);
        }
    }
}
