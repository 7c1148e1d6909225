//! A real launcher whose confined processes do as the test says, as if each had been taken over.
//!
//! This test program is the launcher, with [`obey`] in place of writ's own code. So they have only the walls that the
//! jailer builds, and not the seccomp filters that writ's own code adds.

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use std::fs::{self, Permissions};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use writ_ipc::Layout;
use writ_jailer::requests::Request;
use writ_jailer::sandbox::Report;
use writ_jailer::{Programs, channel};
use writ_protocol::Refusal;
use writ_testkit::Value;

#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "a test makes a few at a time")]
pub enum Deed {
    Read(PathBuf),
    Write(PathBuf),
    Chmod(PathBuf),
    /// Asks the jailer. The request comes with this file, which is opened in the helper.
    Ask(Request, Option<PathBuf>),
    /// Makes a file with no name in the directory `made_in`, and asks the jailer to give it the path `name`.
    Link {
        made_in: PathBuf,
        name: PathBuf,
    },
}

/// Plays the role that the command line names, if it names one.
pub fn play_role() -> Option<ExitCode> {
    let role = std::env::args().nth(1).filter(|role| role == "launcher" || role == "egress")?;
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
    if role == "egress" {
        obey(&socket, None);
        return Some(ExitCode::SUCCESS);
    }
    let programs = Programs {
        supervisor: |access, _| obey(access.broker, Some(access.jailer)),
        plans: |access, _| obey(access.broker, Some(access.jailer)),
        reviewer: |access, _| obey(access.broker, Some(access.jailer)),
        git_reader: |socket| obey(socket, None),
        step: |confined, _| {
            channel::send(confined.socket, &Report::Ready, &[]).unwrap();
            while channel::receive::<Value>(confined.socket).is_ok() {}
            Ok(())
        },
    };
    writ_jailer::launch(&writ_worker::paths(&Layout::from_env()), &programs, &socket).unwrap();
    Some(ExitCode::SUCCESS)
}

fn obey(test: &UnixStream, jailer: Option<&UnixStream>) -> i32 {
    // Until this, what the test sends could still be read by the jailer.
    // A git reader that a test has only asked for finds nobody there.
    let _ = channel::send(test, &(), &[]);
    while let Ok((deed, _)) = channel::receive(test) {
        let (result, descriptors) = perform(deed, jailer);
        channel::send(test, &result, &descriptors).unwrap();
    }
    0
}

pub fn perform(deed: Deed, jailer: Option<&UnixStream>) -> (Result<Value, String>, Vec<OwnedFd>) {
    let done = match deed {
        Deed::Read(path) => fs::read(path).map(drop),
        Deed::Write(path) => fs::write(path, "by a helper"),
        Deed::Chmod(path) => fs::set_permissions(path, Permissions::from_mode(0o640)),
        Deed::Ask(request, file) => {
            let file = file.map(|path| open(&path, OFlags::PATH));
            return ask(jailer.unwrap(), &request, file.as_slice());
        }
        Deed::Link { made_in, name } => {
            let file = open(&made_in, OFlags::TMPFILE | OFlags::WRONLY);
            let request = Request::Link(name.file_name().unwrap().display().to_string());
            return ask(jailer.unwrap(), &request, &[file, open(name.parent().unwrap(), OFlags::PATH)]);
        }
    };
    (done.map(|()| Value::Null).map_err(|error| error.to_string()), Vec::new())
}

fn open(path: &Path, flags: OFlags) -> OwnedFd {
    rustix::fs::open(path, flags, Mode::RUSR).unwrap()
}

fn ask(jailer: &UnixStream, request: &Request, files: &[OwnedFd]) -> (Result<Value, String>, Vec<OwnedFd>) {
    channel::send(jailer, request, files).unwrap();
    let (answer, descriptors) = channel::receive::<Result<Value, Refusal>>(jailer).unwrap();
    (answer.map_err(|refusal| refusal.message), descriptors)
}

/// The test's line to one such process.
pub struct Impostor {
    socket: UnixStream,
    /// What came with its latest answer that had any.
    pub descriptors: Vec<OwnedFd>,
}

impl Impostor {
    pub fn greet(socket: UnixStream) -> Self {
        socket.set_read_timeout(Some(writ_testkit::PATIENCE)).unwrap();
        channel::receive::<()>(&socket).unwrap();
        Self { socket, descriptors: Vec::new() }
    }

    pub fn does(&mut self, deed: Deed) -> Result<Value, String> {
        channel::send(&self.socket, &deed, &[]).unwrap();
        let (result, descriptors) = channel::receive(&self.socket).unwrap();
        if !descriptors.is_empty() {
            self.descriptors = descriptors;
        }
        result
    }

    pub fn asks(&mut self, request: Request) -> Result<Value, String> {
        self.does(Deed::Ask(request, None))
    }

    /// Has the jailer start another helper.
    pub fn starts(&mut self, request: Request) -> Self {
        self.asks(request).unwrap();
        Self::greet(self.descriptors.pop().unwrap().into())
    }
}
