//! What becomes of each request from a step. No I/O.

use crate::{local, locked};
use hyper::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, HOST, HeaderName, HeaderValue, TE, TRAILER, UPGRADE,
};
use hyper::{HeaderMap, Method, Request, Uri};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Mutex;
use writ_protocol::job::Service;
use writ_protocol::net::{
    self, Address, Allow, Endpoint, Host, Hosts, Origin, Path, SECRET_SLOT, SERVICE_SLOT,
};
use writ_protocol::receipt::Destination;
use writ_protocol::secret::Secrets;
use writ_protocol::text;

/// What one step may reach, and the secrets of its services.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    pub net: Vec<String>,
    pub services: Vec<(String, Service)>,
    /// The port of each service's door.
    pub ports: Vec<u16>,
    pub secrets: Secrets,
}

/// The listener at which a connection came in.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Door {
    Proxy,
    /// By its position in the action's `services`.
    Service(usize),
    /// Stands in for a granted host and port, for programs that know no proxy.
    Mirror(Endpoint),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Peer {
    /// Granted by name and port. Its addresses are still to be judged.
    Outside(Endpoint),
    /// The sandbox's own loopback, and the addresses there that the name stands for.
    Inside(Endpoint, Vec<SocketAddr>),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Lookup {
    /// It gets an address of its own, with a door at each of these ports. A name of the loopback has no doors, but
    /// must not lead to those that stand there for the machine's.
    StandIn(BTreeSet<u16>),
    Local(Vec<IpAddr>),
    Denied,
}

/// Each request in a verdict is ready to send.
pub enum Verdict {
    Tunnel(Peer),
    Forward(Peer, Request<()>),
    /// A tunnel to this service's door: what comes through it is judged in turn.
    Enter(usize),
    Call(usize, Request<()>),
    Deny(Destination),
}

pub struct Policy {
    pub(crate) hosts: Hosts,
    pub(crate) services: Vec<Gateway>,
    ports: Vec<u16>,
    /// The text of `/etc/hosts`, which may give the loopback more names.
    hosts_file: String,
}

/// A service, with its secret in place.
pub(crate) struct Gateway {
    /// `service:NAME`.
    pub name: String,
    pub address: Address,
    pub secret_url: bool,
    pub ca: Option<String>,
    allow: Allow,
    granted: Service,
    credentials: Mutex<HeaderMap>,
    /// The path that `/` stands for, once the server has redirected it to add or remove a last slash.
    moved_root: Mutex<Option<String>>,
}

impl Policy {
    pub fn new(scope: &Scope) -> Result<Self, String> {
        let gateway = |(name, service): &(String, Service)| {
            let gateway = Gateway::new(name, service, &scope.secrets);
            gateway.map_err(|why| format!("The service {} cannot be used: {why}.", text::quote(name)))
        };
        Ok(Self {
            hosts: Hosts::parse(&scope.net).ok_or("`net` has a wrong entry.")?,
            services: scope.services.iter().map(gateway).collect::<Result<_, _>>()?,
            ports: scope.ports.clone(),
            hosts_file: String::new(),
        })
    }

    pub(crate) fn with_hosts_file(self, hosts_file: String) -> Self {
        Self { hosts_file, ..self }
    }

    /// Has each service send these secrets from now on. Where it is stays the same.
    pub(crate) fn renew(&self, secrets: &Secrets) -> Result<(), &'static str> {
        for gateway in &self.services {
            let renewed = Gateway::new(&gateway.name, &gateway.granted, secrets)?;
            // A secret URL may have been set to another server's, whose credentials this one must not get.
            if renewed.address.origin == gateway.address.origin {
                locked(&gateway.credentials).clone_from(&locked(&renewed.credentials));
            }
        }
        Ok(())
    }

    /// What the sandbox's resolver says of a name.
    pub(crate) fn look_up(&self, host: &Host) -> Lookup {
        let (ports, local) = (self.hosts.ports_of(host), local::addresses(host, &self.hosts_file));
        let is_mirrored =
            self.hosts.literal().any(|mirror| mirror.host.literal().iter().any(|ip| local.contains(ip)));
        let is_alias = matches!(host, Host::Name(name) if !name.ends_with("localhost"));
        if host.is_loopback() {
            Lookup::Local(local)
        } else if !ports.is_empty() || (is_mirrored && is_alias) {
            Lookup::StandIn(ports)
        } else if local.is_empty() {
            Lookup::Denied
        } else {
            Lookup::Local(local)
        }
    }

    /// `None` for an `http` action, which has no doors.
    pub(crate) fn door_port(&self, service: usize) -> Option<u16> {
        self.ports.get(service).copied()
    }

    /// Judges the head of a request that came to the proxy, or to the door of `service`.
    pub fn judge(&self, service: Option<usize>, head: Request<()>) -> Verdict {
        let verdict = match service {
            Some(index) => self.call(index, head).map(|head| Verdict::Call(index, head)),
            None => self.proxy(head),
        };
        verdict.unwrap_or_else(Verdict::Deny)
    }

    fn proxy(&self, mut head: Request<()>) -> Result<Verdict, Destination> {
        let tunnel = head.method() == Method::CONNECT;
        let unclear =
            || denial("unknown", "the request is neither CONNECT host:port nor for an http:// URL", None);
        let to = destination(head.uri(), tunnel).ok_or_else(unclear)?;
        let local = Host::Address(Ipv4Addr::LOCALHOST.into());
        if let Some(index) = self.ports.iter().position(|&port| to.host == local && to.port == port) {
            return Ok(if tunnel { Verdict::Enter(index) } else { self.judge(Some(index), head) });
        }
        let peer = self.peer(to)?;
        if tunnel {
            return Ok(Verdict::Tunnel(peer));
        }
        pass_on(&mut head, &peer).ok_or_else(unclear)?;
        Ok(Verdict::Forward(peer, head))
    }

    pub(crate) fn peer(&self, to: Endpoint) -> Result<Peer, Destination> {
        if self.hosts.allows(&to) {
            return Ok(Peer::Outside(to));
        }
        let addresses = local::addresses(&to.host, &self.hosts_file);
        // What listens at a mirror leads to the machine, and only under the name that was granted.
        let is_mirrored = self.hosts.literal().any(|mirror| {
            mirror.port == to.port && mirror.host.literal().iter().any(|ip| addresses.contains(ip))
        });
        if addresses.is_empty() || is_mirrored {
            return Err(not_granted(&to));
        }
        let addresses = addresses.into_iter().map(|ip| SocketAddr::new(ip, to.port)).collect();
        Ok(Peer::Inside(to, addresses))
    }

    fn call(&self, index: usize, head: Request<()>) -> Result<Request<()>, Destination> {
        let gateway =
            self.services.get(index).ok_or_else(|| denial("unknown", "there is no such service", None))?;
        let deny = |why: String, line| denial(&gateway.name, &why, line);
        let path = Path::parse(head.uri().path()).map_err(|why| deny(format!("the path {why}"), None))?;
        if !gateway.allow.allows(head.method().as_str(), &path) {
            let line = format!("{} {path}", head.method());
            let fits = line.len() <= 200 && Allow::parse([&line]).is_ok();
            // Never clipped: the path may hold a secret, and half of one would not be scrubbed.
            let why = format!(
                "{} is not in its `allow`",
                if fits { text::quote(&line) } else { "the request".into() }
            );
            return Err(deny(why, fits.then(|| format!("allow = [\"{line}\"]"))));
        }
        gateway.prepare(&path, head)
    }
}

impl Gateway {
    /// Addresses a request that is allowed to the service, and adds the credential.
    pub fn prepare(&self, path: &Path, mut head: Request<()>) -> Result<Request<()>, Destination> {
        let mut address = self.address.clone();
        if let Some(root) = &*locked(&self.moved_root) {
            address.path.clone_from(root);
        }
        let target = address.target(path, head.uri().query());
        readdress(&mut head, &self.address.origin, &target)
            .ok_or_else(|| denial(&self.name, "its URL is too long or malformed", None))?;
        let (headers, credentials) = (head.headers_mut(), locked(&self.credentials).clone());
        remove(headers, |name| net::misleads(name) || credentials.contains_key(name));
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.extend(credentials);
        Ok(head)
    }

    /// The server has redirected `target`, which is its own URL, to the other spelling of that.
    pub fn move_root(&self, target: &str) {
        let had_slash = target.split('?').next().is_some_and(|path| path.ends_with('/'));
        let bare = self.address.path.trim_end_matches('/');
        let root = if had_slash && !bare.is_empty() { bare.to_owned() } else { format!("{bare}/") };
        *locked(&self.moved_root) = Some(root);
    }

    fn new(name: &str, service: &Service, secrets: &Secrets) -> Result<Self, &'static str> {
        let secret = match &service.secret {
            Some(name) => secrets.get(name).ok_or("its secret was not released")?.expose(),
            None => "",
        };
        let address = Address::of(service, Some(secret)).ok_or("its URL is not an http or https one")?;
        let from_url = address.basic().map(|login| (AUTHORIZATION.to_string(), login));
        let mut credentials = HeaderMap::new();
        for (name, value) in from_url.into_iter().chain(net::credential_header(service, secret)) {
            let name = HeaderName::try_from(name).map_err(|_| "its `header` has no valid name")?;
            let mut value = HeaderValue::try_from(value).map_err(|_| "its secret has more than one line")?;
            value.set_sensitive(true);
            credentials.insert(name, value);
        }
        Ok(Self {
            name: format!("{SERVICE_SLOT}{name}"),
            address,
            secret_url: service.url == SECRET_SLOT,
            ca: service.ca.clone(),
            allow: Allow::parse(&service.allow).map_err(|_| "its `allow` has a wrong line")?,
            granted: service.clone(),
            credentials: credentials.into(),
            moved_root: Mutex::default(),
        })
    }
}

pub(crate) fn denial(to: impl ToString, why: &str, allow_with: Option<String>) -> Destination {
    Destination { to: to.to_string(), denied: Some(why.to_owned()), allow_with, ..Destination::default() }
}

pub(crate) fn not_granted(to: &Endpoint) -> Destination {
    denial(to, "it is not in the step's `net`", Some(format!("net = [\"{to}\"]")))
}

fn destination(uri: &Uri, tunnel: bool) -> Option<Endpoint> {
    let authority = uri.authority()?.as_str();
    match uri.scheme_str() {
        None if tunnel => Endpoint::parse(authority),
        Some("http" | "ws") if !tunnel => {
            Endpoint::parse(authority).or_else(|| Endpoint::parse(&format!("{authority}:80")))
        }
        _ => None,
    }
}

fn origin_form(uri: &Uri) -> String {
    uri.query().map_or_else(|| uri.path().to_owned(), |query| format!("{}?{query}", uri.path()))
}

fn readdress(head: &mut Request<()>, origin: &Origin, target: &str) -> Option<()> {
    *head.uri_mut() = target.parse::<hyper::http::uri::PathAndQuery>().ok()?.into();
    *head.version_mut() = hyper::Version::HTTP_11;
    head.extensions_mut().clear();
    remove_connection_headers(head.headers_mut());
    head.headers_mut().insert(HOST, origin.authority().parse().ok()?);
    head.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    Some(())
}

/// Readdresses a request that is passed on as it is. An upgrade goes through: the peer could be tunnelled to.
fn pass_on(head: &mut Request<()>, peer: &Peer) -> Option<()> {
    let (Peer::Outside(to) | Peer::Inside(to, _)) = peer;
    let (original, spellings) = (head.headers().clone(), head.extensions().clone());
    let target = origin_form(head.uri());
    readdress(head, &Origin { tls: false, endpoint: to.clone() }, &target)?;

    let mut kept = Vec::new();
    if original.contains_key(UPGRADE) {
        kept.extend([CONNECTION, UPGRADE]);
        // The options that `Connection` lists belong to the upgrade, as `HTTP2-Settings` does.
        let options =
            connection_options(&original).into_iter().filter(|name| !net::belongs_to_connection(name));
        kept.extend(options.filter(|name| name != "content-length").flat_map(HeaderName::try_from));
    }
    if let Peer::Inside(..) = peer {
        // The step's own server gets what its client wrote, down to the case of each name.
        kept.extend([HOST, TE, TRAILER]);
        *head.extensions_mut() = spellings;
    }
    for name in kept.iter().filter(|name| original.contains_key(*name)) {
        head.headers_mut().remove(name);
        for value in original.get_all(name) {
            head.headers_mut().append(name, value.clone());
        }
    }
    Some(())
}

/// The names that `Connection` lists, in lower case.
fn connection_options(headers: &HeaderMap) -> Vec<String> {
    let lists = headers.get_all(CONNECTION).iter().flat_map(HeaderValue::to_str);
    lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_ascii_lowercase()).collect()
}

pub(crate) fn remove_connection_headers(headers: &mut HeaderMap) {
    let mut listed = connection_options(headers);
    // With both, the length is wrong, and passing it on would frame the body in two ways.
    listed.extend(headers.contains_key("transfer-encoding").then(|| "content-length".to_owned()));
    remove(headers, |name| net::belongs_to_connection(name) || listed.iter().any(|header| header == name));
}

/// CGI and its heirs read `_` in a name as `-`, so `unwanted` sees it so too.
pub(crate) fn remove(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let names = headers.keys().filter(|name| unwanted(&name.as_str().replace('_', "-")));
    for name in names.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use writ_protocol::secret::SecretValue;

    /// The verdict on `METHOD TARGET`, followed by lines of headers, in words.
    fn judge(service: Option<usize>, request: &str) -> String {
        let forge = Service {
            url: "https://forge.example/team".into(),
            secret: Some("token".into()),
            header: Some("X-Key: {secret}".into()),
            allow: vec!["GET /app/**".into()],
            ..Service::default()
        };
        let scope = Scope {
            net: ["a.example:80", "*.b.example:443", "127.0.0.1:81"].map(String::from).into(),
            services: vec![("forge".into(), forge)],
            ports: vec![7000],
            secrets: [("token".into(), SecretValue::new("s3cret".into()))].into(),
        };
        let mut lines = request.lines();
        let (method, target) = lines.next().unwrap().split_once(' ').unwrap();
        let mut head = Request::builder().method(method).uri(target);
        for (name, value) in lines.map(|line| line.split_once(": ").unwrap()) {
            head = head.header(name, value);
        }
        let policy = Policy::new(&scope).unwrap();
        match policy.judge(service, head.body(()).unwrap()) {
            Verdict::Tunnel(Peer::Outside(to)) => format!("tunnel {to}"),
            Verdict::Tunnel(Peer::Inside(to, _)) => format!("inside {to}"),
            Verdict::Enter(index) => format!("enter {index}"),
            Verdict::Deny(denial) => format!("denied {}", denial.allow_with.unwrap_or_default()),
            Verdict::Forward(_, head) | Verdict::Call(_, head) => {
                let line = |(name, value): (_, &HeaderValue)| format!(" {name}={}", value.to_str().unwrap());
                let mut headers: Vec<_> = head.headers().iter().map(line).collect();
                headers.sort();
                format!("{}{}", head.uri(), headers.concat())
            }
        }
    }

    #[test]
    fn a_tunnel_opens_only_to_a_granted_name_and_port() {
        for (target, verdict) in [
            ("X.b.example:443", "tunnel x.b.example:443"),
            ("x.b.example:22", "denied net = [\"x.b.example:22\"]"),
            ("10.0.0.1:443", "denied net = [\"10.0.0.1:443\"]"),
            ("0.0.0.0:81", "denied net = [\"0.0.0.0:81\"]"),
            ("a.example:80@c.example:80", "denied "),
            ("a.example", "denied "),
            ("127.0.0.1:81", "tunnel 127.0.0.1:81"),
            ("127.0.0.1:82", "inside 127.0.0.1:82"),
            ("127.0.0.2:81", "inside 127.0.0.2:81"),
            ("a.localhost:81", "denied net = [\"a.localhost:81\"]"),
            ("0.0.0.0:82", "inside 0.0.0.0:82"),
            ("127.0.0.1:7000", "enter 0"),
        ] {
            assert_eq!(judge(None, &format!("CONNECT {target}")), verdict);
        }
    }

    #[test]
    fn a_name_resolves_only_if_it_is_granted_or_the_loopbacks() {
        let net =
            ["db.example:5432", "*.b.example:443", "x.b.example:22", "127.0.0.1:81"].map(String::from).into();
        let policy = Policy::new(&Scope { net, ..Scope::default() }).unwrap();
        let policy = policy.with_hosts_file("127.0.0.1 alias\n127.0.1.1 box\n10.0.0.7 wiki\n".to_owned());
        let look_up = |name| policy.look_up(&Host::parse(name).unwrap());
        assert_eq!(look_up("DB.example."), Lookup::StandIn([5432].into()));
        assert_eq!(look_up("x.b.example"), Lookup::StandIn([22, 443].into()));
        assert_eq!(look_up("alias"), Lookup::StandIn([].into()));
        assert_eq!(look_up("box"), Lookup::Local(vec![[127, 0, 1, 1].into()]));
        for name in ["wiki", "b.example", "a.db.example", "db.example.evil.test"] {
            assert_eq!(look_up(name), Lookup::Denied, "{name}");
        }
    }

    #[test]
    fn a_forwarded_request_names_the_host_that_was_judged() {
        let request =
            "GET http://a.example?q\nHost: c.example\nConnection: x-a\nX-A: 1\nProxy-Authorization: b";
        assert_eq!(judge(None, request), "/?q connection=close host=a.example");
        assert_eq!(judge(None, "GET /\nHost: a.example"), "denied ");
    }

    #[test]
    fn a_service_gets_its_own_origin_and_credential_whatever_the_client_says() {
        let request = "GET http://c.example/%61pp/x?y\nHost: c.example\nX_Key: mine\nX-Key: mine\nRange: bytes=0-1\n\
            X-HTTP-Method-Override: DELETE\nX_Original_URL: /admin\nAccept-Encoding: br\nConnection: x-key";
        let sent = "/team/app/x?y accept-encoding=identity connection=close host=forge.example x-key=s3cret";
        assert_eq!(judge(Some(0), request), sent);
        assert_eq!(judge(Some(0), "DELETE /app/x"), "denied allow = [\"DELETE /app/x\"]");
        for request in ["GET /app/../admin", "TRACE /app", "CONNECT forge.example:443", "OPTIONS *"] {
            assert_eq!(judge(Some(0), request), "denied ", "{request}");
        }
    }
}
