//! Brings a plan to rest, wholly applied or not at all, from whatever state it is in.

use super::apply::{self, Direction, Failure, Pass};
use super::store::{Origin, Plan, State};
use crate::changes::listing;
use crate::roots::Roots;
use crate::{failed, name};
use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use writ_ipc::fault;
use writ_protocol::launch::{PlanSummary, Settled, WhenStuck};
use writ_protocol::receipt::PathHash;

pub fn settle(plan: &Plan, execution: &str, when_stuck: WhenStuck) -> Settled {
    let open_roots = || Roots::open(&plan.body.root, plan.body.git.as_ref());
    let direction = match (plan.state, when_stuck) {
        // Rolling back a finished undo would commit a step's changes again, with no grant.
        (State::Applied, _) => {
            if let Ok(roots) = open_roots() {
                apply::delete_set_aside(plan, &roots, execution);
            }
            return applied(plan, &BTreeSet::new());
        }
        (State::Dead, _) => return Settled::Untouched,
        (State::Staged, _) => {
            return match plan.set_state(State::Dead) {
                Ok(()) => Settled::Untouched,
                Err(error) => unrecorded(&error),
            };
        }
        (_, WhenStuck::RollBack) | (State::RollingBack, WhenStuck::Ask) => Direction::Back,
        (State::GivenUp, WhenStuck::Ask) | (_, WhenStuck::GiveUp) => {
            return match plan.set_state(State::GivenUp) {
                Ok(()) => Settled::Stuck("The operator has given it up.".to_owned()),
                Err(error) => unrecorded(&error),
            };
        }
        (_, WhenStuck::Ask | WhenStuck::Finish) => Direction::Forward,
    };
    fault::point("commit.recovering");
    match open_roots() {
        Ok(roots) => drive(plan, &roots, execution, direction, when_stuck),
        // The workspace may only have been moved, and it is still torn wherever it is.
        Err(refusal) => Settled::Stuck(refusal.message),
    }
}

/// Takes a half-applied plan to one of its ends.
pub fn drive(
    plan: &Plan,
    roots: &Roots,
    execution: &str,
    direction: Direction,
    when_stuck: WhenStuck,
) -> Settled {
    apply::sweep(plan, roots, execution);
    let look = || Pass::look(plan, roots, execution, direction, true);
    let mut pass = look();
    let stuck = |paths: String| {
        Settled::Stuck(format!("Someone else changed {paths} while the commit was half applied."))
    };
    // Someone else's edit can be passed over, but a file that cannot be read may be either side of the plan.
    if let Some((path, error)) = pass.unreadable.take() {
        return Settled::Stuck(failed(path)(error).message);
    }
    if when_stuck == WhenStuck::Ask && !pass.conflicts.is_empty() {
        return stuck(name::list(pass.conflicts));
    }
    let (during, end) = match direction {
        Direction::Forward => (State::Applying, State::Applied),
        Direction::Back => (State::RollingBack, State::Dead),
    };
    if let Err(error) = plan.set_state(during) {
        return unrecorded(&error);
    }
    if direction == Direction::Back {
        fault::point("commit.rolling_back");
        // What fails here fails again below, and is reported there.
        let _ = pass.make_room();
        drop(pass);
        pass = look();
    }
    let Err(failure) = pass.run() else { return conclude(plan, roots, execution, end, &pass.conflicts) };
    apply::sweep(plan, roots, execution);
    match failure {
        Failure::Changed(path) => stuck(name::quote(&path)),
        Failure::Io(path, error) => Settled::Stuck(failed(&path)(error).message),
    }
}

/// Records that every path but those `left_out` has reached the plan's `end`.
pub fn conclude(
    plan: &Plan,
    roots: &Roots,
    execution: &str,
    end: State,
    left_out: &BTreeSet<&Path>,
) -> Settled {
    if let Err(error) = plan.set_state(end) {
        return unrecorded(&error);
    }
    if end == State::Dead {
        apply::delete_set_aside(plan, roots, execution);
        return Settled::Untouched;
    }
    fault::point("commit.applied");
    apply::delete_set_aside(plan, roots, execution);
    applied(plan, left_out)
}

fn applied(plan: &Plan, left_out: &BTreeSet<&Path>) -> Settled {
    let entries =
        listing::notable(&plan.body.entries).filter(|entry| !left_out.contains(entry.path.as_path()));
    let (changes, rest) = listing::split(entries.map(listing::change));
    // An undo can have any number of paths, and nothing counts them later.
    if plan.body.origin == Some(Origin::Undo) {
        return Settled::Applied { changes, unlisted: rest.count() as u64, summary: PlanSummary::default() };
    }
    let unlisted_paths: Vec<PathHash> = rest.map(|change| PathHash::of(&change.path)).collect();
    let unlisted = unlisted_paths.len() as u64;
    // Contents that cannot be dropped now count as undo data, and go when that does.
    let undo_bytes = if plan.body.irreversible && plan.drop_contents().is_ok() { 0 } else { plan.size() };
    Settled::Applied { changes, unlisted, summary: PlanSummary { unlisted_paths, undo_bytes } }
}

fn unrecorded(error: &io::Error) -> Settled {
    Settled::Stuck(format!("The state of the commit cannot be recorded: {error}."))
}
