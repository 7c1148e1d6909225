//! Rules for `stdin`, `stdout`, `undo` and `{now:…}`.

use super::{Faults, paths, steps};
use crate::job::{Action, Job};
use crate::now;
use crate::params::{self, Param, Piece};
use crate::text::quote;
use std::collections::BTreeMap;

pub(super) fn check(job: &Job, found: &mut Faults) {
    for (name, step) in &job.steps {
        for (key, path) in [("stdin", &step.action.stdin), ("stdout", &step.stdout)] {
            let Some(path) = path else { continue };
            file(job, &format!("steps.{name}.{key}"), path, &step.action, &step.params, found);
        }
        if step.stdout.is_some() && step.stdout == step.action.stdin {
            let cause = "It is also the step's `stdin`, and would be emptied before it is read.";
            found.add(format!("steps.{name}.stdout"), cause, "Name another file.");
        }
        if step.irreversible && job.draft {
            let cause = "A step changes only the draft, whose landing can always be undone.";
            found.add(format!("steps.{name}.undo"), cause, "Remove it.");
        }
    }
    for (name, check) in &job.checks {
        if let Some(path) = &check.action.stdin {
            file(job, &format!("checks.{name}.stdin"), path, &check.action, &BTreeMap::new(), found);
        }
    }
    for (key, _, command) in steps::commands(job) {
        for (argument, at) in command.args.iter().zip(1..) {
            formats(&format!("{key}[{at}]"), argument, found);
        }
    }
}

fn file(
    job: &Job,
    key: &str,
    path: &str,
    action: &Action,
    declared: &BTreeMap<String, Param>,
    found: &mut Faults,
) {
    let pieces = params::pieces(path, |name| declared.contains_key(name));
    if action.work.command().is_none() {
        found.add(key, "`http` runs no program, so it has no standard input or output.", "Remove it.");
    } else if pieces.iter().any(|piece| matches!(piece, Piece::Slot(_))) {
        found.add(key, "A parameter cannot choose this file.", "Write its path, or use `{now:%F}` in it.");
    } else if formats(key, path, found) {
        paths::stays_inside(job, key, &now::example(path), found);
    }
}

/// Says whether each `{now:…}` in the template can be filled.
fn formats(key: &str, template: &str, found: &mut Faults) -> bool {
    let Some((slot, why)) = now::slots(template).find_map(|slot| Some((slot, now::fault(slot)?))) else {
        return true;
    };
    let cause = format!("{} is not a format for the time: {why}.", quote(slot));
    found.add(key, cause, "Write it as for strftime: `{now:%F}` is the date.");
    false
}
