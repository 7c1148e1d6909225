//! All that the broker's operator socket accepts. Answers are in [`crate::report`].
//!
//! A `job` is an id, or `AGENT/ID` where two agents have a job with the same id.

use crate::envelope::Envelope;
use crate::ids::ExecutionId;
use crate::job::{Job, Target};
use crate::params::Values;
use crate::passkey::Confirmed;
use crate::report::Mode;
use crate::secret::{Redemption, SecretValue};
use crate::{Digest, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Request {
    /// Lists a job for its agent as not yet granted. Answers `()`.
    Prepare { job: Box<Job> },
    /// Like `Prepare`, and has the job wait in the inbox for a passkey. Answers the item's id.
    Submit { job: Box<Job> },
    /// Makes a signed grant its job's live one. Answers `GrantReport`.
    Register { grant: Envelope, completion: Option<Envelope>, proposal: Option<Approval> },
    /// Answers `Vec<GrantReport>`, newest first.
    Grants,
    /// `id` names a grant, a completion grant, or a job for its newest grant. Answers `SignedGrant`.
    Grant { id: String },
    /// `id` as for `Grant`. Answers `GrantReport`.
    Revoke { id: String },
    /// Runs one target under a trial grant. Calls on one connection share a view. Answers `Tried`.
    Try { grant: Envelope, target: Target, params: Values },

    /// Answers `Status`.
    Status { job: Option<String> },
    /// Answers `Vec<StepReport>`, for the latest executions of the job's latest attempt, newest first.
    Steps { job: String },
    /// What an execution printed, or has printed so far. `id` may also name a job, for its latest. Answers `Printed`.
    Output { id: String },
    /// The same, whole, a piece at a time. It waits a moment for a piece of one that runs. Answers `OutputPiece`.
    OutputFrom { id: String, offset: u64 },
    /// Answers `Events`. With `wait`, waits a while for one to arrive.
    Log { after: u64, job: Option<String>, since: Option<Timestamp>, wait: bool },
    /// `id` names an execution, an attempt, or a job for its latest attempt. Contents of over `largest` bytes are
    /// left out. With `only`, just those paths are shown. Answers `DiffOf`.
    Diff {
        id: String,
        largest: u64,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        only: Vec<String>,
    },
    /// More of the diff that this connection last asked for. Answers `Vec<DiffPart>`, empty at the end.
    DiffPage,
    /// `id` as for `Diff`. With `only`, just those paths are taken back. Answers `Receipt`.
    Undo {
        id: String,
        #[serde(default)]
        only: Vec<String>,
    },
    /// Settles an unknown outcome. Answers `JobStatus`.
    Resolve { execution: ExecutionId, applied: bool },
    /// Stops waiting for a half-applied commit to be finished or taken back. Answers `JobStatus`.
    GiveUp { execution: ExecutionId },
    /// Answers `JobStatus`.
    Release { job: String },
    /// Opens one more occurrence of a scheduled job. Answers `Occurrence`.
    Run { job: String },
    /// Takes an ended job out of the lists. Answers the grant that this has revoked, as `Option<GrantId>`.
    Forget { job: String },
    /// Pauses or resumes one job, or with none the whole instance. Answers `()`.
    Pause { job: Option<String>, paused: bool },

    /// Answers `Vec<InboxItem>`, oldest first.
    Inbox,
    /// Approves anything in the inbox but a proposal with a job, which `Register` approves.
    /// A review needs the `acceptance`; a question takes `note` as its answer;
    /// an unknown outcome is settled as applied, and by `Reject` as not applied. Answers `Decided`.
    Approve {
        item: Seen,
        acceptance: Option<Envelope>,
        note: Option<String>,
        #[serde(default)]
        landing: Landing,
    },
    /// Answers `Decided`.
    Reject { id: String, reason: String },

    /// Answers `Vec<AgentReport>`.
    Agents,
    /// Answers `AgentReport`.
    ChangeAgent { name: String, change: AgentChange },
    /// Sets the mode of an agent that is about to be added, so that it never has more. Answers `()`.
    PresetMode { name: String, mode: Mode },

    /// Sets or rotates a secret. With no `receivers`, keeps those that it has. Answers `SecretInfo`.
    SetSecret { name: String, value: SecretValue, receivers: Vec<String> },
    /// Sets a secret to what the server gives for a sign-in's code. Answers `SecretInfo`.
    Redeem(Box<Redemption>),
    /// Answers `Vec<SecretInfo>`.
    Secrets,
    /// Answers `()`.
    RemoveSecret { name: String },
    /// Makes a sign-in unusable, has its server revoke it, and deletes it. Answers `()`.
    Logout { name: String, ca: Option<String> },

    /// Replaces the receipt key, and takes note of a new issuer key. Answers the receipt `KeyRing`.
    RotateKey,
    /// Writes a copy of the journal whose grants will all be dead. Answers its path.
    Backup,
    /// Queues a notification, to try the notifier. Answers `()`.
    TestNotification,

    /// Comes first on each of the page's connections, with what the issuer signed. Answers `()`.
    SignIn { sign_in: Envelope },
    /// Has a confined process, with the signed-in operator's access to files, carry out an order to resolve a job.
    /// The broker reads neither the order nor the answer.
    Review { order: Value },
    /// Carries out what was decided with a passkey. Answers `Decided`.
    Decide(Box<Confirmed>),
}

/// How an accepted draft is to land.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Landing {
    /// The paths to land. If there are none, all land.
    pub only: Vec<String>,
    /// The operator agrees to a tree on which the checks cannot run. Without this, that is `proof_stale`.
    pub unproven: bool,
}

/// The proposal that a grant was signed for, and a word for its agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    pub item: Seen,
    pub note: Option<String>,
}

/// An inbox item, and the content of it that the operator saw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seen {
    pub id: String,
    pub digest: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum AgentChange {
    Mode(Mode),
    Pause,
    Resume,
    /// Ends its grants and refuses all its calls.
    Revoke,
    /// Starts a new generation, which voids older grants and lifts a revocation.
    Rotate,
}
