//! Terms that a job cannot meet. It can still be signed, but the review says what will not happen.

use crate::words::count;
use jiff::tz::TimeZone;
use std::collections::BTreeSet;
use writ_protocol::instance::{Instance, Users};
use writ_protocol::job::{Job, Schedule};
use writ_protocol::report::GrantReport;
use writ_protocol::text::{self, quote};
use writ_protocol::{Timestamp, later, rules, seconds_between};

/// The notes for a grant that is signed at `now`. `grants` are all that the instance has.
pub fn obstacles(job: &Job, now: Timestamp, instance: &Instance, grants: &[GrantReport]) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(schedule) = &job.schedule {
        notes.extend(no_occurrence(schedule, job.lifetime, now));
        notes.extend(unattended_run(job, schedule));
    }
    let required = job.steps.values().filter(|step| step.required).count() as u64;
    let scheduled = job.schedule.as_ref().map_or(0, |schedule| schedule.steps.len() as u64);
    if required.max(scheduled) > job.limits.actions {
        notes.push(format!(
            "It can never complete: it has to run {}, and `limits.actions` allows {}.",
            count(required.max(scheduled), "step"),
            job.limits.actions
        ));
    }
    for earlier in &job.after {
        if !grants.iter().any(|grant| grant.job == *earlier && grant.agent == job.agent.name) {
            let (earlier, agent) = (quote(earlier), &job.agent.name);
            notes.push(format!(
                "It cannot start until {earlier} completes, and agent {agent} has no such job yet."
            ));
        }
    }
    let mut operators: BTreeSet<u32> = instance.operators.iter().copied().collect();
    operators.insert(0);
    if let Users::Single { uid, .. } = instance.users {
        operators.insert(uid);
    }
    if job.approvers as usize > operators.len() {
        notes.push(format!(
            "It cannot be granted: it needs {} approvers, and this instance has {}, counting root.",
            job.approvers,
            count(operators.len() as u64, "operator")
        ));
    }
    notes
}

fn no_occurrence(schedule: &Schedule, lifetime: u64, now: Timestamp) -> Option<String> {
    const NONE: &str = "No occurrence of its schedule falls in the grant, so it will NEVER RUN";
    let Some(next) = rules::next_occurrence(schedule, now) else {
        return Some(format!("{NONE}: no date fits {}.", quote(&schedule.cron)));
    };
    let end = later(now, lifetime);
    if next < end {
        return None;
    }
    let needed = (seconds_between(now, next) / 3600 + 1) * 3600;
    let fix = if needed <= rules::MAX_LIFETIME {
        format!("`expires` would have to be at least {}.", text::duration(needed))
    } else {
        format!("A grant lasts at most {}: sign it nearer the time.", text::duration(rules::MAX_LIFETIME))
    };
    let (end, next) = (local_time(schedule, end), local_time(schedule, next));
    Some(format!("{NONE}: the grant ends on {end}, and the first is on {next}. {fix}"))
}

/// With `on_schedule` writ runs those steps and the checks, and nobody runs any other step.
fn unattended_run(job: &Job, schedule: &Schedule) -> Vec<String> {
    let mut notes = Vec::new();
    if schedule.steps.is_empty() {
        return notes;
    }
    for (name, step) in &job.steps {
        let Some(position) = schedule.steps.iter().position(|scheduled| scheduled == name) else {
            if step.required {
                let name = quote(name);
                notes
                    .push(format!("It can never complete: {name} is required, and is not in `on_schedule`."));
            }
            continue;
        };
        for needed in &step.requires {
            if job.steps.contains_key(needed) && !schedule.steps[..position].contains(needed) {
                let (name, needed) = (quote(name), quote(needed));
                notes.push(format!(
                    "{name} can never run: it requires {needed}, which is not before it in `on_schedule`."
                ));
            }
        }
    }
    notes
}

/// In the schedule's own time zone, with the weekday, as that is what a schedule most often gets wrong.
pub fn local_time(schedule: &Schedule, time: Timestamp) -> String {
    let zone = TimeZone::get(&schedule.timezone).unwrap_or(TimeZone::UTC);
    zone.to_datetime(time).strftime("%a %Y-%m-%d %H:%M").to_string()
}
