//! One call of a tool, as the supervisor follows it: the client's word, the server's standard error, and the timeout.

use super::answer;
use crate::step::{CALLING, ClientRequest, Ending};
use crate::supervisor::broker::Broker;
use crate::supervisor::live::{self, Live};
use crate::supervisor::step::Execution;
use crate::supervisor::watch::TICK;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use writ_egress::http::Method;
use writ_egress::scrub::Scrubber;
use writ_egress::status;
use writ_ipc::fault;
use writ_mcp_client::{Failure, MAX_MESSAGE};
use writ_protocol::launch::Reply;
use writ_protocol::receipt::{Effect, End, Ran};
use writ_protocol::secret::SecretValue;
use writ_protocol::{Refusal, text};

/// The client's word holds a server's message, with its structured result quoted once more.
const MAX_WORD: usize = 3 * MAX_MESSAGE;
/// Of the server's standard error: how much it may print during a call, and how much of the end a failure shows.
const MAX_LOG: usize = 32 << 20;
const SHOWN_LOG: usize = 4000;
const CHUNK: usize = 64 << 10;

pub struct Exchange<'a, 'b> {
    execution: &'a Execution<'a>,
    live: &'a mut Live,
    broker: &'a mut Broker<'b>,
    scrubber: Scrubber,
    /// All that the client has said.
    word: Vec<u8>,
    /// The end of the log, scrubbed, and its whole length.
    log: (Vec<u8>, usize),
}

impl<'a, 'b> Exchange<'a, 'b> {
    pub fn new(execution: &'a Execution, live: &'a mut Live, broker: &'a mut Broker<'b>) -> Self {
        let scrubber = Scrubber::new(execution.run.secrets.values().map(SecretValue::expose));
        Self { execution, live, broker, scrubber, word: Vec::new(), log: Default::default() }
    }

    /// Unless the server has answered, none of its processes is left on return. `left` says that the call was sent.
    pub fn run(mut self) -> Result<Ran, Refusal> {
        let Execution { run, values, .. } = self.execution;
        let request = ClientRequest::Call { step: run.target.name().to_owned(), params: values.clone() };
        let imposed = match live::ask(&self.live.sandbox.worker, &request) {
            Ok(client) => self.follow(&client),
            Err(_) => None,
        };
        let left = self.word.first() == Some(&CALLING);
        let mut ran = Ran { left, walls: self.live.sandbox.built.walls.clone(), ..Ran::default() };
        match (serde_json::from_slice(&std::mem::take(&mut self.word)[usize::from(left)..]), left) {
            (Ok(Ending::Refused(Refusal { code, message, next })), false) => {
                return Err(Refusal::new(code, self.clean(&message), self.clean(&next)));
            }
            (Ok(Ending::Answered(answer)), true) => {
                let limit = self.execution.job.limits.output;
                let replies = answer::replies(answer, &self.scrubber, limit, &mut ran);
                let _ = replies.iter().try_for_each(|reply| self.broker.answer(reply));
                self.hold_to_limits(&mut ran);
            }
            (Ok(Ending::Listed(tools)), false) if self.execution.authority.is_trial() => {
                (ran.end, ran.succeeded) = (End::Answered, true);
                ran.fields.insert("tools".to_owned(), serde_json::json!(tools));
            }
            (Ok(Ending::Failed(failure)), _) => self.fail(imposed, Some(failure), &mut ran)?,
            _ => self.fail(imposed, None, &mut ran)?,
        }
        Ok(ran)
    }

    /// Gives the end that the supervisor has imposed, if it has.
    fn follow(&mut self, client: &UnixStream) -> Option<End> {
        client.set_nonblocking(true).ok()?;
        let imposed = self.until_end(client).err()?;
        self.live.stop(Some(imposed.clone()));
        // Only now is it certain whether the call was sent.
        while let Ok(1..) = self.hear(client) {}
        Some(imposed)
    }

    /// The timeout holds for the server's start and its list of tools, and then anew for the call.
    fn until_end(&mut self, client: &UnixStream) -> Result<(), End> {
        let timeout = Duration::from_secs(self.execution.task.action().map_or(0, |action| action.timeout));
        let (mut deadline, mut next_look) = (Instant::now() + timeout, Instant::now() + TICK);
        loop {
            let others = self.live.descriptors().map_err(|_| End::Lost)?;
            let log = self.live.end().is_none().then(|| self.live.sandbox.output.as_fd());
            let watched: Vec<_> = others.iter().map(AsFd::as_fd).chain([client.as_fd()]).chain(log).collect();
            let wait = deadline.min(next_look).saturating_duration_since(Instant::now());
            if self.broker.wait(&watched, Some(wait)).0 && !self.broker.take_word() {
                return Err(End::Killed);
            }
            if let Some(secrets) = self.broker.renewed.take() {
                self.live.renew(secrets);
            }
            let was_silent = self.word.is_empty();
            match self.hear(client) {
                Ok(1..) if was_silent => {
                    fault::point("worker.started");
                    deadline = Instant::now() + timeout;
                }
                Ok(1..) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => return Ok(()),
            }
            self.read_log();
            self.live.attend();
            if self.log.1 > MAX_LOG {
                let most = text::size(MAX_LOG as u64);
                return Err(End::NoReply(format!("the server printed over {most} on its standard error")));
            } else if Instant::now() >= deadline {
                return Err(End::TimedOut);
            } else if Instant::now() >= next_look {
                if self.execution.time_left().is_zero() {
                    return Err(End::Killed);
                }
                self.live.hold_to_limits(&|| self.broker.has_spoken());
                next_look = Instant::now() + TICK;
            }
        }
    }

    /// Reads once. A client that says too much counts as one that has ended.
    fn hear(&mut self, mut client: &UnixStream) -> io::Result<usize> {
        let mut chunk = [0; CHUNK];
        let length = client.read(&mut chunk[..CHUNK.min(MAX_WORD - self.word.len())])?;
        self.word.extend(&chunk[..length]);
        Ok(length)
    }

    /// Reads once, and says whether anything came.
    fn read_log(&mut self) -> bool {
        let mut chunk = [0; CHUNK];
        let length = self.live.sandbox.output.read(&mut chunk).unwrap_or(0);
        let (end, whole) = &mut self.log;
        end.extend(self.scrubber.push(&chunk[..length]));
        end.drain(..end.len().saturating_sub(SHOWN_LOG));
        *whole += length;
        length > 0
    }

    fn hold_to_limits(&mut self, ran: &mut Ran) {
        self.live.meter.count_soon();
        self.live.hold_to_limits(&|| false);
        if let Some(limit @ End::Limit(_)) = self.live.end() {
            (ran.end, ran.succeeded) = (limit, false);
        }
    }

    /// Ends the server, and passes on the end of its log.
    fn fail(&mut self, imposed: Option<End>, failure: Option<Failure>, ran: &mut Ran) -> Result<(), Refusal> {
        let stopped = self.live.stop(None);
        if let Some(never_began) = self.live.failure.take().filter(|_| !ran.left) {
            return Err(never_began);
        }
        ran.end = match (stopped, imposed, failure) {
            (end @ (End::Limit(_) | End::Lost), ..) | (_, Some(end), _) => end,
            _ if self.execution.time_left().is_zero() => End::Killed,
            (.., Some(Failure { status: Some(status), why })) if ran.left => {
                // A server checks the credential and the session before it looks at the call.
                let was_turned_away = matches!(status, 401 | 403 | 404);
                ran.effect = if was_turned_away {
                    Some(Effect::Declined)
                } else {
                    status::effect(&Method::POST, status)
                };
                ran.warnings.push(self.clean(&why));
                End::Replied(status)
            }
            (.., Some(Failure { why, .. })) => End::NoReply(self.clean(&why)),
            (.., None) => End::NoReply("the server's client was killed".to_owned()),
        };
        while self.read_log() {}
        let log = [std::mem::take(&mut self.log.0), self.scrubber.cut()].concat();
        if !log.is_empty() {
            let _ = self.broker.answer(&Reply::Output(log));
        }
        Ok(())
    }

    /// The client's words can quote the server's.
    fn clean(&self, words: &str) -> String {
        text::clip(&self.scrubber.text(words), 2000)
    }
}
