//! What allows a session to run anything: a signed grant, or the notifier job that root stored.

use std::time::Duration;
use writ_ipc::clock;
use writ_jailer::Authorization;
use writ_protocol::grant::{self, GRACE, Grant, VerifiedGrant};
use writ_protocol::instance::Notifier;
use writ_protocol::job::{Job, Target, Task};
use writ_protocol::{Code, Refusal, Timestamp, later};
use writ_workspace::Origin;

pub enum Authority {
    Grant(VerifiedGrant),
    Notifier(Job),
}

/// The job in what the jailer has verified.
pub fn job(authorization: &Authorization) -> Result<Job, Refusal> {
    match authorization {
        Authorization::Grant(envelope) => Ok(envelope.peek::<Grant>().map_err(grant::invalid)?.job),
        Authorization::Notifier(text) => {
            let why = match serde_json::from_str::<Notifier>(text) {
                Ok(Notifier { format: Notifier::FORMAT, job }) => return Ok(job),
                Ok(Notifier { format, .. }) => format!("its file has format {format}; upgrade writ"),
                Err(error) => error.to_string(),
            };
            Err(Refusal::new(
                Code::GrantMissing,
                format!("No notifier can run: {why}."),
                "Root can set one up again.",
            ))
        }
    }
}

impl Authority {
    /// The jailer has checked only a grant's signature and parties. This also holds it to the rules for jobs.
    pub fn verify(authorization: &Authorization) -> Result<Self, Refusal> {
        match authorization {
            Authorization::Grant(envelope) => VerifiedGrant::from_jailer(envelope).map(Self::Grant),
            Authorization::Notifier(_) => job(authorization).map(Self::Notifier),
        }
    }

    pub fn job(&self) -> &Job {
        match self {
            Self::Grant(grant) => &grant.job,
            Self::Notifier(job) => job,
        }
    }

    pub fn is_trial(&self) -> bool {
        matches!(self, Self::Grant(grant) if grant.trial.is_some())
    }

    /// A trial commits nothing, so it works on the workspace itself.
    pub fn needs_draft(&self) -> bool {
        self.job().draft && !self.is_trial()
    }

    /// The task, if it may run now.
    pub fn allow(&self, target: &Target) -> Result<Task<'_>, Refusal> {
        let task = self.job().task(target)?;
        let Self::Grant(grant) = self else { return Ok(task) };
        grant.check_time(clock::now(), self.job().is_cleanup(target))?;
        if grant.trial.is_some_and(|trial| !trial.live)
            && task.action().is_some_and(|action| action.reach.is_outside())
        {
            let message =
                format!("`{}` reaches outside the sandbox, and this trial is not live.", target.name());
            return Err(Refusal::new(Code::NotPermitted, message, "Run `writ try` with `--live`."));
        }
        Ok(task)
    }

    /// How long `target` may still run before the grant is over.
    pub fn time_left(&self, target: &Target) -> Duration {
        let Self::Grant(grant) = self else { return Duration::MAX };
        end_for(grant, target).duration_since(clock::now()).try_into().unwrap_or_default()
    }

    /// What a plan that `target` stages will need in order to be committed.
    pub fn origin(&self, target: &Target) -> Result<Origin, Refusal> {
        let grant = self.grant()?;
        Ok(Origin::Step { grant: grant.id.clone(), expires_at: end_for(grant, target) })
    }

    pub fn grant(&self) -> Result<&VerifiedGrant, Refusal> {
        match self {
            Self::Grant(grant) => Ok(grant),
            Self::Notifier(_) => {
                Err(Refusal::new(Code::GrantMissing, "A notifier may change no file.", "Use a job for that."))
            }
        }
    }
}

fn end_for(grant: &VerifiedGrant, target: &Target) -> Timestamp {
    later(grant.expires_at, if grant.job.is_cleanup(target) { GRACE } else { 0 })
}
