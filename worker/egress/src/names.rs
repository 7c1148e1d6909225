//! The sandbox's resolver. It asks no other: a granted name gets an address inside the sandbox, behind which stands
//! a door for each of its ports. The name is looked up for real only when a connection comes through such a door.

use crate::policy::{self, Door, Lookup};
use crate::{Egress, inside, locked, proxy};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};
use tokio::net::UdpSocket;
use writ_protocol::Digest;
use writ_protocol::net::{Endpoint, Host};

/// The most names that one egress process gives an address.
const MAX_NAMES: usize = 256;
/// 198.18.0.0/15 is set aside for benchmarks, so no real server has such an address.
const STAND_INS: (Ipv4Addr, u32) = (Ipv4Addr::new(198, 18, 0, 0), 1 << 17);

#[derive(Default)]
pub struct Names(Mutex<BTreeMap<IpAddr, Host>>);

impl Names {
    /// The name that an address stands in for, or else the address itself.
    pub fn host_at(&self, address: IpAddr) -> Host {
        locked(&self.0).get(&address).cloned().unwrap_or(Host::Address(address))
    }

    /// Gives the name's address, and whether it is new. A shell's processes may remember an address for longer than
    /// its egress process lives, so it follows from the name.
    fn assign(&self, host: &Host) -> io::Result<(IpAddr, bool)> {
        let (mut names, [a, b, c, d, ..]) = (locked(&self.0), Digest::of(host.to_string()).0);
        let (first, count) = STAND_INS;
        let start = u32::from_be_bytes([a, b, c, d]) % count;
        let candidates = (start..).map(|number| Ipv4Addr::from_bits(first.to_bits() + number % count).into());
        let address = candidates
            .take(MAX_NAMES + 1)
            .find(|address| names.get(address).is_none_or(|known| known == host));
        match address {
            Some(address) if names.contains_key(&address) => Ok((address, false)),
            Some(address) if names.len() < MAX_NAMES => {
                names.insert(address, host.clone());
                Ok((address, true))
            }
            _ => Err(io::Error::other(format!("the step has looked up {MAX_NAMES} names already"))),
        }
    }

    fn withdraw(&self, address: IpAddr) {
        locked(&self.0).remove(&address);
    }
}

/// Takes one query at a time, so no answer comes before its doors stand.
pub async fn serve(egress: Arc<Egress>, socket: UdpSocket) {
    let mut query = [0; 1500];
    loop {
        if let Ok((length, asker)) = socket.recv_from(&mut query).await
            && let Some(reply) = answer(&egress, &query[..length]).await
        {
            let _ = socket.send_to(&reply, asker).await;
        }
    }
}

async fn answer(egress: &Arc<Egress>, query: &[u8]) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let question = query.questions.first()?.clone();
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    let host = Host::parse(&question.qname.to_string()).filter(|host| matches!(host, Host::Name(_)));
    let wants_address = matches!(question.qtype, QTYPE::TYPE(TYPE::A | TYPE::AAAA));
    let addresses = match host.as_ref().map(|host| (host, egress.policy.look_up(host))) {
        Some((_, Lookup::Local(addresses))) => Ok(addresses),
        Some((host, Lookup::StandIn(ports))) => stand_in(egress, host, ports).await.map_err(|error| {
            egress.ledger.warn(format!("{host} was given no address: {error}."));
            RCODE::ServerFailure
        }),
        Some((host, Lookup::Denied)) if wants_address => {
            let why = format!("it is not in the step's `net`, where it would be \"{host}:PORT\"");
            egress.ledger.deny(&policy::denial(host, &why, None));
            Err(RCODE::NameError)
        }
        _ => Err(RCODE::NameError),
    };
    for address in addresses.iter().flatten() {
        let data = match (*address, question.qtype) {
            (IpAddr::V4(address), QTYPE::TYPE(TYPE::A)) => RData::A(address.into()),
            (IpAddr::V6(address), QTYPE::TYPE(TYPE::AAAA)) => RData::AAAA(address.into()),
            _ => continue,
        };
        reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, 0, data));
    }
    *reply.rcode_mut() = addresses.err().unwrap_or(RCODE::NoError);
    reply.questions.push(question);
    reply.build_bytes_vec().ok()
}

async fn stand_in(egress: &Arc<Egress>, host: &Host, ports: BTreeSet<u16>) -> io::Result<Vec<IpAddr>> {
    let (address, is_new) = egress.names.assign(host)?;
    let mut doors = Vec::new();
    for port in ports.into_iter().filter(|_| is_new) {
        // A server of the step's own that listens at every address would get what is meant for the host.
        let listener = inside::listen(egress, (address, port).into()).await.map_err(|error| {
            egress.names.withdraw(address);
            io::Error::other(format!("port {port}, in the sandbox: {error}"))
        })?;
        doors.push((Door::Mirror(Endpoint { host: host.clone(), port }), listener));
    }
    for (door, listener) in doors {
        tokio::spawn(proxy::listen(egress.clone(), door, listener));
    }
    Ok(vec![address])
}
