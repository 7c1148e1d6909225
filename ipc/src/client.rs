//! The calling end of the issuer's socket and of the broker's two.

use crate::link::Link;
use crate::wire::{Answer, Frame};
use crate::{Layout, socket};
use serde::{Serialize, de::DeserializeOwned};
use std::io;
use std::os::unix::net::UnixStream;
use writ_protocol::{Code, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Door {
    Issuer,
    Operator,
    Agent,
}

impl Door {
    /// Connects, and makes sure that the right user answers.
    pub fn connect(self, layout: &Layout) -> Result<UnixStream, Refusal> {
        let instance = layout.instance().map_err(|refusal| Refusal { code: self.code(), ..refusal })?;
        let (path, server) = match self {
            Self::Issuer => (layout.issuer_socket(), instance.issuer()),
            Self::Operator => (layout.operator_socket(), instance.broker()),
            Self::Agent => (layout.agent_socket(), instance.broker()),
        };
        socket::connect(&path, server.uid).map_err(|error| {
            let message = format!("writ's {} does not answer at {}: {error}.", self.server(), path.display());
            Refusal::new(self.code(), message, layout.how_to_start())
        })
    }

    fn server(self) -> &'static str {
        if self == Self::Issuer { "issuer" } else { "broker" }
    }

    fn code(self) -> Code {
        if self == Self::Issuer { Code::IssuerUnavailable } else { Code::BrokerUnavailable }
    }
}

/// Makes one call at a time, and blocks.
#[derive(Debug)]
pub struct Client {
    door: Door,
    link: Link,
    calls: u64,
}

impl Client {
    pub fn connect(layout: &Layout, door: Door) -> Result<Self, Refusal> {
        let stream = door.connect(layout)?;
        let link = if door == Door::Operator { Link::for_reports(stream) } else { Link::new(stream) };
        Ok(Self { door, link, calls: 0 })
    }

    pub fn call<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T, Refusal> {
        self.calls += 1;
        let line = crate::wire::encode(self.calls, request)
            .map_err(|error| Refusal::new(Code::LimitReached, format!("Not sent: {error}."), "Send less."))?;
        // A server that turns a peer away says why and closes, so read even if the write failed.
        let sent = io::Write::write_all(&mut self.link.stream, &line);
        answer(self.calls, self.link.receive()).unwrap_or_else(|error| {
            let error = sent.err().unwrap_or(error);
            let message = format!("writ's {} stopped answering: {error}.", self.door.server());
            let next = "The request may have been carried out. Check with `writ status` once writ is back.";
            Err(Refusal::new(self.door.code(), message, next))
        })
    }
}

/// The answer to request `id`. A refusal of the whole connection has id 0.
pub fn answer<T>(id: u64, received: io::Result<Option<Frame<Answer<T>>>>) -> io::Result<Answer<T>> {
    match received? {
        Some(frame) if frame.id == id || (frame.id == 0 && frame.body.is_err()) => Ok(frame.body),
        Some(_) => Err(io::Error::other("it answered another request")),
        None => Err(io::Error::other("it closed the connection")),
    }
}
