//! Adding a passkey, through a link that works once, and removing one.

use crate::signing::{Signer, storage};
use serde_json::{Value, json};
use std::collections::HashMap;
use writ_ipc::{Layout, clock, files, random};
use writ_passkeys::{Enrolment, RelyingParty};
use writ_protocol::instance::Instance;
use writ_protocol::passkey::{INVITATION_LIFETIME, Passkey, Passkeys};
use writ_protocol::{Code, Digest, Refusal, Timestamp, digest, later, text};

/// For each operator.
const MAX_PASSKEYS: usize = 20;
/// Bytes of a passkey's name.
const MAX_NAME: usize = 64;

struct Invitation {
    /// Who asked for it.
    by: u32,
    /// The digest of its token.
    token: Digest,
    issued_at: Timestamp,
    begun: Option<Enrolment>,
}

pub struct Enrolments {
    layout: Layout,
    /// The latest one for each operator.
    invitations: HashMap<u32, Invitation>,
}

impl Enrolments {
    pub fn new(layout: Layout) -> Self {
        Self { layout, invitations: HashMap::new() }
    }

    /// Gives the token. An earlier one for the same operator no longer works.
    pub fn invite(&mut self, instance: &Instance, by: u32, operator: u32) -> Result<String, Refusal> {
        check_may_invite(instance, by, operator)?;
        relying_party(instance)?;
        if self.layout.passkeys()?.of(operator).len() >= MAX_PASSKEYS {
            let message = format!("uid {operator} has {MAX_PASSKEYS} passkeys already.");
            return Err(Refusal::new(Code::LimitReached, message, "Remove one with `writ passkey rm`."));
        }
        let token = digest::hex(&random::bytes::<16>());
        let invitation = Invitation { by, token: Digest::of(&token), issued_at: clock::now(), begun: None };
        self.invitations.insert(operator, invitation);
        Ok(token)
    }

    /// Gives the options for the browser.
    pub fn begin(&mut self, instance: &Instance, token: &str) -> Result<Value, Refusal> {
        let enrolled = self.layout.passkeys()?;
        let (operator, invitation) = self.invitation(instance, token)?;
        let (account, label) = (Digest::of_json(&(&instance.id, operator)), format!("writ, uid {operator}"));
        let (_, party) = relying_party(instance)?;
        let (options, begun) =
            party.begin_enrolment(account, &label, &enrolled.of(operator)).map_err(not_enrolled)?;
        invitation.begun = Some(begun);
        Ok(options)
    }

    pub fn finish(
        &mut self,
        signer: &Signer,
        instance: &Instance,
        token: &str,
        name: &str,
        answer: &Value,
    ) -> Result<Passkey, Refusal> {
        let (operator, invitation) = self.invitation(instance, token)?;
        let name = name.trim();
        if name.is_empty() || name.len() > MAX_NAME {
            return Err(not_enrolled(format!("its name must have from 1 to {MAX_NAME} bytes")));
        }
        let begun = invitation.begun.take().ok_or_else(|| not_enrolled("it was not asked for".to_owned()))?;
        let (origin, party) = relying_party(instance)?;
        let credential = party.finish_enrolment(&begun, answer).map_err(not_enrolled)?;
        let (id, mut enrolled) = (writ_passkeys::fingerprint(&credential), self.layout.passkeys()?);
        if enrolled
            .passkeys
            .iter()
            .any(|other| other.id == id || other.credential["cred_id"] == credential["cred_id"])
        {
            return Err(not_enrolled("it is enrolled already".to_owned()));
        }

        self.invitations.remove(&operator);
        let (name, enrolled_at) = (name.to_owned(), clock::now());
        let passkey = Passkey { id, name, operator, origin, enrolled_at, last_used: None, credential };
        signer.record("passkey_enrolled", json!(passkey))?;
        enrolled.passkeys.push(passkey.clone());
        save(&self.layout, &enrolled)?;
        Ok(passkey)
    }

    pub fn remove(
        &self,
        signer: &Signer,
        instance: &Instance,
        by: u32,
        id: &str,
    ) -> Result<Passkey, Refusal> {
        let mut enrolled = self.layout.passkeys()?;
        let Some(index) = enrolled.passkeys.iter().position(|passkey| passkey.id == id) else {
            let message = format!("There is no passkey {}.", text::quote(id));
            return Err(Refusal::new(Code::NotFound, message, "`writ passkey list` shows them."));
        };
        let passkey = enrolled.passkeys.remove(index);
        if by != passkey.operator && !is_owner(instance, by) {
            let message = "Only root can remove another operator's passkey.";
            return Err(Refusal::new(Code::NotPermitted, message, "Run the command with sudo."));
        }
        save(&self.layout, &enrolled)?;
        signer.record("passkey_removed", json!({ "passkey": passkey.id, "operator": by }))?;
        Ok(passkey)
    }

    fn invitation(&mut self, instance: &Instance, token: &str) -> Result<(u32, &mut Invitation), Refusal> {
        let (token, now) = (Digest::of(token), clock::now());
        let found = self.invitations.iter_mut().find(|(operator, invitation)| {
            invitation.token == token
                && (invitation.issued_at..later(invitation.issued_at, INVITATION_LIFETIME)).contains(&now)
                // The settings may have become stricter since.
                && check_may_invite(instance, invitation.by, **operator).is_ok()
        });
        found.map(|(operator, invitation)| (*operator, invitation)).ok_or_else(|| {
            let message = "This link has been used, has expired, or was not copied whole.";
            Refusal::new(Code::NotPermitted, message, "`writ passkey add` prints a new one.")
        })
    }
}

/// Whoever can change the instance's settings.
fn is_owner(instance: &Instance, uid: u32) -> bool {
    uid == 0 || instance.is_single_user()
}

fn check_may_invite(instance: &Instance, by: u32, operator: u32) -> Result<(), Refusal> {
    if !is_owner(instance, by) && (by != operator || instance.require_passkey) {
        let message = "Only root can enrol a passkey for another operator, or where passkeys are required.";
        return Err(Refusal::new(Code::NotPermitted, message, "Run the command with sudo."));
    }
    if !instance.is_approver(operator) {
        let flag = if instance.agent(operator).is_some() { " --require-passkey" } else { "" };
        let next = format!("Make it one with `sudo writ config{flag} --add-operator {operator}`.");
        return Err(Refusal::new(Code::NotPermitted, format!("uid {operator} is not an operator."), next));
    }
    Ok(())
}

/// The page's origin, and the party that passkeys answer to.
pub fn relying_party(instance: &Instance) -> Result<(String, RelyingParty), Refusal> {
    let unusable = |message: String| {
        Refusal::new(Code::NotPermitted, message, "Root can run `writ web enable --origin URL`.")
    };
    let web = instance.web.as_ref().ok_or_else(|| unusable("The page is not enabled.".to_owned()))?;
    let party =
        RelyingParty::new(&web.origin).map_err(|why| unusable(format!("The page cannot be used: {why}.")))?;
    Ok((web.origin.clone(), party))
}

pub fn save(layout: &Layout, passkeys: &Passkeys) -> Result<(), Refusal> {
    files::write_json(&layout.passkeys_file(), passkeys, 0o644).map_err(storage)
}

fn not_enrolled(why: String) -> Refusal {
    Refusal::new(Code::InvalidParams, format!("The passkey was not enrolled: {why}."), "Try again.")
}
