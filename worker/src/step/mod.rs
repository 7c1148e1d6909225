//! What the worker does inside all the walls, until it becomes the step's program.
//!
//! The jailer tells it which step it is. The supervisor sends only values, which are checked here once more,
//! so not even a supervisor can choose the program or its arguments.

mod client;
mod limits;
mod order;
mod shell;
mod show;
mod ssh;
mod streams;

pub use client::{CALLING, ClientRequest, Ending};
pub use order::{GIT_CONFIG, Order, PATH};
pub use shell::{CommandEvent, ShellRequest};
pub use ssh::SshSetup;

use crate::{authority, seccomp};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use writ_jailer::sandbox::wall::Wall;
use writ_jailer::sandbox::{Confined, Report};
use writ_jailer::{Authorization, channel};
use writ_protocol::job::{Target, Task};
use writ_protocol::{Code, Refusal, params, text};

const WALL: Wall =
    Wall { name: "process", remedy: "The machine may be short of memory, processes or descriptors." };

/// Returns only if no program was executed.
pub fn run(confined: Confined, authorization: &Authorization) -> Result<(), Refusal> {
    seccomp::for_programs()?;
    let job = authority::job(authorization)?;
    channel::send(confined.socket, &Report::Ready, &[]).map_err(WALL.cannot("reach the jailer"))?;
    // A sandbox that was built ahead may never be used.
    let Ok((target, _)) = channel::receive::<Target>(confined.socket) else { return Ok(()) };
    let Ok((order, _)) = channel::receive::<Order>(confined.socket) else { return Ok(()) };
    let task = job.task(&target)?;
    let wait = || { confined.gate }.read_exact(&mut [0]).map_err(WALL.cannot("wait for its turn"));
    let apply_limits = || {
        limits::apply(&job.limits, limits::largest_file(&job), confined.in_cgroup, !order.memory_is_watched)
    };
    if order.serves_commands && job.is_shell(&target) {
        wait()?;
        apply_limits()?;
        wait()?;
        return shell::serve(&job, task, &order, &confined);
    }

    if task.server().is_some() {
        wait()?;
        apply_limits()?;
        wait()?;
        return client::serve(&job, task, &order, &confined);
    }

    let values = params::check(&job, task, &order.params)?;
    if let Task::Builtin(builtin, _) = task {
        wait()?;
        limits::apply(&job.limits, job.limits.disk, confined.in_cgroup, true)?;
        wait()?;
        let mut output = io::stdout();
        let mut job = job.clone();
        let saved = job.saved_with_secrets();
        job.workspace.iter_mut().for_each(|workspace| workspace.hide.extend(saved.clone()));
        let report = writ_builtins::run(builtin, &values, &job);
        return output.write_all(&report).and_then(|()| output.flush()).map_err(WALL.cannot("report"));
    }
    let (mut command, cwd) = order.command(&job, task, &values, &confined)?;
    wait()?;
    enter(&cwd)?;
    streams::connect(&mut command, &job, task, order.time(&job)?.as_ref())?;
    if let Some(ssh) = &order.ssh {
        ssh.write_files(confined.home)?;
    }
    // Last, so that a low limit fails the program and not the reading of its order.
    apply_limits()?;
    wait()?;
    let error = command.exec();
    Err(cannot_start(&command.get_program().to_string_lossy(), &error))
}

fn enter(cwd: &str) -> Result<(), Refusal> {
    std::env::set_current_dir(cwd).map_err(|error| {
        let message = format!("The step's `cwd`, {}, cannot be entered: {error}.", text::quote(cwd));
        Refusal::new(Code::NotFound, message, "Make that directory, or correct `cwd` in the job.")
    })
}

fn cannot_start(program: &str, error: &io::Error) -> Refusal {
    let next = match error.kind() {
        io::ErrorKind::NotFound => {
            "It, or its interpreter, is missing or lies outside the sandbox. Add its directory to the job's `tools`."
        }
        io::ErrorKind::PermissionDenied => {
            "Make it executable. Steps have a uid of their own, so `tools` must be readable by all: `chmod -R o+rX`."
        }
        io::ErrorKind::ArgumentListTooLong => "Give shorter parameters: one argument holds at most 128 KiB.",
        _ => "Check the step's `run` with `writ try`.",
    };
    Refusal::new(
        Code::SandboxUnavailable,
        format!("{} cannot be started: {error}.", text::quote(program)),
        next,
    )
}
