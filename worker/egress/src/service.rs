//! One call to a service: the only place where a credential goes out.

use crate::Egress;
use crate::dial::{self, Failure};
use crate::ledger::Metered;
use crate::reply::{self, Scrubbed};
use crate::stop::Stop;
use hyper::body::Body;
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
    let headless = head.method() == Method::HEAD;
    let reply =
        dial::send(server, head, body).await.map_err(|error| Stop::no_reply(&gateway.name, &error))?;
    Ok(reply::scrub(reply, headless, egress.scrubber.clone(), egress.ledger.clone()))
}
