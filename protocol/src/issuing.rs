//! All that the issuer's socket accepts. Only operators may connect.

use crate::Digest;
use crate::envelope::Envelope;
use crate::job::Job;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Request {
    /// Approves the job that has this digest. Answers [`Signing`].
    Sign { job: Box<Job>, digest: Digest, complete: bool },
    /// Answers the [`Envelope`] of a trial grant.
    SignTrial { job: Box<Job>, live: bool },
    /// Answers the [`Envelope`] of an acceptance.
    Accept { attempt: String, digest: Digest },
    /// Retires the signing key, which ends every grant. Answers the new key ring.
    Rotate,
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
