//! The walls of the egress process and of the courier: the machine's network, its system files, and nothing else.

use crate::sandbox::identity::Identity;
use crate::sandbox::landlock::Access;
use crate::sandbox::wall::Wall;
use crate::sandbox::{SYSTEM, settings};
use crate::sys::Child;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use writ_core::Refusal;

const WALL: Wall = Wall {
    name: "egress",
    remedy: "The writ executable must be executable by all. The operator can run `writ doctor`.",
};
const WRIT: &str = "/proc/self/exe";

/// Starts `writ egress` with a socket as its standard input, and gives the other end.
pub fn start(identity: Identity) -> Result<(Child, UnixStream), Refusal> {
    super::start(c"writ-egress", &[], |control| confine_and_execute(identity, "egress", control), |_, ()| 1)
}

/// Starts `writ courier`, within the same walls, with the broker's socket as its standard input.
pub fn start_courier(identity: Identity, broker: &UnixStream) -> Result<Child, Refusal> {
    let execute = |_: &UnixStream| confine_and_execute(identity, "courier", broker);
    Ok(super::start(c"writ-courier", &[broker.as_fd()], execute, |_, ()| 1)?.0)
}

fn confine_and_execute(identity: Identity, role: &str, input: &UnixStream) -> Result<(), Refusal> {
    rustix::stdio::dup2_stdin(input).map_err(WALL.cannot("pass its socket"))?;
    nix::sys::signal::SigSet::empty().thread_set_mask().map_err(WALL.cannot("unblock signals"))?;
    // The resolver's settings are often a link into /run.
    let resolver = std::fs::canonicalize("/etc/resolv.conf").ok();
    let paths = SYSTEM.into_iter().chain([WRIT]).map(PathBuf::from).chain(resolver);
    let paths = paths.chain(settings::linked().into_iter().map(|setting| setting.path));
    super::confine(identity, None, &paths.map(|path| (path, Access::Read)).collect::<Vec<_>>())?;
    Err(WALL.cannot("start its process")(Command::new(WRIT).arg0("writ").arg(role).env_clear().exec()))
}
