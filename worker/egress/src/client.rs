//! One request and its whole reply, for an operator's own commands and for the courier.

use crate::dial::{self, Dialer, explain};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::header::{HOST, HeaderValue, USER_AGENT};
use hyper::{Request, Response};
use std::io;
use std::time::Duration;
use writ_protocol::net::Address;

pub(crate) const AGENT: HeaderValue = HeaderValue::from_static(concat!("writ/", env!("CARGO_PKG_VERSION")));
const MAX_REPLY: usize = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(60);

/// Blocks, and follows no redirect.
pub fn exchange(
    request: Request<Vec<u8>>,
    ca: Option<&str>,
    upstream: Option<Address>,
) -> io::Result<Response<Vec<u8>>> {
    let (mut head, body) = request.into_parts();
    let address = Address::parse(&head.uri.to_string()).ok_or_else(|| io::Error::other("not an http URL"))?;
    head.uri = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
    head.headers.insert(HOST, address.origin.authority().parse().map_err(io::Error::other)?);
    head.headers.insert(USER_AGENT, AGENT);
    let exchange = async {
        let (mut head, dialer) = (Request::from_parts(head, ()), Dialer { upstream });
        let stream = dialer
            .open(&address.origin, ca, &mut head, |_| true)
            .await
            .map_err(|failure| failure.to_string())?;
        let reply =
            dial::send(stream, head, Full::new(Bytes::from(body))).await.map_err(|error| explain(&error))?;
        let (head, body) = reply.into_parts();
        let body = Limited::new(body, MAX_REPLY).collect().await.map_err(|error| explain(&*error))?;
        Ok(Response::from_parts(head, body.to_bytes().to_vec()))
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let reply = runtime.block_on(async { tokio::time::timeout(DEADLINE, exchange).await });
    let reply: Result<_, String> = reply.unwrap_or_else(|_| Err("no reply within a minute".to_owned()));
    reply.map_err(|why| io::Error::other(format!("{}: {why}", address.origin)))
}
