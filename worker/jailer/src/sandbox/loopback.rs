//! Sockets in a sandbox's network, made by its `init` for the egress process, which lives outside.

use crate::channel;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;

/// Each is answered with a socket, or with why there is none.
#[derive(Serialize, Deserialize)]
pub enum Wanted {
    Listener(SocketAddr),
    Unconnected { v6: bool },
}

/// Answers one request. Returns whether more may come.
pub(super) fn serve(supervisor: &UnixStream) -> bool {
    let made = match channel::receive(supervisor) {
        Ok((Wanted::Listener(address), _)) => TcpListener::bind(address).map(Into::into),
        Ok((Wanted::Unconnected { v6 }, _)) => {
            let family = if v6 { AddressFamily::INET6 } else { AddressFamily::INET };
            net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None).map_err(Into::into)
        }
        Err(_) => return false,
    };
    let why_not = made.as_ref().err().map(ToString::to_string);
    channel::send(supervisor, &why_not, made.ok().as_slice()).is_ok()
}
