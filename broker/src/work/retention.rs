//! Output and undo data are deleted some time after their attempt has ended. Receipts never are.

use crate::Result;
use crate::journal::Subject;
use crate::launcher::plan_names;
use crate::records::{Attempt, Execution, Retained};
use crate::work::Work;
use crate::work::drafts::draft_as_plan;
use writ_ipc::clock;
use writ_protocol::audit::Audit;
use writ_protocol::ids::{AttemptId, ExecutionId};
use writ_protocol::launch::Request;
use writ_protocol::{Code, Refusal, later};

/// The ids of so many plans fit in a message.
const FORGOTTEN_AT_ONCE: usize = 10_000;

impl Work {
    /// What is kept of an attempt. The record is stored only once there is something to say.
    pub(super) fn retained(&self, attempt: &AttemptId) -> Result<Retained> {
        let empty = || Retained { attempt: attempt.clone(), ..Retained::default() };
        Ok(self.journal.find(attempt)?.unwrap_or_else(empty))
    }

    /// Marks plans that are no longer commits, to be deleted with the rest of their attempt's data.
    pub fn forget_later(
        &self,
        attempt: &AttemptId,
        plans: impl IntoIterator<Item = ExecutionId>,
    ) -> Result<()> {
        let mut retained = self.retained(attempt)?;
        retained.plans.extend(plans);
        self.journal.put(&retained)
    }

    pub async fn prune(&self) -> Result<()> {
        let retention = self.authority.trust()?.instance.retention;
        let is_old =
            |retained: &Retained| retained.ended_at.is_some_and(|at| later(at, retention) <= clock::now());
        if self.journal.oldest_open::<Retained>()?.is_none_or(|oldest| !is_old(&oldest)) {
            return Ok(());
        }
        let unsettled = self.journal.open_ones::<Execution>()?;
        for retained in self.journal.open_ones::<Retained>()?.into_iter().filter(is_old) {
            let attempt: Attempt = self.journal.get(&retained.attempt)?;
            let in_use = attempt.needs_its_plans(&unsettled);
            if !in_use && let Some(_turn) = self.slot(&attempt.key).try_turn(&attempt.key, None) {
                self.prune_attempt(&attempt, retained.plans).await?;
            }
        }
        Ok(())
    }

    async fn prune_attempt(&self, attempt: &Attempt, mut plans: Vec<ExecutionId>) -> Result<()> {
        plans.extend(self.journal.commit_ids(&attempt.id)?);
        plans.extend(attempt.draft.as_ref().map(|_| draft_as_plan(&attempt.id)));
        self.forget_plans(&plans).await?;
        let _ = std::fs::remove_dir_all(self.output_dir(&attempt.id));
        self.journal.write(|| {
            self.journal.drop_output(&attempt.id)?;
            self.journal.delete::<Retained>(&attempt.id)?;
            self.journal
                .event(Subject::job(&attempt.key), Audit::AttemptPruned { attempt: attempt.id.clone() })
        })
    }

    pub(super) async fn forget_plans(&self, plans: &[ExecutionId]) -> Result<()> {
        for plans in plans.chunks(FORGOTTEN_AT_ONCE) {
            self.launcher.open_session()?.tell(&Request::Forget { plans: plan_names(plans) }).await?;
        }
        Ok(())
    }

    /// Refuses once an attempt's undo data is gone.
    pub fn check_kept(&self, attempt: &Attempt) -> Result<()> {
        let message = match self.journal.find::<Retained>(&attempt.id)? {
            Some(Retained { dropped: Some(cause), .. }) => {
                format!("The undo data of {} was dropped {cause}.", attempt.id)
            }
            None if attempt.state.is_final() => {
                format!("The changes of {} are past their retention, and no longer kept.", attempt.id)
            }
            _ => return Ok(()),
        };
        Err(Refusal::new(Code::NotFound, message, "`writ log` still shows which files they were."))
    }
}
