//! The walls of the git reader. It can read what the workspace's owner can, and do nothing else.

use super::identity;
use super::landlock::{self, Access};
use super::wall::Wall;
use nix::unistd::setfsuid;
use rustix::process::{
    Gid, Resource, Rlimit, Signal, Uid, geteuid, getrlimit, set_parent_process_death_signal, setrlimit,
};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use writ_protocol::Refusal;
use writ_workspace::git::{self, Files};

pub const WALL: Wall =
    Wall { name: "git reader", remedy: "Try again, or ask the operator to run `writ doctor`." };

/// With `openat`, enough to read files, to use memory and to answer. None makes a socket or a process.
const ALLOWED: &[libc::c_long] = &[
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_close,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_fstat,
    libc::SYS_futex,
    libc::SYS_getdents64,
    libc::SYS_getrandom,
    libc::SYS_lseek,
    libc::SYS_madvise,
    libc::SYS_mmap,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_newfstatat,
    libc::SYS_read,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_readlink,
    libc::SYS_readlinkat,
    libc::SYS_recvfrom,
    libc::SYS_rt_sigreturn,
    libc::SYS_sendto,
    libc::SYS_sigaltstack,
    libc::SYS_statfs,
    libc::SYS_statx,
    libc::SYS_write,
];

/// Its uid if root starts it. The owner may be root, or the agent, who must not be able to signal it.
const NOBODY: u32 = 65_534;
/// The most memory that it may use, however an index is made.
const MAX_MEMORY: u64 = 4 << 30;

/// Who a reader becomes if root starts it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    /// The owner's ids, which decide what it can read.
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// Called by the new process before it reads anything but its parent's first message.
/// The parent is told whether every wall stands.
pub fn confine(parent: &UnixStream) -> io::Result<()> {
    let (credentials, _) = git::receive(parent)?;
    let confined = build_walls(&credentials);
    git::send(parent, &confined, &Files::new())?;
    confined.map_err(io::Error::other)
}

fn build_walls(credentials: &Credentials) -> Result<(), Refusal> {
    // An include can name any file, so no directory is left out.
    landlock::restrict(&[("/".into(), Access::Read)], true)?;
    let memory = Some(getrlimit(Resource::Data).current.map_or(MAX_MEMORY, |lower| lower.min(MAX_MEMORY)));
    setrlimit(Resource::Data, Rlimit { current: memory, maximum: memory })
        .map_err(WALL.cannot("limit its memory"))?;
    let keep = match geteuid().is_root() {
        true => leave_root(credentials).map_err(WALL.cannot("take the owner's file access"))?,
        false => CapabilitySet::empty(),
    };
    identity::keep_only(keep)?;
    // Only now: a change of uid clears it. A parent that has ended already has closed its socket.
    set_parent_process_death_signal(Some(Signal::KILL)).map_err(WALL.cannot("tie it to its parent"))?;
    filter_calls().map_err(WALL.cannot("install its seccomp filter"))
}

/// Becomes [`NOBODY`] with the owner's access to files. Returns the capabilities that this takes.
fn leave_root(credentials: &Credentials) -> io::Result<CapabilitySet> {
    let held = thread::capabilities(None)?.effective;
    let groups: Vec<_> = credentials.groups.iter().copied().map(Gid::from_raw).collect();
    let (nobody, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(credentials.gid));
    thread::set_thread_groups(&groups)?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_keep_capabilities(true)?;
    thread::set_thread_res_uid(nobody, nobody, nobody)?;
    // Root's git can read every file, and this capability allows nothing but that.
    if credentials.uid == 0 && held.contains(CapabilitySet::DAC_READ_SEARCH) {
        return Ok(CapabilitySet::DAC_READ_SEARCH);
    }
    let setuid = CapabilitySet::SETUID;
    let sets = CapabilitySets { effective: setuid, permitted: setuid, inheritable: CapabilitySet::empty() };
    thread::set_capabilities(None, sets)?;
    // The call reports no error, only the uid that held before it.
    setfsuid(credentials.uid.into());
    if setfsuid(credentials.uid.into()).as_raw() != credentials.uid {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(CapabilitySet::empty())
}

fn filter_calls() -> Result<(), seccompiler::Error> {
    let mut rules: BTreeMap<_, _> = ALLOWED.iter().map(|&call| (call, Vec::new())).collect();
    // Before ABI 3, Landlock lets a file that is opened for reading be truncated.
    let changes = SeccompCmpOp::MaskedEq((libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) as u64);
    let only_reads = SeccompCondition::new(2, SeccompCmpArgLen::Dword, changes, 0)?;
    rules.insert(libc::SYS_openat, vec![SeccompRule::new(vec![only_reads])?]);
    let (denied, architecture) =
        (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into()?);
    let program: BpfProgram =
        SeccompFilter::new(rules, denied, SeccompAction::Allow, architecture)?.try_into()?;
    seccompiler::apply_filter(&program)
}
