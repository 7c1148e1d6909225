//! The limits that a process carries itself. With a cgroup, that takes over memory and processes.

use super::processes;
use super::wall::Wall;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use writ_protocol::Refusal;
use writ_protocol::job::Limits;

const WALL: Wall = Wall { name: "limits", remedy: "The operator can run `writ doctor`." };

/// How many files and directories go with `bytes` of disk: one for each 16 KiB, as ext4 reckons.
pub fn inodes(bytes: u64) -> u64 {
    (bytes >> 14).max(10_000)
}

/// Bytes and inodes of `/tmp`, `/dev/shm` and the home together, which are held in memory.
pub fn temporary_space(limits: &Limits) -> (u64, u64) {
    // The floor leaves room for what writ puts there itself.
    let bytes = limits.disk.min(limits.memory).clamp(1 << 20, 1 << 40);
    (bytes, inodes(bytes) + 50_000)
}

pub fn apply(limits: &Limits, in_cgroup: bool, is_builtin: bool) -> Result<(), Refusal> {
    let mut wanted = vec![(Resource::Core, 0), (Resource::Fsize, limits.disk)];
    if !in_cgroup {
        wanted.push((Resource::Nproc, limits.processes));
        // `init` watches a program's memory if it can, since a sanitizer cannot start under this limit.
        if is_builtin || !processes::are_visible() {
            wanted.push((Resource::Data, limits.memory));
        }
    }
    for (resource, limit) in wanted {
        let limit = Some(getrlimit(resource).maximum.map_or(limit, |it| it.min(limit)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })
            .map_err(WALL.cannot(format!("set the {resource:?} limit")))?;
    }
    Ok(())
}
