//! A job in words. It comes from the job that will be signed alone, and leaves out no power.

mod actions;
mod obstacles;
mod risks;

use super::page::{self, Page, Tone, word};
use crate::operate::style::count;
use writ_protocol::grant::GRACE;
use writ_protocol::job::{Job, Schedule, UNDO};
use writ_protocol::{Digest, rules, text};

pub use actions::{command_line, filled, request};
pub use obstacles::obstacles;
pub use risks::git_controls;

/// Without `has_cgroups`, the instance can limit memory only for each process.
pub fn page(job: &Job, has_cgroups: bool) -> Page {
    let mut page = Page::default();
    let agent = &job.agent;
    let life = text::duration(job.lifetime);
    page.heading(format!("Job {}, for agent {} (uid {}), for {life}", job.id, agent.name, agent.uid));
    if job.title != job.id {
        page.quoted(&job.title);
    }

    page.heading("Risks");
    let risks = risks::of(job);
    for risk in &risks {
        page.marked("  ! ", "    ", Tone::Risk, &risk.words);
    }
    if risks.is_empty() {
        page.marked("  ", "  ", Tone::Plain, "No network, secret or socket. Every change can be undone.");
    }
    files(job, &mut page);
    for (name, service) in &job.services {
        actions::service(name, service, &mut page);
    }
    for (name, step) in &job.steps {
        actions::step(name, step, &mut page);
    }
    for (name, check) in &job.checks {
        actions::check(name, check, &mut page);
    }
    terms(job, has_cgroups, &mut page);
    page
}

/// The risks in one short sentence, for the foot of a long review.
pub fn gist(job: &Job) -> String {
    let mut kinds: Vec<_> = risks::of(job).into_iter().map(|it| it.kind.name()).collect();
    kinds.dedup();
    if kinds.is_empty() { String::new() } else { format!("Risks: {}.", kinds.join(", ")) }
}

fn short(digest: Digest) -> String {
    digest.hex()[..12].to_owned()
}

fn files(job: &Job, page: &mut Page) {
    page.heading("Files");
    match &job.workspace {
        None => page.row("workspace", "none"),
        Some(workspace) => {
            let root = &workspace.root;
            page.row("workspace", format!("{}, owned by uid {}", word(&root.path), root.uid));
            if let Some(git) = &workspace.git {
                page.row(
                    "repository",
                    format!("{}, seen as .git, owned by uid {}", word(&git.path), git.uid),
                );
            }
            page.row(
                "may read",
                if workspace.hide.is_empty() { "all of it" } else { "all that is not hidden" },
            );
            page.row("may edit", patterns(&workspace.write));
            for pin in &workspace.pin {
                let state = match pin.files {
                    0 => "matches no file now, and must stay so".to_owned(),
                    files => format!("{}, {}", count(files, "file"), short(pin.digest)),
                };
                page.row("pinned", format!("{} ({state})", word(&pin.pattern)));
            }
        }
    }
    page.list("hidden", job.workspace.iter().flat_map(|it| &it.hide).chain(&job.hide));
    let tools: String = job.tools.iter().map(|it| format!("{}, ", word(it))).collect();
    page.row("also reads", format!("{tools}the system's programs and public settings"));
    for (link, target) in &job.links {
        page.row("link", format!("{} -> {}", word(link), word(target)));
    }
    if !job.cache.is_empty() {
        page.row("caches", format!("{} (private copies)", page::list(&job.cache)));
    }
    actions::env(&job.env, page);
}

fn patterns(write: &[String]) -> String {
    if write.is_empty() { "nothing".to_owned() } else { page::list(write) }
}

fn terms(job: &Job, has_cgroups: bool, page: &mut Page) {
    page.heading("Terms");
    let proof = proof(job);
    page.row(
        "done when",
        if proof.is_empty() { "never: there is no proof".to_owned() } else { proof.join(" and ") },
    );
    if job.review {
        page.row("review", "a person must then accept the result");
    }
    if !job.after.is_empty() {
        page.row("starts after", format!("{} completes", page::list(&job.after)));
    }
    if let Some(schedule) = &job.schedule {
        let meaning = rules::cron(&schedule.cron).map(|it| it.describe()).unwrap_or_default();
        page.row("schedule", format!("{meaning} ({}, {})", word(&schedule.cron), schedule.timezone));
        page.row("next times", next_times(schedule));
        let each = match schedule.steps.as_slice() {
            [] => "the agent may run the job once, with fresh limits".to_owned(),
            steps => format!("writ runs {} and the checks, with no agent", page::list(steps)),
        };
        page.row("each time", each);
    }
    if !job.on_failure.is_empty() {
        let deed =
            |it: &String| if it == UNDO { "undoes the changes".to_owned() } else { format!("runs {it}") };
        let deeds: Vec<_> = job.on_failure.iter().map(deed).collect();
        let (deeds, grace) = (deeds.join(", then "), text::duration(GRACE));
        page.row(
            "on failure",
            format!("writ {deeds}, up to {grace} after expiry. After a revocation no step runs."),
        );
    }
    let limits = &job.limits;
    let (attempts, actions) = (count(limits.attempts, "attempt"), count(limits.actions, "step"));
    let (duration, lease) = (text::duration(limits.duration), text::duration(limits.lease));
    page.row("limits", format!("{attempts}, each of {actions} and {duration}, idle for at most {lease}"));
    let [memory, disk, output] = [limits.memory, limits.disk, limits.output].map(text::size);
    let shared = format!("{} processes, {disk} disk, {output} output", limits.processes);
    if has_cgroups {
        page.row("each step", format!("{memory} memory, {shared}"));
    } else {
        page.row("each step", shared);
        page.row("each process", format!("{memory} memory (no cgroup limits their sum)"));
    }
    if job.approvers > 1 {
        page.row("approvers", format!("{} different operators must sign", job.approvers));
    }
    if let Some(source) = &job.source {
        page.row("job file", word(source));
    }
    page.row("digest", job.digest().to_string());
}

fn next_times(schedule: &Schedule) -> String {
    let following = |time: &_| rules::next_occurrence(schedule, *time);
    let times = std::iter::successors(following(&writ_ipc::clock::now()), following);
    let times: Vec<_> = times.take(3).map(|time| obstacles::local_time(schedule, time)).collect();
    if times.is_empty() { "never".to_owned() } else { times.join(", ") }
}

/// Each part of the proof, as a clause.
pub fn proof(job: &Job) -> Vec<String> {
    let checks = job.checks.iter().filter(|(_, it)| it.required).map(|(name, _)| format!("{name} passes"));
    let steps =
        job.steps.iter().filter(|(_, it)| it.required).map(|(name, _)| format!("{name} has succeeded"));
    checks.chain(steps).collect()
}
