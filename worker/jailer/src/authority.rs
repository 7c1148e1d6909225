//! What allows a session to run anything: a signed grant, or the notifier job that root stored.

use crate::launcher::Paths;
use crate::terms::{Acceptance, Grant, Instance, IssuerKeys, Job, SignIn, Work};
use crate::trusted::changeable_part;
use serde::Deserialize;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use writ_core::envelope::{Envelope, Payload};
use writ_core::keys::RING_FORMAT;
use writ_core::terms::{CLOCK_SLACK, GRACE, Target, Trial, check_parties, invalid};
use writ_core::{Code, Refusal, Timestamp, clock, files, later, text};

/// What the jailer has verified, for the processes that it starts to read in full.
pub enum Authorization {
    Grant(Envelope),
    /// The text of the notifier's file.
    Notifier(String),
}

pub struct Authority {
    pub authorization: Authorization,
    pub instance: Instance,
    /// The notifier's is by root, and for all time.
    pub grant: Grant,
}

impl Authority {
    pub fn granted(paths: &Paths, envelope: Envelope) -> Result<Self, Refusal> {
        let instance = paths.instance()?;
        let grant: Grant = signed_by_issuer(paths, &envelope)?;
        check_parties((&instance.id, &instance.agents), &grant.instance, &grant.job.agent, &grant.approvers)
            .map_err(|fault| invalid(fault.to_owned()))?;
        Ok(Self { authorization: Authorization::Grant(envelope), instance, grant })
    }

    pub fn notifier(paths: &Paths) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Stored {
            job: Job,
        }
        let read = || {
            let status = paths.notifier.symlink_metadata()?;
            if status.uid() != rustix::process::geteuid().as_raw() || status.mode() & 0o022 != 0 {
                return Err(std::io::Error::other("others than root can change it"));
            }
            let text = std::fs::read_to_string(&paths.notifier)?;
            Ok((serde_json::from_str::<Stored>(&text)?.job, text))
        };
        let (job, text) = read().map_err(files::at(&paths.notifier)).map_err(|error| {
            Refusal::new(
                Code::GrantMissing,
                format!("No notifier can run: {error}."),
                "Root can set one up again.",
            )
        })?;
        let (instance, issued_at, expires_at) = (paths.instance()?, Timestamp::MIN, Timestamp::MAX);
        let grant = Grant {
            instance: instance.id.clone(),
            approvers: vec![0],
            issued_at,
            expires_at,
            trial: None,
            job,
        };
        Ok(Self { authorization: Authorization::Notifier(text), instance, grant })
    }

    /// Refuses a grant for another job or agent, an earlier one, and a trial.
    pub fn amended(&self, paths: &Paths, envelope: Envelope) -> Result<Self, Refusal> {
        let amended = Self::granted(paths, envelope)?;
        let (old, new) = (&self.grant, &amended.grant);
        let is_same_job = new.job.id == old.job.id && new.job.agent == old.job.agent;
        if !is_same_job || new.issued_at < old.issued_at || old.trial.or(new.trial).is_some() {
            return Err(invalid("it does not follow the session's grant".to_owned()));
        }
        Ok(amended)
    }

    pub fn verify_acceptance(&self, paths: &Paths, envelope: &Envelope) -> Result<(), Refusal> {
        if signed_by_issuer::<Acceptance>(paths, envelope)?.instance != self.instance.id {
            return Err(invalid("its acceptance was made for another instance".to_owned()));
        }
        Ok(())
    }

    /// Refuses unless `target` may run now, and otherwise gives the time that is left for it.
    /// An honest supervisor has checked the time and the trial already, and has better words for them.
    pub fn allow(&self, target: &Target) -> Result<Duration, Refusal> {
        let (Grant { job, issued_at, expires_at, trial, .. }, now) = (&self.grant, clock::now());
        let end = later(*expires_at, if job.is_cleanup(target) { GRACE } else { 0 });
        if now >= end || later(now, CLOCK_SLACK) < *issued_at {
            let next = format!("Ask the operator to run `writ grants renew {}`.", job.id);
            return Err(Refusal::new(Code::GrantExpired, "The grant does not hold at this time.", next));
        }
        if let Some(task) = job.task(target) {
            if *trial == Some(Trial { live: false }) && task.action.reach.is_outside() {
                return Err(invalid("its trial is not live".to_owned()));
            }
            let command = match (target, &task.action.work) {
                (Target::Readback(_), _) => task.readback.as_ref(),
                (_, Work::Run(command)) => Some(command),
                (_, Work::Http(_)) => None,
            };
            if let Some(command) = command.filter(|_| !task.action.reach.secrets.is_empty()) {
                check_may_have_secrets(&command.program)?;
            }
        }
        Ok(end.duration_since(now).unsigned_abs())
    }
}

/// The operator who has signed in to the page with a passkey.
pub fn signed_in(paths: &Paths, envelope: &Envelope) -> Result<u32, Refusal> {
    let sign_in: SignIn = signed_by_issuer(paths, envelope)?;
    if sign_in.instance != paths.instance()?.id || clock::now() >= sign_in.expires_at {
        return Err(Refusal::new(
            Code::NotPermitted,
            "The sign-in does not hold here and now.",
            "Sign in again.",
        ));
    }
    Ok(sign_in.operator)
}

fn signed_by_issuer<P: Payload>(paths: &Paths, envelope: &Envelope) -> Result<P, Refusal> {
    let keys: IssuerKeys =
        files::read_versioned(&paths.issuer_keys, RING_FORMAT).map_err(crate::disk::unreadable)?;
    envelope.open([&keys.current]).map_err(invalid)
}

/// Whoever could replace the program would get its secrets.
fn check_may_have_secrets(program: &str) -> Result<(), Refusal> {
    let why = match changeable_part(program.as_ref(), None) {
        Ok(None) => return Ok(()),
        Ok(Some(part)) => format!("{} can be changed without root", part.display()),
        Err(error) => error.to_string(),
    };
    let message = format!("{} gets no secret: {}.", text::quote(program), text::visible(&why));
    let next = "Ask the operator to put the program where only root can change it.";
    Err(Refusal::new(Code::SecretUnavailable, message, next))
}
