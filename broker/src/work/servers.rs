//! The sessions that keep a job's MCP servers. Closing one kills its server.

use crate::launcher::Session;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use writ_protocol::ids::GrantId;

#[derive(Default)]
pub struct Servers {
    /// Each with the grant that it was opened with.
    idle: RefCell<HashMap<String, (GrantId, Session)>>,
    /// Whether they have been ended since the holder of the job's turn borrowed one.
    were_ended: Cell<bool>,
}

impl Servers {
    pub fn lend(&self, server: &str, grant: &GrantId) -> Option<Session> {
        self.were_ended.set(false);
        let (opened_with, session) = self.idle.borrow_mut().remove(server)?;
        (opened_with == *grant && session.is_usable()).then_some(session)
    }

    pub fn take_back(&self, server: &str, grant: &GrantId, session: Session) {
        if session.is_usable() && !self.were_ended.get() {
            self.idle.borrow_mut().insert(server.to_owned(), (grant.clone(), session));
        }
    }

    /// One that is in a call ends with that call.
    pub fn end(&self) {
        self.were_ended.set(true);
        self.idle.take();
    }
}
