//! Where the owner's page shows things, for the links that lead there.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Any text as one part of a path or a query.
pub fn part(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn item(id: &str) -> String {
    format!("/inbox/{}", part(id))
}

pub fn job(agent: &str, job: &str) -> String {
    format!("/jobs/{}/{}", part(agent), part(job))
}

/// The token is in the fragment, which a browser sends to no server, so no proxy's log holds it.
pub fn enrolment(token: &str) -> String {
    format!("/enrol#{token}")
}
