//! All that waits for a person, and their decisions on it.

use super::Desk;
use crate::Result;
use crate::broker::Broker;
use crate::inbox::contracts::{Contract, Status};
use crate::inbox::questions::Question;
use crate::journal::records::{Attempt, Execution, GrantRecord, JobRecord, PinChange};
use writ_protocol::envelope::Envelope;
use writ_protocol::operator::Seen;
use writ_protocol::receipt::Outcome;
use writ_protocol::report::{AttemptState, Decided, InboxItem, Waiting, name_of};
use writ_protocol::{Code, Digest, Refusal, text};

/// Bytes of an operator's note that are kept.
const MAX_NOTE: usize = 4000;

pub fn not_waiting(id: &str) -> Refusal {
    Refusal::new(
        Code::NotFound,
        format!("{} does not wait for a decision.", text::quote(id)),
        "See `writ inbox`.",
    )
}

impl Broker {
    pub fn inbox(&self) -> Result<Vec<InboxItem>> {
        let mut items = Vec::new();
        for contract in self.journal.open_ones::<Contract>()? {
            items.extend(self.proposal_item(contract)?);
        }
        for attempt in self.journal.open_ones::<Attempt>()? {
            items.extend(self.attempt_item(attempt)?);
        }
        for execution in self.journal.open_ones::<Execution>()? {
            items.extend(self.execution_item(execution)?);
        }
        for GrantRecord { report, pin_change, .. } in self.journal.open_ones()? {
            if let Some(PinChange { since, message, dismissed: false }) = pin_change {
                items.push(InboxItem {
                    digest: Digest::of_json(&(&report.id, since)),
                    id: report.id,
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
                id,
                digest,
                agent,
                job,
                since: asked_at,
                waiting: Waiting::Question { question: text },
            });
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

    fn item(&self, id: &str) -> Result<InboxItem> {
        self.inbox()?.into_iter().find(|item| item.id == id).ok_or_else(|| not_waiting(id))
    }

    fn proposal_item(&self, contract: Contract) -> Result<Option<InboxItem>> {
        if contract.status != Status::Proposed || writ_ipc::clock::now() >= contract.expires_at {
            return Ok(None);
        }
        let revises = contract.revises.as_ref().map(|id| self.journal.get::<Contract>(id)).transpose()?;
        let digest = contract.digest();
        let Contract { id, agent, job, proposal, proposed_at, .. } = contract;
        let waiting =
            Waiting::Proposal { proposal: proposal.into(), revises: revises.map(|it| it.proposal.into()) };
        Ok(Some(InboxItem { id, digest, agent, job, since: proposed_at, waiting }))
    }

    fn attempt_item(&self, attempt: Attempt) -> Result<Option<InboxItem>> {
        let (job, note) = (self.journal.get::<JobRecord>(&attempt.key)?, attempt.note.clone());
        let waiting = match attempt.state {
            AttemptState::NeedsReview => Waiting::Review { note, proof: self.proof_words(&job, &attempt)? },
            AttemptState::Blocked => Waiting::Blocked { note },
            _ => return Ok(None),
        };
        let digest =
            Digest::of_json(&(&attempt.id, &attempt.grant, attempt.since, job.era, &attempt.evidence));
        Ok(Some(InboxItem {
            id: attempt.id,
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
            Outcome::Unknown => Waiting::Unknown {
                step,
                params: receipt.params.clone(),
                cause: crate::sockets::agent::explain(&execution).0,
            },
            _ => return Ok(None),
        };
        let (id, since, digest) =
            (receipt.execution.clone(), receipt.started_at, Digest::of_json(&(receipt, execution.call)));
        Ok(Some(InboxItem { id, digest, agent: job.agent, job: Some(job.id), since, waiting }))
    }
}

impl Desk {
    pub(super) async fn approve(
        &self,
        seen: Seen,
        acceptance: Option<Envelope>,
        note: Option<String>,
    ) -> Result<Decided> {
        let (broker, uid) = (self.broker, self.uid);
        let item = broker.seen(&seen)?;
        let (id, key) = (
            item.id.clone(),
            crate::journal::records::job_key(&item.agent, item.job.as_deref().unwrap_or_default()),
        );
        let note = note.map(|note| text::clip(&note, MAX_NOTE));
        let needs = |what: &str, next: &str| {
            Refusal::new(Code::InvalidParams, format!("{} needs {what}.", item.id), next)
        };
        let (state, message) = match item.waiting {
            Waiting::Proposal { .. } => match broker
                .approve_advisory(broker.journal.get(&id)?, note, uid)?
                .status
            {
                Status::Approved => {
                    ("approved".into(), "Approved. It is advisory: writ runs nothing for it.".into())
                }
                _ => ("waiting".into(), "Your approval is counted. It needs another operator's too.".into()),
            },
            Waiting::Review { .. } => {
                let signed = acceptance.ok_or_else(|| needs("a signed acceptance", "Use `writ approve`."))?;
                let attempt = self
                    .in_turn(&key, async move |turn| broker.accept(turn, &seen, &signed, uid).await)
                    .await?;
                (name_of(attempt.state), "Accepted. The job is completed.".into())
            }
            Waiting::Blocked { .. } => {
                self.send_back(&id, note.as_deref().unwrap_or("The operator says to go on."))?
            }
            Waiting::Held { .. } => {
                let done =
                    self.in_turn(&key, async move |turn| broker.let_through(turn, &id, uid).await).await?;
                let message = done
                    .check_succeeded()
                    .map_or_else(|why| why.message, |()| format!("`{}` succeeded.", done.name()));
                (name_of(done.outcome()), message)
            }
            Waiting::Question { .. } => {
                broker.answer(
                    &id,
                    &note.ok_or_else(|| needs("an answer", "Give one with `--note`."))?,
                    false,
                    uid,
                )?;
                ("answered".into(), "The agent gets your answer when it next asks.".into())
            }
            Waiting::Unknown { .. } => self.settle(&id, true).await?,
            Waiting::PinChanged { .. } => {
                self.in_turn(&key, async move |turn| broker.recheck_pins(turn).await).await?;
                ("restored".into(), "The pins hold again, and the agent can go on.".into())
            }
        };
        Ok(Decided { id: item.id, state, message })
    }

    pub(super) async fn reject(&self, id: &str, reason: String) -> Result<Decided> {
        let (broker, reason) = (self.broker, text::clip(&reason, MAX_NOTE));
        let rejected = ("rejected".to_owned(), "Rejected. The agent sees your reason.".to_owned());
        let (state, message) = match broker.item(id)?.waiting {
            Waiting::Proposal { .. } => broker
                .decide(broker.journal.get(id)?, Status::Rejected, Some(reason), Some(self.uid))
                .map(|_| rejected)?,
            Waiting::Review { .. } | Waiting::Blocked { .. } => self.send_back(id, &reason)?,
            Waiting::Held { .. } => broker.reject_held(id, &reason, self.uid).map(|()| rejected)?,
            Waiting::Question { .. } => broker.answer(id, &reason, true, self.uid).map(|()| rejected)?,
            Waiting::Unknown { .. } => self.settle(id, false).await?,
            Waiting::PinChanged { .. } => {
                broker.dismiss_pin_change(id)?;
                ("dismissed".into(), "Taken off the inbox. The job still only reads.".into())
            }
        };
        Ok(Decided { id: id.to_owned(), state, message })
    }

    async fn settle(&self, id: &str, applied: bool) -> Result<(String, String)> {
        self.resolve(id.to_owned(), applied).await?;
        let state = if applied { "applied" } else { "not applied" };
        Ok((state.to_owned(), "The agent can go on after work_reconcile.".to_owned()))
    }

    fn send_back(&self, id: &str, note: &str) -> Result<(String, String)> {
        let attempt = self.broker.send_back(&self.broker.journal.get(id)?, note, self.uid)?;
        Ok((name_of(attempt.state), "Sent back to the agent, with your note.".to_owned()))
    }
}
