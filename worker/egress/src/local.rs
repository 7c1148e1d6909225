//! The names and addresses by which a program means the machine that it runs on.

use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use writ_protocol::net::Host;

/// How much of `/etc/hosts` is read.
const MAX_HOSTS_FILE: u64 = 1 << 20;

/// The file that a step's own resolver reads. Without it, only the names that need no file are known.
pub fn read_hosts_file() -> String {
    let mut bytes = Vec::new();
    if let Ok(file) = File::open("/etc/hosts") {
        let _ = file.take(MAX_HOSTS_FILE).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The loopback addresses that a connection to `host` ends at; none for any other host. No resolver is asked.
pub fn addresses(host: &Host, hosts_file: &str) -> Vec<IpAddr> {
    let named = match host {
        Host::Address(address) => vec![*address],
        // RFC 6761 sets these names aside for the loopback.
        Host::Name(name) if name == "localhost" || name.ends_with(".localhost") => {
            vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
        }
        Host::Name(name) => hosts_file.lines().filter_map(|line| listed_address(line, name)).collect(),
    };
    named.into_iter().filter_map(on_loopback).collect()
}

fn listed_address(line: &str, name: &str) -> Option<IpAddr> {
    let mut words = line.split('#').next()?.split_whitespace();
    let address = words.next()?;
    if words.any(|listed| listed.eq_ignore_ascii_case(name)) { address.parse().ok() } else { None }
}

/// Linux takes a connection to the unspecified address for one to the loopback.
fn on_loopback(address: IpAddr) -> Option<IpAddr> {
    match address {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Some(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Some(Ipv6Addr::LOCALHOST.into()),
        _ if address.is_loopback() => Some(address),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use writ_protocol::net::Endpoint;

    #[test]
    fn only_what_leads_to_the_loopback_is_local() {
        let hosts_file = "127.0.1.1 box Box.lan # not.this\n10.0.0.7 wiki\n";
        for (host, expected) in [
            ("0.0.0.0", "[127.0.0.1]"),
            ("[::]", "[::1]"),
            ("127.8.9.10", "[127.8.9.10]"),
            ("app.localhost", "[127.0.0.1, ::1]"),
            ("box.lan", "[127.0.1.1]"),
            ("localhost.example", "[]"),
            ("not.this", "[]"),
            ("wiki", "[]"),
            ("0.0.0.1", "[]"),
        ] {
            let host = Endpoint::parse(&format!("{host}:80")).unwrap().host;
            assert_eq!(format!("{:?}", addresses(&host, hosts_file)), expected);
        }
    }
}
