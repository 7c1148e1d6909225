//! What the issuer signs, and the only way to come to trust it.

use crate::envelope::{Envelope, Payload};
use crate::instance::Instance;
use crate::job::Job;
use crate::keys::KeyRing;
use crate::{Code, Digest, Refusal, Timestamp, later, rules};
use serde::{Deserialize, Serialize};
use writ_core::terms::{ACCEPTANCE_TYPE, CLOCK_SLACK, GRANT_TYPE, check_parties};
pub use writ_core::terms::{GRACE, Trial, invalid};

/// Seconds that a trial grant lasts.
pub const TRIAL_LIFETIME: u64 = 60 * 60;

/// Permission to run a job's steps and checks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub id: String,
    pub instance: String,
    /// The uids that approved. The grant exceeds none of them.
    pub approvers: Vec<u32>,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    pub trial: Option<Trial>,
    pub job: Job,
}

impl Payload for Grant {
    const TYPE: &'static str = GRANT_TYPE;
}

/// Permission to call the job done on proof alone. It dies with the grant that it names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Completion {
    pub id: String,
    pub grant: String,
    /// [`Envelope::digest`] of that grant.
    pub grant_digest: Digest,
}

impl Payload for Completion {
    const TYPE: &'static str = "application/vnd.writ.completion.v1+json";
}

/// An operator's acceptance of one attempt that waits for review.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acceptance {
    pub instance: String,
    pub attempt: String,
    /// The digest of the inbox item: what the operator saw.
    pub digest: Digest,
    pub approver: u32,
    pub issued_at: Timestamp,
}

impl Payload for Acceptance {
    const TYPE: &'static str = ACCEPTANCE_TYPE;
}

/// A grant that this instance's issuer signed and that obeys the rules for jobs.
/// It may have expired: ask [`VerifiedGrant::check_time`] before each use.
#[derive(Clone, Debug)]
pub struct VerifiedGrant(Grant);

impl VerifiedGrant {
    pub fn verify(envelope: &Envelope, issuer: &KeyRing, instance: &Instance) -> Result<Self, Refusal> {
        Self::examine(envelope, issuer, instance).map_err(invalid)
    }

    /// As [`Self::verify`], with the bare fault for its error.
    pub fn examine(envelope: &Envelope, issuer: &KeyRing, instance: &Instance) -> Result<Self, String> {
        let grant: Grant = envelope.open([&issuer.current])?;
        check_parties((&instance.id, &instance.agents), &grant.instance, &grant.job.agent, &grant.approvers)?;
        Self::held_to_the_rules(grant)
    }

    /// For a process that the jailer has started, with a grant whose signature and parties the jailer has checked.
    pub fn from_jailer(envelope: &Envelope) -> Result<Self, Refusal> {
        envelope.peek().and_then(Self::held_to_the_rules).map_err(invalid)
    }

    fn held_to_the_rules(grant: Grant) -> Result<Self, String> {
        let faults = rules::faults(&grant.job, &grant.approvers);
        if !faults.is_empty() {
            return Err(faults.join("; "));
        }
        Ok(Self(grant))
    }

    /// Refuses outside the grant's lifetime. `cleanup` allows the grace after expiry.
    pub fn check_time(&self, now: Timestamp, cleanup: bool) -> Result<(), Refusal> {
        if now >= later(self.expires_at, if cleanup { GRACE } else { 0 }) {
            let message = format!("The grant for `{}` expired at {:.0}.", self.job.id, self.expires_at);
            let next = format!("Ask the operator to run `writ grants renew {}`.", self.job.id);
            return Err(Refusal::new(Code::GrantExpired, message, next));
        }
        if later(now, CLOCK_SLACK) < self.issued_at {
            let message =
                format!("The clock says {now:.0}, before the grant was signed at {:.0}.", self.issued_at);
            let next = format!(
                "Ask the operator to correct the clock, or to run `writ grants renew {}`.",
                self.job.id
            );
            return Err(Refusal::new(Code::GrantInvalid, message, next));
        }
        Ok(())
    }
}

impl std::ops::Deref for VerifiedGrant {
    type Target = Grant;

    fn deref(&self) -> &Grant {
        &self.0
    }
}
