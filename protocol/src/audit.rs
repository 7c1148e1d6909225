//! All that the journal records. A variant's name is an event's `kind`, and its fields are the event's `data`.
//!
//! This is a stored format, which exports carry too. A new field needs a default.

use crate::envelope::Envelope;
use crate::ids::{AttemptId, ContractId, ExecutionId, GrantId, QuestionId};
use crate::job::Target;
use crate::launch::WhenStuck;
use crate::operator::AgentChange;
use crate::params::Values;
use crate::receipt::{Destination, End, Event, InDraft, Receipt};
use crate::report::{AttemptState, DropCause, Proposal};
use crate::{Code, Digest, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", content = "data", rename_all = "snake_case")]
pub enum Audit {
    BrokerStarted {
        version: String,
    },
    JournalRestored {},
    BackupMade {},
    KeysRotated {
        receipt_key: String,
        issuer_key: String,
    },
    Paused {},
    Resumed {},
    AgentChanged {
        change: AgentChange,
        generation: u64,
    },

    /// What follows from the decision has events of its own.
    PasskeyDecision {
        confirmation: Envelope,
    },

    SecretSet {
        name: String,
    },
    SecretRemoved {
        name: String,
    },
    SecretSignedOut {
        name: String,
    },
    SecretLapsed {
        name: String,
        cause: String,
    },
    SecretExpiring {
        warning: String,
    },

    JobPrepared {
        digest: Digest,
    },
    JobForgotten {},
    JobRejected {
        digest: Digest,
        reason: String,
    },
    GrantRegistered {
        id: GrantId,
        grant: Envelope,
        completion: Option<Envelope>,
    },
    GrantExpiring {
        id: GrantId,
        expires_at: Timestamp,
    },
    GrantExpired {
        id: GrantId,
        cause: String,
    },
    GrantRevoked {
        id: GrantId,
        cause: String,
    },
    GrantSuperseded {
        id: GrantId,
        cause: String,
    },
    CompletionRevoked {
        id: GrantId,
    },
    PinsChanged {
        grant: GrantId,
        message: String,
    },

    OccurrenceDue {
        due: Timestamp,
    },
    OccurrenceMissed {
        due: Timestamp,
        cause: String,
    },

    AttemptStarted {
        attempt: AttemptId,
        grant: GrantId,
        occurrence: Option<Timestamp>,
    },
    AttemptRunning(StateChange),
    AttemptReconciliationRequired(StateChange),
    AttemptNeedsReview(StateChange),
    AttemptBlocked(StateChange),
    AttemptCompleted(StateChange),
    AttemptReleased(StateChange),
    AttemptFailed(StateChange),
    AttemptProven {
        attempt: AttemptId,
        grant: GrantId,
        evidence: BTreeMap<String, Evidence>,
        steps: BTreeMap<String, Done>,
        inputs: BTreeMap<String, Digest>,
    },
    AttemptAccepted {
        attempt: AttemptId,
        acceptance: Envelope,
    },
    AttemptPruned {
        attempt: AttemptId,
    },
    UndoDataDropped {
        attempt: AttemptId,
        cause: DropCause,
    },
    LeaseLapsed {
        attempt: AttemptId,
    },
    OnFailureFailed {
        attempt: AttemptId,
        entry: String,
        cause: String,
    },

    /// An undo, a merge and a landing have no `target`.
    ExecutionStarted {
        execution: ExecutionId,
        attempt: AttemptId,
        grant: GrantId,
        target: Option<Target>,
        params: Values,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        draft: Option<InDraft>,
    },
    ExecutionHeld {
        execution: ExecutionId,
        step: String,
        params: Values,
    },
    ExecutionApproved {
        execution: ExecutionId,
    },
    ExecutionRejected {
        execution: ExecutionId,
        reason: String,
    },
    Receipt(Box<Receipt>),
    Replayed {
        execution: ExecutionId,
        step: String,
        call_id: Option<String>,
    },
    Cancelled {
        execution: Option<ExecutionId>,
    },
    Refused {
        tool: String,
        code: Code,
        message: String,
        /// How many refusals since the last such event were only counted.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unrecorded_before: Option<u64>,
    },

    ResolutionOrdered {
        execution: ExecutionId,
        way: WhenStuck,
    },
    OutcomeSettled {
        execution: ExecutionId,
        applied: bool,
        readback: Option<ExecutionId>,
    },
    CommitGivenUp {
        execution: ExecutionId,
    },
    UndoOrdered {
        execution: ExecutionId,
        undoes: Vec<ExecutionId>,
    },

    TrialOpened {
        id: GrantId,
        grant: Envelope,
    },
    TrialStarted {
        execution: ExecutionId,
        grant: GrantId,
        target: Target,
        params: Values,
    },
    TrialEnded {
        execution: ExecutionId,
        end: End,
        succeeded: bool,
        network: Vec<Destination>,
    },

    ContractProposed {
        proposal: Proposal,
        revises: Option<ContractId>,
        contract: ContractId,
        digest: Digest,
        advisory: bool,
    },
    /// One operator has approved, and more must.
    ContractEndorsed {
        contract: ContractId,
        digest: Digest,
    },
    ContractApproved(ContractDecision),
    ContractRejected(ContractDecision),
    ContractExpired(ContractDecision),
    ContractArchived(ContractDecision),

    QuestionAsked {
        question: QuestionId,
        text: String,
    },
    QuestionAnswered {
        question: QuestionId,
        text: String,
    },
    QuestionDeclined {
        question: QuestionId,
        text: String,
    },

    NotificationSent(Notification),
    NotificationDropped(Notification),
}

impl Audit {
    /// The event of an attempt that has entered `state`.
    pub fn attempt_entered(state: AttemptState, change: StateChange) -> Self {
        match state {
            AttemptState::Running => Self::AttemptRunning(change),
            AttemptState::ReconciliationRequired => Self::AttemptReconciliationRequired(change),
            AttemptState::NeedsReview => Self::AttemptNeedsReview(change),
            AttemptState::Blocked => Self::AttemptBlocked(change),
            AttemptState::Completed => Self::AttemptCompleted(change),
            AttemptState::Released => Self::AttemptReleased(change),
            AttemptState::Failed => Self::AttemptFailed(change),
        }
    }

    /// The `kind` and the `data` of its [`Event`].
    pub fn encode(&self) -> (String, Value) {
        let mut tagged = json!(self);
        let kind = tagged["kind"].as_str().unwrap_or_default().to_owned();
        (kind, tagged["data"].take())
    }

    /// Fails for a kind that this writ does not know, and for data that does not fit its kind.
    pub fn decode(event: &Event) -> Result<Self, serde_json::Error> {
        serde_json::from_value(json!({ "kind": event.kind, "data": event.data }))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateChange {
    pub attempt: AttemptId,
    pub from: AttemptState,
    pub note: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContractDecision {
    pub note: Option<String>,
    pub grant: Option<GrantId>,
    pub approvers: Vec<u32>,
    pub contract: ContractId,
    pub digest: Digest,
    pub advisory: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notification {
    pub event: String,
    pub text: String,
    pub error: Option<String>,
}

/// The latest run of one check, and the world that it ran in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evidence {
    pub execution: ExecutionId,
    pub passed: bool,
    pub grant: GrantId,
    pub epoch: u64,
    pub effects: u64,
    pub at: Timestamp,
    pub inputs: Option<(Digest, Digest)>,
}

/// The latest success of one step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Done {
    pub execution: ExecutionId,
    pub epoch: u64,
    pub files: Option<Digest>,
}
