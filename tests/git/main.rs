//! Git in steps and beside them, with real git as the judge.

mod differential;
mod guard;
mod hidden;
mod history;
#[allow(dead_code)]
#[path = "../files/job.rs"]
mod job;
mod layouts;
mod packs;
mod settings;
mod undo;

use std::process::ExitCode;
use writ_testkit::*;

/// What a job needs in order to commit.
const COMMITS: &str = "write = ['**', '.git/**']";

fn main() -> ExitCode {
    let modules = [
        differential::tests,
        guard::tests,
        hidden::tests,
        history::tests,
        layouts::tests,
        packs::tests,
        settings::tests,
        undo::tests,
    ];
    writ_testkit::run(env!("CARGO_BIN_EXE_writ"), modules.map(|tests| tests()))
}

/// Makes the workspace a repository with one commit, of `README`, `src/a` and whatever is there already.
fn init(writ: &Writ, options: &str) {
    needs::program("git");
    writ.workspace.write("README", "readme\n").write("src/a", "a\n");
    owner(writ, "git config --global user.name Owner; git config --global user.email owner@example.com");
    owner(
        writ,
        &format!(
            "git init -q -b main {options}; echo job.toml >>.git/info/exclude; git add -A; git commit -qm first"
        ),
    );
}

fn repository() -> Writ {
    let writ = Writ::start();
    init(&writ, "");
    writ
}

/// Runs a shell line in the workspace as its owner, outside any sandbox, and gives its output.
#[track_caller]
fn owner(writ: &Writ, line: &str) -> String {
    writ.sh(&writ.workspace, line).stdout
}

/// The review of a job with these settings, on one line.
#[track_caller]
fn review(writ: &Writ, workspace: &Workspace, settings: &str) -> String {
    let file = workspace.job_file(&job::text(settings));
    one_line(&writ.run(&["prepare", file.to_str().unwrap()]).ok().stdout)
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in {text}");
}
