//! What holds for every request and every answer: one host, one origin, and a strict policy for the browser.

use crate::app::App;
use crate::failure::Failure;
use axum::extract::{Request, State};
use axum::http::header::{ACCEPT, HOST, ORIGIN};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use std::sync::Arc;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; worker-src 'none'; base-uri 'none'; frame-ancestors 'none'";

const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

pub async fn around(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let wants_json = request.headers().get(ACCEPT).is_some_and(|kind| kind == "application/json");
    let mut response = match check(&app.origin, &request) {
        Ok(()) => next.run(request).await,
        Err(refused) => refused.into_response(),
    };
    if let Some(failure) = response.extensions_mut().remove::<Failure>() {
        response = if wants_json { failure.as_json() } else { failure.as_page() };
    }
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn check(origin: &str, request: &Request) -> Result<(), (StatusCode, &'static str)> {
    let (headers, (_, host)) = (request.headers(), origin.split_once("://").unwrap_or_default());
    let is_ours = |given: &[u8]| given.eq_ignore_ascii_case(host.as_bytes());
    let hosts: Vec<_> = headers.get_all(HOST).iter().collect();
    let names_another = request.uri().authority().is_some_and(|named| !is_ours(named.as_str().as_bytes()));
    if !matches!(hosts.as_slice(), [only] if is_ours(only.as_bytes())) || names_another {
        let words = "This is not the page's address. `writ config` shows that. A proxy must pass the Host header on.\n";
        return Err((StatusCode::MISDIRECTED_REQUEST, words));
    }
    // A link in a notification names no origin. A browser names it for all else that crosses origins or changes things.
    let is_allowed = match headers.get(ORIGIN) {
        Some(given) => given == origin,
        None => matches!(*request.method(), Method::GET | Method::HEAD),
    };
    if !is_allowed {
        return Err((StatusCode::FORBIDDEN, "Only the page itself may send this.\n"));
    }
    Ok(())
}
