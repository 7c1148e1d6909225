//! A commit is whole or absent, loses nobody's edit, and has limits.

use crate::job::{ID, Job, assert_discarded, in_both_modes};
use std::fs;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        an_edit_by_someone_else_during_a_step_is_a_conflict_and_nothing_is_applied,
        edits_before_a_step_or_to_other_files_are_no_conflict,
        an_edit_during_the_commit_is_kept_and_the_commit_is_taken_back,
        a_held_change_still_meets_a_conflict_after_a_restart,
        a_file_that_was_only_touched_is_no_change,
        a_failed_step_commits_nothing,
        a_step_that_makes_too_many_files_meets_its_limit,
        undo_data_is_capped_for_each_job,
        a_workspace_that_was_replaced_is_refused,
        a_workspace_that_fills_up_is_left_as_it_was,
    ];
    tests.extend(in_both_modes(module_path!(), "what_a_step_locks_is_still_committed_and_undone", locked));
    tests
}

fn an_edit_by_someone_else_during_a_step_is_a_conflict_and_nothing_is_applied() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']");
    for (step, theirs) in [
        ("echo mine >>d/a", "echo theirs >>d/a"),
        ("echo mine >d/a", "cp -p d/a kept; printf A >d/a; touch -r kept d/a"),
        ("echo mine >>d/a", "rm d/a"),
        ("echo mine >d/new", "echo theirs >d/new"),
        ("rm d/a", "echo theirs >d/a"),
        ("rm -r d", "echo theirs >d/b"),
        ("mv d f", "echo theirs >d/a"),
        ("echo mine >>d/a", "mv d gone; mv e d"),
    ] {
        writ.sh(&writ.workspace, "rm -rf d e gone; mkdir d e; printf a >d/a; printf e >e/a");
        let mut left = None;
        let meanwhile = || {
            writ.sh(&writ.workspace, theirs);
            left = Some(writ.workspace.snapshot());
        };
        job.sh_while(&writ, &format!("echo x >other; {step}"), meanwhile).has("ok", false).says("conflict");
        assert_eq!(Some(writ.workspace.snapshot()), left, "{step} against {theirs}");
    }
}

fn edits_before_a_step_or_to_other_files_are_no_conflict() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']");
    for round in 0..20 {
        writ.workspace.write("d/a", "theirs");
        job.sh(&format!("echo {round} >d/a")).ok();
    }
    job.sh_while(&writ, "echo mine >d/a; echo new >d/c", || _ = writ.workspace.write("d/b", "theirs")).ok();
    assert_eq!(["d/a", "d/b"].map(|it| writ.workspace.read(it)), ["mine\n", "theirs"]);
}

fn an_edit_during_the_commit_is_kept_and_the_commit_is_taken_back() {
    for point in ["commit.staged", "commit.begun", "commit.prepared", "commit.between"] {
        let writ = Writ::start();
        writ.workspace.write("a", "old").write("z", "old");
        let mut job = Job::start(&writ, "write = ['**']");
        let paused = writ.pause_at(point);
        let call = job.send("echo new >a; mkdir d; echo new >d/b; echo new >z");
        paused.wait();
        writ.workspace.write("z", "theirs");
        drop(paused);
        job.0.read(call).has("ok", false).says("conflict");
        assert_eq!(writ.sh(&writ.workspace, "ls -A; cat a z").stdout, "a\njob.toml\nz\noldtheirs", "{point}");
    }
}

fn a_held_change_still_meets_a_conflict_after_a_restart() {
    let writ = Writ::start();
    writ.workspace.write("a", "old").write("b", "old");
    let mut job = Job::start(&writ, "write = ['**']\nsteps.sh.hold = true");
    job.0.call(
        "work_step",
        json!({ "job": ID, "step": "sh", "params": { "line": "echo new | tee a b" }, "wait": 0 }),
    );
    let item = eventually_some("the change is held", || {
        let inbox = writ.json(&["inbox"]);
        let item = inbox.get("items").unwrap_or(&inbox).get(0)?;
        Some(["id", "digest"].map(|field| item[field].as_str().unwrap().to_owned()))
    });
    writ.restart();
    writ.workspace.write("b", "theirs");
    writ.run(&["approve", &item[0], "--digest", &item[1]]);
    eventually("the conflict is recorded", || {
        writ.receipts().last().is_some_and(|it| it["ran"]["problem"]["code"] == "conflict")
    });
    assert_eq!(["a", "b"].map(|it| writ.workspace.read(it)), ["old", "theirs"]);
}

fn a_file_that_was_only_touched_is_no_change() {
    let writ = Writ::start();
    writ.workspace.write("src/a", "a").write("b", "b");
    let mut job = Job::start(&writ, "write = ['src/**']");
    let modified = || fs::metadata(writ.workspace.path("src/a")).unwrap().modified().unwrap();
    let then = modified();
    job.sh("touch src/a b; : >>src/a; printf b >b; mv src x; mv x src").ok().has("changed", json!([]));
    assert_discarded(&writ, &[]);
    assert_eq!(modified(), then);
}

fn a_failed_step_commits_nothing() {
    let writ = Writ::start();
    Job::start(&writ, "write = ['**']").sh("echo x >a; false").has("outcome", "failed");
    assert!(!writ.workspace.exists("a"));
}

fn locked(writ: &Writ) {
    writ.workspace.write("fixed/a", "old").chmod("fixed", 0o555);
    let (mut job, before) = (Job::start(writ, "write = ['**']"), writ.workspace.snapshot());
    job.sh("mkdir d; echo x >d/f; chmod 0 d/f d; chmod u+w fixed; echo x >fixed/b; chmod u-w fixed").ok();
    let modes = writ.sh(&writ.workspace, "stat -c %a d d/f fixed; cat d/f fixed/b");
    assert_eq!(modes.stdout, "500\n400\n555\nx\nx\n");
    writ.run(&["undo", ID]).ok();
    assert_eq!(writ.workspace.snapshot(), before);
}

/// Names one file many times over, which is far quicker than making many.
const SPAWN: &str = r#"#include <fcntl.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <unistd.h>
    int main(int argc, char **argv) {
        char first[32], name[32];
        for (int n = 0; n < atoi(argv[1]); n++) {
            snprintf(n % 1000 ? name : first, 32, "%d", n);
            if (n % 1000 ? link(first, name) : close(creat(first, 0644))) return 1;
        }
    }"#;

fn a_step_that_makes_too_many_files_meets_its_limit() {
    let count = 20_001;
    let writ = Writ::start();
    let spawn = compile("spawn-files", SPAWN);
    let mut job = Job::start(&writ, &format!("write = ['in/**']\ntools = ['{}']", tools().display()));
    let mut make = |directory| {
        let mut reply = job.sh(&format!("mkdir -p {directory}; cd {directory}; {} {count}", spawn.display()));
        while !reply["running"].is_null() || reply["outcome"] == "running" {
            reply = job.0.call("work_status", json!({ "job": ID, "wait": 100 }));
        }
        writ.receipts().pop().unwrap()["ran"].take()
    };
    // So many paths of this length are more than one commit may name.
    let deep = format!("in{}", format!("/{}", "d".repeat(249)).repeat(7));
    assert_eq!(make(deep.as_str())["problem"]["code"], "limit_reached");
    let ran = make("out");
    assert_eq!(
        (ran["discarded_total"].as_u64(), ran["discarded"].as_array().unwrap().len()),
        (Some(count), 200)
    );
    assert_eq!(writ.workspace.snapshot().len(), 1);
    let kibibytes =
        |key| writ.supervisors()[0].status(key).trim_end_matches("kB").trim().parse::<u64>().unwrap();
    // How much of the unoptimised executable is mapped depends on the page cache, and not on the step.
    let peak = kibibytes("VmHWM") - kibibytes("RssFile");
    assert!(peak < 44 << 10, "{peak} kB");
}

fn undo_data_is_capped_for_each_job() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']\nlimits.disk = '8MiB'");
    job.sh("truncate -s 1T sparse || { truncate -s 7M a; ln a b; }").has("ok", false).says("limits.disk");
    job.sh("head -c 3M /dev/urandom >a").ok();
    job.sh("head -c 3M /dev/urandom >b").ok();
    job.sh("head -c 3M /dev/urandom >c").has("ok", false).says("undo data");
    assert!(!writ.workspace.exists("c"));
}

fn a_workspace_that_was_replaced_is_refused() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']");
    job.sh("true").ok();
    fs::rename(&writ.workspace.root, writ.scratch.join("aside")).unwrap();
    let impostor = writ.new_workspace("workspace");
    job.sh("echo x >a").refused("sandbox_unavailable").says("no longer the directory");
    assert!(impostor.snapshot().is_empty());
}

fn a_workspace_that_fills_up_is_left_as_it_was() {
    in_own_mounts(|| {
        let writ = Setup::default().stopped();
        let owner = format!("root_owner={0}:{0}", writ.operator);
        let _mounted = mount_ext4(&writ, &writ.workspace.root, "1M", &["-N", "48", "-E", &owner]);
        writ.restart();
        writ.workspace.write("a", "old").write("b", "old");
        let (mut job, before) = (Job::start(&writ, "write = ['**']"), writ.workspace.snapshot());
        for too_much in ["head -c 2M /dev/zero >z", "rm b; mkdir b; cd b; mkdir $(seq 50)"] {
            job.sh(&format!("echo new >a; mkdir d; echo new >d/f; {too_much}"))
                .has("ok", false)
                .says("No space");
            assert_eq!(writ.workspace.snapshot(), before, "{too_much}");
        }
        job.sh("echo new >a").ok();
    });
}
