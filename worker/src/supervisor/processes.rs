//! A step's processes as `/proc` shows them, and the limits that are held by looking at them there.
//!
//! The limits are for steps with no cgroup. No rlimit fits memory: each counts what a program has reserved, and
//! sanitizers reserve terabytes that they never touch.

use std::fs;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use writ_protocol::job::Limits;

/// About the most that a process can fill in a millisecond.
const FILL_RATE: u64 = 8 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// The kernel also counts these against a shell's limit: its `init`, and a sandbox that was built ahead.
const OF_WRIT: u64 = 3;
/// The lines of a status file that count memory which the kernel cannot drop and read back from a file.
const HELD: [&str; 4] = ["RssAnon", "RssShmem", "VmSwap", "VmPTE"];

pub struct Process {
    pub pid: u32,
    /// The directory of each thread.
    threads: Vec<PathBuf>,
}

impl Process {
    fn read(pid: u32) -> Self {
        Self { pid, threads: entries(format!("/proc/{pid}/task").as_ref()) }
    }

    fn children(&self) -> Vec<Self> {
        let mut children = Vec::new();
        for thread in &self.threads {
            let pids = fs::read_to_string(thread.join("children")).unwrap_or_default();
            children.extend(pids.split_whitespace().flat_map(str::parse).map(Self::read));
        }
        children
    }

    /// In bytes. A thread that has ended shows none, and the first may end before the others.
    pub fn memory(&self) -> u64 {
        self.threads.iter().map(|thread| memory_of(thread)).find(|&bytes| bytes > 0).unwrap_or(0)
    }
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn memory_of(thread: &Path) -> u64 {
    // A process chooses its own name, which need not be UTF-8.
    let status = fs::read(thread.join("status")).unwrap_or_default();
    let mut kibibytes = 0;
    for line in String::from_utf8_lossy(&status).lines() {
        if let Some((key, value)) = line.split_once(':')
            && HELD.contains(&key)
        {
            kibibytes += value.trim_end_matches("kB").trim().parse::<u64>().unwrap_or(0);
        }
    }
    kibibytes << 10
}

/// A kernel's options, or those of the mount of `/proc`, may prevent it.
pub fn shows_children(pid: u32) -> bool {
    Path::new(&format!("/proc/{pid}/task/{pid}/children")).exists()
}

pub fn descendants(ancestor: u32) -> Vec<Process> {
    let (mut pending, mut found) = (Process::read(ancestor).children(), Vec::new());
    while let Some(process) = pending.pop() {
        pending.extend(process.children());
        found.push(process);
    }
    found
}

/// A step whose limits are held by looking at its processes.
pub struct Watched {
    /// The step's processes are this one's descendants.
    pub ancestor: u32,
    pub uid: u32,
    pub limits: Limits,
    /// A shell that stayed at its limit on processes could start no command, not even one to end them.
    pub is_shell: bool,
}

impl Watched {
    /// Whether its processes can be found.
    pub fn is_visible(&self) -> bool {
        shows_children(self.ancestor)
    }

    /// How long processes that hold `memory` at most may be left alone, before one could be at the limit.
    fn pause(&self, memory: u64) -> Duration {
        let room = self.limits.memory.saturating_sub(memory);
        Duration::from_millis(room / FILL_RATE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// Returns the pause until the next look, or the limit that the processes are beyond.
    fn look(&self) -> Result<Duration, &'static str> {
        let started = Instant::now();
        let processes = descendants(self.ancestor);
        let largest = processes.iter().map(Process::memory).max().unwrap_or(0);
        if largest > self.limits.memory {
            return Err("memory");
        }
        // The kernel holds every other user to `RLIMIT_NPROC`.
        let threads: usize = processes.iter().map(|process| process.threads.len()).sum();
        let is_over = self.uid == 0 && threads as u64 > self.limits.processes;
        if is_over || (self.is_shell && threads as u64 + OF_WRIT >= self.limits.processes) {
            return Err("processes");
        }
        // Many processes take long to look at, and that must not use up a core.
        Ok(self.pause(largest).max(started.elapsed() * 4).min(LONGEST_PAUSE))
    }
}

/// A thread that does the looking, since the supervisor may be held up by a count of files or by the broker.
pub struct LimitWatch {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Option<&'static str>>,
}

impl LimitWatch {
    /// At a limit it shuts down the socket of the sandbox's `init`, which ends the step.
    pub fn start(watched: Watched, init: UnixStream) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            let mut pause = watched.pause(0);
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                match watched.look() {
                    Ok(next) => pause = next,
                    Err(limit) => {
                        let _ = init.shutdown(Shutdown::Write);
                        return Some(limit);
                    }
                }
            }
            None
        })?;
        Ok(Self { stop, thread })
    }

    /// The name of the limit that was met, if any was.
    pub fn finish(self) -> Option<&'static str> {
        drop(self.stop);
        self.thread.join().ok().flatten()
    }
}
