//! The walls of the egress process: the machine's network, its system files, and nothing else.

use crate::sandbox::identity::Identity;
use crate::sandbox::landlock::Access;
use crate::sandbox::wall::Wall;
use crate::sandbox::{SYSTEM, settings};
use crate::sys::Child;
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
    let confine_and_execute = |control: &UnixStream| {
        rustix::stdio::dup2_stdin(control).map_err(WALL.cannot("pass its socket"))?;
        nix::sys::signal::SigSet::empty().thread_set_mask().map_err(WALL.cannot("unblock signals"))?;
        // The resolver's settings are often a link into /run.
        let resolver = std::fs::canonicalize("/etc/resolv.conf").ok();
        let paths = SYSTEM.into_iter().chain([WRIT]).map(PathBuf::from).chain(resolver);
        let paths = paths.chain(settings::linked().into_iter().map(|setting| setting.path));
        super::confine(identity, None, &paths.map(|path| (path, Access::Read)).collect::<Vec<_>>())?;
        Err(WALL.cannot("start its process")(
            Command::new(WRIT).arg0("writ").arg("egress").env_clear().exec(),
        ))
    };
    super::start(c"writ-egress", &[], confine_and_execute, |_, ()| 1)
}
