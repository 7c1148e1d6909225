//! The supervisor's line to the broker.

use crate::sys::readable;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use writ_ipc::link::Link;
use writ_ipc::wire::Frame;
use writ_protocol::launch::{Reply, Request};

pub struct Broker<'a> {
    link: Link,
    /// Readable once the launcher has ended.
    lifeline: BorrowedFd<'a>,
    /// Of the request being served.
    id: u64,
}

impl<'a> Broker<'a> {
    pub fn new(stream: UnixStream, lifeline: BorrowedFd<'a>) -> Self {
        Self { link: Link::new(stream), lifeline, id: 0 }
    }

    /// `None` when the session is over.
    pub fn next(&mut self) -> io::Result<Option<Request>> {
        while !self.wait(&[], None).0 {}
        if self.launcher_is_gone() {
            return Ok(None);
        }
        Ok(self.link.receive()?.map(|frame| {
            self.id = frame.id;
            frame.body
        }))
    }

    pub fn answer(&mut self, reply: &Reply) -> io::Result<()> {
        self.link.send(self.id, reply)
    }

    /// Waits for the broker or for any of `others`. Says whether the broker has spoken or gone,
    /// and which of the others are readable.
    pub fn wait(&self, others: &[BorrowedFd], timeout: Option<Duration>) -> (bool, Vec<bool>) {
        let timeout = if self.link.has_buffered() { Some(Duration::ZERO) } else { timeout };
        let mut ready = readable(&[&[self.link.stream.as_fd(), self.lifeline], others].concat(), timeout);
        let others = ready.split_off(2);
        (self.link.has_buffered() || ready.contains(&true), others)
    }

    pub fn has_spoken(&self) -> bool {
        self.wait(&[], Some(Duration::ZERO)).0
    }

    /// Takes what the broker said during a run. All but `Kill` ends the session as well as the run.
    pub fn take_kill(&mut self) {
        if self.launcher_is_gone()
            || !matches!(self.link.receive(), Ok(Some(Frame { body: Request::Kill, .. })))
        {
            let _ = self.link.stream.shutdown(std::net::Shutdown::Both);
        }
    }

    fn launcher_is_gone(&self) -> bool {
        readable(&[self.lifeline], Some(Duration::ZERO))[0]
    }
}
