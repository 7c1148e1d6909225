//! The broker's state, and the lookups that all its parts share.
//!
//! There is one thread. Records are read from the journal when needed and never kept across an
//! `await`, so what a stretch of code without one has checked is still true when it writes.

use crate::Result;
use crate::authority::secrets::Secrets;
use crate::authority::stops::Stops;
use crate::authority::trust::{Trust, TrustCache};
use crate::journal::Journal;
use crate::journal::records::{AgentRecord, Attempt, Envelopes, JobRecord, job_key};
use crate::launcher::descriptors;
use crate::launcher::session::Session;
use crate::work::slot::{IdleSession, Slot, Turn};
use std::cell::RefCell;
use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::rc::Rc;
use tokio::time::{Instant, timeout_at};
use writ_ipc::Layout;
use writ_protocol::launch::Request;
use writ_protocol::report::Mode;
use writ_protocol::{Code, Refusal, text};

pub struct Broker {
    pub layout: Layout,
    pub journal: Journal,
    pub secrets: Secrets,
    pub stops: Stops,
    /// Leads to the launcher. Each session holds a reference.
    pub control: Rc<UnixStream>,
    pub trust: TrustCache,
    pub slots: RefCell<HashMap<String, Rc<Slot>>>,
}

impl Broker {
    pub fn trust(&self) -> Result<Rc<Trust>> {
        self.trust.current(&self.layout)
    }

    pub fn slot(&self, key: &str) -> Rc<Slot> {
        self.slots.borrow_mut().entry(key.to_owned()).or_default().clone()
    }

    pub fn output_dir(&self, attempt: &str) -> PathBuf {
        self.layout.broker_private().join("output").join(attempt)
    }

    pub fn agent(&self, name: &str) -> Result<AgentRecord> {
        Ok(self.journal.find(name)?.unwrap_or_else(|| AgentRecord {
            name: name.to_owned(),
            mode: Mode::Full,
            generation: 1,
            paused: false,
            revoked: false,
            last_seen: None,
        }))
    }

    /// One of an agent's own jobs. Those of others do not exist for it.
    pub fn job_of(&self, agent: &str, id: &str) -> Result<JobRecord> {
        match self.journal.find::<JobRecord>(&job_key(agent, id))? {
            Some(job) if job.agent == agent => Ok(job),
            _ => Err(unknown_job(id, &self.journal.under(agent)?)),
        }
    }

    /// A job as an operator names it: `ID`, or `AGENT/ID`.
    pub fn job_named(&self, name: &str) -> Result<JobRecord> {
        let jobs: Vec<JobRecord> = self.journal.all()?;
        match jobs.iter().filter(|job| job.id == name || job.key == name).collect::<Vec<_>>().as_slice() {
            [] => Err(unknown_job(name, &jobs)),
            [job] => Ok((*job).clone()),
            several => {
                let keys: Vec<_> = several.iter().map(|job| job.key.as_str()).collect();
                let message = format!("Several agents have a job {}.", text::quote(name));
                Err(Refusal::new(Code::UnknownJob, message, format!("Name one of: {}.", keys.join(", "))))
            }
        }
    }

    pub fn attempt_of(&self, job: &JobRecord) -> Result<Option<Attempt>> {
        job.attempt.as_deref().map(|id| self.journal.get(id)).transpose()
    }

    /// Waits for the job's turn, behind whatever the broker itself has to do first.
    pub async fn turn(&'static self, key: &str, deadline: Instant) -> Result<Turn> {
        let slot = self.slot(key);
        loop {
            self.start_chores(key)?;
            if let Some(turn) = slot.try_turn(key, None) {
                return Ok(turn);
            }
            self.wait_for_change(&slot, deadline).await?;
        }
    }

    /// Waits until a job's turn is given up. Refuses if that cannot happen in time.
    pub async fn wait_for_change(&self, slot: &Slot, deadline: Instant) -> Result<()> {
        if let Some(stalled) = slot.work().and_then(|work| work.stalled.borrow().clone()) {
            return Err(stalled);
        }
        timeout_at(deadline, slot.changed.notified()).await.map_err(|_| {
            let next = "Wait for it with work_status and `wait`, or stop it with work_cancel.";
            Refusal::new(Code::Busy, "The job is running something else.", next)
        })
    }

    /// Talks to the launcher in the job's session. With a `grant`, the session is one opened with it.
    pub async fn with_session<T>(
        &self,
        turn: &Turn,
        grant: Option<&str>,
        talk: impl AsyncFnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let fits = |idle: &IdleSession| {
            idle.session.is_usable() && (grant.is_none() || idle.grant.as_deref() == grant)
        };
        let (mut session, grant) = match turn.slot.session.take().filter(fits) {
            Some(idle) => (idle.session, idle.grant),
            None => {
                let mut session = self.new_session(grant.is_some())?;
                if let Some(id) = grant {
                    session.tell(&Request::Open { grant: self.journal.get::<Envelopes>(id)?.grant }).await?;
                }
                (session, grant.map(str::to_owned))
            }
        };
        let result = talk(&mut session).await;
        turn.slot.session.replace(session.is_usable().then(|| IdleSession {
            session,
            grant,
            since: Instant::now(),
        }));
        result
    }

    /// Idle sessions give way when descriptors are short. Only one that is `for_work` is ever refused,
    /// since the others recover or take back what has happened already.
    fn new_session(&self, for_work: bool) -> Result<Session> {
        let limit = descriptors::sessions();
        let is_full = || Rc::strong_count(&self.control) > limit;
        if is_full() {
            for slot in self.slots.borrow().values() {
                slot.session.take();
            }
        }
        if for_work && is_full() {
            let message = format!("{limit} jobs are running, and the broker has no descriptors for more.");
            let next = "Try again when one has ended. The operator can raise writ's limit on open files.";
            return Err(Refusal::new(Code::Busy, message, next));
        }
        Session::new(&self.control)
    }

    /// Waits until `look` finds something in the journal, or until `deadline`.
    pub async fn watch<T>(
        &self,
        deadline: Instant,
        look: impl Fn() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        loop {
            let found = look()?;
            if found.is_some() || timeout_at(deadline, self.journal.written.notified()).await.is_err() {
                return Ok(found);
            }
        }
    }
}

fn unknown_job(name: &str, known: &[JobRecord]) -> Refusal {
    let next = match known {
        [] => "There are none yet. The operator grants one with `writ authorize JOB.toml`.".to_owned(),
        _ => text::choices(name, known.iter().map(|job| job.id.as_str())),
    };
    Refusal::new(Code::UnknownJob, format!("There is no job {}.", text::quote(name)), next)
}
