//! What the end of an execution means for its job and its attempt.

use crate::records::{Attempt, Execution, JobRecord, push_recent};
use writ_protocol::Timestamp;
use writ_protocol::amendment::Amendment;
use writ_protocol::audit::Evidence;
use writ_protocol::builtin::Builtin;
use writ_protocol::job::Target;
use writ_protocol::receipt::{End, Outcome, is_in_git};

/// Outside effects that an attempt's report lists.
const LISTED_EFFECTS: usize = 20;
/// Steps that the launcher may refuse in one attempt before they begin to cost actions.
const MAX_REFUNDS: u64 = 1000;

/// Takes an execution that has ended off the job's lists, and counts what it used and did.
pub fn note_end(job: &mut JobRecord, attempt: &mut Attempt, execution: &mut Execution, now: Timestamp) {
    let id = execution.receipt.execution.clone();
    execution.receipt.ended_at = Some(now);
    job.held.retain(|held| *held != id);
    job.commands.retain(|command| *command != id);
    let had_started =
        job.running.take_if(|running| *running == id).is_some() || execution.receipt.is_command();
    if had_started && execution.receipt.ran.end == End::Refused {
        refund(job, attempt, execution);
    }
    if execution.receipt.outside {
        job.effects += 1;
        attempt.outside_total += 1;
        push_recent(&mut attempt.outside, execution.summary(), LISTED_EFFECTS);
    }
    if execution.cut {
        attempt.output_bytes += execution.receipt.output_bytes;
    }
    let attached = execution.receipt.ran.attachments.iter().map(|attachment| attachment.bytes);
    attempt.output_bytes = attached.fold(attempt.output_bytes, u64::saturating_add);
    note_last(attempt, execution);
    note_failure(attempt, execution);
    attempt.discards.note(execution);
    if let Some(target) = &execution.receipt.target {
        attempt.denied.join(Amendment::curing(target, &execution.receipt.params, &execution.receipt.ran));
    }
    if execution.corrected_output().is_some() {
        // A built-in step's `digest` would be that of content which may never have been written.
        execution.receipt.ran.fields.clear();
    }
    if execution.receipt.outcome == Outcome::Unknown {
        job.unknown.push(id);
    }
    take_effect(job, attempt, execution);
}

/// The failures of file steps and of a shell's commands are the agent's everyday business.
fn note_failure(attempt: &mut Attempt, execution: &Execution) {
    let (receipt, name) = (&execution.receipt, execution.name());
    let is_step_or_check = matches!(receipt.target, Some(Target::Step(_) | Target::Check(_)));
    if !is_step_or_check || receipt.is_command() || Builtin::named(name).is_some() {
        return;
    }
    if receipt.outcome == Outcome::Succeeded {
        attempt.failed.take_if(|failed| failed.step == name);
    } else if attempt.failed.is_none() || !attempt.state.is_final() {
        attempt.failed = Some(execution.summary());
    }
}

/// Notes that an execution whose outcome was unknown did, or did not, take effect.
pub fn note_resolution(
    job: &mut JobRecord,
    attempt: &mut Attempt,
    execution: &mut Execution,
    took_effect: bool,
) {
    let id = execution.receipt.execution.clone();
    execution.commit = execution.commit.resolved(took_effect);
    let blocked_the_job = job.unknown.contains(&id);
    job.unknown.retain(|unknown| *unknown != id);
    for listed in &mut attempt.outside {
        if listed.execution == id {
            *listed = execution.summary();
        }
    }
    let own_window = execution.replay_window;
    take_effect(job, attempt, execution);
    if !blocked_the_job {
        // It belongs to an earlier occurrence, and must not stand in for a call of this one.
        execution.replay_window = own_window;
    }
}

/// Moves the job's epoch and replay window on after a commit, and keeps the outcome as evidence.
fn take_effect(job: &mut JobRecord, attempt: &mut Attempt, execution: &mut Execution) {
    let receipt = &execution.receipt;
    if execution.committed() {
        job.replay_window += 1;
        let changes = &receipt.ran.changes;
        let only_git = !changes.is_empty() && changes.iter().all(|change| is_in_git(&change.path));
        // A proven landing makes the workspace the very tree that the evidence is of.
        if !only_git && receipt.proven != Some(true) {
            job.epoch += 1;
        }
        if receipt.is_undo() {
            // A step that was undone no longer counts as done.
            attempt.done.retain(|_, done| !receipt.about.contains(&done.execution));
        }
    }
    let passed = execution.outcome() == Outcome::Succeeded;
    match &receipt.target {
        Some(Target::Step(name)) if passed && !receipt.is_command() => {
            attempt.done.insert(name.clone(), execution.done(job.epoch));
        }
        Some(Target::Check(name)) if receipt.ran.end != End::Refused => {
            let evidence = Evidence {
                execution: receipt.execution.clone(),
                passed,
                grant: receipt.grant.clone(),
                epoch: job.epoch,
                effects: job.effects,
                at: receipt.started_at,
                inputs: receipt.ran.inputs,
            };
            attempt.evidence.insert(name.clone(), evidence);
        }
        _ => {}
    }
    if let Some(draft) = &mut attempt.draft {
        super::drafts::note_outcome(draft, execution);
    }
    execution.replay_window = job.replay_window;
    if execution.outcome() != Outcome::Unknown {
        execution.values.clear();
    }
}

/// What never began costs neither an action nor its rate.
fn refund(job: &mut JobRecord, attempt: &mut Attempt, execution: &Execution) {
    if let Some(Target::Step(name)) = &execution.receipt.target
        && attempt.refunds < MAX_REFUNDS
    {
        attempt.refunds += 1;
        attempt.actions = attempt.actions.saturating_sub(1);
        if let Some(runs) = job.rates.get_mut(name) {
            runs.pop();
        }
    }
}

/// Makes a step or a check the one whose result `work_status` shows.
pub fn note_last(attempt: &mut Attempt, execution: &Execution) {
    if matches!(execution.receipt.target, Some(Target::Step(_) | Target::Check(_))) {
        attempt.last = vec![execution.receipt.execution.clone()];
    }
}
