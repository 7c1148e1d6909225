//! Who has signed in. This is kept in memory only, so a restart signs everyone out.

use axum::http::HeaderMap;
use axum::http::header::COOKIE;
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use writ_ipc::random;
use writ_protocol::envelope::Envelope;
use writ_protocol::passkey::SIGN_IN_LIFETIME;
use writ_protocol::{Digest, digest};

/// One more ends the oldest.
const MAX_SESSIONS: usize = 100;

pub struct Sessions {
    cookie: String,
    is_secure: bool,
    /// The digest of each cookie's value, with what the issuer signed. The broker judges whether that still holds.
    open: Mutex<VecDeque<(Digest, Envelope)>>,
}

impl Sessions {
    pub fn new(instance: &str, origin: &str) -> Self {
        let is_secure = origin.starts_with("https:");
        // All ports of localhost share their cookies, so each instance needs a name of its own.
        let cookie = if is_secure { "__Host-writ".to_owned() } else { format!("writ-{instance}") };
        Self { cookie, is_secure, open: Mutex::default() }
    }

    /// Gives the `Set-Cookie` header.
    pub fn begin(&self, sign_in: Envelope) -> String {
        let (token, mut open) = (digest::hex(&random::bytes::<32>()), self.open());
        open.push_front((Digest::of(&token), sign_in));
        open.truncate(MAX_SESSIONS);
        self.header(token, SIGN_IN_LIFETIME.cast_signed())
    }

    /// Gives the `Set-Cookie` header.
    pub fn end(&self, headers: &HeaderMap) -> String {
        let given = self.tokens(headers);
        self.open().retain(|(token, _)| !given.contains(token));
        self.header(String::new(), 0)
    }

    pub fn find(&self, headers: &HeaderMap) -> Option<Envelope> {
        let given = self.tokens(headers);
        self.open().iter().find(|(token, _)| given.contains(token)).map(|(_, sign_in)| sign_in.clone())
    }

    fn tokens(&self, headers: &HeaderMap) -> Vec<Digest> {
        let lines = headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let cookies = lines.flat_map(Cookie::split_parse).flatten();
        cookies
            .filter(|cookie| cookie.name() == self.cookie)
            .map(|cookie| Digest::of(cookie.value()))
            .collect()
    }

    /// With `Strict`, a link in a notification would arrive without the cookie.
    fn header(&self, token: String, seconds: i64) -> String {
        let cookie =
            Cookie::build((self.cookie.as_str(), token)).path("/").max_age(Duration::seconds(seconds));
        cookie.http_only(true).secure(self.is_secure).same_site(SameSite::Lax).to_string()
    }

    fn open(&self) -> MutexGuard<'_, VecDeque<(Digest, Envelope)>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
