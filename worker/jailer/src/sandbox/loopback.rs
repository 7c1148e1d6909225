//! The network of a sandbox that has a way out: a loopback on which every address is at home, and sockets there,
//! which its `init` makes for the egress process. No packet leaves it.

use super::blueprint::{Blueprint, Source};
use super::root::is_system;
use super::wall::Wall;
use crate::channel;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, ipproto};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::{fs, io};
use writ_core::Refusal;

const WALL: Wall = Wall { name: "network", remedy: "The operator can run `writ doctor`." };

/// No job can have a view or a tool at this directory, so the socket is always on the sandbox's own tmpfs.
pub const SSH_AGENT: &str = "/dev/shm/.ssh-agent";

/// Each is answered with a socket, or with why there is none.
#[derive(Serialize, Deserialize)]
pub enum Wanted {
    Listener(SocketAddr),
    Unconnected {
        v6: bool,
    },
    /// A datagram socket on the port of DNS.
    Resolver,
    /// A raw socket, which gets a copy of each TCP packet.
    Observer {
        v6: bool,
    },
    SshAgent,
}

/// Answers one request. Returns whether more may come.
pub(super) fn serve(supervisor: &UnixStream) -> bool {
    let Ok((wanted, _)) = channel::receive(supervisor) else { return false };
    let made = make(wanted);
    let why_not = made.as_ref().err().map(ToString::to_string);
    channel::send(supervisor, &why_not, made.ok().as_slice()).is_ok()
}

fn make(wanted: Wanted) -> io::Result<OwnedFd> {
    let tcp = |v6, kind| {
        let family = if v6 { AddressFamily::INET6 } else { AddressFamily::INET };
        net::socket_with(family, kind, SocketFlags::CLOEXEC, Some(ipproto::TCP))
    };
    Ok(match wanted {
        Wanted::Listener(address) => TcpListener::bind(address)?.into(),
        Wanted::Unconnected { v6 } => tcp(v6, SocketType::STREAM)?,
        Wanted::Resolver => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 53))?.into(),
        Wanted::Observer { v6 } => tcp(v6, SocketType::RAW)?,
        Wanted::SshAgent => UnixListener::bind(SSH_AGENT)?.into(),
    })
}

/// What `init` keeps while the step runs, so that a shell which is granted a network later gets its observers.
pub(super) fn capabilities(blueprint: &Blueprint) -> CapabilitySet {
    let held = rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |held| held.effective);
    if blueprint.has_network { held & CapabilitySet::NET_RAW } else { CapabilitySet::empty() }
}

/// With `has_hosts`, every name but `localhost` is looked up at the egress process, which knows the machine's file.
/// A file that is missing, or lies outside the sandbox, needs no stand-in: a resolver then asks the loopback.
pub fn resolver_files(has_network: bool, has_hosts: bool) -> Vec<(Source, &'static str)> {
    let files = [
        (has_network, "/etc/resolv.conf", "nameserver 127.0.0.1\n"),
        (has_hosts, "/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n"),
    ];
    let find = |path| Source::at(&fs::canonicalize(path).ok().filter(|real| is_system(real))?).ok();
    files.into_iter().filter(|file| file.0).filter_map(|(_, path, text)| Some((find(path)?, text))).collect()
}

/// Lets a listener stand at any address and port. Comes once the sandbox has its own `/proc`.
pub(super) fn take_all_addresses() -> Result<(), Refusal> {
    add_local_route(libc::AF_INET).map_err(WALL.cannot("route every address to the loopback"))?;
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
        .map_err(WALL.cannot("open the loopback's low ports"))?;
    // The kernel may have no IPv6.
    let _ =
        add_local_route(libc::AF_INET6).and_then(|()| fs::write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1"));
    Ok(())
}

/// What `ip route add local default dev lo` does. The layout is that of rtnetlink(7).
fn add_local_route(family: libc::c_int) -> io::Result<()> {
    const LOOPBACK: u32 = 1;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let header =
        [&36_u32.to_ne_bytes()[..], &libc::RTM_NEWROUTE.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]];
    let (table, origin, scope) = (libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST);
    let route = [family as u8, 0, 0, 0, table, origin, scope, libc::RTN_LOCAL, 0, 0, 0, 0];
    let device = [&8_u16.to_ne_bytes()[..], &libc::RTA_OIF.to_ne_bytes(), &LOOPBACK.to_ne_bytes()];
    let socket = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    net::send(&socket, &[header.concat(), route.to_vec(), device.concat()].concat(), SendFlags::empty())?;

    // The answer is a header, and then a negated error number.
    let mut answer = [0; 20];
    net::recv(&socket, &mut answer, RecvFlags::empty())?;
    match i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(error.saturating_neg())),
    }
}
