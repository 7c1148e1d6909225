//! How a role's process starts clean, and how it is tied to whatever started it.

use super::directory;
use crate::logging;
use anyhow::{Context as _, Result, ensure};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::{prctl, stat};
use std::ffi::CString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;
use writ_ipc::{Layout, fault};
use writ_protocol::instance::Instance;

const NOTIFY_SOCKET: &str = "NOTIFY_SOCKET";

/// This same executable in a role, even if an upgrade has replaced its file.
pub fn command(role: &str, layout: &Layout) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("writ").arg(role).current_dir("/");
    command
        .env_clear()
        .env("WRIT_DIR", layout.root())
        .envs(fault::environment())
        .envs(logging::environment());
    command
}

/// Sheds what the process inherited, and checks the instance's directory. Comes before any thread.
pub fn begin(role: &str, layout: &Layout) -> Result<(Layout, Instance)> {
    layout.instance()?;
    let layout = Layout::new(layout.root().canonicalize()?);
    let faults = fault::environment().map(|(name, _)| name);
    let kept: Vec<_> =
        ["WRIT_DIR", NOTIFY_SOCKET].into_iter().chain(logging::VARIABLES).chain(faults).collect();
    if std::env::vars_os().any(|(name, _)| !kept.iter().any(|kept| name == *kept)) {
        let notify = std::env::var_os(NOTIFY_SOCKET).map(|socket| (NOTIFY_SOCKET, socket));
        let arguments = std::env::args_os().skip_while(|argument| argument != role).skip(1);
        return Err(command(role, &layout).args(arguments).envs(notify).exec())
            .context("cannot start again with a clean environment");
    }
    close_inherited()?;
    logging::start(role);
    std::env::set_current_dir("/")?;
    stat::umask(stat::Mode::from_bits_truncate(0o022));
    SigSet::empty().thread_set_mask()?;
    prctl::set_name(&CString::new(format!("writ-{role}"))?)?;
    let instance = directory::trusted(&layout)?;
    Ok((layout, instance))
}

fn close_inherited() -> Result<()> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // One of them was the listing's own, and is closed already.
        let _ = nix::unistd::close(descriptor);
    }
    Ok(())
}

/// `writ up`, or else a service manager.
#[derive(clap::Args)]
pub struct Parent {
    /// The pid of the `writ up` that this process belongs to
    #[arg(long)]
    parent: Option<i32>,
    /// Ask systemd for a cgroup to divide among the steps
    #[arg(long)]
    pub scope: bool,
}

impl Parent {
    /// Then Ctrl-C reaches only `up`, and no role can type into the operator's terminal.
    pub fn leave_terminal(&self) -> Result<()> {
        if self.parent.is_some() {
            nix::unistd::setsid()?;
        }
        Ok(())
    }

    /// Neither the issuer nor the broker needs a network. A service manager takes it away by itself.
    pub fn leave_network(&self) -> Result<()> {
        if self.parent.is_some() && nix::unistd::geteuid().is_root() {
            let why = "cannot make a namespace; as root, writ needs CAP_SYS_ADMIN";
            nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).context(why)?;
        }
        Ok(())
    }

    /// Comes after the change of user, which would undo it.
    pub fn die_with(&self) -> Result<()> {
        if let Some(pid) = self.parent {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            ensure!(nix::unistd::getppid().as_raw() == pid, "`writ up` has ended");
        }
        Ok(())
    }

    pub fn tell_ready(&self) {
        let told = match self.parent {
            Some(_) => writeln!(std::io::stdout()),
            None => sd_notify::notify(&[sd_notify::NotifyState::Ready]),
        };
        if let Err(error) = told {
            let _ = writeln!(std::io::stderr(), "writ: cannot report readiness: {error}");
        }
    }
}
