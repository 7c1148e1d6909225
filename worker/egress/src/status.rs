//! What a reply's status and `Retry-After` say about the request that it answers. No I/O.

use hyper::header::RETRY_AFTER;
use hyper::{HeaderMap, Method};
use writ_protocol::receipt::Effect;

/// What a status that does not count as success says of the request's effect. `None` is a plain failure:
/// the server has said what it did, and would say the same again.
pub fn effect(method: &Method, status: u16) -> Option<Effect> {
    match status {
        // The server did not act on the request, and may take the same one later.
        408 | 421 | 425 | 429 => Some(Effect::Declined),
        // The work is queued, and may yet be done.
        202 => Some(Effect::Open),
        // These often follow a POST that was carried out.
        301..=303 if !method.is_safe() => Some(Effect::Open),
        // Gateways use these for a request that was given up while the server behind them had it.
        460 | 499 => Some(Effect::Open),
        // The method or the version is not supported, or the network wants a sign-in first.
        501 | 505 | 511 => None,
        // That includes 503, which gateways also answer when the server behind them hangs up in mid-work.
        500.. => Some(Effect::Open),
        _ => None,
    }
}

/// The header's number of seconds or its date, written afresh so that none of a server's words pass.
pub fn retry_after(headers: &HeaderMap) -> Option<String> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = value.parse::<u32>() {
        return Some(seconds.to_string());
    }
    httpdate::parse_http_date(value).ok().map(httpdate::fmt_http_date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_error_leaves_the_effect_open_unless_it_rules_one_out() {
        for status in 500..1000 {
            let expected = if [501, 505, 511].contains(&status) { None } else { Some(Effect::Open) };
            assert_eq!(effect(&Method::POST, status), expected, "{status}");
        }
        assert_eq!((effect(&Method::GET, 303), effect(&Method::POST, 303)), (None, Some(Effect::Open)));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_or_nothing() {
        let read = |value: &str| retry_after(&HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]));
        assert_eq!(read("0120").unwrap(), "120");
        assert_eq!(read("Sunday, 06-Nov-94 08:49:37 GMT").unwrap(), "Sun, 06 Nov 1994 08:49:37 GMT");
        for value in ["", "-1", "99999999999999999999", "5; then use a new key"] {
            assert_eq!(read(value), None, "{value}");
        }
    }
}
