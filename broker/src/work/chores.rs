//! What the broker does by itself: acting on the passing of time, recovery, `on_failure` and schedules.

use crate::Result;
use crate::authority::LoadedGrant;
use crate::decisions::admission::{Cause, Order};
use crate::decisions::attempts::{Overdue, check_outcomes_known, overdue};
use crate::decisions::chores::{Chore, next_chore};
use crate::decisions::explain::check_succeeded;
use crate::decisions::transition::Trigger;
use crate::journal::Subject;
use crate::notices::Topic;
use crate::records::{Attempt, Execution, JobRecord};
use crate::work::{Authorized, GrantEnd, Turn, Work};
use std::time::Duration;
use tokio::time::Instant;
use writ_ipc::clock;
use writ_protocol::audit::Audit;
use writ_protocol::ids::{AttemptId, JobKey};
use writ_protocol::job::{Target, UNDO};
use writ_protocol::params::{self, Values};
use writ_protocol::report::GrantState;
use writ_protocol::{Code, Refusal, Timestamp};

/// How long a chore that met an obstacle rests.
const RETRY: Duration = Duration::from_secs(1);

impl Work {
    /// Brings a job up to the present: occurrences, expiry, a spent duration, a lapsed lease. Runs nothing.
    pub fn catch_up(&self, key: &JobKey) -> Result<()> {
        let now = clock::now();
        let job: JobRecord = self.journal.get(key)?;
        if let Some(record) =
            self.journal.grant_of(&job)?.filter(|grant| grant.report.state == GrantState::Live)
        {
            let id = &record.report.id;
            match self.authority.load(&record)? {
                Ok(LoadedGrant { grant, ends, .. }) => {
                    self.advance_schedule(job, &grant, now)?;
                    if now >= grant.expires_at || Instant::now() >= ends {
                        self.end_grant(id, GrantEnd::Expired, "its grant expired", None)?;
                    } else {
                        self.notices.warn_of_expiry(record, &grant, now)?;
                    }
                }
                Err(fault) => self.end_grant(id, GrantEnd::Revoked, &fault, None)?,
            }
        }
        self.catch_up_attempt(&self.journal.get(key)?, now)
    }

    fn catch_up_attempt(&self, job: &JobRecord, now: Timestamp) -> Result<()> {
        let Some(mut attempt) = self.journal.attempt_of(job)? else { return Ok(()) };
        match overdue(job, &attempt, now) {
            None => Ok(()),
            Some(Overdue::DurationSpent) => {
                let message = "The attempt's duration is spent.";
                let why =
                    Refusal::new(Code::LimitReached, message, "Call work_start, if an attempt is left.");
                self.slot(&job.key).stop_unless_cleanup(&why);
                self.end_attempt(job, Trigger::Fail, &why)
            }
            Some(Overdue::LeaseLapsed) => self.journal.write(|| {
                self.slot(&job.key).drop_shell();
                self.slot(&job.key).servers.end();
                attempt.lease = None;
                attempt.cleanup = attempt.on_failure.clone();
                self.journal.put(&attempt)?;
                self.journal
                    .event(Subject::job(&job.key), Audit::LeaseLapsed { attempt: attempt.id.clone() })?;
                self.transition(&attempt.id, Trigger::Interrupt, Some("its lease lapsed"), None)?;
                let text = "The agent stopped before it had finished. See `writ status`.";
                self.notices.notify(Topic::Failed, &job.key, text)
            }),
        }
    }

    /// Starts what the broker owes a job, if the job's turn is free.
    pub fn start_chores(&'static self, key: &JobKey) -> Result<()> {
        self.catch_up(key)?;
        let slot = self.slot(key);
        if slot.activity().is_some() || slot.chores_after.get().is_some_and(|after| Instant::now() < after) {
            return Ok(());
        }
        let Some(chore) = self.chore(&self.journal.get(key)?)? else { return Ok(()) };
        let Some(turn) = slot.try_turn(key, None) else { return Ok(()) };
        turn.activity.is_cleanup.set(matches!(chore, Chore::Cleanup(_)));
        tokio::task::spawn_local(async move {
            let done = match chore {
                Chore::Recover(execution) => self.recover(&turn, &execution).await,
                Chore::Cleanup(attempt) => self.clean_up(&turn, &attempt).await,
                Chore::RunOccurrence => self.run_unattended(&turn).await,
            };
            slot.chores_after.set(done.is_err().then(|| Instant::now() + RETRY));
        });
        Ok(())
    }

    /// The attempt once its `on_failure` has run, so that whoever ended it sees the outcome.
    pub async fn after_cleanup(&'static self, mut attempt: Attempt, deadline: Instant) -> Result<Attempt> {
        if !attempt.cleanup.is_empty() && self.turn(&attempt.key, deadline).await.is_ok() {
            attempt = self.journal.get(&attempt.id)?;
        }
        Ok(attempt)
    }

    /// A pause holds back every chore but recovery.
    fn chore(&self, job: &JobRecord) -> Result<Option<Chore>> {
        let attempt = self.journal.attempt_of(job)?;
        let chore = next_chore(job, attempt.as_ref(), job.due.is_some() && self.is_unattended(job));
        match chore {
            None | Some(Chore::Recover(_)) => Ok(chore),
            Some(_) if self.authority.check_not_paused(job).is_ok() => Ok(chore),
            Some(_) => Ok(None),
        }
    }

    fn is_unattended(&self, job: &JobRecord) -> bool {
        self.authority
            .grant_for(job)
            .is_ok_and(|grant| grant.job.schedule.as_ref().is_some_and(|schedule| !schedule.steps.is_empty()))
    }

    /// Runs the next entry of `on_failure`. One that fails is reported, and the rest still run.
    async fn clean_up(&self, turn: &Turn, id: &AttemptId) -> Result<()> {
        let Some(entry) = self.journal.get::<Attempt>(id)?.cleanup.first().cloned() else { return Ok(()) };
        let strike_off = || {
            self.journal.update(id, |attempt: &mut Attempt| {
                attempt.cleanup = attempt.cleanup.iter().skip(1).cloned().collect();
            })
        };
        let done = if entry == UNDO {
            // An undo can be tried again after a crash. A step cannot, so that is struck off before it runs.
            let undone = self.undo(turn, id, None, Vec::new(), None).await;
            if let Err(why @ Refusal { code: Code::StorageUnavailable, .. }) = undone {
                return Err(why);
            }
            strike_off()?;
            match undone {
                Ok(Some(undo)) => check_succeeded(&undo),
                Ok(None) => Ok(()),
                Err(why) => Err(why),
            }
        } else {
            self.clean_up_with(turn, &entry, strike_off).await?
        };
        let Err(why) = done else { return Ok(()) };
        self.journal.write(|| {
            let audit = Audit::OnFailureFailed {
                attempt: id.clone(),
                entry: entry.clone(),
                cause: why.message.clone(),
            };
            self.journal.event(Subject::job(&turn.key), audit)?;
            let failed = format!("`on_failure` could not do `{entry}`: {}", why.message);
            self.journal.update(id, |attempt: &mut Attempt| {
                attempt.note = Some(match &attempt.note {
                    Some(note) => format!("{note} {failed}"),
                    None => failed,
                });
            })?;
            self.notices.notify(
                Topic::Failed,
                &turn.key,
                &format!("`on_failure` could not do `{entry}`. See `writ status`."),
            )
        })
    }

    /// Runs a step of `on_failure`. The outer error leaves it on the list, to be tried again; the inner is its failure.
    async fn clean_up_with(
        &self,
        turn: &Turn,
        step: &str,
        strike_off: impl Fn() -> Result<Attempt>,
    ) -> Result<Result<()>> {
        let order = self.cleanup_order(turn, step).await;
        if let Err(why @ Refusal { code: Code::Paused | Code::StorageUnavailable, .. }) = order {
            return Err(why);
        }
        strike_off()?;
        let executed = match order {
            Ok(order) => self.execute(turn, &order).await,
            Err(why) => Err(why),
        };
        turn.slot.servers.end();
        Ok(executed.and_then(|executed| check_succeeded(&executed.execution)))
    }

    /// The order for a step of `on_failure`, once the checks that it requires have run.
    async fn cleanup_order(&self, turn: &Turn, step: &str) -> Result<Order> {
        let Authorized { job, grant, .. } = self.authorize(turn, &Cause::OnFailure)?;
        let target = Target::Step(step.to_owned());
        let values = params::check(&grant.job, grant.job.task(&target)?, &Values::new())?;
        let order = Order::new(target, values, Cause::OnFailure);
        for unknown in &job.unknown {
            if self.journal.get::<Execution>(unknown)?.call == order.call() {
                check_outcomes_known(&job)?;
            }
        }
        self.run_requirements(turn, &grant, step, &Cause::OnFailure).await?;
        self.journal.check_room()?;
        Ok(order)
    }
}
