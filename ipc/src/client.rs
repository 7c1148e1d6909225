//! The calling end of the issuer's socket and of the broker's two.

use crate::link::Link;
use crate::wire::{Answer, Frame};
use crate::{Layout, socket};
use serde::{Serialize, de::DeserializeOwned};
use std::io;
use std::os::unix::net::UnixStream;
use writ_protocol::instance::Instance;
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
        let path = match self {
            Self::Issuer => layout.issuer_socket(),
            Self::Operator => layout.operator_socket(),
            Self::Agent => layout.agent_socket(),
        };
        let connected = match layout.instance() {
            Ok(instance) => socket::connect(&path, self.server_uid(layout, &instance)),
            // Whoever mounted the socket into a container has chosen its server.
            Err(_) if self == Self::Agent && layout.is_socket_only() => socket::connect_to_anyone(&path),
            Err(refusal) => return Err(Refusal { code: self.code(), ..refusal }),
        };
        connected.map_err(|error| {
            let message = format!("writ's {} does not answer at {}: {error}.", self.server(), path.display());
            Refusal::new(self.code(), message, layout.how_to_start())
        })
    }

    /// From a user namespace, all the users that it does not map look alike. That will do for an agent, which sends
    /// nothing that it does not hold itself. An operator sends secrets and approvals, and so needs the true uid.
    fn server_uid(self, layout: &Layout, instance: &Instance) -> u32 {
        match self {
            Self::Issuer => instance.issuer().uid,
            Self::Operator => instance.broker().uid,
            Self::Agent => layout.uid_here(instance, instance.broker().uid),
        }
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
