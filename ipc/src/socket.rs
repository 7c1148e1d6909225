//! Listening and connecting, with the peer's identity from the kernel.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

pub fn peer_uid(socket: impl AsFd) -> io::Result<u32> {
    Ok(rustix::net::sockopt::socket_peercred(socket)?.uid.as_raw())
}

/// Replaces a stale socket. Anyone may connect: the server judges each peer's uid.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    crate::files::remove(path)?;
    let listener = by_short_name(path, |path| UnixListener::bind(path))?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

/// Connects, unless the listener is anyone but `uid`.
pub fn connect(path: &Path, uid: u32) -> io::Result<UnixStream> {
    let stream = connect_to_anyone(path)?;
    match peer_uid(&stream)? {
        found if found == uid => Ok(stream),
        found => Err(io::Error::other(format!("it is served by uid {found}, not by uid {uid}"))),
    }
}

pub fn connect_to_anyone(path: &Path) -> io::Result<UnixStream> {
    by_short_name(path, |path| UnixStream::connect(path))
}

/// A socket's address holds 107 bytes, so a deep directory is named by a descriptor.
fn by_short_name<T>(path: &Path, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if path.as_os_str().len() > 100 => {
            let parent = File::open(parent)?;
            open(&Path::new(&format!("/proc/self/fd/{}", parent.as_raw_fd())).join(name))
        }
        _ => open(path),
    }
}
