//! Starting an instance and each of its processes.

pub mod directory;
mod lock;
mod privileges;
mod process;
mod scope;
mod up;
pub mod users;

use crate::context::Context;
use anyhow::{Context as _, Result};
use nix::sys::signal::{SigSet, Signal};
use process::Parent;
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
    Launcher,
    #[command(hide = true)]
    Egress,
    #[command(hide = true)]
    GitReader,
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Up(up) => up.run(),
            Self::Issuer(parent) => issuer(&context.layout, &parent).context("issuer"),
            Self::Broker(parent) => broker(&context.layout, &parent).context("broker"),
            Self::Launcher => launcher(&context.layout).context("launcher"),
            Self::Egress => egress().context("egress"),
            Self::GitReader => git_reader().context("git reader"),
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
    launcher.context("cannot start the launcher")?;

    parent.leave_network()?;
    privileges::drop_to(instance.broker(), &layout)?;
    parent.die_with()?;
    let _only_one = lock::role(&layout.broker_private())?;
    Ok(writ_broker::serve(layout, control, || parent.tell_ready())?)
}

fn launcher(layout: &Layout) -> Result<()> {
    let (layout, _) = process::begin("launcher", layout)?;
    let control = control_socket().context("only the broker can start it")?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    // Supervisors inherit the lock, so a new launcher waits for a commit that an old one is finishing.
    let _only_one = lock::role(&layout.launcher_private())?;
    Ok(writ_worker::launch(layout, control)?)
}

fn egress() -> Result<()> {
    // Executing made this process dumpable again. No secret has come yet.
    nix::sys::prctl::set_dumpable(false)?;
    Ok(writ_egress::serve(control_socket().context("only a supervisor can start it")?)?)
}

fn git_reader() -> Result<()> {
    let control = control_socket().context("only writ itself can start it")?;
    writ_worker::confine_git_reader(&control)?;
    Ok(writ_git::serve(&control)?)
}

/// The socket that a role's parent gave it as standard input.
fn control_socket() -> std::io::Result<UnixStream> {
    let control = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    control.local_addr().map(|_| control)
}
