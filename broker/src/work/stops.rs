//! Carrying out a revocation or a pause: recording it, and ending the work that it stops.

use crate::Result;
use crate::authority::{Stop, TAKEN_BACK};
use crate::journal::Subject;
use crate::records::JobRecord;
use crate::work::{GrantEnd, Work};
use writ_protocol::audit::Audit;
use writ_protocol::ids::{GrantId, JobKey};
use writ_protocol::operator::AgentChange;
use writ_protocol::{Code, Refusal};

impl Work {
    pub fn stop(&self, stop: Stop, operator: u32) -> Result<()> {
        let recorded = self.record_stops().and_then(|()| self.journal.write(|| self.apply(&stop, operator)));
        match recorded {
            Err(why) if why.code == Code::StorageUnavailable => {
                // No result can be recorded now, so there is nothing to gain by finding out whose steps to end.
                for slot in self.slots.borrow().values() {
                    slot.stop(&why);
                }
                self.authority.stops.defer(stop, operator).map_err(|error| Refusal {
                    message: format!(
                        "It is in effect, but a restart would lose it: {error}. {}",
                        why.message
                    ),
                    ..why
                })
            }
            recorded => recorded,
        }
    }

    /// Records the stops that were deferred while the journal could not be written.
    pub fn record_stops(&self) -> Result<()> {
        let apply = |(stop, operator): &(Stop, u32)| match self.apply(stop, *operator) {
            // It was taken on trust while the journal could not be read, and names nothing.
            Err(why) if why.code != Code::StorageUnavailable => Ok(()),
            applied => applied,
        };
        self.authority.stops.drain(|stops| self.journal.write(|| stops.iter().try_for_each(apply)))
    }

    fn apply(&self, stop: &Stop, operator: u32) -> Result<()> {
        match stop {
            Stop::Revoke(id) => self.revoke(id, operator),
            Stop::Pause(job) => self.set_paused(job.as_ref(), true, operator),
            Stop::Agent(name, change) => self.change_agent(name, *change, operator),
        }
    }

    fn revoke(&self, id: &GrantId, operator: u32) -> Result<()> {
        let mut grant = self.journal.grant_named(id)?;
        if grant.report.completion_grant.take_if(|completion| completion == id).is_none() {
            return self.end_grant(&grant.report.id, GrantEnd::Revoked, TAKEN_BACK, Some(operator));
        }
        self.journal.put(&grant)?;
        self.journal.event(Subject::job(&grant.key).by(operator), Audit::CompletionRevoked { id: id.clone() })
    }

    pub fn set_paused(&self, job: Option<&JobKey>, paused: bool, operator: u32) -> Result<()> {
        let audit = if paused { Audit::Paused {} } else { Audit::Resumed {} };
        self.journal.write(|| match job {
            Some(name) => {
                let job = JobRecord { paused, ..self.journal.job_named(name)? };
                self.journal.put(&job)?;
                self.journal.event(Subject::job(&job.key).by(operator), audit)
            }
            None => {
                self.authority.set_all_paused(paused)?;
                self.journal.event(Subject::default().by(operator), audit)
            }
        })?;
        self.stop_paused_work()
    }

    fn stop_paused_work(&self) -> Result<()> {
        for job in self.journal.all::<JobRecord>()? {
            match self.authority.check_not_paused(&job) {
                Err(why) if why.code == Code::Paused => self.slot(&job.key).stop(&why),
                checked => checked?,
            }
        }
        Ok(())
    }

    pub fn change_agent(&self, name: &str, change: AgentChange, operator: u32) -> Result<()> {
        let mut agent = self.journal.agent(name)?;
        let mut voids = None;
        match change {
            AgentChange::Mode(mode) => agent.mode = mode,
            AgentChange::Pause | AgentChange::Resume => agent.paused = change == AgentChange::Pause,
            AgentChange::Revoke => (agent.revoked, voids) = (true, Some("its agent was revoked")),
            AgentChange::Rotate => {
                agent.generation += 1;
                (agent.revoked, voids) = (false, Some("its agent began a new generation"));
            }
        }
        self.journal.write(|| {
            self.journal.put(&agent)?;
            let audit = Audit::AgentChanged { change, generation: agent.generation };
            self.journal.event(Subject::agent(name).by(operator), audit)?;
            if let Some(cause) = voids {
                self.revoke_all(self.journal.under(name)?, cause, Some(operator))?;
            }
            Ok(())
        })?;
        self.stop_paused_work()
    }

    pub fn revoke_all(&self, jobs: Vec<JobRecord>, cause: &str, operator: Option<u32>) -> Result<()> {
        for id in jobs.into_iter().filter_map(|job| job.grant) {
            self.end_grant(&id, GrantEnd::Revoked, cause, operator)?;
        }
        Ok(())
    }
}
