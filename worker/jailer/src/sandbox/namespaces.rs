//! The namespace wall: a step has its own mounts, processes, IPC, host name, and a network with only a loopback.

use super::blueprint::Blueprint;
use super::wall::Wall;
use nix::sched::{CloneFlags, unshare};
use rustix::mount::MountPropagationFlags as Propagation;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use std::fs;
use std::os::fd::AsFd;
use writ_core::Refusal;

pub fn wall(blueprint: &Blueprint) -> Wall {
    let remedy = if blueprint.identity.single_user {
        "Single-user mode needs unprivileged user namespaces, which containers and Ubuntu 24.04 often \
         forbid. Start writ as root on the machine itself: `sudo writ install --agent USER`."
    } else {
        "Run writ on the machine itself, or in a container that has CAP_SYS_ADMIN and allows namespaces."
    };
    Wall { name: "namespace", remedy }
}

/// The namespaces that a process must be born in. The slow ones are left to [`enter`], so that the
/// jailer does not wait for them.
pub fn at_birth(blueprint: &Blueprint) -> libc::c_int {
    let user = if blueprint.identity.single_user { libc::CLONE_NEWUSER } else { 0 };
    user | if blueprint.system { 0 } else { libc::CLONE_NEWPID }
}

pub fn enter(blueprint: &Blueprint) -> Result<(), Refusal> {
    let (wall, identity) = (wall(blueprint), blueprint.identity);
    if identity.single_user {
        // The maps of an undumpable process belong to root.
        set_dumpable_behavior(DumpableBehavior::Dumpable).map_err(wall.cannot("reach its own id maps"))?;
        let maps = [
            ("setgroups", "deny".to_owned()),
            ("uid_map", format!("{0} {0} 1", identity.uid)),
            ("gid_map", format!("{0} {0} 1", identity.gid)),
        ];
        for (file, text) in maps {
            fs::write(format!("/proc/self/{file}"), text)
                .map_err(wall.cannot(format!("write its {file}")))?;
        }
    }
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS)
        .map_err(wall.cannot("make mount, IPC and UTS namespaces"))?;
    rustix::mount::mount_change("/", Propagation::PRIVATE | Propagation::REC)
        .map_err(wall.cannot("keep its mounts to itself"))?;
    if blueprint.system {
        return Ok(());
    }
    // The one name that resolves with no network.
    rustix::system::sethostname(b"localhost").map_err(wall.cannot("set the host name"))?;
    unshare(CloneFlags::CLONE_NEWNET).map_err(wall.cannot("make a network namespace"))?;
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)
        .map_err(wall.cannot("open a socket in it"))?;
    crate::sys::raise_loopback(socket.as_fd()).map_err(wall.cannot("bring up its loopback"))
}

/// For the receipt.
pub fn names(blueprint: &Blueprint) -> String {
    let user = if blueprint.identity.single_user { "user," } else { "" };
    format!("namespaces:{user}mount,ipc,uts{}", if blueprint.system { "" } else { ",pid,net" })
}
