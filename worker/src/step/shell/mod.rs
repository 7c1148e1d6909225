//! The shell's server: the process that stays in a shell's sandbox, and starts each command there.
//!
//! It has the commands' own uid and walls, so they can kill it. The supervisor therefore believes it only about
//! their exit statuses, and ends the whole sandbox when it does not answer.

mod command;

use super::{Order, WALL, show};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use writ_jailer::channel;
use writ_jailer::sandbox::Confined;
use writ_protocol::Refusal;
use writ_protocol::job::{Job, Task};
use writ_protocol::params::Values;
use writ_protocol::receipt::End;

/// What the supervisor asks of the server. Each comes with a socket, on which the rest is said.
#[derive(Serialize, Deserialize)]
pub enum ShellRequest {
    /// The server answers [`CommandEvent`]s. A byte from the supervisor kills the command, and so does closing the socket.
    Run {
        params: Values,
        /// The port of the proxy, which the shell may have gained since it started.
        proxy: Option<u16>,
        /// Whether standard error gets a pipe of its own.
        errors_apart: bool,
        has_input: bool,
    },
    /// The supervisor sends each `Some(Shown)` with its content, and then `None`. The server answers with the
    /// words of an error, or `None`.
    Show,
}

#[derive(Serialize, Deserialize)]
pub enum CommandEvent {
    /// Comes with the pipes of standard output, error and input, as far as they were asked for.
    Started,
    Refused(Refusal),
    /// The sandbox is at its limit on processes.
    CannotFork,
    Ended {
        end: End,
        filled_temporary_space: bool,
    },
}

/// Returns when the supervisor is gone, or when no thread can be started. That ends the sandbox.
pub fn serve(job: &Job, task: Task, order: &Order, sandbox: &Confined) -> Result<(), Refusal> {
    let _ = rustix::thread::set_name(c"writ-shell");
    // Or a command could reach writ's executable, and this process's descriptors, through /proc.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).map_err(WALL.cannot("hide the shell's server"))?;
    let timeout = Duration::from_secs(task.action().map_or(0, |action| action.timeout));
    std::thread::scope(|scope| {
        while let Ok((request, mut passed)) = channel::receive::<ShellRequest>(sandbox.socket) {
            let Some(socket) = passed.pop().map(UnixStream::from) else { break };
            let ShellRequest::Run { params, proxy, errors_apart, has_input } = request else {
                let _ = show::apply(job, &socket);
                continue;
            };
            let Ok(spare) = socket.try_clone() else { continue };
            let run = move || {
                let order = Order { proxy, ..order.clone() };
                let program = command::prepare(job, task, &order, sandbox, &params);
                command::run(program, errors_apart, has_input, timeout, &socket)
            };
            if std::thread::Builder::new().spawn_scoped(scope, run).is_err() {
                let _ = channel::send(&spare, &CommandEvent::CannotFork, &[]);
            }
        }
        // Threads may still wait for background processes, which end only when this process does.
        std::process::exit(0)
    })
}
