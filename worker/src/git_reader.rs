//! The git reader, as its parent holds it. Git's files are parsed there and nowhere else.

use crate::sandbox::blueprint::by_descriptor;
use crate::sandbox::reader::{Credentials, WALL};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::OnceCell;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use writ_ipc::fault;
use writ_protocol::{Refusal, text};
use writ_workspace::git::{self, Answer, Files, Name, Question, Subject};
use writ_workspace::{Owner, open_directory};

/// How long the process may keep its parent waiting.
const PATIENCE: Duration = Duration::from_secs(60);

/// Its process starts with the first question, and ends when this is dropped.
pub struct GitReader<'a> {
    subject: &'a Subject,
    process: OnceCell<Result<Process, Refusal>>,
}

struct Process {
    child: Child,
    socket: UnixStream,
}

impl<'a> GitReader<'a> {
    pub fn new(subject: &'a Subject) -> Self {
        Self { subject, process: OnceCell::new() }
    }

    pub fn ask<T: DeserializeOwned>(
        &self,
        question: &Question,
        files: &Files,
    ) -> Result<(Answer<T>, Files), Refusal> {
        let process = self.process.get_or_init(|| self.start()).as_ref().map_err(Refusal::clone)?;
        process.exchange(question, files)
    }

    /// Whether two versions of the index at `path` differ only as `git status` makes them.
    /// Versions that cannot be read count as different.
    pub fn same_entries(&self, path: &Path, one: Vec<u8>, other: Vec<u8>) -> bool {
        let versions = Files::from([("one".into(), one), ("other".into(), other)]);
        let answered = self.ask(&Question::SameEntries { index: Name(path.to_owned()) }, &versions);
        answered.is_ok_and(|(answer, _)| answer.value)
    }

    /// It is a new program, so that its memory holds no secret of an earlier step.
    fn start(&self) -> Result<Process, Refusal> {
        let root = &self.subject.workspace.root;
        let owner = Owner::of(root).map_err(WALL.cannot("look up the workspace's owner"))?;
        let groups = owner.groups.iter().map(|group| group.as_raw()).collect();
        let (credentials, workspace) =
            (Credentials { uid: owner.uid, gid: owner.gid, groups }, open_directory(root)?);
        let (socket, theirs) = UnixStream::pair().map_err(WALL.cannot("make a socket pair"))?;
        socket.set_read_timeout(Some(PATIENCE)).map_err(WALL.cannot("set a timeout"))?;
        socket.set_write_timeout(Some(PATIENCE)).map_err(WALL.cannot("set a timeout"))?;
        let child = Command::new("/proc/self/exe")
            .arg0("writ")
            .arg("git-reader")
            .env_clear()
            .current_dir(by_descriptor(&workspace))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let process = Process { child: child.map_err(WALL.cannot("start its process"))?, socket };
        process.exchange::<()>(&credentials, &Files::new())?;
        fault::point("git.confined");
        git::send(&process.socket, self.subject, &Files::new()).map_err(WALL.cannot("brief its process"))?;
        Ok(process)
    }
}

impl Process {
    fn exchange<T: DeserializeOwned>(
        &self,
        body: &impl Serialize,
        files: &Files,
    ) -> Result<(T, Files), Refusal> {
        let answered = git::send(&self.socket, body, files).and_then(|()| git::receive(&self.socket));
        let (answer, files): (Result<T, Refusal>, Files) = answered
            .map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => format!("it said nothing for {} s", PATIENCE.as_secs()),
                _ => error.to_string(),
            })
            .map_err(WALL.cannot("get an answer about git's files"))?;
        let plain = |words: &str| text::visible(&text::clip(words, 3000));
        match answer {
            Ok(answer) => Ok((answer, files)),
            Err(refusal) => Err(Refusal::new(refusal.code, plain(&refusal.message), plain(&refusal.next))),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
