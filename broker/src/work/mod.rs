//! The work: attempts, executions and schedules. `execution` tells the life of a step.
//!
//! There is one thread. Records are read from the journal when needed and never kept across an
//! `await`, so what a stretch of code without one has checked is still true when it writes.

mod admission;
mod alarms;
mod attempts;
mod chores;
mod commands;
mod drafts;
mod eviction;
mod execution;
mod finish;
mod grants;
mod held;
mod landing;
mod pins;
mod receipts;
mod recovery;
mod repeats;
mod retention;
mod schedule;
mod servers;
mod slot;
mod stops;
mod turns;

pub use admission::Authorized;
pub use alarms::TICK;
pub use commands::Streams;
pub use grants::GrantEnd;
pub use slot::{Activity, Answer, CallIdentity, Turn};

use crate::authority::Authority;
use crate::journal::Journal;
use crate::launcher::Launcher;
use crate::launcher::output::Live;
use crate::notices::Notices;
use crate::work::alarms::Alarms;
use crate::work::slot::Slot;
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use writ_ipc::Layout;
use writ_protocol::ids::{AttemptId, ExecutionId, JobKey};

pub struct Work {
    layout: &'static Layout,
    journal: &'static Journal,
    launcher: &'static Launcher,
    authority: &'static Authority,
    notices: &'static Notices,
    slots: RefCell<HashMap<JobKey, Rc<Slot>>>,
    alarms: RefCell<Alarms>,
    printing: RefCell<HashMap<ExecutionId, Rc<Live>>>,
    /// Held from the staging of a landing to its receipt.
    landing: tokio::sync::Mutex<()>,
}

impl Work {
    pub fn new(
        layout: &'static Layout,
        journal: &'static Journal,
        launcher: &'static Launcher,
        authority: &'static Authority,
        notices: &'static Notices,
    ) -> Self {
        Self {
            layout,
            journal,
            launcher,
            authority,
            notices,
            slots: RefCell::default(),
            alarms: RefCell::default(),
            printing: RefCell::default(),
            landing: Default::default(),
        }
    }

    /// `None` unless the execution is running.
    pub fn live_output(&self, execution: &ExecutionId) -> Option<Rc<Live>> {
        self.printing.borrow().get(execution).cloned()
    }

    /// Where the long outputs of an attempt's executions are kept.
    pub fn output_dir(&self, attempt: &AttemptId) -> PathBuf {
        self.layout.broker_private().join("output").join(attempt.as_str())
    }
}
