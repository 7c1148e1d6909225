//! The sessions that keep a job's MCP servers. Closing one kills its server.

use crate::launcher::Session;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;

#[derive(Default)]
pub struct Servers {
    idle: RefCell<HashMap<String, Session>>,
    /// Whether they have been ended since the holder of the job's turn borrowed one.
    were_ended: Cell<bool>,
}

impl Servers {
    pub fn lend(&self, server: &str) -> Option<Session> {
        self.were_ended.set(false);
        self.idle.borrow_mut().remove(server)
    }

    pub fn take_back(&self, server: &str, session: Session) {
        if session.is_usable() && !self.were_ended.get() {
            self.idle.borrow_mut().insert(server.to_owned(), session);
        }
    }

    /// One that is in a call ends with that call.
    pub fn end(&self) {
        self.were_ended.set(true);
        self.idle.take();
    }
}
