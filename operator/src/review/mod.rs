//! A job in words. It comes from the job that will be signed alone, and leaves out no power.

mod actions;
mod difference;
mod notes;
mod obstacles;
mod risks;
mod section;

use crate::words::{self, count, word};
use writ_protocol::grant::GRACE;
use writ_protocol::job::{Job, SHELL, Schedule, Step, UNDO};
use writ_protocol::{Digest, Timestamp, rules, text};

pub use actions::{command_line, filled, request};
pub use notes::{Circumstances, doubts, new_notes, notes, secrets_named};
pub(crate) use risks::git_controls;
pub use risks::{Kind as RiskKind, Risk};
pub use section::{Entries, Entry, Section};

/// What stands in place of the risks when there are none.
pub const NO_RISKS: &str = "No network, secret or socket. Every change can be undone.";

const DIGEST: &str = "digest";
const AMENDS: &str = "amends";

/// The parts, in the order in which they are to be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Review {
    /// Which job this is, for whom, and for how long.
    pub summary: Section,
    /// The gravest come first.
    pub risks: Vec<Risk>,
    /// The files, each service, step and check, and the terms, which end with the job's digest.
    pub sections: Vec<Section>,
}

impl Review {
    /// Without `has_cgroups`, the instance can limit memory only for each process.
    /// A schedule's next times are those after `now`.
    pub fn of(job: &Job, has_cgroups: bool, now: Timestamp) -> Self {
        let mut sections = vec![files(job)];
        sections.extend(job.services.iter().map(|(name, service)| actions::service(name, service)));
        let mut last_server = None;
        for (name, step) in &job.steps {
            // Should two tools ever differ in how they reach their server, both ways are shown.
            let server = step.server().map(|server| actions::server(server, &step.action));
            if server != last_server {
                sections.extend(server.clone());
                last_server = server;
            }
            sections.push(if is_the_shell(job, name) {
                actions::shell(step)
            } else {
                actions::step(name, step)
            });
        }
        sections.extend(job.checks.iter().map(|(name, check)| actions::check(name, check)));
        sections.push(terms(job, has_cgroups, now));
        Self { summary: summary(job), risks: risks::of(job), sections }
    }
}

/// Whether this step is the shell, as writ itself makes it. Any other is shown in full.
fn is_the_shell(job: &Job, name: &str) -> bool {
    let is_as_made = |step: &Step| {
        let usual = writ_protocol::shell::step();
        let arguments = |step: &Step| step.action.work.command().map(|command| command.args.clone());
        (arguments(step), &step.params, &step.description)
            == (arguments(&usual), &usual.params, &usual.description)
    };
    job.shell && name == SHELL && job.steps.get(name).is_some_and(is_as_made)
}

fn summary(job: &Job) -> Section {
    let mut entries = Entries::default();
    if job.title != job.id {
        entries.quote(&job.title);
    }
    let life = match job.amends.as_ref().and_then(|amends| amends.until) {
        Some(until) => format!("until {}", until.strftime("%F %T UTC")),
        None => format!("for {}", text::duration(job.lifetime)),
    };
    let agent = &job.agent;
    entries.under(format!("Job {}, for agent {} (uid {}), {life}", job.id, agent.name, agent.uid))
}

/// The risks in one short sentence, for the foot of a long review.
pub fn gist(job: &Job) -> String {
    let mut kinds: Vec<_> = risks::of(job).into_iter().map(|risk| risk.kind.name()).collect();
    kinds.dedup();
    if kinds.is_empty() { String::new() } else { format!("Risks: {}.", kinds.join(", ")) }
}

fn short(digest: Digest) -> String {
    digest.hex()[..12].to_owned()
}

fn files(job: &Job) -> Section {
    let mut entries = Entries::default();
    match &job.workspace {
        None => entries.row("workspace", "none"),
        Some(workspace) => {
            let root = &workspace.root;
            entries.row("workspace", format!("{}, owned by uid {}", word(&root.path), root.uid));
            if let Some(git) = &workspace.git {
                entries.row(
                    "repository",
                    format!("{}, seen as .git, owned by uid {}", word(&git.path), git.uid),
                );
            }
            if !job.shell {
                let read = if workspace.hide.is_empty() { "all of it" } else { "all that is not hidden" };
                entries.row("may read", read);
            }
            let place = if job.draft { ", in a private draft until it lands" } else { "" };
            entries.row("may edit", patterns(&workspace.write) + place);
            for pin in &workspace.pin {
                let files = format!("{}, {}", count(pin.files, "file"), short(pin.digest));
                let state = match (pin.files, &pin.existing) {
                    (0, None) => "matches no file now, and must stay so".to_owned(),
                    (0, Some(_)) => "matches no file now, so it pins nothing".to_owned(),
                    (_, None) => files,
                    (_, Some(_)) => format!("{files}; new files are not pinned"),
                };
                entries.row("pinned", format!("{} ({state})", word(&pin.pattern)));
            }
        }
    }
    entries.list("hidden", job.workspace.iter().flat_map(|workspace| &workspace.hide).chain(&job.hide));
    let tools: String = job.tools.iter().map(|tool| format!("{}, ", word(tool))).collect();
    entries.row("also reads", format!("{tools}the system's programs and public settings"));
    for (link, target) in &job.links {
        entries.row("link", format!("{} -> {}", word(link), word(target)));
    }
    if !job.cache.is_empty() {
        entries.row("caches", format!("{} (private copies)", words::list(&job.cache)));
    }
    if job.shell {
        // The agent can set any variable for its commands, so these deserve less room.
        let pairs: Vec<_> = job.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        entries.list("environment", &pairs);
    } else {
        actions::env(&job.env, &mut entries);
    }
    entries.under("Files")
}

fn patterns(write: &[String]) -> String {
    if write.is_empty() { "nothing".to_owned() } else { words::list(write) }
}

fn terms(job: &Job, has_cgroups: bool, now: Timestamp) -> Section {
    let mut entries = Entries::default();
    let proof = proof(job);
    let without_proof = if job.draft { "a person accepts the draft" } else { "never: there is no proof" };
    entries.row("done when", if proof.is_empty() { without_proof.to_owned() } else { proof.join(" and ") });
    if job.review {
        entries.row("review", "a person must then accept the result");
    }
    if !job.after.is_empty() {
        entries.row("starts after", format!("{} completes", words::list(&job.after)));
    }
    if let Some(schedule) = &job.schedule {
        let meaning = rules::cron(&schedule.cron).map(|cron| cron.describe()).unwrap_or_default();
        entries.row("schedule", format!("{meaning} ({}, {})", word(&schedule.cron), schedule.timezone));
        entries.row("next times", next_times(schedule, now));
        let each = match schedule.steps.as_slice() {
            [] => "the agent may run the job once, with fresh limits".to_owned(),
            steps => format!("writ runs {} and the checks, with no agent", words::list(steps)),
        };
        entries.row("each time", each);
    }
    entries.list("time zone", &job.timezone);
    if !job.on_failure.is_empty() {
        let remedy = |name: &String| {
            if name == UNDO { "undoes the changes".to_owned() } else { format!("runs {name}") }
        };
        let remedies: Vec<_> = job.on_failure.iter().map(remedy).collect();
        let (remedies, grace) = (remedies.join(", then "), text::duration(GRACE));
        entries.row(
            "on failure",
            format!("writ {remedies}, up to {grace} after expiry. After a revocation no step runs."),
        );
    }
    let limits = &job.limits;
    let (attempts, actions) = (count(limits.attempts, "attempt"), count(limits.actions, "step"));
    let (duration, lease) = (text::duration(limits.duration), text::duration(limits.lease));
    entries.row("limits", format!("{attempts}, each of {actions} and {duration}, idle for at most {lease}"));
    let [memory, disk, output] = [limits.memory, limits.disk, limits.output].map(text::size);
    let shared = format!("{} processes, {disk} disk, {output} output", limits.processes);
    if has_cgroups {
        entries.row("each step", format!("{memory} memory, {shared}"));
    } else {
        entries.row("each step", shared);
        entries.row("each process", format!("{memory} memory (no cgroup limits their sum)"));
    }
    if job.approvers > 1 {
        entries.row("approvers", format!("{} different operators must sign", job.approvers));
    }
    if let Some(source) = &job.source {
        entries.row("job file", word(source));
    }
    if let Some(amends) = &job.amends {
        entries.row(AMENDS, format!("grant {}", amends.grant));
    }
    entries.row(DIGEST, job.digest().to_string());
    entries.under("Terms")
}

fn next_times(schedule: &Schedule, now: Timestamp) -> String {
    let following = |time: &_| rules::next_occurrence(schedule, *time);
    let times = std::iter::successors(following(&now), following);
    let times: Vec<_> = times.take(3).map(|time| obstacles::local_time(schedule, time)).collect();
    if times.is_empty() { "never".to_owned() } else { times.join(", ") }
}

/// Each part of the proof, as a clause.
pub fn proof(job: &Job) -> Vec<String> {
    let checks =
        job.checks.iter().filter(|(_, check)| check.required).map(|(name, _)| format!("{name} passes"));
    let steps =
        job.steps.iter().filter(|(_, step)| step.required).map(|(name, _)| format!("{name} has succeeded"));
    checks.chain(steps).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_review_keeps_the_authors_prose_apart_from_the_terms() {
        let file = "id = 'j'\n[checks.c]\nrun = ['/bin/get', 'a b']\nnet = ['example.com:443']\ndescription = 'runs nothing'";
        let job = writ_protocol::jobfile::parse(file.as_bytes()).unwrap().job;
        let review = Review::of(&job, true, Timestamp::UNIX_EPOCH);

        let headings: Vec<_> = review.sections.iter().map(|section| section.heading.as_str()).collect();
        assert_eq!(headings, ["Files", "Check c", "Terms"]);
        let row = |label: &str, text: &str| Entry::Row { label: label.into(), text: text.into() };
        let check = &review.sections[1].entries.0;
        assert_eq!(check[..2], [Entry::Quote("runs nothing".into()), row("runs", "/bin/get \"a b\"")]);
        assert_eq!(review.sections[2].entries.0.last(), Some(&row("digest", &job.digest().to_string())));
        assert_eq!(review.risks.iter().map(|risk| risk.kind).collect::<Vec<_>>(), [RiskKind::Network]);
    }
}
