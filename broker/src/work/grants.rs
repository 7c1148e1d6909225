//! What the beginning and the end of a grant do to its job's work.

use crate::Result;
use crate::authority::NewGrant;
use crate::decisions::transition::Trigger;
use crate::journal::{Record, Subject};
use crate::records::{Execution, GrantRecord, JobRecord, Prepared};
use crate::work::Work;
use writ_protocol::audit::Audit;
use writ_protocol::ids::GrantId;
use writ_protocol::report::{GrantReport, GrantState};
use writ_protocol::{Code, Refusal};

/// The ways in which a grant ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GrantEnd {
    Expired,
    Revoked,
    Superseded,
    /// Superseded by a grant that allows all that it did, so its shell's processes need not stop.
    Amended,
}

impl Work {
    /// Makes a grant its job's live one. The job's open attempt and its schedule go on under it.
    pub fn register(&self, new: NewGrant, operator: u32) -> Result<GrantReport> {
        let NewGrant { grant, record, envelopes } = new;
        let (key, id) = (&record.key, &record.report.id);
        self.journal.write(|| {
            let before = self.journal.job_or_new(&grant.job)?;
            self.journal.put(&before)?;
            self.catch_up(key)?;
            let audit = Audit::GrantRegistered {
                id: id.clone(),
                grant: envelopes.grant.clone(),
                completion: envelopes.completion.clone(),
            };
            self.journal.event(Subject::job(key).by(operator), audit)?;
            self.journal.put(&envelopes)?;
            self.journal.put(&record)?;
            self.journal.delete::<Prepared>(key)?;
            if let Some(old) = &before.grant {
                let end = if grant.job.amends.is_some() { GrantEnd::Amended } else { GrantEnd::Superseded };
                self.end_grant(old, end, &format!("superseded by {id}"), Some(operator))?;
            }
            let job = self.journal.update(key, |job: &mut JobRecord| {
                job.title.clone_from(&grant.job.title);
                job.workspace = grant.job.workspace.as_ref().map(|workspace| workspace.root.path.clone());
                job.has_drafts = grant.job.draft;
                job.grant = Some(id.clone());
                job.forgotten = false;
            })?;
            self.carry_attempt_over(&job, &grant)?;
            self.start_schedule(key, &grant)
        })?;
        self.end_shell_that_cannot_follow(key, &grant);
        self.slot(key).servers.end();
        Ok(record.report)
    }

    /// Takes a job out of the lists. One that is out of sight must have no authority, so a grant that outlives the
    /// job's work is revoked, and returned.
    pub fn forget_job(&self, job: &JobRecord, operator: u32) -> Result<Option<GrantId>> {
        let (attempt, id) = (self.journal.attempt_of(job)?, &job.id);
        let live = self.journal.grant_of(job)?.filter(GrantRecord::is_open).map(|grant| grant.report.id);
        let is_open =
            attempt.as_ref().is_some_and(|attempt| !attempt.state.is_final() || !attempt.cleanup.is_empty());
        let has_work_ahead = live.is_some() && (attempt.is_none() || job.due.or(job.next_due).is_some());
        let is_unsettled =
            self.journal.open_ones::<Execution>()?.iter().any(|execution| execution.key == job.key);
        let next = if has_work_ahead || (is_open && live.is_some()) {
            format!("End it first, with `writ grants revoke {id}`.")
        } else if is_open || is_unsettled {
            format!("Settle what `writ status {id}` shows first.")
        } else {
            return self.journal.write(|| {
                if let Some(grant) = &live {
                    self.end_grant(grant, GrantEnd::Revoked, "its job was forgotten", Some(operator))?;
                }
                self.journal.delete::<Prepared>(&job.key)?;
                self.journal.update(&job.key, |job: &mut JobRecord| job.forgotten = true)?;
                self.journal.event(Subject::job(&job.key).by(operator), Audit::JobForgotten {})?;
                Ok(live.clone())
            });
        };
        Err(Refusal::new(Code::Busy, format!("`{id}` has not ended."), next))
    }

    /// Ends a live grant, its running step and its attempt. An expired one can still be revoked,
    /// which takes away its grace and the acceptance of its attempt.
    pub fn end_grant(&self, id: &GrantId, end: GrantEnd, cause: &str, operator: Option<u32>) -> Result<()> {
        let mut grant: GrantRecord = self.journal.get(id)?;
        match (grant.report.state, end) {
            (GrantState::Live, _) | (GrantState::Expired, GrantEnd::Revoked) => {}
            _ => return Ok(()),
        }
        let (state, audit) = end.recorded_as(id.clone(), cause.to_owned());
        grant.report.state = state;
        grant.report.cause = Some(cause.to_owned());
        let Some(why) = grant.refusal() else { return Ok(()) };
        let job: JobRecord = self.journal.get(&grant.key)?;
        let is_newest = job.grant.as_ref() == Some(&grant.report.id);
        if is_newest && end == GrantEnd::Expired {
            self.slot(&job.key).stop_unless_cleanup(&why);
        } else if is_newest && end != GrantEnd::Amended {
            self.slot(&job.key).stop(&why);
        }
        self.journal.write(|| {
            self.journal.put(&grant)?;
            self.journal.event(Subject::job(&job.key).by(operator), audit)?;
            if !is_newest {
                return Ok(());
            }
            self.drop_held(&job.key, &why)?;
            if matches!(end, GrantEnd::Expired | GrantEnd::Revoked) {
                self.end_schedule(&job.key, cause)?;
                self.end_attempt(&job, Trigger::Fail, &why)?;
            }
            Ok(())
        })
    }
}

impl GrantEnd {
    fn recorded_as(self, id: GrantId, cause: String) -> (GrantState, Audit) {
        match self {
            Self::Expired => (GrantState::Expired, Audit::GrantExpired { id, cause }),
            Self::Revoked => (GrantState::Revoked, Audit::GrantRevoked { id, cause }),
            Self::Superseded | Self::Amended => {
                (GrantState::Superseded, Audit::GrantSuperseded { id, cause })
            }
        }
    }
}
