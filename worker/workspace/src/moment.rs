//! The clock that stamps files. It can lag the time of day by a tick, so it is read from a file.

use super::folder::Status;
use rustix::fs::{MemfdFlags, Mode, fchmod, memfd_create};
use std::io;
use std::time::Duration;

/// A ctime that is later than that of every change made so far, and no later than any to come.
///
/// Since Linux 6.13 this takes microseconds. Before, it waits for the next tick.
pub fn mark() -> io::Result<i64> {
    let file = memfd_create("writ-clock", MemfdFlags::CLOEXEC)?;
    let first = Status::of(&file)?.changed;
    loop {
        fchmod(&file, Mode::RUSR)?;
        match Status::of(&file)?.changed {
            now if now != first => return Ok(now),
            _ => std::thread::sleep(Duration::from_micros(200)),
        }
    }
}

/// The time of day, which no ctime so far exceeds unless the clock was set back.
pub fn now() -> i64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
    now.tv_sec.saturating_mul(1_000_000_000).saturating_add(now.tv_nsec)
}
