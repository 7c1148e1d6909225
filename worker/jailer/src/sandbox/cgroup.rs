//! The cgroup wall: memory and processes for a step as a whole, where systemd has delegated a cgroup.

use super::wall::Wall;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use writ_core::Refusal;
use writ_core::terms::Limits;

const WALL: Wall = Wall {
    name: "cgroup",
    remedy: "Restart `writ up`, or the service with `sudo systemctl restart writ-broker`. Then run `writ doctor`.",
};
/// A cgroup that has controllers for its children may hold no process itself.
pub const OURS: &str = "writ-main";
/// How the name begins of a scope that `writ up` has had delegated.
pub const SCOPE_PREFIX: &str = "writ-up-";

/// The cgroup of a process, which is named as in `/proc`.
pub fn of(process: &str) -> Option<PathBuf> {
    let memberships = fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
    Some(Path::new("/sys/fs/cgroup").join(memberships.lines().find_map(|line| line.strip_prefix("0::/"))?))
}

/// The caller's cgroup, if it was delegated to writ and has the controllers that steps need.
pub fn delegated() -> Option<PathBuf> {
    let own = of("self")?;
    let unit = if own.ends_with(OURS) { own.parent()? } else { &own };
    let name = unit.file_name()?.to_str()?;
    let is_marked = |mark| rustix::fs::getxattr(unit, mark, &mut [0; 1]).is_ok();
    // A user's manager may leave no mark, but `writ up` asks for no scope without delegation.
    let is_delegated =
        is_marked("trusted.delegate") || is_marked("user.delegate") || name.starts_with(SCOPE_PREFIX);
    // One that other programs run in was delegated to them, and they are not ours to move.
    let is_writ =
        |pid| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.starts_with("writ"));
    let is_ours =
        name.starts_with("writ") || fs::read_to_string(unit.join("cgroup.procs")).ok()?.lines().all(is_writ);
    (is_delegated && is_ours && has_controllers(&unit.join("cgroup.controllers"))).then(|| unit.to_owned())
}

pub fn has_controllers(list: &Path) -> bool {
    let names = fs::read_to_string(list).unwrap_or_default();
    ["memory", "pids"].iter().all(|needed| names.split_whitespace().any(|name| name == *needed))
}

/// The cgroup that writ may divide.
pub struct Delegated(PathBuf);

impl Delegated {
    pub fn find() -> Option<Self> {
        let unit = &delegated()?;
        let divided = divide(unit);
        let warn = |error: &io::Error| tracing::warn!(%error, ?unit, "steps get no cgroup");
        divided.inspect_err(warn).ok().map(|()| Self(unit.to_owned()))
    }

    pub fn child(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

fn divide(unit: &Path) -> io::Result<()> {
    fs::create_dir_all(unit.join(OURS))?;
    for pid in fs::read_to_string(unit.join("cgroup.procs"))?.lines() {
        // It may have ended. If it could not be moved, the next write fails.
        let _ = fs::write(unit.join(OURS).join("cgroup.procs"), pid);
    }
    // With this one, jobs share the processors equally, however many processes each has. Steps run without it too.
    let _ = fs::write(unit.join("cgroup.subtree_control"), "+cpu");
    fs::write(unit.join("cgroup.subtree_control"), "+memory +pids")
}

/// Holds the steps of one session, which run one at a time.
pub struct Cgroup {
    path: PathBuf,
    directory: File,
}

impl Cgroup {
    pub fn make(path: &Path, limits: &Limits) -> Result<Self, Refusal> {
        fs::create_dir_all(path).map_err(WALL.cannot(format!("make {}", path.display())))?;
        let set = |file: &str, value: u64| {
            fs::write(path.join(file), value.to_string()).map_err(WALL.cannot(format!("set {file}")))
        };
        set("memory.max", limits.memory)?;
        set("memory.oom.group", 1)?;
        set("pids.max", limits.processes.min(4 << 20))?;
        if path.join("memory.swap.max").exists() {
            set("memory.swap.max", 0)?;
        }
        let directory = File::open(path).map_err(WALL.cannot(format!("open {}", path.display())))?;
        Ok(Self { path: path.to_owned(), directory })
    }

    pub fn kill(&self) {
        let _ = fs::write(self.path.join("cgroup.kill"), "1");
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}

/// Kills whatever is left in it first.
pub fn remove(path: &Path) {
    let _ = fs::write(path.join("cgroup.kill"), "1");
    for _ in 0..200 {
        match fs::remove_dir(path) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
            _ => return,
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}
