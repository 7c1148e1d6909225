//! The listeners on a sandbox's loopback, through which its step reaches the egress process.

use super::Sockets;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use writ_egress::policy::Door;
use writ_jailer::sandbox::loopback::Wanted;
use writ_protocol::job::Reach;
use writ_protocol::net::Hosts;

const BACKLOG: i32 = 1024;

pub struct Doors {
    pub all: Vec<(Door, TcpListener)>,
    pub proxy: u16,
    pub services: Vec<u16>,
}

/// The proxy and the services get the given ports, or else any.
pub fn open(reach: &Reach, proxy: Option<u16>, services: &[u16], sockets: Sockets) -> io::Result<Doors> {
    let mut all = Vec::new();
    // First, since their ports are given. One that cannot be had, as without IPv6, is left to the proxy.
    for to in Hosts::parse(&reach.net).unwrap_or_default().loopback() {
        for ip in to.host.literal() {
            all.extend(
                listen(SocketAddr::new(ip, to.port), sockets)
                    .map(|listener| (Door::Mirror(to.clone()), listener)),
            );
        }
    }
    let mut add = |door, port: Option<u16>| {
        let listener = listen((Ipv4Addr::LOCALHOST, port.unwrap_or(0)).into(), sockets)?;
        let port = listener.local_addr()?.port();
        all.push((door, listener));
        Ok(port)
    };
    let proxy = add(Door::Proxy, proxy)?;
    let services = (0..reach.services.len())
        .map(|index| add(Door::Service(index), services.get(index).copied()))
        .collect::<io::Result<_>>()?;
    Ok(Doors { all, proxy, services })
}

fn listen(address: SocketAddr, sockets: Sockets) -> io::Result<TcpListener> {
    let socket = sockets(&Wanted::Listener(address))?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}
