//! The seccomp policy. A call that is not listed fails with ENOSYS, as on an older kernel, which
//! is what makes a C library fall back to one that is.

use Verdict::{Allow, Deny};
use libc::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    /// With this error number.
    Deny(c_int),
    /// Allowed unless the first argument has one of these bits.
    WithoutFlags(c_int),
    /// Allowed for these address families, and for netlink with these protocols.
    Sockets {
        families: &'static [c_int],
        netlink: &'static [c_int],
    },
}

pub type Rules = &'static [(Verdict, &'static [c_long])];

pub const UNLISTED: Verdict = Deny(ENOSYS);

const NAMESPACES: c_int =
    CLONE_NEWNS | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;

#[rustfmt::skip]
pub const COMMON: Rules = &[
    // Use open files.
    (Allow, &[
        SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev,
        SYS_preadv2, SYS_pwritev2, SYS_lseek, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_fcntl,
        SYS_flock, SYS_ioctl, SYS_fsync, SYS_fdatasync, SYS_sync, SYS_syncfs, SYS_ftruncate, SYS_fallocate,
        SYS_fadvise64, SYS_readahead, SYS_sendfile, SYS_splice, SYS_tee, SYS_copy_file_range, SYS_pipe2,
        SYS_getdents64,
    ]),
    // Name files. The mounts and Landlock decide which.
    (Allow, &[
        SYS_openat, SYS_openat2, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs,
        SYS_faccessat, SYS_faccessat2, SYS_readlinkat, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_mkdirat,
        SYS_mknodat, SYS_unlinkat, SYS_renameat2, SYS_linkat, SYS_symlinkat, SYS_truncate, SYS_fchmod,
        SYS_fchmodat, SYS_fchmodat2, SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_umask, SYS_getxattr,
        SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr, SYS_setxattr,
        SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    ]),
    // Manage its own memory.
    (Allow, &[
        SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_mincore, SYS_msync,
        SYS_mlock, SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_membarrier, SYS_memfd_create,
        SYS_mseal, SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect, SYS_get_mempolicy, SYS_set_mempolicy,
        SYS_mbind,
    ]),
    // Start programs. Landlock decides which.
    (Allow, &[SYS_execve, SYS_execveat]),
    // Be a process with threads.
    (Allow, &[
        SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_futex, SYS_futex_waitv, SYS_set_robust_list,
        SYS_get_robust_list, SYS_set_tid_address, SYS_rseq, SYS_prctl, SYS_personality, SYS_getpid,
        SYS_getppid, SYS_gettid, SYS_getpgid, SYS_setpgid, SYS_getsid, SYS_setsid, SYS_pidfd_open,
        SYS_prlimit64, SYS_getrusage, SYS_restart_syscall,
    ]),
    // Learn its ids and change them. Without capabilities that gains nothing.
    (Allow, &[
        SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups,
        SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setfsuid,
        SYS_setfsgid, SYS_setgroups, SYS_capget, SYS_capset,
    ]),
    // Be scheduled.
    (Allow, &[
        SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_setaffinity, SYS_sched_getattr, SYS_sched_setattr,
        SYS_sched_getparam, SYS_sched_setparam, SYS_sched_getscheduler, SYS_sched_setscheduler,
        SYS_sched_get_priority_max, SYS_sched_get_priority_min, SYS_sched_rr_get_interval, SYS_getpriority,
        SYS_setpriority, SYS_ioprio_get, SYS_ioprio_set, SYS_getcpu,
    ]),
    // Send and take signals. The uid and the PID namespace decide to whom.
    (Allow, &[
        SYS_kill, SYS_tkill, SYS_tgkill, SYS_pidfd_send_signal, SYS_rt_sigaction, SYS_rt_sigprocmask,
        SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_rt_sigqueueinfo,
        SYS_rt_tgsigqueueinfo, SYS_sigaltstack, SYS_signalfd4,
    ]),
    // Read the time and wait.
    (Allow, &[
        SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday,
        SYS_times, SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_delete, SYS_timer_gettime,
        SYS_timer_settime, SYS_timer_getoverrun, SYS_timerfd_create, SYS_timerfd_gettime,
        SYS_timerfd_settime,
    ]),
    // Run an event loop.
    (Allow, &[
        SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2,
        SYS_eventfd2, SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch, SYS_io_setup,
        SYS_io_destroy, SYS_io_submit, SYS_io_cancel, SYS_io_getevents,
    ]),
    // Use sockets. The network namespace decides where they lead.
    (Allow, &[
        SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_connect, SYS_shutdown,
        SYS_getsockname, SYS_getpeername, SYS_getsockopt, SYS_setsockopt, SYS_sendto, SYS_recvfrom,
        SYS_sendmsg, SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg,
    ]),
    // Share memory and queues, within its IPC namespace.
    (Allow, &[
        SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
        SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink, SYS_mq_timedsend,
        SYS_mq_timedreceive, SYS_mq_notify, SYS_mq_getsetattr,
    ]),
    // Ask about the machine.
    (Allow, &[
        SYS_uname, SYS_sysinfo, SYS_getrandom,
    ]),
    // Confine itself further.
    (Allow, &[
        SYS_seccomp, SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self,
    ]),
    // A user namespace would bring capabilities back. clone3 is unlisted: a filter cannot read its flags.
    (Verdict::WithoutFlags(NAMESPACES), &[SYS_clone]),
    // vsock ignores network namespaces. Netlink is for listing interfaces and sockets.
    (Verdict::Sockets { families: &[AF_UNIX, AF_INET, AF_INET6], netlink: &[NETLINK_ROUTE, NETLINK_SOCK_DIAG] },
        &[SYS_socket]),
    // Other families have pairs too, and asking for one loads its module.
    (Verdict::Sockets { families: &[AF_UNIX], netlink: &[] }, &[SYS_socketpair]),
    // These would undo the other walls.
    (Deny(EPERM), &[
        SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_open_tree,
        SYS_move_mount, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_mount_setattr,
        SYS_open_by_handle_at,
    ]),
    // These reach into other processes.
    (Deny(EPERM), &[
        SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_process_madvise, SYS_pidfd_getfd,
        SYS_kcmp,
    ]),
    // Key rings belong to a uid, and no namespace here divides them.
    (Deny(EPERM), &[
        SYS_add_key, SYS_request_key, SYS_keyctl,
    ]),
    // Much kernel code that ordinary work does not need. io_uring also bypasses this filter.
    (Deny(EPERM), &[
        SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_io_uring_setup, SYS_io_uring_enter,
        SYS_io_uring_register, SYS_fanotify_init, SYS_vmsplice,
    ]),
    // These run the machine.
    (Deny(EPERM), &[
        SYS_reboot, SYS_kexec_load, SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_swapon,
        SYS_swapoff, SYS_acct, SYS_syslog, SYS_quotactl, SYS_settimeofday, SYS_clock_settime,
        SYS_sethostname, SYS_setdomainname,
    ]),
];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
pub const NATIVE: Rules = &[
    // Older forms of the calls above, and thread-local storage.
    (Allow, &[
        SYS_access, SYS_alarm, SYS_arch_prctl, SYS_chmod, SYS_chown, SYS_creat, SYS_dup2, SYS_epoll_create,
        SYS_epoll_wait, SYS_eventfd, SYS_fork, SYS_futimesat, SYS_getdents, SYS_getpgrp, SYS_getrlimit,
        SYS_inotify_init, SYS_lchown, SYS_link, SYS_lstat, SYS_mkdir, SYS_mknod, SYS_open, SYS_pause,
        SYS_pipe, SYS_poll, SYS_readlink, SYS_rename, SYS_renameat, SYS_rmdir, SYS_select, SYS_setrlimit,
        SYS_signalfd, SYS_stat, SYS_symlink, SYS_sync_file_range, SYS_time, SYS_unlink, SYS_utime,
        SYS_utimes, SYS_vfork,
    ]),
];

/// `renameat`, `sync_file_range`, `getrlimit` and `setrlimit`, for which the libc crate has no names here.
#[cfg(target_arch = "aarch64")]
pub const NATIVE: Rules = &[(Allow, &[38, 84, 163, 164])];

/// `AUDIT_ARCH_*`. Calls made the 32-bit way have other numbers, and are all refused.
#[cfg(target_arch = "x86_64")]
pub const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
pub const ARCHITECTURE: u32 = 0xc000_00b7;
