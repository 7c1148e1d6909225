//! Reaching back into the sandbox, for a step that asks the proxy for its own loopback server.
//!
//! A socket stays in the network in which it was made, so the supervisor makes each one there.

use crate::Event;
use crate::ledger::Ledger;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use tokio::io::Interest;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{mpsc, oneshot};

/// The byte with which the supervisor of a shell asks for a report, and has the counts begin afresh.
pub const CHECKPOINT: u8 = b'r';

/// How the supervisor gives an egress process a socket.
pub fn pass(to: &UnixStream, socket: Option<OwnedFd>) -> io::Result<()> {
    let passed = Vec::from_iter(socket.as_ref().map(AsFd::as_fd));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&passed));
    net::sendmsg(to, &[IoSlice::new(b"s")], &mut rights, net::SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The next byte, unless the supervisor has shut its end, and the socket that came with it.
pub fn receive(from: impl AsFd) -> io::Result<(Option<u8>, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let (flags, mut byte) = (net::RecvFlags::CMSG_CLOEXEC, [0]);
    let received = net::recvmsg(from, &mut [IoSliceMut::new(&mut byte)], &mut rights, flags)?;
    let socket = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok(((received.bytes == 1).then_some(byte[0]), socket))
}

/// Those who wait for a socket, in the order in which they asked.
pub struct Sockets(mpsc::UnboundedSender<oneshot::Sender<OwnedFd>>);

impl Sockets {
    /// The future hands out the supervisor's answers, and ends when the supervisor shuts its end.
    pub fn new(stream: UnixStream, ledger: Arc<Ledger>) -> (Self, impl Future<Output = io::Result<()>>) {
        let (queue, mut waiting) = mpsc::unbounded_channel();
        (Self(queue), async move {
            stream.set_nonblocking(true)?;
            let stream = tokio::net::UnixStream::from_std(stream)?;
            while let (Some(byte), socket) = stream.async_io(Interest::READABLE, || receive(&stream)).await? {
                if byte == CHECKPOINT {
                    ledger.report()?;
                } else if let (Ok(asker), Some(socket)) = (waiting.try_recv(), socket) {
                    let _ = asker.send(socket);
                }
            }
            Ok(())
        })
    }

    /// `None` when nothing in the sandbox listens at any of these addresses.
    pub async fn connect(&self, ledger: &Ledger, addresses: &[SocketAddr]) -> Option<TcpStream> {
        for &address in addresses {
            let (asker, answer) = oneshot::channel();
            self.0.send(asker).ok()?;
            ledger.tell(&Event::NeedSocket { v6: address.is_ipv6() }).ok()?;
            let Ok(socket) = answer.await.map(std::net::TcpStream::from) else { continue };
            socket.set_nonblocking(true).ok()?;
            if let Ok(stream) = TcpSocket::from_std_stream(socket).connect(address).await {
                let _ = stream.set_nodelay(true);
                return Some(stream);
            }
        }
        None
    }
}
