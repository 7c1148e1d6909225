//! Verifying what the issuer has signed for a passkey. The page only carries it, and is not believed.

use crate::Result;
use crate::authority::Authority;
use writ_ipc::clock;
use writ_protocol::envelope::{Envelope, Payload};
use writ_protocol::passkey::{CHALLENGE_LIFETIME, Confirmation, Decision, SignIn};
use writ_protocol::{Code, Refusal, Timestamp, later};

impl Authority {
    /// The operator who has signed in, if that still holds.
    pub fn signed_in(&self, envelope: &Envelope) -> Result<u32> {
        let SignIn { instance, operator, passkey, expires_at } = self.open_for_the_page(envelope)?;
        self.check_passkey(&instance, operator, &passkey, expires_at)?;
        Ok(operator)
    }

    /// What was decided a moment ago, and by which operator.
    pub fn confirmed(&self, envelope: &Envelope) -> Result<(Decision, u32)> {
        let confirmation: Confirmation = self.open_for_the_page(envelope)?;
        let (statement, passkey) = (confirmation.read_statement().map_err(not_valid)?, confirmation.passkey);
        // The answer may have reached the issuer at the last moment.
        let end = later(statement.issued_at, 2 * CHALLENGE_LIFETIME);
        self.check_passkey(&statement.instance, passkey.operator, &passkey.id, end)?;
        Ok((statement.decision, passkey.operator))
    }

    fn open_for_the_page<P: Payload>(&self, envelope: &Envelope) -> Result<P> {
        envelope.open([&self.trust()?.issuer_keys()?.current]).map_err(not_valid)
    }

    fn check_passkey(&self, instance: &str, operator: u32, passkey: &str, end: Timestamp) -> Result<()> {
        let trust = self.trust()?;
        if instance != trust.instance.id {
            Err(not_valid("it was made for another instance"))
        } else if clock::now() >= end {
            Err(not_valid("it has expired"))
        } else if !trust.instance.is_approver(operator) || !self.layout.passkeys()?.has(passkey) {
            Err(not_valid("its passkey is no longer an operator's"))
        } else {
            Ok(())
        }
    }
}

fn not_valid(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::NotPermitted, format!("What the page sent is not valid: {why}."), "Sign in again.")
}
