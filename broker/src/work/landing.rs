//! Finishing an attempt that has a draft: merge what the owner has changed, run the checks again, and land.
//!
//! The landing's receipt completes the attempt, so a crash cannot come between the two.

use crate::Result;
use crate::decisions::admission::{Cause, Order};
use crate::decisions::attempts::check_nothing_held;
use crate::decisions::drafts::{KEEP_THE_OWNERS, conflict, terms_for_files};
use crate::decisions::explain::check_succeeded;
use crate::decisions::proof::{Digests, Present, Standing, has_proof};
use crate::decisions::transition::Trigger;
use crate::journal::Subject;
use crate::launcher::Session;
use crate::records::{Attempt, Execution};
use crate::work::{Authorized, Turn, Work};
use writ_ipc::{clock, fault};
use writ_protocol::audit::Audit;
use writ_protocol::envelope::Envelope;
use writ_protocol::job::Target;
use writ_protocol::launch::Request;
use writ_protocol::operator::Landing;
use writ_protocol::params::Values;
use writ_protocol::receipt::{End, InDraft, Outcome};
use writ_protocol::{Code, Refusal};

/// How often the workspace is merged in one go, if its owner goes on changing it.
const MAX_MERGES: usize = 5;

/// Who asks for the landing.
enum Asker<'a> {
    Agent { wants_review: bool, note: Option<&'a str> },
    Operator { uid: u32, acceptance: Envelope, landing: &'a Landing },
}

impl Asker<'_> {
    fn cause(&self) -> Cause {
        match self {
            Self::Agent { .. } => Cause::Call,
            Self::Operator { .. } => Cause::Acceptance,
        }
    }

    fn only(&self) -> Vec<String> {
        match self {
            Self::Agent { .. } => Vec::new(),
            Self::Operator { landing, .. } => landing.only.clone(),
        }
    }

    fn acceptance(&self) -> Option<Envelope> {
        match self {
            Self::Agent { .. } => None,
            Self::Operator { acceptance, .. } => Some(acceptance.clone()),
        }
    }
}

impl Work {
    /// Lands the draft if it is proven and may complete; otherwise hands it to the operator.
    pub(super) async fn finish_draft(
        &self,
        turn: &Turn,
        wants_review: bool,
        note: Option<&str>,
    ) -> Result<Attempt> {
        self.gather_background(turn).await?;
        self.merge_and_land(turn, &Asker::Agent { wants_review, note }).await
    }

    /// If a new grant says other things of files, merges the draft. That takes back what is no longer allowed, and brings
    /// in the versions that are now pinned.
    pub(super) async fn hold_draft_to_grant(&self, turn: &Turn) -> Result<()> {
        let Authorized { grant, attempt, .. } = self.authorize(turn, &Cause::Call)?;
        let Some(earlier) = attempt.draft.as_ref().and_then(|draft| draft.terms) else { return Ok(()) };
        let terms = terms_for_files(&grant.job);
        if terms == earlier {
            return Ok(());
        }
        let ask = async |session: &mut Session| session.survey(Vec::new()).await;
        if self.with_session(turn, Some(&attempt.grant), ask).await?.needs_merge {
            self.merge(turn, &Asker::Agent { wants_review: false, note: None }).await?;
        }
        let note =
            |attempt: &mut Attempt| attempt.draft.iter_mut().for_each(|draft| draft.terms = Some(terms));
        self.journal.update(&attempt.id, note).map(drop)
    }

    /// Lands a draft that the operator has accepted. The caller has verified `acceptance`.
    /// One that conflicts with the workspace, or fails its checks once merged, goes back to the agent.
    pub async fn accept_draft(
        &self,
        turn: &Turn,
        uid: u32,
        acceptance: Envelope,
        landing: &Landing,
    ) -> Result<Attempt> {
        let attempt = self.authorize(turn, &Cause::Acceptance)?.attempt;
        match self.merge_and_land(turn, &Asker::Operator { uid, acceptance, landing }).await {
            Err(why) if matches!(why.code, Code::Conflict | Code::ProofMissing) => {
                let next = match self.send_back(&attempt, &format!("{} {}", why.message, why.next), uid) {
                    Ok(_) => "It has gone back to the agent.".to_owned(),
                    Err(obstacle) => {
                        format!("It cannot go back to the agent: {} {}", obstacle.message, obstacle.next)
                    }
                };
                Err(Refusal { next, ..why })
            }
            landed => landed,
        }
    }

    async fn merge_and_land(&self, turn: &Turn, asker: &Asker<'_>) -> Result<Attempt> {
        for _ in 0..=MAX_MERGES {
            let Authorized { job, grant, attempt } = self.authorize(turn, &asker.cause())?;
            check_nothing_held(&job)?;
            let ask = async |session: &mut Session| session.survey(asker.only()).await;
            let survey = self.with_session(turn, Some(&attempt.grant), ask).await?;
            if !survey.conflicts.is_empty() {
                return Err(conflict(&survey.conflicts));
            }
            // The first proof is the agent's to bring. Only once writ has merged does it run the checks itself.
            let has_merged = attempt.draft.as_ref().is_some_and(|draft| draft.has_merged());
            if matches!(asker, Asker::Agent { .. }) && !has_merged && has_proof(&grant.job) {
                self.prove(turn, &Cause::Call).await?;
            }
            if survey.needs_merge {
                self.may_run_checks(turn, asker)?;
                self.merge(turn, asker).await?;
                continue;
            }
            let proof = self.prove_again(turn, asker).await?;
            if let Asker::Agent { wants_review, note } = *asker
                && (wants_review
                    || proof.is_none()
                    || grant.job.review
                    || !self.authority.may_complete(&attempt.grant)?)
            {
                return self.journal.write(|| {
                    self.record_proof_if_any(&attempt, proof.as_ref())?;
                    self.transition(&attempt.id, Trigger::Review, note, None)
                });
            }
            match self.land(turn, asker, proof).await {
                Err(why) if why.code == Code::Conflict => {}
                landed => return landed.and_then(|()| self.journal.get(&attempt.id)),
            }
        }
        let message =
            format!("The workspace changed {MAX_MERGES} times while the draft was merged and checked.");
        let next = "Try again when it is quiet. A file that a program writes all the time belongs in `hide`.";
        Err(Refusal::new(Code::Busy, format!("{message} Nothing has landed."), next))
    }

    /// Gives the digests of the checks' inputs, or refuses unless the proof holds for them.
    async fn prove(&self, turn: &Turn, cause: &Cause) -> Result<Digests> {
        let (digests, lacking) = self.lacking_checks(turn, cause).await?;
        lacking.map_or(Ok(digests), |(why, _)| Err(why))
    }

    /// The digests, and unless the proof holds: why not, and the checks that have not passed on these files.
    async fn lacking_checks(
        &self,
        turn: &Turn,
        cause: &Cause,
    ) -> Result<(Digests, Option<(Refusal, Vec<String>)>)> {
        let digests = self.all_digests(turn, &self.authorize(turn, cause)?.grant).await?;
        let Authorized { job, grant, attempt } = self.authorize(turn, cause)?;
        let present = Present {
            job: &grant.job,
            record: &job,
            attempt: &attempt,
            now: clock::now(),
            digests: Some(&digests),
        };
        let lacks = |(name, standing): &(&str, Standing)| {
            *standing != Standing::Passed && grant.job.checks.contains_key(*name)
        };
        let names = present.parts().into_iter().filter(lacks).map(|(name, _)| name.to_owned()).collect();
        let lacking = present.prove().err().map(|why| (why, names));
        Ok((digests, lacking))
    }

    /// Runs the checks that have not passed on the draft as it is. `None` if it is to land unproven.
    async fn prove_again(&self, turn: &Turn, asker: &Asker<'_>) -> Result<Option<Digests>> {
        let cause = asker.cause();
        if asker.only().is_empty() && has_proof(&self.authorize(turn, &cause)?.grant.job) {
            let (digests, lacking) = self.lacking_checks(turn, &cause).await?;
            let Some((_, names)) = lacking else { return Ok(Some(digests)) };
            if self.may_run_checks(turn, asker)? {
                for name in names {
                    self.execute(turn, &Order::new(Target::Check(name), Values::new(), cause.clone()))
                        .await?;
                }
                return self.prove(turn, &cause).await.map(Some).map_err(after_merge);
            }
        }
        self.may_run_checks(turn, asker).map(|_| None)
    }

    /// Whether checks can run on the tree that will land. If not, refuses unless the operator has agreed to that.
    fn may_run_checks(&self, turn: &Turn, asker: &Asker<'_>) -> Result<bool> {
        let Asker::Operator { landing, .. } = asker else { return Ok(true) };
        let grant = self.authorize(turn, &Cause::Acceptance)?.grant;
        let obstacle = match grant.check_time(clock::now(), false) {
            _ if !landing.only.is_empty() => "only a part of the draft is chosen",
            Err(_) => "the grant has ended",
            Ok(()) => return Ok(true),
        };
        if landing.unproven || !has_proof(&grant.job) {
            return Ok(false);
        }
        let message =
            format!("The checks have not passed on the tree that would land, and cannot run: {obstacle}.");
        let next =
            format!("Land it unproven with `--unproven`, or first run `writ grants renew {}`.", grant.job.id);
        Err(Refusal::new(Code::ProofStale, message, next))
    }

    async fn merge(&self, turn: &Turn, asker: &Asker<'_>) -> Result<()> {
        let execution = self.begin_own_work(turn, asker, InDraft::Merge, None)?;
        let id = execution.receipt.execution.to_string();
        let request = Request::Merge { execution: id, acceptance: asker.acceptance() };
        self.stage_and_commit(turn, execution, &request, || Ok(())).await
    }

    /// Refuses with `conflict`, and nothing applied, if the workspace has changed since the last merge.
    async fn land(&self, turn: &Turn, asker: &Asker<'_>, proof: Option<Digests>) -> Result<()> {
        // Two drafts that landed at once could make a tree on which neither had passed.
        let _one_at_a_time = self.landing.lock().await;
        let Authorized { job, attempt, .. } = self.authorize(turn, &asker.cause())?;
        self.check_no_other_job_works_there(&job)?;
        let execution = self.begin_own_work(turn, asker, InDraft::Landing, Some(proof.is_some()))?;
        let id = execution.receipt.execution.to_string();
        let request = Request::Land { execution: id, only: asker.only(), acceptance: asker.acceptance() };
        let record_grounds = || {
            match asker {
                Asker::Agent { .. } if !self.authority.may_complete(&attempt.grant)? => {
                    return Err(Refusal::new(
                        Code::Conflict,
                        "Its completion grant was revoked.",
                        "It needs review.",
                    ));
                }
                Asker::Agent { note, .. } => {
                    self.journal.update(&attempt.id, |attempt: &mut Attempt| {
                        attempt.note = note.map(str::to_owned)
                    })?;
                }
                Asker::Operator { uid, acceptance, .. } => {
                    let audit = Audit::AttemptAccepted {
                        attempt: attempt.id.clone(),
                        acceptance: acceptance.clone(),
                    };
                    self.journal.event(Subject::job(&attempt.key).by(*uid), audit)?;
                }
            }
            self.record_proof_if_any(&attempt, proof.as_ref())
        };
        self.stage_and_commit(turn, execution, &request, record_grounds).await
    }

    fn record_proof_if_any(&self, attempt: &Attempt, proof: Option<&Digests>) -> Result<()> {
        proof.map_or(Ok(()), |digests| self.record_proof(&self.journal.get(&attempt.id)?, digests))
    }

    fn begin_own_work(
        &self,
        turn: &Turn,
        asker: &Asker<'_>,
        part: InDraft,
        proven: Option<bool>,
    ) -> Result<Execution> {
        let Authorized { job, attempt, .. } = self.authorize(turn, &asker.cause())?;
        let mut execution = self.new_execution(&job, &attempt, None)?;
        (execution.receipt.draft, execution.receipt.proven) = (Some(part), proven);
        if part == InDraft::Landing && !asker.only().is_empty() {
            execution.receipt.params.insert("only".to_owned(), asker.only().into());
        }
        self.journal.check_room()?;
        self.record_start(job, &execution)?;
        Ok(execution)
    }

    /// Takes a merge or a landing to its recorded end. `once_staged` may write to the journal, or call it off.
    async fn stage_and_commit(
        &self,
        turn: &Turn,
        mut execution: Execution,
        request: &Request,
        once_staged: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let grant = execution.receipt.grant.clone();
        let staged =
            self.with_session(turn, Some(&grant), async |session| session.stage(request).await).await;
        fault::point("broker.staged");
        let staged = staged.and_then(|ran| {
            self.may_commit(turn, &Cause::Call)?;
            self.journal.write(once_staged).map(|()| ran)
        });
        match staged {
            Ok(ran) => {
                execution.receipt.ran = ran;
                execution.judge();
                if execution.is_staged() {
                    self.commit(turn, &mut execution).await;
                }
            }
            Err(why) => {
                execution.receipt.ran.end = End::Refused;
                self.abandon(turn, &mut execution, why).await;
            }
        }
        let execution = self.persist(turn, || self.record_end(execution.clone())).await;
        match &execution.receipt.ran.problem {
            Some(why) if execution.outcome() != Outcome::Succeeded => Err(why.clone()),
            _ => check_succeeded(&execution),
        }
    }
}

fn after_merge(why: Refusal) -> Refusal {
    if why.code != Code::ProofMissing {
        return why;
    }
    let message = format!(
        "The checks ran again on the draft with the owner's changes in it. {} Nothing has landed.",
        why.message
    );
    Refusal { message, next: format!("work_status has the output. {} {KEEP_THE_OWNERS}", why.next), ..why }
}
