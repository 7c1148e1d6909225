//! Passkeys, and what is decided with them on the owner's page.

use crate::envelope::{Envelope, Payload};
use crate::issuing::Signing;
use crate::operator::{Approval, Landing, Seen};
use crate::{Digest, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use writ_core::terms::SIGN_IN_TYPE;

/// Seconds in which a challenge must be answered.
pub const CHALLENGE_LIFETIME: u64 = 3 * 60;
/// Seconds for which a link to enrol a passkey works.
pub const INVITATION_LIFETIME: u64 = 15 * 60;
/// Seconds for which a sign-in lasts.
pub const SIGN_IN_LIFETIME: u64 = 12 * 3600;

/// An operator's WebAuthn credential. Nothing in it is secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Passkey {
    /// The fingerprint of its public key.
    pub id: String,
    pub name: String,
    pub operator: u32,
    /// The page's origin when it was enrolled. It works only under the same host name.
    pub origin: String,
    pub enrolled_at: Timestamp,
    pub last_used: Option<Timestamp>,
    pub credential: Value,
}

/// All that are enrolled. The issuer writes this, and anyone can read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Passkeys {
    pub format: u32,
    pub passkeys: Vec<Passkey>,
}

impl Passkeys {
    pub const FORMAT: u32 = 1;

    pub fn has(&self, id: &str) -> bool {
        self.passkeys.iter().any(|passkey| passkey.id == id)
    }

    pub fn of(&self, operator: u32) -> Vec<&Passkey> {
        self.passkeys.iter().filter(|passkey| passkey.operator == operator).collect()
    }
}

/// What one use of a passkey agrees to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Decision {
    SignIn,
    /// Approves the job with this digest, which was shown for the item in `approval`.
    Grant {
        job: Digest,
        complete: bool,
        approval: Approval,
    },
    /// Accepts an attempt that waits for review.
    Accept {
        item: Seen,
        landing: Landing,
    },
    /// Approves any other item.
    Approve {
        item: Seen,
        note: Option<String>,
    },
    Reject {
        item: Seen,
        reason: String,
    },
    /// Lifts the pause of one job, or with none that of the instance.
    Resume {
        job: Option<String>,
    },
    ResumeAgent {
        name: String,
    },
}

impl Decision {
    pub fn item(&self) -> Option<&Seen> {
        match self {
            Self::Grant { approval, .. } => Some(&approval.item),
            Self::Accept { item, .. } | Self::Approve { item, .. } | Self::Reject { item, .. } => Some(item),
            Self::SignIn | Self::Resume { .. } | Self::ResumeAgent { .. } => None,
        }
    }

    /// Such as `reject p-3f9c2a7b1d4e8f60`.
    pub fn words(&self) -> String {
        match self {
            Self::SignIn => "sign in".to_owned(),
            Self::Grant { job, approval, .. } => format!("grant {} as {job}", approval.item.id),
            Self::Accept { item, landing } if landing.only.is_empty() => format!("accept {}", item.id),
            Self::Accept { item, .. } => format!("accept a part of {}", item.id),
            Self::Approve { item, .. } => format!("approve {}", item.id),
            Self::Reject { item, .. } => format!("reject {}", item.id),
            Self::Resume { job } => format!("resume {}", job.as_deref().unwrap_or("all jobs")),
            Self::ResumeAgent { name } => format!("resume agent {name}"),
        }
    }
}

/// What the issuer puts to a passkey. The WebAuthn challenge is the SHA-256 digest of this as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statement {
    pub instance: String,
    pub origin: String,
    pub decision: Decision,
    pub nonce: String,
    pub issued_at: Timestamp,
}

impl Payload for Statement {
    const TYPE: &'static str = "application/vnd.writ.statement.v1+json";
}

/// What a browser needs to ask for an assertion.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Challenge {
    /// The [`Statement`], sealed with a key that lasts as long as the issuer's process. So the issuer keeps
    /// nothing for a challenge that is never answered, and no flood of them displaces another.
    pub statement: Envelope,
    pub options: Value,
}

/// A browser's answer to a [`Challenge`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Response {
    pub statement: Envelope,
    pub assertion: Value,
}

/// The issuer's word that an enrolled passkey made a decision, with all that is needed to check that again.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Confirmation {
    /// The exact JSON of the [`Statement`].
    pub statement: String,
    /// As it was before this use.
    pub passkey: Passkey,
    pub assertion: Value,
}

impl Payload for Confirmation {
    const TYPE: &'static str = "application/vnd.writ.confirmation.v1+json";
}

impl Confirmation {
    pub fn read_statement(&self) -> Result<Statement, String> {
        serde_json::from_str(&self.statement)
            .map_err(|error| format!("its statement cannot be read: {error}"))
    }
}

/// All that the issuer has signed for one decision.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Confirmed {
    /// Holds a [`Confirmation`].
    pub confirmation: Envelope,
    /// For [`Decision::Grant`].
    pub signing: Option<Signing>,
    /// For [`Decision::Accept`].
    pub acceptance: Option<Envelope>,
}

/// Lets the page read, and stop things, in an operator's name. It approves nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    pub instance: String,
    pub operator: u32,
    /// It ends when this passkey is removed.
    pub passkey: String,
    pub expires_at: Timestamp,
}

impl Payload for SignIn {
    const TYPE: &'static str = SIGN_IN_TYPE;
}
