//! The launcher's control socket. It carries nothing but new sessions, one descriptor each.

use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

/// Asks the launcher for a session, and returns the broker's end of it.
pub fn open(control: impl AsFd) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    pass(control, theirs.as_fd())?;
    Ok(ours)
}

/// Sends one socket, for [`accept`] to receive.
pub fn pass(control: impl AsFd, socket: BorrowedFd) -> io::Result<()> {
    let passed = [socket];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&passed));
    net::sendmsg(control, &[IoSlice::new(b"s")], &mut rights, net::SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The launcher's end of the next session, or `None` once the broker is gone.
pub fn accept(control: impl AsFd) -> io::Result<Option<UnixStream>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let flags = net::RecvFlags::CMSG_CLOEXEC;
    let received = rustix::io::retry_on_intr(|| {
        net::recvmsg(&control, &mut [IoSliceMut::new(&mut [0])], &mut rights, flags)
    })?;
    if received.bytes == 0 {
        return Ok(None);
    }
    let socket = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    socket.map(|it| Some(it.into())).ok_or_else(|| io::Error::other("the broker sent no session"))
}
