//! Starting an instance and each of its processes.

pub mod directory;
mod lock;
pub mod page;
mod privileges;
mod process;
mod reviewer;
mod scope;
mod up;
pub mod users;

use crate::context::Context;
use anyhow::{Context as _, Result};
use nix::sys::signal::{SigSet, Signal};
use process::Parent;
use rustix::process::Pid;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{ExitCode, Stdio};
use writ_ipc::Layout;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run an instance in the foreground, with nothing installed
    ///
    /// As root, the issuer, the broker and each job get their own uids, and no accounts are needed.
    /// Otherwise everything runs as you, in single-user mode. Stop it with Ctrl-C or SIGTERM.
    Up(up::Up),
    #[command(hide = true)]
    Issuer(Parent),
    #[command(hide = true)]
    Broker(Parent),
    #[command(hide = true)]
    Page(Parent),
    #[command(hide = true)]
    Launcher,
    #[command(hide = true)]
    Egress,
    #[command(hide = true)]
    Courier,
    #[command(hide = true)]
    GitReader,
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Up(up) => up.run(),
            Self::Issuer(parent) => issuer(&context.layout, &parent).context("issuer"),
            Self::Broker(parent) => broker(&context.layout, &parent).context("broker"),
            Self::Page(parent) => page::serve(&context.layout, &parent).context("page"),
            Self::Launcher => launcher(&context.layout).context("launcher"),
            Self::Egress => on_the_network(writ_egress::serve).context("egress"),
            Self::Courier => on_the_network(writ_egress::courier::serve).context("courier"),
            Self::GitReader => git_reader(&context.layout).context("git reader"),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

fn issuer(layout: &Layout, parent: &Parent) -> Result<()> {
    let (layout, instance) = process::begin("issuer", layout)?;
    parent.leave_terminal()?;
    parent.leave_network()?;
    privileges::drop_to(instance.issuer(), &layout)?;
    parent.die_with()?;
    let _only_one = lock::role(&layout.issuer_private())?;

    // Each of the issuer's writes is safe against a crash, so it can stop at any moment.
    let stop = SigSet::from(Signal::SIGTERM);
    stop.thread_block()?;
    std::thread::Builder::new().spawn(move || std::process::exit(stop.wait().map_or(1, |_| 0)))?;
    Ok(writ_issuer::serve(layout, || parent.tell_ready())?)
}

fn broker(layout: &Layout, parent: &Parent) -> Result<()> {
    let (layout, instance) = process::begin("broker", layout)?;
    parent.leave_terminal()?;
    if !instance.is_single_user() {
        anyhow::ensure!(
            nix::unistd::geteuid().is_root(),
            "it must be started as root, to start the launcher"
        );
    }
    if parent.scope {
        scope::enter();
    }
    let (control, theirs) = UnixStream::pair()?;
    let launcher =
        process::command("launcher", &layout).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn();
    let launcher = Pid::from_child(&launcher.context("cannot start the launcher")?);

    parent.leave_network()?;
    privileges::drop_to(instance.broker(), &layout)?;
    parent.die_with()?;
    let _only_one = lock::role(&layout.broker_private())?;
    Ok(writ_broker::serve(layout, control, launcher, || parent.tell_ready())?)
}

fn launcher(layout: &Layout) -> Result<()> {
    let (layout, _) = process::begin("launcher", layout)?;
    let control = control_socket().context("only the broker can start it")?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    // Supervisors inherit the lock, so a new launcher waits for a commit that an old one is finishing.
    let _only_one = lock::role(&layout.launcher_private())?;
    writ_worker::move_plans_into_stores(&layout)
        .context("cannot take over the plans of an earlier version")?;
    writ_worker::seccomp::compile_ahead();
    let programs = writ_jailer::Programs {
        supervisor: writ_worker::supervise,
        plans: writ_worker::answer_about_plans,
        reviewer: reviewer::answer,
        git_reader: |parent| read_git(parent, Ok(())).map_or(1, |()| 0),
        step: writ_worker::run_step,
    };
    Ok(writ_jailer::launch(&writ_worker::paths(&layout), &programs, &control)?)
}

fn on_the_network(serve: fn(UnixStream) -> std::io::Result<()>) -> Result<()> {
    // Executing made this process dumpable again. No secret has come yet.
    nix::sys::prctl::set_dumpable(false)?;
    writ_worker::seccomp::for_programs()?;
    Ok(serve(control_socket().context("only writ itself can start it")?)?)
}

/// The reader of an operator's command. Those of a job are forked by its jailer.
fn git_reader(layout: &Layout) -> Result<()> {
    let control = control_socket().context("only writ itself can start it")?;
    Ok(read_git(&control, writ_jailer::confine_git_reader(&writ_worker::paths(layout)))?)
}

/// Tells the parent whether all the reader's walls stand, and if they do, answers its questions.
fn read_git(parent: &UnixStream, confined: Result<(), writ_protocol::Refusal>) -> std::io::Result<()> {
    let confined = confined.and_then(|()| writ_worker::seccomp::for_git_reader());
    writ_workspace::git::send(parent, &confined, &Default::default())?;
    confined.map_err(std::io::Error::other)?;
    writ_git::serve(parent)
}

/// The socket that a role's parent gave it as standard input.
fn control_socket() -> std::io::Result<UnixStream> {
    let control = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    control.local_addr().map(|_| control)
}
