//! What allows a session to run anything: a signed grant, or the notifier job that root stored.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use writ_ipc::{Layout, clock, files};
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::{GRACE, VerifiedGrant};
use writ_protocol::instance::{Instance, Notifier};
use writ_protocol::job::{Job, Target, Task};
use writ_protocol::{Code, Refusal, Timestamp, later};
use writ_workspace::Origin;

pub enum Authority {
    Grant(VerifiedGrant),
    Notifier(Job),
}

impl Authority {
    pub fn granted(layout: &Layout, envelope: &Envelope) -> Result<(Instance, Self), Refusal> {
        let instance = layout.instance()?;
        let grant = VerifiedGrant::verify(envelope, &layout.issuer_keys()?, &instance)?;
        Ok((instance, Self::Grant(grant)))
    }

    pub fn notifier(layout: &Layout) -> Result<(Instance, Self), Refusal> {
        let path = layout.notifier_file();
        let unusable = |why: String| {
            Refusal::new(
                Code::GrantMissing,
                format!("No notifier can run: {why}."),
                "Root can set one up again.",
            )
        };
        let file = path.symlink_metadata().map_err(|error| unusable(files::at(&path)(error).to_string()))?;
        if file.uid() != rustix::process::geteuid().as_raw() || file.mode() & 0o022 != 0 {
            return Err(unusable(format!("others than root can change {}", path.display())));
        }
        let stored: Notifier =
            files::read_versioned(&path, Notifier::FORMAT).map_err(|error| unusable(error.to_string()))?;
        Ok((layout.instance()?, Self::Notifier(stored.job)))
    }

    pub fn job(&self) -> &Job {
        match self {
            Self::Grant(grant) => &grant.job,
            Self::Notifier(job) => job,
        }
    }

    /// The approvers whose own rights bound the job. Root's bound nothing.
    pub fn limited_by(&self) -> Vec<u32> {
        match self {
            Self::Grant(grant) => grant.approvers.iter().copied().filter(|&uid| uid != 0).collect(),
            Self::Notifier(_) => Vec::new(),
        }
    }

    pub fn is_trial(&self) -> bool {
        matches!(self, Self::Grant(grant) if grant.trial.is_some())
    }

    /// The task, if it may run now.
    pub fn allow(&self, target: &Target) -> Result<Task<'_>, Refusal> {
        let task = self.job().task(target)?;
        let Self::Grant(grant) = self else { return Ok(task) };
        grant.check_time(clock::now(), self.job().is_cleanup(target))?;
        if grant.trial.is_some_and(|it| !it.live) && task.action().is_some_and(|it| it.reach.is_outside()) {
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
