//! The operator's socket: one line for each request.

mod changes;
mod output;
mod page;
mod status;
mod trial;

use crate::Result;
use crate::authority::Stop;
use crate::decisions::access::{self, Peer};
use crate::inbox::not_waiting;
use crate::journal::Subject;
use crate::launcher::Session;
use crate::records::{Envelopes, Execution, GrantRecord, JobRecord};
use crate::sockets::Broker;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::HashSet;
use std::time::Duration;
use tokio::time::Instant;
use writ_ipc::{clock, files};
use writ_protocol::audit::Audit;
use writ_protocol::envelope::Envelope;
use writ_protocol::ids::{ExecutionId, GrantId};
use writ_protocol::operator::{AgentChange, Request};
use writ_protocol::report::{AgentReport, Events, GrantReport, JobStatus, Occurrence, SignedGrant};
use writ_protocol::secret::{Redemption, SecretInfo};
use writ_protocol::{Code, Refusal, Timestamp, text};

/// How long a release waits for the job's `on_failure`, and `log -f` for an event.
const PATIENCE: Duration = Duration::from_secs(30);

/// One operator's connection.
pub struct Operator {
    broker: &'static Broker,
    /// The user at the other end.
    peer: u32,
    /// In whose name the present request is made. For the page, that is whoever used a passkey.
    uid: u32,
    sign_in: Option<Envelope>,
    trial: Option<trial::Trial>,
    /// The session that has the rest of a diff to send.
    diff: Option<Session>,
}

impl Operator {
    pub fn new(broker: &'static Broker, uid: u32) -> Self {
        Self { broker, peer: uid, uid, sign_in: None, trial: None, diff: None }
    }

    pub fn check(broker: &Broker, uid: u32) -> Result<Peer> {
        Peer::of(&broker.authority.trust()?.instance, uid)
    }

    pub async fn serve(&mut self, request: Request) -> Result<Value> {
        let broker = self.broker;
        access::check(&broker.authority.trust()?.instance, self.peer, &request)?;
        if let Request::SignIn { sign_in } = &request {
            self.sign_in = Some(sign_in.clone());
        }
        if self.sign_in.is_some() || Self::check(broker, self.peer)? == Peer::Page {
            self.uid = broker.authority.signed_in(self.sign_in()?)?;
        }
        let uid = self.uid;
        // Reports and stops must work even while the journal cannot be written.
        let _ = broker.work.tick();
        match request {
            Request::Prepare { job } => data(broker.authority.prepare(*job, None, uid)),
            Request::Submit { job } => data(broker.inbox.submit(*job, uid)),
            Request::Register { grant, completion, proposal } => {
                data(broker.inbox.register(grant, completion, proposal, uid).await)
            }
            Request::Grants => data(self.grants()),
            Request::Grant { id } => data(self.grant(&id)),
            Request::Revoke { id } => data(self.revoke(&id)),
            Request::Try { grant, target, params } => data(self.try_out(grant, target, params).await),

            Request::Status { job } => data(status::status(broker, job.as_deref()).await),
            Request::Steps { job } => data(status::steps(broker, &job)),
            Request::Output { id } => data(output::ends(broker, &id)),
            Request::OutputFrom { id, offset } => data(output::piece(broker, &id, offset).await),
            Request::Log { after, job, since, wait } => data(self.log(after, job, since, wait).await),
            Request::Diff { id, largest, only } => data(self.begin_diff(&id, largest, only).await),
            Request::DiffPage => data(self.diff_page().await),
            Request::Undo { id, only } => data(self.undo(&id, only).await),
            Request::Resolve { execution, applied } => data(self.resolve(execution, applied).await),
            Request::GiveUp { execution } => data(self.give_up(execution).await),
            Request::Release { job } => data(self.release(&job).await),
            Request::Run { job } => data(self.run_now(&job)),
            Request::Forget { job } => data(broker.work.forget_job(&broker.journal.job_named(&job)?, uid)),
            Request::Pause { job, paused } => data(self.pause(job, paused)),

            Request::Inbox => data(broker.inbox.items()),
            Request::Approve { item, acceptance, note, landing } => {
                data(broker.inbox.approve(item, acceptance, note, landing, uid).await)
            }
            Request::Reject { id, reason } => data(broker.inbox.reject(&id, &reason, uid).await),

            Request::Agents => data(status::agent_reports(broker)),
            Request::ChangeAgent { name, change } => data(self.change_agent(name, change)),
            Request::PresetMode { name, mode } => data(
                broker
                    .work
                    .record_stops()
                    .and_then(|()| broker.work.change_agent(&name, AgentChange::Mode(mode), uid)),
            ),

            Request::SetSecret { name, value, receivers } => {
                data(self.change_secret(&name, Audit::SecretSet { name: name.clone() }, || {
                    broker.authority.secrets.set(&name, value, receivers, uid, clock::now())
                }))
            }
            Request::Redeem(redemption) => data(self.redeem(*redemption).await),
            Request::Secrets => data(broker.authority.secrets.list()),
            Request::RemoveSecret { name } => {
                data(self.change_secret(&name, Audit::SecretRemoved { name: name.clone() }, || {
                    broker.authority.secrets.remove(&name, uid)
                }))
            }
            Request::Logout { name, ca } => data(self.log_out(&name, ca).await),

            Request::RotateKey => data(self.rotate_key()),
            Request::Backup => data(self.back_up().await),
            Request::TestNotification => data(broker.notices.test_notifier()),

            Request::SignIn { .. } => data(Ok(())),
            Request::Review { order } => self.review(order).await,
            Request::Decide(confirmed) => data(self.decide(*confirmed).await),
        }
    }

    fn grants(&self) -> Result<Vec<GrantReport>> {
        let jobs = self.broker.journal.all::<JobRecord>()?.into_iter();
        let forgotten: HashSet<_> = jobs.filter(|job| job.forgotten).map(|job| job.key).collect();
        let grants = self.broker.journal.all::<GrantRecord>()?.into_iter().rev();
        let grants = grants.filter(|grant| !forgotten.contains(&grant.key));
        Ok(grants.map(|grant| self.broker.authority.effective(grant).report).collect())
    }

    fn grant(&self, id: &str) -> Result<SignedGrant> {
        let report = self.broker.authority.effective(self.broker.journal.grant_named(id)?).report;
        let envelopes = self.broker.journal.get::<Envelopes>(&report.id)?;
        // A completion grant that was revoked is no longer named in the report.
        let completion = if report.completion_grant.is_some() { envelopes.completion } else { None };
        Ok(SignedGrant { report, grant: envelopes.grant, completion })
    }

    fn revoke(&self, name: &str) -> Result<GrantReport> {
        let id = match self.broker.journal.grant_named(name) {
            Ok(grant) if grant.report.completion_grant.as_deref() != Some(name) => grant.report.id,
            Err(why) if why.code != Code::StorageUnavailable => return Err(why),
            _ => GrantId::new(name),
        };
        let grant = self.broker.journal.grant_named(&id);
        self.broker.work.stop(Stop::Revoke(id), self.uid)?;
        let report = grant.and_then(|grant| self.broker.journal.get(&grant.report.id));
        let in_effect = |why: Refusal| Refusal {
            message: format!("The revocation is in effect. {}", why.message),
            ..why
        };
        report.map(|grant| self.broker.authority.effective(grant).report).map_err(in_effect)
    }

    fn pause(&self, job: Option<String>, paused: bool) -> Result<()> {
        let key = job.map(|name| self.broker.journal.job_named(&name).map(|job| job.key)).transpose()?;
        if paused {
            return self.broker.work.stop(Stop::Pause(key), self.uid);
        }
        self.broker.work.record_stops()?;
        self.broker.work.set_paused(key.as_ref(), false, self.uid)
    }

    fn change_agent(&self, name: String, change: AgentChange) -> Result<AgentReport> {
        let find = || {
            let mut agents = status::agent_reports(self.broker)?;
            let next = text::choices(&name, agents.iter().map(|agent| agent.name.as_str()));
            agents.retain(|agent| agent.name == name);
            agents.pop().ok_or_else(|| {
                Refusal::new(Code::NotFound, format!("There is no agent {}.", text::quote(&name)), next)
            })
        };
        find()?;
        if matches!(change, AgentChange::Pause | AgentChange::Revoke) {
            self.broker.work.stop(Stop::Agent(name.clone(), change), self.uid)?;
        } else {
            self.broker.work.record_stops()?;
            self.broker.work.change_agent(&name, change, self.uid)?;
        }
        find()
    }

    async fn log(
        &self,
        after: u64,
        job: Option<String>,
        since: Option<Timestamp>,
        wait: bool,
    ) -> Result<Events> {
        let journal = &self.broker.journal;
        let key = job.map(|name| self.broker.journal.job_named(&name).map(|job| job.key)).transpose()?;
        let (mut cursor, deadline) = (after, Instant::now() + PATIENCE);
        loop {
            let page = journal.page(cursor, key.as_deref(), since)?;
            let at_end = page.cursor <= cursor;
            cursor = page.cursor;
            if !page.lines.is_empty() || (at_end && !wait) {
                return Ok(page);
            } else if !at_end {
                tokio::task::yield_now().await;
            } else if tokio::time::timeout_at(deadline, journal.written.notified()).await.is_err() {
                return Ok(page);
            }
        }
    }

    async fn resolve(&self, id: ExecutionId, applied: bool) -> Result<JobStatus> {
        let (broker, uid) = (self.broker, self.uid);
        let key = broker.journal.find::<Execution>(&id)?.ok_or_else(|| not_waiting(&id))?.key;
        broker
            .work
            .in_operator_turn(&key, async move |turn| broker.work.resolve(turn, &id, applied, uid).await)
            .await?;
        status::job_status(broker, &broker.journal.get(&key)?)
    }

    async fn give_up(&self, id: ExecutionId) -> Result<JobStatus> {
        let (broker, uid) = (self.broker, self.uid);
        let key = broker.journal.find::<Execution>(&id)?.ok_or_else(|| not_waiting(&id))?.key;
        broker
            .work
            .in_operator_turn(&key, async move |turn| broker.work.give_up(turn, &id, uid).await)
            .await?;
        status::job_status(broker, &broker.journal.get(&key)?)
    }

    async fn release(&self, name: &str) -> Result<JobStatus> {
        let (broker, uid) = (self.broker, self.uid);
        let key = broker.journal.job_named(name)?.key;
        if broker.work.slot(&key).activity().is_some_and(|activity| activity.call.is_some()) {
            broker.work.slot(&key).stop(&Refusal::new(
                Code::NotRunning,
                "The operator released the attempt.",
                "Stop work on it.",
            ));
        }
        let attempt = broker
            .work
            .in_operator_turn(&key, async move |turn| broker.work.release(turn, None, Some(uid)))
            .await?;
        broker.work.after_cleanup(attempt, Instant::now() + PATIENCE).await?;
        status::job_status(broker, &broker.journal.get::<JobRecord>(&key)?)
    }

    fn run_now(&self, name: &str) -> Result<Occurrence> {
        let job = self.broker.journal.job_named(name)?;
        let key = job.key.clone();
        let occurrence = self.broker.work.run_now(job, self.uid)?;
        self.broker.work.start_chores(&key).map(|()| occurrence)
    }

    async fn redeem(&self, redemption: Redemption) -> Result<SecretInfo> {
        let info = self.broker.authority.redeem(redemption, self.uid).await?;
        self.broker.work.end_those_that_use(&info.name);
        Ok(info)
    }

    async fn log_out(&self, name: &str, ca: Option<String>) -> Result<()> {
        let (authority, uid) = (self.broker.authority, self.uid);
        let signed_out = Audit::SecretSignedOut { name: name.to_owned() };
        self.change_secret(name, signed_out, || authority.secrets.disable_login(name, uid))?;
        authority.revoke_sign_in(name, ca).await?;
        self.change_secret(name, Audit::SecretRemoved { name: name.to_owned() }, || {
            authority.secrets.remove(name, uid)
        })
    }

    /// Changes a secret, and records that in the same write. The value is never in the journal.
    fn change_secret<T>(&self, name: &str, audit: Audit, change: impl FnOnce() -> Result<T>) -> Result<T> {
        let changed = self.broker.journal.write(|| {
            self.broker.journal.event(Subject::default().by(self.uid), audit)?;
            change()
        })?;
        self.broker.work.end_those_that_use(name);
        Ok(changed)
    }

    fn rotate_key(&self) -> Result<writ_protocol::keys::KeyRing> {
        let Broker { layout, journal, .. } = self.broker;
        journal.use_key(
            files::rotate_key(&layout.receipt_key(), &layout.receipt_keys_file()).map_err(unwritable)?,
        );
        let (receipt, issuer) = (layout.receipt_keys()?, layout.issuer_keys()?);
        let audit = Audit::KeysRotated { receipt_key: receipt.current.id(), issuer_key: issuer.current.id() };
        journal.event(Subject::default().by(self.uid), audit)?;
        Ok(receipt)
    }

    async fn back_up(&self) -> Result<String> {
        let directory = self.broker.layout.broker_private().join("backups");
        std::fs::create_dir_all(&directory).map_err(files::at(&directory)).map_err(unwritable)?;
        let path = directory.join(clock::now().strftime("journal-%Y%m%dT%H%M%SZ.db").to_string());
        self.broker.journal.event(Subject::default().by(self.uid), Audit::BackupMade {})?;
        self.broker.journal.back_up(path.clone()).await.map(|()| path.display().to_string())
    }
}

fn data(answer: Result<impl Serialize>) -> Result<Value> {
    answer.map(|answer| json!(answer))
}

fn unwritable(error: std::io::Error) -> Refusal {
    Refusal::new(Code::StorageUnavailable, format!("{error}."), "Mend that, and try again.")
}
