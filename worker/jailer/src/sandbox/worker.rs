//! The process that becomes the step. It gives up all privilege first, and only then hears what to do.

use super::blueprint::Blueprint;
use super::init::WALL;
use super::landlock::{self, Access};
use super::{Ends, Report};
use crate::channel;
use rustix::stdio;
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use writ_core::Refusal;

/// What the worker's own program is given, inside all the walls but seccomp. Its standard output and error are the step's.
pub struct Confined<'a> {
    /// It is to say [`Report::Ready`] here. The jailer then names the target, and the supervisor sends the rest.
    pub socket: &'a UnixStream,
    /// Gives one byte once the last mount is in place, and another when the step may start.
    pub gate: &'a PipeReader,
    pub user: &'a str,
    pub home: &'a Path,
    pub in_cgroup: bool,
}

pub(super) type Step<'a> = &'a dyn Fn(Confined) -> Result<(), Refusal>;

pub(super) fn main(
    blueprint: &Blueprint,
    ends: &Ends,
    rules: &[(PathBuf, Access)],
    step: impl FnOnce() -> Result<(), Refusal>,
) -> i32 {
    let Err(refusal) = confine(blueprint, ends, rules).and_then(|()| step()) else { return 0 };
    let _ = channel::send(&ends.worker, &Report::Failed(refusal), &[]);
    127
}

fn confine(blueprint: &Blueprint, ends: &Ends, rules: &[(PathBuf, Access)]) -> Result<(), Refusal> {
    rustix::process::setsid().map_err(WALL.cannot("start a session"))?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    crate::sys::reset_signals().map_err(WALL.cannot("reset signals"))?;
    redirect(blueprint, ends).map_err(WALL.cannot("set up standard input and output"))?;
    // If the machine runs out of memory before a limit is noticed, the kernel is to kill a step first.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    landlock::restrict(rules, !blueprint.system)?;
    blueprint.identity.assume(&blueprint.groups)
}

fn redirect(blueprint: &Blueprint, ends: &Ends) -> io::Result<()> {
    // Opening /dev/stdout opens the pipe anew, which only its owner may do.
    std::os::unix::fs::fchown(&ends.output, Some(blueprint.identity.uid), None)?;
    stdio::dup2_stdin(File::open("/dev/null")?)?;
    stdio::dup2_stdout(&ends.output)?;
    Ok(stdio::dup2_stderr(&ends.output)?)
}
