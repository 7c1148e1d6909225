//! On a filesystem whose times are whole seconds, what happens within one second is still told apart.

use crate::job::{ID, Job};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        an_edit_in_the_second_in_which_a_step_began_is_a_conflict,
        a_step_right_after_a_commit_or_an_edit_meets_no_conflict,
        a_pin_or_an_input_that_is_put_back_within_the_second_is_noticed,
        an_edit_in_the_second_of_a_check_makes_its_evidence_stale,
        an_edit_just_before_a_rename_is_kept,
        a_source_that_is_edited_in_the_second_of_its_build_is_built_again,
    ]
}

/// Waits for a second to begin, so that what follows falls within it unless writ itself waits.
fn next_second() {
    let fraction = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().subsec_nanos();
    std::thread::sleep(Duration::from_millis(1020) - Duration::from_nanos(fraction.into()));
}

fn an_edit_in_the_second_in_which_a_step_began_is_a_conflict() {
    with_whole_second_times(|writ| {
        let mut job = Job::start(writ, "write = ['**']");
        // In the last two, the same path was also changed in that second before the step began.
        for (before, step, theirs) in [
            ("", "echo mine >d/a", "printf A >d/a"),
            ("", "echo mine >>d/a", "rm d/a"),
            ("printf b >d/a", "echo mine >d/a", "printf A >d/a"),
            (": >e/b", "echo mine >>d/a", "mv d gone; mv e d"),
        ] {
            writ.sh(&writ.workspace, "rm -rf d e gone; mkdir d e; printf a >d/a; printf e >e/a");
            assert_eq!(writ.workspace.path("d/a").metadata().unwrap().ctime_nsec(), 0);
            next_second();
            writ.sh(&writ.workspace, before);
            let mut left = None;
            let meanwhile = || {
                writ.sh(&writ.workspace, theirs);
                left = Some(writ.workspace.snapshot());
            };
            job.sh_while(writ, step, meanwhile).has("code", "conflict");
            assert_eq!(Some(writ.workspace.snapshot()), left, "{step} against {theirs}");
        }
    });
}

fn a_step_right_after_a_commit_or_an_edit_meets_no_conflict() {
    with_whole_second_times(|writ| {
        writ.workspace.write("pinned", "p");
        let mut job = Job::start(writ, "write = ['d/**']\npin = ['pinned']");
        next_second();
        writ.workspace.write("d/a", "theirs\n").write("pinned", "p");
        job.sh("echo one >>d/a").ok();
        job.step("file.edit", json!({ "path": "d/a", "old": "one", "new": "two" })).ok();
        assert_eq!(writ.workspace.read("d/a"), "theirs\ntwo\n");
        job.0.verify(ID).has("passed", true);
        job.0.finish(ID).has("state", "completed");
    });
}

fn a_pin_or_an_input_that_is_put_back_within_the_second_is_noticed() {
    with_whole_second_times(|writ| {
        writ.workspace.write("pinned", "p").write("input", "i");
        let check = "checks.slow.run = ['sh', '-c', 'sleep 4243 || true']";
        let mut job = Job::start(writ, &format!("pin = ['pinned']\n{check}"));
        next_second();
        let put_back = || _ = writ.workspace.write("pinned", "x").write("pinned", "p");
        job.sh_while(writ, "true", put_back).has("code", "pin_changed");

        next_second();
        let call = job.0.send("work_verify", json!({ "job": ID }));
        let sleeper = writ.worker("4243");
        writ.workspace.write("input", "x").write("input", "i");
        sleeper.kill();
        job.0.read(call).ok();
        job.0.finish(ID).refused("proof_stale");
    });
}

fn an_edit_in_the_second_of_a_check_makes_its_evidence_stale() {
    with_whole_second_times(|writ| {
        let mut job = Job::start(writ, "");
        // The digest of the first is remembered. The second cannot be read, so its ctime stands for it.
        for (name, mode) in [("large", 0o644), ("unreadable", 0)] {
            next_second();
            writ.workspace.write(name, vec![b'a'; 1 << 20]).chmod(name, mode);
            job.0.verify(ID).has("passed", true);
            fs::write(writ.workspace.path(name), vec![b'b'; 1 << 20]).unwrap();
            job.0.finish(ID).refused("proof_stale");
        }
    });
}

fn an_edit_just_before_a_rename_is_kept() {
    with_whole_second_times(|writ| {
        writ.workspace.write("a", "old");
        let mut job = Job::start(writ, "write = ['**']");
        next_second();
        job.sh("printf new >a").ok();
        let paused = writ.pause_at("commit.prepared");
        std::thread::scope(|scope| {
            let undo = scope.spawn(|| writ.run(&["undo", ID]));
            paused.wait();
            writ.workspace.write("a", "own");
            drop(paused);
            undo.join().unwrap().fails("Someone else changed `a`");
        });
        assert_eq!(writ.workspace.read("a"), "own");
    });
}

fn a_source_that_is_edited_in_the_second_of_its_build_is_built_again() {
    const BUILD: &str =
        "if [ ! -e built/out ] || [ source -nt built/out ]; then cp source built/out; fi; cat built/out";
    with_whole_second_times(|writ| {
        writ.workspace.write("source", "first");
        let mut job = Job::start(writ, "cache = ['built']");
        next_second();
        job.sh(BUILD).has("output", "first");
        writ.workspace.write("source", "second");
        job.sh(BUILD).has("output", "second");
        job.sh(&format!("printf discarded >source; {BUILD}")).has("output", "discarded");
        job.sh(BUILD).has("output", "second");
        writ.workspace.write("source", "third");
        job.sh(BUILD).has("output", "third");
    });
}
