//! Carrying out an operator's decision on an item.

use crate::Result;
use crate::authority::Registration;
use crate::decisions::attempts::check_outcomes_known;
use crate::decisions::explain::check_succeeded;
use crate::decisions::proof::Present;
use crate::inbox::Inbox;
use crate::inbox::contracts::Decision;
use crate::records::Attempt;
use crate::work::Turn;
use writ_ipc::clock;
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::Acceptance;
use writ_protocol::ids::{AttemptId, ContractId, ExecutionId, GrantId, JobKey, QuestionId};
use writ_protocol::operator::{Approval, Landing, Seen};
use writ_protocol::report::{ContractStatus, Decided, GrantReport, InboxItem, Waiting, name_of};
use writ_protocol::{Code, Refusal, text};

/// Bytes of an operator's note that are kept.
const MAX_NOTE: usize = 4000;

impl Inbox {
    /// Registers a signed grant. With `proposal`, that approves the proposal in the same write.
    pub async fn register(
        &'static self,
        grant: Envelope,
        completion: Option<Envelope>,
        proposal: Option<Approval>,
        operator: u32,
    ) -> Result<GrantReport> {
        let job = &self.authority.verify(&grant)?.job;
        if job.amends.is_none() {
            return self.register_now(grant, completion, proposal, operator);
        }
        // Any other new grant stops what runs. An amendment waits for it, so that nothing runs under two grants.
        let register = async move |turn: &Turn| {
            let attempt = self.journal.attempt_of(&self.journal.get(&turn.key)?)?;
            if attempt.is_some_and(|attempt| !attempt.cleanup.is_empty()) {
                let message = "The job has `on_failure` steps to run first.";
                return Err(Refusal::new(
                    Code::Busy,
                    message,
                    "Nothing was granted. Try again when they have run.",
                ));
            }
            self.register_now(grant, completion, proposal, operator)
        };
        self.work.in_operator_turn(&JobKey::of(&job.agent.name, &job.id), register).await
    }

    fn register_now(
        &self,
        grant: Envelope,
        completion: Option<Envelope>,
        proposal: Option<Approval>,
        operator: u32,
    ) -> Result<GrantReport> {
        let new = match self.authority.check_registration(grant, completion)? {
            Registration::New(new) => *new,
            Registration::Repeated(report) => return Ok(report),
        };
        self.journal.write(|| {
            if let Some(approval) = proposal {
                self.approve_proposal_with(approval, &new.grant, operator)?;
            }
            self.follow_amendment(&new.grant)?;
            self.work.register(new, operator)
        })
    }

    pub async fn approve(
        &'static self,
        seen: Seen,
        acceptance: Option<Envelope>,
        note: Option<String>,
        landing: Landing,
        operator: u32,
    ) -> Result<Decided> {
        let item = self.seen(&seen)?;
        if !landing.only.is_empty() && !matches!(item.waiting, Waiting::Review { draft: true, .. }) {
            let message = format!("{} is not a draft that waits for review.", item.id);
            return Err(Refusal::new(Code::InvalidParams, message, "Approve it without `--only`."));
        }
        let note = note.map(|note| text::clip(&note, MAX_NOTE));
        let needs = |what: &str, next: &str| {
            Refusal::new(Code::InvalidParams, format!("{} needs {what}.", item.id), next)
        };
        match item.waiting {
            Waiting::Proposal { .. } => {
                let contract =
                    self.approve_advisory(self.journal.get(&ContractId::new(&item.id))?, note, operator)?;
                if contract.status == ContractStatus::Approved {
                    Ok(decided(&item, "approved", "Approved. It is advisory: writ runs nothing for it."))
                } else {
                    Ok(decided(
                        &item,
                        "waiting",
                        "Your approval is counted. It needs another operator's too.",
                    ))
                }
            }
            Waiting::Request { .. } | Waiting::Unsigned { .. } => {
                Err(needs("a signed grant", "Use `writ approve`."))
            }
            Waiting::Review { .. } => {
                let signed = acceptance.ok_or_else(|| needs("a signed acceptance", "Use `writ approve`."))?;
                let accept =
                    async move |turn: &Turn| self.accept(turn, &seen, signed, &landing, operator).await;
                let attempt = self.work.in_operator_turn(&key_of(&item), accept).await?;
                let message = match attempt.draft.and_then(|draft| draft.proven) {
                    None => "Accepted. The job is completed.",
                    Some(true) => "Accepted. The draft has landed, and the job is completed.",
                    Some(false) => {
                        "Accepted, and landed. This tree was not proven: no check has passed on it."
                    }
                };
                Ok(decided(&item, &name_of(attempt.state), message))
            }
            Waiting::Blocked { .. } => {
                self.send_back(&item, note.as_deref().unwrap_or("The operator says to go on."), operator)
            }
            Waiting::Held { .. } => {
                let id = ExecutionId::new(&item.id);
                let approve = async move |turn: &Turn| self.work.approve_held(turn, &id, operator).await;
                let execution = self.work.in_operator_turn(&key_of(&item), approve).await?;
                let message = match check_succeeded(&execution) {
                    Ok(()) => format!("`{}` succeeded.", execution.name()),
                    Err(why) => why.message,
                };
                Ok(decided(&item, &name_of(execution.outcome()), &message))
            }
            Waiting::Question { .. } => {
                let answer = note.ok_or_else(|| needs("an answer", "Give one with `--note`."))?;
                self.answer(&QuestionId::new(&item.id), &answer, false, operator)?;
                Ok(decided(&item, "answered", "The agent gets your answer when it next asks."))
            }
            Waiting::Unknown { .. } => self.resolve(&item, true, operator).await,
            Waiting::SignIn { secret, .. } => {
                Err(needs("a sign-in", &format!("Run `writ secret login {secret}`.")))
            }
            Waiting::PinChanged { .. } => {
                let recheck = async move |turn: &Turn| self.work.recheck_pins(turn).await;
                self.work.in_operator_turn(&key_of(&item), recheck).await?;
                Ok(decided(&item, "restored", "The pins hold again, and the agent can go on."))
            }
        }
    }

    pub async fn reject(&'static self, id: &str, reason: &str, operator: u32) -> Result<Decided> {
        let (item, reason) = (self.item(id)?, text::clip(reason, MAX_NOTE));
        match item.waiting {
            Waiting::Proposal { .. } | Waiting::Request { .. } => {
                self.decide(
                    self.journal.get(&ContractId::new(id))?,
                    Decision::Reject,
                    Some(reason),
                    Some(operator),
                )?;
            }
            Waiting::Unsigned { .. } => {
                self.reject_submission(&key_of(&item), reason, operator)?;
                return Ok(decided(&item, "rejected", "Rejected. Nothing was granted."));
            }
            Waiting::Held { .. } => self.work.reject_held(&ExecutionId::new(id), &reason, operator)?,
            Waiting::Question { .. } => self.answer(&QuestionId::new(id), &reason, true, operator)?,
            Waiting::Review { .. } | Waiting::Blocked { .. } => {
                return self.send_back(&item, &reason, operator);
            }
            Waiting::Unknown { .. } => return self.resolve(&item, false, operator).await,
            Waiting::SignIn { .. } => {
                self.journal.write(|| self.journal.set_meta(&super::items::dismissed(id), ""))?;
                return Ok(decided(
                    &item,
                    "dismissed",
                    "Taken off the inbox. The secret is still not renewed.",
                ));
            }
            Waiting::PinChanged { .. } => {
                self.work.dismiss_pin_change(&GrantId::new(id))?;
                return Ok(decided(&item, "dismissed", "Taken off the inbox. The job still only reads."));
            }
        }
        Ok(decided(&item, "rejected", "Rejected. The agent sees your reason."))
    }

    /// Completes an attempt that waits for review. The grant may have expired; the proof must still hold.
    async fn accept(
        &self,
        turn: &Turn,
        item: &Seen,
        signed: Envelope,
        landing: &Landing,
        operator: u32,
    ) -> Result<Attempt> {
        let trust = self.authority.trust()?;
        let keys = trust.issuer_keys()?;
        let names_item = |acceptance: Acceptance| {
            acceptance.instance == trust.instance.id
                && acceptance.attempt == item.id
                && acceptance.digest == item.digest
        };
        if !signed.open::<Acceptance>([&keys.current]).is_ok_and(names_item) {
            let message = "The acceptance is not one that the issuer signed for this attempt as it is.";
            return Err(Refusal::new(
                Code::GrantInvalid,
                message,
                format!("Run `writ approve {}` again.", item.id),
            ));
        }
        let send_back = |why: Refusal| Refusal {
            next: format!("Send it back with `writ reject {}`, or end it with `writ release`.", item.id),
            ..why
        };
        let grant = self.authority.grant_even_if_expired(&self.journal.get(&turn.key)?).map_err(send_back)?;
        if grant.job.draft {
            // Nothing else can change the draft while this holds the turn.
            self.seen(item)?;
            return self.work.accept_draft(turn, operator, signed, landing).await;
        }
        let digests = self.work.all_digests(turn, &grant).await.map_err(send_back)?;
        // Anything may have changed during that wait, so it is all looked at again.
        turn.check_not_stopped()?;
        self.seen(item)?;
        let (job, attempt) = (self.journal.get(&turn.key)?, self.journal.get(&AttemptId::new(&item.id))?);
        self.authority.grant_even_if_expired(&job)?;
        check_outcomes_known(&job)?;
        let present = Present {
            job: &grant.job,
            record: &job,
            attempt: &attempt,
            now: clock::now(),
            digests: Some(&digests),
        };
        present.prove().map_err(send_back)?;
        self.work.record_acceptance(&attempt, signed, &digests, operator)
    }

    async fn resolve(&'static self, item: &InboxItem, applied: bool, operator: u32) -> Result<Decided> {
        let id = ExecutionId::new(&item.id);
        let resolve = async move |turn: &Turn| self.work.resolve(turn, &id, applied, operator).await;
        self.work.in_operator_turn(&key_of(item), resolve).await?;
        let state = if applied { "applied" } else { "not applied" };
        Ok(decided(item, state, "The agent can go on after work_reconcile."))
    }

    fn send_back(&self, item: &InboxItem, note: &str, operator: u32) -> Result<Decided> {
        let attempt = self.work.send_back(&self.journal.get(&AttemptId::new(&item.id))?, note, operator)?;
        Ok(decided(item, &name_of(attempt.state), "Sent back to the agent, with your note."))
    }
}

/// The key of the job that an item is about.
fn key_of(item: &InboxItem) -> JobKey {
    JobKey::of(&item.agent, item.job.as_deref().unwrap_or_default())
}

fn decided(item: &InboxItem, state: &str, message: &str) -> Decided {
    Decided { id: item.id.clone(), state: state.to_owned(), message: message.to_owned() }
}
