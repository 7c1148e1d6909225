//! A socket that carries frames, blocking or on tokio.

use crate::wire::{self, Frame, Lines};
use serde::{Serialize, de::DeserializeOwned};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};

const CHUNK: usize = 16 * 1024;

#[derive(Debug)]
pub struct Link {
    pub stream: UnixStream,
    lines: Lines,
}

impl Link {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, lines: Lines::default() }
    }

    /// An operator's link to the broker. See [`wire::MAX_REPORT`].
    pub fn for_reports(stream: UnixStream) -> Self {
        Self { stream, lines: Lines::for_reports() }
    }

    pub fn send(&mut self, id: u64, body: &impl Serialize) -> io::Result<()> {
        self.stream.write_all(&wire::encode(id, body)?)
    }

    /// The next frame, or `None` once the peer has closed.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<Frame<T>>> {
        let mut chunk = [0; CHUNK];
        loop {
            if let Some(frame) = self.lines.take()? {
                return Ok(Some(frame));
            }
            match self.stream.read(&mut chunk) {
                Ok(0) => return self.lines.end(),
                Ok(length) => self.lines.push(&chunk[..length]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Whether bytes were read ahead. `poll` on the stream does not know of those.
    pub fn has_buffered(&self) -> bool {
        !self.lines.is_empty()
    }
}

#[derive(Debug)]
pub struct AsyncLink {
    stream: tokio::net::UnixStream,
    lines: Lines,
}

impl AsyncLink {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(tokio::net::UnixStream::from_std(stream)?.into())
    }

    pub async fn send(&mut self, id: u64, body: &impl Serialize) -> io::Result<()> {
        self.send_encoded(&wire::encode(id, body)?).await
    }

    pub async fn send_encoded(&mut self, line: &[u8]) -> io::Result<()> {
        self.stream.write_all(line).await
    }

    /// The next frame, or `None` once the peer has closed. Loses nothing when cancelled.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<Frame<T>>> {
        loop {
            if let Some(frame) = self.lines.take()? {
                return Ok(Some(frame));
            }
            if !self.read_more().await? {
                return self.lines.end();
            }
        }
    }

    /// Whether the next frame reaches `size` bytes. Reads little more than that to find out.
    pub async fn next_reaches(&mut self, size: usize) -> io::Result<bool> {
        while !self.lines.has_line_or(size) && self.read_more().await? {}
        Ok(self.lines.len() >= size)
    }

    /// False at the end of the stream.
    async fn read_more(&mut self) -> io::Result<bool> {
        let mut chunk = Vec::with_capacity(CHUNK);
        let length = self.stream.read_buf(&mut chunk).await?;
        self.lines.push(&chunk);
        Ok(length > 0)
    }

    /// Whether the peer has neither closed nor spoken: only then is an idle link worth using again.
    pub fn is_quiet(&self) -> bool {
        use rustix::net::{RecvFlags, recv};
        let peeked = recv(&self.stream, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        self.lines.is_empty() && peeked == Err(rustix::io::Errno::AGAIN)
    }

    /// Sends what there is room for now, and says how many bytes that was.
    pub fn send_some(&self, line: &[u8]) -> usize {
        use rustix::net::{SendFlags, send};
        send(&self.stream, line, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).unwrap_or(0)
    }

    /// Sends a last word if there is room for it now, so that a peer that never reads costs nothing.
    pub fn say_last(&self, body: &impl Serialize) {
        if let Ok(line) = wire::encode(0, body) {
            self.send_some(&line);
        }
    }

    /// Returns when the peer closes. If it speaks instead, this never returns.
    pub async fn closed(&mut self) {
        if self.lines.is_empty() && !matches!(self.read_more().await, Ok(true)) {
            return;
        }
        std::future::pending().await
    }

    /// Returns when the peer closes, however much of what it sent is still unread. Nothing can be read afterwards.
    pub async fn hung_up(self) {
        while self.stream.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
            // Unread bytes keep the socket readable. This forgets that, so that the next event is waited for.
            let _ = self.stream.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        }
    }

    /// Like [`Self::closed`], but calls `heard` if the peer says `word`, and then goes on waiting.
    pub async fn closed_hearing(&mut self, word: &[u8], heard: impl Fn()) {
        while word.starts_with(self.lines.bytes()) {
            if self.lines.bytes() == word {
                heard();
                // The caller acts on it before it learns of a close that came right behind.
                tokio::task::yield_now().await;
            }
            if !matches!(self.read_more().await, Ok(true)) {
                return;
            }
        }
        std::future::pending().await
    }
}

impl AsFd for AsyncLink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl From<tokio::net::UnixStream> for AsyncLink {
    fn from(stream: tokio::net::UnixStream) -> Self {
        Self { stream, lines: Lines::default() }
    }
}
