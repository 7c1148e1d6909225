//! A session that keeps an MCP server from one call to the next.
//!
//! Each call is an execution like a step's, but its processes stay. So before it the server's view is brought up to
//! date, and where that cannot be done the server is started anew.

mod answer;
mod exchange;

use super::broker::Broker;
use super::live::{self, Live, PATIENCE, SHOW_PATIENCE};
use super::meter::Meter;
use super::processes::Watched;
use super::sandbox::Sandbox;
use super::step::{Execution, View};
use super::{Session, masks};
use crate::jailer::{self, WALL};
use crate::step::{ClientRequest, Order};
use exchange::Exchange;
use std::collections::BTreeSet;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use writ_ipc::fault;
use writ_jailer::requests::{BuildOptions, Request};
use writ_protocol::job::Action;
use writ_protocol::receipt::{End, Ran, is_in_git};
use writ_protocol::secret::Secrets;
use writ_protocol::{Digest, Refusal};
use writ_workspace::{Mirror, Tree};

/// How often the limits of a server are looked at between two calls.
const IDLE_TICK: Duration = Duration::from_millis(500);
const STARTED_ANEW: &str = "The server had to be started anew, so what it held in memory is gone.";

pub struct Server {
    name: String,
    live: Live,
    views: Vec<View>,
    /// Of all that its sandbox was built from, none of which can change while it stands.
    walls: Digest,
    secrets: Secrets,
    /// What its view masks in the workspace.
    hidden: BTreeSet<PathBuf>,
    /// `None` if the server sees no files that could change: it has no workspace, is a service, or is on trial.
    mirror: Option<Mirror>,
    /// Whether it can take another call.
    is_sound: bool,
}

impl Session<'_> {
    /// An error means that the tool was not called.
    pub(super) fn call_tool(&mut self, execution: &Execution, broker: &mut Broker) -> Result<Ran, Refusal> {
        let mut kept = self.server.take();
        let is_current = kept.as_mut().and_then(|server| self.catch_up(server, execution, broker)).is_some();
        let hidden = execution.began.as_ref().map_or(&[][..], |began| &began.hidden);
        let options = self.options(execution, hidden, None)?;
        let walls = digest_of_walls(execution, &options)?;
        let secrets = Order::own_secrets(execution.run, execution.task);
        let mut earlier = Ran::default();
        if let Some(mut server) = kept {
            if is_current && server.walls == walls && server.secrets == secrets {
                match self.call_in(&mut server, execution, broker) {
                    // It had died or hung before the call, which a new one can therefore take.
                    Ok(ran) if !ran.left && !ran.end.is_conclusive() && ran.end != End::Killed => {
                        earlier = ran
                    }
                    ran => {
                        self.server = Some(server);
                        return ran;
                    }
                }
            }
            server.live.stop(None);
            server.live.report_network(&mut earlier);
            earlier.warnings.push(STARTED_ANEW.to_owned());
        }
        let mut server = self.start_server(execution, options, walls)?;
        let ran = self.call_in(&mut server, execution, broker);
        self.server = Some(server);
        let mut ran = ran?;
        ran.network.splice(..0, earlier.network);
        ran.warnings.splice(..0, earlier.warnings);
        Ok(ran)
    }

    fn start_server(
        &mut self,
        execution: &Execution,
        options: BuildOptions,
        walls: Digest,
    ) -> Result<Server, Refusal> {
        let Execution { job, run, task, values, .. } = execution;
        let follows_files = task.command().is_some() && !execution.authority.is_trial();
        let mirror = self.tree.as_ref().filter(|_| follows_files).map(Mirror::of).transpose()?;
        let mut sandbox = Sandbox::request(options)?;
        self.has_sandbox = true;
        let views = self.views(execution, &sandbox.built, None)?;
        let (ancestor, uid) = (sandbox.built.first_process, sandbox.built.uid);
        let written = views.iter().map(|view| view.upper.clone()).collect();
        let meter =
            Meter::start(written, ancestor, job.limits.disk, Default::default(), self.given.is_single_user);
        let outside = execution.outside(&mut |wanted| sandbox.socket(wanted))?;
        let watched = Watched { ancestor, uid, limits: job.limits, is_shell: false };
        let watched = (self.given.cgroup.is_none() && watched.is_visible()).then_some(watched);
        let order = Order::new(run, *task, values, &outside, watched.is_some());
        sandbox.prepare(&order)?;
        sandbox.worker.set_write_timeout(Some(PATIENCE)).map_err(WALL.cannot("reach the server's client"))?;
        sandbox.start(watched)?;
        self.has_sandbox = false;
        let live = Live::new(sandbox, outside, meter, self.given.cgroup, Vec::new());
        let name = task.server().unwrap_or_default().to_owned();
        let hidden = execution.began.iter().flat_map(|began| began.hidden.clone()).collect();
        Ok(Server { name, live, views, walls, secrets: order.secrets, hidden, mirror, is_sound: true })
    }

    /// Brings the server's view up to date. `None` if that cannot be done.
    fn catch_up(&mut self, server: &mut Server, execution: &Execution, broker: &mut Broker) -> Option<()> {
        if !server.is_sound || server.live.end().is_some() {
            return None;
        }
        let (Some(mirror), Some(tree), Some(began)) = (&mut server.mirror, &self.tree, &execution.began)
        else {
            return Some(());
        };
        let paths = mirror.catch_up(tree).ok()??;
        // Beside hidden files, a view has an index of its own.
        if !began.hidden.is_empty() && paths.iter().any(|path| is_in_git(&path.to_string_lossy())) {
            return None;
        }
        if !paths.is_empty() {
            let client = live::ask(&server.live.sandbox.worker, &ClientRequest::Show).ok()?;
            let show = || live::show(&client, |send| mirror.show(tree, &paths, send));
            under_guard(&server.live, broker, show).ok()?;
            // It would go on writing to a file that nobody will ever read.
            if server.live.meter.holds_deleted_files() {
                return None;
            }
        }
        let left = self.read_changes(execution, &server.views, &mut Ran::default())?;
        left.is_ok_and(|set| set.is_empty()).then_some(())
    }

    fn call_in(
        &mut self,
        server: &mut Server,
        execution: &Execution,
        broker: &mut Broker,
    ) -> Result<Ran, Refusal> {
        if !broker.lets_go() || execution.time_left().is_zero() {
            return Ok(Ran { end: End::Killed, ..Ran::default() });
        }
        server.live.renew(execution.run.secrets.clone());
        let mut ran = Exchange::new(execution, &mut server.live, broker).run()?;
        fault::point("worker.ended");
        let mut from_network = Ran::default();
        server.is_sound = server.live.report_network(&mut from_network);
        ran.network = from_network.network;
        ran.warnings.extend(from_network.warnings);
        if ran.left && execution.task.command().is_some() {
            let mut was_read = self.tree.is_none();
            self.take_changes(execution, &server.views, None, &mut ran, &mut |set| {
                server.mirror.iter_mut().for_each(|mirror| mirror.note(set));
                was_read = true;
            });
            server.is_sound &= was_read;
        }
        Ok(ran)
    }
}

/// Does `work`, which waits for the client. A server can stop that process, so its sandbox is killed if the run is called
/// off meanwhile, or if the work takes too long.
fn under_guard(live: &Live, broker: &mut Broker, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let (kill_switch, (done, working)) = (live.sandbox.kill_switch()?, UnixStream::pair()?);
    let deadline = Instant::now() + SHOW_PATIENCE;
    let guard = move || loop {
        let (spoken, ready) =
            broker.wait(&[done.as_fd()], Some(deadline.saturating_duration_since(Instant::now())));
        if ready[0] {
            return;
        } else if (spoken && !broker.take_word()) || Instant::now() >= deadline {
            return drop(kill_switch.shutdown(Shutdown::Write));
        }
    };
    std::thread::scope(|scope| {
        let _working = working;
        std::thread::Builder::new().spawn_scoped(scope, guard)?;
        work()
    })
}

/// The tools of one server differ in their timeouts alone.
fn digest_of_walls(execution: &Execution, options: &BuildOptions) -> Result<Digest, Refusal> {
    let hide = &execution.job.hide;
    let hidden = || jailer::ask::<Digest>(&Request::DigestHidden(masks::candidates(hide)?));
    let hidden_elsewhere = (!hide.is_empty()).then(hidden).transpose()?;
    let action = execution.task.action().map(|action| Action { timeout: 0, ..action.clone() });
    let BuildOptions { hidden, git_settings, substitute_layers, draft, .. } = options;
    let files =
        execution.task.command().map(|_| (hidden, hidden_elsewhere, git_settings, substitute_layers, draft));
    Ok(Digest::of_json(&(action, files)))
}

impl Server {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Serves its network and holds it to its limits, until the broker speaks. `init` ends it with the grant.
    pub fn watch_while_idle(&mut self, broker: &Broker, mut tree: Option<&mut Tree>) {
        let mut next_look = Instant::now() + IDLE_TICK;
        while let (None, Ok(descriptors)) = (self.live.end(), self.live.descriptors()) {
            let watched: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
            if broker.wait(&watched, Some(next_look.saturating_duration_since(Instant::now()))).0 {
                return;
            }
            self.live.attend();
            if Instant::now() >= next_look {
                self.live.hold_to_limits(&|| broker.has_spoken());
                let started = Instant::now();
                if self.mirror.is_some() && tree.as_mut().is_some_and(|tree| self.sees_hidden(tree)) {
                    self.live.stop(None);
                }
                // A workspace that cannot be watched is walked, and that must not use up a core.
                next_look = Instant::now() + IDLE_TICK.max(started.elapsed() * 20);
            }
        }
    }

    /// Whether a file has come to be hidden since its view was mounted.
    fn sees_hidden(&self, tree: &mut Tree) -> bool {
        !tree.hidden().is_ok_and(|hidden| hidden.iter().all(|path| self.hidden.contains(path)))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.live.stop(None);
        let _ = jailer::ask::<()>(&Request::StopEgress);
        let _ = jailer::ask::<()>(&Request::Retire { again: false });
    }
}
