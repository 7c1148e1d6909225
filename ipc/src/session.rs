//! The launcher's control socket. Each message is one byte, and a new session comes with its descriptor.

use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

const CONTINUE: u8 = b'c';

/// What the broker can ask of the launcher itself.
pub enum Control {
    /// To serve this session.
    Session(UnixStream),
    /// To continue every supervisor that a signal has stopped.
    Continue,
}

/// Sends [`Control::Continue`], unless the launcher has yet to read earlier ones.
pub fn continue_supervisors(control: impl AsFd) {
    let _ = net::send(control, &[CONTINUE], net::SendFlags::NOSIGNAL | net::SendFlags::DONTWAIT);
}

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

/// The next socket that the peer passes, or `None` once the peer is gone.
pub fn accept(control: impl AsFd) -> io::Result<Option<UnixStream>> {
    match receive(control)? {
        Some(Control::Session(socket)) => Ok(Some(socket)),
        Some(Control::Continue) => Err(no_socket()),
        None => Ok(None),
    }
}

/// The broker's next message, or `None` once the broker is gone.
pub fn receive(control: impl AsFd) -> io::Result<Option<Control>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let mut byte = [0];
    let flags = net::RecvFlags::CMSG_CLOEXEC;
    let received = rustix::io::retry_on_intr(|| {
        net::recvmsg(&control, &mut [IoSliceMut::new(&mut byte)], &mut rights, flags)
    })?;
    if received.bytes == 0 {
        return Ok(None);
    }
    if byte == [CONTINUE] {
        return Ok(Some(Control::Continue));
    }
    let socket = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok(Some(Control::Session(socket.ok_or_else(no_socket)?.into())))
}

fn no_socket() -> io::Error {
    io::Error::other("the peer sent no socket")
}
