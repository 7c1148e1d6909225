//! Looking at processes through `/proc`, and signalling them.

use rustix::process::{Pid, Signal, kill_process};
use std::fs;

/// A process, told apart from a later one with the same pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    started: u64,
}

/// The process and its parent's pid, unless it is gone or a zombie.
fn stat(pid: u32) -> Option<(Process, u32)> {
    let text = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?).into_owned();
    let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
    let process = Process { pid, started: fields.get(19)?.parse().ok()? };
    (!matches!(fields[0], "Z" | "X")).then_some((process, fields[1].parse().ok()?))
}

fn table() -> Vec<(Process, u32)> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| stat(entry.file_name().to_str()?.parse().ok()?)).collect()
}

impl Process {
    pub fn find(pid: u32) -> Option<Self> {
        stat(pid).map(|(process, _)| process)
    }

    pub fn is_alive(self) -> bool {
        Self::find(self.pid) == Some(self)
    }

    pub fn children(self) -> Vec<Self> {
        table().into_iter().filter(|(_, parent)| *parent == self.pid).map(|(child, _)| child).collect()
    }

    /// Parents come before their children.
    pub fn descendants(self) -> Vec<Self> {
        let (table, mut found, mut next) = (table(), vec![self], 0);
        while let Some(&Self { pid, .. }) = found.get(next) {
            found.extend(table.iter().filter(|(_, parent)| *parent == pid).map(|(child, _)| *child));
            next += 1;
        }
        found.split_off(1)
    }

    pub fn argv(self) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
    }

    /// A field of `/proc/PID/status`, such as `CapEff`. Empty once the process is gone.
    pub fn status(self, field: &str) -> String {
        let text = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap_or_default();
        let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_default().trim().to_owned()
    }

    /// The real uid.
    pub fn uid(self) -> Option<u32> {
        self.status("Uid").split_whitespace().next()?.parse().ok()
    }

    pub fn signal(self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.pid as i32).filter(|_| self.is_alive()) {
            let _ = kill_process(pid, signal);
        }
    }

    /// Sends SIGKILL, and waits for the end.
    #[track_caller]
    pub fn kill(self) {
        self.signal(Signal::KILL);
        crate::eventually("a killed process is gone", || !self.is_alive());
    }
}
