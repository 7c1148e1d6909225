//! How the broker's descriptors are divided, so that agents can never take those that an operator needs.
//!
//! Half are for the agents' connections, and a quarter for jobs. The last quarter is the operators'.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::io;

/// For the journal, the listening sockets, the runtime and files that are open for a moment.
const OWN: usize = 32;
/// A job that is running has its session and its artifact open.
const FOR_EACH_SESSION: usize = 2;

pub fn raise_limit() -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}

/// How many connections each of so many agents may have.
pub fn connections_for_each(agents: usize) -> usize {
    (shared() / 2 / agents.max(1)).max(1)
}

/// How many sessions with the launcher all jobs together may have.
pub fn sessions() -> usize {
    (shared() / 4 / FOR_EACH_SESSION).max(1)
}

fn shared() -> usize {
    let limit = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
    limit.unwrap_or(usize::MAX).saturating_sub(OWN)
}
