//! The process that becomes the step. It gives up all privilege first, and only then hears what to do.

use super::blueprint::Blueprint;
use super::init::WALL;
use super::landlock::{self, Access};
use super::{Ends, Report, limits, seccomp};
use rustix::stdio;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use writ_ipc::link::Link;
use writ_protocol::builtin::Builtin;
use writ_protocol::job::Job;
use writ_protocol::params::Values;
use writ_protocol::{Code, Refusal, text};

#[derive(Serialize, Deserialize)]
pub enum Order {
    Program {
        program: String,
        args: Vec<String>,
        env: BTreeMap<String, String>,
        cwd: String,
    },
    /// Its report goes where a program's output would.
    Builtin {
        name: String,
        params: Values,
    },
}

pub struct Worker<'a> {
    pub blueprint: &'a Blueprint,
    pub ends: &'a Ends,
    pub rules: &'a [(PathBuf, Access)],
    /// Gives one byte once the last mount is in place, and another when the step may start.
    pub gate: &'a PipeReader,
    pub in_cgroup: bool,
}

impl Worker<'_> {
    pub fn main(&self, job: &Job) -> i32 {
        let Ok(mut supervisor) = self.ends.worker.try_clone().map(Link::new) else { return 1 };
        match self.confine().and_then(|()| self.obey(&mut supervisor, job)) {
            Ok(()) => 0,
            Err(refusal) => {
                let _ = supervisor.send(0, &Report::Failed(refusal));
                127
            }
        }
    }

    fn confine(&self) -> Result<(), Refusal> {
        let blueprint = self.blueprint;
        rustix::process::setsid().map_err(WALL.cannot("start a session"))?;
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        crate::sys::reset_signals().map_err(WALL.cannot("reset signals"))?;
        self.redirect().map_err(WALL.cannot("set up standard input and output"))?;
        // If the machine runs out of memory before a limit is noticed, the kernel is to kill a step first.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        landlock::restrict(self.rules, !blueprint.system)?;
        blueprint.identity.assume(&blueprint.groups)?;
        seccomp::install()
    }

    fn redirect(&self) -> io::Result<()> {
        // Opening /dev/stdout opens the pipe anew, which only its owner may do.
        std::os::unix::fs::fchown(&self.ends.output, Some(self.blueprint.identity.uid), None)?;
        stdio::dup2_stdin(File::open("/dev/null")?)?;
        stdio::dup2_stdout(&self.ends.output)?;
        Ok(stdio::dup2_stderr(&self.ends.output)?)
    }

    fn obey(&self, supervisor: &mut Link, job: &Job) -> Result<(), Refusal> {
        supervisor.send(0, &Report::Ready).map_err(WALL.cannot("reach the supervisor"))?;
        let Some(order) = supervisor.receive().map_err(WALL.cannot("read the order"))? else { return Ok(()) };
        let wait = || { self.gate }.read_exact(&mut [0]).map_err(WALL.cannot("wait for its turn"));
        wait()?;
        // Last, so that a low limit fails the program and not the reading of its order.
        limits::apply(&self.blueprint.limits, self.in_cgroup, matches!(order.body, Order::Builtin { .. }))?;
        match order.body {
            Order::Program { program, args, env, cwd } => {
                std::env::set_current_dir(&cwd).map_err(|error| {
                    let message =
                        format!("The step's `cwd`, {}, cannot be entered: {error}.", text::quote(&cwd));
                    Refusal::new(Code::NotFound, message, "Make that directory, or correct `cwd` in the job.")
                })?;
                let mut command = Command::new(&program);
                command.args(args).env_clear().envs(env);
                wait()?;
                Err(cannot_start(&program, &command.exec()))
            }
            Order::Builtin { name, params } => {
                let step =
                    Builtin::named(&name).ok_or(&name).map_err(WALL.cannot("find the built-in step"))?;
                wait()?;
                (&self.ends.output)
                    .write_all(&writ_builtins::run(step, &params, job))
                    .map_err(WALL.cannot("report"))
            }
        }
    }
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
