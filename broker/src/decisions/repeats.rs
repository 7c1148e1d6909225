//! Whether a call that has been made before is answered from its record, or runs again.

use crate::records::{Execution, JobRecord};
use writ_protocol::ids::JobKey;
use writ_protocol::job::Job;
use writ_protocol::{Code, Digest, Refusal, text};

pub enum Verdict {
    Run,
    Replay,
    /// Replay, unless someone else has changed the files that it committed.
    ReplayIfIntact,
}

pub fn judge(earlier: &Execution, job: &JobRecord, keyed: bool) -> Verdict {
    let id = &earlier.receipt.execution;
    let ran = &earlier.receipt.ran;
    let had_result = ran.end.is_conclusive()
        && !ran.was_declined()
        && ran.problem.is_none()
        && earlier.commit.resolution().is_none();
    let current = earlier.replay_window == job.replay_window;
    if job.held.contains(id) || job.unknown.contains(id) {
        Verdict::Replay
    } else if keyed {
        let happened = had_result || earlier.went_outside() || earlier.committed();
        if happened { Verdict::Replay } else { Verdict::Run }
    } else if current && earlier.went_outside() {
        Verdict::Replay
    } else if current && earlier.committed() && !earlier.read_only {
        Verdict::ReplayIfIntact
    } else {
        Verdict::Run
    }
}

/// Whether two grants' jobs mean the same by a step's name.
pub fn same_step(one: &Job, other: &Job, name: &str) -> bool {
    let [one, other] = [one, other].map(|job| {
        let step = job.steps.get(name);
        let services = step.into_iter().flat_map(|step| &step.action.reach.services);
        let services: Vec<_> = services.map(|name| job.services.get(name)).collect();
        (
            step.map(|step| &step.action),
            services,
            &job.env,
            job.workspace.as_ref().map(|workspace| &workspace.root),
        )
    });
    one == other
}

/// The id under which the journal finds the latest execution of a call that had no key.
pub fn by_call(job: &JobKey, call: Digest) -> String {
    Digest::of_json(&(job, "call", call)).hex()
}

/// The id under which the journal finds the execution of a key.
pub fn by_key(job: &JobKey, key: &str) -> String {
    Digest::of_json(&(job, "key", key)).hex()
}

pub fn key_reused(key: &str) -> Refusal {
    let message = format!("The key {} was used for another step or other parameters.", text::quote(key));
    Refusal::new(Code::Conflict, message, "Use a new key for a new call.")
}
