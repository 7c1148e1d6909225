//! Commits of many files, and their undo.

use crate::job::{Job, workspace};
use crate::measure::{Row, medians, run, time};
use std::process::Command;
use std::time::Duration;
use writ_testkit::{Workspace, Writ, json};

const COPY: &str =
    "[steps.copy]\nrun = ['cp', '-a', 'source', '{to}']\nparams.to = { type = 'string' }\nwrite = ['**']";

/// Fills `source` with small files that all differ, a hundred in each directory.
fn write_source(workspace: &Workspace, files: usize) {
    for number in 0..files {
        workspace.write(format!("source/{}/{number}", number / 100), format!("{number:>63}\n").repeat(16));
    }
}

/// Starts with nothing left to write, so that no side waits for what the other has left behind.
pub fn time_after_sync(action: impl FnOnce()) -> Duration {
    rustix::fs::sync();
    time(action)
}

pub fn small_files() -> Result<Vec<Row>, String> {
    let writ = Writ::start();
    let [inside, outside] = ["inside", "outside"].map(|name| workspace(&writ, name));
    write_source(&inside, 3000);
    write_source(&outside, 3000);
    let mut job = Job::start(&writ, "inside", COPY);
    let (mut our_round, mut their_round) = (0, 0);
    let mut ours = || {
        our_round += 1;
        time_after_sync(|| job.step("copy", json!({ "to": format!("copy-{our_round}") })))
    };
    let mut theirs = || {
        their_round += 1;
        let line = format!("cp -a source copy-{their_round} && sync");
        time_after_sync(|| run(Command::new("sh").args(["-c", &line]).current_dir(&outside.root)))
    };
    let [ours, theirs] = medians(9, [&mut ours, &mut theirs]);
    Ok(vec![Row::ratio(
        "A step that copies and commits 3,000 small files",
        ours,
        ("`cp -a` and `sync`", theirs),
        4.0,
    )])
}

pub fn many_files() -> Result<Vec<Row>, String> {
    let ((tenth, _), (whole, peak)) = (commit_and_undo(20_000), commit_and_undo(200_000));
    Ok(vec![
        Row::ratio("A commit of 200,000 files and its undo", whole, ("ten times 20,000", tenth * 10), 1.5),
        Row::peak("The largest process meanwhile", peak, 256),
    ])
}

/// The time, and the most bytes that any one process of the instance held.
fn commit_and_undo(files: usize) -> (Duration, u64) {
    let writ = Writ::start();
    let inside = workspace(&writ, "inside");
    write_source(&inside, files);
    let mut job = Job::start(&writ, "inside", COPY);
    let mut peak = 0;
    let took = time_after_sync(|| {
        let mut reply = job.agent.step(&job.id, "copy", json!({ "to": "copy" }));
        while !reply["running"].is_null() || reply["outcome"] == "running" {
            reply = job.agent.call("work_status", json!({ "job": job.id, "wait": 100 }));
        }
        assert!(inside.exists("copy"), "{reply}");
        peak = writ.peak_memory_during(&["undo", &job.id]);
    });
    assert!(!inside.exists("copy"));
    (took, peak)
}
