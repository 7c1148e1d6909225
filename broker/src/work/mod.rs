//! The work: attempts, executions and schedules. `execution` tells the life of a step.
//!
//! There is one thread. Records are read from the journal when needed and never kept across an
//! `await`, so what a stretch of code without one has checked is still true when it writes.

mod admission;
mod attempts;
mod chores;
mod execution;
mod finish;
mod grants;
mod held;
mod pins;
mod receipts;
mod recovery;
mod repeats;
mod retention;
mod schedule;
mod slot;
mod stops;
mod turns;

pub use admission::Authorized;
pub use chores::TICK;
pub use grants::GrantEnd;
pub use slot::{Activity, Answer, CallIdentity, Turn};

use crate::authority::Authority;
use crate::journal::Journal;
use crate::launcher::Launcher;
use crate::notices::Notices;
use crate::work::slot::Slot;
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use writ_ipc::Layout;

pub struct Work {
    layout: &'static Layout,
    journal: &'static Journal,
    launcher: &'static Launcher,
    authority: &'static Authority,
    notices: &'static Notices,
    /// By the job's key.
    slots: RefCell<HashMap<String, Rc<Slot>>>,
}

impl Work {
    pub fn new(
        layout: &'static Layout,
        journal: &'static Journal,
        launcher: &'static Launcher,
        authority: &'static Authority,
        notices: &'static Notices,
    ) -> Self {
        Self { layout, journal, launcher, authority, notices, slots: RefCell::default() }
    }

    /// Where the long outputs of an attempt's executions are kept.
    pub fn output_dir(&self, attempt: &str) -> PathBuf {
        self.layout.broker_private().join("output").join(attempt)
    }
}
