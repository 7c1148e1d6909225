//! What was reached and what was denied, and whether anything left at all.

use crate::Event;
use crate::tally::Tally;
use serde::de::DeserializeOwned;
use std::io;
use std::mem::take;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use writ_ipc::link::Link;
use writ_protocol::receipt::Destination;
use writ_protocol::text;

/// Of each kind, reached and denied. The rest are summed under [`OTHERS`].
const MAX_DESTINATIONS: usize = 50;
const MAX_WARNINGS: usize = 10;
const OTHERS: &str = "others";

pub struct Ledger {
    pub tally: Tally,
    book: Mutex<Book>,
    /// The most bytes that the step may receive.
    limit: u64,
}

struct Book {
    supervisor: Link,
    left: bool,
    received: u64,
    reached: Vec<Destination>,
    denied: Vec<Destination>,
    warnings: Vec<String>,
}

impl Book {
    /// The entry that counts the bytes of `to`.
    fn reached(&mut self, to: &str) -> &mut Destination {
        let known = |to: &str| self.reached.iter().position(|reached| reached.to == to);
        let to = if known(to).is_some() || self.reached.len() < MAX_DESTINATIONS { to } else { OTHERS };
        let index = known(to).unwrap_or(self.reached.len());
        if index == self.reached.len() {
            self.reached.push(Destination { to: to.to_owned(), ..Destination::default() });
        }
        &mut self.reached[index]
    }
}

impl Ledger {
    pub fn new(supervisor: Link, limit: u64, tally: Tally) -> Self {
        let (reached, denied, warnings) = Default::default();
        let book = Book { supervisor, left: false, received: 0, reached, denied, warnings };
        Self { tally, book: book.into(), limit }
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Blocks, so a supervisor that reads slowly slows the download instead of filling memory.
    pub fn tell(&self, event: &Event) -> io::Result<()> {
        self.book().supervisor.send(0, event)
    }

    /// Blocks until the supervisor has sent what it has announced.
    pub fn hear<T: DeserializeOwned>(&self) -> io::Result<T> {
        Ok(self.book().supervisor.receive()?.ok_or(io::ErrorKind::UnexpectedEof)?.body)
    }

    pub fn deny(&self, denial: &Destination) {
        let denied = &mut self.book().denied;
        if denied.contains(denial) || denied.last().is_some_and(|last| last.to == OTHERS) {
            return;
        }
        let why = Some("more was denied than a receipt lists".to_owned());
        let others = Destination { to: OTHERS.to_owned(), denied: why, ..Destination::default() };
        denied.push(if denied.len() < MAX_DESTINATIONS { denial.clone() } else { others });
    }

    /// Takes back the denial of a loopback port at which the step has since begun to listen.
    pub fn pardon(&self, denial: &Destination) {
        self.book().denied.retain(|earlier| earlier != denial);
    }

    pub fn warn(&self, warning: String) {
        let warnings = &mut self.book().warnings;
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Must be called before anything is written to `to`.
    pub fn open(self: &Arc<Self>, to: &str) -> io::Result<Meter> {
        let book = &mut *self.book();
        if !book.left {
            book.supervisor.send(0, &Event::Leaving)?;
            book.left = true;
        }
        book.reached(to);
        Ok(Meter { ledger: self.clone(), to: to.to_owned() })
    }

    /// Counts bytes towards the step's limit.
    pub fn spend(&self, bytes: usize) -> io::Result<()> {
        let mut book = self.book();
        book.received += bytes as u64;
        if book.received <= self.limit {
            return Ok(());
        }
        drop(book);
        let message = format!("the step received more than {} (`limits.disk`)", text::size(self.limit));
        self.warn(format!("Connections were cut: {message}."));
        Err(io::Error::new(io::ErrorKind::QuotaExceeded, message))
    }

    /// Tells all that has happened since the last report.
    pub fn report(&self) -> io::Result<()> {
        let book = &mut *self.book();
        let network = [take(&mut book.reached), take(&mut book.denied)].concat();
        let (warnings, judgement) = (take(&mut book.warnings), self.tally.judgement());
        book.received = 0;
        book.supervisor.send(0, &Event::Report { network, warnings, judgement })
    }
}

/// Counts the bytes of one destination.
pub struct Meter {
    ledger: Arc<Ledger>,
    to: String,
}

impl Meter {
    pub fn tally(&self) -> &Tally {
        &self.ledger.tally
    }

    pub fn destination(&self) -> &str {
        &self.to
    }

    pub fn sent(&self, bytes: usize) {
        self.ledger.book().reached(&self.to).sent += bytes as u64;
    }

    pub fn received(&self, bytes: usize) -> io::Result<()> {
        self.ledger.book().reached(&self.to).received += bytes as u64;
        self.ledger.spend(bytes)
    }
}

pub struct Metered<S>(pub S, pub Meter);

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        Poll::Ready(match ready!(Pin::new(&mut self.0).poll_read(cx, buf)) {
            // Many servers close without ending TLS first. HTTP's own framing shows a cut reply.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            read => read.and_then(|()| self.1.received(buf.filled().len() - before)),
        })
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes).map_ok(|written| {
            self.1.sent(written);
            written
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
