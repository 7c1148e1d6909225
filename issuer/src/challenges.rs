//! Putting a decision to a passkey, and judging the answer.

use crate::enrolment::{relying_party, save};
use std::collections::HashSet;
use writ_ipc::{Layout, clock, random};
use writ_protocol::envelope::Envelope;
use writ_protocol::instance::Instance;
use writ_protocol::keys::PrivateKey;
use writ_protocol::passkey::{CHALLENGE_LIFETIME, Challenge, Confirmation, Decision, Response, Statement};
use writ_protocol::{Code, Digest, Refusal, digest, later, text};

pub struct Challenges {
    layout: Layout,
    /// Seals statements. It is never stored, so a restart ends every challenge and `answered` may start empty.
    key: PrivateKey,
    /// Only a real use of a passkey adds to it.
    answered: HashSet<Digest>,
}

impl Challenges {
    pub fn new(layout: Layout) -> Self {
        Self { layout, key: PrivateKey::from_seed(&random::bytes()), answered: HashSet::new() }
    }

    pub fn make(
        &self,
        instance: &Instance,
        decision: Decision,
        operator: Option<u32>,
    ) -> Result<Challenge, Refusal> {
        let (origin, party) = relying_party(instance)?;
        let nonce = digest::hex(&random::bytes::<32>());
        let statement =
            Statement { instance: instance.id.clone(), origin, decision, nonce, issued_at: clock::now() };
        let enrolled = self.layout.passkeys()?;
        let offered = operator.map(|uid| enrolled.of(uid)).unwrap_or_default();
        Ok(Challenge {
            options: party.options(Digest::of_json(&statement), &offered),
            statement: Envelope::seal(&statement, &self.key),
        })
    }

    /// Gives what was decided, if an operator's passkey has just answered this challenge, and for the first time.
    pub fn verify(
        &mut self,
        instance: &Instance,
        response: Response,
    ) -> Result<(Decision, Confirmation), Refusal> {
        let Response { statement, assertion } = response;
        let statement: Statement = statement
            .open([&self.key.public()])
            .map_err(|_| refused("this issuer did not make its challenge, or has been restarted since"))?;
        let ((origin, party), now) = (relying_party(instance)?, clock::now());
        if statement.instance != instance.id || statement.origin != origin {
            return Err(refused("the page's address has changed since"));
        }
        if !(statement.issued_at..later(statement.issued_at, CHALLENGE_LIFETIME)).contains(&now) {
            return Err(refused(&format!("it did not come within {}", text::duration(CHALLENGE_LIFETIME))));
        }
        let exact = text::json(&statement);
        let challenge = Digest::of(&exact);
        if self.answered.contains(&challenge) {
            return Err(refused("it has been used before"));
        }

        let mut enrolled = self.layout.passkeys()?;
        let stored =
            enrolled.passkeys.iter_mut().find(|passkey| writ_passkeys::claims_to_be_by(&assertion, passkey));
        let Some(stored) = stored.filter(|passkey| instance.is_approver(passkey.operator)) else {
            return Err(refused("that passkey is not enrolled for an operator"));
        };
        let passkey = stored.clone();
        stored.credential = party.verify(&passkey, challenge, &assertion).map_err(|why| refused(&why))?;
        stored.last_used = Some(now);
        self.answered.insert(challenge);
        save(&self.layout, &enrolled)?;
        Ok((statement.decision, Confirmation { statement: exact, passkey, assertion }))
    }
}

fn refused(why: &str) -> Refusal {
    let message = format!("The passkey's answer was refused: {why}.");
    Refusal::new(Code::NotPermitted, message, "Nothing was signed. Try again.")
}
