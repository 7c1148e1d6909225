//! Reaching into the sandbox: to listen for a name that the step has looked up, and to connect to the step's own
//! loopback server, for which it may ask the proxy.
//!
//! A socket stays in the network in which it was made, so the supervisor makes each one there.

use crate::{Egress, Event};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{mpsc, oneshot};

/// The byte with which the supervisor of a shell asks for a report, and has the counts begin afresh.
pub const CHECKPOINT: u8 = b'r';
/// The byte with which the supervisor announces new values of the secrets. They come where the assignment did.
pub const RENEW: u8 = b'n';

const BACKLOG: u32 = 1024;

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

/// The supervisor's side of the control socket.
pub struct Answers {
    stream: UnixStream,
    waiting: mpsc::UnboundedReceiver<oneshot::Sender<OwnedFd>>,
}

impl Sockets {
    pub fn new(stream: UnixStream) -> (Self, Answers) {
        let (queue, waiting) = mpsc::unbounded_channel();
        (Self(queue), Answers { stream, waiting })
    }
}

impl Answers {
    /// Hands out the supervisor's answers, and ends when the supervisor shuts its end.
    pub(crate) async fn serve(mut self, egress: &Egress) -> io::Result<()> {
        self.stream.set_nonblocking(true)?;
        let stream = tokio::net::UnixStream::from_std(self.stream)?;
        while let (Some(byte), socket) = stream.async_io(Interest::READABLE, || receive(&stream)).await? {
            if byte == CHECKPOINT {
                egress.report()?;
            } else if byte == RENEW {
                egress.renew()?;
            } else if let (Ok(asker), Some(socket)) = (self.waiting.try_recv(), socket) {
                let _ = asker.send(socket);
            }
        }
        Ok(())
    }
}

async fn socket_for(egress: &Egress, address: SocketAddr) -> io::Result<TcpSocket> {
    let (asker, answer) = oneshot::channel();
    egress.inside.0.send(asker).map_err(io::Error::other)?;
    egress.ledger.tell(&Event::NeedSocket { v6: address.is_ipv6() })?;
    let socket = std::net::TcpStream::from(answer.await.map_err(io::Error::other)?);
    socket.set_nonblocking(true)?;
    Ok(TcpSocket::from_std_stream(socket))
}

/// `None` when nothing in the sandbox listens at any of these addresses.
pub(crate) async fn connect(egress: &Egress, addresses: &[SocketAddr]) -> Option<TcpStream> {
    for &address in addresses {
        let connect = async {
            let socket = socket_for(egress, address).await?;
            socket.bind((address.ip(), 0).into())?;
            egress.observer.ignore(socket.local_addr()?);
            socket.connect(address).await
        };
        if let Ok(stream) = connect.await {
            let _ = stream.set_nodelay(true);
            return Some(stream);
        }
    }
    None
}

pub(crate) async fn listen(egress: &Egress, address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket_for(egress, address).await?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
