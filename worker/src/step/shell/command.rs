//! One command, as the shell's server runs it.

use super::CommandEvent;
use crate::step::{Order, cannot_start};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use writ_jailer::sandbox::{Confined, root_is_full};
use writ_jailer::{channel, readable};
use writ_protocol::job::{Job, Task};
use writ_protocol::params::{self, Values};
use writ_protocol::receipt::End;
use writ_protocol::{Code, Refusal, shell, text};

pub fn prepare(
    job: &Job,
    task: Task,
    order: &Order,
    sandbox: &Confined,
    given: &Values,
) -> Result<Command, Refusal> {
    let values = params::check(job, task, given)?;
    let (mut program, workspace) = order.command(job, task, &values, sandbox)?;
    let inner = values.get(shell::CWD).map(params::word).unwrap_or_default();
    let cwd: PathBuf = Path::new(&workspace).join(&inner).components().collect();
    if !cwd.is_dir() {
        let message = format!("The `cwd`, {}, is not a directory.", text::quote(&inner));
        return Err(Refusal::new(Code::NotFound, message, "Make it first, or leave `cwd` out."));
    }
    // A key would promise that a repeat has no effect, and commands are never recognised as repeats.
    program.env_remove("WRIT_IDEMPOTENCY_KEY");
    program.env("PWD", &cwd).current_dir(cwd).process_group(0);
    Ok(program)
}

/// Returns when no process that the command has left can write to its output any more.
pub fn run(
    program: Result<Command, Refusal>,
    errors_apart: bool,
    has_input: bool,
    timeout: Duration,
    supervisor: &UnixStream,
) -> io::Result<()> {
    let program = match program {
        Ok(program) => program,
        Err(refusal) => return channel::send(supervisor, &CommandEvent::Refused(refusal), &[]),
    };
    let name = program.get_program().to_string_lossy().into_owned();
    let (mut child, outputs) = match spawn(program, errors_apart, has_input) {
        Ok(started) => started,
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            return channel::send(supervisor, &CommandEvent::CannotFork, &[]);
        }
        Err(error) => {
            return channel::send(supervisor, &CommandEvent::Refused(cannot_start(&name, &error)), &[]);
        }
    };
    let followed = follow(&mut child, &outputs, timeout, supervisor);
    if followed.is_err() {
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    }
    let status = child.wait()?;
    let end = match (followed, status.code()) {
        (Err(error), _) if error.kind() == io::ErrorKind::TimedOut => End::TimedOut,
        (_, Some(code)) => End::Exited(code),
        (_, None) => End::Signalled(status.signal().unwrap_or(0)),
    };
    let _ =
        channel::send(supervisor, &CommandEvent::Ended { end, filled_temporary_space: root_is_full() }, &[]);
    // The supervisor closes the socket once it has read what the command itself wrote.
    let _ = io::copy(&mut { supervisor }, &mut io::sink());
    drain(outputs);
    Ok(())
}

/// The pipes are made here, since only their owner may open them again as `/dev/stdout`.
fn spawn(mut program: Command, errors_apart: bool, has_input: bool) -> io::Result<(Child, Vec<PipeReader>)> {
    let (output, to_output) = io::pipe()?;
    let mut outputs = vec![output];
    if errors_apart {
        let (errors, to_errors) = io::pipe()?;
        outputs.push(errors);
        program.stderr(to_errors);
    } else {
        program.stderr(to_output.try_clone()?);
    }
    program.stdout(to_output).stdin(if has_input { Stdio::piped() } else { Stdio::null() });
    Ok((program.spawn()?, outputs))
}

/// Gives the supervisor the pipes, and waits for the command's end. An error means that it is to be killed.
/// The supervisor keeps the timeout too, but may be held up by a caller that does not read.
fn follow(
    child: &mut Child,
    outputs: &[PipeReader],
    timeout: Duration,
    supervisor: &UnixStream,
) -> io::Result<()> {
    let mut pipes =
        outputs.iter().map(|pipe| pipe.try_clone().map(OwnedFd::from)).collect::<io::Result<Vec<_>>>()?;
    pipes.extend(child.stdin.take().map(OwnedFd::from));
    channel::send(supervisor, &CommandEvent::Started, &pipes)?;
    drop(pipes);
    let ended = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    let started = Instant::now();
    while let Some(left) = timeout.checked_sub(started.elapsed()) {
        match readable(&[ended.as_fd(), supervisor.as_fd()], Some(left))[..] {
            [true, _] => return Ok(()),
            [_, true] => return Err(io::ErrorKind::Interrupted.into()),
            _ => {}
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// Throws away what background processes print, so that they neither block nor die of a closed pipe.
fn drain(mut outputs: Vec<PipeReader>) {
    let mut chunk = [0; 16 << 10];
    while !outputs.is_empty() {
        let mut ready = readable(&outputs.iter().map(AsFd::as_fd).collect::<Vec<_>>(), None).into_iter();
        outputs.retain_mut(|pipe| ready.next() != Some(true) || !matches!(pipe.read(&mut chunk), Ok(0)));
    }
}
