//! The sandbox's first process. It builds the walls, starts the worker inside them, and sees to it
//! that nothing the worker started outlives the step.

use super::root::Root;
use super::view::{self, Builder};
use super::wall::Wall;
use super::worker::{self, Confined, Step};
use super::{Command, Deadline, Ending, Ends, Report, identity, loopback, namespaces};
use crate::channel;
use crate::sys::{Child, Fork, close_inherited, readable};
use nix::sys::signal::{SigSet, Signal::SIGCHLD};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::CapabilitySet;
use serde::de::DeserializeOwned;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};
use writ_core::Refusal;

pub const WALL: Wall =
    Wall { name: "process", remedy: "The machine may be short of memory, processes or descriptors." };

pub fn main(builder: &Builder, ends: &Ends, cgroup: Option<BorrowedFd>, step: Step) -> i32 {
    let _ = rustix::thread::set_name(c"writ-init");
    let report = match live(builder, ends, cgroup, step) {
        Ok(end) => Report::Ended { end, filled_temporary_space: root_is_full() },
        Err(refusal) => Report::Failed(refusal),
    };
    end_all();
    let reported = channel::send(&ends.init, &report, &[]);
    // Taking the namespaces down is slow, so it waits until the step has been answered.
    let _ = ends.loopback.set_nonblocking(false);
    while loopback::serve(&ends.loopback) {}
    reported.map_or(1, |()| 0)
}

fn live(builder: &Builder, ends: &Ends, cgroup: Option<BorrowedFd>, step: Step) -> Result<Ending, Refusal> {
    let blueprint = builder.blueprint;
    std::fs::create_dir(builder.directory).map_err(view::STORAGE.cannot("make the view's directory"))?;
    process::umask(rustix::fs::Mode::empty());
    namespaces::enter(blueprint)?;
    let root = Root::enter(builder)?;
    if blueprint.has_network {
        loopback::take_all_addresses()?;
    }

    // Without a PID namespace, this is what brings orphans here.
    process::set_child_subreaper(Some(process::getpid())).map_err(WALL.cannot("adopt orphans"))?;
    let children = SigSet::from(SIGCHLD);
    children.thread_block().map_err(WALL.cannot("block SIGCHLD"))?;
    let deaths =
        SignalFd::with_flags(&children, SfdFlags::SFD_CLOEXEC).map_err(WALL.cannot("watch children"))?;
    let (gate, mut opener) = io::pipe().map_err(WALL.cannot("make a pipe"))?;
    let keep = [ends.worker.as_fd(), ends.output.as_fd(), gate.as_fd()];
    let (user, home, in_cgroup) = (&blueprint.user, &blueprint.home, cgroup.is_some());
    let confined = Confined { socket: &ends.worker, gate: &gate, user, home, in_cgroup };
    let worker = Fork { namespaces: 0, cgroup, keep: &keep }
        .run(|| worker::main(blueprint, ends, &root.rules, || step(confined)))
        .map_err(WALL.cannot("start the worker"))?;
    // Or the supervisor could wait for ever to write a long order to a worker that has died.
    close_inherited(&ends.worker);
    channel::send(&ends.init, &Report::Ready, &[]).map_err(WALL.cannot("reach the jailer"))?;

    let Some(Deadline { timeout, time_left }) = next_message(ends, Some(&worker)) else {
        return Ok(Ending::Unstarted);
    };
    let told_at = Instant::now();
    let Some(Command::Prepare) = next_message(ends, Some(&worker)) else { return Ok(Ending::Unstarted) };
    root.complete(blueprint)?;
    view::freshen(blueprint)?;
    identity::keep_only(CapabilitySet::KILL | loopback::capabilities(blueprint))?;
    let _ = opener.write_all(b"p");
    let Some(Command::Start) = next_message(ends, None) else { return Ok(Ending::Unstarted) };
    let Some(time_left) = time_left.checked_sub(told_at.elapsed()) else { return Ok(Ending::Unstarted) };
    // Half a request, or an answer that is never read, must not hold this process past the deadline.
    ends.loopback.set_nonblocking(true).map_err(WALL.cannot("keep the step's deadline"))?;
    let _ = opener.write_all(b"s");
    Ok(run(&worker, &deaths, ends, timeout.min(time_left)))
}

/// The sandbox's root is the tmpfs that holds its temporary files and its home.
pub fn root_is_full() -> bool {
    rustix::fs::statvfs("/").is_ok_and(|root| root.f_bfree == 0 || root.f_ffree == 0)
}

/// Gives up if `worker` dies, so that the supervisor never waits for one that cannot answer.
fn next_message<T: DeserializeOwned>(ends: &Ends, worker: Option<&Child>) -> Option<T> {
    let watched = [ends.init.as_fd(), ends.loopback.as_fd()].into_iter().chain(worker.map(Child::as_fd));
    let watched: Vec<_> = watched.collect();
    loop {
        match readable(&watched, None)[..] {
            [true, ..] => return Some(channel::receive(&ends.init).ok()?.0),
            [_, _, true] => return None,
            [_, true, ..] if !loopback::serve(&ends.loopback) => return None,
            _ => {}
        }
    }
}

/// The supervisor ends a step by closing its socket, which it also does by dying.
fn run(worker: &Child, deaths: &SignalFd, ends: &Ends, within: Duration) -> Ending {
    let started = Instant::now();
    while let Some(left) = within.checked_sub(started.elapsed()) {
        let ready = readable(&[deaths.as_fd(), ends.init.as_fd(), ends.loopback.as_fd()], Some(left));
        if ready[0] {
            let _ = deaths.read_signal();
        }
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if pid == worker.pid() {
                let signalled = || Ending::Signalled(status.terminating_signal().unwrap_or(0));
                return status.exit_status().map_or_else(signalled, Ending::Exited);
            }
        }
        if ready[1] || (ready[2] && !loopback::serve(&ends.loopback)) {
            return Ending::Killed;
        }
    }
    Ending::TimedOut
}

/// Returns once this process has no descendant left.
fn end_all() {
    let own = process::getpid();
    while !matches!(process::wait(WaitOptions::NOHANG), Err(rustix::io::Errno::CHILD)) {
        if own.is_init() {
            // All in this PID namespace, at once.
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(-1), nix::sys::signal::SIGKILL);
        } else {
            // A child's pid cannot be reused before it is reaped here. Its own children come next.
            let children = std::fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
            for child in children.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
                let _ = process::kill_process(child, Signal::KILL);
            }
        }
        let _ = process::wait(WaitOptions::empty());
    }
}
