//! Ending an attempt: with proof, by the operator's acceptance, or by giving up.

use crate::Result;
use crate::broker::Broker;
use crate::journal::Subject;
use crate::journal::records::{Attempt, JobRecord};
use crate::work::admission::Cause;
use crate::work::attempts::check_settled;
use crate::work::proof::{Digests, Present};
use crate::work::slot::Turn;
use crate::work::transition::Trigger;
use serde_json::json;
use writ_ipc::clock;
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::{Acceptance, Grant};
use writ_protocol::operator::Seen;
use writ_protocol::report::{AttemptState, name_of};
use writ_protocol::{Code, Refusal};

impl Broker {
    /// Completes the attempt if it is proven and may be; otherwise hands it to the operator.
    pub async fn finish(&self, turn: &Turn, review: bool, note: Option<&str>) -> Result<Attempt> {
        let (_, grant, _) = self.footing(turn, &Cause::Call)?;
        let digests = self.all_digests(turn, &grant).await?;
        let (job, grant, attempt) = self.footing(turn, &Cause::Call)?;
        if let Some(held) = job.held.first() {
            let message = format!("{held} still waits for the operator's approval.");
            return Err(Refusal::new(Code::Held, message, "Wait for the decision with work_status."));
        }
        prove(&grant, &job, &attempt, &digests)?;
        let complete = !review && !grant.job.review && self.may_complete(&grant.id)?;
        self.journal.write(|| {
            self.record_proof(&attempt, &digests)?;
            self.shift(&attempt.id, if complete { Trigger::Complete } else { Trigger::Review }, note, None)
        })
    }

    /// Completes an attempt that waits for review. The grant may have expired; the proof must still hold.
    pub async fn accept(
        &self,
        turn: &Turn,
        item: &Seen,
        signed: &Envelope,
        operator: u32,
    ) -> Result<Attempt> {
        let trust = self.trust()?;
        let keys = trust.issuer_keys()?;
        let names_item = |it: &Acceptance| {
            it.instance == trust.instance.id && it.attempt == item.id && it.digest == item.digest
        };
        if !signed.open::<Acceptance>([&keys.current]).is_ok_and(|it| names_item(&it)) {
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
        let grant = self.authority_or_expired(&self.journal.get(&turn.key)?, true).map_err(send_back)?;
        let digests = self.all_digests(turn, &grant).await.map_err(send_back)?;
        turn.go_on()?;
        self.seen(item)?;
        let (job, attempt) = (self.journal.get(&turn.key)?, self.journal.get(&item.id)?);
        self.authority_or_expired(&job, true)?;
        check_settled(&job)?;
        prove(&grant, &job, &attempt, &digests).map_err(send_back)?;
        self.journal.write(|| {
            let data = json!({ "attempt": item.id, "acceptance": signed });
            self.journal.event("attempt_accepted", Subject::job(&turn.key).by(operator), data)?;
            self.record_proof(&attempt, &digests)?;
            self.shift(&item.id, Trigger::Accept, attempt.note.as_deref(), Some(operator))
        })
    }

    /// Gives the job's attempt up. This needs no grant.
    pub fn release(&self, turn: &Turn, note: Option<&str>, operator: Option<u32>) -> Result<Attempt> {
        let job: JobRecord = self.journal.get(&turn.key)?;
        let Some(attempt) = self.attempt_of(&job)? else { return self.running_attempt(&job) };
        if attempt.state == AttemptState::Completed {
            let message = format!("The attempt is {} already.", name_of(attempt.state));
            return Err(Refusal::new(
                Code::NotRunning,
                message,
                "The operator can take it back with `writ undo`.",
            ));
        } else if !attempt.state.is_final() {
            check_settled(&job)?;
        }
        self.shift(&attempt.id, Trigger::Release, note, operator)
    }

    pub fn send_back(&self, attempt: &Attempt, note: &str, operator: u32) -> Result<Attempt> {
        let job: JobRecord = self.journal.get(&attempt.key)?;
        let or_release = |why: Refusal| Refusal {
            next: format!(
                "Renew it with `writ grants renew {0}` first, or end the attempt with `writ release {0}`.",
                job.id
            ),
            ..why
        };
        let grant = self
            .authority(&job)
            .map_err(|why| if why.code == Code::Paused { why } else { or_release(why) })?;
        self.check_workspace_free(&job)?;
        self.journal.write(|| {
            // The agent may be long in coming back, and what it did should not be undone meanwhile.
            let until =
                writ_protocol::later(clock::now(), grant.job.limits.duration.max(grant.job.limits.lease));
            self.journal.update(&attempt.id, |attempt: &mut Attempt| attempt.lease = Some(until))?;
            self.shift(&attempt.id, Trigger::SendBack, Some(note), Some(operator))
        })
    }

    pub async fn all_digests(&self, turn: &Turn, grant: &Grant) -> Result<Digests> {
        self.digests(turn, grant, &grant.job.checks.keys().cloned().collect::<Vec<_>>()).await
    }

    fn record_proof(&self, attempt: &Attempt, digests: &Digests) -> Result<()> {
        let data = json!({
            "attempt": attempt.id, "grant": attempt.grant, "evidence": attempt.evidence, "steps": attempt.done, "inputs": digests,
        });
        self.journal.event("attempt_proven", Subject::job(&attempt.key), data)
    }
}

fn prove(grant: &Grant, record: &JobRecord, attempt: &Attempt, digests: &Digests) -> Result<()> {
    Present { job: &grant.job, record, attempt, now: clock::now(), digests: Some(digests) }.prove()
}
