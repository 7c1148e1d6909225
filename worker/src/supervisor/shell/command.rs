//! One command in the shell, as the supervisor follows it: its input, its output and its timeout.

use super::target;
use super::warden::{Warden, report_network};
use crate::step::{CommandEvent, ShellRequest};
use crate::supervisor::broker::Broker;
use crate::supervisor::live::PATIENCE;
use crate::supervisor::misuse;
use crate::supervisor::watch::note_full_space;
use rustix::event::{PollFd, PollFlags, poll};
use std::io::{self, Cursor, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use writ_egress::scrub::Scrubber;
use writ_ipc::fault;
use writ_jailer::channel;
use writ_protocol::launch::{Reply, Request, Run};
use writ_protocol::params::{self, Values};
use writ_protocol::receipt::{End, Ran};
use writ_protocol::secret::SecretValue;
use writ_protocol::{Refusal, shell};

const CHUNK: usize = 16 << 10;
/// The most that a pipe holds. Whatever comes after that much, once a command has ended, is from another process.
const PIPE_CAPACITY: usize = 1 << 20;

/// Serves the one request of a command's session. With `input`, its caller keeps standard error apart too.
pub fn serve(warden: &Warden, session: UnixStream, input: Option<UnixStream>) {
    let mut broker = Broker::new(session, warden.lifeline.as_fd(), 0);
    if let Ok(Some(Request::Run(request))) = broker.next() {
        let reply = run(warden, &request, input, &mut broker).map(Box::new);
        let _ = broker.answer(&reply.map_or_else(Reply::Refused, Reply::Ran));
    }
}

/// An error means that nothing ran.
fn run(
    warden: &Warden,
    request: &Run,
    input: Option<UnixStream>,
    broker: &mut Broker,
) -> Result<Ran, Refusal> {
    let authority = warden.authority();
    let (job, task) = (authority.job(), authority.allow(&target())?);
    let Some(action) = task.action().filter(|_| request.target == target()) else {
        return Err(misuse("runs only the shell's commands"));
    };
    let mut values = params::check(job, task, &request.params)?;
    let errors_apart = input.is_some();
    let input = input_of(&mut values, input);
    if !broker.lets_go() {
        return Ok(Ran { end: End::Killed, ..Ran::default() });
    }
    warden.live().renew(request.secrets.clone());
    let mut command = Command {
        warden,
        broker,
        streams: Vec::new(),
        scrubber: Scrubber::new(request.secrets.values().map(SecretValue::expose)),
        output_left: job.limits.output,
        deadline: Instant::now() + Duration::from_secs(action.timeout),
        imposed: None,
        running: None,
    };
    let proxy = warden.live().proxy();
    let request = ShellRequest::Run { params: values, proxy, errors_apart, has_input: input.is_some() };
    let last = warden.ask(&request).and_then(|server| command.follow(&server, input));
    fault::point("shell.ended");

    let (mut live, mut ran) = (warden.live(), Ran::default());
    let mut is_full = false;
    ran.end = match last {
        Ok(CommandEvent::Refused(refusal)) => return Err(refusal),
        Ok(CommandEvent::CannotFork) => live.stop(Some(End::Limit("processes".into()))),
        Ok(CommandEvent::Ended { end, filled_temporary_space }) => {
            is_full = filled_temporary_space;
            // Bash exits with 128 and the signal's number if that has ended its last program.
            if [End::Signalled(libc::SIGXFSZ), End::Exited(128 + libc::SIGXFSZ)].contains(&end) {
                live.meter.count_now();
            } else {
                live.meter.count_soon();
            }
            live.hold_to_limits(&|| false);
            match (live.end(), command.imposed, end) {
                (Some(limit @ End::Limit(_)), ..) => limit,
                (_, Some(imposed), _) => imposed,
                (_, None, End::Signalled(libc::SIGXFSZ)) => End::Limit("disk".into()),
                (_, None, end @ (End::Exited(_) | End::Signalled(_) | End::TimedOut)) => end,
                _ => End::Lost,
            }
        }
        // The server is dead, or does not answer.
        Ok(CommandEvent::Started) | Err(_) => live.stop(command.imposed),
    };
    ran.succeeded = ran.end == End::Exited(0);
    ran.walls.clone_from(&live.sandbox.built.walls);
    report_network(&mut live, &mut ran);
    if live.is_thrown_away {
        let lost = "The draft is as the last command left it. The shell's caches, and files that will not land, are gone.";
        ran.warnings.push(lost.to_owned());
    }
    if is_full {
        note_full_space(&mut ran, &job.limits);
    }
    Ok(ran)
}

type Input = Box<dyn Read + Send>;

/// The caller's own standard input, or else the `stdin` parameter, which is taken out of `values`.
fn input_of(values: &mut Values, passed: Option<UnixStream>) -> Option<Input> {
    let text = values.remove(shell::STDIN).as_ref().map(params::word).unwrap_or_default();
    match passed {
        Some(socket) => Some(Box::new(socket)),
        None if text.is_empty() => None,
        None => Some(Box::new(Cursor::new(text))),
    }
}

/// A command's standard input. Writing gives up once the command has ended, though a process that it left may hold the pipe.
struct InputPipe {
    pipe: PipeWriter,
    ended: UnixStream,
}

impl Write for InputPipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut watched = [PollFd::new(&self.pipe, PollFlags::OUT), PollFd::new(&self.ended, PollFlags::IN)];
        poll(&mut watched, None)?;
        if !watched[1].revents().is_empty() {
            return Err(ErrorKind::BrokenPipe.into());
        }
        self.pipe.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Command<'a, 'b> {
    warden: &'a Warden,
    broker: &'a mut Broker<'b>,
    streams: Vec<Stream>,
    scrubber: Scrubber,
    /// Bytes that may still come.
    output_left: u64,
    deadline: Instant,
    /// Why the server has been told to kill it.
    imposed: Option<End>,
    /// The other end of [`InputPipe::ended`].
    running: Option<UnixStream>,
}

struct Stream {
    /// `None` once it has closed.
    pipe: Option<PipeReader>,
    scrubber: Scrubber,
    reply: fn(Vec<u8>) -> Reply,
}

impl Command<'_, '_> {
    /// Gives the server's last word.
    fn follow(&mut self, server: &UnixStream, input: Option<Input>) -> io::Result<CommandEvent> {
        server.set_read_timeout(Some(PATIENCE))?;
        match channel::receive(server)? {
            (CommandEvent::Started, pipes) => self.connect(pipes, input)?,
            (event, _) => return Ok(event),
        }
        fault::point("shell.started");
        self.imposed = self.until_end(server).err();
        if self.imposed.is_some() {
            { server }.write_all(b"k")?;
        }
        let last = channel::receive(server).map(|(event, _)| event);
        let rest = self.pass_on_the_rest().err();
        self.imposed = self.imposed.take().or(rest);
        last
    }

    fn connect(&mut self, mut pipes: Vec<OwnedFd>, input: Option<Input>) -> io::Result<()> {
        if let Some(mut input) = input {
            let pipe = PipeWriter::from(pipes.pop().ok_or(ErrorKind::InvalidData)?);
            rustix::io::ioctl_fionbio(&pipe, true)?;
            let (ended, running) = UnixStream::pair()?;
            self.running = Some(running);
            std::thread::Builder::new()
                .spawn(move || io::copy(&mut input, &mut InputPipe { pipe, ended }))?;
        }
        for (pipe, reply) in pipes.into_iter().zip([Reply::Output, Reply::ErrorOutput]) {
            rustix::io::ioctl_fionbio(&pipe, true)?;
            self.streams.push(Stream { pipe: Some(pipe.into()), scrubber: self.scrubber.clone(), reply });
        }
        Ok(())
    }

    /// `Err` is an end that the supervisor imposes.
    fn until_end(&mut self, server: &UnixStream) -> Result<(), End> {
        loop {
            let open = self.streams.iter().filter_map(|stream| stream.pipe.as_ref().map(AsFd::as_fd));
            let watched: Vec<_> = std::iter::once(server.as_fd()).chain(open).collect();
            let wait = self.deadline.saturating_duration_since(Instant::now());
            let (spoken, ready) = self.broker.wait(&watched, Some(wait));
            if ready[0] {
                return Ok(());
            }
            if spoken && !self.broker.take_word() {
                return Err(End::Killed);
            }
            if let Some(secrets) = self.broker.renewed.take() {
                self.warden.live().renew(secrets);
            }
            if wait.is_zero() {
                return Err(End::TimedOut);
            }
            for number in 0..self.streams.len() {
                self.pass_on(number)?;
            }
        }
    }

    fn pass_on_the_rest(&mut self) -> Result<(), End> {
        for number in 0..self.streams.len() {
            let mut left = PIPE_CAPACITY;
            while left > 0
                && let length @ 1.. = self.pass_on(number)?
            {
                left = left.saturating_sub(length);
            }
            let scrubber = &mut self.streams[number].scrubber;
            let held_back = if self.imposed.is_none() { scrubber.finish() } else { scrubber.cut() };
            self.emit(number, held_back)?;
        }
        Ok(())
    }

    /// Passes on what one read gives, and says how many bytes that was.
    fn pass_on(&mut self, number: usize) -> Result<usize, End> {
        let (stream, mut chunk) = (&mut self.streams[number], [0; CHUNK]);
        let length = match stream.pipe.as_mut().map(|pipe| pipe.read(&mut chunk)) {
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => return Ok(0),
            Some(Ok(length @ 1..)) => length,
            _ => {
                stream.pipe = None;
                return Ok(0);
            }
        };
        let safe = stream.scrubber.push(&chunk[..length]);
        self.emit(number, safe).map(|()| length)
    }

    fn emit(&mut self, number: usize, mut output: Vec<u8>) -> Result<(), End> {
        let is_over = output.len() as u64 > self.output_left;
        output.truncate(self.output_left.try_into().unwrap_or(usize::MAX));
        self.output_left -= output.len() as u64;
        if !output.is_empty() {
            self.broker.answer(&(self.streams[number].reply)(output)).map_err(|_| End::Killed)?;
        }
        if is_over { Err(End::Limit("output".into())) } else { Ok(()) }
    }
}
