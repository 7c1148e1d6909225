//! What the broker does by itself: acting on the passing of time, recovery, `on_failure` and schedules.

use crate::Result;
use crate::broker::Broker;
use crate::journal::Subject;
use crate::journal::records::{Attempt, Execution, GrantRecord, JobRecord};
use crate::work::admission::{Cause, Order};
use crate::work::slot::Turn;
use crate::work::transition::Trigger;
use serde_json::json;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::Instant;
use writ_ipc::clock;
use writ_protocol::job::{Target, UNDO};
use writ_protocol::params::{self, Values};
use writ_protocol::report::{AttemptState, GrantState};
use writ_protocol::{Code, Refusal, Timestamp};

pub const TICK: Duration = Duration::from_millis(200);
/// How long a chore that met an obstacle rests.
const RETRY: Duration = Duration::from_secs(1);
/// How long a job keeps its supervisor, with its watches and its next sandbox, after its last call.
const IDLE_SESSION: Duration = Duration::from_secs(120);

enum Chore {
    Recover(String),
    Cleanup(String),
    RunOccurrence,
}

impl Broker {
    /// One job's trouble does not keep the others waiting; the first error is returned at the end.
    pub fn tick(&'static self) -> Result<()> {
        self.record_stops()?;
        let mut keys = BTreeSet::new();
        keys.extend(self.journal.open_ones::<GrantRecord>()?.into_iter().map(|it| it.key));
        keys.extend(self.journal.open_ones::<Attempt>()?.into_iter().map(|it| it.key));
        keys.extend(self.journal.open_ones::<JobRecord>()?.into_iter().map(|it| it.key));
        let results: Vec<_> = keys.iter().map(|key| self.start_chores(key)).collect();
        self.slots.borrow_mut().retain(|key, slot| {
            slot.session.borrow_mut().take_if(|idle| idle.since.elapsed() > IDLE_SESSION);
            keys.contains(key) || std::rc::Rc::strong_count(slot) > 1
        });
        results.into_iter().collect()
    }

    /// Brings a job up to the present: occurrences, expiry, a spent duration, a lapsed lease. Runs nothing.
    pub fn catch_up(&self, key: &str) -> Result<()> {
        let now = clock::now();
        let job: JobRecord = self.journal.get(key)?;
        if let Some(record) = self.grant_of(&job)?.filter(|grant| grant.report.state == GrantState::Live) {
            let id = &record.report.id;
            match self.load(&record)? {
                Ok((grant, ends)) => {
                    self.advance_schedule(job, &grant, now)?;
                    if now >= grant.expires_at || Instant::now() >= ends {
                        self.end_grant(id, GrantState::Expired, "its grant expired", None)?;
                    } else {
                        self.warn_of_expiry(record, &grant, now)?;
                    }
                }
                Err(fault) => self.end_grant(id, GrantState::Revoked, &fault, None)?,
            }
        }
        self.catch_up_attempt(&self.journal.get(key)?, now)
    }

    fn catch_up_attempt(&self, job: &JobRecord, now: Timestamp) -> Result<()> {
        let is_timed =
            |it: &Attempt| matches!(it.state, AttemptState::Running | AttemptState::ReconciliationRequired);
        let Some(attempt) = self.attempt_of(job)?.filter(is_timed) else { return Ok(()) };
        if now >= attempt.deadline {
            let message = "The attempt's duration is spent.";
            let why = Refusal::new(Code::LimitReached, message, "Call work_start, if an attempt is left.");
            self.slot(&job.key).stop_unless_cleanup(&why);
            return self.end_attempt(job, Trigger::Fail, &why);
        }
        let kept = job.running.is_some() || !job.held.is_empty() || attempt.unattended;
        if kept || attempt.lease.is_none_or(|until| now < until) {
            return Ok(());
        }
        self.journal.write(|| {
            self.journal.put(&Attempt {
                lease: None,
                cleanup: attempt.on_failure.clone(),
                ..attempt.clone()
            })?;
            self.journal.event("lease_lapsed", Subject::job(&job.key), json!({ "attempt": attempt.id }))?;
            self.shift(&attempt.id, Trigger::Interrupt, Some("its lease lapsed"), None)?;
            self.notify("failed", &job.key, "The agent stopped before it had finished. See `writ status`.")
        })
    }

    /// Starts what the broker owes a job, if the job's turn is free.
    pub fn start_chores(&'static self, key: &str) -> Result<()> {
        self.catch_up(key)?;
        let slot = self.slot(key);
        if slot.work().is_some() || slot.chores_after.get().is_some_and(|after| Instant::now() < after) {
            return Ok(());
        }
        let Some(chore) = self.chore(&self.journal.get(key)?)? else { return Ok(()) };
        let Some(turn) = slot.try_turn(key, None) else { return Ok(()) };
        turn.work.is_cleanup.set(matches!(chore, Chore::Cleanup(_)));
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

    fn chore(&self, job: &JobRecord) -> Result<Option<Chore>> {
        if let Some(execution) = &job.running {
            return Ok(Some(Chore::Recover(execution.clone())));
        }
        let attempt = self.attempt_of(job)?;
        let chore = match &attempt {
            Some(attempt) if !attempt.cleanup.is_empty() => Chore::Cleanup(attempt.id.clone()),
            Some(attempt) if !attempt.state.is_final() => {
                let waits = matches!(attempt.state, AttemptState::NeedsReview | AttemptState::Blocked);
                if !attempt.unattended || waits || !job.held.is_empty() {
                    return Ok(None);
                }
                Chore::RunOccurrence
            }
            _ if job.due.is_some() && self.is_unattended(job) => Chore::RunOccurrence,
            _ => return Ok(None),
        };
        Ok(self.check_not_paused(job).is_ok().then_some(chore))
    }

    fn is_unattended(&self, job: &JobRecord) -> bool {
        self.authority(job)
            .is_ok_and(|grant| grant.job.schedule.as_ref().is_some_and(|it| !it.steps.is_empty()))
    }

    /// Runs the next entry of `on_failure`. One that fails is reported, and the rest still run.
    async fn clean_up(&self, turn: &Turn, id: &str) -> Result<()> {
        let Some(entry) = self.journal.get::<Attempt>(id)?.cleanup.first().cloned() else { return Ok(()) };
        let strike = || {
            self.journal
                .update(id, |it: &mut Attempt| it.cleanup = it.cleanup.iter().skip(1).cloned().collect())
        };
        let done = if entry == UNDO {
            // An undo can be tried again after a crash. A step cannot, so that is struck off before it runs.
            let undone = self.undo(turn, id, None, None).await;
            if let Err(why @ Refusal { code: Code::StorageUnavailable, .. }) = undone {
                return Err(why);
            }
            strike()?;
            undone.and_then(|undo| undo.as_ref().map_or(Ok(()), Execution::check_succeeded))
        } else {
            self.clean_up_with(turn, &entry, strike).await?
        };
        let Err(why) = done else { return Ok(()) };
        self.journal.write(|| {
            let data = json!({ "attempt": id, "entry": entry, "cause": why.message });
            self.journal.event("on_failure_failed", Subject::job(&turn.key), data)?;
            let failed = format!("`on_failure` could not do `{entry}`: {}", why.message);
            self.journal.update(id, |it: &mut Attempt| {
                it.note = Some(it.note.take().map_or(failed.clone(), |note| format!("{note} {failed}")));
            })?;
            self.notify(
                "failed",
                &turn.key,
                &format!("`on_failure` could not do `{entry}`. See `writ status`."),
            )
        })
    }

    /// The outer error leaves the step on the list, to be tried again.
    async fn clean_up_with(
        &self,
        turn: &Turn,
        step: &str,
        strike: impl Fn() -> Result<Attempt>,
    ) -> Result<Result<()>> {
        let ready = async {
            let (job, grant, _) = self.footing(turn, &Cause::OnFailure)?;
            let target = Target::Step(step.to_owned());
            let values = params::check(&grant.job, grant.job.task(&target)?, &Values::new())?;
            let order = Order::new(target, values, Cause::OnFailure);
            for unknown in &job.unknown {
                if self.journal.get::<Execution>(unknown)?.call == order.call() {
                    crate::work::attempts::check_settled(&job)?;
                }
            }
            self.run_requirements(turn, &grant, step, &Cause::OnFailure).await?;
            self.journal.check_room()?;
            Ok(order)
        };
        let order: Result<Order> = ready.await;
        if let Err(why @ Refusal { code: Code::Paused | Code::StorageUnavailable, .. }) = order {
            return Err(why);
        }
        strike()?;
        Ok(async { self.execute(turn, &order?).await?.execution.check_succeeded() }.await)
    }
}
