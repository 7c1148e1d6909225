//! Asking systemd for a cgroup that `writ up` may divide among its steps.

use crate::deploy::system;
use std::fs;
use std::time::{Duration, Instant};
use writ_worker::cgroup;

/// How long systemd has to answer, and then to move this process.
const PATIENCE: Duration = Duration::from_secs(5);

/// Whether systemd started this very process. Its steps must then stay under that unit's limits, and it is for the
/// unit to say `Delegate=yes`.
pub fn is_a_service() -> bool {
    std::env::var("SYSTEMD_EXEC_PID").is_ok_and(|pid| pid == std::process::id().to_string())
}

/// Moves the broker into a delegated scope before it starts the launcher, unless it has a delegated cgroup already.
/// `writ up` itself stays in its login session, so a user's systemd lives as long as it does.
/// Where systemd is absent or refuses, nothing moves, and the review says what that means.
pub fn enter() {
    // In another PID namespace than systemd's, this process's number would name some other process to it.
    let shares_pids = fs::read_to_string("/proc/1/comm").is_ok_and(|name| name == "systemd\n");
    let is_unified = fs::exists("/sys/fs/cgroup/cgroup.controllers").unwrap_or(false);
    if !system::has_systemd() || !shares_pids || !is_unified || cgroup::delegated().is_some() {
        return;
    }
    let name = format!("{}{}.scope", cgroup::SCOPE_PREFIX, writ_ipc::random::id('u'));
    let mut busctl = system::command("busctl");
    if !nix::unistd::geteuid().is_root() {
        busctl.arg("--user").env("XDG_RUNTIME_DIR", format!("/run/user/{}", nix::unistd::geteuid()));
    }
    busctl.arg(format!("--timeout={}", PATIENCE.as_secs())).arg("--allow-interactive-authorization=no");
    busctl.args(["call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"]);
    busctl.args([
        "org.freedesktop.systemd1.Manager",
        "StartTransientUnit",
        "ssa(sv)a(sa(sv))",
        &name,
        "fail",
    ]);
    // Four properties, and no auxiliary units. With `Delegate`, a step that runs out of memory does not stop the scope.
    busctl.args(["4", "PIDs", "au", "1", &std::process::id().to_string(), "Delegate", "b", "true"]);
    busctl.args(["TasksMax", "t", &u64::MAX.to_string(), "CollectMode", "s", "inactive-or-failed", "0"]);
    if system::output(&mut busctl).is_err() {
        return;
    }
    // The answer says only that the scope's start is queued.
    let asked = Instant::now();
    while asked.elapsed() < PATIENCE && !cgroup::of("self").is_some_and(|own| own.ends_with(&name)) {
        std::thread::sleep(Duration::from_millis(5));
    }
}
