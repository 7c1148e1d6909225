//! A sandbox that the jailer has built, as the supervisor drives it.

use super::processes::LimitWatch;
use crate::jailer::{self, WALL};
use crate::step::Order;
use std::io::{self, PipeReader};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use writ_jailer::requests::{BuildOptions, Built, Request};
use writ_jailer::sandbox::loopback::Wanted;
use writ_jailer::sandbox::{Command, Ending, PATIENCE, Report};
use writ_jailer::{channel, readable};
use writ_protocol::Refusal;
use writ_protocol::receipt::End;

pub struct Sandbox {
    pub built: Built,
    /// Standard output and error together. Never blocks.
    pub output: PipeReader,
    /// Its step has ended, and left no room for temporary files.
    pub filled_temporary_space: bool,
    init: UnixStream,
    pub worker: UnixStream,
    /// Only a step with a network has one.
    loopback: Option<UnixStream>,
    limit_watch: Option<LimitWatch>,
}

impl Sandbox {
    /// One with all its walls standing, which nothing has used. Whatever happens, the jailer must be told to retire it.
    pub fn request(options: BuildOptions) -> Result<Self, Refusal> {
        let (built, descriptors) = jailer::exchange(&Request::Build(options), &[])?;
        let mut descriptors = descriptors.into_iter();
        let mut next =
            || descriptors.next().ok_or("too few came").map_err(WALL.cannot("get the sandbox's descriptors"));
        let (init, worker, output, loopback) =
            (next()?.into(), next()?.into(), next()?.into(), next().ok().map(Into::into));
        rustix::io::ioctl_fionbio(&output, true).map_err(WALL.cannot("set up the output pipe"))?;
        Ok(Self { built, output, filled_temporary_space: false, init, worker, loopback, limit_watch: None })
    }

    /// A new TCP socket in the sandbox's network, before the step starts or while it runs.
    pub fn socket(&self, wanted: &Wanted) -> io::Result<OwnedFd> {
        let init = self.loopback.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        channel::send(init, wanted, &[])?;
        let (why_not, mut sockets) = channel::receive::<Option<String>>(init)?;
        sockets.pop().ok_or_else(|| io::Error::other(why_not.unwrap_or_default()))
    }

    /// Has it do all but start the step. From here on the view is in use.
    pub fn prepare(&mut self, order: &Order) -> Result<(), Refusal> {
        let sent = channel::send(&self.init, &Command::Prepare, &[])
            .and_then(|()| channel::send(&self.worker, order, &[]));
        // If `init` or the worker gave up, it knows why.
        sent.map_err(|lost| {
            self.stop().err().unwrap_or_else(|| WALL.cannot("pass the order to the worker")(lost))
        })
    }

    /// Starts the step. With `watch`, it is ended when that finds it beyond a limit.
    pub fn start(&mut self, watch: Option<super::processes::Watched>) -> Result<(), Refusal> {
        if let Some(watched) = watch {
            let watch = self.init.try_clone().and_then(|init| LimitWatch::start(watched, init));
            self.limit_watch = Some(watch.map_err(WALL.cannot("watch the step's memory"))?);
        }
        channel::send(&self.init, &Command::Start, &[]).map_err(WALL.cannot("start the step"))
    }

    /// A socket whose shutdown for writing ends the step, for another thread.
    pub fn kill_switch(&self) -> io::Result<UnixStream> {
        self.init.try_clone()
    }

    /// Readable once the step is over.
    pub fn ended(&self) -> BorrowedFd<'_> {
        self.init.as_fd()
    }

    /// Ends the step if it still runs, and returns when none of its processes is left.
    /// An error means that its program never started.
    pub fn stop(&mut self) -> Result<End, Refusal> {
        let _ = self.init.shutdown(Shutdown::Write);
        let limit_met = self.limit_watch.take().and_then(LimitWatch::finish);
        let end = match next_report(&self.init, PATIENCE) {
            Some(Report::Failed(refusal)) => return Err(refusal),
            Some(Report::Ended { end, filled_temporary_space }) => {
                self.filled_temporary_space = filled_temporary_space;
                end
            }
            _ => {
                let _ = jailer::ask::<()>(&Request::KillStep);
                return Ok(End::Lost);
            }
        };
        if matches!(end, Ending::Exited(127) | Ending::Unstarted)
            && let Some(Report::Failed(refusal)) = next_report(&self.worker, Duration::ZERO)
        {
            return Err(refusal);
        }
        Ok(match (limit_met, end) {
            (Some(limit), _) => End::Limit(limit.to_owned()),
            (None, Ending::Exited(status)) => End::Exited(status),
            (None, Ending::Signalled(signal)) => End::Signalled(signal),
            (None, Ending::TimedOut) => End::TimedOut,
            (None, Ending::Killed | Ending::Unstarted) => End::Killed,
        })
    }
}

fn next_report(socket: &UnixStream, within: Duration) -> Option<Report> {
    let has_come = readable(&[socket.as_fd()], Some(within))[0];
    Some(has_come.then(|| channel::receive(socket))?.ok()?.0)
}
