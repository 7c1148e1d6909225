//! The broker's end of a draft's shell: the session that holds it, and the socket on which its commands are passed.

use crate::Result;
use crate::launcher::session::{Session, lost};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use tokio::sync::Mutex;
use writ_ipc::session;
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::VerifiedGrant;
use writ_protocol::ids::ExecutionId;
use writ_protocol::launch::{Reply, Request};
use writ_protocol::receipt::{End, Ran};
use writ_protocol::secret::SecretValue;

pub struct Shell {
    /// The names of the secrets that its services were opened with.
    pub secrets: Vec<String>,
    /// The grant that its supervisor holds it to.
    pub grant: RefCell<Rc<VerifiedGrant>>,
    launcher: Rc<super::Control>,
    control: UnixStream,
    /// Only the holder of the job's turn uses it.
    session: Mutex<Session>,
}

impl Shell {
    /// `session` must be at work on the draft.
    pub async fn open(
        mut session: Session,
        grant: Rc<VerifiedGrant>,
        secrets: BTreeMap<String, SecretValue>,
    ) -> Result<Self> {
        let names = secrets.keys().cloned().collect();
        session.tell(&Request::OpenShell { secrets }).await?;
        let control = session::open(&session.link).map_err(lost)?;
        control.set_nonblocking(true).map_err(lost)?;
        Ok(Self {
            secrets: names,
            grant: grant.into(),
            launcher: session.control.clone(),
            control,
            session: session.into(),
        })
    }

    /// A session in which one command can be run. With `input`, its standard error is kept apart too.
    pub fn session_for_a_command(&self, input: Option<&UnixStream>) -> Result<Session> {
        let stream = session::open_with(&self.control, input.map(AsFd::as_fd)).map_err(lost)?;
        let mut session = Session::over(&self.launcher, stream)?;
        session.is_for_a_command = true;
        Ok(session)
    }

    /// Brings the shell's view up to date. Gives the reason if its processes have ended instead.
    pub async fn show(&self) -> Result<Option<End>> {
        let pick = |reply| match reply {
            Reply::Done => Some(None),
            Reply::ShellEnded(end) => Some(Some(end)),
            _ => None,
        };
        self.session.lock().await.ask(&Request::ShowShell, pick).await
    }

    /// Has it go on under `grant`, which is in `signed`.
    pub async fn amend(
        &self,
        grant: Rc<VerifiedGrant>,
        signed: Envelope,
        secrets: BTreeMap<String, SecretValue>,
    ) -> Result<()> {
        self.session.lock().await.tell(&Request::AmendShell { grant: signed, secrets }).await?;
        self.grant.replace(grant);
        Ok(())
    }

    /// Stages what the shell has changed as the plan of `execution`.
    pub async fn gather(&self, execution: &ExecutionId) -> Result<Ran> {
        let pick = |reply| if let Reply::Ran(ran) = reply { Some(*ran) } else { None };
        self.session.lock().await.ask(&Request::Gather { execution: execution.to_string() }, pick).await
    }

    /// Has every process of the shell killed, whoever still holds this.
    pub fn end(&self) {
        let _ = self.control.shutdown(Shutdown::Both);
        self.launcher.continue_all();
    }
}
