//! Pins that no longer hold. Only the operator can mend that, so it goes in their inbox.

use crate::Result;
use crate::journal::Subject;
use crate::notices::Topic;
use crate::records::{Execution, GrantRecord, JobRecord, PinChange};
use crate::work::{Turn, Work};
use writ_ipc::clock;
use writ_protocol::audit::Audit;
use writ_protocol::grant::Grant;
use writ_protocol::ids::GrantId;
use writ_protocol::receipt::End;
use writ_protocol::{Code, Refusal};

impl Work {
    /// Records what the supervisor has just said of the pins: `None` if they hold.
    pub fn note_pins(&self, grant: &GrantId, refusal: Option<&Refusal>) -> Result<()> {
        let mut record: GrantRecord = self.journal.get(grant)?;
        let subject = Subject::job(&record.key);
        match (refusal, &record.pin_change) {
            (Some(refusal), None) if refusal.code == Code::PinChanged => self.journal.write(|| {
                let message = refusal.message.clone();
                self.journal
                    .event(subject, Audit::PinsChanged { grant: grant.clone(), message: message.clone() })?;
                self.notices.notify_of_item(
                    Topic::Waiting,
                    &record.key,
                    "A pinned file has changed. See `writ inbox`.",
                    grant,
                )?;
                let pin_change = Some(PinChange { since: clock::now(), message, dismissed: false });
                self.journal.put(&GrantRecord { pin_change, ..record.clone() })
            }),
            (None, Some(_)) => {
                record.pin_change = None;
                self.journal.put(&record)
            }
            _ => Ok(()),
        }
    }

    /// Looks at the pins again if an execution found them otherwise than they are on record.
    pub async fn follow_pins(&self, turn: &Turn, grant: &Grant, execution: &Execution) {
        let ran = &execution.receipt.ran;
        let has_pins = grant.job.workspace.as_ref().is_some_and(|workspace| !workspace.pin.is_empty());
        let changed =
            ran.pins_changed || ran.problem.as_ref().is_some_and(|why| why.code == Code::PinChanged);
        if !has_pins || (!changed && ran.end == End::Refused) {
            return;
        }
        if self
            .journal
            .get::<GrantRecord>(&GrantId::new(&grant.id))
            .is_ok_and(|record| record.pin_change.is_some() != changed)
        {
            // The execution has its result. What this finds is only for the inbox.
            let _ = self.digests(turn, grant, &[]).await;
        }
    }

    /// The operator says that the pinned files are back as they were. Refuses if they are not.
    pub async fn recheck_pins(&self, turn: &Turn) -> Result<()> {
        let job: JobRecord = self.journal.get(&turn.key)?;
        let grant = self.authority.grant_for(&job)?;
        self.digests(turn, &grant, &[]).await.map(drop).map_err(|why| Refusal {
            next: format!("Put the files back, or accept them with `writ grants renew {}`.", job.id),
            ..why
        })
    }

    pub fn dismiss_pin_change(&self, grant: &GrantId) -> Result<()> {
        let dismiss = |record: &mut GrantRecord| {
            if let Some(change) = &mut record.pin_change {
                change.dismissed = true;
            }
        };
        self.journal.update(grant, dismiss).map(drop)
    }
}
