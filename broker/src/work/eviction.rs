//! Undo data that no attempt still needs gives way to new work, oldest first.

use crate::Result;
use crate::journal::Subject;
use crate::records::{Attempt, Execution, JobRecord, Retained};
use crate::work::Work;
use crate::work::drafts::draft_as_plan;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};
use writ_ipc::clock;
use writ_protocol::audit::Audit;
use writ_protocol::ids::{AttemptId, ExecutionId, JobKey};
use writ_protocol::report::{DropCause, DroppedUndoData};

/// While something runs, a quarter of the disk is kept free, up to this much.
const ROOM_FOR_WORK: u64 = 1 << 30;
/// Only an attempt with this much undo data is dropped for that room. A smaller one would gain nothing.
const WORTH_DROPPING: u64 = 1 << 20;
/// At all times a twentieth of the disk is kept free, up to this much.
const LEAST_ROOM: u64 = 256 << 20;
/// With more than this free, no step can fill the disk during the long pause.
const PLENTY: u64 = 4 << 30;
const SHORT_PAUSE: Duration = Duration::from_millis(20);
const LONG_PAUSE: Duration = Duration::from_millis(500);

struct Disk {
    size: u64,
    free: u64,
}

impl Disk {
    /// How much undo data an attempt must have to be dropped. `None` if there is room enough.
    fn smallest_to_drop(&self, is_working: bool) -> Option<u64> {
        if self.free < LEAST_ROOM.min(self.size / 20) {
            Some(0)
        } else if is_working && self.free < ROOM_FOR_WORK.min(self.size / 4) {
            Some(WORTH_DROPPING)
        } else {
            None
        }
    }
}

impl Work {
    /// Looks at the free space once, makes room, and waits until the next look is due.
    pub async fn watch_disk(&self) -> Result<()> {
        if self.disk().is_none_or(|disk| disk.free > PLENTY) {
            sleep(LONG_PAUSE).await;
            return Ok(());
        }
        let (started, is_working) = (Instant::now(), self.journal.oldest_open::<JobRecord>()?.is_some());
        let made = self.make_room(is_working).await;
        if made.is_err() {
            sleep(LONG_PAUSE).await;
        } else if is_working {
            // With a long history and nothing left to drop, the search itself takes time.
            sleep((started.elapsed() * 4).clamp(SHORT_PAUSE, LONG_PAUSE)).await;
        } else {
            let _ = timeout(LONG_PAUSE, self.journal.written.notified()).await;
        }
        made
    }

    /// Drops undo data until the disk has room, or until none is left that may go.
    pub(super) async fn make_room(&self, is_working: bool) -> Result<()> {
        let smallest_to_drop = || self.disk()?.smallest_to_drop(is_working);
        if smallest_to_drop().is_none() {
            return Ok(());
        }
        for retained in self.oldest_first()? {
            let Some(smallest) = smallest_to_drop() else { break };
            if retained.undo_bytes >= smallest || retained.has_draft {
                self.drop_undo_data(&retained.attempt, DropCause::Space).await?;
            }
        }
        Ok(())
    }

    /// Drops the oldest undo data of one job that may go, and says whether there was any.
    pub(super) async fn drop_oldest_undo_data(&self, job: &JobKey) -> Result<bool> {
        for retained in self.oldest_first()? {
            if self.journal.get::<Attempt>(&retained.attempt)?.key == *job
                && self.drop_undo_data(&retained.attempt, DropCause::Limit).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Attempts that have not ended come first, since they lose only plans that nothing can undo.
    fn oldest_first(&self) -> Result<Vec<Retained>> {
        let mut all = self.journal.all::<Retained>()?;
        all.retain(|retained| retained.dropped.is_none());
        all.sort_by_key(|retained| retained.ended_at);
        Ok(all)
    }

    /// Deletes those plans of an attempt that it no longer needs, and says whether there were any.
    ///
    /// This needs no turn: an undo that begins meanwhile either copies all that it needs or is refused.
    async fn drop_undo_data(&self, attempt: &AttemptId, cause: DropCause) -> Result<bool> {
        let Some(retained) = self.journal.find::<Retained>(attempt)? else { return Ok(false) };
        let has_ended = retained.ended_at.is_some();
        let mut plans: Vec<ExecutionId> =
            retained.plans.iter().skip(retained.plans_deleted).cloned().collect();
        if has_ended {
            plans.extend(self.journal.commit_ids(attempt)?);
            plans.extend(retained.has_draft.then(|| draft_as_plan(attempt)));
        }
        if plans.is_empty() || retained.dropped.is_some() {
            return Ok(false);
        }
        let attempt: Attempt = self.journal.get(attempt)?;
        if has_ended && attempt.needs_its_plans(&self.journal.open_ones::<Execution>()?) {
            return Ok(false);
        }
        // The record comes second, as the journal may have no room for it until the plans are gone.
        self.forget_plans(&plans).await?;
        self.journal.write(|| {
            let mut record: Retained = self.journal.get(&attempt.id)?;
            record.plans_deleted = retained.plans.len();
            if has_ended && record.dropped.is_none() {
                record.dropped = Some(cause);
                self.note_dropped(&attempt, cause)?;
            }
            self.journal.put(&record)
        })?;
        Ok(true)
    }

    fn note_dropped(&self, attempt: &Attempt, cause: DropCause) -> Result<()> {
        self.journal.update(&attempt.key, |job: &mut JobRecord| {
            let attempts = job.undo_dropped.as_ref().map_or(0, |earlier| earlier.attempts) + 1;
            job.undo_dropped =
                Some(DroppedUndoData { attempts, latest: attempt.id.clone(), at: clock::now(), cause });
        })?;
        let audit = Audit::UndoDataDropped { attempt: attempt.id.clone(), cause };
        self.journal.event(Subject::job(&attempt.key), audit)
    }

    /// The filesystem that holds the plans. Some filesystems give no sizes at all.
    fn disk(&self) -> Option<Disk> {
        let disk =
            rustix::fs::statvfs(self.layout.launcher_private()).ok().filter(|disk| disk.f_blocks > 0)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        Some(Disk { size: bytes(disk.f_blocks), free: bytes(disk.f_bavail) })
    }
}
