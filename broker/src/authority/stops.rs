//! Revocation and pause. They need no signature, and take effect even when the journal cannot be written.
//!
//! A stop that the journal refuses goes into a file whose space was taken beforehand. Nothing is
//! admitted until every such stop has reached the journal.

use crate::Result;
use crate::broker::Broker;
use crate::journal::Subject;
use crate::journal::records::{GrantRecord, JobRecord};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use writ_ipc::files;
use writ_protocol::operator::AgentChange;
use writ_protocol::report::GrantState;
use writ_protocol::{Code, Refusal, text};

const FORMAT: u32 = 1;
const RESERVED: usize = 64 * 1024;
const TAKEN_BACK: &str = "the operator took it back";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// A grant's id, or its completion grant's.
    Revoke(String),
    /// A job's key, or everything.
    Pause(Option<String>),
    Agent(String, AgentChange),
}

#[derive(Serialize, Deserialize)]
struct Unrecorded {
    format: u32,
    /// Each with the operator's uid.
    stops: Vec<(Stop, u32)>,
}

pub struct Stops {
    file: File,
    unrecorded: RefCell<Vec<(Stop, u32)>>,
}

impl Stops {
    pub fn open(path: &Path) -> io::Result<Self> {
        if !path.exists() {
            files::replace(path, &padded(Vec::new()), 0o600)?;
        }
        let file = File::options().write(true).open(path).map_err(files::at(path))?;
        let stops = files::read_versioned::<Unrecorded>(path, FORMAT)?.stops;
        Ok(Self { file, unrecorded: RefCell::new(stops) })
    }

    fn are_waiting(&self) -> bool {
        !self.unrecorded.borrow().is_empty()
    }

    pub fn check_recorded(&self) -> Result<()> {
        if !self.are_waiting() {
            return Ok(());
        }
        let message =
            "The operator has stopped work, and the journal cannot record that: its disk may be full.";
        Err(Refusal::new(Code::StorageUnavailable, message, "Nothing runs until the operator has mended it."))
    }

    fn save(&self) -> io::Result<()> {
        self.file.write_all_at(&padded(self.unrecorded.borrow().clone()), 0)?;
        self.file.sync_data()
    }
}

fn padded(stops: Vec<(Stop, u32)>) -> Vec<u8> {
    let mut bytes = text::json(&Unrecorded { format: FORMAT, stops }).into_bytes();
    bytes.resize(RESERVED.max(bytes.len()), b' ');
    bytes
}

impl Broker {
    pub fn stop(&self, stop: Stop, operator: u32) -> Result<()> {
        let recorded = self.record_stops().and_then(|()| self.journal.write(|| self.apply(&stop, operator)));
        match recorded {
            Err(why) if why.code == Code::StorageUnavailable => {
                // No result can be recorded now, so there is nothing to gain by finding out whose steps to end.
                self.slots.borrow().values().for_each(|slot| slot.stop(&why));
                self.stops.unrecorded.borrow_mut().push((stop, operator));
                self.stops.save().map_err(|error| Refusal {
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

    pub fn record_stops(&self) -> Result<()> {
        if !self.stops.are_waiting() {
            return Ok(());
        }
        let stops = self.stops.unrecorded.take();
        let apply = |(stop, operator): &(Stop, u32)| match self.apply(stop, *operator) {
            // It was taken on trust while the journal could not be read, and names nothing.
            Err(why) if why.code != Code::StorageUnavailable => Ok(()),
            applied => applied,
        };
        let recorded = self.journal.write(|| stops.iter().try_for_each(apply)).and_then(|()| {
            let message = |error| format!("The file of unrecorded revocations cannot be written: {error}.");
            self.stops
                .save()
                .map_err(|error| Refusal::new(Code::StorageUnavailable, message(error), "Mend its disk."))
        });
        if recorded.is_err() {
            self.stops.unrecorded.replace(stops);
        }
        recorded
    }

    fn apply(&self, stop: &Stop, operator: u32) -> Result<()> {
        match stop {
            Stop::Revoke(id) => self.revoke(id, operator),
            Stop::Pause(job) => self.set_paused(job.as_deref(), true, operator),
            Stop::Agent(name, change) => self.change_agent(name, *change, operator),
        }
    }

    fn revoke(&self, id: &str, operator: u32) -> Result<()> {
        let mut grant = self.grant_named(id)?;
        if grant.report.completion_grant.take_if(|completion| completion == id).is_none() {
            return self.end_grant(&grant.report.id, GrantState::Revoked, TAKEN_BACK, Some(operator));
        }
        self.journal.put(&grant)?;
        self.journal.event("completion_revoked", Subject::job(&grant.key).by(operator), json!({ "id": id }))
    }

    pub fn set_paused(&self, job: Option<&str>, paused: bool, operator: u32) -> Result<()> {
        let kind = if paused { "paused" } else { "resumed" };
        self.journal.write(|| match job {
            Some(name) => {
                let job = JobRecord { paused, ..self.job_named(name)? };
                self.journal.put(&job)?;
                self.journal.event(kind, Subject::job(&job.key).by(operator), json!({}))
            }
            None => {
                self.journal.set_meta("paused", &paused.to_string())?;
                self.journal.event(kind, Subject::default().by(operator), json!({}))
            }
        })?;
        self.stop_paused_work()
    }

    pub fn is_paused(&self) -> Result<bool> {
        Ok(self.journal.meta("paused")?.is_some_and(|value| value == "true"))
    }

    pub fn check_not_paused(&self, job: &JobRecord) -> Result<()> {
        let (what, command) = if self.is_paused()? {
            ("all work".to_owned(), "writ resume".to_owned())
        } else if self.agent(&job.agent)?.paused {
            (format!("the agent `{}`", job.agent), format!("writ agents resume {}", job.agent))
        } else if job.paused {
            (format!("`{}`", job.id), format!("writ resume {}", job.id))
        } else {
            return Ok(());
        };
        let next = format!("Wait until the operator runs `{command}`.");
        Err(Refusal::new(Code::Paused, format!("The operator has paused {what}."), next))
    }

    fn stop_paused_work(&self) -> Result<()> {
        for job in self.journal.all::<JobRecord>()? {
            match self.check_not_paused(&job) {
                Err(why) if why.code == Code::Paused => self.slot(&job.key).stop(&why),
                checked => checked?,
            }
        }
        Ok(())
    }

    pub fn change_agent(&self, name: &str, change: AgentChange, operator: u32) -> Result<()> {
        let mut agent = self.agent(name)?;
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
            let data = json!({ "change": change, "generation": agent.generation });
            self.journal.event("agent_changed", Subject::agent(name).by(operator), data)?;
            voids.map_or(Ok(()), |cause| self.revoke_all(self.journal.under(name)?, cause, Some(operator)))
        })?;
        self.stop_paused_work()
    }

    pub fn revoke_all(&self, jobs: Vec<JobRecord>, cause: &str, operator: Option<u32>) -> Result<()> {
        let mut grants = jobs.into_iter().filter_map(|job| job.grant);
        grants.try_for_each(|id| self.end_grant(&id, GrantState::Revoked, cause, operator))
    }

    /// A grant as it stands, counting a revocation that the journal has yet to take.
    pub fn standing(&self, mut grant: GrantRecord) -> GrantRecord {
        let revocation = Stop::Revoke(grant.report.id.clone());
        if self.stops.unrecorded.borrow().iter().any(|(stop, _)| *stop == revocation) {
            grant.report.state = GrantState::Revoked;
            grant.report.cause = Some(TAKEN_BACK.into());
        }
        grant
    }
}
