//! Holding a shell's sandbox to its limits, whether or not a command runs, and taking the broker's commands.

use super::{command, target};
use crate::authority::Authority;
use crate::step::ShellRequest;
use crate::supervisor::live::{self, Live, PATIENCE};
use crate::supervisor::watch::TICK;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use writ_jailer::{channel, readable};
use writ_protocol::receipt::{End, Ran};

/// What the threads of a shell's supervisor share.
pub struct Warden {
    authority: Mutex<Arc<Authority>>,
    pub lifeline: OwnedFd,
    live: Mutex<Live>,
    server: Mutex<UnixStream>,
    kill_switch: UnixStream,
}

impl Warden {
    pub fn new(live: Live, authority: Arc<Authority>, lifeline: BorrowedFd) -> io::Result<Self> {
        let server = live.sandbox.worker.try_clone()?;
        server.set_write_timeout(Some(PATIENCE))?;
        Ok(Self {
            authority: authority.into(),
            lifeline: lifeline.try_clone_to_owned()?,
            kill_switch: live.sandbox.kill_switch()?,
            live: live.into(),
            server: server.into(),
        })
    }

    pub fn authority(&self) -> Arc<Authority> {
        self.authority.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set_authority(&self, authority: Arc<Authority>) {
        *self.authority.lock().unwrap_or_else(PoisonError::into_inner) = authority;
    }

    pub fn live(&self) -> MutexGuard<'_, Live> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the socket on which the server goes on with the request.
    pub fn ask(&self, request: &ShellRequest) -> io::Result<UnixStream> {
        live::ask(&self.server.lock().unwrap_or_else(PoisonError::into_inner), request)
    }

    /// Returns once the broker has closed `control`, and no process of the shell is left.
    pub fn watch(self: Arc<Self>, control: &UnixStream) {
        std::thread::scope(|scope| {
            // A count of files holds the lock, and a revocation must not wait for that.
            let kill_when_closed = || {
                while !is_closed(control, None) {}
                let _ = self.kill_switch.shutdown(Shutdown::Write);
            };
            if std::thread::Builder::new().spawn_scoped(scope, kill_when_closed).is_ok() {
                self.look_until_closed(control);
            }
            let _ = control.shutdown(Shutdown::Both);
        });
        self.live().stop(Some(End::Killed));
    }

    fn look_until_closed(self: &Arc<Self>, control: &UnixStream) {
        let mut next_look = Instant::now() + TICK;
        while let Ok(of_sandbox) = { self.live().descriptors() } {
            let watched: Vec<_> =
                std::iter::once(control.as_fd()).chain(of_sandbox.iter().map(AsFd::as_fd)).collect();
            let ready = readable(&watched, Some(next_look.saturating_duration_since(Instant::now())));
            if ready[0] && self.accept(control).is_err() {
                break;
            }
            let mut live = self.live();
            live.attend();
            if Instant::now() >= next_look {
                if self.authority().time_left(&target()).is_zero() {
                    live.stop(Some(End::Killed));
                }
                // The server alone writes nothing.
                if live.meter.has_more_processes_than(1) {
                    live.hold_to_limits(&|| is_closed(control, Some(&Timespec::default())));
                }
                next_look = Instant::now() + TICK;
            }
        }
    }

    fn accept(self: &Arc<Self>, control: &UnixStream) -> io::Result<()> {
        let mut passed = channel::receive_bytes(control, &mut [0])?.into_iter().map(UnixStream::from);
        let (session, input) = (passed.next().ok_or(io::ErrorKind::InvalidData)?, passed.next());
        let warden = self.clone();
        // Without a thread the session closes, and the broker records a command that was lost.
        let _ = std::thread::Builder::new().spawn(move || command::serve(&warden, session, input));
        Ok(())
    }
}

pub fn report_network(live: &mut Live, ran: &mut Ran) {
    if !live.report_network(ran) {
        ran.warnings.push("The shell's way out has ended. `kill -9 -1` starts the shell afresh.".to_owned());
    }
}

fn is_closed(socket: &UnixStream, wait: Option<&Timespec>) -> bool {
    let mut watched = [PollFd::new(socket, PollFlags::RDHUP)];
    poll(&mut watched, wait).is_ok_and(|count| count > 0)
}
