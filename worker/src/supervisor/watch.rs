//! Watching a step while it runs: passing on its output, and ending it at a limit or on request.

use super::broker::Broker;
use super::meter::Meter;
use super::processes::Watched;
use super::sandbox::Sandbox;
use super::step::Execution;
use crate::cgroup::Events;
use crate::outside::Outside;
use crate::step::Order;
use std::io::{ErrorKind, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};
use writ_ipc::fault;
use writ_jailer::sandbox::temporary_space;
use writ_protocol::job::BUILTIN_TIMEOUT;
use writ_protocol::job::Limits;
use writ_protocol::launch::Reply;
use writ_protocol::receipt::{End, Ran};
use writ_protocol::{Code, Refusal, text};

/// How often the grant's expiry, the disk and the cgroup are looked at.
pub const TICK: Duration = Duration::from_millis(100);

pub struct Watch<'a, 'b> {
    execution: &'a Execution<'a>,
    broker: &'a mut Broker<'b>,
    meter: &'a mut Meter,
    cgroup: Option<(&'a Path, Events)>,
    outside: Outside,
    timeout: Duration,
    /// Bytes that may still come.
    output_left: u64,
    /// Where a built-in step's report is gathered. A program's output goes to the broker instead.
    report: Option<Vec<u8>>,
}

enum Flow {
    More,
    Empty,
    Closed,
}

impl<'a, 'b> Watch<'a, 'b> {
    pub fn new(
        execution: &'a Execution,
        broker: &'a mut Broker<'b>,
        meter: &'a mut Meter,
        cgroup: Option<&'a Path>,
        outside: Outside,
    ) -> Self {
        let action = execution.task.action();
        Self {
            execution,
            broker,
            meter,
            outside,
            cgroup: cgroup.map(|path| (path, Events::of(path))),
            timeout: Duration::from_secs(action.map_or(BUILTIN_TIMEOUT, |action| action.timeout)),
            output_left: action.map_or(writ_builtins::MAX_REPORT as u64, |_| execution.job.limits.output),
            report: action.is_none().then(Vec::new),
        }
    }

    /// Returns when no process of the step is left. An error means that it did nothing.
    pub fn run(mut self, sandbox: &mut Sandbox) -> Result<Ran, Refusal> {
        let Execution { job, task, run, values, .. } = self.execution;
        let watched = Watched {
            ancestor: sandbox.built.first_process,
            uid: sandbox.built.uid,
            limits: job.limits,
            is_shell: false,
        };
        // A built-in step has a limit on its data, which is enough.
        let watched =
            (self.cgroup.is_none() && task.action().is_some() && watched.is_visible()).then_some(watched);
        sandbox.prepare(&Order::new(run, *task, values, &self.outside, watched.is_some()))?;
        if !self.broker.lets_go() || self.execution.time_left().is_zero() {
            // Its walls may still be going up, and its view is about to be read.
            let _ = sandbox.stop();
            return Ok(Ran { end: End::Killed, ..Ran::default() });
        }
        sandbox.start(watched)?;
        fault::point("worker.started");
        let mut ran =
            Ran { end: self.until_end(sandbox)?, walls: sandbox.built.walls.clone(), ..Ran::default() };
        if let Some(action) = self.execution.task.action() {
            ran.succeeded = matches!(ran.end, End::Exited(code) if action.ok_exit.contains(&code));
            let held_back = self.outside.finish(&mut ran);
            if let Err(end @ End::Limit(_)) = self.emit(&held_back) {
                (ran.end, ran.succeeded) = (end, false);
            }
        } else if let Some(report) = self.report.filter(|_| ran.end == End::Exited(0)) {
            let report = writ_builtins::Report::parse(&report)?;
            let mut chunks = report.output.as_bytes().chunks(1 << 20);
            ran.succeeded = chunks.all(|chunk| self.broker.answer(&Reply::Output(chunk.to_vec())).is_ok());
            ran.fields = report.fields;
        }
        if sandbox.filled_temporary_space {
            note_full_space(&mut ran, &self.execution.job.limits);
        }
        Ok(ran)
    }

    fn until_end(&mut self, sandbox: &mut Sandbox) -> Result<End, Refusal> {
        let imposed = self.follow(sandbox).err();
        let end = match sandbox.stop()? {
            End::Signalled(libc::SIGXFSZ) => End::Limit("disk".into()),
            End::TimedOut if self.execution.time_left().is_zero() => End::Killed,
            end => end,
        };
        let rest = loop {
            match self.pass_on(sandbox) {
                Ok(Flow::More) => {}
                flow => break flow.err(),
            }
        };
        // A step that ended by itself just as it was told to has still had the last word.
        let imposed = imposed.filter(|imposed| matches!(imposed, End::Limit(_)) || !end.is_conclusive());
        Ok(imposed.or(rest).or_else(|| self.limit_met(false)).unwrap_or(end))
    }

    /// `Err` is an end that the supervisor imposes.
    fn follow(&mut self, sandbox: &mut Sandbox) -> Result<(), End> {
        let (started, mut tick, mut open) = (Instant::now(), TICK, true);
        loop {
            let (output, egress) = (open.then(|| sandbox.output.as_fd()), self.outside.fd());
            let watched: Vec<_> = [Some(sandbox.ended()), output, egress].into_iter().flatten().collect();
            let wait = tick.min(self.timeout).saturating_sub(started.elapsed());
            let (spoken, ready) = self.broker.wait(&watched, Some(wait));
            if ready[0] {
                return Ok(());
            }
            if spoken && !self.broker.take_word() {
                return Err(End::Killed);
            }
            if egress.is_some() && ready.last() == Some(&true) {
                self.outside.attend(&mut |wanted| sandbox.socket(wanted));
            }
            if let Some(secrets) = self.broker.renewed.take() {
                self.outside.renew(secrets);
            }
            if open && ready[1] {
                open = !matches!(self.pass_on(sandbox)?, Flow::Closed);
            }
            if started.elapsed() >= self.timeout {
                return Err(End::TimedOut);
            }
            if started.elapsed() >= tick {
                if self.execution.time_left().is_zero() {
                    return Err(End::Killed);
                }
                self.limit_met(true).map_or(Ok(()), Err)?;
                tick = started.elapsed() + TICK;
            }
        }
    }

    fn pass_on(&mut self, sandbox: &mut Sandbox) -> Result<Flow, End> {
        let mut chunk = [0; 16 << 10];
        let length = match sandbox.output.read(&mut chunk) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Flow::Empty),
            Ok(0) | Err(_) => return Ok(Flow::Closed),
            Ok(length) => length,
        };
        // Scrubbed first: a limit that fell inside a secret would let its beginning through.
        let safe = self.outside.scrub(&chunk[..length]);
        self.emit(&safe).map(|()| Flow::More)
    }

    fn emit(&mut self, output: &[u8]) -> Result<(), End> {
        let allowed = &output[..(output.len() as u64).min(self.output_left) as usize];
        self.output_left -= allowed.len() as u64;
        match &mut self.report {
            Some(report) => report.extend(allowed),
            None if allowed.is_empty() => {}
            None => self.broker.answer(&Reply::Output(allowed.to_vec())).map_err(|_| End::Killed)?,
        }
        if allowed.len() < output.len() { Err(End::Limit("output".into())) } else { Ok(()) }
    }

    fn limit_met(&mut self, running: bool) -> Option<End> {
        let cgroup = self.cgroup.and_then(|(cgroup, before)| Events::of(cgroup).met_since(before));
        let disk = || {
            let interrupted = || self.broker.has_spoken();
            let is_over = if running { self.meter.is_over(&interrupted) } else { self.meter.ended_over() };
            is_over.then_some("disk")
        };
        cgroup.or_else(disk).map(|name| End::Limit(name.to_owned()))
    }
}

/// The step was told that there is no space. If it succeeded all the same, that stands.
pub fn note_full_space(ran: &mut Ran, limits: &Limits) {
    let (bytes, _) = temporary_space(limits);
    let message = format!("It filled the {} that /tmp, /dev/shm and its home share.", text::size(bytes));
    if ran.succeeded || !matches!(ran.end, End::Exited(_)) {
        ran.warnings.push(message);
    } else {
        let key = if limits.memory < limits.disk { "memory" } else { "disk" };
        let next = format!("Do less, or ask the operator to raise `limits.{key}`.");
        ran.problem.get_or_insert(Refusal::new(Code::LimitReached, message, next));
    }
}
