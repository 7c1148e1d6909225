//! `git status` rewrites the index. That is no change of anyone's, but staging and committing are.

use crate::job::{ID, Job};
use crate::{COMMITS, owner, repository};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        undo_works_after_git_status,
        undo_works_after_git_status_in_a_linked_worktree,
        undo_works_after_git_status_with_lfs,
        undo_refuses_once_the_owner_has_staged_or_committed,
        undo_leaves_the_objects_that_a_new_ref_needs,
        git_status_during_a_step_is_no_conflict_but_staging_is,
        git_status_during_a_hold_is_no_conflict_but_staging_is,
        git_status_in_the_middle_of_a_commit_is_no_conflict,
        a_repeated_call_is_replayed_after_git_status,
    ]
}

const COMMIT: &str = "echo more >>src/a; git commit -qam more";
const STAGE: &str = "echo mine >mine; git add mine";

/// Runs `git status` as the owner, and makes sure that it rewrites the index.
#[track_caller]
fn status(writ: &Writ, workspace: &Workspace) {
    let line = "index=$(git rev-parse --git-path index); old=$(cksum <$index); \
                touch -d \"@$(($(stat -c %Y README) - 100))\" README; git status; test \"$old\" != \"$(cksum <$index)\"";
    writ.sh(workspace, line);
}

fn commits(writ: &Writ) -> String {
    owner(writ, "git fsck --no-dangling; git status --porcelain -uno; git rev-list --count HEAD")
}

fn undo_works_after_git_status() {
    let writ = repository();
    let mut job = Job::start(&writ, COMMITS);
    let before = writ.workspace.snapshot();
    for number in 0..2 {
        job.sh(&format!("{COMMIT} # {number}")).ok();
        status(&writ, &writ.workspace);
    }
    writ.run(&["undo", ID]).ok();
    assert!(writ.workspace.snapshot() == before);
    assert_eq!(commits(&writ), "1\n");
}

fn undo_works_after_git_status_in_a_linked_worktree() {
    let writ = repository();
    let linked = writ.new_workspace("linked");
    owner(&writ, "git worktree add -q -b side ../linked; git config core.splitIndex true");
    Job::start_in(&writ, &linked, COMMITS).sh(COMMIT).ok();
    status(&writ, &linked);
    writ.run(&["undo", ID]).ok();
    assert_eq!(
        writ.sh(&linked, "git fsck --no-dangling; git status --porcelain; git rev-list --count HEAD").stdout,
        "1\n"
    );
}

fn undo_works_after_git_status_with_lfs() {
    needs::program("git-lfs");
    let writ = repository();
    owner(&writ, "git lfs install; git lfs track '*.bin'; git add -A; git commit -qm lfs");
    Job::start(&writ, COMMITS).sh("echo large >new.bin; git add -A; git commit -qm more").ok();
    status(&writ, &writ.workspace);
    writ.run(&["undo", ID]).ok();
    assert_eq!(commits(&writ), "2\n");
    assert!(!writ.workspace.exists("new.bin"));
}

fn undo_refuses_once_the_owner_has_staged_or_committed() {
    for line in [STAGE, "git commit -q --allow-empty -m mine", "git update-index --assume-unchanged README"] {
        let writ = repository();
        Job::start(&writ, COMMITS).sh(COMMIT).ok();
        owner(&writ, line);
        let before = writ.workspace.snapshot();
        writ.run(&["undo", ID]).fails("Someone else has changed");
        assert!(writ.workspace.snapshot() == before, "{line}");
    }
}

fn undo_leaves_the_objects_that_a_new_ref_needs() {
    for line in [
        "git branch keep",
        "git tag -a keep -m keep",
        "git update-ref refs/keep $(git commit-tree -p HEAD -m x HEAD^{tree})",
    ] {
        let writ = repository();
        Job::start(&writ, COMMITS).sh(COMMIT).ok();
        owner(&writ, line);
        writ.run(&["undo", ID]).ok();
        assert_eq!(commits(&writ), "1\n", "{line}");
        assert_eq!(owner(&writ, "git show keep:src/a"), "a\nmore\n");
    }
}

fn git_status_during_a_step_is_no_conflict_but_staging_is() {
    let writ = repository();
    let mut job = Job::start(&writ, COMMITS);
    job.sh_while(&writ, COMMIT, || status(&writ, &writ.workspace)).ok();
    assert_eq!(commits(&writ), "2\n");
    job.sh_while(&writ, &format!("true; {COMMIT}"), || drop(owner(&writ, STAGE))).has("code", "conflict");
    assert_eq!(commits(&writ), "A  mine\n2\n");
}

fn git_status_during_a_hold_is_no_conflict_but_staging_is() {
    let writ = repository();
    let mut job = Job::start(&writ, &format!("{COMMITS}\nsteps.sh.hold = true"));
    let approve = || {
        let inbox = writ.json(&["inbox", "--list"]);
        writ.run(&[
            "approve",
            inbox[0]["id"].as_str().unwrap(),
            "--digest",
            inbox[0]["digest"].as_str().unwrap(),
        ])
    };
    job.sh(COMMIT).has("held", true);
    status(&writ, &writ.workspace);
    approve().ok();
    assert_eq!(commits(&writ), "2\n");
    job.sh(&format!("true; {COMMIT}")).has("held", true);
    owner(&writ, STAGE);
    approve();
    assert_eq!(commits(&writ), "A  mine\n2\n");
}

fn git_status_in_the_middle_of_a_commit_is_no_conflict() {
    let writ = repository();
    let mut job = Job::start(&writ, COMMITS);
    let prepared = writ.pause_at("commit.prepared");
    let call = job.send(COMMIT);
    prepared.wait();
    status(&writ, &writ.workspace);
    drop(prepared);
    job.0.read(call).ok();
    assert_eq!(commits(&writ), "2\n");
}

fn a_repeated_call_is_replayed_after_git_status() {
    let writ = repository();
    let mut job = Job::start(&writ, COMMITS);
    job.sh(COMMIT).ok();
    status(&writ, &writ.workspace);
    job.sh(COMMIT).ok().has("replayed", true);
    assert_eq!(commits(&writ), "2\n");
}
