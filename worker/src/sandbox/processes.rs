//! A step's processes as `/proc` shows them, and the limits that are held by looking at them there.
//!
//! The limits are for steps with no cgroup. No rlimit fits memory: each counts what a program has reserved, and
//! sanitizers reserve terabytes that they never touch.

use super::blueprint::Blueprint;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// About the most that a process can fill in a millisecond.
const FILL_RATE: u64 = 8 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// The lines of a status file that count memory which the kernel cannot drop and read back from a file.
const HELD: [&str; 4] = ["RssAnon", "RssShmem", "VmSwap", "VmPTE"];

pub struct Process {
    directory: PathBuf,
    /// The directory of each thread.
    threads: Vec<PathBuf>,
}

impl Process {
    fn read(pid: &str) -> Self {
        let directory = Path::new("/proc").join(pid);
        Self { threads: entries(&directory.join("task")), directory }
    }

    /// The entries of one of its directories, such as `fd`.
    pub fn list(&self, name: &str) -> Vec<PathBuf> {
        entries(&self.directory.join(name))
    }

    /// The same for each of its threads, which may have descriptors of their own.
    pub fn list_by_thread(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.threads.iter().flat_map(move |thread| entries(&thread.join(name)))
    }

    fn children(&self) -> Vec<Self> {
        let mut children = Vec::new();
        for thread in &self.threads {
            let pids = fs::read_to_string(thread.join("children")).unwrap_or_default();
            children.extend(pids.split_whitespace().map(Self::read));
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

pub fn descendants(ancestor: u32) -> Vec<Process> {
    let (mut pending, mut found) = (Process::read(&ancestor.to_string()).children(), Vec::new());
    while let Some(process) = pending.pop() {
        pending.extend(process.children());
        found.push(process);
    }
    found
}

/// Whether the caller's parent can find it in `/proc`. A kernel's options, or those of the mount, may prevent it.
pub fn are_visible() -> bool {
    let parent = std::os::unix::process::parent_id();
    Path::new(&format!("/proc/{parent}/task/{parent}/children")).exists()
}

/// How long processes that hold `memory` at most may be left alone, before one could be at the limit.
pub fn pause(blueprint: &Blueprint, memory: u64) -> Duration {
    let room = blueprint.limits.memory.saturating_sub(memory);
    Duration::from_millis(room / FILL_RATE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// Looks at the caller's descendants. Returns the pause until the next look, or the limit that they are beyond.
pub fn check(blueprint: &Blueprint) -> Result<Duration, &'static str> {
    let started = Instant::now();
    let processes = descendants(std::process::id());
    let largest = processes.iter().map(Process::memory).max().unwrap_or(0);
    if largest > blueprint.limits.memory {
        return Err("memory");
    }
    // The kernel holds every other user to `RLIMIT_NPROC`.
    let threads: usize = processes.iter().map(|process| process.threads.len()).sum();
    if blueprint.identity.uid == 0 && threads as u64 > blueprint.limits.processes {
        return Err("processes");
    }
    // Many processes take long to look at, and that must not use up a core.
    Ok(pause(blueprint, largest).max(started.elapsed() * 4).min(LONGEST_PAUSE))
}
