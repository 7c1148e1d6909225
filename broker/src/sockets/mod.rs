//! The broker's two sockets. `agent` and `operator` each hold one socket's table of requests.

mod agent;
mod operator;
mod server;
mod streams;

pub use server::{serve_agents, serve_operators};

use crate::authority::Authority;
use crate::inbox::Inbox;
use crate::journal::Journal;
use crate::launcher::Launcher;
use crate::notices::Notices;
use crate::work::Work;
use writ_ipc::Layout;

/// The parts that the sockets call on. None of them knows of this, or of a part that comes after it.
pub struct Broker {
    pub layout: &'static Layout,
    pub journal: &'static Journal,
    pub launcher: &'static Launcher,
    pub authority: &'static Authority,
    pub notices: &'static Notices,
    pub work: &'static Work,
    pub inbox: &'static Inbox,
}
