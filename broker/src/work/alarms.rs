//! The tick, which looks only at the jobs that may need it, so that idle jobs cost next to nothing.

use crate::Result;
use crate::authority::{LoadedGrant, Trust};
use crate::decisions::chores::next_alarm;
use crate::journal::Record;
use crate::records::{Attempt, GrantRecord, JobRecord};
use crate::work::Work;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;
use tokio::time::Instant;
use writ_ipc::clock;
use writ_protocol::Timestamp;
use writ_protocol::ids::JobKey;

pub const TICK: Duration = Duration::from_millis(200);
/// How long a job keeps its supervisor, with its watches and its next sandbox, after its last call.
const IDLE_SESSION: Duration = Duration::from_secs(120);

/// When each job must next be looked at. This is all derived from the journal, and lost at no cost.
#[derive(Default)]
pub struct Alarms {
    by_job: HashMap<JobKey, Alarm>,
    /// The keys and the configuration under which they were set. With others, any grant may no longer verify.
    set_under: Option<Rc<Trust>>,
}

struct Alarm {
    at: Timestamp,
    /// When the job's live grant ends, on a clock that nobody can set back.
    grant_ends: Option<Instant>,
}

impl Alarm {
    const AT_ONCE: Self = Self { at: Timestamp::MIN, grant_ends: None };
}

impl Work {
    /// One job's trouble does not keep the others waiting; the first error is returned at the end.
    pub fn tick(&'static self) -> Result<()> {
        self.record_stops()?;
        let mut result = Ok(());
        for key in self.jobs_to_look_at()? {
            let alarm = match self.look_at(&key) {
                Ok(alarm) => alarm,
                Err(why) => {
                    result = result.and(Err(why));
                    Some(Alarm::AT_ONCE)
                }
            };
            let by_job = &mut self.alarms.borrow_mut().by_job;
            match alarm {
                Some(alarm) => by_job.insert(key, alarm),
                None => by_job.remove(&key),
            };
        }
        self.free_idle_slots();
        result
    }

    fn jobs_to_look_at(&self) -> Result<BTreeSet<JobKey>> {
        let mut alarms = self.alarms.borrow_mut();
        let mut keys = BTreeSet::new();
        let trust = self.authority.trust().ok();
        let is_same = matches!((&trust, &alarms.set_under), (Some(now), Some(then)) if Rc::ptr_eq(now, then));
        if !is_same {
            keys.extend(self.journal.open_ones::<GrantRecord>()?.into_iter().map(|grant| grant.key));
            keys.extend(self.journal.open_ones::<Attempt>()?.into_iter().map(|attempt| attempt.key));
            keys.extend(self.journal.open_ones::<JobRecord>()?.into_iter().map(|job| job.key));
            alarms.set_under = trust;
        }
        keys.extend(self.journal.take_changed_jobs());
        let (now, instant) = (clock::now(), Instant::now());
        for (key, alarm) in &alarms.by_job {
            if alarm.at <= now || alarm.grant_ends.is_some_and(|ends| ends <= instant) {
                keys.insert(key.clone());
            }
        }
        Ok(keys)
    }

    /// Brings a job up to the present and starts its chores. Returns when to look at it again.
    fn look_at(&'static self, key: &JobKey) -> Result<Option<Alarm>> {
        // The write that made the job may have been rolled back.
        if self.journal.find::<JobRecord>(key)?.is_none() {
            return Ok(None);
        }
        self.start_chores(key)?;
        let job: JobRecord = self.journal.get(key)?;
        let attempt = self.journal.attempt_of(&job)?;
        let Some(record) = self.journal.grant_of(&job)?.filter(GrantRecord::is_open) else {
            return Ok(next_alarm(&job, None, attempt.as_ref()).map(|at| Alarm { at, grant_ends: None }));
        };
        let Ok(LoadedGrant { grant, ends, .. }) = self.authority.load(&record)? else {
            return Ok(Some(Alarm::AT_ONCE));
        };
        let at = next_alarm(&job, Some((&record, &grant)), attempt.as_ref());
        Ok(at.map(|at| Alarm { at, grant_ends: Some(ends) }))
    }

    /// Closes sessions that have long been idle, and forgets jobs for which nothing lies ahead.
    fn free_idle_slots(&self) {
        let alarms = self.alarms.borrow();
        self.slots.borrow_mut().retain(|key, slot| {
            slot.session.borrow_mut().take_if(|idle| idle.since.elapsed() > IDLE_SESSION);
            let is_in_use =
                Rc::strong_count(slot) > 1 || !slot.commands().is_empty() || alarms.by_job.contains_key(key);
            if !is_in_use {
                self.authority.unload(key);
            }
            is_in_use
        });
    }
}
