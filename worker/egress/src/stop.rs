//! Why a request got no reply from its destination, and how that is told.

use crate::dial::{Failure, explain};
use crate::{Egress, policy};
use writ_protocol::receipt::Destination;

pub enum Stop {
    Denied(Destination),
    /// The sandbox's own loopback has no server there, and the machine's is not granted.
    Vacant(Destination),
    Failed(String),
}

impl Stop {
    pub fn unreached(to: impl ToString, failure: &Failure) -> Self {
        match failure {
            Failure::Inner(address) => {
                let line = format!("net = [\"{address}\"]");
                Self::Denied(policy::denial(to, &failure.to_string(), Some(line)))
            }
            Failure::Unreachable(_) => Self::Failed(format!("{} was not reached: {failure}", to.to_string())),
        }
    }

    pub fn no_reply(to: impl ToString, error: &(dyn std::error::Error + 'static)) -> Self {
        Self::Failed(format!("{} gave no complete reply: {}", to.to_string(), explain(error)))
    }

    /// Says it in words. A denial is recorded too.
    pub fn describe(&self, egress: &Egress) -> String {
        match self {
            Self::Denied(denial) | Self::Vacant(denial) => {
                egress.ledger.deny(denial);
                format!("{} is denied: {}", denial.to, denial.denied.as_deref().unwrap_or_default())
            }
            Self::Failed(why) => egress.scrubber().text(why),
        }
    }

    /// A command may not pass on why it failed, so the step's result says it as well.
    pub fn record(&self, egress: &Egress) -> String {
        let words = self.describe(egress);
        if let Self::Failed(_) = self {
            egress.ledger.warn(format!("{words}."));
            egress.ledger.tally.note_unreached();
        }
        words
    }
}
