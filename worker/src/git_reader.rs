//! The git reader, as its parent holds it. Git's files are parsed there and nowhere else.

use crate::jailer;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::OnceCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use writ_ipc::fault;
use writ_jailer::requests::Request;
use writ_jailer::sandbox::wall::Wall;
use writ_protocol::job::Workspace;
use writ_protocol::{Refusal, text};
use writ_workspace::git::{self, Answer, Files, Name, Question, Subject};

pub const WALL: Wall =
    Wall { name: "git reader", remedy: "Try again, or ask the operator to run `writ doctor`." };

/// How long the process may keep its parent waiting.
const PATIENCE: Duration = Duration::from_secs(60);

/// Its process starts with the first question, and ends when this is dropped.
pub struct GitReader<'a> {
    subject: &'a Subject,
    process: OnceCell<Result<Process, Refusal>>,
}

struct Process {
    /// `None` for one that the jailer has started, which ends when its socket is closed.
    child: Option<Child>,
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

    fn start(&self) -> Result<Process, Refusal> {
        let process = if jailer::is_connected() {
            Process::of_jailer(&self.subject.workspace)?
        } else {
            Process::of_command(&self.subject.workspace)?
        };
        process.socket.set_read_timeout(Some(PATIENCE)).map_err(WALL.cannot("set a timeout"))?;
        process.socket.set_write_timeout(Some(PATIENCE)).map_err(WALL.cannot("set a timeout"))?;
        // It says first whether all its walls stand.
        process.answer::<()>(git::receive(&process.socket))?;
        fault::point("git.confined");
        git::send(&process.socket, self.subject, &Files::new()).map_err(WALL.cannot("brief its process"))?;
        Ok(process)
    }
}

/// For plans, which need no grant and so have no session's reader.
pub fn same_entries(workspace: &Workspace, index: &Path, one: Vec<u8>, other: Vec<u8>) -> bool {
    let subject = Subject { workspace: workspace.clone(), homes: Vec::new(), caches: Vec::new() };
    GitReader::new(&subject).same_entries(index, one, other)
}

impl Process {
    fn of_jailer(workspace: &Workspace) -> Result<Self, Refusal> {
        let directory = if jailer::has_store() { None } else { Some(workspace.root.open()?) };
        let passed = Vec::from_iter(directory.as_ref().map(AsFd::as_fd));
        let ((), socket) = jailer::ask_for_socket(&Request::StartGitReader, &passed)?;
        Ok(Self { child: None, socket })
    }

    /// An operator's command has no jailer, so the new process builds its walls by itself.
    fn of_command(workspace: &Workspace) -> Result<Self, Refusal> {
        let directory = workspace.root.open()?;
        let (socket, theirs) = UnixStream::pair().map_err(WALL.cannot("make a socket pair"))?;
        let child = Command::new("/proc/self/exe")
            .arg0("writ")
            .arg("git-reader")
            .env_clear()
            .env("WRIT_DIR", std::path::absolute(writ_ipc::Layout::from_env().root()).unwrap_or_default())
            .current_dir(jailer::path_of(&directory))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Ok(Self { child: Some(child.map_err(WALL.cannot("start its process"))?), socket })
    }

    fn exchange<T: DeserializeOwned>(
        &self,
        body: &impl Serialize,
        files: &Files,
    ) -> Result<(T, Files), Refusal> {
        self.answer(git::send(&self.socket, body, files).and_then(|()| git::receive(&self.socket)))
    }

    fn answer<T>(&self, received: io::Result<(Result<T, Refusal>, Files)>) -> Result<(T, Files), Refusal> {
        let (answer, files) = received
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
        if let Some(child) = &mut self.child {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
