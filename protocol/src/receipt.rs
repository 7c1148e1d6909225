//! What is recorded: receipts, and the hash-chained events that hold them.

use crate::envelope::Payload;
use crate::ids::{AttemptId, ExecutionId, GrantId};
use crate::job::Target;
use crate::mcp::Attachment;
use crate::params::Values;
use crate::{Digest, Refusal, Timestamp, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The most changes that a receipt lists.
pub const MAX_LISTED_CHANGES: usize = 20_000;
/// The most that their names may take together, as JSON.
pub const MAX_LISTED_NAME_BYTES: usize = 2 << 20;
/// The most discarded paths that a receipt lists.
pub const MAX_DISCARDED: usize = 200;

/// What the launcher saw of one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ran {
    pub end: End,
    /// By the action's own rules: `ok_exit`, `ok_status` and `ok_json`.
    pub succeeded: bool,
    /// False when it is certain that nothing left the sandbox.
    pub left: bool,
    /// What the servers' replies say of its outside effect, where they say more than its end does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
    /// A server's `Retry-After`: a number of seconds, or an HTTP date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<String>,
    /// Why it failed, where the end and the output do not say.
    pub problem: Option<Refusal>,
    /// What a commit would apply, with git's own files last.
    pub changes: Vec<Change>,
    /// The number of further changes, for which the receipt has no room.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unlisted_changes: u64,
    pub discarded: Vec<Discarded>,
    pub discarded_total: u64,
    /// The walls that really stood, such as `landlock:6`.
    pub walls: Vec<String>,
    pub network: Vec<Destination>,
    pub cache_warm: bool,
    /// For a check, and for a step that another `requires`: the digest of its inputs before and after it ran.
    pub inputs: Option<(Digest, Digest)>,
    /// For such a step: the digest of those of its inputs that are not among its `changes`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub untouched: Option<Digest>,
    /// For a built-in step that only reads: the pins did not hold, which stops any other step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pins_changed: bool,
    /// Fields that a built-in step adds to its result, such as a file's `digest`.
    pub fields: Map<String, Value>,
    /// What the person or the agent should know, such as a mount that the view cannot show.
    pub warnings: Vec<String>,
    /// For a merge into a draft: the first paths at which the two sides conflict.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<String>,
    /// For a server's tool: what its result has besides text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Each request was answered with a status which says that it was not acted on, such as 429.
    Declined,
    /// A request got no reply, or one that does not say whether it was acted on, such as 504.
    Open,
}

impl Ran {
    /// For work of writ's own that runs no program, such as an undo.
    pub fn done() -> Self {
        Self { end: End::Exited(0), succeeded: true, ..Self::default() }
    }

    pub fn changes_total(&self) -> u64 {
        self.changes.len() as u64 + self.unlisted_changes
    }

    /// Whether it failed, and the server has said that it did nothing.
    pub fn was_declined(&self) -> bool {
        self.effect == Some(Effect::Declined) && self.end.is_conclusive() && !self.succeeded
    }

    /// Whether anything left the sandbox that a server may have acted on.
    pub fn may_have_acted(&self) -> bool {
        self.left && !self.was_declined()
    }

    /// `reaches_outside` says that the step can have outside effects, so that its outcome can be unknown.
    pub fn outcome(&self, reaches_outside: bool) -> Outcome {
        // A program that succeeds has the last word: it may have dealt with an open request by itself.
        let is_open = !self.end.is_conclusive() || (self.effect == Some(Effect::Open) && !self.succeeded);
        if reaches_outside && self.may_have_acted() && is_open {
            Outcome::Unknown
        } else if self.succeeded {
            Outcome::Succeeded
        } else {
            Outcome::Failed
        }
    }

    /// The exit status, if it alone kept changes from being committed. `ok_exit` could have let them through.
    pub fn discarding_exit(&self) -> Option<i32> {
        let lost_changes = self.discarded.iter().any(|discarded| discarded.reason == Discarded::STEP_FAILED);
        match self.end {
            End::Exited(status) if lost_changes && self.problem.is_none() => Some(status),
            _ => None,
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum End {
    Exited(i32),
    /// An `http` step got a complete reply with this status.
    Replied(u16),
    /// A server answered the call of its tool, with a result or with an error.
    Answered,
    /// An `http` step or a server's tool got no complete reply, and why.
    NoReply(String),
    Signalled(i32),
    TimedOut,
    /// It met the limit with this name.
    Limit(String),
    /// The broker asked, or the grant expired.
    Killed,
    /// It was admitted and then refused, so it never began. Only the broker records this.
    Refused,
    /// The broker or the supervisor died before the end was known.
    #[default]
    Lost,
}

impl std::fmt::Display for End {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "exit status {status}"),
            Self::Replied(status) => write!(f, "HTTP status {status}"),
            Self::Answered => f.write_str("the server's answer"),
            Self::NoReply(why) => write!(f, "no complete reply ({why})"),
            Self::Signalled(signal) => write!(f, "signal {signal}"),
            Self::TimedOut => f.write_str("its timeout"),
            Self::Limit(name) => write!(f, "its limit on {name}"),
            Self::Killed => f.write_str("a stop"),
            Self::Refused => f.write_str("a refusal"),
            Self::Lost => f.write_str("an interruption"),
        }
    }
}

impl End {
    /// Whether the program or the server had the last word.
    pub fn is_conclusive(&self) -> bool {
        matches!(self, Self::Exited(_) | Self::Replied(_) | Self::Answered)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    /// Relative to the workspace. Bytes that are not UTF-8 are written as `\xNN`.
    pub path: String,
    /// `None` where there was, or is, nothing.
    pub before: Option<Digest>,
    pub after: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Discarded {
    pub path: String,
    pub reason: String,
}

impl Discarded {
    /// The reason for a change that would have been committed if its step had succeeded.
    pub const STEP_FAILED: &str = "the step failed";
    /// The only reason that a wider `write` would take away.
    pub const OUTSIDE_WRITE: &str = "it is outside `write`";

    /// Each reason once, after at most `most` of the paths that it is the reason for.
    pub fn in_words(discarded: &[Self], most: usize) -> String {
        let mut by_reason: Vec<(&str, Vec<&str>)> = Vec::new();
        for Self { path, reason } in discarded {
            match by_reason.iter_mut().find(|(known, _)| known == reason) {
                Some((_, paths)) => paths.push(path),
                None => by_reason.push((reason, vec![path])),
            }
        }
        let clause = |(reason, paths): &(&str, Vec<&str>)| {
            let named: Vec<String> = paths.iter().take(most).map(|path| text::quote(path)).collect();
            let more = if paths.len() > most { " and more" } else { "" };
            format!("{}{more}: {reason}", named.join(", "))
        };
        by_reason.iter().map(clause).collect::<Vec<_>>().join("; ")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Destination {
    /// `host:port`, a socket's path, or `service:NAME`.
    pub to: String,
    pub sent: u64,
    pub received: u64,
    /// Why it was denied.
    pub denied: Option<String>,
    /// The job-file line that would allow it.
    pub allow_with: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Running,
    /// Waits for the operator's approval.
    Held,
    Succeeded,
    Failed,
    Unknown,
}

/// The record of one execution. Once its outcome is final it is never edited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    pub execution: ExecutionId,
    pub attempt: AttemptId,
    pub grant: GrantId,
    /// `None` for an undo, a merge and a landing.
    pub target: Option<Target>,
    /// A long value is replaced by its digest and length.
    pub params: Values,
    pub key: Option<String>,
    /// The host's own id for the call.
    pub call_id: Option<String>,
    /// The executions that this one reads back or undoes.
    pub about: Vec<ExecutionId>,
    pub single_user: bool,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub outcome: Outcome,
    /// Whether an effect outside the workspace happened, or may have.
    pub outside: bool,
    /// Whether `ran.changes` were applied, to the workspace or to a draft.
    pub committed: bool,
    pub ran: Ran,
    pub output_bytes: u64,
    pub output_digest: Option<Digest>,
    /// What it was to its attempt's draft, if that has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draft: Option<InDraft>,
    /// For a landing: whether the checks passed on the very tree that landed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proven: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InDraft {
    /// A step or a check.
    Step,
    /// A command in the shell. One with no parameters stands for what its background processes did.
    Command,
    /// It brought the workspace's changes into the draft.
    Merge,
    /// It brought the draft's changes into the workspace.
    Landing,
}

impl Receipt {
    pub fn name(&self) -> &str {
        match (&self.target, self.draft) {
            (Some(target), _) => target.name(),
            (None, Some(InDraft::Merge)) => "merge",
            (None, Some(InDraft::Landing)) => "landing",
            (None, _) => crate::job::UNDO,
        }
    }

    pub fn is_undo(&self) -> bool {
        self.target.is_none() && self.draft.is_none()
    }

    pub fn is_command(&self) -> bool {
        self.draft == Some(InDraft::Command)
    }

    /// Whether its changes go to a draft, and not to the workspace.
    pub fn is_private(&self) -> bool {
        self.draft.is_some_and(|part| part != InDraft::Landing)
    }
}

/// One line of the journal. Its hash is the digest of its exact JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Event {
    /// From 1, with no gaps.
    pub seq: u64,
    /// The hash of the event before; for the first, the digest of the instance's id.
    pub prev: Digest,
    pub at: Timestamp,
    pub kind: String,
    pub agent: Option<String>,
    pub job: Option<String>,
    /// The uid of the operator who caused it, if one did.
    pub operator: Option<u32>,
    pub data: Value,
}

/// The newest event, as the broker's receipt key signs it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Head {
    pub instance: String,
    pub seq: u64,
    pub hash: Digest,
}

impl Payload for Head {
    const TYPE: &'static str = "application/vnd.writ.head.v1+json";
}

/// Whether a path in a receipt lies in a repository's own directory.
pub fn is_in_git(path: &str) -> bool {
    path.split('/').any(|name| name == ".git")
}

/// Stands for a changed path where paths are only compared and counted.
/// The lowest bit says whether it is in git's directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PathHash(u64);

impl PathHash {
    pub fn of(path: &str) -> Self {
        let digest = Digest::of(path);
        let hash = u64::from_be_bytes(std::array::from_fn(|at| digest.0[at]));
        Self(hash << 1 | u64::from(is_in_git(path)))
    }

    pub fn is_in_git(self) -> bool {
        self.0 & 1 == 1
    }
}
