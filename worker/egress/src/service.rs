//! One call to a service: the only place where a credential goes out.

use crate::Egress;
use crate::dial::{self, Failure};
use crate::ledger::Metered;
use crate::links::Links;
use crate::policy::Gateway;
use crate::reply::{self, Scrubbed};
use crate::stop::Stop;
use crate::tally::Route;
use hyper::body::Body;
use hyper::header::LOCATION;
use hyper::{Method, Request, Response};
use std::error::Error;
use std::io;

/// `head` is what the policy made ready for the service at `index`.
pub async fn call<B>(
    egress: &Egress,
    index: usize,
    mut head: Request<()>,
    body: B,
) -> Result<Response<Scrubbed>, Stop>
where
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    let gateway = &egress.policy.services[index];
    let origin = &gateway.address.origin;
    let (method, target) = (head.method().clone(), head.uri().to_string());
    // With TLS the certificate proves the name before a byte is sent, wherever the name leads.
    let permitted = |address| origin.tls || egress.policy.hosts.allows_address(address);
    let dial = async {
        let server = egress.dialer.open(origin, gateway.ca.as_deref(), &mut head, permitted).await?;
        Ok(Metered(server, egress.ledger.open(&gateway.name)?))
    };
    let server = dial.await.map_err(|failure| match failure {
        Failure::Unreachable(error) if gateway.secret_url => {
            let why = error.to_string().replace(&origin.endpoint.host.to_string(), "[secret]");
            Stop::unreached(&gateway.name, &io::Error::other(why).into())
        }
        failure => Stop::unreached(&gateway.name, &failure),
    })?;
    let reply = egress.ledger.tally.follow(Route::Service, &method, dial::send(server, head, body)).await;
    let mut reply = reply.map_err(|error| Stop::no_reply(&gateway.name, &error))?;
    if let Some(door) = egress.policy.door_port(index) {
        if !gateway.secret_url {
            // Resolving a link could cut an echoed secret in two. A secret URL must be whole to be recognised.
            *reply.headers_mut() = reply::scrub_headers(reply.headers(), &egress.scrubber());
        }
        lead_back(gateway, door, &target, &mut reply);
    }
    let reply = reply::scrub(reply, method == Method::HEAD, egress.scrubber(), egress.ledger.clone());
    egress.ledger.tally.note_wait(&reply);
    Ok(reply)
}

/// Makes the links in a reply lead through the door at which a program reaches the service.
fn lead_back<B>(gateway: &Gateway, door: u16, target: &str, reply: &mut Response<B>) {
    let Some(links) = Links::new(&gateway.address, gateway.secret_url, door, target) else { return };
    if reply.status().is_redirection()
        && let Some(Ok(location)) = reply.headers().get(LOCATION).map(|value| value.to_str())
        && links.moves_root(location)
    {
        gateway.move_root(target);
    }
    links.rewrite(reply.headers_mut());
}
