//! Listing all that waits for a person.

use crate::Result;
use crate::decisions::explain::explain;
use crate::inbox::Inbox;
use crate::inbox::contracts::Contract;
use crate::inbox::questions::Question;
use crate::records::{Attempt, Execution, GrantRecord, JobRecord, PinChange};
use writ_ipc::clock;
use writ_protocol::operator::Seen;
use writ_protocol::receipt::Outcome;
use writ_protocol::report::{AttemptState, ContractStatus, InboxItem, Waiting};
use writ_protocol::secret::{Lapse, SecretInfo};
use writ_protocol::{Code, Digest, Refusal, text};

pub fn not_waiting(id: &str) -> Refusal {
    Refusal::new(
        Code::NotFound,
        format!("{} does not wait for a decision.", text::quote(id)),
        "See `writ inbox`.",
    )
}

/// The name under which the journal notes that the operator has taken an item off the inbox.
pub(super) fn dismissed(id: &str) -> String {
    format!("dismissed {id}")
}

impl Inbox {
    /// Oldest first.
    pub fn items(&self) -> Result<Vec<InboxItem>> {
        let mut items = self.submitted_items()?;
        for contract in self.journal.open_ones::<Contract>()? {
            items.extend(self.proposal_item(contract)?);
        }
        for attempt in self.journal.waiting_attempts()? {
            items.extend(self.attempt_item(attempt)?);
        }
        for execution in self.journal.open_ones::<Execution>()? {
            items.extend(self.execution_item(execution)?);
        }
        for GrantRecord { report, pin_change, .. } in self.journal.flagged_grants()? {
            if let Some(PinChange { since, message, dismissed: false }) = pin_change {
                items.push(InboxItem {
                    digest: Digest::of_json(&(&report.id, since)),
                    id: report.id.to_string(),
                    agent: report.agent,
                    job: Some(report.job),
                    since,
                    waiting: Waiting::PinChanged { cause: message },
                });
            }
        }
        for Question { id, agent, job, text, asked_at, .. } in self.journal.open_ones()? {
            let digest = Digest::of_json(&(&id, &text));
            items.push(InboxItem {
                id: id.to_string(),
                digest,
                agent,
                job,
                since: asked_at,
                waiting: Waiting::Question { question: text },
            });
        }
        for SecretInfo { name, login, .. } in
            self.authority.secrets.list()?.into_iter().filter(|secret| !secret.disabled)
        {
            let Some(Lapse { since, cause }) = login.and_then(|login| login.lapse) else { continue };
            let digest = Digest::of_json(&(&name, since));
            let id = format!("s-{}", &digest.hex()[..16]);
            if self.journal.meta(&dismissed(&id))?.is_none() {
                let waiting = Waiting::SignIn { secret: name, cause };
                items.push(InboxItem { id, digest, agent: String::new(), job: None, since, waiting });
            }
        }
        items.sort_by_key(|item| item.since);
        Ok(items)
    }

    /// The item, if it still is what the operator saw.
    pub fn seen(&self, seen: &Seen) -> Result<InboxItem> {
        let item = self.item(&seen.id)?;
        if item.digest != seen.digest {
            let message = format!("{} is no longer what was reviewed.", item.id);
            return Err(Refusal::new(Code::Conflict, message, "Review it again in `writ inbox`."));
        }
        Ok(item)
    }

    pub(super) fn item(&self, id: &str) -> Result<InboxItem> {
        self.items()?.into_iter().find(|item| item.id == id).ok_or_else(|| not_waiting(id))
    }

    fn proposal_item(&self, contract: Contract) -> Result<Option<InboxItem>> {
        if contract.status != ContractStatus::Proposed || clock::now() >= contract.expires_at {
            return Ok(None);
        }
        if contract.is_request() && self.lapse_of_request(&contract)?.is_some() {
            return Ok(None);
        }
        let revises = contract.revises.as_ref().map(|id| self.journal.get::<Contract>(id)).transpose()?;
        let digest = contract.digest();
        let Contract { id, agent, job, proposal, proposed_at, .. } = contract;
        let waiting = match (&proposal.amendment, &job) {
            (Some(amendment), Some(job)) => {
                let Some(grant) = self.journal.job_of(&agent, job)?.grant else { return Ok(None) };
                Waiting::Request { amendment: amendment.clone(), reason: proposal.reason, grant }
            }
            _ => Waiting::Proposal {
                proposal: proposal.into(),
                revises: revises.map(|revised| revised.proposal.into()),
            },
        };
        Ok(Some(InboxItem { id: id.to_string(), digest, agent, job, since: proposed_at, waiting }))
    }

    fn attempt_item(&self, attempt: Attempt) -> Result<Option<InboxItem>> {
        let (job, note) = (self.journal.get::<JobRecord>(&attempt.key)?, attempt.note.clone());
        let waiting = match attempt.state {
            AttemptState::NeedsReview => Waiting::Review {
                note,
                proof: self.work.proof_words(&job, &attempt)?,
                draft: attempt.draft.is_some(),
            },
            AttemptState::Blocked => Waiting::Blocked { note },
            _ => return Ok(None),
        };
        let digest = Digest::of_json(&(
            &attempt.id,
            &attempt.grant,
            attempt.since,
            job.replay_window,
            &attempt.evidence,
        ));
        Ok(Some(InboxItem {
            id: attempt.id.to_string(),
            digest,
            agent: job.agent,
            job: Some(job.id),
            since: attempt.since,
            waiting,
        }))
    }

    fn execution_item(&self, execution: Execution) -> Result<Option<InboxItem>> {
        let (job, receipt) = (self.journal.get::<JobRecord>(&execution.key)?, &execution.receipt);
        let step = execution.name().to_owned();
        let waiting = match execution.outcome() {
            Outcome::Held if job.held.contains(&receipt.execution) => {
                let (params, grant) = (execution.values.clone(), receipt.grant.clone());
                Waiting::Held { step, params, grant, staged: execution.is_staged() }
            }
            Outcome::Unknown => {
                let cause = self.work.with_read_only_hint(explain(&execution).message, &execution);
                Waiting::Unknown { step, params: receipt.params.clone(), cause }
            }
            _ => return Ok(None),
        };
        let (id, since, digest) =
            (receipt.execution.clone(), receipt.started_at, Digest::of_json(&(receipt, execution.call)));
        Ok(Some(InboxItem {
            id: id.to_string(),
            digest,
            agent: job.agent,
            job: Some(job.id),
            since,
            waiting,
        }))
    }
}
