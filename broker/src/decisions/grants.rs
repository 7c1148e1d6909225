//! When a grant is about to expire, and why one gives no authority.

use crate::records::{Attempt, GrantRecord};
use std::time::Duration;
use writ_protocol::grant::Grant;
use writ_protocol::report::AttemptState;
use writ_protocol::secret::EXPIRY_WARNING;
use writ_protocol::{Code, Refusal, Timestamp};

pub fn agent_revoked(name: &str) -> Refusal {
    let next = format!(
        "The operator can admit it again with `writ agents rotate {name}`, and then grant its jobs anew."
    );
    Refusal::new(Code::GrantRevoked, format!("The agent `{name}` was revoked, with all its grants."), next)
}

pub fn invalid_grant(why: &str) -> Refusal {
    let next = "Prepare and authorize the job again.";
    Refusal::new(Code::GrantInvalid, format!("The grant is not valid: {why}."), next)
}

/// The operator is warned once after this time: in the last quarter of a grant's life, and at most a week ahead.
/// `None` if they have been warned, or if the grant's work is over. `attempt` is the job's latest.
pub fn expiry_warning_time(
    record: &GrantRecord,
    grant: &Grant,
    attempt: Option<&Attempt>,
) -> Option<Timestamp> {
    let is_done =
        attempt.is_some_and(|attempt| attempt.grant == grant.id && attempt.state == AttemptState::Completed);
    if record.expiry_warned || (is_done && grant.job.schedule.is_none()) {
        return None;
    }
    let lead = EXPIRY_WARNING.min(grant.job.lifetime / 4);
    grant.expires_at.checked_sub(Duration::from_secs(lead)).ok()
}
