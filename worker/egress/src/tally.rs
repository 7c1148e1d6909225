//! What became of the requests of a step's program, as far as the proxy can see them.
//!
//! A request counts as open from the moment that it may be sent, so one that is never heard of again stays open.

use crate::{Judgement, status};
use hyper::{Method, Response};
use std::sync::atomic::{AtomicBool, Ordering};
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
        Tunnel { tally: self, state: Mutex::new(TunnelState::Quiet), is_ssh: AtomicBool::new(false) }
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

/// Of a tunnel, the proxy knows only whether the server ever said anything, and who ended it.
pub struct Tunnel<'a> {
    tally: &'a Tally,
    state: Mutex<TunnelState>,
    is_ssh: AtomicBool,
}

#[derive(PartialEq)]
enum TunnelState {
    Quiet,
    AwaitsAnswer,
    Answered,
}

impl Tunnel<'_> {
    fn state(&self) -> MutexGuard<'_, TunnelState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the first bytes that the program sends. A greeting or a request that only reads has no effect.
    pub fn note_start(&self, start: &[u8]) {
        let harmless: [&[u8]; 3] = [&[TLS_HANDSHAKE], b"GET ", b"HEAD "];
        let matters = self.tally.is_readback || !harmless.iter().any(|prefix| start.starts_with(prefix));
        self.is_ssh.store(start.starts_with(b"SSH-"), Ordering::Relaxed);
        let mut state = self.state();
        if matters && !start.is_empty() && *state == TunnelState::Quiet {
            *state = TunnelState::AwaitsAnswer;
            self.tally.counts().open += 1;
        }
    }

    pub fn is_ssh(&self) -> bool {
        self.is_ssh.load(Ordering::Relaxed)
    }

    /// The server's side ended while the client was still at work.
    pub fn note_cut(&self) {
        self.tally.counts().open += 1;
    }

    pub fn note_answer(&self) {
        if std::mem::replace(&mut *self.state(), TunnelState::Answered) == TunnelState::AwaitsAnswer {
            self.tally.counts().open -= 1;
        }
    }
}
