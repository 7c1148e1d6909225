//! The courier, which lives to post one form to an authorization server for the broker, as that has no network.

use crate::client;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use std::io;
use std::os::unix::net::UnixStream;
use writ_ipc::link::Link;
use writ_ipc::wire::Frame;
use writ_protocol::launch::{Form, Reply, Request};
use writ_protocol::net::Address;
use writ_protocol::secret::SecretValue;
use writ_protocol::{Code, Refusal};

pub fn serve(broker: UnixStream) -> io::Result<()> {
    let mut link = Link::new(broker);
    let Some(Frame { id, body: Request::Post(form), .. }) = link.receive()? else { return Ok(()) };
    let failed = |error: io::Error| Refusal::new(Code::SecretUnavailable, error.to_string(), "Try again.");
    link.send(id, &post(form).map_err(failed).unwrap_or_else(Reply::Refused))
}

fn post(form: Form) -> io::Result<Reply> {
    let mut request = hyper::Request::post(form.url)
        .header(ACCEPT, "application/json")
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    if let Some(authorization) = &form.authorization {
        request = request.header(AUTHORIZATION, authorization.expose());
    }
    let request = request.body(form.body.expose().into()).map_err(io::Error::other)?;
    let reply =
        client::exchange(request, form.ca.as_deref(), form.proxy.as_deref().and_then(Address::parse))?;
    let body = SecretValue::new(String::from_utf8_lossy(reply.body()).into_owned());
    Ok(Reply::Posted { status: reply.status().as_u16(), body })
}
