//! Where a new attempt's draft comes from, and what an execution means for it.

use crate::records::{Attempt, DraftRecord, Execution, push_recent};
use writ_protocol::job::Job;
use writ_protocol::launch::{DraftName, DraftStart, EarlierDraft};
use writ_protocol::receipt::{End, InDraft, Outcome, is_in_git};
use writ_protocol::report::{AttemptState, CommandSummary};
use writ_protocol::{Code, Digest, Refusal, params, shell, text};

/// The commands that an attempt's record lists, and the bytes that it keeps of each.
const LISTED_COMMANDS: usize = 10;
const COMMAND_BYTES: usize = 200;

/// For a draft that goes back to the agent after a merge.
pub const KEEP_THE_OWNERS: &str = "Git shows the owner's changes as uncommitted ones. Keep them: a stash, checkout or reset would land their removal.";

/// `previous` is the job's last attempt, if its draft is still kept and is of the same workspace.
/// A draft is taken over only from one that ran out of time: any other was landed or given up.
pub fn next_draft(previous: Option<&Attempt>) -> DraftRecord {
    let made = previous.and_then(|attempt| Some((attempt, attempt.draft.as_ref()?)));
    let Some((attempt, draft)) = made.filter(|(_, draft)| draft.start.is_none()) else {
        return DraftRecord::new(DraftStart::Copy { after: None });
    };
    let ran_out =
        attempt.cause.as_ref().is_some_and(|why| matches!(why.code, Code::GrantExpired | Code::LimitReached));
    if attempt.state == AttemptState::Failed && ran_out && attempt.occurrence.is_none() && !draft.has_landed()
    {
        return DraftRecord { start: Some(DraftStart::TakeOver(attempt.id.to_string())), ..draft.clone() };
    }
    let name = DraftName { id: attempt.id.to_string(), base: draft.base.clone() };
    DraftRecord::new(DraftStart::Copy {
        after: Some(EarlierDraft { name, was_proven: draft.proven == Some(true) }),
    })
}

/// Differs between two grants if one may allow a change, or pin a version, that the other does not.
pub fn terms_for_files(job: &Job) -> Digest {
    Digest::of(serde_json::json!([job.workspace, job.all_writes(), job.hide, job.cache]).to_string())
}

pub fn note_command_start(draft: &mut DraftRecord, execution: &Execution) {
    let receipt = &execution.receipt;
    let Some(line) = receipt.params.get(shell::COMMAND) else { return };
    let command = text::clip(&params::word(line), COMMAND_BYTES);
    let summary =
        CommandSummary { execution: receipt.execution.clone(), command, at: receipt.started_at, end: None };
    draft.has_had_shell = true;
    push_recent(&mut draft.commands, summary, LISTED_COMMANDS);
}

/// For an execution that has ended, or whose unknown outcome has been resolved.
pub fn note_outcome(draft: &mut DraftRecord, execution: &Execution) {
    let (receipt, succeeded) = (&execution.receipt, execution.outcome() == Outcome::Succeeded);
    match receipt.draft {
        Some(InDraft::Command) => {
            for listed in draft.commands.iter_mut().filter(|listed| listed.execution == receipt.execution) {
                listed.end = Some(receipt.ran.end.clone());
            }
        }
        Some(InDraft::Merge) if succeeded => draft.base = receipt.execution.to_string(),
        Some(InDraft::Landing) if succeeded => draft.proven = receipt.proven,
        _ => {}
    }
}

/// Whether a command has changed what would land, so that a review of the draft no longer holds.
pub fn withdraws_review(execution: &Execution) -> bool {
    let changes = &execution.receipt.ran.changes;
    execution.receipt.is_command()
        && execution.committed()
        && changes.iter().any(|change| !is_in_git(&change.path))
}

/// For the first command of a shell that follows another. `end` is that one's, where it is known.
pub fn fresh_shell_notice(end: Option<&End>) -> String {
    let cause = match end {
        Some(End::Limit(name)) => format!(", as the last one met its limit on {name}"),
        _ => String::new(),
    };
    format!("This is a new shell{cause}. The draft is kept, but earlier processes, /tmp and home are gone.")
}

pub fn conflict(paths: &[String]) -> Refusal {
    let paths: Vec<_> = paths.iter().map(|path| text::quote(path)).collect();
    let message =
        format!("The owner's changes conflict with the draft's in {}. Nothing has landed.", paths.join(", "));
    let next = "In the draft, settle each place between `<<<<<<< draft` and `>>>>>>> workspace`. A file named \
                NAME.draft-conflict holds the draft's version of NAME: use or delete it. Then call work_finish again.";
    Refusal::new(Code::Conflict, message, format!("{next} {KEEP_THE_OWNERS}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decisions::attempts::new_attempt;
    use writ_protocol::Timestamp;
    use writ_protocol::grant::Grant;
    use writ_protocol::ids::AttemptId;

    #[test]
    fn only_a_draft_whose_attempt_ran_out_of_time_is_taken_over() {
        let (now, (id, instance, approvers, job)) = (Timestamp::UNIX_EPOCH, Default::default());
        let grant = Grant { id, instance, approvers, issued_at: now, expires_at: now, trial: None, job };
        let after = |state, code: Option<Code>| {
            let mut attempt = new_attempt(AttemptId::new("a1"), Default::default(), &grant, None, false, now);
            attempt.draft = Some(DraftRecord { start: None, ..next_draft(None) });
            (attempt.state, attempt.cause) = (state, code.map(|code| Refusal::new(code, "", "")));
            next_draft(Some(&attempt)).start.unwrap()
        };
        let copy =
            DraftStart::Copy { after: Some(EarlierDraft { name: DraftName::new("a1"), was_proven: false }) };
        assert_eq!(after(AttemptState::Failed, Some(Code::GrantExpired)), DraftStart::TakeOver("a1".into()));
        assert_eq!(after(AttemptState::Failed, Some(Code::GrantRevoked)), copy);
        assert_eq!(after(AttemptState::Released, None), copy);
        assert_eq!(after(AttemptState::Completed, None), copy);
    }
}
