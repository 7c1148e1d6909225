//! Requests: an agent asks for a small addition to a job's grant. Each is kept, limited and decided as a contract is.

use crate::Result;
use crate::inbox::Inbox;
use crate::inbox::contracts::{Contract, RECENT, read_aside};
use crate::inbox::flood::check_flood;
use crate::records::{GrantRecord, JobRecord};
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::Mutex;
use tokio::time::Instant;
use writ_ipc::{clock, fault};
use writ_protocol::amendment::Amendment;
use writ_protocol::grant::VerifiedGrant;
use writ_protocol::job::Job;
use writ_protocol::report::{ContractStatus, ContractType, GrantState, Proposal};
use writ_protocol::rules::{self, Fault};
use writ_protocol::tools::arguments::WorkRequest;
use writ_protocol::tools::results::RequestResult;
use writ_protocol::{Code, Refusal, text, tools};

/// Bytes of a request, as JSON.
const MAX_REQUEST: usize = 16 << 10;

impl Inbox {
    /// The same request again gives the first one's answer, so a call can be repeated until there is one.
    pub async fn request(
        &self,
        job: &JobRecord,
        arguments: WorkRequest,
        reader: &Arc<Mutex<()>>,
    ) -> Result<RequestResult> {
        let deadline = Instant::now() + tools::wait(arguments.wait, 0);
        let proposal = proposal_in(arguments)?;
        let amendment = proposal.amendment.clone().unwrap_or_default();
        let granted = self.grant_to_amend(job, &amendment)?.job.clone();
        let adds = read_aside(reader, move || {
            Ok(amended(&amendment, &granted)? != granted || amendment.expires.is_some())
        })
        .await;
        let id = self.file_request(&self.journal.get(&job.key)?, proposal, adds)?.id;
        let decided = || {
            Ok(Some(self.journal.get::<Contract>(&id)?)
                .filter(|request| request.status != ContractStatus::Proposed))
        };
        self.journal.watch(deadline, decided).await?;
        let Contract { status, note, .. } = self.journal.get(&id)?;
        let next = match status {
            ContractStatus::Proposed => {
                "Go on with other work, or repeat this call with `wait` until it is decided."
            }
            ContractStatus::Approved => {
                "Try again what was refused. It may have been narrowed: see work_prepare."
            }
            ContractStatus::Rejected => "Do without it. `note` says why.",
            ContractStatus::Expired | ContractStatus::Archived => {
                "Nobody decided it. Do without it, or ask anew."
            }
        };
        Ok(RequestResult { ok: true, request: id, status, job: job.id.clone(), note, next: next.to_owned() })
    }

    fn grant_to_amend(&self, job: &JobRecord, amendment: &Amendment) -> Result<Rc<VerifiedGrant>> {
        match amendment.expires {
            Some(_) => self.authority.grant_even_if_expired(job),
            None => self.authority.grant_for(job),
        }
    }

    /// `adds` says whether the job lacks any of it, or why the request is not valid.
    fn file_request(&self, job: &JobRecord, proposal: Proposal, adds: Result<bool>) -> Result<Contract> {
        self.expire_contracts()?;
        let grant = self.grant_to_amend(job, &proposal.amendment.clone().unwrap_or_default())?;
        let recent = self.journal.newest::<Contract>(&job.agent, RECENT)?;
        let same = recent.iter().find(|earlier| earlier.proposal == proposal);
        let still_stands = |earlier: &&Contract| match earlier.status {
            ContractStatus::Proposed => true,
            ContractStatus::Approved | ContractStatus::Rejected => {
                earlier.decided_at >= Some(grant.issued_at)
            }
            ContractStatus::Expired | ContractStatus::Archived => false,
        };
        if let Some(earlier) = same.filter(still_stands) {
            return Ok(earlier.clone());
        }
        if !matches!(adds, Ok(true)) {
            if let Some(granted) = same.filter(|earlier| earlier.status == ContractStatus::Approved) {
                return Ok(granted.clone());
            }
            let message = format!("`{}` has all of that already.", job.id);
            return Err(adds
                .err()
                .unwrap_or_else(|| Refusal::new(Code::InvalidParams, message, "See work_prepare.")));
        }

        let open = self.journal.open_ones::<Contract>()?;
        let waiting =
            open.iter().filter(|other| other.agent == job.agent && other.status == ContractStatus::Proposed);
        let made = recent.iter().map(|earlier| earlier.proposed_at);
        check_flood("proposals and requests", waiting.count(), made, clock::now())?;
        let request = Contract::new(&job.agent, proposal, Some(job.id.clone()), None);
        self.journal.write(|| self.record_proposal(&request, "A request waits. See `writ inbox`."))?;
        Ok(request)
    }

    /// Why a request that waits can no longer be granted, if it cannot.
    pub(super) fn lapse_of_request(&self, request: &Contract) -> Result<Option<String>> {
        let Some(job) = request.job.as_ref().filter(|_| request.status == ContractStatus::Proposed) else {
            return Ok(None);
        };
        let grant = self.authority.effective_grant_of(&self.journal.job_of(&request.agent, job)?)?;
        let is_over =
            |grant: &GrantRecord| !matches!(grant.report.state, GrantState::Live | GrantState::Expired);
        Ok(grant.filter(is_over).and_then(|grant| grant.refusal()).map(|why| why.message))
    }
}

fn proposal_in(arguments: WorkRequest) -> Result<Proposal> {
    let WorkRequest { job, reason, write, net, step, tools, steps, limits, expires, .. } = arguments;
    let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
    let amendment = Amendment {
        write: write.unwrap_or_default(),
        net: net.unwrap_or_default(),
        step: given(step),
        tools: tools.unwrap_or_default(),
        steps: given(steps),
        limits: limits.unwrap_or_default(),
        expires: given(expires),
    };
    if amendment.is_empty() || reason.trim().is_empty() {
        let next = "Give a `reason`, and any of `write`, `net`, `tools`, `steps`, `limits` and `expires`.";
        return Err(Refusal::new(Code::InvalidParams, "The request is not complete.", next));
    }
    if text::json(&amendment).len() > MAX_REQUEST {
        let message = format!("A request may be at most {}.", text::size(MAX_REQUEST as u64));
        return Err(Refusal::new(Code::LimitReached, message, "Ask for less, or use contract_propose."));
    }
    let title = format!("More for {job}");
    Ok(Proposal {
        kind: ContractType::ExternalAction,
        title,
        reason,
        job: None,
        payload: None,
        amendment: Some(amendment.into()),
    })
}

/// The job as it would be, as far as its text tells. No path in the request is looked at.
fn amended(amendment: &Amendment, job: &Job) -> Result<Job> {
    let invalid = |faults: Vec<Fault>| {
        let lines: Vec<_> = faults.iter().map(Fault::to_string).collect();
        let message = format!("The request is not valid:\n{}", lines.join("\n"));
        Refusal::new(Code::InvalidParams, message, "Put all of that right, and ask again.")
    };
    fault::point("broker.reading_proposal");
    let amended = amendment.read(job).map_err(invalid)?.added_to(job);
    let faults = rules::written(&amended);
    if faults.is_empty() { Ok(amended) } else { Err(invalid(faults)) }
}
