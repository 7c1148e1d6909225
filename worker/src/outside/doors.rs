//! The sockets in a sandbox through which its step reaches the egress process.

use super::Sockets;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use writ_egress::Post;
use writ_egress::policy::Door;
use writ_jailer::sandbox::loopback::Wanted;
use writ_protocol::job::Reach;
use writ_protocol::net::Hosts;

const BACKLOG: i32 = 1024;

pub struct Doors {
    pub all: Vec<(Post, OwnedFd)>,
    pub proxy: u16,
    pub services: Vec<u16>,
}

/// The proxy and the services get the given ports, or else any.
pub fn open(reach: &Reach, proxy: Option<u16>, services: &[u16], sockets: Sockets) -> io::Result<Doors> {
    let mut all = Vec::new();
    // First, since their ports are given. One that cannot be had, as without IPv6, is left to the proxy.
    for to in Hosts::parse(&reach.net).unwrap_or_default().literal() {
        for ip in to.host.literal() {
            let listener = listen(SocketAddr::new(ip, to.port), sockets);
            all.extend(listener.map(|listener| (Post::Door(Door::Mirror(to.clone())), listener)));
        }
    }
    // So are all names, if a server in the shell has taken the resolver's port.
    all.extend(sockets(&Wanted::Resolver).map(|socket| (Post::Resolver, socket)));
    // Without these a connection is refused all the same, and only the result does not name it.
    for v6 in [false, true] {
        all.extend(sockets(&Wanted::Observer { v6 }).map(|socket| (Post::Observer { v6 }, socket)));
    }
    if reach.ssh.is_some() {
        all.push((Post::SshAgent, sockets(&Wanted::SshAgent)?));
    }
    let mut add = |door, port: Option<u16>| {
        let listener = TcpListener::from(listen((Ipv4Addr::LOCALHOST, port.unwrap_or(0)).into(), sockets)?);
        let port = listener.local_addr()?.port();
        all.push((Post::Door(door), listener.into()));
        Ok(port)
    };
    let proxy = add(Door::Proxy, proxy)?;
    let services = (0..reach.services.len())
        .map(|index| add(Door::Service(index), services.get(index).copied()))
        .collect::<io::Result<_>>()?;
    Ok(Doors { all, proxy, services })
}

fn listen(address: SocketAddr, sockets: Sockets) -> io::Result<OwnedFd> {
    let socket = sockets(&Wanted::Listener(address))?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket)
}
