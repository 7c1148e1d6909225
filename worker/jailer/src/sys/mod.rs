//! The system calls that have no safe wrapper. All of writ's `unsafe` is here.

#![allow(unsafe_code)]

mod child;

pub use child::{Child, Fork, close_inherited, readable};

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Sets `MOUNT_ATTR_*` flags on a detached mount and all below it, and maps its ids through `idmap`.
pub fn set_mount_attributes(tree: BorrowedFd, flags: u64, idmap: Option<BorrowedFd>) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: flags | idmap.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation: 0,
        userns_fd: idmap.map_or(0, |namespace| namespace.as_raw_fd() as u64),
    };
    let (at, size) = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&attributes));
    // SAFETY: the path is a C string, and the kernel reads `size` bytes of `attributes`.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            at,
            &raw const attributes,
            size,
        )
    };
    checked(result).map(drop)
}

/// Brings up `lo` in the network namespace that `socket` belongs to.
pub fn raise_loopback(socket: BorrowedFd) -> io::Result<()> {
    // SAFETY: `ifreq` is plain data, for which all zeroes is a value.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) };
    checked(result.into()).map(drop)
}

/// Unblocks every signal and gives it its default action, whatever writ was started with.
pub fn reset_signals() -> io::Result<()> {
    // The kernel's `struct sigaction` for SIG_DFL, and its empty mask. The C library would skip its own signals.
    let (zeroes, mask_size) = ([0_u64; 4], size_of::<u64>());
    for signal in (1..=64).filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal)) {
        // SAFETY: the kernel reads one `struct sigaction`, which names no handler.
        checked(unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, zeroes.as_ptr(), 0_usize, mask_size)
        })?;
    }
    Ok(nix::sys::signal::SigSet::empty().thread_set_mask()?)
}

/// The kernel's Landlock ABI, if it has Landlock and it is enabled.
pub fn landlock_abi() -> Option<u32> {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no memory and makes no descriptor.
    let result = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, VERSION) };
    u32::try_from(result).ok()
}
