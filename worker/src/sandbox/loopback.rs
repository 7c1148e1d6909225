//! Sockets in a sandbox's network, made by its `init` for the egress process, which lives outside.

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use writ_ipc::session;

pub fn ask(mut init: &UnixStream, family: AddressFamily) -> io::Result<OwnedFd> {
    init.write_all(if family == AddressFamily::INET6 { b"6" } else { b"4" })?;
    match session::accept(init) {
        Ok(Some(socket)) => Ok(socket.into()),
        _ => Err(io::Error::other("the sandbox has ended, or has no such network")),
    }
}

/// Answers one request. A byte with no socket says no. Returns whether more may come.
pub fn serve(mut supervisor: &UnixStream) -> bool {
    let mut version = [0];
    if supervisor.read_exact(&mut version).is_err() {
        return false;
    }
    let family = if &version == b"6" { AddressFamily::INET6 } else { AddressFamily::INET };
    let answered = match rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None) {
        Ok(socket) => session::pass(supervisor, socket.as_fd()),
        Err(_) => supervisor.write_all(b"-"),
    };
    answered.is_ok()
}
