//! Revocation and pause. They need no signature, and take effect even when the journal cannot be written.
//!
//! A stop that the journal refuses goes into a file whose space was taken beforehand. Nothing is
//! admitted until every such stop has reached the journal.

use crate::Result;
use crate::authority::Authority;
use crate::records::{GrantRecord, JobRecord};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use writ_ipc::files;
use writ_protocol::ids::{GrantId, JobKey};
use writ_protocol::operator::AgentChange;
use writ_protocol::report::GrantState;
use writ_protocol::{Code, Refusal, text};

const FORMAT: u32 = 1;
const RESERVED: usize = 64 * 1024;
/// The cause that a grant shows once an operator has revoked it.
pub const TAKEN_BACK: &str = "the operator took it back";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// A grant's id, or its completion grant's.
    Revoke(GrantId),
    /// A job's key, or everything.
    Pause(Option<JobKey>),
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

    pub fn check_recorded(&self) -> Result<()> {
        if self.unrecorded.borrow().is_empty() {
            return Ok(());
        }
        let message =
            "The operator has stopped work, and the journal cannot record that: its disk may be full.";
        Err(Refusal::new(Code::StorageUnavailable, message, "Nothing runs until the operator has mended it."))
    }

    /// Keeps a stop that the journal refused. It is in effect even if it cannot be saved.
    pub fn defer(&self, stop: Stop, operator: u32) -> io::Result<()> {
        self.unrecorded.borrow_mut().push((stop, operator));
        self.save()
    }

    /// Hands the deferred stops, if there are any, to `record`. They stay deferred unless it succeeds.
    pub fn drain(&self, record: impl FnOnce(&[(Stop, u32)]) -> Result<()>) -> Result<()> {
        let stops = self.unrecorded.take();
        if stops.is_empty() {
            return Ok(());
        }
        let unwritable = |error| {
            let message = format!("The file of unrecorded revocations cannot be written: {error}.");
            Refusal::new(Code::StorageUnavailable, message, "Mend its disk.")
        };
        let recorded = record(&stops).and_then(|()| self.save().map_err(unwritable));
        if recorded.is_err() {
            self.unrecorded.replace(stops);
        }
        recorded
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

impl Authority {
    pub fn is_paused(&self) -> Result<bool> {
        Ok(self.journal.meta("paused")?.is_some_and(|value| value == "true"))
    }

    pub fn set_all_paused(&self, paused: bool) -> Result<()> {
        self.journal.set_meta("paused", &paused.to_string())
    }

    pub fn check_not_paused(&self, job: &JobRecord) -> Result<()> {
        let (what, command) = if self.is_paused()? {
            ("all work".to_owned(), "writ resume".to_owned())
        } else if self.journal.agent(&job.agent)?.paused {
            (format!("the agent `{}`", job.agent), format!("writ agents resume {}", job.agent))
        } else if job.paused {
            (format!("`{}`", job.id), format!("writ resume {}", job.id))
        } else {
            return Ok(());
        };
        let next = format!("Wait until the operator runs `{command}`.");
        Err(Refusal::new(Code::Paused, format!("The operator has paused {what}."), next))
    }

    /// A grant's record, counting a revocation that the journal has yet to take.
    pub fn effective(&self, mut grant: GrantRecord) -> GrantRecord {
        let revocation = Stop::Revoke(grant.report.id.clone());
        if self.stops.unrecorded.borrow().iter().any(|(stop, _)| *stop == revocation) {
            grant.report.state = GrantState::Revoked;
            grant.report.cause = Some(TAKEN_BACK.into());
        }
        grant
    }

    /// The record of the job's newest grant, as [`Self::effective`] gives it.
    pub fn effective_grant_of(&self, job: &JobRecord) -> Result<Option<GrantRecord>> {
        Ok(self.journal.grant_of(job)?.map(|grant| self.effective(grant)))
    }
}
