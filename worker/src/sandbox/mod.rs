//! One sandbox, for one execution, as its supervisor holds it.
//!
//! The supervisor forks `init`, which builds the walls and forks the `worker`. Both then wait, so a
//! sandbox can be built before anyone knows what it will run. Each wall has a file of its own.

pub mod blueprint;
pub mod cgroup;
pub mod helper;
pub mod identity;
pub mod idmap;
mod init;
mod landlock;
pub mod limits;
mod loopback;
mod mount;
mod namespaces;
mod network;
pub mod processes;
pub mod reader;
mod root;
mod seccomp;
pub mod settings;
mod skeleton;
mod syscalls;
mod view;
mod wall;
mod worker;

pub use root::{ADD_ONS, SYSTEM, is_system};
pub use skeleton::GIT_CONFIG;
pub use worker::Order;

use crate::sys::{Child, Fork, readable};
use blueprint::Blueprint;
use cgroup::Cgroup;
use idmap::IdMaps;
use init::WALL;
use rustix::net::AddressFamily;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use writ_ipc::link::Link;
use writ_protocol::Refusal;
use writ_protocol::job::Job;
use writ_protocol::receipt::End;

/// How long `init` may take to end a step's processes before it is killed itself.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
enum Report {
    Ready,
    /// The step's program never started.
    Failed(Refusal),
    /// No process of the step is left.
    Ended {
        end: End,
        filled_temporary_space: bool,
    },
}

/// What `init` is told, in this order.
#[derive(Serialize, Deserialize)]
enum Cue {
    Arm,
    Go { within: Duration },
}

/// The sandbox's ends of its lines to the supervisor, and the network that it may take over.
struct Ends {
    init: UnixStream,
    worker: UnixStream,
    loopback: UnixStream,
    output: PipeWriter,
    network: Option<File>,
}

/// What a new sandbox starts from: a directory of its own, or the remains of one that is gone.
pub struct Plot {
    directory: PathBuf,
    network: Option<File>,
}

impl Plot {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, network: None }
    }
}

/// What the sandboxes of one session share.
pub struct Site {
    /// An empty directory to mount on.
    pub stage: PathBuf,
    pub cgroup: Option<Cgroup>,
    pub idmaps: IdMaps,
}

pub struct Sandbox {
    pub blueprint: Blueprint,
    /// Holds the upper layers that last for this sandbox only.
    pub directory: PathBuf,
    /// Standard output and error together. Never blocks.
    pub output: PipeReader,
    /// It was offered the network of an earlier one.
    pub second_hand: bool,
    /// Its step has ended, and left no room for temporary files.
    pub filled_temporary_space: bool,
    in_cgroup: bool,
    process: Child,
    init: Link,
    worker: Link,
    loopback: UnixStream,
    /// Held only if another sandbox could take it over.
    network: Option<File>,
}

impl Sandbox {
    /// Returns at once. [`Self::ready`] waits for the walls.
    pub fn build(
        blueprint: Blueprint,
        job: &Job,
        Plot { directory, network }: Plot,
        site: &mut Site,
    ) -> Result<Self, Refusal> {
        let sockets = blueprint.sockets.iter().map(|(_, source)| source.owner);
        for owner in blueprint.views.iter().filter_map(|view| view.owner).chain(sockets) {
            site.idmaps.prepare(owner, blueprint.identity)?;
        }
        std::sync::LazyLock::force(&seccomp::FILTER);
        let pair = || UnixStream::pair().map_err(WALL.cannot("make a socket pair"));
        let (init, worker, loopback) = (pair()?, pair()?, pair()?);
        let output = io::pipe().map_err(WALL.cannot("make a pipe"))?;
        rustix::io::ioctl_fionbio(&output.0, true).map_err(WALL.cannot("set up the output pipe"))?;
        let ends = Ends { init: init.1, worker: worker.1, loopback: loopback.1, output: output.1, network };

        let cgroup = site.cgroup.as_ref().map(Cgroup::as_fd);
        let keep = [ends.init.as_fd(), ends.worker.as_fd(), ends.loopback.as_fd(), ends.output.as_fd()];
        let keep: Vec<_> = keep
            .into_iter()
            .chain(cgroup)
            .chain(ends.network.as_ref().map(File::as_fd))
            .chain(site.idmaps.descriptors())
            .collect();
        let (idmaps, stage) = (&site.idmaps, &site.stage);
        let bench = view::Bench { blueprint: &blueprint, idmaps, job, directory: &directory, stage };
        let fork = Fork { namespaces: namespaces::at_birth(&blueprint), cgroup: None, keep: &keep };
        let process = fork
            .run(|| init::main(&bench, &ends, cgroup))
            .map_err(namespaces::wall(&blueprint).cannot("start a process in new namespaces"))?;
        let (init, worker, in_cgroup) = (Link::new(init.0), Link::new(worker.0), cgroup.is_some());
        Ok(Self {
            blueprint,
            directory,
            output: output.0,
            second_hand: ends.network.is_some(),
            filled_temporary_space: false,
            in_cgroup,
            process,
            init,
            worker,
            loopback: loopback.0,
            network: None,
        })
    }

    /// Waits until every wall stands.
    pub fn ready(&mut self) -> Result<(), Refusal> {
        let died = || WALL.cannot("build the sandbox")("its process died");
        for link in [&mut self.init, &mut self.worker] {
            match next(link) {
                Some(Report::Ready) => {}
                Some(Report::Failed(refusal)) => return Err(refusal),
                _ => return Err(died()),
            }
        }
        if self.init.has_buffered() || readable(&[self.ended()], Some(Duration::ZERO))[0] {
            return Err(died());
        }
        Ok(())
    }

    /// Keeps its network for the next one like it. This comes before it is dismissed.
    pub fn hold_network(&mut self) {
        // Root can set a network's sysctls, and without root each belongs to another user namespace.
        let Blueprint { identity, system, .. } = self.blueprint;
        if !system && !identity.single_user && identity.uid != 0 {
            self.network = File::open(format!("/proc/{}/ns/net", self.first_process())).ok();
        }
    }

    /// A new TCP socket in the sandbox's network, before the step starts or while it runs.
    pub fn socket(&self, family: AddressFamily) -> io::Result<OwnedFd> {
        loopback::ask(&self.loopback, family)
    }

    /// Has it do all but start the step. From here on the view is in use.
    pub fn arm(&mut self, order: &Order) -> Result<(), Refusal> {
        self.init.send(0, &Cue::Arm).map_err(WALL.cannot("finish the sandbox"))?;
        let sent = self.worker.send(0, order).map_err(WALL.cannot("pass the order to the worker"));
        // If `init` gave up, it knows why.
        sent.map_err(|lost| self.stop().err().unwrap_or(lost))
    }

    /// Starts the step. It is killed after `within` even if the supervisor is held up.
    pub fn go(&mut self, within: Duration) -> Result<(), Refusal> {
        self.init.send(0, &Cue::Go { within }).map_err(WALL.cannot("start the step"))
    }

    /// Readable once the step is over.
    pub fn ended(&self) -> BorrowedFd<'_> {
        self.init.stream.as_fd()
    }

    /// Ends the step if it still runs, and returns when none of its processes is left.
    /// An error means that its program never started.
    pub fn stop(&mut self) -> Result<End, Refusal> {
        let _ = self.init.stream.shutdown(Shutdown::Write);
        let report = readable(&[self.ended()], Some(PATIENCE))[0].then(|| next(&mut self.init)).flatten();
        match report {
            Some(Report::Failed(refusal)) => Err(refusal),
            Some(Report::Ended { end: End::Exited(127), .. })
                if readable(&[self.worker.stream.as_fd()], Some(Duration::ZERO))[0] =>
            {
                match next(&mut self.worker) {
                    Some(Report::Failed(refusal)) => Err(refusal),
                    _ => Ok(End::Exited(127)),
                }
            }
            Some(Report::Ended { end, filled_temporary_space }) => {
                self.filled_temporary_space = filled_temporary_space;
                Ok(end)
            }
            // The kernel empties a PID namespace before it lets its first process end.
            _ => {
                self.process.kill();
                self.process.ends_within(PATIENCE);
                Ok(End::Lost)
            }
        }
    }

    /// Tells it to end and take its mounts down, and does not wait.
    pub fn dismiss(&self) {
        let _ = self.loopback.shutdown(Shutdown::Write);
        let _ = self.init.stream.shutdown(Shutdown::Write);
    }

    /// Readable once its mounts are gone too.
    pub fn gone(&self) -> BorrowedFd<'_> {
        self.process.as_fd()
    }

    /// Whether it is gone, and its step wrote to none of its views.
    pub fn left_nothing(&self) -> bool {
        let is_empty = |upper| std::fs::read_dir(upper).is_ok_and(|mut names| names.next().is_none());
        self.process.ends_within(Duration::ZERO) && (0..).map_while(|view| self.upper(view)).all(is_empty)
    }

    /// For the next one like it, once it has [`Self::left_nothing`].
    pub fn into_plot(mut self) -> Plot {
        Plot { directory: std::mem::take(&mut self.directory), network: self.network.take() }
    }

    /// The process that all of the step's descend from.
    pub fn first_process(&self) -> u32 {
        self.process.pid().as_raw_pid().cast_unsigned()
    }

    pub fn upper(&self, view: usize) -> Option<PathBuf> {
        self.blueprint.views.get(view).map(|it| self.directory.join::<&Path>(&it.upper))
    }

    /// For the receipt. Each of them stood, or [`Self::ready`] would have refused.
    pub fn walls(&self) -> Vec<String> {
        let identity = self.blueprint.identity;
        let mut walls = vec![namespaces::names(&self.blueprint)];
        walls.extend((!self.blueprint.views.is_empty()).then(|| "view".to_owned()));
        walls.extend((!identity.single_user).then(|| format!("uid:{}", identity.uid)));
        walls.extend(landlock::abi().map(|abi| format!("landlock:{}", abi as u32)));
        walls.extend(
            ["no_new_privs", "seccomp", if self.in_cgroup { "cgroup" } else { "rlimits" }].map(Into::into),
        );
        walls
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Killing `init` at once would leave the processes of a `system` step behind.
        self.dismiss();
        self.process.ends_within(PATIENCE);
    }
}

fn next(link: &mut Link) -> Option<Report> {
    Some(link.receive().ok()??.body)
}
