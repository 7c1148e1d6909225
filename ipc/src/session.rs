//! The broker's end of the launcher's control socket. Each message is one byte, and a new session comes with its descriptor.

use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

/// Has the launcher continue every jailer and helper that a signal has stopped, unless it has yet to read earlier messages.
pub fn continue_supervisors(control: impl AsFd) {
    let _ = net::send(control, b"c", net::SendFlags::NOSIGNAL | net::SendFlags::DONTWAIT);
}

/// Asks the launcher for a session, and returns the broker's end of it.
pub fn open(control: impl AsFd) -> io::Result<UnixStream> {
    open_with(control, None)
}

/// The same, of the launcher or of a shell. A command's session may come with a socket for its standard input.
pub fn open_with(control: impl AsFd, input: Option<BorrowedFd>) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let passed: Vec<_> = std::iter::once(theirs.as_fd()).chain(input).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&passed));
    net::sendmsg(control, &[IoSlice::new(b"s")], &mut rights, net::SendFlags::NOSIGNAL)?;
    Ok(ours)
}
