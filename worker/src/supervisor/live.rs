//! A sandbox that outlasts one execution, as a shell's and a server's do, with its network and its limits.

use super::meter::Meter;
use super::sandbox::Sandbox;
use crate::cgroup::Events;
use crate::jailer;
use crate::outside::{Outside, Reaching};
use serde::Serialize;
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use writ_jailer::requests::Request;
use writ_jailer::{channel, readable};
use writ_protocol::Refusal;
use writ_protocol::receipt::{End, Ran};
use writ_protocol::secret::Secrets;
use writ_workspace::Shown;

/// How long the worker that stays in the sandbox may take to read a request.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// How long it may keep its supervisor waiting while it is shown files.
pub const SHOW_PATIENCE: Duration = Duration::from_secs(30);

pub struct Live {
    pub sandbox: Sandbox,
    pub meter: Meter,
    pub is_thrown_away: bool,
    outside: Outside,
    /// What an earlier egress process reported last, for the next receipt.
    unreported: Ran,
    cgroup: Option<(PathBuf, Events)>,
    /// A shell's layer and its caches, named from the directory of the caches.
    trees: Vec<PathBuf>,
    end: Option<End>,
    /// Why its worker never began, if that is how it ended.
    pub failure: Option<Refusal>,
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
            failure: None,
        }
    }

    /// Why it has no process left, once that is so.
    pub fn end(&self) -> Option<End> {
        self.end.clone()
    }

    /// Copies of those to wait on, which stay valid while another thread holds the lock.
    pub fn descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        let all = [Some(self.sandbox.ended()), self.outside.fd()].into_iter().flatten();
        all.filter(|_| self.end.is_none()).map(|descriptor| descriptor.try_clone_to_owned()).collect()
    }

    pub fn attend(&mut self) {
        let is_ready = |descriptor: BorrowedFd| readable(&[descriptor], Some(Duration::ZERO))[0];
        if self.end.is_none() && self.outside.fd().is_some_and(is_ready) {
            self.outside.attend(&mut |wanted| self.sandbox.socket(wanted));
        }
        if self.end.is_none() && is_ready(self.sandbox.ended()) {
            self.stop(None);
        }
    }

    /// Ends every process if it has met a limit. A long count of files asks `interrupted` now and then.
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
        let end = match self.sandbox.stop().inspect_err(|why| self.failure = Some(why.clone())) {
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

    /// Adds the destinations that any of its processes has reached, or been denied, since the last report.
    /// Gives false if its way out has just been found dead.
    pub fn report_network(&mut self, ran: &mut Ran) -> bool {
        let earlier = std::mem::take(&mut self.unreported);
        ran.left |= earlier.left;
        ran.network.extend(earlier.network);
        ran.warnings.extend(earlier.warnings);
        let (sandbox, has_ended) = (&self.sandbox, self.end.is_some());
        self.outside.checkpoint(ran, &mut |wanted| match has_ended {
            true => Err(io::ErrorKind::NotConnected.into()),
            false => sandbox.socket(wanted),
        })
    }
}

/// Gives the socket on which the `worker` goes on with the request.
pub fn ask(worker: &UnixStream, request: &impl Serialize) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    channel::send(worker, request, &[theirs.into()])?;
    Ok(ours)
}

/// Takes one path, and its content.
type Send<'a> = &'a mut dyn FnMut(&Shown, &mut dyn Read) -> io::Result<()>;

/// Has what `each` sends written into the view, by a `worker` that has been asked for that.
pub fn show(worker: &UnixStream, each: impl FnOnce(Send) -> Result<(), Refusal>) -> io::Result<()> {
    worker.set_write_timeout(Some(SHOW_PATIENCE))?;
    worker.set_read_timeout(Some(SHOW_PATIENCE))?;
    let sent = each(&mut |shown, content| {
        channel::send(worker, &Some(shown), &[])?;
        io::copy(content, &mut { worker }).map(drop)
    });
    let _ = channel::send(worker, &None::<Shown>, &[]);
    match channel::receive::<Option<String>>(worker)?.0 {
        Some(why) => Err(io::Error::other(writ_protocol::text::clip(&why, 300))),
        None => sent.map_err(|refusal| io::Error::other(refusal.message)),
    }
}
