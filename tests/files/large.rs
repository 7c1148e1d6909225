//! Commits of more files than a receipt lists.

use crate::job::{ID, Job};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    let mut tests = tests![all_that_relies_on_the_changes_is_right_for_those_that_no_receipt_lists];
    tests.extend(long_tests![
        nineteen_thousand_files_in_nineteen_hundred_directories_are_committed_and_undone,
        two_hundred_thousand_files_are_committed_and_undone_in_bounded_memory,
        a_step_that_makes_more_files_than_one_commit_holds_meets_its_limit,
    ]);
    tests
}

/// A shell line that writes ten files in each of `directories` directories, each with a content of its own.
fn write_files(directories: u64, word: &str) -> String {
    format!(
        "mkdir -p $(seq {directories}); for d in $(seq {directories}); do \
         for f in 0 1 2 3 4 5 6 7 8 9; do echo {word} $d $f >$d/$f; done; done"
    )
}

/// Waits for as long as the step takes, and returns what its receipt says of the run.
fn run(writ: &Writ, job: &mut Job, line: &str) -> Value {
    let mut reply = job.sh(line);
    while !reply["running"].is_null() || reply["outcome"] == "running" {
        reply = job.0.call("work_status", json!({ "job": ID, "wait": 100 }));
    }
    writ.receipts().pop().unwrap()["ran"].take()
}

fn count_files(writ: &Writ) -> u64 {
    writ.sh(&writ.workspace, "find . -type f ! -name job.toml | wc -l").stdout.trim().parse().unwrap()
}

#[track_caller]
fn run_in_bounded_memory(writ: &Writ, command: &[&str]) {
    let peak = writ.peak_memory_during(command);
    assert!(peak < 256 << 20, "a process took {} MiB", peak >> 20);
}

/// Long paths fill a receipt's list with 700 files, which is far quicker than 20,000 short ones.
fn all_that_relies_on_the_changes_is_right_for_those_that_no_receipt_lists() {
    let writ = Writ::start();
    let steps = "write = ['**', '.git/**']\nsteps.ship.run = ['true']\nsteps.ship.requires = ['sh']";
    let mut job = Job::start(&writ, steps);
    let (before, deep) = (writ.workspace.snapshot(), format!("{}/", "d".repeat(249)).repeat(12));
    for word in ["first", "second"] {
        let files = write_files(80, word);
        let line = format!("mkdir -p .git {deep}; echo {word} | tee .git/note last; cd {deep}; {files}");
        job.sh(&line).ok().has("changed", json!(["… and 802 more"]));
        let ran = writ.receipts().pop().unwrap()["ran"].take();
        let unlisted = ran["unlisted_changes"].as_u64().unwrap();
        assert_eq!(ran["changes"].as_array().unwrap().len() as u64 + unlisted, 802);
        job.step("ship", json!({})).ok();
    }
    let status = writ.json(&["status"])["jobs"][0].take();
    assert_eq!((&status["changed_total"], &status["changed_in_git"]), (&json!(802), &json!(1)));
    writ.run(&["diff", ID]).ok().says("+second 9 9\n").says("+second\n");

    writ.workspace.write("last", "theirs");
    job.step("ship", json!({})).refused("proof_stale");
    writ.run(&["undo", ID]).fails("`last`");
    writ.workspace.write("last", "second\n");
    writ.run(&["undo", ID]).ok();
    assert_eq!(writ.workspace.snapshot(), before);
}

fn commit_and_undo(directories: u64) {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']");
    for word in ["first", "second"] {
        assert_eq!(run(&writ, &mut job, &write_files(directories, word))["problem"], Value::Null);
        assert_eq!(count_files(&writ), directories * 10);
        assert_eq!(writ.json(&["status"])["jobs"][0]["changed_total"], directories * 10);
    }
    run_in_bounded_memory(&writ, &["undo", ID]);
    assert_eq!(writ.workspace.snapshot().len(), 1);
}

fn nineteen_thousand_files_in_nineteen_hundred_directories_are_committed_and_undone() {
    commit_and_undo(1900);
}

fn two_hundred_thousand_files_are_committed_and_undone_in_bounded_memory() {
    commit_and_undo(20_000);
}

fn a_step_that_makes_more_files_than_one_commit_holds_meets_its_limit() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']");
    let ran = run(&writ, &mut job, "seq 250001 | xargs touch");
    assert_eq!(ran["problem"]["code"], "limit_reached");
    assert_eq!(count_files(&writ), 0);
    run_in_bounded_memory(&writ, &["status"]);
}
