//! What became of the requests of a step's program, as far as the proxy can see them.
//!
//! A request counts as open from the moment that it may be sent, so one that is never heard of again stays open.

use crate::{Judgement, status};
use hyper::{Method, Response};
use std::sync::{Mutex, MutexGuard, PoisonError};
use writ_protocol::receipt::Effect;

/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

/// Which part of the grant lets a request out.
#[derive(Clone, Copy)]
pub enum Route {
    Service,
    Net,
}

pub struct Tally {
    /// A readback is there to get an answer, so each of its requests matters, and not only those with an effect.
    is_readback: bool,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    /// Requests and tunnels.
    sent: u64,
    declined: u64,
    open: u64,
    retry_after: Option<String>,
}

impl Tally {
    pub fn new(is_readback: bool) -> Self {
        Self { is_readback, counts: Mutex::default() }
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn needs_answer(&self, method: &Method) -> bool {
        self.is_readback || !method.is_safe()
    }

    /// Whether the status tells the program what became of its request. It judges a 202 or a redirect itself.
    fn is_answer(&self, route: Route, method: &Method, status: u16) -> bool {
        if self.is_readback {
            return !matches!(status, 401 | 403 | 407 | 408 | 429 | 500..);
        }
        match (route, status) {
            // A failing test often gets a 500 from the server under test, and that must not stop the job.
            (_, ..400) | (Route::Net, 500) => true,
            _ => status::effect(method, status) != Some(Effect::Open),
        }
    }

    /// Follows one request on a connection that stands, until the head of its reply has come.
    pub async fn follow<B, E>(
        &self,
        route: Route,
        method: &Method,
        exchange: impl Future<Output = Result<Response<B>, E>>,
    ) -> Result<Response<B>, E> {
        let needs_answer = self.needs_answer(method);
        self.counts().sent += 1;
        self.counts().open += u64::from(needs_answer);

        let reply = exchange.await?;
        let status = reply.status().as_u16();
        let mut counts = self.counts();
        if needs_answer && self.is_answer(route, method, status) {
            counts.open -= 1;
        }
        if status::effect(method, status) == Some(Effect::Declined) {
            counts.declined += 1;
        }
        Ok(reply)
    }

    /// Takes the `Retry-After` of a reply whose headers are safe to show.
    pub fn note_wait<B>(&self, reply: &Response<B>) {
        if let Some(wait) = status::retry_after(reply.headers()) {
            self.counts().retry_after = Some(wait);
        }
    }

    /// The body of a reply broke off.
    pub fn note_cut(&self, method: &Method) {
        self.counts().open += u64::from(self.needs_answer(method));
    }

    /// A destination could not be reached. That has no effect, but it leaves a readback without its answer.
    pub fn note_unreached(&self) {
        self.counts().open += u64::from(self.is_readback);
    }

    pub fn tunnel(&self) -> Tunnel<'_> {
        self.counts().sent += 1;
        Tunnel { tally: self, state: Mutex::default() }
    }

    pub fn judgement(&self) -> Judgement {
        let counts = self.counts();
        let effect = if counts.open > 0 {
            Some(Effect::Open)
        } else if counts.sent > 0 && counts.declined == counts.sent {
            Some(Effect::Declined)
        } else {
            None
        };
        Judgement { effect, retry_after: counts.retry_after.clone() }
    }
}

/// Of a tunnel, the proxy knows only its first bytes, who spoke last, and who ended it.
pub struct Tunnel<'a> {
    tally: &'a Tally,
    state: Mutex<TunnelState>,
}

#[derive(Default)]
struct TunnelState {
    /// What the program has begun to send may have an effect.
    matters: bool,
    is_ssh: bool,
    has_answered: bool,
    client_spoke_last: bool,
    is_closed: bool,
    was_cut: bool,
}

impl TunnelState {
    /// ssh exits alike whether it never got in or lost its connection at work, so a session is open until it is closed.
    fn is_open(&self) -> bool {
        self.matters && (!self.has_answered || self.was_cut || (self.is_ssh && !self.is_closed))
    }
}

impl Tunnel<'_> {
    fn state(&self) -> MutexGuard<'_, TunnelState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut TunnelState)) {
        let (mut state, mut counts) = (self.state(), self.tally.counts());
        counts.open -= u64::from(state.is_open());
        change(&mut state);
        counts.open += u64::from(state.is_open());
    }

    /// Takes the first bytes that the program sends. A greeting or a request that only reads has no effect.
    pub fn note_start(&self, start: &[u8]) {
        let harmless: [&[u8]; 3] = [&[TLS_HANDSHAKE], b"GET ", b"HEAD "];
        let matters = self.tally.is_readback || !harmless.iter().any(|prefix| start.starts_with(prefix));
        self.change(|state| {
            (state.matters, state.is_ssh) = (matters && !start.is_empty(), start.starts_with(b"SSH-"))
        });
    }

    pub fn note_sent(&self) {
        self.change(|state| state.client_spoke_last = true);
    }

    pub fn note_answer(&self) {
        self.change(|state| (state.has_answered, state.client_spoke_last) = (true, false));
    }

    /// Whether the client may be left without an answer if the server's side ends now.
    pub fn is_at_work(&self) -> bool {
        let state = self.state();
        state.matters && state.has_answered && (state.is_ssh || state.client_spoke_last)
    }

    pub fn note_end(&self, was_cut: bool) {
        self.change(|state| (state.is_closed, state.was_cut) = (true, was_cut));
    }
}
