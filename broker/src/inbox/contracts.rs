//! Contracts: what an agent proposes, and what the operator makes of it. Approval binds content, never a name.

use crate::Result;
use crate::inbox::Inbox;
use crate::inbox::flood::{MAX_WAITING, check_flood};
use crate::journal::{Record, Subject, record};
use crate::notices::Topic;
use crate::records::{GrantRecord, JobRecord, check_data};
use crate::work::GrantEnd;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::sync::Mutex;
use tokio::time::Instant;
use writ_ipc::{clock, fault, random};
use writ_protocol::audit::{Audit, ContractDecision};
use writ_protocol::grant::Grant;
use writ_protocol::ids::{ContractId, GrantId};
use writ_protocol::job::{Rate, Step};
use writ_protocol::operator::Approval;
use writ_protocol::report::{ContractStatus, GrantState, Proposal, Waiting};
use writ_protocol::tools::arguments::{ContractGet, ContractPropose};
use writ_protocol::tools::results::{ContractDescription, ContractList, ContractSummary};
use writ_protocol::{Code, Digest, Refusal, Timestamp, jobfile, later, rules, text, tools};

/// Seconds that a proposal waits for a decision, and that an advisory approval lasts unless it says otherwise.
const WEEK: u64 = 7 * 86_400;
/// How far back an agent's contracts are listed and searched.
pub(super) const RECENT: u32 = 200;

/// The ways in which a contract leaves its present status.
#[derive(Clone, Copy)]
pub enum Decision {
    Approve,
    Reject,
    Expire,
    Archive,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contract {
    pub id: ContractId,
    pub agent: String,
    pub proposal: Proposal,
    /// The id in its job file.
    pub job: Option<String>,
    pub revises: Option<ContractId>,
    pub status: ContractStatus,
    pub proposed_at: Timestamp,
    pub decided_at: Option<Timestamp>,
    /// When the waiting, or the approval, ends.
    pub expires_at: Timestamp,
    pub approvers: Vec<u32>,
    pub note: Option<String>,
    pub grant: Option<GrantId>,
}

record!(Contract,
    "contracts",
    |record| id: ContractId = record.id,
    parent = record.agent,
    open = matches!(record.status, ContractStatus::Proposed | ContractStatus::Approved)
);

impl Contract {
    pub(super) fn new(
        agent: &str,
        proposal: Proposal,
        job: Option<String>,
        revises: Option<ContractId>,
    ) -> Self {
        Self {
            id: ContractId::new(random::id(if proposal.amendment.is_some() { 'r' } else { 'p' })),
            agent: agent.to_owned(),
            proposal,
            job,
            revises,
            status: ContractStatus::Proposed,
            proposed_at: clock::now(),
            decided_at: None,
            expires_at: later(clock::now(), WEEK),
            approvers: Vec::new(),
            note: None,
            grant: None,
        }
    }

    pub(super) fn is_request(&self) -> bool {
        self.proposal.amendment.is_some()
    }

    pub fn digest(&self) -> Digest {
        Digest::of_json(&(&self.id, &self.agent, &self.proposal))
    }

    fn payload(&self, pointer: &str) -> Option<&Value> {
        self.proposal.payload.as_ref()?.pointer(pointer)
    }

    fn approvers_asked(&self) -> u64 {
        self.payload("/approval/minimum_approvers").and_then(Value::as_u64).unwrap_or(1)
    }

    fn summary(&self) -> ContractSummary {
        ContractSummary {
            contract: self.id.clone(),
            kind: self.proposal.kind,
            title: self.proposal.title.clone(),
            status: self.status,
            advisory: self.job.is_none(),
            job: self.job.clone(),
            proposed_at: self.proposed_at,
        }
    }
}

impl Inbox {
    pub async fn propose(
        &self,
        agent: &str,
        arguments: ContractPropose,
        reader: &Arc<Mutex<()>>,
    ) -> Result<ContractDescription> {
        let proposal = proposal_in(arguments)?;
        let (proposal, job) = read_aside(reader, move || read_proposal(proposal)).await?;
        self.expire_contracts()?;
        let mut open = self.journal.open_ones::<Contract>()?;
        open.retain(|contract| contract.agent == agent);
        if let Some(same) = open.iter().find(|contract| contract.proposal == proposal) {
            return self.describe_contract(same);
        }
        let recent = self.journal.newest::<Contract>(agent, RECENT)?;
        let revised = recent.iter().filter(|earlier| !earlier.is_request()).find(|earlier| {
            earlier.proposal.title == proposal.title || (job.is_some() && earlier.job == job)
        });
        let replaced = revised.filter(|contract| contract.status == ContractStatus::Proposed);
        let waiting = open.iter().filter(|contract| contract.status == ContractStatus::Proposed).count();
        check_flood(
            "proposals",
            waiting - usize::from(replaced.is_some()),
            recent.iter().map(|earlier| earlier.proposed_at),
            clock::now(),
        )?;
        let contract = Contract::new(agent, proposal, job, revised.map(|contract| contract.id.clone()));
        self.journal.write(|| {
            if let Some(replaced) = replaced {
                self.decide(
                    replaced.clone(),
                    Decision::Archive,
                    Some(format!("Revised by {}.", contract.id)),
                    None,
                )?;
            }
            self.record_proposal(&contract, "A proposal waits. See `writ inbox`.")
        })?;
        self.describe_contract(&contract)
    }

    pub(super) fn record_proposal(&self, contract: &Contract, notice: &str) -> Result<()> {
        let audit = Audit::ContractProposed {
            proposal: contract.proposal.clone(),
            revises: contract.revises.clone(),
            contract: contract.id.clone(),
            digest: contract.digest(),
            advisory: contract.job.is_none(),
        };
        self.record_contract(contract, audit, None)?;
        self.notices.notify_of_item(Topic::Waiting, &contract.agent, notice, &contract.id)
    }

    pub async fn show_contract(&self, agent: &str, arguments: &ContractGet) -> Result<ContractDescription> {
        self.expire_contracts()?;
        let contract = || self.contract_of(agent, &arguments.contract);
        let decided = || Ok(Some(contract()?).filter(|contract| contract.status != ContractStatus::Proposed));
        self.journal.watch(Instant::now() + tools::wait(arguments.wait, 0), decided).await?;
        self.describe_contract(&contract()?)
    }

    pub fn list_contracts(&self, agent: &str) -> Result<ContractList> {
        self.expire_contracts()?;
        let contracts = self.journal.newest(agent, RECENT)?.iter().map(Contract::summary).collect();
        Ok(ContractList { ok: true, contracts })
    }

    pub fn archive(&self, agent: &str, id: &str) -> Result<ContractDescription> {
        let contract = self.contract_of(agent, id)?;
        if contract.status == ContractStatus::Archived {
            return self.describe_contract(&contract);
        }
        let grant = contract.grant.as_ref().map(|id| self.journal.get::<GrantRecord>(id)).transpose()?;
        self.journal.write(|| {
            // A request's grant is the whole job's, and goes on without it.
            if let Some(grant) =
                grant.filter(|grant| !contract.is_request() && grant.report.state == GrantState::Live)
            {
                let job: JobRecord = self.journal.get(&grant.key)?;
                if self.journal.attempt_of(&job)?.is_some_and(|attempt| attempt.is_open()) {
                    let next = "End it with work_finish first, and wait for the operator if it needs review.";
                    return Err(Refusal::new(Code::Busy, format!("`{}` has an open attempt.", job.id), next));
                }
                self.work.end_grant(
                    &grant.report.id,
                    GrantEnd::Revoked,
                    "its contract was archived",
                    None,
                )?;
            }
            let note = contract.note.clone();
            self.describe_contract(&self.decide(contract, Decision::Archive, note, None)?)
        })
    }

    /// Part of registering the grant that the operator signed for a proposal.
    pub fn approve_proposal_with(&self, approval: Approval, grant: &Grant, operator: u32) -> Result<()> {
        let seen = self.seen(&approval.item)?;
        // The reviewer has bound the job to its files afresh, so its digest may differ from the one that was sent.
        if let Waiting::Unsigned { job, .. } = &seen.waiting
            && (&job.agent, &job.id, &job.amends) == (&grant.job.agent, &grant.job.id, &grant.job.amends)
        {
            return Ok(());
        }
        let contract = self.journal.find::<Contract>(&ContractId::new(&seen.id))?;
        let fits = |contract: &Contract| {
            contract.agent == grant.job.agent.name
                && contract.job.as_ref() == Some(&grant.job.id)
                && contract.is_request() == grant.job.amends.is_some()
        };
        let Some(mut contract) = contract.filter(fits) else {
            let message = format!("The grant is for another agent or job than {} proposes.", seen.id);
            return Err(Refusal::new(Code::GrantInvalid, message, "Reject the proposal."));
        };
        if (grant.approvers.len() as u64) < contract.approvers_asked() {
            let message = format!("The proposal asks for {} approvers.", contract.approvers_asked());
            return Err(Refusal::new(Code::GrantInvalid, message, "Have that many operators approve it."));
        }
        (contract.grant, contract.expires_at) = (Some(GrantId::new(&grant.id)), grant.expires_at);
        contract.approvers.clone_from(&grant.approvers);
        self.decide(contract, Decision::Approve, approval.note, Some(operator)).map(drop)
    }

    /// Counts one operator's approval of an advisory proposal.
    pub fn approve_advisory(
        &self,
        mut contract: Contract,
        note: Option<String>,
        operator: u32,
    ) -> Result<Contract> {
        if contract.job.is_some() {
            let message = "This proposal has a job, which only a signed grant approves.";
            return Err(Refusal::new(
                Code::GrantMissing,
                message,
                format!("Run `writ approve {}`.", contract.id),
            ));
        }
        if !contract.approvers.contains(&operator) {
            contract.approvers.push(operator);
        }
        if (contract.approvers.len() as u64)
            < contract.approvers_asked().max(self.authority.trust()?.instance.approvers.into())
        {
            return self.journal.write(|| {
                self.journal.put(&contract)?;
                let audit =
                    Audit::ContractEndorsed { contract: contract.id.clone(), digest: contract.digest() };
                self.journal.event(Subject::agent(&contract.agent).by(operator), audit)?;
                Ok(contract)
            });
        }
        let asked = contract.payload("/expiration").and_then(|time| time.as_str()?.parse().ok());
        let now = clock::now();
        contract.expires_at = later(now, rules::MAX_LIFETIME).min(asked.unwrap_or(later(now, WEEK)));
        self.decide(contract, Decision::Approve, note, Some(operator))
    }

    pub fn decide(
        &self,
        mut contract: Contract,
        decision: Decision,
        note: Option<String>,
        operator: Option<u32>,
    ) -> Result<Contract> {
        if contract.status == ContractStatus::Proposed {
            contract.decided_at = Some(clock::now());
        }
        let recorded = ContractDecision {
            note: note.clone(),
            grant: contract.grant.clone(),
            approvers: contract.approvers.clone(),
            contract: contract.id.clone(),
            digest: contract.digest(),
            advisory: contract.job.is_none(),
        };
        let (status, audit) = match decision {
            Decision::Approve => (ContractStatus::Approved, Audit::ContractApproved(recorded)),
            Decision::Reject => (ContractStatus::Rejected, Audit::ContractRejected(recorded)),
            Decision::Expire => (ContractStatus::Expired, Audit::ContractExpired(recorded)),
            Decision::Archive => (ContractStatus::Archived, Audit::ContractArchived(recorded)),
        };
        contract.status = status;
        contract.note = note;
        self.record_contract(&contract, audit, operator)?;
        Ok(contract)
    }

    /// An approval ends with its grant, and a proposal that nobody decides on does not wait for ever.
    pub fn expire_contracts(&self) -> Result<()> {
        for contract in self.journal.open_ones::<Contract>()? {
            let ended = if contract.is_request() {
                self.lapse_of_request(&contract)?
            } else {
                let grant =
                    contract.grant.as_ref().map(|id| self.journal.get::<GrantRecord>(id)).transpose()?;
                grant.and_then(|grant| self.authority.effective(grant).refusal()).map(|why| why.message)
            };
            if ended.is_some() || clock::now() >= contract.expires_at {
                let note = ended.or(contract.note.clone());
                self.decide(contract, Decision::Expire, note, None)?;
            }
        }
        Ok(())
    }

    /// A proposal's approval goes on with the grant that amends its own.
    pub(super) fn follow_amendment(&self, grant: &Grant) -> Result<()> {
        let Some(amends) = &grant.job.amends else { return Ok(()) };
        for mut contract in self.journal.open_ones::<Contract>()? {
            if !contract.is_request() && contract.grant.as_ref().is_some_and(|own| *own == amends.grant) {
                (contract.grant, contract.expires_at) = (Some(GrantId::new(&grant.id)), grant.expires_at);
                self.journal.put(&contract)?;
            }
        }
        Ok(())
    }

    fn record_contract(&self, contract: &Contract, audit: Audit, operator: Option<u32>) -> Result<()> {
        let subject = Subject::agent_or_its_job(&contract.agent, contract.job.as_deref()).by(operator);
        self.journal.write(|| {
            self.journal.put(contract)?;
            self.journal.event(subject, audit)
        })
    }

    fn contract_of(&self, agent: &str, id: &str) -> Result<Contract> {
        self.journal
            .find::<Contract>(&ContractId::new(id))?
            .filter(|contract| contract.agent == agent)
            .ok_or_else(|| {
                Refusal::new(
                    Code::NotFound,
                    format!("You have no contract {}.", text::quote(id)),
                    "See contract_list.",
                )
            })
    }

    fn describe_contract(&self, contract: &Contract) -> Result<ContractDescription> {
        let constraints = match &contract.grant {
            Some(grant) => {
                let job = self.journal.granted_job(grant)?;
                let kinds = |step: &Step| -> Value {
                    step.params.iter().map(|(name, param)| (name, param.kind.expected())).collect()
                };
                let steps = job.steps.iter().map(|(name, step)| {
                    (name, json!({ "params": kinds(step), "rate": step.rate.map(Rate::words) }))
                });
                json!({ "write": job.workspace.as_ref().map(|workspace| &workspace.write), "steps": steps.collect::<Value>() })
            }
            None => json!(contract.payload("/constraints")),
        };
        let next = match (contract.status, &contract.job) {
            (ContractStatus::Proposed, _) => {
                "Do nothing yet. Call contract_get with `wait` until the operator has decided.".to_owned()
            }
            (ContractStatus::Approved, Some(job)) => {
                format!("It may have been narrowed. Call work_prepare on `{job}`, then work_start.")
            }
            (ContractStatus::Approved, None) => {
                "This approval is advisory: writ runs and enforces nothing for it.".to_owned()
            }
            (ContractStatus::Rejected, _) => {
                "Do not act on it. `note` says why: you can correct it, or propose something else.".to_owned()
            }
            _ => "Do not act on it. You can propose something else.".to_owned(),
        };
        Ok(ContractDescription {
            ok: true,
            summary: contract.summary(),
            reason: contract.proposal.reason.clone(),
            payload: contract.proposal.payload.clone(),
            constraints,
            expiration: contract.expires_at,
            note: contract.note.clone(),
            decided_at: contract.decided_at,
            approvers: contract.approvers.clone(),
            next,
        })
    }
}

/// Checking a job can take a while, so it is done on another thread. `reader` is the agent's one place among those.
pub(super) async fn read_aside<T: Send + 'static>(
    reader: &Arc<Mutex<()>>,
    read: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    // Each proposal that has the place, or waits for it, holds a reference.
    if Arc::strong_count(reader) > MAX_WAITING {
        let message = format!("{MAX_WAITING} of your proposals wait to be read already.");
        return Err(Refusal::new(Code::LimitReached, message, "Wait for their answers."));
    }
    let place = reader.clone().lock_owned().await;
    let read = tokio::task::spawn_blocking(move || (read(), place).0).await;
    read.map_err(|_| Refusal::new(Code::InvalidJob, "The proposal could not be read.", "Simplify it."))?
}

fn wrong(code: Code, faults: String) -> Refusal {
    Refusal::new(code, faults, "Put all of that right, and propose it again.")
}

/// Refuses a payload that is too large, so that none is held while its proposal waits.
fn proposal_in(arguments: ContractPropose) -> Result<Proposal> {
    let ContractPropose { kind, title, reason, job, payload } = arguments;
    let job = job.filter(|text| !text.trim().is_empty());
    let payload = payload.filter(|fields| !fields.is_empty()).map(Value::Object);
    if let Some(payload) = &payload {
        check_data(payload)?;
    }
    Ok(Proposal { kind, title: title.trim().to_owned(), reason, job, payload, amendment: None })
}

/// The proposal and its job's id. The job file is only parsed: no path in it is looked at.
fn read_proposal(proposal: Proposal) -> Result<(Proposal, Option<String>)> {
    fault::point("broker.reading_proposal");
    let checked = jobfile::check_proposal(&proposal);
    let mut faults = checked.clone().err().unwrap_or_default();
    if proposal.title.is_empty() {
        faults.push("`title` is empty".to_owned());
    }
    if proposal.job.is_none() && proposal.payload.is_none() {
        faults.push("it needs a `job` or a `payload`".to_owned());
    }
    match checked {
        Ok(job) if faults.is_empty() => Ok((proposal, job)),
        Ok(_) => {
            Err(wrong(Code::InvalidParams, format!("The proposal is not valid: {}.", faults.join("; "))))
        }
        Err(_) => {
            Err(wrong(Code::InvalidJob, format!("The proposal's job is not valid:\n{}", faults.join("\n"))))
        }
    }
}
