//! The one way that any part of writ says no.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    UnknownTool,
    UnknownJob,
    UnknownStep,
    /// No such grant, execution, artifact, contract, secret, agent or file.
    NotFound,
    InvalidParams,
    InvalidJob,
    /// A message that breaks the wire protocol.
    InvalidRequest,
    PathDenied,
    /// The caller's uid, or an agent's mode, does not allow the request.
    NotPermitted,
    GrantMissing,
    GrantInvalid,
    GrantExpired,
    GrantRevoked,
    Paused,
    LimitReached,
    PinChanged,
    Conflict,
    ProofMissing,
    ProofStale,
    /// The job has no running attempt.
    NotRunning,
    /// The job must wait: for its schedule, or for another job to complete.
    NotDue,
    /// Another execution or attempt holds the job or its workspace.
    Busy,
    /// It ran and did not succeed. This is the code of a result, never of a refusal.
    StepFailed,
    /// The agent stopped it with `work_cancel`.
    Cancelled,
    /// The operator must approve first.
    Held,
    ReconciliationRequired,
    SecretUnavailable,
    /// A wall could not be built, or a path that the grant names is gone.
    SandboxUnavailable,
    /// The disk is full, or stored state cannot be read or written.
    StorageUnavailable,
    BrokerUnavailable,
    IssuerUnavailable,
}

/// Why a request was not carried out, and what to do about it. Nothing ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Refusal {
    pub code: Code,
    pub message: String,
    pub next: String,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>, next: impl Into<String>) -> Self {
        Self { code, message: message.into(), next: next.into() }
    }

    /// The refusal as a tool result.
    pub fn to_result(&self) -> Value {
        let (message, next) = (crate::text::clip(&self.message, 6000), crate::text::clip(&self.next, 3000));
        json!({ "ok": false, "code": self.code, "message": message, "ran": false, "next": next })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.message, self.next)
    }
}

impl std::error::Error for Refusal {}
