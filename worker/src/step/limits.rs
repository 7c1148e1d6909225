//! The limits that a process carries itself. With a cgroup, that takes over memory and processes.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use writ_jailer::sandbox::wall::Wall;
use writ_protocol::Refusal;
use writ_protocol::job::Limits;

const WALL: Wall = Wall { name: "limits", remedy: "The operator can run `writ doctor`." };

/// Without `limits_data`, the supervisor watches the memory instead, since a sanitizer cannot start under that limit.
pub fn apply(limits: &Limits, in_cgroup: bool, limits_data: bool) -> Result<(), Refusal> {
    let mut wanted = vec![(Resource::Core, 0), (Resource::Fsize, limits.disk)];
    if !in_cgroup {
        wanted.push((Resource::Nproc, limits.processes));
        if limits_data {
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
