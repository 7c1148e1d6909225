//! Getting a job's turn, and its session with the launcher.

use crate::Result;
use crate::descriptors;
use crate::launcher::Session;
use crate::records::Envelopes;
use crate::work::slot::{IdleSession, Precedence, Slot};
use crate::work::{Turn, Work};
use std::rc::Rc;
use std::time::Duration;
use tokio::time::Instant;
use writ_protocol::ids::{GrantId, JobKey};
use writ_protocol::launch::Request;
use writ_protocol::{Code, Refusal};

/// How long an operator's order waits for a job's running step.
const OPERATOR_PATIENCE: Duration = Duration::from_secs(30);

impl Work {
    pub fn slot(&self, key: &JobKey) -> Rc<Slot> {
        self.slots.borrow_mut().entry(key.clone()).or_default().clone()
    }

    /// Waits for the job's turn, behind whatever the broker itself has to do first.
    pub async fn turn(&'static self, key: &JobKey, deadline: Instant) -> Result<Turn> {
        let slot = self.slot(key);
        loop {
            self.start_chores(key)?;
            if let Some(turn) = slot.try_turn(key, None) {
                return Ok(turn);
            }
            slot.wait_for_change(deadline).await?;
        }
    }

    /// Does `work` in a job's turn and in a task of its own, so that it is finished even if the operator leaves.
    pub async fn in_operator_turn<T: 'static>(
        &'static self,
        key: &JobKey,
        work: impl AsyncFnOnce(&Turn) -> Result<T> + 'static,
    ) -> Result<T> {
        let _first = Precedence::take(self.slot(key));
        let turn =
            self.turn(key, Instant::now() + OPERATOR_PATIENCE).await.map_err(|why| match why.code {
                Code::Busy => Refusal {
                    next: "Try again when it has ended, or end it with `writ pause`.".into(),
                    ..why
                },
                _ => why,
            })?;
        let done = tokio::task::spawn_local(async move { work(&turn).await }).await;
        done.unwrap_or_else(|error| {
            Err(Refusal::new(Code::BrokerUnavailable, error.to_string(), "See `writ status`."))
        })
    }

    /// Talks to the launcher in the job's session. With a `grant`, the session is one opened with it,
    /// and works on the attempt's draft if there is one.
    pub async fn with_session<T>(
        &self,
        turn: &Turn,
        grant: Option<&GrantId>,
        talk: impl AsyncFnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let fits = |idle: &IdleSession| {
            idle.session.is_usable() && (grant.is_none() || idle.grant.as_ref() == grant)
        };
        let wanted = grant;
        let (mut session, grant) = match turn.slot.session.take().filter(fits) {
            Some(idle) => (idle.session, idle.grant),
            None => (self.open_session(grant).await?, grant.cloned()),
        };
        let on_its_draft = match wanted {
            Some(grant) => self.use_draft(&turn.key, grant, &mut session).await,
            None => Ok(()),
        };
        let result = match on_its_draft {
            Ok(()) => talk(&mut session).await,
            Err(why) => Err(why),
        };
        if session.is_usable() {
            turn.slot.session.replace(Some(IdleSession { session, grant, since: Instant::now() }));
        }
        result
    }

    /// The same in the session that keeps this server.
    pub(super) async fn with_server<T>(
        &self,
        turn: &Turn,
        grant: &GrantId,
        server: &str,
        talk: impl AsyncFnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let mut session = match turn.slot.servers.lend(server, grant) {
            Some(session) => session,
            None => self.open_session(Some(grant)).await?,
        };
        self.use_draft(&turn.key, grant, &mut session).await?;
        let result = talk(&mut session).await;
        turn.slot.servers.take_back(server, grant, session);
        result
    }

    pub(super) async fn open_session(&self, grant: Option<&GrantId>) -> Result<Session> {
        self.make_way_for_a_session(grant.is_some())?;
        let mut session = self.launcher.open_session()?;
        if let Some(id) = grant {
            session.tell(&Request::Open { grant: self.journal.get::<Envelopes>(id)?.grant }).await?;
        }
        Ok(session)
    }

    /// Idle sessions give way when descriptors are short. Only one that is `for_work` is ever refused,
    /// since the others recover or take back what has happened already.
    pub(super) fn make_way_for_a_session(&self, for_work: bool) -> Result<()> {
        let limit = descriptors::sessions();
        let is_full = || self.launcher.open_sessions() >= limit;
        if is_full() {
            for slot in self.slots.borrow().values() {
                slot.session.take();
            }
        }
        if for_work && is_full() {
            let message = format!("{limit} jobs are running, and the broker has no descriptors for more.");
            let next = "Try again when one has ended. The operator can raise writ's limit on open files.";
            return Err(Refusal::new(Code::Busy, message, next));
        }
        Ok(())
    }
}
