//! One sandbox, for one execution, as the jailer holds it.
//!
//! The jailer forks `init`, which builds the walls and forks the `worker`. Both then wait, so a sandbox can be
//! built before anyone knows what it will run. Once the jailer has told them that, their sockets go to the supervisor.

pub(crate) mod blueprint;
pub mod cgroup;
pub(crate) mod identity;
pub(crate) mod idmap;
mod init;
pub mod landlock;
pub mod loopback;
pub(crate) mod mount;
mod namespaces;
mod root;
pub(crate) mod settings;
mod skeleton;
pub(crate) mod view;
pub mod wall;
mod worker;

pub use init::root_is_full;
pub(crate) use root::{ADD_ONS, is_system};
pub use root::{GIT_SETTINGS, SYSTEM, inodes, temporary_space};
pub use worker::Confined;

use crate::authority::Authorization;
use crate::channel;
use crate::launcher::Programs;
use crate::requests::{Built, BuiltView};
use crate::sys::{Child, Fork, readable};
use blueprint::Blueprint;
use cgroup::Cgroup;
use idmap::IdMaps;
use init::WALL;
use serde::{Deserialize, Serialize};
use std::io::{self, PipeReader, PipeWriter};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use writ_core::Refusal;
use writ_core::terms::Target;

/// How long `init` may take to end a step's processes before it is killed itself.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// What `init` and the worker say.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Ready,
    /// The step's program never started.
    Failed(Refusal),
    /// No process of the step is left.
    Ended {
        end: Ending,
        filled_temporary_space: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    Killed,
    /// It was called off, or the worker died, before the step could start.
    Unstarted,
}

/// What the jailer tells `init`, which kills the step at the earlier of the two whatever the supervisor does.
#[derive(Serialize, Deserialize)]
pub(crate) struct Deadline {
    /// From the start of the step.
    pub timeout: Duration,
    /// From now, until the grant is over.
    pub time_left: Duration,
}

/// What the supervisor then tells `init`, in this order. It ends the step by closing the socket.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Do all but start the step. From here on the view is in use.
    Prepare,
    Start,
}

/// The sandbox's ends of its sockets and of its output.
struct Ends {
    init: UnixStream,
    worker: UnixStream,
    loopback: UnixStream,
    output: PipeWriter,
}

/// What the sandboxes of one session share.
pub(crate) struct Shared {
    /// An empty directory to mount on.
    pub stage: PathBuf,
    pub cgroup: Option<Cgroup>,
    pub idmaps: IdMaps,
}

pub(crate) struct Sandbox {
    pub blueprint: Blueprint,
    /// Holds the upper layers that last for this sandbox only.
    pub directory: PathBuf,
    in_cgroup: bool,
    process: Child,
    /// The sockets of `init` and the worker, and the output, until the supervisor has them.
    lines: Option<(UnixStream, UnixStream, PipeReader)>,
    /// `init` keeps its namespaces until this is shut down.
    loopback: UnixStream,
}

impl Sandbox {
    /// Returns at once. [`Self::ready`] waits for the walls.
    pub fn build(
        blueprint: Blueprint,
        directory: PathBuf,
        shared: &mut Shared,
        programs: &Programs,
        authorization: &Authorization,
    ) -> Result<Self, Refusal> {
        let sockets = blueprint.sockets.iter().map(|(_, source)| source.owner);
        for owner in blueprint.views.iter().filter_map(|view| view.owner).chain(sockets) {
            shared.idmaps.prepare(owner, blueprint.identity)?;
        }
        let pair = || UnixStream::pair().map_err(WALL.cannot("make a socket pair"));
        let (init, worker, loopback) = (pair()?, pair()?, pair()?);
        let output = io::pipe().map_err(WALL.cannot("make a pipe"))?;
        let ends = Ends { init: init.1, worker: worker.1, loopback: loopback.1, output: output.1 };

        let cgroup = shared.cgroup.as_ref().map(Cgroup::as_fd);
        let keep = [ends.init.as_fd(), ends.worker.as_fd(), ends.loopback.as_fd(), ends.output.as_fd()];
        let keep: Vec<_> = keep.into_iter().chain(cgroup).chain(shared.idmaps.descriptors()).collect();
        let builder = view::Builder {
            blueprint: &blueprint,
            idmaps: &shared.idmaps,
            directory: &directory,
            stage: &shared.stage,
        };
        let step = |confined: Confined| (programs.step)(confined, authorization);
        let process = Fork { namespaces: namespaces::at_birth(&blueprint), cgroup: None, keep: &keep }
            .run(|| init::main(&builder, &ends, cgroup, &step))
            .map_err(namespaces::wall(&blueprint).cannot("start a process in new namespaces"))?;
        let (lines, in_cgroup) = (Some((init.0, worker.0, output.0)), cgroup.is_some());
        Ok(Self { blueprint, directory, in_cgroup, process, lines, loopback: loopback.0 })
    }

    /// Waits until every wall stands.
    pub fn ready(&self) -> Result<(), Refusal> {
        let died = || WALL.cannot("build the sandbox")("its process died");
        let (init, worker, _) = self.lines.as_ref().ok_or_else(died)?;
        for socket in [init, worker] {
            match channel::receive(socket) {
                Ok((Report::Ready, _)) => {}
                Ok((Report::Failed(refusal), _)) => return Err(refusal),
                _ => return Err(died()),
            }
        }
        if readable(&[init.as_fd()], Some(Duration::ZERO))[0] { Err(died()) } else { Ok(()) }
    }

    /// Says what is to run, and for how long, before the supervisor can say anything. Gives the descriptors for it.
    pub fn hand_over(
        &mut self,
        target: &Target,
        deadline: &Deadline,
        has_network: bool,
    ) -> Result<Vec<OwnedFd>, Refusal> {
        let tell = || {
            let (init, worker, _) = self.lines.as_ref().ok_or(io::ErrorKind::NotConnected)?;
            channel::send(init, deadline, &[])?;
            channel::send(worker, target, &[])?;
            has_network.then(|| self.loopback.try_clone()).transpose()
        };
        let loopback = tell().map_err(WALL.cannot("tell the sandbox what to run"))?;
        let lines = self
            .lines
            .take()
            .into_iter()
            .flat_map(|(init, worker, output)| [init.into(), worker.into(), output.into()]);
        Ok(lines.chain(loopback.map(OwnedFd::from)).collect())
    }

    pub fn is_handed_over(&self) -> bool {
        self.lines.is_none()
    }

    /// Each of the walls that this names stood, or [`Self::ready`] would have refused.
    pub fn describe(&self, session: &Path) -> Built {
        let Blueprint { identity, views, .. } = &self.blueprint;
        let mut walls = vec![namespaces::names(&self.blueprint)];
        walls.extend((!views.is_empty()).then(|| "view".to_owned()));
        walls.extend((!identity.single_user).then(|| format!("uid:{}", identity.uid)));
        walls.extend(landlock::abi().map(|abi| format!("landlock:{}", abi as u32)));
        walls.extend(
            ["no_new_privs", "seccomp", if self.in_cgroup { "cgroup" } else { "rlimits" }].map(Into::into),
        );
        let describe = |view: &blueprint::View| {
            let upper = self.directory.join(&view.upper);
            let upper = upper.strip_prefix(session).unwrap_or(&upper).to_owned();
            BuiltView { at: view.at.clone(), is_cache: view.is_cache, has_lower: view.lower.is_some(), upper }
        };
        let first_process = self.process.pid().as_raw_pid().cast_unsigned();
        Built { uid: identity.uid, first_process, views: views.iter().map(describe).collect(), walls }
    }

    /// The kernel empties a PID namespace before it lets its first process end. A `system` step has only its cgroup.
    pub fn kill(&self, shared: &Shared) {
        self.process.kill();
        if let Some(cgroup) = &shared.cgroup {
            cgroup.kill();
        }
        self.process.ends_within(PATIENCE);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Killing `init` at once would leave the processes of a `system` step behind.
        let _ = self.loopback.shutdown(Shutdown::Write);
        self.process.ends_within(PATIENCE);
    }
}
