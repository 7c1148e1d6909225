//! Exporting the journal, and verifying an export line by line with nothing but public keys.

use anyhow::{anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{HashMap, HashSet};
use writ_passkeys::RelyingParty;
use writ_protocol::envelope::{Envelope, Payload};
use writ_protocol::grant::{Acceptance, Completion, Grant};
use writ_protocol::keys::PublicKey;
use writ_protocol::passkey::Confirmation;
use writ_protocol::receipt::{Event, Head, Receipt};
use writ_protocol::report::Events;
use writ_protocol::{Digest, Refusal, Timestamp, text};

/// The first line of an export.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    writ_audit: u32,
    instance: String,
}

impl Header {
    const FORMAT: u32 = 1;
}

/// The last line.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Trailer {
    head: Envelope,
}

/// Gives each line of an export to `take`. The export ends at the head that was newest when it began.
///
/// `fetch` asks the broker for the events after a sequence number. `reach` is told how many of how many are done.
pub fn export(
    fetch: impl Fn(u64) -> Result<Events, Refusal>,
    reach: impl Fn(u64, u64),
    mut take: impl FnMut(&str) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let Events { mut lines, head: signed, .. } = fetch(0)?;
    let head: Head = signed.peek().map_err(|why| anyhow!("The broker's head cannot be read: {why}."))?;
    take(&text::json(&Header { writ_audit: Header::FORMAT, instance: head.instance }))?;
    let mut taken = 0;
    while taken < head.seq {
        ensure!(!lines.is_empty(), "The journal ends at event {taken}, before its head, {}.", head.seq);
        for line in lines.drain(..).take((head.seq - taken) as usize) {
            take(&line)?;
            taken += 1;
        }
        reach(taken, head.seq);
        if taken < head.seq {
            lines = fetch(taken)?.lines;
        }
    }
    take(&text::json(&Trailer { head: signed }))
}

#[derive(Default, Serialize)]
pub struct Keys {
    pub issuer: Vec<PublicKey>,
    pub broker: Vec<PublicKey>,
}

impl Keys {
    /// Each key follows a line that names its role. PEM readers skip such text.
    pub fn to_pem(&self) -> String {
        let issuer = self.issuer.iter().map(|key| ("issuer", key));
        let all = issuer.chain(self.broker.iter().map(|key| ("broker", key)));
        all.map(|(role, key)| format!("{role} {}\n{}", key.id(), key.to_pem())).collect()
    }

    /// A key with no such line is trusted in either role.
    pub fn add_pem(&mut self, pem: &str) -> Result<(), String> {
        const BEGIN: &str = "-----BEGIN PUBLIC KEY-----";
        if !pem.contains(BEGIN) {
            return Err("it holds no public key in PEM".to_owned());
        }
        for block in pem.split_inclusive("-----END PUBLIC KEY-----") {
            let Some((label, rest)) = block.split_once(BEGIN) else { continue };
            let key = PublicKey::try_from(format!("{BEGIN}{rest}"))?;
            let role = label.split_whitespace().next();
            if role != Some("broker") {
                self.issuer.push(key.clone());
            }
            if role != Some("issuer") {
                self.broker.push(key);
            }
        }
        Ok(())
    }
}

#[derive(Serialize)]
pub struct Verified {
    ok: bool,
    pub instance: String,
    pub events: u64,
    pub grants: u64,
    pub receipts: u64,
    /// The hash of the newest event, and its time.
    pub head: Digest,
    pub until: Option<Timestamp>,
    pub decisions: Vec<PasskeyDecision>,
}

/// A decision whose assertion has been checked against its passkey.
#[derive(Serialize)]
pub struct PasskeyDecision {
    pub seq: u64,
    pub at: Timestamp,
    pub decision: String,
    /// The fingerprint of the public key that verified it.
    pub passkey: String,
    pub name: String,
    pub operator: u32,
}

pub struct Verifier {
    keys: Keys,
    lines: u64,
    /// `None` before the header.
    so_far: Option<Verified>,
    /// The job of each registered grant.
    grants: HashMap<String, String>,
    /// The keys that have signed as the issuer. The head may not be by one of them.
    issuers: HashSet<String>,
    /// Each may be answered once.
    challenges: HashSet<Digest>,
    sealed: bool,
}

impl Verifier {
    pub fn new(keys: Keys) -> Self {
        Self {
            keys,
            lines: 0,
            so_far: None,
            grants: HashMap::new(),
            issuers: HashSet::new(),
            challenges: HashSet::new(),
            sealed: false,
        }
    }

    pub fn line(&mut self, line: &[u8]) -> Result<(), String> {
        self.lines += 1;
        let judged = match self.so_far.take() {
            None => header(line),
            Some(_) if self.sealed => Err("nothing may follow the signed head".to_owned()),
            Some(so_far) if line.starts_with(br#"{"head""#) => self.head(line, so_far),
            Some(so_far) => self.event(line, so_far),
        };
        self.so_far = Some(judged.map_err(|why| format!("line {}: {}", self.lines, text::clip(&why, 500)))?);
        Ok(())
    }

    pub fn finish(self) -> Result<Verified, String> {
        match self.so_far {
            Some(verified) if self.sealed => Ok(verified),
            _ => Err(format!("it ends after {} lines with no signed head, so it was cut short", self.lines)),
        }
    }

    fn event(&mut self, line: &[u8], mut so_far: Verified) -> Result<Verified, String> {
        let event: Event =
            serde_json::from_slice(line).map_err(|error| format!("it is not an event: {error}"))?;
        if event.seq != so_far.events + 1 {
            return Err(format!("event {} is where event {} belongs", event.seq, so_far.events + 1));
        }
        if event.prev != so_far.head {
            return Err(format!(
                "event {} does not follow from the line before; one of the two was changed",
                event.seq
            ));
        }
        match event.kind.as_str() {
            "grant_registered" => {
                self.grant(&event.data, &so_far.instance)?;
                so_far.grants += 1;
            }
            "receipt" => {
                self.receipt(&event)?;
                so_far.receipts += 1;
            }
            "attempt_accepted" => {
                let (acceptance, _): (Acceptance, _) =
                    self.open(&event.data["acceptance"], "the acceptance")?;
                if acceptance.instance != so_far.instance {
                    return Err("the acceptance was made for another instance".to_owned());
                }
            }
            "passkey_decision" => so_far.decisions.push(self.decision(&event, &so_far.instance)?),
            _ => {}
        }
        Ok(Verified { events: event.seq, head: Digest::of(line), until: Some(event.at), ..so_far })
    }

    fn grant(&mut self, data: &Value, instance: &str) -> Result<(), String> {
        let (grant, digest): (Grant, _) = self.open(&data["grant"], "the grant")?;
        if grant.instance != instance {
            return Err("the grant was made for another instance".to_owned());
        }
        if !data["completion"].is_null() {
            let (completion, _): (Completion, _) = self.open(&data["completion"], "the completion grant")?;
            if completion.grant != grant.id || completion.grant_digest != digest {
                return Err("the completion grant was made for another grant".to_owned());
            }
        }
        self.grants.insert(grant.id, grant.job.id);
        Ok(())
    }

    fn decision(&mut self, event: &Event, instance: &str) -> Result<PasskeyDecision, String> {
        let (confirmation, _): (Confirmation, _) = self.open(&event.data["confirmation"], "the decision")?;
        let not_valid = |why| format!("the decision is not valid: {why}");
        let statement = confirmation.read_statement().map_err(not_valid)?;
        let Confirmation { statement: exact, passkey, assertion } = confirmation;
        let challenge = Digest::of(exact);
        RelyingParty::new(&statement.origin)
            .and_then(|party| party.verify(&passkey, challenge, &assertion))
            .map_err(|why| format!("the passkey's assertion is not valid: {why}"))?;
        if statement.instance != instance || event.operator != Some(passkey.operator) {
            return Err("the decision was made for another instance, or by another operator".to_owned());
        }
        if !self.challenges.insert(challenge) {
            return Err("the passkey's assertion was used before".to_owned());
        }
        Ok(PasskeyDecision {
            seq: event.seq,
            at: event.at,
            decision: statement.decision.words(),
            passkey: writ_passkeys::fingerprint(&passkey.credential),
            name: passkey.name,
            operator: passkey.operator,
        })
    }

    fn receipt(&self, event: &Event) -> Result<(), String> {
        let receipt =
            Receipt::deserialize(&event.data).map_err(|error| format!("it is not a receipt: {error}"))?;
        match self.grants.get(receipt.grant.as_str()) {
            job @ Some(_) if job == event.job.as_ref() => Ok(()),
            _ => Err(format!(
                "the receipt's grant {} was never registered for its job",
                text::quote(&receipt.grant)
            )),
        }
    }

    /// The payload and its digest, if the issuer signed it.
    fn open<P: Payload>(&mut self, envelope: &Value, what: &str) -> Result<(P, Digest), String> {
        let envelope =
            Envelope::deserialize(envelope).map_err(|error| format!("{what} is no envelope: {error}"))?;
        let payload =
            envelope.open(&self.keys.issuer).map_err(|why| format!("{what} is not valid: {why}"))?;
        self.issuers.extend(envelope.signatures.iter().map(|signature| signature.keyid.clone()));
        Ok((payload, envelope.digest()))
    }

    fn head(&mut self, line: &[u8], so_far: Verified) -> Result<Verified, String> {
        let Trailer { head } =
            serde_json::from_slice(line).map_err(|error| format!("it is not a head: {error}"))?;
        let brokers = self.keys.broker.iter().filter(|key| !self.issuers.contains(&key.id()));
        let head: Head = head.open(brokers).map_err(|why| format!("the head is not valid: {why}"))?;
        if head.seq != so_far.events {
            return Err(format!("the head signs {} events, and there are {}", head.seq, so_far.events));
        }
        if head.instance != so_far.instance || head.hash != so_far.head {
            return Err("the head does not sign the line before it, which was changed".to_owned());
        }
        self.sealed = true;
        Ok(so_far)
    }
}

fn header(line: &[u8]) -> Result<Verified, String> {
    let found =
        serde_json::from_slice::<Value>(line).ok().and_then(|header| header.get("writ_audit")?.as_u64());
    if let Some(format) = found.filter(|&format| format != u64::from(Header::FORMAT)) {
        return Err(format!(
            "the export has format {format}, and this writ reads {}; upgrade writ",
            Header::FORMAT
        ));
    }
    let Header { instance, .. } =
        serde_json::from_slice(line).map_err(|_| "it is not the header of an export")?;
    let head = Digest::of(&instance);
    Ok(Verified {
        ok: true,
        instance,
        events: 0,
        grants: 0,
        receipts: 0,
        head,
        until: None,
        decisions: Vec::new(),
    })
}
