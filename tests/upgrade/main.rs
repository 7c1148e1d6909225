//! An instance that a released executable left in the middle of its work goes on under this one.
//!
//! Each case runs on the release, and returns what must then hold after the upgrade. A case's first half
//! can use only what every commit in `releases` has.

mod changes;
mod job;
mod outside;
mod records;
#[allow(dead_code, reason = "the network tests use the rest")]
#[path = "../network/server.rs"]
mod server;

use std::path::{Path, PathBuf};
use writ_testkit::*;

type AfterUpgrade = Box<dyn FnOnce(&Writ)>;
type Case = fn(&Writ) -> AfterUpgrade;

/// They begin in this order and end in the opposite one. So the schedule moves the clock while no other
/// case is under way, and the last can kill the instance.
const CASES: [Case; 14] = [
    records::a_schedule,
    records::a_proposal,
    records::a_revoked_grant,
    changes::undo_data,
    changes::an_attempt_in_review,
    changes::a_held_change,
    changes::a_running_attempt,
    outside::a_secret_and_a_keyed_call,
    outside::an_unknown_outcome,
    outside::a_held_request,
    outside::a_queued_notification,
    records::an_export,
    records::events_of_many_kinds,
    changes::half_applied_commits,
];

fn main() -> std::process::ExitCode {
    let mut tests = Vec::new();
    for commit in include_str!("releases").lines() {
        for (mode, single_user) in [("with_separate_users", false), ("as_a_single_user", true)] {
            let name = format!("all_that_{}_left_goes_on_{mode}", &commit[..7]);
            tests.push(Test::new(module_path!(), &name, move || upgrade_from(commit, single_user)));
        }
    }
    run(env!("CARGO_BIN_EXE_writ"), [tests])
}

fn released_exe(commit: &str) -> PathBuf {
    let root = std::env::var_os("WRIT_TEST_RELEASES").unwrap_or("/opt/writ-test-releases".into());
    let exe = Path::new(&root).join(commit).join("writ");
    needs::that(exe.exists(), "needs tests/upgrade/install.sh");
    exe
}

fn upgrade_from(commit: &str, single_user: bool) {
    if !single_user {
        needs::root();
    }
    let mut writ = Setup { exe: Some(released_exe(commit)), single_user, ..Setup::default() }.start();
    let continuations = CASES.map(|case| case(&writ));
    writ.stop();

    writ.setup.exe = None;
    writ.restart();
    for continuation in continuations.into_iter().rev() {
        continuation(&writ);
    }

    // What the two executables wrote between them opens again, and is one unbroken record.
    writ.restart();
    for command in [&["status"][..], &["log"], &["grants", "list"], &["audit", "verify"]] {
        writ.run(command).ok();
    }
}
