//! Rules that a job must obey to be signed or run, whoever built it.
//!
//! Each fault names its key as a job file would, so that the parser can add the line.

mod drafts;
mod params;
mod paths;
mod schedule;
mod servers;
mod spelling;
mod steering;
mod steps;
mod streams;

use crate::job::{Job, Limits, Workspace};
use crate::text::{self, quote};
use std::collections::BTreeMap;
use std::fmt;

pub use paths::{GIT_CONTROLS, below, glob, is_literal, parts, spells_out};
pub use schedule::{cron, next_occurrence};
pub use spelling::{escape, fixed_start, literal, literal_path};

/// The longest life of a grant, in seconds.
pub const MAX_LIFETIME: u64 = 30 * 86_400;
/// The largest resolved job, in bytes of JSON.
pub const MAX_JOB: usize = 1 << 20;
/// The most links that a job may have made in its sandboxes.
pub const MAX_LINKS: usize = 256;
/// The most entries in any one list or table of a job.
pub const MAX_ENTRIES: usize = 256;
/// The longest argument or environment value, in bytes.
const MAX_ARGUMENT: usize = 16 * 1024;
const MAX_NAME: usize = 64;
const MAX_TITLE: usize = 200;
const MAX_DESCRIPTION: usize = 1000;
const MAX_APPROVERS: u64 = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// Such as `steps.test.run[0]`. Empty when the fault is of the whole job.
    pub key: String,
    pub cause: String,
    pub fix: String,
}

impl Fault {
    pub fn new(key: impl Into<String>, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { key: key.into(), cause: cause.into(), fix: fix.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.key.is_empty() {
            write!(f, "{}: ", quote(&self.key))?;
        }
        write!(f, "{} {}", self.cause, self.fix)
    }
}

/// Every way in which `job` breaks a rule, given the uids that approve it.
pub fn faults(job: &Job, approvers: &[u32]) -> Vec<String> {
    resolved(job, approvers).iter().map(Fault::to_string).collect()
}

/// Like [`faults`], with each fault's key apart.
pub fn resolved(job: &Job, approvers: &[u32]) -> Vec<Fault> {
    if text::json(job).len() > MAX_JOB {
        return vec![Fault::new(
            "",
            format!("The job is larger than {}.", text::size(MAX_JOB as u64)),
            "Split it in two.",
        )];
    }
    let mut found = Faults(written(job));
    paths::absolute(job, &mut found);
    if approvers.iter().any(|&uid| uid != 0) {
        within_approvers(job, approvers, &mut found);
    }
    found.0
}

/// The rules that hold already before a job's paths, programs and users are looked up.
pub fn written(job: &Job) -> Vec<Fault> {
    let mut found = Faults(Vec::new());
    found.name("id", &job.id);
    found.length("title", &job.title, MAX_TITLE);
    found.range("expires", job.lifetime, 1, MAX_LIFETIME, text::duration);
    found.range("approvers", job.approvers.into(), 1, MAX_APPROVERS, plain);
    found.env("env", &job.env);
    for (key, other) in found.each("after", &job.after) {
        found.name(&key, other);
        if *other == job.id {
            found.add(key, "A job cannot wait for itself.", "Name another job.");
        }
    }
    found.count("services", job.services.len());
    for (name, service) in &job.services {
        found.name(&format!("services.{name}"), name);
        if let Some(secret) = &service.secret {
            found.name(&format!("services.{name}.secret"), secret);
        }
    }
    limits(&job.limits, &mut found);
    if let Some(schedule) = &job.schedule {
        schedule::check(schedule, &mut found);
    }
    if let Some(timezone) = &job.timezone {
        schedule::check_zone(timezone, &mut found);
    }
    paths::relative(job, &mut found);
    steps::check(job, &mut found);
    servers::check(job, &mut found);
    streams::check(job, &mut found);
    steering::check(job, &mut found);
    drafts::check(job, &mut found);
    params::check(job, &mut found);
    found.0.extend(crate::net::faults(job));
    found.0
}

/// Whether `name` is safe as a file name and as a word in a command.
pub fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub(crate) fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn limits(limits: &Limits, found: &mut Faults) {
    found.range("limits.attempts", limits.attempts, 1, 1_000_000, plain);
    found.range("limits.actions", limits.actions, 1, 100_000_000, plain);
    found.range("limits.duration", limits.duration, 1, MAX_LIFETIME, text::duration);
    found.range("limits.lease", limits.lease, 1, MAX_LIFETIME, text::duration);
    found.range("limits.output", limits.output, 1, 4 << 30, text::size);
    found.range("limits.memory", limits.memory, 1 << 20, 1 << 44, text::size);
    found.range("limits.processes", limits.processes, 1, 1 << 22, plain);
    found.range("limits.disk", limits.disk, 1 << 10, 1 << 44, text::size);
}

/// A grant never exceeds an approver who is not root.
fn within_approvers(job: &Job, approvers: &[u32], found: &mut Faults) {
    let directories = job.workspace.iter().flat_map(Workspace::directories);
    // Where root is an agent, its files are still no other operator's to give.
    for directory in directories.filter(|directory| directory.uid != job.agent.uid || directory.uid == 0) {
        if approvers.iter().any(|&uid| uid != 0 && uid != directory.uid) {
            let (path, uid) = (quote(&directory.path), directory.uid);
            let others = if uid == job.agent.uid { "" } else { " or the agent" };
            let cause = format!("{path} belongs to uid {uid}, not to the approver{others}.");
            found.add("workspace", cause, "Only its owner or root can grant it.");
        }
    }
    for (key, _) in
        steps::actions(job).filter(|(_, action)| action.reach.system || action.reach.user.is_some())
    {
        found.add(
            format!("{key}.system"),
            "Only root can grant `system` or `user`.",
            "Approve it with sudo.",
        );
    }
}

fn plain(number: u64) -> String {
    number.to_string()
}

struct Faults(Vec<Fault>);

impl Faults {
    fn add(&mut self, key: impl Into<String>, cause: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Fault::new(key, cause, fix));
    }

    fn name(&mut self, key: &str, name: &str) {
        if !is_name(name) {
            let fix = format!(
                "Use up to {MAX_NAME} of a-z, A-Z, 0-9, `-`, `_` and `.`, with a letter or digit first."
            );
            self.add(key, format!("{} is not a valid name.", quote(name)), fix);
        }
    }

    fn length(&mut self, key: &str, text: &str, most: usize) {
        if text.chars().count() > most {
            self.add(key, format!("It is longer than {most} characters."), "Shorten it.");
        }
    }

    fn range(&mut self, key: &str, value: u64, least: u64, most: u64, words: fn(u64) -> String) {
        if !(least..=most).contains(&value) {
            let fix = format!("Choose from {} to {}.", words(least), words(most));
            self.add(key, format!("{} is out of range.", words(value)), fix);
        }
    }

    fn count(&mut self, key: &str, entries: usize) {
        if entries > MAX_ENTRIES {
            self.add(key, format!("It has {entries} entries."), format!("Use at most {MAX_ENTRIES}."));
        }
    }

    /// Bounds a list, and gives each entry with its key.
    fn each<'a, T>(&mut self, key: &str, list: &'a [T]) -> Vec<(String, &'a T)> {
        self.count(key, list.len());
        list.iter().take(MAX_ENTRIES).enumerate().map(|(at, entry)| (format!("{key}[{at}]"), entry)).collect()
    }

    /// Text that goes into an argv or an environment.
    fn argument(&mut self, key: &str, text: &str) {
        if text.contains('\0') {
            self.add(key, "It holds a NUL character, which no program can be given.", "Remove it.");
        } else if text.len() > MAX_ARGUMENT {
            let cause = format!("It is longer than {}.", text::size(MAX_ARGUMENT as u64));
            self.add(key, cause, "Put long text in a file.");
        }
    }

    fn variable(&mut self, key: &str, name: &str) {
        if !is_variable(name) || name.len() > 2 * MAX_NAME {
            let cause = format!("{} is not a valid name for a variable.", quote(name));
            self.add(key, cause, "Use a-z, A-Z, 0-9 and `_`, with no digit first.");
        }
    }

    fn env(&mut self, key: &str, env: &BTreeMap<String, String>) {
        self.count(key, env.len());
        for (name, value) in env {
            let key = format!("{key}.{name}");
            self.variable(&key, name);
            self.argument(&key, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workspace_is_its_owners_or_the_agents_to_give_but_roots_is_only_roots() {
        let may_grant = |owner, agent, approvers: &[u32]| {
            let mut job = Job { workspace: Some(Workspace::default()), ..Job::default() };
            job.agent.uid = agent;
            job.workspace.as_mut().unwrap().root.uid = owner;
            !faults(&job, approvers).concat().contains("belongs to uid")
        };
        assert!(
            may_grant(1, 9, &[1])
                && may_grant(9, 9, &[1, 2])
                && may_grant(2, 9, &[0])
                && may_grant(0, 0, &[0])
        );
        assert!(!may_grant(2, 9, &[1]) && !may_grant(1, 9, &[1, 2]) && !may_grant(2, 9, &[0, 1]));
        assert!(!may_grant(0, 0, &[1]));
    }
}
