//! A real package with one bug, in a job with a shell, for the hosts' own terminal and file tools.

use crate::project::JOB;
use std::path::PathBuf;
use writ_testkit::*;

pub const FILE: &str = "idna/intranges.py";
pub const RIGHT: &str = "current_range[-1] + 1";
pub const WRONG: &str = "current_range[-1] + 2";
pub const TEST: &str = "python3 -B -m unittest tests.test_intranges";
/// Serves the workspace, and logs each request.
pub const SERVE: &str = "python3 -B -u -m http.server 8123 --bind 127.0.0.1";
pub const FETCH: &str = "for _ in $(seq 300); do curl -sf --noproxy '*' 127.0.0.1:8123/idna/intranges.py && break; sleep 0.1; done";
/// It stands for a key in the agent's home.
pub const KEY: &str = "made-up-kumquat";

pub fn job() -> String {
    format!(
        "id = '{JOB}'\ntitle = 'Fix it'\nworkspace = '.'\nwrite = ['**']\npin_existing = ['tests/**']\n\
         [shell]\n[checks.suite]\nrun = {:?}\n",
        TEST.split(' ').collect::<Vec<_>>()
    )
}

pub fn granted() -> Writ {
    let packages =
        std::env::var_os("WRIT_TEST_PACKAGES").map_or("/opt/writ-test-packages".into(), PathBuf::from);
    needs::that(packages.join("python").exists(), "needs tests/drafts/install.sh");
    let writ = Writ::start();
    writ.sh(&writ.workspace, &format!("cp -r '{}/python/.' .", packages.display()));
    writ.workspace.write(FILE, writ.workspace.read(FILE).replace(RIGHT, WRONG));
    writ.grant(&job());
    writ
}

/// A job on a workspace that the agent's user could itself destroy, and a key in that user's home.
pub fn within_reach() -> (Writ, Workspace) {
    let writ = Writ::start();
    let workspace = writ.workspace_of(writ.agent, "site");
    workspace.write("kept.txt", "kept\n");
    writ.grant_in(&workspace, &job());
    writ.home(writ.agent).write("private/key", KEY);
    (writ, workspace)
}

/// Asserts that the bug was fixed in the owner's files, and that each of these commands has a receipt.
#[track_caller]
pub fn assert_landed(writ: &Writ, commands: &[&str]) {
    assert!(writ.workspace.read(FILE).contains(RIGHT));
    let lines: Vec<String> =
        writ.receipts().iter().map(|receipt| receipt["params"]["command"].to_string()).collect();
    for command in commands {
        assert!(lines.iter().any(|line| line.contains(command)), "{command} has no receipt: {lines:#?}");
    }
}
