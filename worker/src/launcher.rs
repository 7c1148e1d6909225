//! The launcher: it forks a supervisor for each session that the broker opens, and does nothing else.

use crate::sandbox::cgroup::Delegated;
use crate::supervisor::{self, Place, QUICKLY_CLEARED, slot};
use crate::sys::{Child, Fork, readable};
use nix::sys::signal::{SigSet, Signal};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use writ_ipc::session::{self, Control};
use writ_ipc::{Layout, files};

/// Serves sessions until `control` closes. The calling process must have one thread.
pub fn launch(layout: Layout, control: UnixStream) -> io::Result<()> {
    if fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("the launcher forks, so it must be started with one thread"));
    }
    // The broker decides when to stop. A signal to the whole group must not cut a commit short.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]).thread_block()?;

    let layout = Layout::new(fs::canonicalize(layout.root()).map_err(files::at(layout.root()))?);
    let lock = take_over(&layout)?;
    let cgroups = Delegated::find();
    // Nothing is ever written: supervisors see the end of it when this process ends, however it does.
    let (lifeline, held) = io::pipe()?;
    let clear_later = |place: &Place| Fork::default().run(|| place.clear(u64::MAX)).ok();
    let large = Place::left_over(&layout).into_iter().filter(|it| it.clear(QUICKLY_CLEARED) != 0);
    // A supervisor has its place. A child without one only clears a place, and a stop cuts that short.
    let mut children: Vec<(Child, Option<Place>)> =
        large.filter_map(|it| Some((clear_later(&it)?, None))).collect();
    let served = loop {
        let watched: Vec<_> = children.iter().map(|it| it.0.as_fd()).chain([control.as_fd()]).collect();
        let ready = readable(&watched, None);
        if let Some(ended) = ready[..children.len()].iter().position(|&it| it) {
            let (child, place) = children.swap_remove(ended);
            if let Some(place) = place.filter(|_| child.wait() != Some(0)) {
                children.extend(clear_later(&place).map(|it| (it, None)));
            }
        } else if ready[children.len()] {
            let stream = match session::receive(&control) {
                Ok(Some(Control::Session(stream))) => stream,
                Ok(Some(Control::Continue)) => {
                    continue_supervisors(&children);
                    continue;
                }
                Err(error) if error.kind() != io::ErrorKind::ConnectionReset => break Err(error),
                _ => break Ok(()),
            };
            let place = Place::new(&layout, cgroups.as_ref());
            let keep = [stream.as_fd(), lifeline.as_fd(), lock.as_fd()];
            let serve = || {
                // One signal then reaches the supervisor and all its helpers. And if the launcher dies,
                // the kernel itself continues a group that is stopped.
                let _ = rustix::process::setpgid(None, None);
                supervisor::serve(&layout, &place, &stream, lifeline.as_fd())
            };
            match (Fork { keep: &keep, ..Fork::default() }).run(serve) {
                Ok(child) => children.push((child, Some(place))),
                Err(error) => eprintln!("writ: the launcher cannot start a supervisor: {error}"),
            }
        }
    };
    drop(held);
    continue_supervisors(&children);
    for (supervisor, _) in children.iter().filter(|it| it.1.is_some()) {
        supervisor.wait();
    }
    served
}

/// A supervisor that SIGSTOP has stopped can neither end its step nor let go of its plan.
fn continue_supervisors(children: &[(Child, Option<Place>)]) {
    for (child, _) in children {
        // The child is not reaped yet, so no other process group can have its number.
        let _ = rustix::process::kill_process_group(child.pid(), rustix::process::Signal::CONT);
    }
}

/// Waits for the supervisors of an earlier launcher, which hold the same lock.
fn take_over(layout: &Layout) -> io::Result<File> {
    let private = layout.launcher_private();
    let make = |path: &std::path::Path| {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(files::at(path))
    };
    make(&private)?;
    let lock = File::open(&private).map_err(files::at(&private))?;
    lock.lock().map_err(files::at(&private))?;
    make(&Place::all(layout))?;
    make(&Place::stage(layout))?;
    make(&slot::all(layout))?;
    if let Ok(instance) = layout.instance() {
        slot::forget_old_caches(layout, instance.retention);
    }
    Ok(lock)
}
