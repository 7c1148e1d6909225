//! What steps wrote and was not kept, so that neither the agent nor the operator takes it for done.

use crate::records::Execution;
use serde::{Deserialize, Serialize};
use writ_protocol::job::Target;
use writ_protocol::receipt::{Discarded, PathHash};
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
            let is_committed = |path: &str| {
                ran.changes.iter().any(|change| change.path == path)
                    || execution.plan.unlisted_paths.contains(&PathHash::of(path))
            };
            self.listed.retain(|earlier| !is_committed(&earlier.path));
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
