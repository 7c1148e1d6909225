//! With `pin_existing`, an agent can add tests, and cannot weaken those that were reviewed.

use crate::job::{ID, Job, assert_discarded, text};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        new_files_land_and_can_be_edited_again,
        no_kind_of_edit_to_a_reviewed_file_lands,
        the_owner_may_add_files_but_an_edit_stops_the_job,
        renewing_pins_what_has_been_added,
        a_pattern_that_matches_nothing_pins_nothing,
        the_review_and_the_agent_are_told_what_is_pinned,
        what_cannot_be_pinned_so_is_refused,
    ]
}

const SETTINGS: &str = "write = ['tests/**']\npin_existing = ['tests']";
const ODD_NAME: &str = r#""$(printf 'tests/caf\351 [1]\\x41')""#;

fn furnished() -> Writ {
    let writ = Writ::start();
    writ.workspace.write("tests/old", "strict\n").write("tests/deep/old", "strict\n");
    writ.sh(&writ.workspace, &format!("echo strict > {ODD_NAME}; ln -s old tests/link"));
    writ
}

fn new_files_land_and_can_be_edited_again() {
    let writ = furnished();
    let mut job = Job::start(&writ, SETTINGS);
    job.sh("echo weak > tests/old; echo one > tests/new").ok().has("changed", json!(["tests/new"]));
    assert_discarded(&writ, &[("tests/old", "additions belong in a new file")]);
    job.step("file.write", json!({ "path": "tests/old", "content": "weak" })).refused("path_denied");
    job.step("file.write", json!({ "path": "tests/deep/new", "content": "two" })).ok();
    job.sh("echo three > tests/new; rm tests/deep/new").ok();
    assert_eq!(writ.workspace.read("tests/new"), "three\n");
    assert!(!writ.workspace.exists("tests/deep/new"));
    job.0.verify(ID).has("passed", true);
    job.0.finish(ID).has("state", "completed");
}

fn no_kind_of_edit_to_a_reviewed_file_lands() {
    let edits = [
        "echo weak > tests/old",
        &format!("echo weak > {ODD_NAME}"),
        "chmod +x tests/old",
        "rm tests/old",
        "ln -sf deep/old tests/link",
        "rm -r tests/deep",
        "rm -r tests/deep; ln -s . tests/deep",
        "rm tests/old; mkdir tests/old; echo weak > tests/old/inner",
        "rm -r tests; mkdir tests",
    ];
    for (settings, lands) in [(SETTINGS, false), ("write = ['tests/**']", true)] {
        let writ = furnished();
        let mut job = Job::start(&writ, settings);
        let before = writ.workspace.snapshot();
        for edit in edits {
            let reply = job.sh(edit).ok();
            assert_eq!(writ.workspace.snapshot() != before, lands, "{edit}");
            if lands {
                writ.run(&["undo", reply.text("execution")]).ok();
            }
        }
    }
}

fn the_owner_may_add_files_but_an_edit_stops_the_job() {
    let writ = furnished();
    let mut job = Job::start(&writ, SETTINGS);
    for (edit, mend, named) in [
        ("echo weak > tests/old", "echo strict > tests/old", "`tests/old`"),
        ("mv tests/deep tests/moved", "mv tests/moved tests/deep", "`tests/deep/old`"),
    ] {
        writ.sh(&writ.workspace, "mktemp tests/XXXXXX");
        job.sh("true").ok();
        writ.sh(&writ.workspace, edit);
        job.sh("true").refused("pin_changed").says(named);
        writ.sh(&writ.workspace, mend);
    }
    writ.restart();
    let mut job = Job(writ.mcp());
    job.0.reconcile(ID).ok();
    job.sh("true").ok();
}

fn renewing_pins_what_has_been_added() {
    let writ = furnished();
    let mut job = Job::start(&writ, SETTINGS);
    job.sh("echo one > tests/new").ok();
    let shown = writ.json(&["grants", "renew", ID, "--show"]);
    writ.run(&["grants", "renew", ID, "--digest", shown["digest"].as_str().unwrap()]).ok();
    job.0.start(ID).ok();
    job.sh("echo two > tests/new").ok();
    assert_discarded(&writ, &[("tests/new", "pinned")]);
}

fn a_pattern_that_matches_nothing_pins_nothing() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['tests/**']\npin_existing = ['tests/**']");
    job.sh("mkdir tests; echo one > tests/new").ok();
    job.sh("echo two > tests/new").ok().has("changed", json!(["tests/new"]));
}

fn review(writ: &Writ, settings: &str) -> Output {
    let file = writ.workspace.job_file(&text(settings));
    writ.run(&["prepare", file.to_str().unwrap()])
}

fn the_review_and_the_agent_are_told_what_is_pinned() {
    let writ = furnished();
    let shown = review(&writ, SETTINGS).ok().says("tests/** (4 files, ").says("; new files are not pinned)");
    let shown = shown.says("A new file in tests/** can change how the pinned ones run");
    assert!(!shown.stdout.contains("cancelled"), "{shown}");
    review(&writ, "write = ['tests/old']\npin_existing = ['tests']").ok().says("cancelled by `pin_existing`");

    writ.grant(&text(SETTINGS));
    writ.mcp()
        .call("work_prepare", json!({ "job": ID }))
        .ok()
        .says(r#""pin_existing":["tests/**"]"#)
        .says(r#""pin":[]"#);
}

fn what_cannot_be_pinned_so_is_refused() {
    let writ = Writ::start();
    review(&writ, "pin_existing = ['.git/hooks/**']").fails("Move it to `pin`");
    review(&writ, "pin_existing = ['ok', '../tests']").fails("pin_existing[1]");
    for number in 0..2100 {
        writ.workspace.write(format!("tests/{number:0250}"), "");
    }
    review(&writ, SETTINGS).fails("It covers 2100 files, and their names take over 512 KiB");
    std::fs::remove_dir_all(writ.workspace.path("tests")).unwrap();
    for number in 0..2000 {
        writ.workspace.write(format!("tests/{number:0250}"), "");
    }
    Job::start(&writ, SETTINGS).sh("echo one > tests/new").ok().has("changed", json!(["tests/new"]));
}
