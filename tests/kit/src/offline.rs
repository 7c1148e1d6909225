//! A network of a test's own.

use crate::{Run, needs};
use std::process::Command;

/// Moves this thread, and all that it starts from now on, to a new network namespace that has only loopback.
pub fn keep_to_loopback() {
    needs::root();
    let ip = needs::program("ip");
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
    Command::new(ip).args(["link", "set", "lo", "up"]).run().ok();
}
