//! Naming the connections that the sandbox's kernel refuses, as no door stands at their address and port.
//!
//! Nothing is enforced here. A raw socket shows the first answer to each connection, and the result names those that
//! were turned away.

use crate::{Egress, locked, policy};
use rustix::net::{RecvFlags, recvfrom};
use socket2::{SockFilter, SockRef};
use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use writ_protocol::net::Endpoint;

/// Where a TCP header has its flags, and three of them.
const FLAGS: usize = 13;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;
/// The most packets that are read at once, and the most servers that are remembered.
const MAX_COUNT: usize = 4096;

#[derive(Default)]
pub struct Observer {
    taps: Mutex<Vec<Arc<Tap>>>,
    /// Where the step's own servers have accepted a connection. To be refused there before or after is no denial.
    servers: Mutex<BTreeSet<SocketAddr>>,
    /// The egress process's own ends of connections that are yet to be answered.
    own: Mutex<BTreeSet<SocketAddr>>,
}

pub struct Tap {
    /// A raw socket, which is read as one of datagrams is.
    socket: UdpSocket,
    v6: bool,
}

/// What a server's address has said to a client's first packet.
#[derive(Debug, PartialEq, Eq)]
struct Answer {
    server_port: u16,
    client_port: u16,
    is_accepted: bool,
}

impl Observer {
    pub fn add(&self, socket: OwnedFd, v6: bool) -> io::Result<Arc<Tap>> {
        // Classic BPF, which keeps the packets with SYN or RST. Only with IPv4 does a packet start with its IP header.
        let header_length = if v6 { (0x01, 0, 0, 0) } else { (0xb1, 0, 0, 0) };
        let load_flags = (0x50, 0, 0, FLAGS as u32);
        let (if_any_is_set, keep, drop) =
            ((0x45, 0, 1, u32::from(SYN | RST)), (0x06, 0, 0, 128), (0x06, 0, 0, 0));
        let program = [header_length, load_flags, if_any_is_set, keep, drop];
        SockRef::from(&socket)
            .attach_filter(&program.map(|(code, yes, no, k)| SockFilter::new(code, yes, no, k)))?;
        let tap = Arc::new(Tap { socket: std::net::UdpSocket::from(socket).try_into()?, v6 });
        locked(&self.taps).push(tap.clone());
        Ok(tap)
    }

    pub fn ignore(&self, client: SocketAddr) {
        locked(&self.own).insert(client);
    }

    /// Takes note of all that has happened so far.
    pub(crate) fn catch_up(&self, egress: &Egress) {
        for tap in locked(&self.taps).iter() {
            let _ = (0..MAX_COUNT).try_for_each(|_| self.read(egress, tap));
        }
    }

    fn read(&self, egress: &Egress, tap: &Tap) -> io::Result<()> {
        let mut packet = [0; 128];
        let (_, length, from) = recvfrom(&tap.socket, &mut packet, RecvFlags::DONTWAIT)?;
        let start = if tap.v6 { 0 } else { usize::from(packet[0] & 0xf) * 4 };
        let from = from.and_then(|from| SocketAddr::try_from(from).ok());
        if let Some((from, answer)) =
            from.zip(packet.get(start..length.min(packet.len())).and_then(first_answer))
        {
            self.note(egress, from.ip(), &answer);
        }
        Ok(())
    }

    fn note(&self, egress: &Egress, address: IpAddr, answer: &Answer) {
        let endpoint =
            |server: SocketAddr| Endpoint { host: egress.names.host_at(server.ip()), port: server.port() };
        let (server, mut servers) = (SocketAddr::new(address, answer.server_port), locked(&self.servers));
        let is_own = locked(&self.own).remove(&SocketAddr::new(address, answer.client_port));
        if answer.is_accepted && servers.len() < MAX_COUNT {
            // A client that is given `localhost` tries both of its addresses.
            let localhost: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
            let same = localhost.into_iter().filter(|_| localhost.contains(&address)).chain([address]);
            for server in same.map(|address| SocketAddr::new(address, answer.server_port)) {
                if servers.insert(server) {
                    egress.ledger.pardon(&policy::not_granted(&endpoint(server)));
                }
            }
        } else if !answer.is_accepted && !is_own && !servers.contains(&server) {
            // A granted name has no door if its address was looked up under an earlier egress process.
            let to = Some(endpoint(server)).filter(|to| !egress.policy.hosts.allows(to));
            to.inspect(|to| egress.ledger.deny(&policy::not_granted(to)));
        }
    }
}

/// The kernel turns a connection down with a reset whose sequence number is zero.
fn first_answer(header: &[u8]) -> Option<Answer> {
    let (flags, port) = (*header.get(FLAGS)?, |at: usize| u16::from_be_bytes([header[at], header[at + 1]]));
    let is_accepted = flags & (SYN | ACK) == SYN | ACK;
    let is_refused = flags & (RST | ACK) == RST | ACK && header[4..8] == [0; 4];
    (is_accepted || is_refused).then(|| Answer { server_port: port(0), client_port: port(2), is_accepted })
}

pub(crate) async fn watch(egress: Arc<Egress>, tap: Arc<Tap>) {
    while tap.socket.async_io(Interest::READABLE, || egress.observer.read(&egress, &tap)).await.is_ok() {}
}
