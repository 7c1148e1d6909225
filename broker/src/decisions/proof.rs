//! Whether evidence still holds, and whether a job is proven. Pure.

use crate::Result;
use crate::records::{Attempt, JobRecord};
use std::collections::BTreeMap;
use writ_protocol::job::{Check, Job};
use writ_protocol::{Code, Digest, Refusal, Timestamp, later};

/// The digest of each check's inputs as the files are now.
pub type Digests = BTreeMap<String, Digest>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Passed,
    Failed,
    Missing,
    Stale(&'static str),
}

impl Standing {
    pub fn word(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Missing => "missing",
            Self::Stale(_) => "stale",
        }
    }
}

/// Whether the job has a required check or step.
pub fn has_proof(job: &Job) -> bool {
    job.checks.values().any(|check| check.required) || job.steps.values().any(|step| step.required)
}

const FILES_CHANGED: Standing = Standing::Stale("the files have changed since");

/// The present, which evidence is held against.
pub struct Present<'a> {
    pub job: &'a Job,
    pub record: &'a JobRecord,
    pub attempt: &'a Attempt,
    pub now: Timestamp,
    /// `None` for a report, which then knows only of changes that writ made. Decisions need them.
    pub digests: Option<&'a Digests>,
}

impl Present<'_> {
    pub fn check(&self, name: &str, check: &Check) -> Standing {
        let Some(evidence) = self.attempt.evidence.get(name) else { return Standing::Missing };
        let (before, after) = evidence.inputs.unzip();

        let too_old = |age| self.now < evidence.at || self.now >= later(evidence.at, age);
        if !evidence.passed {
            Standing::Failed
        } else if evidence.grant != self.attempt.grant {
            Standing::Stale("it ran under an earlier grant")
        } else if before != after {
            Standing::Stale("the files changed while it ran")
        } else if !self.is_unchanged(name, evidence.epoch, after) {
            FILES_CHANGED
        } else if check.action.reach.is_outside() && evidence.effects != self.record.effects {
            Standing::Stale("a step has reached outside since")
        } else if check.max_age.is_some_and(too_old) {
            Standing::Stale("it is older than its max_age")
        } else {
            Standing::Passed
        }
    }

    /// Whether the inputs of `name` are still those that it saw.
    fn is_unchanged(&self, name: &str, epoch: u64, inputs: Option<Digest>) -> bool {
        let same = |digests: &Digests| inputs.is_some() && digests.get(name) == inputs.as_ref();
        epoch == self.record.epoch && (self.job.workspace.is_none() || self.digests.is_none_or(same))
    }

    /// Each required check and step. A required step counts once it has succeeded in the attempt.
    pub fn parts(&self) -> Vec<(&str, Standing)> {
        let checks = self.job.checks.iter().filter(|(_, check)| check.required);
        let steps = self.job.steps.iter().filter(|(_, step)| step.required);
        let done =
            |name| if self.attempt.done.contains_key(name) { Standing::Passed } else { Standing::Missing };
        let checks = checks.map(|(name, check)| (name.as_str(), self.check(name, check)));
        checks.chain(steps.map(|(name, _)| (name.as_str(), done(name)))).collect()
    }

    pub fn words(&self) -> Vec<(String, String)> {
        self.parts()
            .into_iter()
            .map(|(name, standing)| (name.to_owned(), standing.word().to_owned()))
            .collect()
    }

    pub fn prove(&self) -> Result<()> {
        let parts = self.parts();
        if parts.is_empty() {
            let message = "The job has no required check or step, so nothing can prove it done.";
            let next = "Finish with disposition `release` or `block`; the operator can add a check.";
            return Err(Refusal::new(Code::ProofMissing, message, next));
        }
        self.demand("The job is not proven", parts)
    }

    /// Refuses a step unless all that it `requires` has passed on the files as they are.
    pub fn allow(&self, step: &str, requires: &[String]) -> Result<()> {
        let standing = |name: &str| match (self.job.checks.get(name), self.attempt.done.get(name)) {
            (Some(check), _) => self.check(name, check),
            (None, Some(done)) if self.is_unchanged(name, done.epoch, done.files) => Standing::Passed,
            (None, Some(_)) => FILES_CHANGED,
            (None, None) => Standing::Missing,
        };
        let parts = requires.iter().map(|name| (name.as_str(), standing(name)));
        self.demand(&format!("`{step}` cannot run yet"), parts.collect())
    }

    fn demand(&self, what: &str, mut parts: Vec<(&str, Standing)>) -> Result<()> {
        parts.retain(|(_, standing)| *standing != Standing::Passed);
        if parts.is_empty() {
            return Ok(());
        }
        let (mut faults, mut remedies) = (Vec::new(), Vec::new());
        for (name, standing) in &parts {
            faults.push(match standing {
                Standing::Stale(why) => format!("`{name}` is stale: {why}"),
                Standing::Failed => format!("`{name}` failed"),
                _ => format!("`{name}` has not passed in this attempt"),
            });
            let tool = if self.job.checks.contains_key(*name) {
                "work_verify"
            } else {
                "work_step (and a new `key`, if that replays an earlier success)"
            };
            remedies.push(format!("`{name}` with {tool}"));
        }
        let only_stale = parts.iter().all(|(_, standing)| matches!(standing, Standing::Stale(_)));
        Err(Refusal::new(
            if only_stale { Code::ProofStale } else { Code::ProofMissing },
            format!("{what}: {}.", faults.join("; ")),
            format!("Get a pass of {}, then try again.", remedies.join(", and of ")),
        ))
    }
}
