//! Rules for steps and checks, and for the names that refer to them.

use super::{Faults, MAX_DESCRIPTION, MAX_LIFETIME, plain};
use crate::builtin::Builtin;
use crate::job::{Action, Command, Job, Step, UNDO, Work};
use crate::text::{self, quote};
use std::collections::BTreeSet;

/// Each action, with the key of its step or check.
pub(super) fn actions(job: &Job) -> impl Iterator<Item = (String, &Action)> {
    let steps = job.steps.iter().map(|(name, step)| (format!("steps.{name}"), &step.action));
    steps.chain(job.checks.iter().map(|(name, check)| (format!("checks.{name}"), &check.action)))
}

/// Each `run` and `readback`, with its key.
pub(super) fn commands(job: &Job) -> impl Iterator<Item = (String, &Action, &Command)> {
    let runs =
        actions(job).filter_map(|(key, action)| Some((format!("{key}.run"), action, action.work.command()?)));
    let readbacks = job.steps.iter().filter_map(|(name, step)| {
        Some((format!("steps.{name}.readback"), &step.action, step.readback.as_ref()?))
    });
    runs.chain(readbacks)
}

pub(super) fn check(job: &Job, found: &mut Faults) {
    found.count("steps", job.steps.len());
    found.count("checks", job.checks.len());
    for (name, it) in &job.steps {
        step(job, name, it, found);
    }
    for (name, check) in &job.checks {
        let key = format!("checks.{name}");
        name_and_description(&key, name, &check.description, found);
        if let Some(age) = check.max_age {
            found.range(&format!("{key}.max_age"), age, 1, MAX_LIFETIME, text::duration);
        }
    }
    for (key, it) in actions(job) {
        action(&key, it, found);
    }
    for (key, _, command) in commands(job) {
        if command.program.is_empty() {
            found.add(
                &key,
                "It names no program.",
                "Give the program, then its arguments: [\"make\", \"test\"].",
            );
        }
        found.count(&key, command.args.len());
        for (at, argument) in std::iter::once(&command.program).chain(&command.args).enumerate() {
            found.argument(&format!("{key}[{at}]"), argument);
        }
    }
    for (key, name) in found.each("on_failure", &job.on_failure).into_iter().filter(|(_, name)| *name != UNDO)
    {
        unattended(job, &key, name, found);
        if job.steps.get(name).is_some_and(|step| step.hold) {
            found.add(
                key,
                format!("{} is held, and a clean-up cannot wait.", quote(name)),
                "Remove its `hold`.",
            );
        }
    }
    for (key, name) in
        job.schedule.as_ref().map(|schedule| found.each("on_schedule", &schedule.steps)).unwrap_or_default()
    {
        unattended(job, &key, name, found);
    }
}

fn name_and_description(key: &str, name: &str, description: &str, found: &mut Faults) {
    found.name(key, name);
    if name == UNDO || Builtin::named(name).is_some() {
        found.add(key, format!("`{name}` is built in."), "Choose another name.");
    }
    found.length(&format!("{key}.description"), description, MAX_DESCRIPTION);
}

fn step(job: &Job, name: &str, step: &Step, found: &mut Faults) {
    let key = format!("steps.{name}");
    name_and_description(&key, name, &step.description, found);
    let is_proof = || {
        step.required
            || job.steps.values().any(|other| other.requires.iter().any(|required| required == name))
    };
    if job.checks.contains_key(name) && is_proof() {
        found.add(&key, "A check has the same name, so the proof is ambiguous.", "Rename one of them.");
    }
    for (key, needed) in found.each(&format!("{key}.requires"), &step.requires) {
        if !job.steps.contains_key(needed) && !job.checks.contains_key(needed) {
            let fix = text::choices(needed, job.actions().map(|(name, _)| name));
            found.add(key, format!("There is no check or step {}.", quote(needed)), fix);
        }
    }
    if requires_itself(job, name) {
        let cause =
            format!("{} requires itself, directly or through others, so it could never run.", quote(name));
        found.add(format!("{key}.requires"), cause, "Break the circle.");
    }
    if let Some(rate) = step.rate {
        found.range(&format!("{key}.rate"), rate.count, 1, 1_000_000, plain);
        found.range(&format!("{key}.rate"), rate.per, 1, MAX_LIFETIME, text::duration);
    }
    if step.readback.is_some() && step.read_only {
        found.add(
            format!("{key}.readback"),
            "A `read_only` step has no effect to read back.",
            "Remove one of them.",
        );
    }
}

fn requires_itself(job: &Job, name: &str) -> bool {
    let (mut seen, mut next) = (BTreeSet::new(), vec![name]);
    while let Some(current) = next.pop() {
        let needed = job.steps.get(current).into_iter().flat_map(|step| &step.requires);
        next.extend(needed.map(String::as_str).filter(|name| seen.insert(*name)));
    }
    seen.contains(name)
}

fn action(key: &str, action: &Action, found: &mut Faults) {
    found.env(&format!("{key}.env"), &action.env);
    found.range(&format!("{key}.timeout"), action.timeout, 1, MAX_LIFETIME, text::duration);
    found.count(&format!("{key}.ok_exit"), action.ok_exit.len());
    let runs = matches!(action.work, Work::Run(_));
    if runs && (action.ok_exit.is_empty() || action.ok_exit.iter().any(|status| !(0..=255).contains(status)))
    {
        found.add(
            format!("{key}.ok_exit"),
            "It must list exit statuses from 0 to 255.",
            "The default is [0].",
        );
    }

    let reach = &action.reach;
    found.count(&format!("{key}.net"), reach.net.len());
    if reach.user.is_some() && !reach.system {
        found.add(
            format!("{key}.user"),
            "`user` works only with `system`.",
            "Add system = true, or remove it.",
        );
    }
    if !runs && (reach.system || !reach.sockets.is_empty() || !reach.secrets.is_empty()) {
        let cause = "`http` runs no program, so it has no use for `system`, `sockets` or `secrets`.";
        found.add(format!("{key}.http"), cause, "Remove them; a service carries its own secret.");
    }
    found.count(&format!("{key}.secrets"), reach.secrets.len());
    for (variable, secret) in &reach.secrets {
        let key = format!("{key}.secrets.{variable}");
        found.variable(&key, variable);
        found.name(&key, secret);
    }
    if let Some(key_name) = &reach.ssh {
        found.name(&format!("{key}.ssh"), key_name);
        if !runs || reach.system {
            let cause = "An ssh key is for a program in the sandbox, not for `http` or `system`.";
            found.add(format!("{key}.ssh"), cause, "Remove one of them.");
        }
    }
}

/// A step that the broker runs by itself, with nobody to give it parameters.
fn unattended(job: &Job, key: &str, name: &str, found: &mut Faults) {
    let Some(step) = job.steps.get(name) else {
        let fix = text::choices(name, job.steps.keys().map(String::as_str));
        return found.add(key, format!("There is no step {}.", quote(name)), fix);
    };
    if let Some((param, _)) = step.params.iter().find(|(_, param)| param.is_required()) {
        let cause = format!(
            "{} needs its parameter {}, and no agent is there to give it.",
            quote(name),
            quote(param)
        );
        found.add(key, cause, "Give the parameter a `default`.");
    }
}
