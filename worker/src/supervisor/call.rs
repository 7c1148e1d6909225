//! Following an `http` action. It runs no program, so the egress process is all there is of it.

use super::broker::Broker;
use super::step::Execution;
use super::watch::TICK;
use crate::outside::Outside;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};
use writ_jailer::sandbox::loopback::Wanted;
use writ_protocol::job::Action;
use writ_protocol::launch::Reply;
use writ_protocol::receipt::{End, Ran};

pub fn no_sandbox(_: &Wanted) -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}

/// It has begun, so from here on nothing can be a refusal.
pub fn follow(execution: &Execution, action: &Action, mut outside: Outside, broker: &mut Broker) -> Ran {
    let deadline = Instant::now() + Duration::from_secs(action.timeout);
    let end = loop {
        let wait = deadline.saturating_duration_since(Instant::now());
        if let Some(end) = outside.end() {
            break end;
        } else if execution.time_left().is_zero() {
            break End::Killed;
        } else if wait.is_zero() {
            break End::TimedOut;
        }
        let (spoken, ready) = broker.wait(outside.fd().as_slice(), Some(wait.min(TICK)));
        if spoken && !broker.take_word() {
            break End::Killed;
        }
        if ready.contains(&true) && pass_on(outside.attend(&mut no_sandbox), broker).is_err() {
            break End::Killed;
        }
    };
    let mut ran = Ran { end, walls: vec!["egress".to_owned()], ..Ran::default() };
    let _ = pass_on(outside.finish(&mut ran), broker);
    ran
}

fn pass_on(output: Vec<u8>, broker: &mut Broker) -> io::Result<()> {
    output.chunks(1 << 20).try_for_each(|chunk| broker.answer(&Reply::Output(chunk.to_vec())))
}
