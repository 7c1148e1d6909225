//! The launcher: it forks a jailer for each session that the broker opens, and does nothing else.

use crate::authority::Authorization;
use crate::helpers::workspace::{Supervision, WorkspaceAccess};
use crate::inspect::entries;
use crate::sandbox::Confined;
use crate::sandbox::cgroup::{self, Delegated};
use crate::session::Session;
use crate::store::Store;
use crate::sys::{Child, Fork, readable};
use crate::terms::Instance;
use crate::{channel, disk, slot};
use nix::sys::signal::{SigSet, Signal};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use writ_core::{Refusal, files, random};

/// No start or stop waits while more files than this are removed.
const QUICKLY_CLEARED: u64 = 1000;

/// The code of the confined processes. Each is called in a new process that has given up its privilege, and
/// first installs its own seccomp filter, which needs none.
pub struct Programs {
    pub supervisor: fn(WorkspaceAccess, Supervision) -> i32,
    /// Answers one frame of the broker's.
    pub plans: fn(WorkspaceAccess, &str) -> i32,
    /// Answers one frame too.
    pub reviewer: fn(WorkspaceAccess, &str) -> i32,
    pub git_reader: fn(&UnixStream) -> i32,
    /// Returns only if it has executed no program.
    pub step: fn(Confined, &Authorization) -> Result<(), Refusal>,
}

/// Where the instance keeps what the jailer needs. None has a link in it.
pub struct Paths {
    pub root: PathBuf,
    /// The directory of the installed instance, which may be another.
    pub installed: Option<PathBuf>,
    pub instance: PathBuf,
    pub issuer_keys: PathBuf,
    pub notifier: PathBuf,
    /// Only root can enter it.
    pub private: PathBuf,
}

impl Paths {
    pub(crate) fn instance(&self) -> Result<Instance, Refusal> {
        files::read_versioned(&self.instance, writ_core::instance::FORMAT).map_err(disk::unreadable)
    }

    /// What no job may reach.
    pub(crate) fn own_directories(&self) -> Vec<PathBuf> {
        std::iter::once(&self.root).chain(&self.installed).cloned().collect()
    }

    pub(crate) fn stage(&self) -> PathBuf {
        self.private.join("stage")
    }

    pub(crate) fn slots(&self) -> PathBuf {
        self.private.join("jobs")
    }

    pub(crate) fn stores(&self) -> PathBuf {
        self.private.join("stores")
    }

    fn views(&self) -> PathBuf {
        self.private.join("views")
    }
}

/// What one session has to itself on the machine.
pub struct Resources {
    pub views: PathBuf,
    pub cgroup: Option<PathBuf>,
}

impl Resources {
    /// Gives up after `entries` files. Returns an exit status, which is 0 if nothing is left.
    fn clear(&self, entries: u64) -> i32 {
        if let Some(path) = &self.cgroup {
            cgroup::remove(path);
        }
        i32::from(!disk::remove_some(&self.views, entries))
    }
}

/// Serves sessions until `control` closes. The calling process must have one thread.
pub fn launch(paths: &Paths, programs: &Programs, control: &UnixStream) -> io::Result<()> {
    if fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("the launcher forks, so it must be started with one thread"));
    }
    // The broker decides when to stop. A signal to the whole group must not cut a commit short.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]).thread_block()?;
    let lock = take_over(paths)?;
    let cgroups = Delegated::find();
    // Nothing is ever written: each session sees the end of it when this process ends, however it does.
    let (lifeline, held) = io::pipe()?;
    let clear_later =
        |resources: &Resources| Some((Fork::default().run(|| resources.clear(u64::MAX)).ok()?, None));
    // The cgroups of an earlier launcher's sessions went with it.
    let left_over = entries(&paths.views()).into_iter().map(|views| Resources { views, cgroup: None });
    let large = left_over.filter(|resources| resources.clear(QUICKLY_CLEARED) != 0);
    // A jailer comes with its resources. Any other child only clears those of an ended session, and a stop cuts that short.
    let mut children: Vec<(Child, Option<Resources>)> =
        large.filter_map(|resources| clear_later(&resources)).collect();
    loop {
        let watched: Vec<_> =
            children.iter().map(|(child, _)| child.as_fd()).chain([control.as_fd()]).collect();
        let Some(ready) = readable(&watched, None).iter().position(|&is_ready| is_ready) else { continue };
        if ready < children.len() {
            let (child, resources) = children.swap_remove(ready);
            if let Some(resources) = resources.filter(|_| child.wait() != Some(0)) {
                children.extend(clear_later(&resources));
            }
            continue;
        }
        // Each message is one byte. With a socket it opens a session, and without one it is about those that are open.
        let Ok(mut passed) = channel::receive_bytes(control, &mut [0]) else { break };
        let Some(broker) = passed.pop().map(UnixStream::from) else {
            continue_sessions(&children);
            continue;
        };
        let name = random::id('s');
        let resources = Resources {
            views: paths.views().join(&name),
            cgroup: cgroups.as_ref().map(|all| all.child(&name)),
        };
        let session =
            Session { paths, programs, resources: &resources, broker: &broker, lifeline: lifeline.as_fd() };
        let keep = [broker.as_fd(), lifeline.as_fd(), lock.as_fd()];
        match (Fork { keep: &keep, ..Fork::default() }).run(|| be_jailer(&session)) {
            Ok(child) => children.push((child, Some(resources))),
            Err(error) => tracing::error!(%error, "cannot start a jailer"),
        }
    }
    drop(held);
    continue_sessions(&children);
    for (jailer, _) in children.iter().filter(|(_, resources)| resources.is_some()) {
        jailer.wait();
    }
    Ok(())
}

fn be_jailer(session: &Session) -> i32 {
    let _ = rustix::thread::set_name(c"writ-jailer");
    // One signal then reaches the jailer and all its helpers. And if the launcher dies,
    // the kernel itself continues a group that is stopped.
    let _ = rustix::process::setpgid(None, None);
    if let Some(error) = session.serve().err().filter(|error| error.kind() == io::ErrorKind::InvalidData) {
        tracing::warn!(%error, "a jailer ends its session");
    }
    let _ = session.broker.shutdown(std::net::Shutdown::Both);
    session.resources.clear(QUICKLY_CLEARED)
}

/// A supervisor that SIGSTOP has stopped can neither end its step nor let go of its plan.
fn continue_sessions(children: &[(Child, Option<Resources>)]) {
    for (child, _) in children {
        // The child is not reaped yet, so no other process group can have its number.
        let _ = rustix::process::kill_process_group(child.pid(), rustix::process::Signal::CONT);
    }
}

/// Waits for the jailers of an earlier launcher, which hold the same lock.
fn take_over(paths: &Paths) -> io::Result<File> {
    for path in [paths.views(), paths.stage(), paths.slots(), paths.stores()] {
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(files::at(&path))?;
    }
    let lock = File::open(&paths.private).map_err(files::at(&paths.private))?;
    lock.lock().map_err(files::at(&paths.private))?;
    Store::remove_empty_ones(paths);
    if let Ok(instance) = paths.instance() {
        slot::forget_old_caches(paths, instance.retention);
    }
    Ok(lock)
}
