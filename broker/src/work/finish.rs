//! Ending an attempt: with proof, by the operator's acceptance, or by giving up.

use crate::Result;
use crate::decisions::admission::Cause;
use crate::decisions::attempts::{
    check_nothing_held, check_outcomes_known, check_outcomes_known_to_operator,
};
use crate::decisions::proof::{Digests, Present};
use crate::decisions::transition::Trigger;
use crate::journal::Subject;
use crate::records::{Attempt, JobRecord};
use crate::work::{Authorized, Turn, Work};
use writ_ipc::clock;
use writ_protocol::audit::Audit;
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::Grant;
use writ_protocol::ids::GrantId;
use writ_protocol::report::{AttemptState, name_of};
use writ_protocol::{Code, Refusal, later};

impl Work {
    /// Completes the attempt if it is proven and may be; otherwise hands it to the operator.
    pub async fn finish(&self, turn: &Turn, review: bool, note: Option<&str>) -> Result<Attempt> {
        let grant = self.authorize(turn, &Cause::Call)?.grant;
        if grant.job.draft {
            return self.finish_draft(turn, review, note).await;
        }
        let digests = self.all_digests(turn, &grant).await?;
        let Authorized { job, grant, attempt } = self.authorize(turn, &Cause::Call)?;
        check_nothing_held(&job)?;
        Present {
            job: &grant.job,
            record: &job,
            attempt: &attempt,
            now: clock::now(),
            digests: Some(&digests),
        }
        .prove()?;
        let complete =
            !review && !grant.job.review && self.authority.may_complete(&GrantId::new(&grant.id))?;
        self.journal.write(|| {
            self.record_proof(&attempt, &digests)?;
            self.transition(
                &attempt.id,
                if complete { Trigger::Complete } else { Trigger::Review },
                note,
                None,
            )
        })
    }

    /// Completes an attempt that the operator has accepted. The caller has verified `acceptance` and the proof.
    pub fn record_acceptance(
        &self,
        attempt: &Attempt,
        acceptance: Envelope,
        digests: &Digests,
        operator: u32,
    ) -> Result<Attempt> {
        self.journal.write(|| {
            let audit = Audit::AttemptAccepted { attempt: attempt.id.clone(), acceptance };
            self.journal.event(Subject::job(&attempt.key).by(operator), audit)?;
            self.record_proof(attempt, digests)?;
            self.transition(&attempt.id, Trigger::Accept, attempt.note.as_deref(), Some(operator))
        })
    }

    /// Gives the job's attempt up. This needs no grant.
    pub fn release(&self, turn: &Turn, note: Option<&str>, operator: Option<u32>) -> Result<Attempt> {
        let job: JobRecord = self.journal.get(&turn.key)?;
        let Some(attempt) = self.journal.attempt_of(&job)? else { return self.running_attempt(&job) };
        if attempt.state == AttemptState::Completed {
            let message = format!("The attempt is {} already.", name_of(attempt.state));
            return Err(Refusal::new(
                Code::NotRunning,
                message,
                "The operator can take it back with `writ undo`.",
            ));
        } else if !attempt.state.is_final() {
            match operator {
                Some(_) => check_outcomes_known_to_operator(&job)?,
                None => check_outcomes_known(&job)?,
            }
        }
        self.transition(&attempt.id, Trigger::Release, note, operator)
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
            .authority
            .grant_for(&job)
            .map_err(|why| if why.code == Code::Paused { why } else { or_release(why) })?;
        self.check_workspace_free(&job)?;
        self.journal.write(|| {
            // The agent may be long in coming back, and what it did should not be undone meanwhile.
            let until = later(clock::now(), grant.job.limits.duration.max(grant.job.limits.lease));
            self.journal.update(&attempt.id, |attempt: &mut Attempt| attempt.lease = Some(until))?;
            self.transition(&attempt.id, Trigger::SendBack, Some(note), Some(operator))
        })
    }

    pub async fn all_digests(&self, turn: &Turn, grant: &Grant) -> Result<Digests> {
        self.digests(turn, grant, &grant.job.checks.keys().cloned().collect::<Vec<_>>()).await
    }

    /// Each part of an attempt's proof and how it stands, as far as the journal can tell.
    pub fn proof_words(&self, record: &JobRecord, attempt: &Attempt) -> Result<Vec<(String, String)>> {
        let job = self.journal.granted_job(&attempt.grant)?;
        // A completed attempt is reported as it stood then.
        let now = if attempt.state == AttemptState::Completed { attempt.since } else { clock::now() };
        Ok(Present { job: &job, record, attempt, now, digests: None }.words())
    }

    pub(super) fn record_proof(&self, attempt: &Attempt, digests: &Digests) -> Result<()> {
        let Attempt { id, grant, evidence, done, .. } = attempt.clone();
        let audit =
            Audit::AttemptProven { attempt: id, grant, evidence, steps: done, inputs: digests.clone() };
        self.journal.event(Subject::job(&attempt.key), audit)
    }
}
