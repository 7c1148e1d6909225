//! The network wall: a namespace with nothing in it but a loopback.
//!
//! Making one and taking it down costs the kernel more than any other wall does, and most steps never
//! use it. A step cannot configure it. So one that holds no socket and has never carried a packet may
//! pass from a sandbox that is gone to the next one like it. Its counters and IPv6 flow labels go along.

use super::wall::Wall;
use crate::sys;
use nix::sched::{CloneFlags, setns, unshare};
use rustix::net::{AddressFamily, SocketType};
use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use writ_protocol::Refusal;

pub fn enter(left_over: Option<BorrowedFd>, wall: Wall) -> Result<(), Refusal> {
    if left_over.is_some_and(|it| setns(it, CloneFlags::CLONE_NEWNET).is_ok()) && is_unused() {
        return Ok(());
    }
    unshare(CloneFlags::CLONE_NEWNET).map_err(wall.cannot("make a network namespace"))?;
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)
        .map_err(wall.cannot("open a socket in it"))?;
    sys::raise_loopback(socket.as_fd()).map_err(wall.cannot("bring up its loopback"))
}

fn is_unused() -> bool {
    let read = |name| fs::read_to_string(format!("/proc/self/net/{name}")).unwrap_or_default();
    // In this order: once there is no socket, nothing can send.
    read("sockstat").starts_with("sockets: used 0\n") && has_carried_nothing(&read("dev"))
}

/// Two lines of headings, then a name and its counters for each interface.
fn has_carried_nothing(devices: &str) -> bool {
    let mut counters = devices
        .lines()
        .skip(2)
        .flat_map(|line| line.split([':', ' ']).filter(|it| !it.is_empty()).skip(1))
        .peekable();
    counters.peek().is_some() && counters.all(|it| it == "0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_counter_and_any_doubt_mean_that_it_was_used() {
        let devices = |rows| format!("Inter-| Receive\n face |bytes\n{rows}");
        assert!(has_carried_nothing(&devices("    lo:       0    0\n  sit0: 0 0\n")));
        for rows in ["    lo:       0    1\n", "    lo:12345678 0\n", "lo: 0 0\neth0: 0 7\n", ""] {
            assert!(!has_carried_nothing(&devices(rows)), "{rows}");
        }
    }
}
