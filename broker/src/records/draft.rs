//! What the journal knows of an attempt's draft. Its files are among the job's plans.

use serde::{Deserialize, Serialize};
use writ_protocol::Digest;
use writ_protocol::launch::{DraftStart, FIRST_BASE};
use writ_protocol::report::CommandSummary;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DraftRecord {
    /// The name of the copy of the workspace that it was last merged with, or made from.
    pub base: String,
    /// Where it is to come from, until it has been made.
    pub start: Option<DraftStart>,
    /// A digest of what the grant said of files when the draft was made, or last held to a new grant.
    pub terms: Option<Digest>,
    /// If so, the agent is told when a new shell takes that one's place.
    pub has_had_shell: bool,
    /// The latest ones, oldest first.
    pub commands: Vec<CommandSummary>,
    /// Once it has landed: whether the checks passed on the very tree that did.
    pub proven: Option<bool>,
}

impl DraftRecord {
    pub fn new(start: DraftStart) -> Self {
        let base = FIRST_BASE.to_owned();
        Self {
            base,
            start: Some(start),
            terms: None,
            has_had_shell: false,
            commands: Vec::new(),
            proven: None,
        }
    }

    pub fn has_merged(&self) -> bool {
        self.base != FIRST_BASE
    }

    pub fn has_landed(&self) -> bool {
        self.proven.is_some()
    }
}
