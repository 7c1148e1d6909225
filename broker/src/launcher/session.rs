//! The broker's end of a session with the launcher.

use crate::Result;
use crate::decisions::proof::Digests;
use crate::launcher::Control;
use crate::launcher::output::Capture;
use serde_json::Value;
use std::io;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use writ_egress::scrub::Scrubber;
use writ_ipc::link::AsyncLink;
use writ_ipc::{session, wire};
use writ_protocol::envelope::Envelope;
use writ_protocol::ids::ExecutionId;
use writ_protocol::launch::{DraftName, DraftStart, Form, Reply, Request, Run, Settled, Survey};
use writ_protocol::receipt::Ran;
use writ_protocol::report::{DiffPart, DraftSize};
use writ_protocol::secret::{SecretValue, Secrets};
use writ_protocol::shell::Output;
use writ_protocol::{Code, Digest, Refusal};

/// How long a supervisor has to report after a kill. Then the session is closed on it.
const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// After a silence this long, the supervisor or the launcher may have been stopped by a signal, and is continued.
const SILENCE: Duration = Duration::from_secs(5);

pub struct Session {
    /// Leads to the launcher.
    pub(super) control: Rc<Control>,
    pub(super) link: AsyncLink,
    /// It leads to a thread of a shell's supervisor, which goes on when it is closed.
    pub(super) is_for_a_command: bool,
    /// Who gets a run's output as it comes, besides its capture.
    pub relay: Option<mpsc::Sender<Output>>,
    /// Brings new values for the secrets of the run in progress.
    pub renewals: Option<mpsc::Receiver<Secrets>>,
    /// The draft that it works on.
    draft: Option<DraftName>,
    requests: u64,
    /// False from a request until its answer, so one that was abandoned is never mistaken for the next.
    in_step: bool,
    /// What the socket had no room for when a run was prepared.
    unsent: Vec<u8>,
    /// For the secrets of the run that was prepared, if it has any.
    scrubber: Option<Scrubber>,
}

impl Session {
    pub(super) fn new(control: &Rc<Control>) -> Result<Self> {
        Self::over(control, session::open(&control.socket).map_err(lost)?)
    }

    pub(super) fn over(control: &Rc<Control>, stream: UnixStream) -> Result<Self> {
        Ok(Self {
            control: control.clone(),
            link: AsyncLink::new(stream).map_err(lost)?,
            is_for_a_command: false,
            relay: None,
            renewals: None,
            draft: None,
            requests: 0,
            in_step: true,
            unsent: Vec::new(),
            scrubber: None,
        })
    }

    pub fn is_usable(&self) -> bool {
        self.in_step && self.link.is_quiet()
    }

    /// For requests that answer `Done`.
    pub async fn tell(&mut self, request: &Request) -> Result<()> {
        self.ask(request, |reply| matches!(reply, Reply::Done).then_some(())).await
    }

    pub async fn digests(&mut self, checks: Vec<String>) -> Result<Digests> {
        let pick = |reply| if let Reply::Digests(digests) = reply { Some(digests) } else { None };
        self.ask(&Request::Digest { checks }, pick).await
    }

    pub async fn digest_result(
        &mut self,
        execution: &ExecutionId,
        untouched: Digest,
    ) -> Result<Option<Digest>> {
        let pick = |reply| if let Reply::Digest(digest) = reply { Some(digest) } else { None };
        self.ask(&Request::DigestResult { execution: execution.to_string(), untouched }, pick).await
    }

    pub async fn is_intact(&mut self, execution: &ExecutionId) -> Result<bool> {
        let pick = |reply| if let Reply::Intact(intact) = reply { Some(intact) } else { None };
        self.ask(&Request::Intact { execution: execution.to_string() }, pick).await
    }

    pub async fn use_draft(&mut self, name: DraftName, start: Option<DraftStart>) -> Result<()> {
        if self.draft.as_ref() != Some(&name) {
            self.draft = None;
            self.tell(&Request::UseDraft { name: name.clone(), start }).await?;
            self.draft = Some(name);
        }
        Ok(())
    }

    pub async fn survey(&mut self, only: Vec<String>) -> Result<Survey> {
        let pick = |reply| if let Reply::Survey(survey) = reply { Some(survey) } else { None };
        self.ask(&Request::Survey { only }, pick).await
    }

    pub async fn draft_size(&mut self, request: &Request) -> Result<DraftSize> {
        self.ask(request, |reply| if let Reply::DraftSize(size) = reply { Some(size) } else { None }).await
    }

    pub async fn review(&mut self, sign_in: Envelope, order: Value) -> Result<Value> {
        let pick = |reply| if let Reply::Reviewed(reviewed) = reply { Some(reviewed) } else { None };
        self.ask(&Request::Review { sign_in, order }, pick).await
    }

    /// Has a courier post the form. Gives the reply's status and body.
    pub async fn post(mut self, form: Form) -> Result<(u16, SecretValue)> {
        self.tell(&Request::OpenCourier).await?;
        let pick =
            |reply| if let Reply::Posted { status, body } = reply { Some((status, body)) } else { None };
        self.ask(&Request::Post(form), pick).await
    }

    /// For a merge and a landing.
    pub async fn stage(&mut self, request: &Request) -> Result<Ran> {
        self.ask(request, |reply| if let Reply::Ran(ran) = reply { Some(*ran) } else { None }).await
    }

    /// Asks for a diff. The supervisor sends its pages no faster than [`Self::diff_page`] takes them.
    pub async fn begin_diff(&mut self, request: &Request) -> Result<()> {
        self.send(request).await
    }

    /// Empty at the end.
    pub async fn diff_page(&mut self) -> Result<Vec<DiffPart>> {
        match self.receive().await.map_err(lost)? {
            Reply::Diff(page) => Ok(page),
            Reply::Done => Ok(Vec::new()),
            Reply::Refused(refusal) => Err(refusal),
            _ => Err(lost(out_of_step())),
        }
    }

    /// For commit, undo and recover. `None` when the supervisor died, so that the plan must be recovered.
    pub async fn apply_plan(&mut self, request: &Request) -> Option<Result<Settled>> {
        let settled =
            self.ask(request, |reply| if let Reply::Settled(end) = reply { Some(end) } else { None }).await;
        self.in_step.then_some(settled)
    }

    /// Has the supervisor get ready. Unless [`Self::run`] follows, nothing runs and the session is spent.
    pub fn prepare(&mut self, run: Run) -> Result<()> {
        let secrets = run.secrets.values().map(SecretValue::expose);
        self.scrubber = (!run.secrets.is_empty()).then(|| Scrubber::new(secrets));
        self.unsent = wire::encode(self.requests + 1, &Request::Run(run)).map_err(lost)?;
        (self.requests, self.in_step) = (self.requests + 1, false);
        self.unsent.drain(..self.link.send_some(&self.unsent));
        Ok(())
    }

    /// Runs what was prepared to its end, or until `stop` is ready. A supervisor that dies leaves it [`unreported`].
    pub async fn run(&mut self, output: &mut Capture, stop: impl Future<Output = ()>) -> Result<Ran> {
        if let Some(scrubber) = self.scrubber.take() {
            output.keep_out(scrubber);
        }
        let mut lines = std::mem::take(&mut self.unsent);
        lines.extend(wire::encode(self.requests, &Request::Go).map_err(lost)?);
        // A supervisor acts only on a whole line, so after a failed send nothing has run.
        keep_running(&self.control, self.link.send_encoded(&lines)).await.map_err(lost)?;
        let ended = tokio::select! {
            biased;
            () = stop => None,
            ended = self.until_ran(output) => Some(ended),
        };
        let ended = match ended {
            Some(ended) => ended.ok(),
            None => {
                let _ = self.link.send(self.requests, &Request::Kill).await;
                self.control.continue_all();
                timeout(KILL_PATIENCE, self.until_ran(output)).await.ok().and_then(io::Result::ok)
            }
        };
        self.in_step = ended.is_some();
        ended.unwrap_or_else(|| Ok(unreported()))
    }

    async fn until_ran(&mut self, output: &mut Capture) -> io::Result<Result<Ran>> {
        let mut renewals = self.renewals.take();
        loop {
            let reply = tokio::select! {
                biased;
                Some(secrets) = async { renewals.as_mut()?.recv().await } => {
                    self.link.send(self.requests, &Request::Renew(secrets)).await?;
                    continue;
                }
                reply = self.receive() => reply?,
            };
            match reply {
                Reply::Output(bytes) => self.take_output(bytes, Output::Standard, output).await,
                Reply::ErrorOutput(bytes) => self.take_output(bytes, Output::Error, output).await,
                Reply::Structured(json) => output.take_structured(&json),
                Reply::Attachment(content) => output.attach(&content),
                Reply::Ran(ran) => return Ok(Ok(*ran)),
                Reply::Refused(refusal) => return Ok(Err(refusal)),
                _ => return Err(out_of_step()),
            }
            tokio::task::yield_now().await;
        }
    }

    async fn take_output(&self, bytes: Vec<u8>, stream: fn(Vec<u8>) -> Output, capture: &mut Capture) {
        capture.push(&bytes);
        if let Some(relay) = &self.relay {
            // A caller that has gone stops the command by itself.
            let _ = relay.send(stream(bytes)).await;
        }
    }

    async fn send(&mut self, request: &Request) -> Result<()> {
        (self.requests, self.in_step) = (self.requests + 1, false);
        keep_running(&self.control, self.link.send(self.requests, request)).await.map_err(lost)
    }

    pub(super) async fn ask<T>(
        &mut self,
        request: &Request,
        pick: impl FnOnce(Reply) -> Option<T>,
    ) -> Result<T> {
        self.send(request).await?;
        let answer = match self.receive().await.map_err(lost)? {
            Reply::Refused(refusal) => Err(refusal),
            reply => Ok(pick(reply).ok_or_else(|| lost(out_of_step()))?),
        };
        self.in_step = true;
        answer
    }

    async fn receive(&mut self) -> io::Result<Reply> {
        match keep_running(&self.control, self.link.receive()).await? {
            Some(frame) if frame.id == self.requests => Ok(frame.body),
            Some(_) => Err(out_of_step()),
            None => Err(io::Error::other("its supervisor ended")),
        }
    }
}

impl Drop for Session {
    /// The supervisor ends its step when it sees the session close, which it cannot while it is stopped.
    fn drop(&mut self) {
        if !self.is_for_a_command {
            self.control.continue_all();
        }
    }
}

/// Waits for `exchange` with a supervisor, and sees to it that neither it nor the launcher is left stopped.
async fn keep_running<T>(control: &Control, exchange: impl Future<Output = T>) -> T {
    let mut exchange = std::pin::pin!(exchange);
    loop {
        tokio::select! {
            biased;
            done = &mut exchange => return done,
            () = sleep(SILENCE) => control.continue_all(),
        }
    }
}

/// A run whose end nobody saw: it is lost, and may have reached outside.
pub fn unreported() -> Ran {
    Ran { left: true, ..Ran::default() }
}

fn out_of_step() -> io::Error {
    io::Error::other("it answered another request")
}

pub(super) fn lost(error: io::Error) -> Refusal {
    let next = "Try again. If it goes on, the operator can run `writ doctor`.";
    Refusal::new(Code::SandboxUnavailable, format!("The launcher did not answer: {error}."), next)
}
