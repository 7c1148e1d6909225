//! Connections to the outside: resolving, the upstream proxy, TLS, and one request on each.
//!
//! No connection is used twice and no request is sent twice, so a failure is never hidden by a retry.

use hyper::body::{Body, Incoming};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use writ_protocol::net::{Address, Endpoint, Host, Origin};
use writ_protocol::text;

/// For each of a lookup, a connection to one address, the upstream proxy's answer, and TLS.
const PATIENCE: Duration = Duration::from_secs(15);
/// Behind a proxy there may be no resolver that answers.
const LOOKUP_BEHIND_PROXY: Duration = Duration::from_secs(2);
/// What hyper may buffer for one connection, and so the longest head of a request or reply.
pub const MAX_BUFFER: usize = 256 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// Why there is no connection. Either way, the destination was sent no request.
pub enum Failure {
    /// The name leads only to addresses, such as this one, that are not granted.
    Inner(SocketAddr),
    Unreachable(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inner(address) => {
                write!(f, "it resolves to {}, which is not a public address", address.ip())
            }
            Self::Unreachable(error) => f.write_str(&explain(error)),
        }
    }
}

/// An error and its causes, on one safe line.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source()).map(|error| error.to_string());
    text::visible(&causes.collect::<Vec<_>>().join(": "))
}

pub struct Dialer {
    pub upstream: Option<Address>,
}

impl Dialer {
    /// The loopback of a proxy on another machine is not the one that a grant means.
    fn upstream_for(&self, to: &Endpoint) -> Option<&Address> {
        self.upstream
            .as_ref()
            .filter(|proxy| !to.host.is_loopback() || proxy.origin.endpoint.host.is_loopback())
    }

    /// A byte stream to `to`. A name is followed only to addresses that are `permitted`.
    pub async fn tunnel(
        &self,
        to: &Endpoint,
        permitted: impl Fn(SocketAddr) -> bool,
    ) -> Result<TcpStream, Failure> {
        let mut stream = self.first_hop(to, permitted).await?;
        if self.upstream_for(to).is_some() {
            patiently(PATIENCE, ask_for_tunnel(&mut stream, to)).await?;
        }
        Ok(stream)
    }

    /// A stream on which to send `head` to `origin`. Readdresses `head` if a proxy is to forward it.
    pub async fn open(
        &self,
        origin: &Origin,
        ca: Option<&str>,
        head: &mut Request<()>,
        permitted: impl Fn(SocketAddr) -> bool,
    ) -> Result<Box<dyn Stream>, Failure> {
        let to = &origin.endpoint;
        if origin.tls {
            let connector = connector(ca)?;
            let name = match &to.host {
                Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
                Host::Address(address) => (*address).into(),
            };
            let stream = self.tunnel(to, permitted).await?;
            return Ok(Box::new(patiently(PATIENCE, connector.connect(name, stream)).await?));
        }
        if self.upstream_for(to).is_some() {
            *head.uri_mut() = format!("{origin}{}", head.uri()).parse().map_err(io::Error::other)?;
        }
        Ok(Box::new(self.first_hop(to, permitted).await?))
    }

    async fn first_hop(
        &self,
        to: &Endpoint,
        permitted: impl Fn(SocketAddr) -> bool,
    ) -> Result<TcpStream, Failure> {
        let Some(proxy) = self.upstream_for(to) else {
            return Ok(connect(choose(to, resolve(to, PATIENCE).await?, permitted)?).await?);
        };
        // The proxy resolves the name for itself. What is known here can still refuse it.
        if let Ok(addresses) = resolve(to, LOOKUP_BEHIND_PROXY).await {
            choose(to, addresses, permitted)?;
        }
        let reach = async { connect(resolve(&proxy.origin.endpoint, PATIENCE).await?).await };
        Ok(reach.await.map_err(|error| io::Error::other(format!("the upstream proxy: {error}")))?)
    }
}

async fn patiently<T>(patience: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(patience, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

async fn resolve(to: &Endpoint, patience: Duration) -> io::Result<Vec<SocketAddr>> {
    let literal = to.host.literal();
    if !literal.is_empty() {
        return Ok(literal.into_iter().map(|ip| SocketAddr::new(ip, to.port)).collect());
    }
    Ok(patiently(patience, tokio::net::lookup_host(to.to_string())).await?.collect())
}

/// The addresses to try. These very ones are dialled, so a second answer from DNS changes nothing.
fn choose(
    to: &Endpoint,
    found: Vec<SocketAddr>,
    permitted: impl Fn(SocketAddr) -> bool,
) -> Result<Vec<SocketAddr>, Failure> {
    let literal = !to.host.literal().is_empty();
    let (mut usable, inner): (Vec<_>, _) =
        found.into_iter().partition(|&address| literal || permitted(address));
    // A broken IPv6 route is the commoner fault, and costs a full wait.
    usable.sort_by_key(SocketAddr::is_ipv6);
    match inner.first() {
        Some(&address) if usable.is_empty() => Err(Failure::Inner(address)),
        _ => Ok(usable),
    }
}

async fn connect(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut first_error = None;
    for address in addresses {
        match patiently(PATIENCE, TcpStream::connect(address)).await {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address")))
}

async fn ask_for_tunnel(stream: &mut TcpStream, to: &Endpoint) -> io::Result<()> {
    stream.write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n\r\n").as_bytes()).await?;
    // Byte by byte: what follows the head belongs to the tunnel.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if head.len() >= MAX_BUFFER {
            return Err(io::Error::other("the upstream proxy's answer has no end"));
        }
        head.push(stream.read_u8().await?);
    }
    match String::from_utf8_lossy(&head)
        .split_whitespace()
        .nth(1)
        .and_then(|status| status.parse::<u16>().ok())
    {
        Some(200..300) => Ok(()),
        Some(status) => Err(io::Error::other(format!("the upstream proxy answered {status}"))),
        None => Err(io::Error::other("the upstream proxy does not speak HTTP")),
    }
}

/// Trusts the certificates in `ca` alone, or else the system's.
fn connector(ca: Option<&str>) -> io::Result<TlsConnector> {
    let certificates = match ca {
        Some(pem) => CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect(),
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    if let (0, _) = roots.add_parsable_certificates(certificates) {
        let source = if ca.is_some() { "`ca` holds" } else { "this machine has" };
        return Err(io::Error::other(format!("{source} no usable CA certificate")));
    }
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is small and quick to build")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(Arc::new(provider));
    let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
}

/// Sends one request, and returns as soon as the reply's head has come.
pub async fn send<B>(stream: impl Stream, head: Request<()>, body: B) -> hyper::Result<Response<Incoming>>
where
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    let mut builder = hyper::client::conn::http1::Builder::new();
    builder.max_buf_size(MAX_BUFFER).title_case_headers(true).preserve_header_case(true);
    let (mut sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(head.map(|()| body)).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use writ_protocol::net::Hosts;

    #[test]
    fn of_a_names_addresses_only_the_permitted_ones_are_dialled() {
        let hosts = Hosts::parse(["a.example:80", "localhost:80"]).unwrap();
        let chosen = |to, found: &[&str]| {
            let found = found.iter().map(|address| address.parse().unwrap()).collect();
            let chosen =
                choose(&Endpoint::parse(to).unwrap(), found, |address| hosts.allows_address(address));
            chosen.map(|addresses| format!("{addresses:?}")).unwrap_or_else(|failure| failure.to_string())
        };
        assert_eq!(chosen("a.example:80", &["127.0.0.1:80", "172.32.0.1:80"]), "[172.32.0.1:80]");
        assert!(chosen("a.example:80", &["127.0.0.1:80", "10.0.0.1:80"]).contains("not a public address"));
        assert_eq!(chosen("localhost:80", &["127.0.0.1:80"]), "[127.0.0.1:80]");
    }

    #[test]
    fn loopback_is_never_asked_of_a_proxy_on_another_machine() {
        let dialer = Dialer { upstream: Address::parse("http://proxy.example:3128") };
        let proxied = |to| dialer.upstream_for(&Endpoint::parse(to).unwrap()).is_some();
        assert!(proxied("a.example:443") && !proxied("localhost:443") && !proxied("127.0.0.1:443"));
    }
}
