//! All that the key signs.

use crate::approvals::{Approval, Approvals};
use crate::record;
use serde_json::{Value, json};
use std::io;
use writ_ipc::{Layout, clock, files, random};
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::{Acceptance, Completion, Grant, TRIAL_LIFETIME, Trial};
use writ_protocol::instance::Instance;
use writ_protocol::issuing::Signing;
use writ_protocol::job::Job;
use writ_protocol::keys::PrivateKey;
use writ_protocol::passkey::{Confirmation, Passkey, SIGN_IN_LIFETIME, SignIn};
use writ_protocol::{Code, Digest, Refusal, later, rules, text};

pub struct Approver {
    pub uid: u32,
    /// The id of the passkey that they used, if they did.
    pub passkey: Option<String>,
}

pub struct Signer {
    layout: Layout,
}

impl Signer {
    pub fn open(layout: Layout) -> io::Result<Self> {
        let signer = Self { layout };
        signer.key()?;
        Ok(signer)
    }

    pub fn sign(
        &self,
        instance: &Instance,
        Approver { uid, passkey }: Approver,
        job: Job,
        digest: Digest,
        complete: bool,
    ) -> Result<Signing, Refusal> {
        if job.digest() != digest {
            let message = format!("The job has digest {}, not the approved {digest}.", job.digest());
            return Err(Refusal::new(Code::InvalidJob, message, "Prepare and review it again."));
        }
        judge(instance, &job, &[uid])?;
        let needed = approvers_needed(instance, &job)?;
        let mut approvals = vec![Approval { digest, uid, complete, at: clock::now(), passkey }];
        if needed > 1 {
            let mut pending = Approvals::load(&self.layout).map_err(storage)?;
            let enrolled = self.layout.passkeys()?;
            let still_counts = |earlier: &Approval| match &earlier.passkey {
                Some(id) => instance.is_approver(earlier.uid) && enrolled.has(id),
                None => instance.is_operator(earlier.uid) && !instance.require_passkey,
            };
            approvals = pending.add(approvals.remove(0), needed, still_counts)?;
            // Spent before anything is signed, so that no crash lets them count twice.
            pending.save(&self.layout).map_err(storage)?;
        }
        let approvers: Vec<u32> = approvals.iter().map(|approval| approval.uid).collect();
        if approvers.len() < needed as usize {
            return Ok(Signing::Waiting { approvers, needed });
        }
        judge(instance, &job, &approvers)?;
        let complete = approvals.iter().all(|approval| approval.complete);
        let (grant, completion) =
            self.seal(&new_grant(instance, approvers, job, None), complete).map_err(storage)?;
        Ok(Signing::Signed { grant, completion })
    }

    pub fn sign_trial(
        &self,
        instance: &Instance,
        uid: u32,
        job: Job,
        live: bool,
    ) -> Result<Envelope, Refusal> {
        judge(instance, &job, &[uid])?;
        if live && instance.approvers.max(job.approvers) > 1 && !job.only_lists_tools() {
            let message = "A live trial has real effects, and this job needs more than one approver.";
            return Err(Refusal::new(Code::NotPermitted, message, "Try it without --live, or authorize it."));
        }
        Ok(self.seal(&new_grant(instance, vec![uid], job, Some(Trial { live })), false).map_err(storage)?.0)
    }

    fn seal(&self, grant: &Grant, complete: bool) -> io::Result<(Envelope, Option<Envelope>)> {
        let key = self.key()?;
        let envelope = Envelope::seal(grant, &key);
        let completion = complete.then(|| Completion {
            id: random::id('c'),
            grant: grant.id.clone(),
            grant_digest: envelope.digest(),
        });
        let entry = json!({
            "grant": grant.id,
            "payload": envelope.digest(),
            "completion": completion.as_ref().map(|completion| &completion.id),
            "job": grant.job.id,
            "agent": grant.job.agent.name,
            "approvers": grant.approvers,
            "expires_at": grant.expires_at,
            "trial": grant.trial,
        });
        record::append(&self.layout, &key, "grant", entry)?;
        Ok((envelope, completion.map(|completion| Envelope::seal(&completion, &key))))
    }

    pub fn accept(
        &self,
        instance: &Instance,
        uid: u32,
        attempt: String,
        digest: Digest,
    ) -> Result<Envelope, Refusal> {
        if attempt.len() > 200 {
            let message = format!("{} is not an attempt's id.", text::quote(&attempt));
            return Err(Refusal::new(Code::InvalidParams, message, "`writ inbox` lists what waits."));
        }
        let acceptance = Acceptance {
            instance: instance.id.clone(),
            attempt,
            digest,
            approver: uid,
            issued_at: clock::now(),
        };
        let key = self.key().map_err(storage)?;
        record::append(&self.layout, &key, "acceptance", json!(acceptance)).map_err(storage)?;
        Ok(Envelope::seal(&acceptance, &key))
    }

    pub fn confirm(&self, confirmation: &Confirmation) -> Result<Envelope, Refusal> {
        self.record("confirmation", json!(confirmation))?;
        Ok(Envelope::seal(confirmation, &self.key().map_err(storage)?))
    }

    pub fn sign_in(&self, instance: &Instance, passkey: &Passkey) -> Result<Envelope, Refusal> {
        let sign_in = SignIn {
            instance: instance.id.clone(),
            operator: passkey.operator,
            passkey: passkey.id.clone(),
            expires_at: later(clock::now(), SIGN_IN_LIFETIME),
        };
        self.record("sign_in", json!(sign_in))?;
        Ok(Envelope::seal(&sign_in, &self.key().map_err(storage)?))
    }

    pub fn record(&self, kind: &str, data: Value) -> Result<(), Refusal> {
        self.key().and_then(|key| record::append(&self.layout, &key, kind, data)).map_err(storage)
    }

    pub fn rotate(&self, uid: u32) -> io::Result<()> {
        record::append(&self.layout, &self.key()?, "rotation", json!({ "operator": uid }))?;
        files::rotate_key(&self.layout.signing_key(), &self.layout.issuer_keys_file()).map(drop)
    }

    /// Read for each use, which also finishes a rotation that failed half way.
    fn key(&self) -> io::Result<PrivateKey> {
        files::load_key(&self.layout.signing_key(), &self.layout.issuer_keys_file())
    }
}

fn judge(instance: &Instance, job: &Job, approvers: &[u32]) -> Result<(), Refusal> {
    if instance.agent(job.agent.uid).is_none_or(|known| known.name != job.agent.name) {
        let (name, uid) = (text::quote(&job.agent.name), job.agent.uid);
        let next = text::choices(&job.agent.name, instance.agents.iter().map(|agent| agent.name.as_str()));
        return Err(Refusal::new(
            Code::InvalidJob,
            format!("There is no agent {name} with uid {uid}."),
            next,
        ));
    }
    match rules::faults(job, approvers).as_slice() {
        [] => Ok(()),
        faults => {
            let message = format!("The job cannot be granted: {}.", text::clip(&faults.join("; "), 4000));
            Err(Refusal::new(Code::InvalidJob, message, "Change the job file, and authorize it again."))
        }
    }
}

fn approvers_needed(instance: &Instance, job: &Job) -> Result<u32, Refusal> {
    let needed = instance.approvers.max(job.approvers).max(1);
    let root_and_others =
        1 + instance.operators.iter().filter(|&&uid| uid != 0 && instance.is_approver(uid)).count();
    match root_and_others {
        count if count >= needed as usize => Ok(needed),
        count => Err(Refusal::new(
            Code::NotPermitted,
            format!("The job needs {needed} approvers, and the instance has only {count} that can approve."),
            "Lower `approvers`, or add one with `sudo writ config --add-operator USER`.",
        )),
    }
}

fn new_grant(instance: &Instance, approvers: Vec<u32>, job: Job, trial: Option<Trial>) -> Grant {
    let issued_at = clock::now();
    let expires_at = later(issued_at, if trial.is_some() { TRIAL_LIFETIME } else { job.lifetime });
    let expires_at =
        job.amends.as_ref().and_then(|amends| amends.until).map_or(expires_at, |until| until.min(expires_at));
    Grant { id: random::id('g'), instance: instance.id.clone(), approvers, issued_at, expires_at, trial, job }
}

pub fn storage(error: io::Error) -> Refusal {
    tracing::error!("cannot use its files: {error}");
    let message = format!("The issuer signed nothing, because it cannot use its files: {error}.");
    Refusal::new(Code::StorageUnavailable, message, "Mend that, and run the command again.")
}
