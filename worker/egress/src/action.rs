//! An `http` action: one request, made by writ itself, and the verdict on its reply.

use crate::stop::Stop;
use crate::{Egress, Event, Judgement, client, service, status};
use base64::{Engine, prelude::BASE64_STANDARD};
use http_body_util::{BodyExt, Full};
use hyper::header::{ACCEPT, CONTENT_LENGTH, HeaderName, HeaderValue, USER_AGENT};
use serde_json::Value;
use std::sync::Arc;
use writ_protocol::job::Http;
use writ_protocol::net::{Path, Request, SERVICE_SLOT};
use writ_protocol::receipt::End;
use writ_protocol::text;

/// The longest reply that `ok_json` is tried on.
const MAX_JSON: usize = 1 << 20;

pub async fn run(egress: Arc<Egress>, http: Box<Http>, request: Request, idempotency_key: String) {
    let ended = call(&egress, &http, request, &idempotency_key).await;
    let ended = ended.unwrap_or_else(|stop| without_reply(End::NoReply(stop.describe(&egress))));
    let _ = egress.ledger.tell(&ended);
}

fn without_reply(end: End) -> Event {
    Event::Ended { end, broken: None, judgement: Judgement::default() }
}

async fn call(egress: &Egress, http: &Http, request: Request, key: &str) -> Result<Event, Stop> {
    let name = format!("{SERVICE_SLOT}{}", http.service);
    let malformed = || Stop::Failed(format!("the request to {name} is too long or malformed"));
    let index =
        egress.policy.services.iter().position(|service| service.name == name).ok_or_else(malformed)?;
    let path = Path::parse(&request.path).map_err(|_| malformed())?;
    let head = head(&request, key).map_err(|_| malformed())?;
    let head = egress.policy.services[index].prepare(&path, head).map_err(Stop::Denied)?;

    let method = head.method().clone();
    let body = Full::<hyper::body::Bytes>::from(request.body.unwrap_or_default());
    let (reply, mut body) = service::call(egress, index, head, body).await?.into_parts();
    let (mut total, mut kept) = (0, Vec::new());
    while let Some(frame) = body.frame().await {
        let bytes = frame.map_err(|error| Stop::no_reply(&name, &error))?.into_data().unwrap_or_default();
        let room = usize::try_from(egress.limits.output - total).unwrap_or(usize::MAX);
        let shown = &bytes[..bytes.len().min(room)];
        let told = egress.ledger.tell(&Event::Output(BASE64_STANDARD.encode(shown)));
        told.map_err(|error| Stop::no_reply(&name, &error))?;
        if bytes.len() > room {
            return Ok(without_reply(End::Limit("output".to_owned())));
        }
        total += bytes.len() as u64;
        if kept.len() <= MAX_JSON {
            kept.extend_from_slice(&bytes);
        }
        tokio::task::yield_now().await;
    }
    let status = reply.status.as_u16();
    let broken = broken_rule(http, status, &kept);
    let effect = if broken.is_some() { status::effect(&method, status) } else { None };
    let judgement = Judgement { effect, retry_after: status::retry_after(&reply.headers) };
    Ok(Event::Ended { end: End::Replied(status), broken, judgement })
}

fn head(request: &Request, key: &str) -> hyper::http::Result<hyper::Request<()>> {
    let mut head = hyper::Request::builder()
        .method(request.method.as_str())
        .uri(request.query.as_ref().map_or("/".to_owned(), |query| format!("/?{query}")))
        .header(USER_AGENT, client::AGENT)
        .header(ACCEPT, "application/json, */*;q=0.5");
    if !["GET", "HEAD"].contains(&request.method.as_str()) {
        head = head.header(CONTENT_LENGTH, request.body.as_ref().map_or(0, String::len));
    }
    let mut head = head.header("idempotency-key", key).body(())?;
    for (name, value) in &request.headers {
        head.headers_mut().insert(HeaderName::try_from(name)?, HeaderValue::from_bytes(value.as_bytes())?);
    }
    Ok(head)
}

/// `body` is already scrubbed, so `ok_json` cannot be used to guess at a secret.
fn broken_rule(http: &Http, status: u16, body: &[u8]) -> Option<String> {
    let good = if http.ok_status.is_empty() {
        (200..300).contains(&status)
    } else {
        http.ok_status.contains(&status)
    };
    if !good {
        let redirect = if (300..400).contains(&status) { ", and writ follows no redirect" } else { "" };
        return Some(format!("The server answered {status}{redirect}."));
    }
    let json = (body.len() <= MAX_JSON).then(|| serde_json::from_slice::<Value>(body).ok()).flatten();
    http.ok_json.iter().find_map(|(pointer, wanted)| {
        let Some(json) = &json else {
            return Some(format!("The reply is not JSON of at most {}.", text::size(MAX_JSON as u64)));
        };
        let (place, value) = (text::quote(pointer), text::quote(&wanted.to_string()));
        (json.pointer(pointer) != Some(wanted)).then(|| format!("In the reply, {place} is not {value}."))
    })
}
