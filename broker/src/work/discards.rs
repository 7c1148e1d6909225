//! What steps wrote and was not kept, so that neither the agent nor the operator takes it for done.

use crate::Result;
use crate::broker::Broker;
use crate::journal::records::{Attempt, Commit, Execution};
use serde::{Deserialize, Serialize};
use writ_protocol::builtin::Builtin;
use writ_protocol::job::Target;
use writ_protocol::receipt::{Discarded, Outcome};
use writ_protocol::report::AttemptState;
use writ_protocol::text;

/// The paths that an attempt's record lists, and the bytes that it keeps of each.
const LISTED: usize = 20;
const PATH_BYTES: usize = 300;

/// The discards of one attempt's steps. A check is not meant to keep anything, so its own do not count.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Discards {
    /// The latest execution's come first.
    pub listed: Vec<Discarded>,
    unlisted: u64,
}

impl Discards {
    pub fn total(&self) -> u64 {
        self.listed.len() as u64 + self.unlisted
    }

    pub fn is_empty(&self) -> bool {
        self.total() == 0
    }

    /// Adds what an execution that has ended discarded, and forgets the paths that it has committed.
    pub fn note(&mut self, execution: &Execution) {
        if !matches!(execution.receipt.target, Some(Target::Step(_))) {
            return;
        }
        let ran = &execution.receipt.ran;
        if execution.committed() {
            self.listed.retain(|earlier| !ran.changes.iter().any(|change| change.path == earlier.path));
        }
        let clipped = |discard: &Discarded| Discarded {
            path: text::clip(&discard.path, PATH_BYTES),
            reason: discard.reason.clone(),
        };
        let mut listed: Vec<Discarded> = ran.discarded.iter().map(clipped).collect();
        self.listed.retain(|earlier| !listed.iter().any(|discard| discard.path == earlier.path));
        listed.append(&mut self.listed);
        self.unlisted += ran.discarded_total.saturating_sub(ran.discarded.len() as u64);
        self.unlisted += listed.len().saturating_sub(LISTED) as u64;
        listed.truncate(LISTED);
        self.listed = listed;
    }
}

impl Broker {
    /// Nobody reads the results of a scheduled run, so one that ends well with nothing kept would go unnoticed.
    /// The notification names no path, as a step chooses those.
    pub fn announce_discards(&self, attempt: &Attempt, operator: Option<u32>) -> Result<()> {
        let ended_well = matches!(attempt.state, AttemptState::Completed | AttemptState::NeedsReview);
        if !ended_well || operator.is_some() || attempt.occurrence.is_none() || attempt.discards.is_empty() {
            return Ok(());
        }
        if self.journal.count::<Commit>(&attempt.id)? > 0 {
            return Ok(());
        }
        let text = "Its scheduled run kept nothing: all that it wrote was discarded. See `writ status`, and \
                    the job's `write`.";
        self.notify("discarded", &attempt.key, text)
    }
}

impl Execution {
    /// A built-in step says what it did to its view, before the commit. Where that is not what happened to
    /// the workspace, this is said instead, and the step's fields do not hold either.
    pub fn corrected_output(&self) -> Option<String> {
        let Some(Target::Step(name)) = &self.receipt.target else { return None };
        if self.receipt.output_bytes == 0 {
            return None;
        }
        let builtin = Builtin::named(name).filter(|builtin| builtin.changes_files())?;
        let words = match self.outcome() {
            _ if self.given_up => "The change is half applied.\n",
            Outcome::Failed => return Some(nothing_done(builtin)),
            Outcome::Succeeded if self.applied.is_none() => return None,
            Outcome::Succeeded => {
                "The change was finished later, except in files that someone else had changed.\n"
            }
            Outcome::Held => "Nothing has been changed yet.\n",
            Outcome::Running => "",
            Outcome::Unknown => "The change may be half applied.\n",
        };
        Some(words.to_owned())
    }
}

/// The output of a built-in step whose change is not committed.
pub fn nothing_done(builtin: Builtin) -> String {
    let done = match builtin {
        Builtin::Delete => "deleted",
        Builtin::Move => "moved",
        Builtin::Write => "written",
        _ => "changed",
    };
    format!("Nothing was {done}.\n")
}
