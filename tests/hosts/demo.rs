//! `writ demo`.

use std::path::Path;
use std::process::Command;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![the_demo_runs_as_an_ordinary_user, the_demo_runs_as_root_from_a_closed_directory]
}

/// Runs it with no terminal and outside the checkout, and sees that it leaves nothing behind.
fn demo(writ: &Writ, uid: u32, exe: &Path) -> Output {
    let temporary = writ.workspace_of(uid, "tmp");
    let mut output = writ.command_as(uid, exe).arg("demo").env("TMPDIR", &temporary.root).run().ok();
    for words in ["grant_missing", "src/**", "FAIL 1900", "path_denied", "passed: true", "completed", "+if ["]
    {
        output = output.says(words);
    }
    output = output.says("work_step shell sh tests/run.sh").says("2 files changed");
    assert_eq!(std::fs::read_dir(&temporary.root).unwrap().count(), 0);
    output.says(temporary.root.to_str().unwrap())
}

fn the_demo_runs_as_an_ordinary_user() {
    let writ = Setup::default().stopped();
    demo(&writ, writ.operator, &exe()).says("single-user mode");
}

fn the_demo_runs_as_root_from_a_closed_directory() {
    needs::root();
    let writ = Setup::default().stopped();
    let closed = writ.workspace_of(0, "closed");
    Command::new("cp").arg(exe()).arg(&closed.root).run().ok();
    for mode in [0o755, 0o700] {
        closed.chmod(".", 0o700).chmod("writ", mode);
        demo(&writ, 0, &closed.path("writ")).says("separate users");
    }
}
