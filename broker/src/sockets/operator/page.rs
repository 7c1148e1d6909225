//! What only the page asks: to have a job resolved for an operator, and to carry out a passkey's decision.

use super::Operator;
use crate::Result;
use crate::journal::Subject;
use serde_json::Value;
use writ_protocol::audit::Audit;
use writ_protocol::envelope::Envelope;
use writ_protocol::issuing::Signing;
use writ_protocol::operator::{AgentChange, Approval, Landing};
use writ_protocol::passkey::{Confirmed, Decision};
use writ_protocol::report::Decided;
use writ_protocol::{Code, Digest, Refusal};

impl Operator {
    pub(super) fn sign_in(&self) -> Result<&Envelope> {
        self.sign_in
            .as_ref()
            .ok_or_else(|| Refusal::new(Code::NotPermitted, "Nobody has signed in.", "Sign in."))
    }

    pub(super) async fn review(&self, order: Value) -> Result<Value> {
        self.broker.launcher.open_session()?.review(self.sign_in()?.clone(), order).await
    }

    pub(super) async fn decide(&mut self, confirmed: Confirmed) -> Result<Decided> {
        let Confirmed { confirmation, signing, acceptance } = confirmed;
        let (decision, uid) = self.broker.authority.confirmed(&confirmation)?;
        self.uid = uid;
        self.spend(confirmation, &decision)?;
        let inbox = self.broker.inbox;
        match (decision, signing) {
            (Decision::Grant { job, complete, approval }, Some(signing)) => {
                self.register(job, complete, approval, signing).await
            }
            (Decision::Accept { item, landing }, _) => {
                inbox.approve(item, acceptance, None, landing, uid).await
            }
            (Decision::Approve { item, note }, _) => {
                inbox.approve(item, None, note, Landing::default(), uid).await
            }
            (Decision::Reject { item, reason }, _) => inbox.reject(&item.id, &reason, uid).await,
            (Decision::Resume { job }, _) => {
                self.pause(job.clone(), false)?;
                Ok(resumed(job.unwrap_or_default()))
            }
            (Decision::ResumeAgent { name }, _) => {
                Ok(resumed(self.change_agent(name, AgentChange::Resume)?.name))
            }
            (Decision::SignIn | Decision::Grant { .. }, _) => Err(does_not_match()),
        }
    }

    /// Records the decision with its assertion, unless it has been used or its item has changed.
    fn spend(&self, confirmation: Envelope, decision: &Decision) -> Result<()> {
        let (journal, spent) = (self.broker.journal, format!("spent {}", confirmation.digest()));
        if journal.meta(&spent)?.is_some() {
            let message = "That decision has been carried out already.";
            return Err(Refusal::new(Code::NotPermitted, message, "Use the passkey again."));
        }
        let item = decision.item().map(|seen| self.broker.inbox.seen(seen)).transpose()?;
        let subject = match item.as_ref().filter(|item| !item.agent.is_empty()) {
            Some(item) => Subject::agent_or_its_job(&item.agent, item.job.as_deref()),
            None => Subject::default(),
        };
        journal.write(|| {
            journal.set_meta(&spent, "")?;
            journal.event(subject.by(self.uid), Audit::PasskeyDecision { confirmation })
        })
    }

    async fn register(
        &self,
        job: Digest,
        complete: bool,
        approval: Approval,
        signing: Signing,
    ) -> Result<Decided> {
        let id = approval.item.id.clone();
        let (grant, completion) = match signing {
            Signing::Signed { grant, completion } => (grant, completion),
            Signing::Waiting { approvers, needed } => {
                let message =
                    format!("Not granted yet: {} of {needed} operators have approved it.", approvers.len());
                return Ok(Decided { id, state: "waiting".to_owned(), message });
            }
        };
        let signed = self.broker.authority.verify(&grant)?;
        if signed.job.digest() != job
            || !signed.approvers.contains(&self.uid)
            || (completion.is_some() && !complete)
        {
            return Err(does_not_match());
        }
        let report = self.broker.inbox.register(grant, completion, Some(approval), self.uid).await?;
        let message = format!("Granted {} to agent {}.", report.job, report.agent);
        Ok(Decided { id, state: "approved".to_owned(), message })
    }
}

fn resumed(id: String) -> Decided {
    Decided { id, state: "resumed".to_owned(), message: "Resumed.".to_owned() }
}

fn does_not_match() -> Refusal {
    Refusal::new(
        Code::GrantInvalid,
        "What the page sent is not what the passkey decided.",
        "Nothing was done.",
    )
}
