//! Showing what a job changed, and taking it back.

use super::Desk;
use crate::Result;
use crate::records::{Attempt, Execution};
use crate::session::Session;
use writ_protocol::receipt::{Outcome, Receipt};
use writ_protocol::report::FileVersions;
use writ_protocol::{Code, Refusal, text};

impl Desk {
    pub(super) async fn diff(&self, name: &str) -> Result<Vec<FileVersions>> {
        let (attempt, only) = self.changes_named(name)?;
        let plans: Vec<_> = match only {
            Some(it) if it.receipt.ran.changes.is_empty() => Vec::new(),
            Some(it) => vec![it.receipt.execution],
            None => self.broker.commits_of(&attempt.id)?,
        };
        if plans.is_empty() {
            Ok(Vec::new())
        } else {
            Session::new(&self.broker.control)?.versions(plans).await
        }
    }

    pub(super) async fn undo(&self, name: &str) -> Result<Receipt> {
        let (broker, uid) = (self.broker, self.uid);
        let (Attempt { id, key, .. }, only) = self.changes_named(name)?;
        let only = only.map(|execution| execution.receipt.execution);
        let undo = self
            .in_turn(&key, async move |turn| broker.undo(turn, &id, only.as_deref(), Some(uid)).await)
            .await?;
        let receipt = undo.map(|execution| execution.receipt).ok_or_else(|| {
            let message = format!("{} has no changes in the workspace to take back.", text::quote(name));
            Refusal::new(
                Code::NotFound,
                message,
                "`writ log` shows the ids of earlier attempts, which `writ undo` takes too.",
            )
        })?;
        match receipt.ran.problem.clone() {
            Some(why) if receipt.outcome != Outcome::Succeeded => Err(why),
            _ => Ok(receipt),
        }
    }

    /// The attempt that a name stands for, and the one execution of it if that is what was named.
    fn changes_named(&self, name: &str) -> Result<(Attempt, Option<Execution>)> {
        let journal = &self.broker.journal;
        let only = journal.find::<Execution>(name)?;
        let attempt = match journal.find(only.as_ref().map_or(name, |it| &it.receipt.attempt))? {
            Some(attempt) => attempt,
            None => self.broker.attempt_of(&self.broker.job_named(name)?)?.ok_or_else(|| {
                let message =
                    format!("{} has not been started, so it has changed nothing.", text::quote(name));
                Refusal::new(Code::NotRunning, message, "See `writ status`.")
            })?,
        };
        self.broker.check_kept(&attempt)?;
        Ok((attempt, only))
    }
}
