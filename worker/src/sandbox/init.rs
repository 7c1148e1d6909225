//! The sandbox's first process. It builds the walls, starts the worker inside them, and sees to it
//! that nothing the worker started outlives the step.

use super::blueprint::Blueprint;
use super::root::Root;
use super::view::{self, Bench};
use super::wall::Wall;
use super::worker::Worker;
use super::{Cue, Ends, Report, identity, loopback, namespaces, processes};
use crate::sys::{Child, Fork, readable};
use nix::sys::signal::{SigSet, Signal::SIGCHLD};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::CapabilitySet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};
use writ_ipc::link::Link;
use writ_protocol::Refusal;
use writ_protocol::receipt::End;

pub const WALL: Wall =
    Wall { name: "process", remedy: "The machine may be short of memory, processes or descriptors." };

pub fn main(bench: &Bench, ends: &Ends, cgroup: Option<BorrowedFd>) -> i32 {
    let Ok(mut supervisor) = ends.init.try_clone().map(Link::new) else { return 1 };
    let report = match live(bench, ends, cgroup, &mut supervisor) {
        Ok(end) => Report::Ended { end, filled_temporary_space: root_is_full() },
        Err(refusal) => Report::Failed(refusal),
    };
    end_all();
    let reported = supervisor.send(0, &report);
    // Taking the namespaces down is slow, so it waits until the step has been answered.
    while loopback::serve(&ends.loopback) {}
    reported.map_or(1, |()| 0)
}

fn live(
    bench: &Bench,
    ends: &Ends,
    cgroup: Option<BorrowedFd>,
    supervisor: &mut Link,
) -> Result<End, Refusal> {
    let blueprint = bench.blueprint;
    process::umask(rustix::fs::Mode::empty());
    namespaces::enter(blueprint, ends.network.as_ref().map(File::as_fd))?;
    ends.network.iter().for_each(close_inherited);
    std::fs::create_dir_all(bench.directory).map_err(view::STORAGE.cannot("make the view's directory"))?;
    let root = Root::enter(bench)?;

    // Without a PID namespace, this is what brings orphans here.
    process::set_child_subreaper(Some(process::getpid())).map_err(WALL.cannot("adopt orphans"))?;
    let children = SigSet::from(SIGCHLD);
    children.thread_block().map_err(WALL.cannot("block SIGCHLD"))?;
    let deaths =
        SignalFd::with_flags(&children, SfdFlags::SFD_CLOEXEC).map_err(WALL.cannot("watch children"))?;
    let (gate, mut opener) = io::pipe().map_err(WALL.cannot("make a pipe"))?;
    let keep = [ends.worker.as_fd(), ends.output.as_fd(), gate.as_fd()];
    let worker = Worker { blueprint, ends, rules: &root.rules, gate: &gate, in_cgroup: cgroup.is_some() };
    let worker = Fork { namespaces: 0, cgroup, keep: &keep }.run(|| worker.main(bench.job));
    let worker = worker.map_err(WALL.cannot("start the worker"))?;
    // Or the supervisor could wait for ever to write a long order to a worker that has died.
    close_inherited(&ends.worker);
    supervisor.send(0, &Report::Ready).map_err(WALL.cannot("reach the supervisor"))?;

    let Some(Cue::Arm) = next_cue(supervisor, ends, Some(&worker)) else { return Ok(End::Killed) };
    root.complete(blueprint)?;
    view::freshen(blueprint)?;
    identity::keep_only(CapabilitySet::KILL)?;
    let _ = opener.write_all(b"a");
    let Some(Cue::Go { within }) = next_cue(supervisor, ends, None) else { return Ok(End::Killed) };
    let _ = opener.write_all(b"g");
    Ok(run(&worker, &deaths, ends, within, cgroup.is_none().then_some(blueprint)))
}

/// The sandbox's root is the tmpfs that holds its temporary files and its home.
fn root_is_full() -> bool {
    rustix::fs::statvfs("/").is_ok_and(|root| root.f_bfree == 0 || root.f_ffree == 0)
}

/// Its owner is in a frame of the supervisor's, which this process never returns to.
fn close_inherited(descriptor: &impl AsRawFd) {
    let _ = nix::unistd::close(descriptor.as_raw_fd());
}

/// Gives up if `worker` dies, so that the supervisor never waits for one that cannot answer.
fn next_cue(supervisor: &mut Link, ends: &Ends, worker: Option<&Child>) -> Option<Cue> {
    let watched = [ends.init.as_fd(), ends.loopback.as_fd()].into_iter().chain(worker.map(Child::as_fd));
    let watched: Vec<_> = watched.collect();
    while !supervisor.has_buffered() {
        match readable(&watched, None)[..] {
            [true, ..] => break,
            [_, _, true] => return None,
            [_, true, ..] if !loopback::serve(&ends.loopback) => return None,
            _ => {}
        }
    }
    Some(supervisor.receive().ok()??.body)
}

/// The supervisor ends a step by closing its socket, which it also does by dying. The deadline
/// is for a supervisor that is held up, as by a broker that does not read. For the same reason it is
/// this process that watches the limits in `without_cgroup`.
fn run(
    worker: &Child,
    deaths: &SignalFd,
    ends: &Ends,
    within: Duration,
    without_cgroup: Option<&Blueprint>,
) -> End {
    let started = Instant::now();
    let mut next_look = without_cgroup.map_or(within, |blueprint| processes::pause(blueprint, 0));
    loop {
        if started.elapsed() >= within {
            return End::TimedOut;
        }
        if let Some(blueprint) = without_cgroup
            && started.elapsed() >= next_look
        {
            match processes::check(blueprint) {
                Ok(pause) => next_look = started.elapsed() + pause,
                Err(limit) => return End::Limit(limit.to_owned()),
            }
        }
        let left = within.min(next_look).saturating_sub(started.elapsed());
        let ready = readable(&[deaths.as_fd(), ends.init.as_fd(), ends.loopback.as_fd()], Some(left));
        if ready[0] {
            let _ = deaths.read_signal();
        }
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if pid == worker.pid() {
                let signalled = || End::Signalled(status.terminating_signal().unwrap_or(0));
                return status.exit_status().map_or_else(signalled, End::Exited);
            }
        }
        if ready[1] || (ready[2] && !loopback::serve(&ends.loopback)) {
            return End::Killed;
        }
    }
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
            for child in children.split_whitespace().filter_map(|it| Pid::from_raw(it.parse().ok()?)) {
                let _ = process::kill_process(child, Signal::KILL);
            }
        }
        let _ = process::wait(WaitOptions::empty());
    }
}
