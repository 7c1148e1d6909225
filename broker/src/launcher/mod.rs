//! The broker's dealings with the launcher: sessions, and the output that comes through them.

pub mod output;
mod session;
mod terminal;

pub use session::{Session, unreported};

use crate::Result;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use writ_protocol::ids::ExecutionId;

pub struct Launcher {
    /// Each session holds a reference, so the references count the sessions.
    control: Rc<UnixStream>,
}

impl Launcher {
    pub fn new(control: UnixStream) -> Self {
        Self { control: Rc::new(control) }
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
