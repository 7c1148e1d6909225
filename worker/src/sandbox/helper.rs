//! The walls of the egress process: the machine's network, its system files, and nothing else.

use super::identity::Identity;
use super::landlock::{self, Access};
use super::wall::Wall;
use super::{root, seccomp, settings};
use crate::sys::{Child, Fork};
use nix::sys::signal::SigSet;
use rustix::process::{Pid, Signal, getpid, getppid, set_parent_process_death_signal};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use writ_protocol::{Refusal, text};

const WALL: Wall = Wall {
    name: "egress",
    remedy: "The writ executable must be executable by all. The operator can run `writ doctor`.",
};
const WRIT: &str = "/proc/self/exe";

/// Starts `writ egress` with `control` as its standard input. It is a new program, so that its
/// memory holds no secret of an earlier step. It dies with the supervisor.
pub fn spawn(identity: Identity, control: UnixStream) -> Result<Child, Refusal> {
    let (mut failure, report) = io::pipe().map_err(WALL.cannot("make a pipe"))?;
    let supervisor = getpid();
    let child = Fork { keep: &[control.as_fd(), report.as_fd()], ..Fork::default() }.run(|| {
        let refusal = confine(identity, &control, supervisor).err().unwrap_or_else(|| {
            WALL.cannot("start its process")(Command::new(WRIT).arg0("writ").arg("egress").env_clear().exec())
        });
        (&report).write_all(text::json(&refusal).as_bytes()).map_or(2, |()| 1)
    });
    let child = child.map_err(WALL.cannot("fork"))?;
    drop(report);
    let mut said = Vec::new();
    failure.read_to_end(&mut said).map_err(WALL.cannot("hear from its process"))?;
    serde_json::from_slice(&said).map_or(Ok(child), Err)
}

fn confine(identity: Identity, control: &UnixStream, supervisor: Pid) -> Result<(), Refusal> {
    rustix::stdio::dup2_stdin(control).map_err(WALL.cannot("pass its socket"))?;
    SigSet::empty().thread_set_mask().map_err(WALL.cannot("unblock signals"))?;
    // The resolver's settings are often a link into /run.
    let resolver = std::fs::canonicalize("/etc/resolv.conf").ok();
    let paths = root::SYSTEM.into_iter().chain([WRIT]).map(PathBuf::from).chain(resolver);
    let paths = paths.chain(settings::linked().into_iter().map(|setting| setting.path));
    let rules: Vec<_> = paths.filter(|it| it.exists()).map(|it| (it, Access::Read)).collect();
    landlock::restrict(&rules, true)?;
    identity.assume(&[])?;
    // Only now: a change of uid clears it.
    set_parent_process_death_signal(Some(Signal::KILL)).map_err(WALL.cannot("tie it to the supervisor"))?;
    if getppid() != Some(supervisor) {
        return Err(WALL.cannot("tie it to the supervisor")("that has ended"));
    }
    seccomp::install()
}
