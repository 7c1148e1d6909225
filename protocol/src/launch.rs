//! All that the broker can ask of the launcher.
//!
//! The broker passes the launcher one end of a new socket pair for each *session*, and the launcher
//! forks a supervisor to serve it. A session handles one request at a time, and only [`Request::Go`],
//! [`Request::Renew`] and [`Request::Kill`] may arrive during another. When either end closes, the session's workers are
//! killed; a commit or undo that has begun is finished first.

use crate::envelope::Envelope;
use crate::job::Target;
use crate::params::Values;
use crate::receipt::{Change, End, PathHash, Ran};
use crate::report::{DiffPart, DraftSize};
use crate::secret::{SecretValue, Secrets, SshKey};
use crate::{Digest, Refusal, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Request {
    /// Binds the session to a grant, once. An expired grant still allows `Digest`. Answers `Done`.
    Open { grant: Envelope },
    /// Binds it to the notifier job that root stored in the instance instead. Answers `Done`.
    OpenNotifier,
    /// Hands the session to a new courier. Answers `Done`.
    OpenCourier,
    /// The one request that a courier takes. Answers `Posted`.
    Post(Form),
    /// Has a reviewer carry out `order`, with the file access of the operator who has signed in. Answers `Reviewed`.
    Review { sign_in: Envelope, order: serde_json::Value },
    /// Gets ready, and runs on `Go`. Answers any number of `Output`, then `Ran`. The changes of a step
    /// that succeeded are staged durably as a plan under the execution's id; the workspace is not touched.
    /// After the call of a tool the session keeps its server, and must leave commits to another.
    Run(Run),
    /// The run's start is on record. Has no answer of its own.
    Go,
    /// Gives the services of the run in progress these secrets from now on. Has no answer of its own.
    Renew(Secrets),
    /// Ends the run in progress, if there is one. Has no answer of its own.
    Kill,
    /// Checks the pins, then digests the inputs of each of these checks. A step's inputs are a check's
    /// default ones. Answers `Digests`.
    Digest { checks: Vec<String> },
    /// Digests the workspace after an execution's commit, provided that it is what the step made of it: the
    /// plan is intact, and all other files still have the digest `untouched`. Answers `Digest`.
    DigestResult { execution: String, untouched: Digest },
    /// Applies a plan that was staged under the session's grant, unless that has expired.
    /// Answers `Settled`, or refuses with nothing applied. After `limit_reached`, which says that the job
    /// has too much undo data, the plan is still staged.
    Commit { execution: String },

    /// Has the session work on a draft's candidate in place of the workspace. With `start`, the draft is
    /// made durably unless it is there. Answers `Done`.
    UseDraft { name: DraftName, start: Option<DraftStart> },
    /// Comes before the commit of a plan that did not come from the shell, which must then be shown its
    /// changes. Answers `Done`.
    NoteForShell { execution: String },
    /// What stands between the draft and its landing at these paths, or at all if there are none. Answers `Survey`.
    Survey { only: Vec<String> },
    /// Stages the plan that merges the workspace's changes into the draft. Answers `Ran`.
    /// Once that is committed, the draft's base has the execution's name.
    Merge { execution: String, acceptance: Option<Envelope> },
    /// Stages the plan that lands the draft. Answers `Ran`, or refuses with `conflict` if a merge must come first.
    /// For this and for a merge, an operator's `acceptance` stands in for a grant that has expired.
    Land { execution: String, only: Vec<String>, acceptance: Option<Envelope> },

    /// Makes the session that of the draft's shell, and answers `Done`. The broker then passes it a control
    /// socket, on which it passes a session for each command to `Run`. Closing that ends the shell's processes.
    OpenShell { secrets: Secrets },
    /// Shows the shell what has reached the candidate in other ways. Answers `Done`, or `ShellEnded`.
    ShowShell,
    /// Has the shell go on under a grant that differs, for it, only in `write` and `net`.
    AmendShell { grant: Envelope, secrets: Secrets },
    /// Stages what the shell has changed, as far as the grant allows it. Answers `Ran`.
    Gather { execution: String },

    // The rest act on plans that the launcher made, and need no grant.
    /// Takes back these applied plans, given oldest first, as one new plan named `execution`. With `only`, just
    /// at those paths.
    /// Answers `Settled`, or refuses with nothing applied.
    Undo {
        execution: String,
        plans: Vec<String>,
        #[serde(default)]
        only: Vec<String>,
    },
    /// Finishes a plan whose commit had begun. Answers `Settled`, also when there is no such plan.
    Recover { execution: String, when_stuck: WhenStuck },
    /// Whether every file of an applied plan is still as the plan left it. Answers `Intact`.
    Intact { execution: String },
    /// Each file before the first of these plans and after the last, with each content of up to `largest`
    /// bytes. With `only`, just those paths. Answers any number of `Diff`, then `Done`.
    Diff {
        plans: Vec<String>,
        largest: u64,
        #[serde(default)]
        only: Vec<String>,
    },
    /// The same for what a draft would land.
    DiffDraft { draft: String, base: String, largest: u64, only: Vec<String> },
    /// Answers `DraftSize`.
    MeasureDraft { draft: String, base: String },
    /// Deletes drafts, and plans with their undo data, unless they are half applied. Answers `Done`.
    Forget { plans: Vec<String> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub execution: String,
    pub target: Target,
    pub params: Values,
    /// By name, only those that this target uses.
    pub secrets: Secrets,
    /// The same for each execution of one intended effect, and for its readback.
    pub idempotency_key: String,
    pub ssh: Option<SshKey>,
    /// When its attempt started.
    pub started: Timestamp,
}

impl Run {
    /// One with no parameters and no secrets.
    pub fn new(execution: &str, target: Target, started: Timestamp) -> Self {
        let (params, secrets, ssh) = Default::default();
        let (execution, idempotency_key) = (execution.to_owned(), execution.to_owned());
        Self { execution, target, params, secrets, idempotency_key, ssh, started }
    }
}

/// A request to an authorization server.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Form {
    pub url: String,
    pub authorization: Option<SecretValue>,
    pub body: SecretValue,
    /// PEM certificates to trust in place of the system's.
    pub ca: Option<String>,
    pub proxy: Option<String>,
}

/// The name of the base that is taken when a draft is made.
pub const FIRST_BASE: &str = "first";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DraftName {
    /// That of its attempt.
    pub id: String,
    pub base: String,
}

impl DraftName {
    pub fn new(id: &str) -> Self {
        Self { id: id.to_owned(), base: FIRST_BASE.to_owned() }
    }
}

/// Where an attempt's draft comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum DraftStart {
    /// It is a copy of the workspace. The job's caches were last built from the draft `after`.
    Copy { after: Option<EarlierDraft> },
    /// It is the draft of this earlier attempt, which ran out of time.
    TakeOver(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EarlierDraft {
    pub name: DraftName,
    /// Whether it landed whole, as the checks had passed it.
    pub was_proven: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Survey {
    /// The workspace is not as the base has it, or the draft has a change that the grant no longer allows.
    pub needs_merge: bool,
    /// The first paths at which a merge's conflict has not been resolved.
    pub conflicts: Vec<String>,
}

/// What to do when a half-applied plan meets a file that matches neither of its digests.
/// Such a file is always left as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WhenStuck {
    Ask,
    Finish,
    RollBack,
    /// Leaves the files as they are, wherever they are, and lets the plan be forgotten.
    GiveUp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Reply {
    Done,
    /// Standard output and error as they came, with secrets scrubbed, in base64.
    Output(#[serde(with = "base64_bytes")] Vec<u8>),
    /// Standard error, for a command whose caller keeps it apart.
    ErrorOutput(#[serde(with = "base64_bytes")] Vec<u8>),
    /// The structured result of a server's tool, as JSON.
    Structured(String),
    /// The content of the next of the run's attachments.
    Attachment(#[serde(with = "base64_bytes")] Vec<u8>),
    Ran(Box<Ran>),
    /// The shell has no process left, for this reason.
    ShellEnded(End),
    Survey(Survey),
    DraftSize(DraftSize),
    Posted {
        status: u16,
        body: SecretValue,
    },
    Reviewed(serde_json::Value),
    Digests(BTreeMap<String, Digest>),
    Digest(Option<Digest>),
    Settled(Settled),
    Intact(bool),
    Diff(Vec<DiffPart>),
    /// Nothing ran and nothing changed.
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Settled {
    /// A plan can change more files than a receipt lists. `unlisted` counts the rest.
    Applied {
        changes: Vec<Change>,
        unlisted: u64,
        #[serde(default)]
        summary: PlanSummary,
    },
    /// The commit never began, or was rolled back.
    Untouched,
    /// Half applied. Says which files stand in the way, or what failed.
    Stuck(String),
}

/// What the broker needs to know of a step's applied plan, beyond its receipt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlanSummary {
    pub unlisted_paths: Vec<PathHash>,
    /// The size of its contents, whether or not another plan shares them.
    pub undo_bytes: u64,
}

pub(crate) mod base64_bytes {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(from)?).map_err(D::Error::custom)
    }
}
