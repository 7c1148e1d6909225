//! The limits that a process carries itself. With a cgroup, that takes over memory and processes.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs;
use std::path::Path;
use writ_jailer::sandbox::wall::Wall;
use writ_protocol::Refusal;
use writ_protocol::job::{Job, Limits};

const WALL: Wall = Wall { name: "limits", remedy: "The operator can run `writ doctor`." };
/// The most of git's pack files whose size is looked at.
const MAX_PACK_FILES: usize = 1000;

/// Without `limits_data`, the supervisor watches the memory instead, since a sanitizer cannot start under that limit.
pub fn apply(limits: &Limits, file_size: u64, in_cgroup: bool, limits_data: bool) -> Result<(), Refusal> {
    let mut wanted = vec![(Resource::Core, 0), (Resource::Fsize, file_size)];
    if !in_cgroup {
        wanted.push((Resource::Nproc, limits.processes));
        if limits_data {
            wanted.push((Resource::Data, limits.memory));
        }
    }
    for (resource, limit) in wanted {
        let limit = Some(getrlimit(resource).maximum.map_or(limit, |maximum| maximum.min(limit)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })
            .map_err(WALL.cannot(format!("set the {resource:?} limit")))?;
    }
    Ok(())
}

/// The size of the largest file that a program may make. When git touches a pack, the view makes an empty file of the
/// pack's size, and the kernel holds that to the same limit. The supervisor's count still holds it to `limits.disk`.
pub fn largest_file(job: &Job) -> u64 {
    let Some(workspace) = &job.workspace else { return job.limits.disk };
    let packs = match &workspace.git {
        Some(git) => Path::new(&git.path).join("objects/pack"),
        None => Path::new(&workspace.root.path).join(".git/objects/pack"),
    };
    let packs = fs::read_dir(packs).into_iter().flatten().flatten().take(MAX_PACK_FILES);
    packs.filter_map(|pack| Some(pack.metadata().ok()?.len())).fold(job.limits.disk, u64::max)
}
