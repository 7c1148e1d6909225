//! Child processes that run a function. Only a process with one thread may make them.

use super::checked;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

const CLONE_INTO_CGROUP: u64 = 1 << 33;

#[derive(Default)]
pub struct Fork<'a> {
    /// `CLONE_NEW*` flags.
    pub namespaces: libc::c_int,
    /// A cgroup to start in. Moving there later would wait on a machine-wide lock.
    pub cgroup: Option<BorrowedFd<'a>>,
    /// The only descriptors, besides the standard three, that stay open in the child.
    pub keep: &'a [BorrowedFd<'a>],
}

impl Fork<'_> {
    /// Runs `body` in a copy of this process, which exits with its result and runs no destructors.
    /// `body` must use no descriptor from before the fork but those in `keep`.
    pub fn run(self, body: impl FnOnce() -> i32) -> io::Result<Child> {
        let mut pidfd: RawFd = -1;
        let (flags, pidfd_at) = ((self.namespaces | libc::CLONE_PIDFD) as u64, &raw mut pidfd);
        let signal = libc::SIGCHLD as u64;
        let result = if let Some(cgroup) = self.cgroup {
            let (flags, cgroup) = (flags | CLONE_INTO_CGROUP, cgroup.as_raw_fd() as u64);
            let arguments = [flags, pidfd_at as u64, 0, 0, signal, 0, 0, 0, 0, 0, cgroup];
            // SAFETY: as below; `arguments` is laid out as `struct clone_args`.
            unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) }
        } else {
            // SAFETY: with no stack and no CLONE_VM this is fork(2). There is no other thread, so
            // the child inherits no held lock. The kernel writes one descriptor to `pidfd`.
            unsafe { libc::syscall(libc::SYS_clone, flags | signal, 0_usize, pidfd_at, 0_usize, 0_usize) }
        };
        if let Some(pid) = Pid::from_raw(checked(result)? as i32) {
            // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
            return Ok(Child { pid, pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) } });
        }
        let status =
            close_all_but(self.keep).map_or(1, |()| catch_unwind(AssertUnwindSafe(body)).unwrap_or(101));
        // SAFETY: `_exit` is always sound. It keeps the child from running its parent's destructors.
        unsafe { libc::_exit(status) }
    }
}

/// Closes, in a child, a descriptor whose owner is in a frame of the parent's, to which the child never returns.
pub fn close_inherited(descriptor: &impl AsRawFd) {
    let _ = nix::unistd::close(descriptor.as_raw_fd());
}

fn close_all_but(keep: &[BorrowedFd]) -> io::Result<()> {
    let mut kept: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    kept.sort_unstable();
    let mut first = 3;
    for end in kept.into_iter().chain([u32::MAX]) {
        if first < end {
            // SAFETY: the owners of these descriptors are in frames that the child never returns to.
            checked(unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) })?;
        }
        first = first.max(end.saturating_add(1));
    }
    Ok(())
}

/// Readable once the process has ended. Dropping it kills and reaps the process.
#[derive(Debug)]
pub struct Child {
    pid: Pid,
    pidfd: OwnedFd,
}

impl Child {
    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn kill(&self) {
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    /// Reaps it. The exit status is `None` after a signal.
    pub fn wait(&self) -> Option<i32> {
        let wait = || rustix::process::waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED);
        rustix::io::retry_on_intr(wait).ok()??.exit_status()
    }

    pub fn ends_within(&self, time: Duration) -> bool {
        readable(&[self.as_fd()], Some(time))[0]
    }
}

impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        self.wait();
    }
}

/// Waits until one of `fds` can be read or has closed, and says which. It may wake early.
pub fn readable(fds: &[BorrowedFd], timeout: Option<Duration>) -> Vec<bool> {
    let mut polled: Vec<_> = fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let timeout = timeout.and_then(|time| Timespec::try_from(time).ok());
    let _ = rustix::event::poll(&mut polled, timeout.as_ref());
    polled.iter().map(|fd| !fd.revents().is_empty()).collect()
}
