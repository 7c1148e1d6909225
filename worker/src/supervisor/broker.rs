//! The supervisor's line to the broker.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use writ_ipc::link::Link;
use writ_ipc::wire::Frame;
use writ_jailer::readable;
use writ_protocol::launch::{Reply, Request};
use writ_protocol::secret::Secrets;

pub struct Broker<'a> {
    link: Link,
    /// Readable once the launcher has ended.
    lifeline: BorrowedFd<'a>,
    /// Of the request being served.
    id: u64,
    /// Whether it has said `Go` to that request.
    said_go: bool,
    is_called_off: bool,
    /// The secrets that it has renewed during the run, until they are taken.
    pub renewed: Option<Secrets>,
}

impl<'a> Broker<'a> {
    /// `id` is that of the request which opened the session.
    pub fn new(stream: UnixStream, lifeline: BorrowedFd<'a>, id: u64) -> Self {
        Self { link: Link::new(stream), lifeline, id, said_go: false, is_called_off: false, renewed: None }
    }

    /// `None` when the session is over.
    pub fn next(&mut self) -> io::Result<Option<Request>> {
        while !self.wait(&[], None).0 {}
        if self.launcher_is_gone() {
            return Ok(None);
        }
        Ok(self.link.receive()?.map(|frame| {
            (self.id, self.said_go, self.is_called_off, self.renewed) = (frame.id, false, false, None);
            frame.body
        }))
    }

    pub fn answer(&mut self, reply: &Reply) -> io::Result<()> {
        self.link.send(self.id, reply)
    }

    /// Takes a socket that the broker passes between two requests.
    pub fn receive_socket(&self) -> io::Result<UnixStream> {
        let passed = writ_jailer::channel::receive_bytes(&self.link.stream, &mut [0])?.pop();
        Ok(passed.ok_or(io::ErrorKind::InvalidData)?.into())
    }

    /// The request that is being served, as another process would have to read it in order to answer.
    pub fn frame_of(&self, request: &Request) -> io::Result<String> {
        String::from_utf8(writ_ipc::wire::encode(self.id, request)?).map_err(io::Error::other)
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

    /// Waits until the run's start is on record. False if the run has been called off.
    pub fn lets_go(&mut self) -> bool {
        while !self.is_called_off && (!self.said_go || self.has_spoken()) {
            if self.wait(&[], None).0 {
                self.take_word();
            }
        }
        !self.is_called_off
    }

    /// Takes what the broker said during a run, and says whether the run goes on. All but its `Go` and a renewal
    /// ends the run, and all but `Kill` the session too.
    pub fn take_word(&mut self) -> bool {
        match (!self.launcher_is_gone()).then(|| self.link.receive()) {
            Some(Ok(Some(Frame { body: Request::Go, id, .. }))) if id == self.id && !self.said_go => {
                self.said_go = true;
                return true;
            }
            Some(Ok(Some(Frame { body: Request::Renew(secrets), .. }))) => {
                self.renewed = Some(secrets);
                return true;
            }
            Some(Ok(Some(Frame { body: Request::Kill, .. }))) => {}
            _ => drop(self.link.stream.shutdown(std::net::Shutdown::Both)),
        }
        self.is_called_off = true;
        false
    }

    fn launcher_is_gone(&self) -> bool {
        readable(&[self.lifeline], Some(Duration::ZERO))[0]
    }
}
