//! Showing what a job changed, and taking it back.

use super::Operator;
use crate::Result;
use crate::launcher::plan_names;
use crate::records::{Attempt, Execution, Retained};
use writ_protocol::ids::{AttemptId, ExecutionId};
use writ_protocol::launch::{DraftName, Request};
use writ_protocol::receipt::{Outcome, Receipt};
use writ_protocol::report::{DiffOf, DiffPart};
use writ_protocol::{Code, Refusal, text};

impl Operator {
    pub(super) async fn begin_diff(
        &mut self,
        name: &str,
        largest: u64,
        paths: Vec<String>,
    ) -> Result<DiffOf> {
        self.diff = None;
        let (attempt, only) = self.changes_named(name)?;
        let (of, request) = match self.broker.work.unlanded_draft(&attempt)?.filter(|_| only.is_none()) {
            Some(DraftName { id, base }) => {
                (DiffOf::Named, Request::DiffDraft { draft: id, base, largest, only: paths })
            }
            None => match self.plans_to_show(name, &attempt, only)? {
                (of, plans) if plans.is_empty() => return Ok(of),
                (of, plans) => (of, Request::Diff { plans: plan_names(&plans), largest, only: paths }),
            },
        };
        let mut session = self.broker.launcher.open_session()?;
        session.begin_diff(&request).await?;
        self.diff = Some(session);
        Ok(of)
    }

    pub(super) async fn diff_page(&mut self) -> Result<Vec<DiffPart>> {
        let Some(mut session) = self.diff.take() else { return Ok(Vec::new()) };
        let page = session.diff_page().await?;
        if !page.is_empty() {
            self.diff = Some(session);
        }
        Ok(page)
    }

    fn plans_to_show(
        &self,
        name: &str,
        attempt: &Attempt,
        only: Option<Execution>,
    ) -> Result<(DiffOf, Vec<ExecutionId>)> {
        let plans = match only {
            Some(execution) if execution.receipt.ran.changes.is_empty() => Vec::new(),
            Some(execution) => vec![execution.receipt.execution],
            None => self.broker.journal.commits_of(&attempt.id)?,
        };
        if !plans.is_empty() {
            return Ok((DiffOf::Named, plans));
        }
        let Some(earlier) = self.earlier_work(name, attempt)? else { return Ok((DiffOf::Named, plans)) };
        // An attempt that ran to its end and changed nothing, or whose changes were undone, has that to show.
        let retained = self.broker.journal.find::<Retained>(&attempt.id)?;
        let had_changes = retained.is_some_and(|retained| !retained.plans.is_empty());
        if had_changes || (attempt.state.is_final() && attempt.actions > 0) {
            return Ok((DiffOf::NothingSince(earlier), plans));
        }
        let plans = self.broker.journal.commits_of(&earlier)?;
        Ok((DiffOf::Earlier(earlier), plans))
    }

    /// The last attempt with changes before `latest`, if `name` is its job's and not an id.
    fn earlier_work(&self, name: &str, latest: &Attempt) -> Result<Option<AttemptId>> {
        if name != latest.key.as_str() && latest.key.parts().is_none_or(|(_, job)| job != name) {
            return Ok(None);
        }
        let earlier = self.broker.journal.attempts_with_commits(&latest.key, &latest.id, 1)?;
        Ok(earlier.into_iter().next().map(|attempt| attempt.id))
    }

    pub(super) async fn undo(&self, name: &str, paths: Vec<String>) -> Result<Receipt> {
        let (broker, uid) = (self.broker, self.uid);
        let (attempt, only) = self.changes_named(name)?;
        let (id, only) = (attempt.id.clone(), only.map(|execution| execution.receipt.execution));
        let undo = broker
            .work
            .in_operator_turn(&attempt.key, async move |turn| {
                broker.work.undo(turn, &id, only.as_ref(), paths, Some(uid)).await
            })
            .await?;
        let Some(Execution { receipt, .. }) = undo else {
            let message = format!("{} has no changes in the workspace to take back.", text::quote(name));
            let next = match self.earlier_work(name, &attempt)? {
                Some(earlier) => format!("An earlier attempt has: `writ undo {earlier}` takes those back."),
                None if attempt.draft.as_ref().is_some_and(|draft| !draft.has_landed()) => {
                    "Its draft has not landed. `writ release` gives a draft up.".to_owned()
                }
                None => {
                    "`writ log` shows the ids of earlier attempts, which `writ undo` takes too.".to_owned()
                }
            };
            return Err(Refusal::new(Code::NotFound, message, next));
        };
        match receipt.ran.problem.clone() {
            Some(why) if receipt.outcome != Outcome::Succeeded => Err(why),
            _ => Ok(receipt),
        }
    }

    /// The attempt that a name stands for, and the one execution of it if that is what was named.
    fn changes_named(&self, name: &str) -> Result<(Attempt, Option<Execution>)> {
        let journal = &self.broker.journal;
        let only = journal.find::<Execution>(&ExecutionId::new(name))?;
        let id = match &only {
            Some(execution) => execution.receipt.attempt.clone(),
            None => AttemptId::new(name),
        };
        let attempt = match journal.find(&id)? {
            Some(attempt) => attempt,
            None => {
                self.broker.journal.attempt_of(&self.broker.journal.job_named(name)?)?.ok_or_else(|| {
                    let message =
                        format!("{} has not been started, so it has changed nothing.", text::quote(name));
                    Refusal::new(Code::NotRunning, message, "See `writ status`.")
                })?
            }
        };
        self.broker.work.check_kept(&attempt)?;
        Ok((attempt, only))
    }
}
