//! What this machine and this instance add to a review. Unlike the review, these notes are not in the signed job.

use super::obstacles::obstacles;
use crate::resolve::{git, patterns};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use writ_protocol::Timestamp;
use writ_protocol::instance::Instance;
use writ_protocol::job::Job;
use writ_protocol::report::{GrantReport, name_of};
use writ_protocol::secret::SecretInfo;
use writ_workspace::survey;

/// The instance as it is at the moment of a review.
#[derive(Serialize, Deserialize)]
pub struct Circumstances {
    pub now: Timestamp,
    pub instance: Instance,
    pub grants: Vec<GrantReport>,
    /// The secrets that are set. Only those among [`secrets_named`] matter.
    pub secrets: Vec<SecretInfo>,
}

/// All that an operator should know before signing `job`.
pub fn notes(job: &Job, circumstances: &Circumstances) -> Vec<String> {
    let Circumstances { instance, grants, secrets, .. } = circumstances;
    let mut notes = survey::warnings(job);
    notes.extend(doubts(job, circumstances));
    notes.extend(git::notes(job));
    if let Some(last) = grants.iter().find(|grant| grant.job == job.id && grant.agent == job.agent.name) {
        let (id, state) = (&job.id, name_of(last.state));
        notes.push(format!(
            "This REPLACES grant {} ({state}) of the existing job {id}, also for jobs that wait for it.",
            last.id
        ));
    }
    for name in secrets_named(job) {
        if !secrets.iter().any(|secret| secret.name == *name) {
            let is_ssh_key = job.actions().any(|(_, action)| action.reach.ssh.as_ref() == Some(name));
            let receiver = if is_ssh_key { "ssh://HOST --host-key FILE" } else { "ORIGIN_OR_PROGRAM" };
            notes.push(format!(
                "The secret {name} is not set yet: `writ secret set {name} --for {receiver}`."
            ));
        }
    }
    notes.extend(instance.warning().map(str::to_owned));
    notes
}

/// Those on `job` that did not hold for the `signed` one, which it amends.
pub fn new_notes(job: &Job, signed: &Job, circumstances: &Circumstances) -> Vec<String> {
    let earlier = notes(signed, circumstances);
    notes(job, circumstances).into_iter().filter(|note| !earlier.contains(note)).collect()
}

/// The notes on what will not work as the job is written, which its author can put right.
pub fn doubts(job: &Job, circumstances: &Circumstances) -> Vec<String> {
    let mut doubts = obstacles(job, circumstances.now, &circumstances.instance, &circumstances.grants);
    doubts.extend(patterns::notes(job));
    doubts
}

pub fn secrets_named(job: &Job) -> BTreeSet<&String> {
    let of_actions =
        job.actions().flat_map(|(_, action)| action.reach.secrets.values().chain(&action.reach.ssh));
    let of_services = job.services.values().flat_map(|service| &service.secret);
    of_actions.chain(of_services).collect()
}
