//! Why a grant gives no authority.

use writ_protocol::{Code, Refusal};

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
