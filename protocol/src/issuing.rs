//! All that the issuer's socket accepts. Only operators and the page may connect, and each has its own requests.

use crate::Digest;
use crate::envelope::Envelope;
use crate::job::Job;
use crate::passkey::{Decision, Response};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Request {
    /// Approves the job that has this digest. Answers [`Signing`].
    Sign {
        job: Box<Job>,
        digest: Digest,
        complete: bool,
    },
    /// Answers the [`Envelope`] of a trial grant.
    SignTrial {
        job: Box<Job>,
        live: bool,
    },
    /// Answers the [`Envelope`] of an acceptance.
    Accept {
        attempt: String,
        digest: Digest,
    },
    /// Retires the signing key, which ends every grant. Answers the new key ring.
    Rotate,
    /// Answers a token with which one passkey can be enrolled for that operator.
    Invite {
        operator: u32,
    },
    /// Answers the `Passkey`.
    RemovePasskey {
        id: String,
    },
    Page(PageRequest),
}

/// None of these has anything signed without a passkey, or a token from [`Request::Invite`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum PageRequest {
    /// Answers the options for the browser.
    BeginEnrolment { token: String },
    /// Spends the token. Answers the [`Envelope`] of a `SignIn`.
    Enrol { token: String, name: String, credential: Value },
    /// Answers a `Challenge`, which offers the browser the passkeys of `operator`.
    Challenge { decision: Decision, operator: Option<u32> },
    /// Answers the [`Envelope`] of a `SignIn`.
    SignIn(Response),
    /// `job` is the one that a decision to grant names. Answers `Confirmed`.
    Confirm { response: Response, job: Option<Box<Job>> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Signing {
    Signed {
        grant: Envelope,
        completion: Option<Envelope>,
    },
    /// More operators must approve the same content first.
    Waiting {
        approvers: Vec<u32>,
        needed: u32,
    },
}
