//! Executions and attempts, as an agent is told of them.

use crate::decisions::attempts::check_outcomes_known;
use crate::decisions::explain::{Explanation, UNANSWERED, explain};
use crate::launcher::output::excerpt;
use crate::records::{Attempt, Execution, JobRecord};
use crate::work::Work;
use serde_json::{Map, Value};
use writ_protocol::job::Target;
use writ_protocol::mcp::{self, Attachment};
use writ_protocol::receipt::{Destination, Discarded, Effect, End, Outcome, Ran, is_in_git};
use writ_protocol::report::AttemptState;
use writ_protocol::tools::MAX_INLINE_OUTPUT;
use writ_protocol::tools::results::{
    Attached, AttemptResult, CheckResult, CheckResults, Denied, Refused, RunOutput, Running, StepFailure,
    StepResult, ToolResult,
};
use writ_protocol::{Code, Refusal, text};

/// Bytes of JSON for a list of paths.
const LIST_BUDGET: usize = 1000;
/// Bytes of JSON that a result has to spare for the reasons of discards.
const REASONS_BUDGET: usize = 300;
/// The most denied destinations that a result lists.
const LISTED_DENIALS: usize = 5;
const REPLAYED: &str = "This is the earlier result; nothing ran. To run the step again, send a new `key`.";
const POLL: &str = "Call work_status with `wait` until it has ended. Do not send it again.";

pub fn step(work: &Work, execution: &Execution, replayed: bool, budget: usize) -> ToolResult {
    let (receipt, outcome) = (&execution.receipt, execution.outcome());
    let ran = &receipt.ran;
    if let (End::Refused, Some(why)) = (&ran.end, &ran.problem) {
        let (execution, outcome) = (Some(receipt.execution.clone()), Some(outcome));
        return ToolResult::Refused(Refused { execution, outcome, ..Refused::from(why) });
    }
    let (failure, next) = match outcome {
        Outcome::Succeeded if replayed => (None, Some(REPLAYED.to_owned())),
        Outcome::Succeeded => (None, None),
        Outcome::Running => (None, Some(POLL.to_owned())),
        Outcome::Held => (None, Some(format!("It has no effect until the operator approves it. {POLL}"))),
        Outcome::Failed | Outcome::Unknown => {
            let Explanation { message, next } = explain(execution);
            let next = work.with_read_only_hint(next, execution);
            let failure =
                StepFailure { code: failure_code(execution), message: text::clip(&message, 800), ran: true };
            (Some(failure), Some(text::clip(&next, 600)))
        }
    };
    let (mut changed, mut changed_total) =
        if execution.committed() { (&ran.changes[..], ran.changes_total()) } else { (&[][..], 0) };
    // Git's own files are listed last. In a draft they never land, and every `git commit` would name a dozen.
    if receipt.is_command()
        && let Some(sources) = changed.iter().position(|change| is_in_git(&change.path))
    {
        (changed, changed_total) = (&changed[..sources], sources as u64);
    }
    let discarded_because = discarded_because(&ran.discarded);
    // The names in a long explanation take their room from the output.
    let excess = text::json(&discarded_because).len().saturating_sub(REASONS_BUDGET);
    let attachments = attachments(execution);
    let sizes = attachments.iter().map(text::json).chain(execution.structured.iter().map(text::json));
    let excess = excess + sizes.map(|json| json.len()).sum::<usize>();
    ToolResult::Step(Box::new(StepResult {
        ok: failure.is_none(),
        execution: receipt.execution.clone(),
        step: execution.name().to_owned(),
        outcome: if outcome == Outcome::Held { Outcome::Running } else { outcome },
        exit_code: exit_code(ran),
        changed: paths(changed.iter().map(|change| &change.path), changed_total),
        discarded: paths(ran.discarded.iter().map(|discard| &discard.path), ran.discarded_total),
        replayed,
        run: run_output(execution, budget.saturating_sub(excess)),
        fields: builtin_fields(execution),
        structured: execution.structured.clone(),
        attachments,
        discarded_because,
        held: outcome == Outcome::Held,
        failure,
        next: open_request_warning(execution).or(next),
        retry_after: ran.retry_after.clone(),
        request: None,
    }))
}

fn attachments(execution: &Execution) -> Vec<Attached> {
    let attached = |(attachment, number): (&Attachment, usize)| Attached {
        artifact: mcp::artifact(&execution.receipt.execution, number),
        kind: attachment.kind,
        mime_type: attachment.mime_type.clone(),
        bytes: attachment.bytes,
    };
    execution.receipt.ran.attachments.iter().zip(1..).map(attached).collect()
}

fn failure_code(execution: &Execution) -> Code {
    let ran = &execution.receipt.ran;
    match (&ran.problem, &ran.end) {
        _ if execution.outcome() == Outcome::Unknown => Code::ReconciliationRequired,
        (Some(problem), _) => problem.code,
        (None, End::Limit(_) | End::TimedOut) => Code::LimitReached,
        (None, _) => Code::StepFailed,
    }
}

/// The one reason that all these paths share, or else each reason after its own paths.
fn discarded_because(discarded: &[Discarded]) -> Option<String> {
    let first = discarded.first()?;
    if discarded.iter().all(|other| other.reason == first.reason) {
        return Some(first.reason.clone());
    }
    let mut most = discarded.len();
    loop {
        let words = Discarded::in_words(discarded, most);
        if most == 1 || text::json(&words).len() <= 2 * LIST_BUDGET {
            return Some(text::clip(&words, 2 * LIST_BUDGET));
        }
        most /= 2;
    }
}

/// The result of one or more checks. `passed` follows the required ones, where there are any.
pub fn checks(executions: &[(Execution, bool)], budget: usize) -> ToolResult {
    let passed = |execution: &Execution| execution.outcome() == Outcome::Succeeded;
    let any_required = executions.iter().any(|(_, required)| *required);
    let all_passed =
        executions.iter().all(|(execution, required)| passed(execution) || (any_required && !required));
    // Failures get the room, as they are what the agent has to read.
    let weight = |execution: &Execution| if passed(execution) { 1 } else { 4 };
    let shares: usize = executions.iter().map(|(execution, _)| weight(execution)).sum();
    let room = budget.saturating_sub(300 * executions.len().saturating_sub(1));
    let evidence = executions.iter().map(|(execution, required)| {
        let (receipt, ran) = (&execution.receipt, &execution.receipt.ran);
        let needs_explaining = !passed(execution) && exit_code(ran).is_none();
        CheckResult {
            check: execution.name().to_owned(),
            passed: passed(execution),
            required: *required,
            execution: receipt.execution.clone(),
            cache_warm: ran.cache_warm,
            inputs: ran.inputs.map(|(_, after)| after),
            exit_code: exit_code(ran),
            run: run_output(execution, room * weight(execution) / shares),
            retry_after: ran.retry_after.clone(),
            next: open_request_warning(execution),
            message: needs_explaining.then(|| text::clip(&explain(execution).message, 400)),
        }
    });
    let is_spoiled = |(execution, required): &(Execution, bool)| {
        let inputs_changed = execution.receipt.ran.inputs.is_some_and(|(before, after)| before != after);
        inputs_changed && (*required || !any_required)
    };
    let next = if !all_passed {
        "Put right what failed, and verify again."
    } else if executions.iter().any(is_spoiled) {
        "The files changed while a check ran, so its pass proves nothing. Verify again."
    } else {
        "Call work_finish, or go on working."
    };
    ToolResult::Checks(CheckResults {
        request: None,
        ok: true,
        passed: all_passed,
        evidence: evidence.collect(),
        next: next.to_owned(),
    })
}

fn exit_code(ran: &Ran) -> Option<i32> {
    if let End::Exited(code) = ran.end { Some(code) } else { None }
}

fn run_output(execution: &Execution, budget: usize) -> RunOutput {
    let (receipt, ran) = (&execution.receipt, &execution.receipt.ran);
    let mut run = RunOutput { warnings: ran.warnings.clone(), ..RunOutput::default() };
    if let End::Replied(status) = ran.end {
        run.status = Some(status);
    }
    if let Some(corrected) = execution.corrected_output() {
        run.output = corrected;
    } else {
        run.output = excerpt(&execution.output, receipt.output_bytes, budget.min(MAX_INLINE_OUTPUT));
        if execution.cut || run.output != execution.output {
            run.artifact = Some(receipt.execution.clone());
            run.output_bytes = Some(receipt.output_bytes);
        }
    }
    for Destination { to, denied, allow_with, .. } in &ran.network {
        if run.denied.len() < LISTED_DENIALS
            && let Some(why) = denied
        {
            run.denied.push(Denied { to: to.clone(), why: why.clone(), allow_with: allow_with.clone() });
        }
    }
    run
}

/// These come from inside the sandbox, so they never stand in for a field of the broker's.
fn builtin_fields(execution: &Execution) -> Map<String, Value> {
    const RESERVED: &str = "ok execution step outcome exit_code changed discarded replayed status artifact \
        output_bytes output denied warnings discarded_because held code message ran next retry_after request \
        structured attachments";
    if execution.corrected_output().is_some() || !matches!(execution.receipt.target, Some(Target::Step(_))) {
        return Map::new();
    }
    let mut fields = execution.receipt.ran.fields.clone();
    fields.retain(|name, _| !RESERVED.split(' ').any(|reserved| reserved == name));
    fields
}

fn paths<'a>(paths: impl Iterator<Item = &'a String>, total: u64) -> Vec<String> {
    let mut used = 0;
    let fits = |path: &&String| {
        used += text::json(path).len() + 1;
        used <= LIST_BUDGET
    };
    let mut listed: Vec<String> = paths.take_while(fits).cloned().collect();
    let more = total.saturating_sub(listed.len() as u64);
    if more > 0 {
        listed.push(format!("… and {more} more"));
    }
    listed
}

pub fn running(job: &JobRecord) -> Running {
    Running {
        ok: true,
        execution: job.running.clone(),
        outcome: Outcome::Running,
        exit_code: None,
        output: String::new(),
        changed: Vec::new(),
        discarded: Vec::new(),
        replayed: false,
        next: POLL.to_owned(),
        passed: None,
        evidence: None,
    }
}

/// The result of a run whose end the journal has not taken yet.
pub fn unrecorded(why: &Refusal) -> ToolResult {
    ToolResult::Refused(Refused {
        message: format!("It ran, but its result is not recorded yet. {}", why.message),
        ran: true,
        next: format!("The broker goes on trying. {POLL}"),
        outcome: Some(Outcome::Running),
        ..Refused::from(why)
    })
}

pub fn attempt(job: &JobRecord, attempt: &Attempt) -> AttemptResult {
    let next = match attempt.state {
        AttemptState::Running if attempt.draft.is_some() => {
            "Work on your private draft with work_step, and prove it with work_verify. work_finish lands it."
                .to_owned()
        }
        AttemptState::Running => {
            "Work with work_step, prove it with work_verify, then call work_finish.".to_owned()
        }
        AttemptState::ReconciliationRequired => match check_outcomes_known(job) {
            Err(why) if job.running.is_none() => why.next,
            _ => "Call work_reconcile, then go on.".to_owned(),
        },
        AttemptState::NeedsReview | AttemptState::Blocked => {
            "Stop here: the operator decides, in `writ inbox`.".to_owned()
        }
        AttemptState::Completed => "The job is done.".to_owned(),
        AttemptState::Released | AttemptState::Failed => attempt
            .cause
            .as_ref()
            .map_or("work_start begins a new attempt.".to_owned(), |why| why.next.clone()),
    };
    AttemptResult {
        ok: true,
        job: job.id.clone(),
        attempt: attempt.id.clone(),
        state: attempt.state,
        note: attempt.note.as_deref().map(|note| text::clip(note, 2000)),
        cause: attempt.cause.as_ref().map(|cause| cause.code),
        unknown: job.unknown.clone(),
        next,
    }
}

/// Warns of a request that is still open, which a program's success would otherwise hide.
fn open_request_warning(execution: &Execution) -> Option<String> {
    let receipt = &execution.receipt;
    let is_open = receipt.outside && receipt.ran.effect == Some(Effect::Open);
    let is_hidden = is_open && receipt.outcome == Outcome::Succeeded;
    is_hidden.then(|| format!("{UNANSWERED} It may have taken effect, so do not send it again."))
}
