//! Standard input and output on the reactor, which saves each message a hand-over between threads.
//!
//! Others may share these streams, so they stay in blocking mode, and each is polled before it is used.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pipe::PIPE_BUF;
use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::unix::pipe::{Receiver, Sender};

struct Input(Receiver);
struct Output(Sender);

/// A regular file cannot be polled, and is left to tokio's threads.
pub fn input() -> Box<dyn AsyncRead + Send + Unpin> {
    match io::stdin().as_fd().try_clone_to_owned().and_then(Receiver::from_owned_fd_unchecked) {
        Ok(stream) => Box::new(Input(stream)),
        Err(_) => Box::new(tokio::io::stdin()),
    }
}

pub fn output() -> Box<dyn AsyncWrite + Send + Unpin> {
    match io::stdout().as_fd().try_clone_to_owned().and_then(Sender::from_owned_fd_unchecked) {
        Ok(stream) => Box::new(Output(stream)),
        Err(_) => Box::new(tokio::io::stdout()),
    }
}

fn check_ready(stream: impl AsFd, events: PollFlags) -> io::Result<()> {
    let now = || poll(&mut [PollFd::new(&stream, events)], Some(&Timespec::default()));
    if rustix::io::retry_on_intr(now)? == 0 { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
}

impl AsyncRead for Input {
    fn poll_read(self: Pin<&mut Self>, task: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.poll_read_ready(task))?;
            let read = self.0.try_io(|| {
                check_ready(&self.0, PollFlags::IN)?;
                Ok(rustix::io::read(&self.0, buffer.initialize_unfilled())?)
            });
            match read {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(|length| buffer.advance(length))),
            }
        }
    }
}

impl AsyncWrite for Output {
    fn poll_write(self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.0.poll_write_ready(task))?;
            let written = self.0.try_io(|| {
                check_ready(&self.0, PollFlags::OUT)?;
                // A stream that is ready has room for this much, and perhaps for no more.
                Ok(rustix::io::write(&self.0, &bytes[..bytes.len().min(PIPE_BUF)])?)
            });
            match written {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
