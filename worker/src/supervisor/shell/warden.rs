//! Holding a shell's sandbox to its limits, whether or not a command runs, and taking the broker's commands.

use super::{command, target};
use crate::authority::Authority;
use crate::cgroup::Events;
use crate::jailer;
use crate::outside::{Outside, Reaching};
use crate::step::ShellRequest;
use crate::supervisor::meter::Meter;
use crate::supervisor::sandbox::Sandbox;
use crate::supervisor::watch::TICK;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use writ_jailer::requests::Request;
use writ_jailer::{channel, readable};
use writ_protocol::Refusal;
use writ_protocol::receipt::{End, Ran};
use writ_protocol::secret::Secrets;

/// How long the server may take to read a request.
pub const SERVER_PATIENCE: Duration = Duration::from_secs(5);

/// What the threads of a shell's supervisor share.
pub struct Warden {
    authority: Mutex<Arc<Authority>>,
    pub lifeline: OwnedFd,
    live: Mutex<Live>,
    server: Mutex<UnixStream>,
    kill_switch: UnixStream,
}

pub struct Live {
    pub sandbox: Sandbox,
    pub meter: Meter,
    pub is_thrown_away: bool,
    outside: Outside,
    /// What an earlier egress process reported last, for the next receipt.
    unreported: Ran,
    cgroup: Option<(PathBuf, Events)>,
    /// The shell's layer and its caches, named from the directory of the caches.
    trees: Vec<PathBuf>,
    end: Option<End>,
}

impl Warden {
    pub fn new(live: Live, authority: Arc<Authority>, lifeline: BorrowedFd) -> io::Result<Self> {
        let server = live.sandbox.worker.try_clone()?;
        server.set_write_timeout(Some(SERVER_PATIENCE))?;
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
        let (ours, theirs) = UnixStream::pair()?;
        let server = self.server.lock().unwrap_or_else(PoisonError::into_inner);
        channel::send(&server, request, &[theirs.into()])?;
        Ok(ours)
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

fn is_closed(socket: &UnixStream, wait: Option<&Timespec>) -> bool {
    let mut watched = [PollFd::new(socket, PollFlags::RDHUP)];
    poll(&mut watched, wait).is_ok_and(|count| count > 0)
}

impl Live {
    pub fn new(
        sandbox: Sandbox,
        outside: Outside,
        meter: Meter,
        cgroup: Option<&Path>,
        trees: Vec<PathBuf>,
    ) -> Self {
        let cgroup = cgroup.map(|path| (path.to_owned(), Events::of(path)));
        Self {
            sandbox,
            meter,
            is_thrown_away: false,
            outside,
            unreported: Ran::default(),
            cgroup,
            trees,
            end: None,
        }
    }

    /// Why the shell has no process left, once that is so.
    pub fn end(&self) -> Option<End> {
        self.end.clone()
    }

    /// Copies of those to wait on, which stay valid while another thread holds the lock.
    fn descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        let all = [Some(self.sandbox.ended()), self.outside.fd()].into_iter().flatten();
        all.filter(|_| self.end.is_none()).map(|descriptor| descriptor.try_clone_to_owned()).collect()
    }

    fn attend(&mut self) {
        let is_ready = |descriptor: BorrowedFd| readable(&[descriptor], Some(Duration::ZERO))[0];
        if self.end.is_none() && self.outside.fd().is_some_and(is_ready) {
            self.outside.attend(&mut |wanted| self.sandbox.socket(wanted));
        }
        if self.end.is_none() && is_ready(self.sandbox.ended()) {
            self.stop(None);
        }
    }

    /// Ends every process if the shell has met a limit. A long count of files asks `interrupted` now and then.
    pub fn hold_to_limits(&mut self, interrupted: &dyn Fn() -> bool) {
        if self.end.is_some() {
            return;
        }
        if let Some(limit) = self.met_in_cgroup() {
            self.stop(Some(End::Limit(limit.to_owned())));
        } else if self.meter.is_over(interrupted) || self.meter.has_filled_the_disk() {
            self.stop(Some(End::Limit("disk".into())));
            // Or every later command would begin over the limit.
            self.throw_away();
        }
    }

    fn met_in_cgroup(&self) -> Option<&'static str> {
        self.cgroup.as_ref().and_then(|(path, before)| Events::of(path).met_since(*before))
    }

    /// Returns when no process is left, with the first reason that there was to end them.
    pub fn stop(&mut self, imposed: Option<End>) -> End {
        if let Some(end) = self.end() {
            return end;
        }
        let end = match self.sandbox.stop() {
            Ok(end @ (End::Lost | End::Limit(_))) => end,
            _ => {
                imposed.or_else(|| Some(End::Limit(self.met_in_cgroup()?.to_owned()))).unwrap_or(End::Killed)
            }
        };
        self.end.insert(end).clone()
    }

    /// Removes the layer and the caches of a shell that has been stopped. The next one starts from the candidate.
    pub fn throw_away(&mut self) {
        self.is_thrown_away = true;
        let uid = self.sandbox.built.uid;
        let _ = jailer::ask::<()>(&Request::Retire { again: false });
        for tree in std::mem::take(&mut self.trees) {
            let _ = jailer::ask::<()>(&Request::Discard { uid, tree });
        }
    }

    /// The port of the proxy, if the shell has a network.
    pub fn proxy(&self) -> Option<u16> {
        self.outside.proxy
    }

    pub fn renew(&mut self, secrets: Secrets) {
        self.outside.renew(secrets);
    }

    /// Puts a new egress process in the old one's place, behind the same ports. Open connections end.
    pub fn reopen_network(&mut self, reaching: &Reaching) -> Result<(), Refusal> {
        let mut last = Ran::default();
        self.report_network(&mut last);
        self.unreported = last;
        self.outside.reopen(reaching, &mut |wanted| self.sandbox.socket(wanted))
    }

    /// Adds the destinations that any process of the shell has reached, or been denied, since the last report.
    pub fn report_network(&mut self, ran: &mut Ran) {
        let earlier = std::mem::take(&mut self.unreported);
        ran.left |= earlier.left;
        ran.network.extend(earlier.network);
        ran.warnings.extend(earlier.warnings);
        let (sandbox, has_ended) = (&self.sandbox, self.end.is_some());
        self.outside.checkpoint(ran, &mut |wanted| match has_ended {
            true => Err(io::ErrorKind::NotConnected.into()),
            false => sandbox.socket(wanted),
        });
    }
}
