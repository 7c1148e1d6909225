//! Registering grants, ending them, and deciding whether one gives authority now.

use crate::Result;
use crate::broker::Broker;
use crate::journal::Subject;
use crate::journal::records::{Envelopes, GrantRecord, JobRecord, Prepared, job_key};
use crate::work::slot::LoadedGrant;
use crate::work::transition::Trigger;
use serde_json::json;
use std::rc::Rc;
use tokio::time::Instant;
use writ_ipc::clock;
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::{self, Completion, Grant, VerifiedGrant};
use writ_protocol::job::Job;
use writ_protocol::operator::Approval;
use writ_protocol::report::{GrantReport, GrantState};
use writ_protocol::{Code, Refusal, rules, text};

impl Broker {
    pub fn prepare(&self, job: Job, operator: u32) -> Result<()> {
        let mut faults = rules::faults(&job, &[]);
        if self.trust()?.instance.agent(job.agent.uid).is_none_or(|agent| agent.name != job.agent.name) {
            faults.push("this instance does not have its agent".into());
        }
        if !faults.is_empty() {
            let message = format!("The job is not valid: {}.", faults.join("; "));
            return Err(Refusal::new(Code::InvalidJob, message, "Correct the job file."));
        }
        self.journal.write(|| {
            let mut record = self.job_or_new(&job)?;
            if !self.grant_of(&record)?.is_some_and(|grant| grant.report.state == GrantState::Live) {
                record.title.clone_from(&job.title);
            }
            self.journal.put(&record)?;
            self.journal.event(
                "job_prepared",
                Subject::job(&record.key).by(operator),
                json!({ "digest": job.digest() }),
            )?;
            self.journal.put(&Prepared { key: record.key, job })
        })
    }

    pub fn register(
        &self,
        envelope: Envelope,
        completion: Option<Envelope>,
        proposal: Option<Approval>,
        operator: u32,
    ) -> Result<GrantReport> {
        let grant = self.verify(&envelope)?;
        grant.check_time(clock::now(), false)?;
        let completion_id =
            completion.as_ref().map(|it| self.verify_completion(it, &envelope)).transpose()?;
        let agent = self.agent(&grant.job.agent.name)?;
        if grant.trial.is_some() {
            return Err(invalid("it is only for `writ try`"));
        } else if agent.revoked {
            return Err(agent_revoked(&agent.name));
        } else if agent.generation != grant.job.agent.generation {
            return Err(invalid("it was prepared for another generation of its agent"));
        } else if let Some(known) = self.journal.find::<GrantRecord>(&grant.id)? {
            return known.refusal().map_or(Ok(known.report), Err);
        }
        let key = job_key(&agent.name, &grant.job.id);
        let report = GrantReport {
            id: grant.id.clone(),
            job: grant.job.id.clone(),
            agent: agent.name,
            state: GrantState::Live,
            cause: None,
            approvers: grant.approvers.clone(),
            issued_at: grant.issued_at,
            expires_at: grant.expires_at,
            completion_grant: completion_id,
        };
        self.journal.write(|| {
            if let Some(approval) = proposal {
                self.approve_proposal_with(approval, &grant, operator)?;
            }
            let before = self.job_or_new(&grant.job)?;
            self.journal.put(&before)?;
            self.catch_up(&key)?;
            let data = json!({ "id": grant.id, "grant": envelope, "completion": completion });
            self.journal.event("grant_registered", Subject::job(&key).by(operator), data)?;
            self.journal.put(&Envelopes { id: grant.id.clone(), grant: envelope, completion })?;
            let record = GrantRecord {
                key: key.clone(),
                report: report.clone(),
                attempts: 0,
                expiry_warned: false,
                pin_change: None,
            };
            self.journal.put(&record)?;
            self.journal.delete::<Prepared>(&key)?;
            if let Some(old) = &before.grant {
                self.end_grant(
                    old,
                    GrantState::Superseded,
                    &format!("superseded by {}", grant.id),
                    Some(operator),
                )?;
            }
            let job = self.journal.update(&key, |job: &mut JobRecord| {
                job.title.clone_from(&grant.job.title);
                job.workspace = grant.job.workspace.as_ref().map(|it| it.root.path.clone());
                job.grant = Some(grant.id.clone());
            })?;
            self.carry_attempt_over(&job, &grant)?;
            self.start_schedule(&key, &grant)
        })?;
        Ok(report)
    }

    /// Ends a live grant, its running step and its attempt. An expired one can still be revoked,
    /// which takes away its grace and the acceptance of its attempt.
    pub fn end_grant(&self, id: &str, state: GrantState, cause: &str, operator: Option<u32>) -> Result<()> {
        let mut grant: GrantRecord = self.journal.get(id)?;
        let applies = match grant.report.state {
            GrantState::Live => true,
            GrantState::Expired => state == GrantState::Revoked,
            GrantState::Revoked | GrantState::Superseded => false,
        };
        (grant.report.state, grant.report.cause) = (state, Some(cause.to_owned()));
        let Some(why) = grant.refusal().filter(|_| applies) else { return Ok(()) };
        let job: JobRecord = self.journal.get(&grant.key)?;
        match state {
            _ if job.grant.as_deref() != Some(id) => {}
            GrantState::Expired => self.slot(&job.key).stop_unless_cleanup(&why),
            _ => self.slot(&job.key).stop(&why),
        }
        self.journal.write(|| {
            self.journal.put(&grant)?;
            let kind = format!("grant_{}", writ_protocol::report::name_of(state));
            self.journal.event(
                &kind,
                Subject::job(&job.key).by(operator),
                json!({ "id": id, "cause": cause }),
            )?;
            if job.grant.as_deref() != Some(id) {
                return Ok(());
            }
            self.drop_held(&job.key, &why)?;
            if state != GrantState::Superseded {
                self.end_schedule(&job.key, cause)?;
                self.end_attempt(&job, Trigger::Fail, &why)?;
            }
            Ok(())
        })
    }

    /// The job's grant, if it may be used at this moment.
    pub fn authority(&self, job: &JobRecord) -> Result<Rc<VerifiedGrant>> {
        self.authority_or_expired(job, false)
    }

    /// With `expired`, also a grant whose only fault is its age: for `on_failure` and for a review.
    pub fn authority_or_expired(&self, job: &JobRecord, expired: bool) -> Result<Rc<VerifiedGrant>> {
        let Some(record) = self.grant_of(job)?.map(|grant| self.standing(grant)) else {
            let message = format!("`{}` has been prepared, but not granted.", job.id);
            return Err(Refusal::new(
                Code::GrantMissing,
                message,
                "Ask the operator to run `writ authorize` on it.",
            ));
        };
        if let Some(refusal) =
            record.refusal().filter(|_| !(expired && record.report.state == GrantState::Expired))
        {
            return Err(refusal);
        }
        self.stops.check_recorded()?;
        let (grant, _) = self.load(&record)?.map_err(grant::invalid)?;
        if !expired {
            grant.check_time(clock::now(), false)?;
        }
        self.check_not_paused(job)?;
        Ok(grant)
    }

    /// A grant verified against the present keys, and when it ends by the monotonic clock; or else its fault.
    pub fn load(
        &self,
        record: &GrantRecord,
    ) -> Result<std::result::Result<(Rc<VerifiedGrant>, Instant), String>> {
        let (trust, slot) = (self.trust()?, self.slot(&record.key));
        let mut loaded = slot.grant.borrow_mut();
        let known = loaded.as_ref().filter(|it| it.grant.id == record.report.id);
        if let Some(known) = known.filter(|it| Rc::ptr_eq(&it.verified_with, &trust)) {
            return Ok(Ok((known.grant.clone(), known.ends)));
        }
        let envelope = self.journal.get::<Envelopes>(&record.report.id)?.grant;
        let grant = match VerifiedGrant::examine(&envelope, trust.issuer_keys()?, &trust.instance) {
            Ok(grant) => Rc::new(grant),
            Err(fault) => return Ok(Err(fault)),
        };
        if grant.id != record.report.id || job_key(&grant.job.agent.name, &grant.job.id) != record.key {
            return Ok(Err("it was made for another job".into()));
        }
        let left = grant.expires_at.duration_since(clock::now().max(grant.issued_at));
        let ends = known.map_or_else(|| Instant::now() + left.try_into().unwrap_or_default(), |it| it.ends);
        *loaded = Some(LoadedGrant { grant: grant.clone(), verified_with: trust, ends });
        Ok(Ok((grant, ends)))
    }

    pub fn verify(&self, envelope: &Envelope) -> Result<VerifiedGrant> {
        let trust = self.trust()?;
        VerifiedGrant::verify(envelope, trust.issuer_keys()?, &trust.instance)
    }

    /// Whether a completion grant stands behind this grant.
    pub fn may_complete(&self, grant: &str) -> Result<bool> {
        let (record, envelopes) =
            (self.journal.get::<GrantRecord>(grant)?, self.journal.get::<Envelopes>(grant)?);
        let completion = envelopes.completion.filter(|_| record.report.completion_grant.is_some());
        Ok(completion.is_some_and(|it| self.verify_completion(&it, &envelopes.grant).is_ok()))
    }

    fn verify_completion(&self, completion: &Envelope, grant: &Envelope) -> Result<String> {
        let trust = self.trust()?;
        let keys = trust.issuer_keys()?;
        match completion.open::<Completion>([&keys.current]) {
            Ok(completion) if completion.grant_digest == grant.digest() => Ok(completion.id),
            Ok(_) => Err(invalid("its completion grant names another grant")),
            Err(why) => Err(invalid(&format!("as to its completion grant, {why}"))),
        }
    }

    pub fn grant_of(&self, job: &JobRecord) -> Result<Option<GrantRecord>> {
        job.grant.as_deref().map(|id| self.journal.get(id)).transpose()
    }

    /// A grant by its own id, its completion grant's, or its job's name.
    pub fn grant_named(&self, name: &str) -> Result<GrantRecord> {
        if let Some(grant) = self.journal.find(name)? {
            return Ok(grant);
        }
        let mut all = self.journal.all::<GrantRecord>()?.into_iter();
        let found = match all.find(|grant| grant.report.completion_grant.as_deref() == Some(name)) {
            Some(grant) => Some(grant),
            None => self.job_named(name).ok().map(|job| self.grant_of(&job)).transpose()?.flatten(),
        };
        found.ok_or_else(|| {
            let message = format!("{} names no grant, and no one job that has a grant.", text::quote(name));
            Refusal::new(Code::NotFound, message, "See `writ grants list`.")
        })
    }

    /// What a grant says, whether or not it is still valid. For showing, never for deciding.
    pub fn granted_job(&self, grant: &str) -> Result<Job> {
        self.journal
            .get::<Envelopes>(grant)?
            .grant
            .peek::<Grant>()
            .map(|grant| grant.job)
            .map_err(|why| invalid(&why))
    }

    fn job_or_new(&self, job: &Job) -> Result<JobRecord> {
        let key = job_key(&job.agent.name, &job.id);
        let (agent, id) = (job.agent.name.clone(), job.id.clone());
        Ok(self.journal.find(&key)?.unwrap_or(JobRecord { key, agent, id, ..JobRecord::default() }))
    }
}

impl GrantRecord {
    /// Why it gives no authority, once it has ended.
    pub fn refusal(&self) -> Option<Refusal> {
        let GrantReport { job, state, cause, expires_at, .. } = &self.report;
        let cause = cause.as_deref().unwrap_or_default();
        let (code, what, next) = match state {
            GrantState::Live => return None,
            GrantState::Expired => (
                Code::GrantExpired,
                format!("expired at {expires_at:.0}"),
                format!("Ask the operator to run `writ grants renew {job}`."),
            ),
            GrantState::Revoked => (
                Code::GrantRevoked,
                format!("was revoked: {cause}"),
                format!(
                    "Stop work on this job. Only the operator can grant it again, with `writ grants renew {job}`."
                ),
            ),
            GrantState::Superseded => (
                Code::GrantRevoked,
                format!("was {cause}"),
                "Call work_prepare to see the new one.".to_owned(),
            ),
        };
        Some(Refusal::new(code, format!("The grant for `{job}` {what}."), next))
    }
}

pub fn agent_revoked(name: &str) -> Refusal {
    let next = format!(
        "The operator can admit it again with `writ agents rotate {name}`, and then grant its jobs anew."
    );
    Refusal::new(Code::GrantRevoked, format!("The agent `{name}` was revoked, with all its grants."), next)
}

fn invalid(why: &str) -> Refusal {
    let next = "Prepare and authorize the job again.";
    Refusal::new(Code::GrantInvalid, format!("The grant is not valid: {why}."), next)
}
