//! One egress process, as its supervisor holds it.

use super::{Sockets, cannot};
use base64::{Engine, prelude::BASE64_STANDARD};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use writ_egress::{Assignment, CHECKPOINT, Event, Judgement, RENEW, pass};
use writ_ipc::wire::{self, Lines};
use writ_jailer::readable;
use writ_jailer::requests::Request;
use writ_jailer::sandbox::loopback::Wanted;
use writ_protocol::Refusal;
use writ_protocol::receipt::{Destination, End};
use writ_protocol::secret::Secrets;
use zeroize::Zeroizing;

/// How long the process may keep its supervisor waiting.
const PATIENCE: Duration = Duration::from_secs(10);

/// The destinations, the warnings, and what became of a program's requests.
type Report = (Vec<Destination>, Vec<String>, Judgement);

pub struct Egress {
    pub left: bool,
    /// The end of an `http` action, the rule that its reply broke, and what that reply says of its effect.
    pub ended: Option<(End, Option<String>, Judgement)>,
    pub report: Option<Report>,
    control: UnixStream,
    /// `None` once it has closed.
    events: Option<UnixStream>,
    lines: Lines,
}

impl Egress {
    pub fn start(
        assignment: &Assignment,
        sockets: Vec<OwnedFd>,
        control: UnixStream,
    ) -> Result<Self, Refusal> {
        // An `http` action begins with the assignment's last byte, and nothing that can fail comes after it.
        let brief = || {
            let (mut events, theirs) = UnixStream::pair()?;
            control.set_write_timeout(Some(PATIENCE))?;
            events.set_write_timeout(Some(PATIENCE))?;
            pass(&control, Some(theirs.into()))?;
            events.write_all(&Zeroizing::new(wire::encode(0, assignment)?))?;
            sockets.into_iter().try_for_each(|socket| pass(&control, Some(socket)))?;
            Ok(events)
        };
        let events = Some(brief().map_err(cannot("start the egress process"))?);
        Ok(Self { left: false, ended: None, report: None, control, events, lines: Lines::default() })
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.events.as_ref().map(AsFd::as_fd)
    }

    /// Reads once, and returns the output among what came.
    pub fn attend(&mut self, sockets: Sockets) -> Vec<u8> {
        let mut output = Vec::new();
        if self.hear(sockets, &mut output).is_err() {
            // What it has done can no longer be known.
            kill();
            (self.events, self.left) = (None, true);
        }
        output
    }

    fn hear(&mut self, sockets: Sockets, output: &mut Vec<u8>) -> io::Result<()> {
        let Some(events) = &mut self.events else { return Ok(()) };
        let mut chunk = [0; 64 << 10];
        match events.read(&mut chunk) {
            Ok(0) => self.events = None,
            Ok(length) => self.lines.push(&chunk[..length]),
            // It died before it had read its assignment.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => self.events = None,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        while let Some(frame) = self.lines.take()? {
            match frame.body {
                Event::Leaving => self.left = true,
                Event::NeedSocket { v6 } => {
                    if pass(&self.control, sockets(&Wanted::Unconnected { v6 }).ok()).is_err() {
                        let _ = self.control.shutdown(Shutdown::Write);
                    }
                }
                Event::Output(encoded) => {
                    output.extend(BASE64_STANDARD.decode(encoded).map_err(io::Error::other)?)
                }
                Event::Ended { end, broken, judgement } => self.ended = Some((end, broken, judgement)),
                Event::Report { network, warnings, judgement } => {
                    self.report = Some((network, warnings, judgement))
                }
            }
        }
        Ok(())
    }

    /// A process that does not take them is killed.
    pub fn renew(&mut self, secrets: &Secrets) {
        let Some(events) = &mut self.events else { return };
        let announced = self.control.write_all(&[RENEW]);
        if announced.and_then(|()| events.write_all(&Zeroizing::new(wire::encode(0, secrets)?))).is_err() {
            kill();
        }
    }

    /// Has the process report and end. After this, `left` is final.
    pub fn stop(&mut self) -> Vec<u8> {
        let _ = self.control.shutdown(Shutdown::Write);
        let output = self.await_report(&mut |_| Err(io::ErrorKind::NotConnected.into()));
        kill();
        output
    }

    /// Has the process report and go on. If it does not, it is killed.
    pub fn checkpoint(&mut self, sockets: Sockets) -> Option<Report> {
        if self.control.write_all(&[CHECKPOINT]).is_ok() {
            self.await_report(sockets);
        }
        if self.report.is_none() {
            kill();
        }
        self.report.take()
    }

    /// Returns the output that came meanwhile.
    fn await_report(&mut self, sockets: Sockets) -> Vec<u8> {
        let (deadline, mut output) = (Instant::now() + PATIENCE, Vec::new());
        while let Some(events) = self.fd().filter(|_| self.report.is_none()) {
            let time = deadline.saturating_duration_since(Instant::now());
            if time.is_zero() {
                self.left = true;
                break;
            }
            if readable(&[events], Some(time))[0] {
                output.extend(self.attend(sockets));
            }
        }
        output
    }
}

/// Returns once the process is gone. If the jailer cannot be reached, it has gone with the jailer.
fn kill() {
    let _ = crate::jailer::ask::<()>(&Request::StopEgress);
}
