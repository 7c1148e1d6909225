//! Schedules: each occurrence allows one run, and one that is not used is reported.

use crate::Result;
use crate::decisions::admission::{Cause, Order};
use crate::decisions::explain::check_succeeded;
use crate::decisions::schedule::note_outcome;
use crate::decisions::transition::Trigger;
use crate::journal::Subject;
use crate::notices::Topic;
use crate::records::{Attempt, GrantRecord, JobRecord, push_recent};
use crate::work::{Turn, Work};
use writ_ipc::clock;
use writ_protocol::audit::Audit;
use writ_protocol::grant::Grant;
use writ_protocol::ids::JobKey;
use writ_protocol::job::{Job, Target};
use writ_protocol::params::Values;
use writ_protocol::receipt::Outcome;
use writ_protocol::report::{AttemptState, Occurrence};
use writ_protocol::{Code, Refusal, Timestamp, later, rules};

/// Seconds after its time in which the broker still starts an occurrence, as after a reboot.
const LATE_START: u64 = 3600;
/// Occurrences that a job's report lists.
const LISTED: usize = 40;
/// After a long outage, missed occurrences past this many are reported together.
const REPORTED_SINGLY: usize = 100;

impl Work {
    /// A new grant takes up the schedule after the last occurrence that any grant saw.
    pub fn start_schedule(&self, key: &JobKey, grant: &Grant) -> Result<()> {
        let Some(schedule) = &grant.job.schedule else {
            return self.end_schedule(key, "its new grant has no schedule");
        };
        let begin = |job: &mut JobRecord| {
            let from = job.occurrences.last().map_or(clock::now(), |last| last.due.max(clock::now()));
            job.next_due = rules::next_occurrence(schedule, from).filter(|&next| next < grant.expires_at);
        };
        self.journal.update(key, begin).map(drop)
    }

    /// Holds the stored times against their schedules, once at each start. Another version of writ may
    /// have stored a time that is no occurrence by this version's reading.
    pub fn recheck_schedules(&self) -> Result<()> {
        for grant in self.journal.open_ones::<GrantRecord>()? {
            let job: JobRecord = self.journal.get(&grant.key)?;
            if job.grant.as_ref() != Some(&grant.report.id) || (job.due.is_none() && job.next_due.is_none()) {
                continue;
            }
            // A grant that cannot be read is ended by the first tick, and must not stop the start.
            let Ok(Job { schedule: Some(schedule), .. }) = self.journal.granted_job(&grant.report.id) else {
                continue;
            };
            let at_or_after = |time: Timestamp| {
                rules::next_occurrence(&schedule, Timestamp::from_second(time.as_second() - 1).ok()?)
            };
            let next_due = job.next_due.and_then(at_or_after).filter(|&next| next < grant.report.expires_at);
            if next_due != job.next_due {
                self.journal.update(&job.key, |job: &mut JobRecord| job.next_due = next_due)?;
            }
            if job.due.and_then(at_or_after) != job.due {
                self.journal.write(|| self.miss_due(&job.key, "that time is not in its schedule"))?;
            }
        }
        Ok(())
    }

    pub fn end_schedule(&self, key: &JobKey, why: &str) -> Result<()> {
        self.miss_due(key, why)?;
        self.journal.update(key, |job: &mut JobRecord| job.next_due = None).map(drop)
    }

    /// Opens the occurrences whose time has come, and reports those whose time has gone.
    pub fn advance_schedule(&self, mut job: JobRecord, grant: &Grant, now: Timestamp) -> Result<()> {
        let Some(schedule) = &grant.job.schedule else { return Ok(()) };
        let window = if schedule.steps.is_empty() { grant.job.limits.duration } else { LATE_START };
        let is_gone = |due: Timestamp| now >= later(due, window);
        let has_come = |next: &Timestamp| *next <= now;
        if job.next_due.filter(has_come).is_none() && !job.due.is_some_and(is_gone) {
            return Ok(());
        }
        let following = |time| rules::next_occurrence(schedule, time).filter(|&next| next < grant.expires_at);
        let key = job.key.clone();
        self.journal.write(|| {
            self.miss_due(&key, &self.why_unused(&job, grant))?;
            for count in 1.. {
                job = self.journal.get(&key)?;
                let Some(due) = job.next_due.filter(has_come) else { break };
                let skips = count > REPORTED_SINGLY;
                (job.due, job.next_due) = (Some(due), following(if skips { now } else { due }));
                push_recent(&mut job.occurrences, Occurrence { due, outcome: "due".into() }, LISTED);
                self.journal.put(&job)?;
                if skips {
                    self.miss_due(&key, &format!("writ was not running, nor for any other until {now:.0}"))?;
                } else if is_gone(due) || job.next_due.filter(has_come).is_some() {
                    self.miss_due(&key, "writ was not running at that time")?;
                } else if self.slot(&key).activity().is_some() && job.running.is_some() {
                    self.miss_due(&key, "the run before it was still going")?;
                } else {
                    self.open_occurrence(&job, due, None)?;
                }
            }
            Ok(())
        })
    }

    /// Opens one more occurrence, now. Unlike one of the schedule's, it overtakes nothing.
    pub fn run_now(&self, mut job: JobRecord, operator: u32) -> Result<Occurrence> {
        let (grant, id) = (self.authority.grant_for(&job)?, &job.id);
        if grant.job.schedule.is_none() {
            let next = "Its agent starts it. To have writ run it, give it a `schedule` and `on_schedule`.";
            return Err(Refusal::new(Code::NotDue, format!("`{id}` has no schedule."), next));
        }
        let is_at_work = |attempt: Attempt| !attempt.state.is_final() || !attempt.cleanup.is_empty();
        if job.due.is_some() || self.journal.attempt_of(&job)?.is_some_and(is_at_work) {
            let next = format!("Wait for it, or end it with `writ release {id}`.");
            return Err(Refusal::new(Code::Busy, format!("A run of `{id}` is due, or has not ended."), next));
        }
        if let Some(unknown) = job.unknown.first() {
            let message = format!("It is unknown whether {unknown}, of the last run, took effect.");
            return Err(Refusal::new(
                Code::ReconciliationRequired,
                message,
                "Settle that first: `writ inbox`.",
            ));
        }
        self.check_order(&job, &grant)?;
        self.check_workspace_free(&job)?;
        let occurrence = Occurrence { due: clock::now(), outcome: "due".into() };
        job.due = Some(occurrence.due);
        push_recent(&mut job.occurrences, occurrence.clone(), LISTED);
        self.journal.write(|| {
            self.journal.put(&job)?;
            self.open_occurrence(&job, occurrence.due, Some(operator))
        })?;
        Ok(occurrence)
    }

    /// Opens an occurrence. Nothing that the last one left behind blocks it, but for a half-applied commit.
    fn open_occurrence(&self, job: &JobRecord, due: Timestamp, operator: Option<u32>) -> Result<()> {
        let why =
            Refusal::new(Code::NotRunning, "The next occurrence came before it ended.", "Call work_start.");
        self.end_attempt(job, Trigger::Overtake, &why)?;
        let half_applied = self.half_applied()?;
        self.journal.update(&job.key, |job: &mut JobRecord| {
            job.replay_window += 1;
            job.unknown.retain(|id| half_applied.iter().any(|execution| execution.receipt.execution == *id));
        })?;
        self.journal.event(Subject::job(&job.key).by(operator), Audit::OccurrenceDue { due })
    }

    fn why_unused(&self, job: &JobRecord, grant: &Grant) -> String {
        let obstacle = self.authority.check_not_paused(job).and_then(|()| self.check_order(job, grant));
        match obstacle.and_then(|()| self.check_workspace_free(job)) {
            Err(why) => why.message.trim_end_matches('.').to_owned(),
            Ok(()) => "it was not started in time".to_owned(),
        }
    }

    fn miss_due(&self, key: &JobKey, why: &str) -> Result<()> {
        let mut job: JobRecord = self.journal.get(key)?;
        let Some(due) = job.due.take() else { return Ok(()) };
        note_outcome(&mut job, Some(due), "missed");
        self.journal.put(&job)?;
        self.journal.event(Subject::job(key), Audit::OccurrenceMissed { due, cause: why.to_owned() })?;
        self.notices.notify(Topic::Missed, key, &format!("The run due at {due:.0} was missed: {why}."))
    }

    /// Runs an occurrence's `on_schedule` steps and then its checks, as an agent would. After a
    /// restart or an approval it is called again, and the keys keep a step from running twice.
    pub async fn run_unattended(&self, turn: &Turn) -> Result<()> {
        let mut attempt = self.start(&turn.key, true)?;
        if attempt.state == AttemptState::ReconciliationRequired {
            attempt = self.reconcile(turn).await?;
        }
        let why = match self.run_occurrence(turn, &attempt).await {
            // A pause, a new grant or a full disk is no failure of the job. It goes on afterwards.
            Err(why) if matches!(why.code, Code::Paused | Code::GrantRevoked | Code::StorageUnavailable) => {
                return Err(why);
            }
            Err(why) => why,
            Ok(()) => return Ok(()),
        };
        let job: JobRecord = self.journal.get(&turn.key)?;
        if job.attempt == Some(attempt.id) { self.end_attempt(&job, Trigger::Fail, &why) } else { Ok(()) }
    }

    async fn run_occurrence(&self, turn: &Turn, attempt: &Attempt) -> Result<()> {
        let grant = self.authorize(turn, &Cause::Call)?.grant;
        let steps = grant.job.schedule.iter().flat_map(|schedule| schedule.steps.iter().enumerate());
        for (index, name) in steps {
            let mut order = Order::new(Target::Step(name.clone()), Values::new(), Cause::Call);
            order.key = Some(format!("{}/{index}/{name}", attempt.id));
            self.run_requirements(turn, &grant, name, &Cause::Call).await?;
            let execution = self.execute(turn, &order).await?.execution;
            match execution.outcome() {
                Outcome::Succeeded => {}
                Outcome::Held => return Ok(()),
                Outcome::Unknown => {
                    self.reconcile(turn).await?;
                    check_succeeded(&self.journal.get(&execution.receipt.execution)?)?;
                }
                Outcome::Failed | Outcome::Running => {
                    turn.check_not_stopped()?;
                    check_succeeded(&execution)?;
                }
            }
        }
        for name in grant.job.checks.keys() {
            self.execute(turn, &Order::new(Target::Check(name.clone()), Values::new(), Cause::Call)).await?;
        }
        self.finish(turn, false, None).await.map(drop)
    }

    /// With no agent to do it, the broker runs the checks that a step `requires`.
    pub async fn run_requirements(
        &self,
        turn: &Turn,
        grant: &Grant,
        step: &str,
        cause: &Cause,
    ) -> Result<()> {
        let requires = grant.job.steps.get(step).into_iter().flat_map(|step| &step.requires);
        for name in requires.filter(|name| grant.job.checks.contains_key(*name)) {
            self.execute(turn, &Order::new(Target::Check(name.clone()), Values::new(), cause.clone()))
                .await?;
        }
        Ok(())
    }
}
