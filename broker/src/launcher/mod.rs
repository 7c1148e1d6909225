//! The broker's dealings with the launcher: sessions, and the output that comes through them.

pub mod output;
mod session;
mod shell;
mod terminal;

pub use session::{Session, unreported};
pub use shell::Shell;

use crate::Result;
use rustix::process::{Pid, Signal, kill_process};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use writ_protocol::ids::ExecutionId;

pub struct Launcher {
    /// Each session holds a reference, so the references count the sessions.
    control: Rc<Control>,
}

/// The broker's two ways to reach the launcher.
struct Control {
    socket: UnixStream,
    /// The broker never reaps this child, so no other process can get its number.
    pid: Pid,
}

impl Control {
    /// Continues the launcher, and has it continue its jailers and their helpers, in case a signal has stopped any.
    /// The launcher may be root's, but SIGCONT needs no privilege within a session.
    fn continue_all(&self) {
        let _ = kill_process(self.pid, Signal::CONT);
        writ_ipc::session::continue_supervisors(&self.socket);
    }
}

impl Launcher {
    pub fn new(socket: UnixStream, pid: Pid) -> Self {
        Self { control: Rc::new(Control { socket, pid }) }
    }

    pub fn continue_all(&self) {
        self.control.continue_all();
    }

    pub fn open_session(&self) -> Result<Session> {
        Session::new(&self.control)
    }

    pub fn open_sessions(&self) -> usize {
        Rc::strong_count(&self.control) - 1
    }
}

/// The launcher knows a plan by its execution's id, as a string.
pub fn plan_names(executions: &[ExecutionId]) -> Vec<String> {
    executions.iter().map(ExecutionId::to_string).collect()
}
