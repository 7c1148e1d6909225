//! Jobs that a command has resolved, and that wait because only a passkey can approve them.

use crate::Result;
use crate::inbox::flood::{MAX_HOURLY, check_flood};
use crate::inbox::{Inbox, not_waiting};
use crate::journal::Subject;
use crate::notices::Topic;
use crate::records::{Prepared, Submission};
use writ_ipc::{clock, random};
use writ_protocol::Digest;
use writ_protocol::audit::Audit;
use writ_protocol::ids::JobKey;
use writ_protocol::job::Job;
use writ_protocol::report::{InboxItem, Waiting};

impl Inbox {
    /// Gives the item's id. It takes the place of any other for the same job.
    pub fn submit(&self, job: Job, by: u32) -> Result<String> {
        let (key, now) = (JobKey::of(&job.agent.name, &job.id), clock::now());
        let mut others = 0;
        for waiting in self.journal.open_ones::<Prepared>()? {
            match waiting.submission {
                Some(same) if waiting.job == job => return Ok(same.id),
                Some(other) if other.by == by && waiting.key != key => others += 1,
                _ => {}
            }
        }
        // The uid may be an agent's too.
        let mut submitted = self.submitted.borrow_mut();
        let times = submitted.entry(by).or_default();
        check_flood("jobs", others, times.iter().copied(), now)?;
        times.push_front(now);
        times.truncate(MAX_HOURLY as usize);

        let id = random::id('j');
        self.journal.write(|| {
            self.authority.prepare(job, Some(Submission { id: id.clone(), by, at: now }), by)?;
            self.notices.notify_of_item(Topic::Waiting, &key, "A job waits for a passkey.", &id)
        })?;
        Ok(id)
    }

    pub(super) fn submitted_items(&self) -> Result<Vec<InboxItem>> {
        let item = |Prepared { job, submission, .. }| {
            let Submission { id, by, at } = submission?;
            Some(InboxItem {
                digest: Digest::of_json(&(&id, job.digest())),
                id,
                agent: job.agent.name.clone(),
                job: Some(job.id.clone()),
                since: at,
                waiting: Waiting::Unsigned { job: job.into(), by },
            })
        };
        Ok(self.journal.open_ones()?.into_iter().filter_map(item).collect())
    }

    /// The job stays listed as not granted.
    pub(super) fn reject_submission(&self, key: &JobKey, reason: String, operator: u32) -> Result<()> {
        let prepared = self.journal.find::<Prepared>(key)?.ok_or_else(|| not_waiting(key))?;
        self.journal.write(|| {
            let audit = Audit::JobRejected { digest: prepared.job.digest(), reason };
            self.journal.event(Subject::job(key).by(operator), audit)?;
            self.journal.put(&Prepared { submission: None, ..prepared })
        })
    }
}
