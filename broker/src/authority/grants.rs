//! Verifying grants, and deciding whether one gives authority now.

use crate::Result;
use crate::authority::{Authority, Trust};
use crate::decisions::grants::{agent_revoked, invalid_grant};
use crate::journal::Subject;
use crate::records::{Envelopes, GrantRecord, JobRecord, Prepared, Submission};
use std::rc::Rc;
use tokio::time::Instant;
use writ_ipc::clock;
use writ_protocol::audit::Audit;
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::{self, Completion, VerifiedGrant};
use writ_protocol::ids::{GrantId, JobKey};
use writ_protocol::job::{Amends, Job};
use writ_protocol::report::{GrantReport, GrantState};
use writ_protocol::{Code, Refusal, rules};

/// A grant that was verified, kept so that each call need not check its signature again.
#[derive(Clone)]
pub struct LoadedGrant {
    pub grant: Rc<VerifiedGrant>,
    verified_with: Rc<Trust>,
    /// Its expiry on a clock that nobody can set back.
    pub ends: Instant,
}

pub enum Registration {
    New(Box<NewGrant>),
    /// The same grant was registered before, and is still live.
    Repeated(GrantReport),
}

/// A grant that may become its job's live one.
pub struct NewGrant {
    pub grant: VerifiedGrant,
    pub record: GrantRecord,
    pub envelopes: Envelopes,
}

impl Authority {
    /// Lists a job for its agent as not yet granted.
    pub fn prepare(&self, job: Job, submission: Option<Submission>, operator: u32) -> Result<()> {
        let mut faults = rules::faults(&job, &[]);
        if self.trust()?.instance.agent(job.agent.uid).is_none_or(|agent| agent.name != job.agent.name) {
            faults.push("this instance does not have its agent".into());
        }
        if !faults.is_empty() {
            let message = format!("The job is not valid: {}.", faults.join("; "));
            return Err(Refusal::new(Code::InvalidJob, message, "Correct the job file."));
        }
        self.journal.write(|| {
            let mut record = self.journal.job_or_new(&job)?;
            record.forgotten = false;
            if !self.journal.grant_of(&record)?.is_some_and(|grant| grant.report.state == GrantState::Live) {
                record.title.clone_from(&job.title);
            }
            self.journal.put(&record)?;
            self.journal
                .event(Subject::job(&record.key).by(operator), Audit::JobPrepared { digest: job.digest() })?;
            self.journal.put(&Prepared { key: record.key, job, submission })
        })
    }

    /// Refuses a grant that must not be registered. It writes nothing.
    pub fn check_registration(
        &self,
        envelope: Envelope,
        completion: Option<Envelope>,
    ) -> Result<Registration> {
        let grant = self.verify(&envelope)?;
        grant.check_time(clock::now(), false)?;
        let completion_grant = match &completion {
            Some(completion) => Some(self.verify_completion(completion, &envelope)?),
            None => None,
        };
        let agent = self.journal.agent(&grant.job.agent.name)?;
        if grant.trial.is_some() {
            return Err(invalid_grant("it is only for `writ try`"));
        }
        if agent.revoked {
            return Err(agent_revoked(&agent.name));
        }
        if agent.generation != grant.job.agent.generation {
            return Err(invalid_grant("it was prepared for another generation of its agent"));
        }
        let id = GrantId::new(&grant.id);
        if let Some(known) = self.journal.find::<GrantRecord>(&id)? {
            return match known.refusal() {
                Some(why) => Err(why),
                None => Ok(Registration::Repeated(known.report)),
            };
        }
        let key = JobKey::of(&agent.name, &grant.job.id);
        let attempts = match &grant.job.amends {
            Some(amends) => self.amended_grant(&key, amends)?.attempts,
            None => 0,
        };
        let report = GrantReport {
            id,
            job: grant.job.id.clone(),
            agent: agent.name,
            state: GrantState::Live,
            cause: None,
            approvers: grant.approvers.clone(),
            issued_at: grant.issued_at,
            expires_at: grant.expires_at,
            completion_grant,
        };
        let envelopes = Envelopes { id: report.id.clone(), grant: envelope, completion };
        let record = GrantRecord { key, report, attempts, expiry_warned: false, pin_change: None };
        Ok(Registration::New(Box::new(NewGrant { grant, record, envelopes })))
    }

    /// Refuses unless the grant that was amended is still its job's newest, and has not been taken away.
    fn amended_grant(&self, key: &JobKey, amends: &Amends) -> Result<GrantRecord> {
        let newest =
            self.journal.find::<JobRecord>(key)?.map(|job| self.effective_grant_of(&job)).transpose()?;
        let stands = |grant: &GrantRecord| {
            grant.report.id == amends.grant
                && grant.report.completion_grant.as_deref() == amends.completion.as_deref()
                && matches!(grant.report.state, GrantState::Live | GrantState::Expired)
        };
        newest.flatten().filter(stands).ok_or_else(|| {
            let message = format!(
                "It adds to {}, which has been revoked, in whole or in part, or replaced since.",
                amends.grant
            );
            Refusal::new(Code::Conflict, message, "Nothing was granted. Review it again.")
        })
    }

    /// The job's grant, if it may be used at this moment.
    pub fn grant_for(&self, job: &JobRecord) -> Result<Rc<VerifiedGrant>> {
        self.usable_grant(job, false)
    }

    /// Like [`Self::grant_for`], but a grant whose only fault is its age will do: for `on_failure` and for a review.
    pub fn grant_even_if_expired(&self, job: &JobRecord) -> Result<Rc<VerifiedGrant>> {
        self.usable_grant(job, true)
    }

    fn usable_grant(&self, job: &JobRecord, may_be_expired: bool) -> Result<Rc<VerifiedGrant>> {
        let Some(record) = self.effective_grant_of(job)? else {
            let message = format!("`{}` has been prepared, but not granted.", job.id);
            let next = "Ask the operator to run `writ authorize` on it.";
            return Err(Refusal::new(Code::GrantMissing, message, next));
        };
        let is_excused = may_be_expired && record.report.state == GrantState::Expired;
        if !is_excused && let Some(why) = record.refusal() {
            return Err(why);
        }
        self.stops.check_recorded()?;
        let grant = self.load(&record)?.map_err(grant::invalid)?.grant;
        if !may_be_expired {
            grant.check_time(clock::now(), false)?;
        }
        self.check_not_paused(job)?;
        Ok(grant)
    }

    /// Verifies a stored grant against the present keys. The inner error is the grant's own fault.
    pub fn load(&self, record: &GrantRecord) -> Result<std::result::Result<LoadedGrant, String>> {
        let trust = self.trust()?;
        let known = self.last_loaded(&record.key).filter(|known| record.report.id == known.grant.id);
        if let Some(known) = &known
            && Rc::ptr_eq(&known.verified_with, &trust)
        {
            return Ok(Ok(known.clone()));
        }
        let envelope = self.journal.get::<Envelopes>(&record.report.id)?.grant;
        let grant = match VerifiedGrant::examine(&envelope, trust.issuer_keys()?, &trust.instance) {
            Ok(grant) => Rc::new(grant),
            Err(fault) => return Ok(Err(fault)),
        };
        if record.report.id != grant.id || JobKey::of(&grant.job.agent.name, &grant.job.id) != record.key {
            return Ok(Err("it was made for another job".into()));
        }
        let left = grant.expires_at.duration_since(clock::now().max(grant.issued_at));
        let ends = match known {
            Some(known) => known.ends,
            None => Instant::now() + left.try_into().unwrap_or_default(),
        };
        let loaded = LoadedGrant { grant, verified_with: trust, ends };
        self.loaded.borrow_mut().insert(record.key.clone(), loaded.clone());
        Ok(Ok(loaded))
    }

    /// The grant that [`Self::load`] last verified for a job. It may have ended since.
    pub fn last_loaded(&self, key: &JobKey) -> Option<LoadedGrant> {
        self.loaded.borrow().get(key).cloned()
    }

    /// Frees the memory of a job's verified grant.
    pub fn unload(&self, key: &JobKey) {
        self.loaded.borrow_mut().remove(key);
    }

    /// Whether a completion grant stands behind this grant.
    pub fn may_complete(&self, grant: &GrantId) -> Result<bool> {
        let record: GrantRecord = self.journal.get(grant)?;
        let envelopes: Envelopes = self.journal.get(grant)?;
        match (&record.report.completion_grant, &envelopes.completion) {
            (Some(_), Some(completion)) => Ok(self.verify_completion(completion, &envelopes.grant).is_ok()),
            _ => Ok(false),
        }
    }

    pub fn verify(&self, envelope: &Envelope) -> Result<VerifiedGrant> {
        let trust = self.trust()?;
        VerifiedGrant::verify(envelope, trust.issuer_keys()?, &trust.instance)
    }

    fn verify_completion(&self, completion: &Envelope, grant: &Envelope) -> Result<GrantId> {
        let trust = self.trust()?;
        let keys = trust.issuer_keys()?;
        match completion.open::<Completion>([&keys.current]) {
            Ok(completion) if completion.grant_digest == grant.digest() => Ok(GrantId::new(completion.id)),
            Ok(_) => Err(invalid_grant("its completion grant names another grant")),
            Err(why) => Err(invalid_grant(&format!("as to its completion grant, {why}"))),
        }
    }
}
