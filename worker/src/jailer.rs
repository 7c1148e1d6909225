//! A workspace helper's line to its jailer. A process has at most one, as it has one standard input.

use crate::seccomp;
use rustix::fs::{Mode, OFlags};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use writ_jailer::requests::Request;
use writ_jailer::sandbox::wall::Wall;
use writ_jailer::{WorkspaceAccess, channel};
use writ_protocol::job::Directory;
use writ_protocol::{Code, Refusal};
use writ_workspace::privileged::{self, Marks, Privileged};

pub const WALL: Wall =
    Wall { name: "helper", remedy: "Try again, or ask the operator to run `writ doctor`." };

static JAILER: OnceLock<Jailer> = OnceLock::new();

struct Jailer {
    socket: Mutex<UnixStream>,
    /// The workspace's directories by path, on the only mounts of theirs that this process can write to.
    directories: BTreeMap<String, OwnedFd>,
    /// A path to the directory of the plans.
    plans: Option<PathBuf>,
}

/// Comes first in a workspace helper. Gives a path to the directory of its plans, if it has one.
pub fn connect(access: WorkspaceAccess) -> Result<Option<PathBuf>, Refusal> {
    seccomp::for_workspace_helper()?;
    let socket = Mutex::new(access.jailer.try_clone().map_err(WALL.cannot("reach the jailer"))?);
    let (directories, plans) = (access.directories, access.plans.map(path_of));
    privileged::get_from(JAILER.get_or_init(|| Jailer { socket, directories, plans: plans.clone() }));
    Ok(plans)
}

/// Comes in a reviewer before it looks at any file. It opens directories by itself, as an operator's command does.
pub fn connect_reviewer(access: &WorkspaceAccess) -> Result<(), Refusal> {
    seccomp::for_workspace_helper()?;
    let socket = Mutex::new(access.jailer.try_clone().map_err(WALL.cannot("reach the jailer"))?);
    JAILER.get_or_init(|| Jailer { socket, directories: BTreeMap::new(), plans: None });
    Ok(())
}

pub fn is_connected() -> bool {
    JAILER.get().is_some()
}

/// Whether the jailer knows which workspace this process works on. That of a reviewer it does not.
pub fn has_store() -> bool {
    JAILER.get().is_some_and(|jailer| jailer.plans.is_some())
}

/// A name for an open file, for the calls that take no descriptor.
pub fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// A path to one of the workspace's directories that does not lead through those above it.
pub fn path_to(directory: &Directory) -> PathBuf {
    let held = JAILER.get().and_then(|jailer| jailer.directories.get(&directory.path));
    held.map_or_else(|| PathBuf::from(&directory.path), path_of)
}

pub fn ask<T: DeserializeOwned>(request: &Request) -> Result<T, Refusal> {
    exchange(request, &[]).map(|(answer, _)| answer)
}

/// For a request whose answer comes with a socket.
pub fn ask_for_socket<T: DeserializeOwned>(
    request: &Request,
    files: &[BorrowedFd],
) -> Result<(T, UnixStream), Refusal> {
    let (answer, mut descriptors) = exchange(request, files)?;
    let socket = descriptors.pop().ok_or("none came").map_err(WALL.cannot("get a socket from the jailer"))?;
    Ok((answer, socket.into()))
}

pub fn exchange<T: DeserializeOwned>(
    request: &Request,
    files: &[BorrowedFd],
) -> Result<(T, Vec<OwnedFd>), Refusal> {
    let talk = || {
        let socket =
            JAILER.get().and_then(|jailer| jailer.socket.lock().ok()).ok_or(io::ErrorKind::NotConnected)?;
        let files: Vec<_> = files.iter().map(BorrowedFd::try_clone_to_owned).collect::<io::Result<_>>()?;
        channel::send(&socket, request, &files)?;
        channel::receive::<Result<T, Refusal>>(&socket)
    };
    // The jailer is gone, and this process is about to be killed. Until then it must not tell the broker
    // that nothing was done, since a plan helper may have done half of it.
    let Ok((answer, descriptors)) = talk() else { std::process::exit(1) };
    Ok((answer?, descriptors))
}

impl Privileged for Jailer {
    fn open_directory(&self, granted: &Directory) -> Result<OwnedFd, Refusal> {
        if let Some(plans) = self.plans.as_ref().filter(|_| Path::new(&granted.path).is_relative()) {
            return open_in_draft(plans, granted);
        }
        ask::<()>(&Request::CheckDirectory(granted.clone()))?;
        let is_granted =
            |held: &&OwnedFd| Directory::of(&granted.path, held).is_ok_and(|held| held.is_same(granted));
        let held = self.directories.get(&granted.path).filter(is_granted);
        let held = held.ok_or_else(|| granted.unusable("was not at its path a moment ago"))?;
        rustix::fs::openat(held, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).map_err(|error| {
            granted.unusable(&format!("cannot be opened by its owner: {}", io::Error::from(error)))
        })
    }

    fn marks(&self, files: &[BorrowedFd]) -> io::Result<Vec<Marks>> {
        let (marks, _) = exchange::<Vec<Marks>>(&Request::ReadMarks, files).map_err(as_error)?;
        // The kernel drops the descriptors that a receiver has no room for.
        if marks.len() != files.len() {
            return Err(io::Error::other("the jailer could not open that many files"));
        }
        Ok(marks)
    }

    fn give_back(&self, file: BorrowedFd, uid: u32, gid: u32) -> io::Result<()> {
        exchange::<()>(&Request::GiveBack { uid, gid }, &[file]).map(drop).map_err(as_error)
    }

    fn link(&self, file: BorrowedFd, directory: BorrowedFd, name: &str) -> io::Result<()> {
        // The jailer names a file only in place of one that the owner could make.
        rustix::fs::openat(directory, name, OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, Mode::RUSR)?;
        exchange::<()>(&Request::Link(name.to_owned()), &[file, directory]).map(drop).map_err(as_error)
    }
}

/// A draft's directories lie among the plans, which need no help from root.
fn open_in_draft(plans: &Path, named: &Directory) -> Result<OwnedFd, Refusal> {
    let opened = std::fs::File::open(plans.join(&named.path)).map(OwnedFd::from).ok();
    let is_same =
        |opened: &OwnedFd| Directory::of(&named.path, opened).is_ok_and(|found| found.is_same(named));
    opened.filter(is_same).ok_or_else(|| {
        Refusal::new(
            Code::NotFound,
            "The draft is no longer kept.",
            "Release the attempt, and start another.",
        )
    })
}

fn as_error(refusal: Refusal) -> io::Error {
    io::Error::other(refusal.message.trim_end_matches('.').to_owned())
}
