//! The narrower filters of the helpers, which run only writ's own code.

use super::WALL;
use libc::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use std::collections::BTreeMap;
use writ_protocol::Refusal;

/// The most memory that a git reader may use, however an index is made.
const READER_MEMORY: u64 = 4 << 30;

/// With `openat`, enough to read files, to use memory and to answer.
#[rustfmt::skip]
const READING: &[c_long] = &[
    SYS_brk, SYS_clock_gettime, SYS_close, SYS_exit, SYS_exit_group, SYS_fstat, SYS_futex, SYS_getdents64,
    SYS_getrandom, SYS_lseek, SYS_madvise, SYS_mmap, SYS_mremap, SYS_munmap, SYS_newfstatat, SYS_read,
    SYS_readlinkat, SYS_recvfrom, SYS_rt_sigreturn, SYS_sendto, SYS_sigaltstack, SYS_statfs, SYS_statx, SYS_write,
    #[cfg(target_arch = "x86_64")] SYS_readlink,
];

/// What a workspace helper needs besides. None of these runs a program, sends a signal, changes an id or opens a
/// connection.
#[rustfmt::skip]
const WORKSPACE: &[c_long] = &[
    // Change files.
    SYS_openat, SYS_openat2, SYS_mkdirat, SYS_unlinkat, SYS_renameat2, SYS_linkat, SYS_symlinkat, SYS_fchmod,
    SYS_fchmodat, SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_ftruncate, SYS_fallocate, SYS_fsetxattr,
    SYS_fremovexattr, SYS_pwrite64, SYS_writev, SYS_copy_file_range, SYS_sendfile, SYS_fsync, SYS_fdatasync,
    SYS_syncfs, SYS_flock, SYS_memfd_create,
    // Look at them.
    SYS_pread64, SYS_readv, SYS_fstatfs, SYS_faccessat, SYS_faccessat2, SYS_flistxattr, SYS_fgetxattr,
    SYS_fadvise64, SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch,
    // Use the sockets that it has.
    SYS_sendmsg, SYS_recvmsg, SYS_shutdown, SYS_setsockopt, SYS_getsockname, SYS_listen, SYS_ppoll,
    // Be a process with threads.
    SYS_mprotect, SYS_rseq, SYS_set_robust_list, SYS_rt_sigprocmask, SYS_rt_sigaction, SYS_sched_getaffinity,
    SYS_sched_yield, SYS_clock_nanosleep, SYS_nanosleep, SYS_restart_syscall, SYS_getpid, SYS_gettid, SYS_getuid,
    SYS_geteuid, SYS_getgid, SYS_getegid,
];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OLDER_FORMS: &[c_long] = &[
    SYS_open, SYS_mkdir, SYS_rmdir, SYS_unlink, SYS_rename, SYS_renameat, SYS_link, SYS_chmod, SYS_stat, SYS_lstat,
    SYS_poll, SYS_sync_file_range,
];
/// `renameat` and `sync_file_range`, for which the libc crate has no names here.
#[cfg(target_arch = "aarch64")]
const OLDER_FORMS: &[c_long] = &[38, 84];

/// A call that is allowed if the bits under a mask, of its argument with this number, have this value.
type Condition = (c_long, u8, u64, u64);

const WHOLE: u64 = u32::MAX as u64;

const WORKSPACE_CONDITIONS: &[Condition] = &[
    // A thread, and no process.
    (SYS_clone, 0, CLONE_THREAD as u64, CLONE_THREAD as u64),
    // Either end of a datagram pair could send to any socket that has a path.
    (SYS_socketpair, 1, 0xf, SOCK_STREAM as u64),
    // Other commands have a signal sent, and all helpers have one uid.
    (SYS_fcntl, 1, WHOLE, F_DUPFD_CLOEXEC as u64),
    (SYS_fcntl, 1, WHOLE, F_GETFD as u64),
    (SYS_fcntl, 1, WHOLE, F_SETFD as u64),
    (SYS_fcntl, 1, WHOLE, F_GETFL as u64),
    (SYS_fcntl, 1, WHOLE, F_SETFL as u64),
    (SYS_ioctl, 1, WHOLE, FIONBIO as _),
];

pub(crate) fn for_workspace_helper() -> Result<(), Refusal> {
    install(&[READING, WORKSPACE, OLDER_FORMS].concat(), WORKSPACE_CONDITIONS)
        .map_err(WALL.cannot("install a helper's filter"))
}

/// Also limits its memory.
pub fn for_git_reader() -> Result<(), Refusal> {
    let memory =
        Some(getrlimit(Resource::Data).current.map_or(READER_MEMORY, |lower| lower.min(READER_MEMORY)));
    setrlimit(Resource::Data, Rlimit { current: memory, maximum: memory })
        .map_err(WALL.cannot("limit the git reader's memory"))?;
    // Before ABI 3, Landlock lets a file that is opened for reading be truncated.
    let only_reads = (SYS_openat, 2, (O_ACCMODE | O_CREAT | O_TRUNC) as u64, 0);
    install(READING, &[only_reads]).map_err(WALL.cannot("install the git reader's filter"))
}

/// Allows these calls, and others on their `conditions`.
/// Any other fails with ENOSYS, which makes a C library fall back to an older one.
fn install(allowed: &[c_long], conditions: &[Condition]) -> Result<(), seccompiler::Error> {
    let mut rules: BTreeMap<_, _> = allowed.iter().map(|&call| (call, Vec::new())).collect();
    for &(call, argument, mask, value) in conditions {
        let condition =
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(mask), value)?;
        rules.entry(call).or_default().push(SeccompRule::new(vec![condition])?);
    }
    let (denied, architecture) = (SeccompAction::Errno(ENOSYS as u32), std::env::consts::ARCH.try_into()?);
    let program: BpfProgram =
        SeccompFilter::new(rules, denied, SeccompAction::Allow, architecture)?.try_into()?;
    seccompiler::apply_filter(&program)
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixDatagram, UnixStream};

    #[test]
    fn a_workspace_helper_gets_stream_pairs_and_only_the_listed_controls() {
        let works = || {
            let (stream, _) = UnixStream::pair().unwrap();
            stream.try_clone().unwrap().set_nonblocking(true).unwrap();
            [UnixDatagram::pair().is_ok(), rustix::io::ioctl_fionread(&stream).is_ok()]
        };
        assert_eq!(works(), [true; 2]);
        let confined = std::thread::spawn(move || super::for_workspace_helper().ok().map(|()| works()));
        assert_eq!(confined.join().unwrap(), Some([false; 2]));
    }
}
