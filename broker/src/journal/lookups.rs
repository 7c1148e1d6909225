//! Finding records by the names that people use, and by their links to one another.

use crate::Result;
use crate::decisions::grants::invalid_grant;
use crate::journal::Journal;
use crate::records::{AgentRecord, Attempt, Envelopes, GrantRecord, JobRecord};
use tokio::time::{Instant, timeout_at};
use writ_protocol::grant::Grant;
use writ_protocol::ids::{AttemptId, ExecutionId, GrantId, JobKey};
use writ_protocol::job::Job;
use writ_protocol::report::Mode;
use writ_protocol::{Code, Refusal, text};

/// The most commits that one diff or undo takes together. Their ids must fit in a message.
const MAX_PLANS: usize = 100_000;

// Each clause names its index, so that it fails, and does not just become slow, if it no longer fits the index.
pub(super) const JOBS_WITH_ID: &str =
    "INDEXED BY jobs_name WHERE substr(id, length(parent) + 2) = ?1 ORDER BY n";
pub(super) const GRANT_WITH_COMPLETION: &str =
    "INDEXED BY grants_completion WHERE doc ->> '$.report.completion_grant' = ?1 ORDER BY n LIMIT 1";
pub(super) const FLAGGED_GRANTS: &str = "INDEXED BY grants_flagged \
    WHERE open = 1 AND (doc ->> '$.expiry_warned' OR doc ->> '$.pin_change' IS NOT NULL) ORDER BY n";
pub(super) const WAITING_ATTEMPTS: &str = "INDEXED BY attempts_waiting \
    WHERE open = 1 AND (doc ->> '$.state' = 'needs_review' OR doc ->> '$.state' = 'blocked') ORDER BY n";

impl Journal {
    pub fn agent(&self, name: &str) -> Result<AgentRecord> {
        Ok(self.find(name)?.unwrap_or_else(|| AgentRecord {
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
        match self.find::<JobRecord>(&JobKey::of(agent, id))? {
            Some(job) if job.agent == agent => Ok(job),
            _ => Err(unknown_job(id, &self.under(agent)?)),
        }
    }

    /// A job as an operator names it: `ID`, or `AGENT/ID`.
    pub fn job_named(&self, name: &str) -> Result<JobRecord> {
        if let Some(job) = self.find(&JobKey::new(name))? {
            return Ok(job);
        }
        match self.jobs_with_id(name)?.as_slice() {
            [] => Err(unknown_job(name, &self.all()?)),
            [job] => Ok(job.clone()),
            several => {
                let keys: Vec<_> = several.iter().map(|job| job.key.as_str()).collect();
                let message = format!("Several agents have a job {}.", text::quote(name));
                Err(Refusal::new(Code::UnknownJob, message, format!("Name one of: {}.", keys.join(", "))))
            }
        }
    }

    /// The jobs, of any agent, that have this id.
    pub fn jobs_with_id(&self, id: &str) -> Result<Vec<JobRecord>> {
        self.select(JOBS_WITH_ID, [id])
    }

    /// The live grants that will soon expire, or whose pins have changed.
    pub fn flagged_grants(&self) -> Result<Vec<GrantRecord>> {
        self.select(FLAGGED_GRANTS, ())
    }

    /// The attempts that need review, or are blocked.
    pub fn waiting_attempts(&self) -> Result<Vec<Attempt>> {
        self.select(WAITING_ATTEMPTS, ())
    }

    pub fn attempt_of(&self, job: &JobRecord) -> Result<Option<Attempt>> {
        job.attempt.as_ref().map(|id| self.get(id)).transpose()
    }

    pub fn grant_of(&self, job: &JobRecord) -> Result<Option<GrantRecord>> {
        job.grant.as_ref().map(|id| self.get(id)).transpose()
    }

    /// A grant by its own id, its completion grant's, or its job's name.
    pub fn grant_named(&self, name: &str) -> Result<GrantRecord> {
        if let Some(grant) = self.find(&GrantId::new(name))? {
            return Ok(grant);
        }
        if let Some(grant) = self.select(GRANT_WITH_COMPLETION, [name])?.pop() {
            return Ok(grant);
        }
        if let Ok(job) = self.job_named(name)
            && let Some(grant) = self.grant_of(&job)?
        {
            return Ok(grant);
        }
        let message = format!("{} names no grant, and no one job that has a grant.", text::quote(name));
        Err(Refusal::new(Code::NotFound, message, "See `writ grants list`."))
    }

    /// What a grant says, whether or not it is still valid. For showing, never for deciding.
    pub fn granted_job(&self, grant: &GrantId) -> Result<Job> {
        let envelope = self.get::<Envelopes>(grant)?.grant;
        let grant: Grant = envelope.peek().map_err(|why| invalid_grant(&why))?;
        Ok(grant.job)
    }

    /// The record of a job, which is new if the job was never prepared or granted.
    pub fn job_or_new(&self, job: &Job) -> Result<JobRecord> {
        let key = JobKey::of(&job.agent.name, &job.id);
        let (agent, id) = (job.agent.name.clone(), job.id.clone());
        Ok(self.find(&key)?.unwrap_or(JobRecord { key, agent, id, ..JobRecord::default() }))
    }

    /// Like [`Self::commit_ids`], but refuses more than one diff or undo can take.
    pub fn commits_of(&self, attempt: &AttemptId) -> Result<Vec<ExecutionId>> {
        let plans = self.commit_ids(attempt)?;
        if plans.len() > MAX_PLANS {
            let message =
                format!("{attempt} made over {MAX_PLANS} commits, which is the most to take at once.");
            return Err(Refusal::new(Code::LimitReached, message, "Name its executions, the latest first."));
        }
        Ok(plans)
    }

    /// Waits until `look` finds something in the journal, or until `deadline`.
    pub async fn watch<T>(
        &self,
        deadline: Instant,
        look: impl Fn() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        loop {
            let found = look()?;
            if found.is_some() || timeout_at(deadline, self.written.notified()).await.is_err() {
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
