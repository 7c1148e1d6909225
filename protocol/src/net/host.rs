//! Hosts, ports and addresses, each in one spelling, and which of them a step may reach.

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Host {
    /// Lower-case ASCII, with no dot at the end.
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// Reads a host as a browser would, so `0x7f.1` is an address and not a name.
    pub fn parse(text: &str) -> Option<Self> {
        match url::Host::parse(text).ok()? {
            url::Host::Ipv4(address) => Some(Self::Address(address.into())),
            url::Host::Ipv6(address) => Some(Self::Address(address.to_canonical())),
            url::Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                let letter = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
                let label = |label: &str| (1..=63).contains(&label.len()) && label.bytes().all(letter);
                (name.len() <= 253 && name.split('.').all(label)).then(|| Self::Name(name.to_owned()))
            }
        }
    }

    /// The addresses that it stands for without asking a resolver; none for an ordinary name.
    pub fn literal(&self) -> Vec<IpAddr> {
        match self {
            Self::Address(address) => vec![*address],
            Self::Name(name) if name == "localhost" => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            Self::Name(_) => Vec::new(),
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.literal().first().is_some_and(IpAddr::is_loopback)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    /// Reads `host:port`.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, digits) = text.rsplit_once(':')?;
        let port = digits.parse().ok().filter(|&port| port != 0 && !digits.starts_with('+'))?;
        Some(Self { host: Host::parse(host)?, port })
    }

    /// As OpenSSH's `known_hosts` names it.
    pub fn as_known_host(&self) -> String {
        let host = self.host.to_string().replace(['[', ']'], "");
        if self.port == 22 { host } else { format!("[{host}]:{}", self.port) }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// A scheme, a host and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub tls: bool,
    pub endpoint: Endpoint,
}

impl Origin {
    pub(super) fn of(url: &url::Url) -> Option<Self> {
        let tls = match url.scheme() {
            "https" => true,
            "http" => false,
            _ => return None,
        };
        let port = url.port_or_known_default().filter(|&port| port != 0)?;
        Some(Self { tls, endpoint: Endpoint { host: Host::parse(url.host_str()?)?, port } })
    }

    /// As in a `Host` header: without the scheme's usual port.
    pub fn authority(&self) -> String {
        match (self.tls, self.endpoint.port) {
            (true, 443) | (false, 80) => self.endpoint.host.to_string(),
            _ => self.endpoint.to_string(),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.authority())
    }
}

/// A step's `net`.
#[derive(Clone, Debug, Default)]
pub struct Hosts {
    exact: Vec<Endpoint>,
    /// `*.example.com:443` is kept as `.example.com` and 443.
    suffixes: Vec<(String, u16)>,
}

impl Hosts {
    pub fn parse(entries: impl IntoIterator<Item = impl AsRef<str>>) -> Option<Self> {
        let mut hosts = Self::default();
        for entry in entries {
            let entry = entry.as_ref();
            let wildcard = entry.strip_prefix("*.");
            match (Endpoint::parse(wildcard.unwrap_or(entry)), wildcard) {
                (Some(endpoint), None) => hosts.exact.push(endpoint),
                (Some(Endpoint { host: Host::Name(name), port }), _) if name.contains('.') => {
                    hosts.suffixes.push((format!(".{name}"), port));
                }
                _ => return None,
            }
        }
        Some(hosts)
    }

    /// Whether the name and port are granted. Ask before resolving: a lookup leaves the machine too.
    pub fn allows(&self, to: &Endpoint) -> bool {
        let below = |(suffix, port): &(String, u16)| {
            *port == to.port && matches!(&to.host, Host::Name(name) if name.ends_with(suffix))
        };
        self.exact.contains(to) || self.suffixes.iter().any(below)
    }

    /// Whether a granted name may lead to this address.
    pub fn allows_address(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        is_public(ip) || self.exact.contains(&Endpoint { host: Host::Address(ip), port: address.port() })
    }

    /// The ports at which a name is granted.
    pub fn ports_of(&self, host: &Host) -> BTreeSet<u16> {
        let all = self.exact.iter().map(|to| to.port).chain(self.suffixes.iter().map(|(_, port)| *port));
        all.filter(|&port| self.allows(&Endpoint { host: host.clone(), port })).collect()
    }

    /// The entries that need no resolver: addresses, and `localhost`.
    pub fn literal(&self) -> impl Iterator<Item = &Endpoint> {
        self.exact.iter().filter(|endpoint| !endpoint.host.literal().is_empty())
    }
}

/// The `net` entry that a wrong one was probably meant to be, or else an example.
pub(super) fn meant(entry: &str) -> String {
    let from_url = url::Url::parse(entry).ok().and_then(|url| Origin::of(&url)).map(|origin| origin.endpoint);
    let with_port = || Endpoint::parse(&format!("{entry}:443"));
    from_url.or_else(with_port).map_or("*.example.com:443".to_owned(), |endpoint| endpoint.to_string())
}

/// Whether an address is an ordinary one on the internet: not loopback, private, link-local,
/// multicast or otherwise set aside.
fn is_public(address: IpAddr) -> bool {
    const V4_SET_ASIDE: [([u8; 4], u32); 13] = [
        ([0, 0, 0, 0], 8),
        ([10, 0, 0, 0], 8),
        ([100, 64, 0, 0], 10),
        ([127, 0, 0, 0], 8),
        ([169, 254, 0, 0], 16),
        ([172, 16, 0, 0], 12),
        ([192, 0, 0, 0], 24),
        ([192, 0, 2, 0], 24),
        ([192, 168, 0, 0], 16),
        ([198, 18, 0, 0], 15),
        ([198, 51, 100, 0], 24),
        ([203, 0, 113, 0], 24),
        ([224, 0, 0, 0], 3),
    ];
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let within = |(network, bits)| (address.to_bits() ^ u32::from_be_bytes(network)) >> (32 - bits);
            V4_SET_ASIDE.into_iter().all(|range| within(range) != 0)
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 carries an IPv4 address in its last 32 bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into()),
            // Teredo, documentation and 6to4.
            [0x2001, 0..0x200 | 0xdb8, ..] | [0x2002 | 0x3fff, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(entry: &str, to: &str) -> bool {
        Endpoint::parse(to).is_some_and(|to| Hosts::parse([entry]).unwrap().allows(&to))
    }

    #[test]
    fn a_name_is_allowed_only_whole_and_on_its_port() {
        assert!(allows("Example.com:443", "example.COM.:443"));
        for to in ["example.com:80", "a.example.com:443", "example.com.evil.test:443", "example.com@e:443"] {
            assert!(!allows("example.com:443", to), "{to}");
        }
    }

    #[test]
    fn a_wildcard_covers_names_below_it_and_no_others() {
        assert!(allows("*.example.com:443", "a.b.example.com:443"));
        for to in ["example.com:443", "badexample.com:443", ".example.com:443", "e/.example.com:443"] {
            assert!(!allows("*.example.com:443", to), "{to}");
        }
    }

    #[test]
    fn a_wrong_entry_is_refused_with_a_right_one() {
        for entry in ["example.com", "https://example.com/a"] {
            assert!(Hosts::parse([entry]).is_none());
            assert_eq!(meant(entry), "example.com:443");
        }
        for entry in ["*:443", "*.com:443", "*.1.2.3.4:80", "a.*.com:443", "a:0", "a:65536", "::1:80", ""] {
            assert!(Hosts::parse([entry]).is_none(), "{entry}");
        }
    }

    #[test]
    fn every_spelling_of_an_address_is_that_address() {
        for host in ["0x7f.1", "2130706433", "0177.0.0.1", "[::ffff:127.0.0.1]", "127.0.0.1."] {
            assert_eq!(Endpoint::parse(&format!("{host}:80")).unwrap().to_string(), "127.0.0.1:80");
        }
    }

    #[test]
    fn a_name_leads_to_an_inner_address_only_when_that_is_granted_literally() {
        let hosts = Hosts::parse(["wiki.example:80", "10.0.0.7:80"]).unwrap();
        let allowed = |ip: &str, port| hosts.allows_address(SocketAddr::new(ip.parse().unwrap(), port));
        let inner = "127.0.0.1 0.0.0.0 10.0.0.8 172.31.0.1 192.168.1.1 169.254.169.254 100.64.0.1 224.0.0.1 \
            255.255.255.255 :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.8 64:ff9b::a00:8 2002:a00:8:: 2001::1";
        for ip in inner.split_whitespace() {
            assert!(!allowed(ip, 80), "{ip}");
        }
        for ip in ["10.0.0.7", "172.32.0.1", "100.128.0.1", "2600::1", "64:ff9b::ac20:1"] {
            assert!(allowed(ip, 80), "{ip}");
        }
        assert!(!allowed("10.0.0.7", 81));
    }
}
