//! Git's own files never get ahead of the work tree.

use crate::job::Job;
use crate::{COMMITS, owner, repository};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        moving_head_while_a_tracked_change_is_discarded_fails_whole,
        every_kind_of_discarded_change_holds_head_back,
        a_stash_is_neither_made_nor_dropped_without_its_files,
        git_may_work_beside_discards_that_it_does_not_track,
        a_tracked_file_in_a_cache_or_a_pin_holds_head_back_too,
        a_linked_worktrees_head_is_held_back_too,
    ]
}

const NARROW: &str = "write = ['src/**', '.git/**']";

fn with_other_branch() -> Writ {
    let writ = repository();
    owner(&writ, "git switch -qc other; echo other | tee README src/a; git commit -qam other");
    owner(
        &writ,
        "git switch -qc more main; echo x >NEW; git add NEW; git commit -qm more; git switch -q main",
    );
    writ
}

#[track_caller]
fn assert_fails_whole(writ: &Writ, job: &mut Job, line: &str, file: &str) {
    let before = writ.workspace.snapshot();
    job.sh(line).has("ok", false).has("code", "path_denied").says(&format!("`{file}`, which"));
    assert!(writ.workspace.snapshot() == before, "{line}");
}

fn moving_head_while_a_tracked_change_is_discarded_fails_whole() {
    let writ = with_other_branch();
    let mut job = Job::start(&writ, NARROW);
    for line in [
        "git switch other",
        "git checkout --detach other",
        "git reset --hard other",
        "git merge other",
        "git merge --squash other",
        "git rebase other",
        "git pull --ff-only . other",
        "git cherry-pick other",
        "git checkout other -- README",
        "git rm README",
        "echo x >README; git commit -am x",
    ] {
        assert_fails_whole(&writ, &mut job, line, "README");
    }
    assert_fails_whole(&writ, &mut job, "git switch more", "NEW");
    Job::start(&writ, COMMITS).sh("git switch -q other").ok();
    assert_eq!(owner(&writ, "git status --porcelain; cat README"), "other\n");
}

fn every_kind_of_discarded_change_holds_head_back() {
    let writ = repository();
    owner(&writ, "mkdir -p docs/deep; echo x >docs/deep/old; git add -A; git commit -qm docs");
    let mut job = Job::start(&writ, NARROW);
    for (number, (change, file)) in [
        ("mkdir -p new/deep; echo x >new/deep/file", "new/deep/file"),
        ("rm -r docs", "docs/deep/old"),
        ("rm -r docs; echo x >docs", "docs"),
        ("rm README; mkdir README; echo x >README/inside", "README"),
        ("chmod +x README", "README"),
        ("ln -sf src/a README", "README"),
        ("ln -s /etc/passwd src/link", "src/link"),
    ]
    .iter()
    .enumerate()
    {
        owner(
            &writ,
            &format!("git switch -qc b{number}; {change}; git add -A; git commit -qm x; git switch -q main"),
        );
        let before = writ.workspace.snapshot();
        job.sh(&format!("git switch b{number}")).has("code", "path_denied").says(&format!("`{file}`"));
        assert!(writ.workspace.snapshot() == before, "{change}");
    }
}

fn a_stash_is_neither_made_nor_dropped_without_its_files() {
    let writ = repository();
    writ.workspace.write("README", "the owner's draft\n");
    let mut job = Job::start(&writ, NARROW);
    assert_fails_whole(&writ, &mut job, "git stash", "README");
    assert_fails_whole(&writ, &mut job, "git reset --hard", "README");
    owner(&writ, "git stash -q");
    assert_fails_whole(&writ, &mut job, "git stash pop", "README");
}

fn git_may_work_beside_discards_that_it_does_not_track() {
    let writ = with_other_branch();
    writ.workspace.chmod("README", 0o660);
    let mut job = Job::start(&writ, NARROW);
    job.sh("echo x >build.log; echo b >src/a; git commit -qam second").ok().says("build.log");
    job.sh("git switch -qf other; git switch -q main").ok();
    job.sh("echo scratch >README; echo c >src/a; git add src/a; git tag mark").ok();
    assert_eq!(owner(&writ, "git status --porcelain; git show mark:src/a"), "M  src/a\nb\n");
}

fn a_tracked_file_in_a_cache_or_a_pin_holds_head_back_too() {
    let writ = with_other_branch();
    assert_fails_whole(
        &writ,
        &mut Job::start(&writ, &format!("{COMMITS}\npin = ['README']")),
        "git switch other",
        "README",
    );
    let mut job = Job::start(&writ, &format!("{COMMITS}\ncache = ['src']"));
    writ.workspace.write("src/b", "the owner's\n");
    job.sh("git add src/b").ok();
    assert_fails_whole(&writ, &mut job, "git switch other", "src/a");
}

fn a_linked_worktrees_head_is_held_back_too() {
    let writ = with_other_branch();
    let linked = writ.new_workspace("linked");
    owner(&writ, "git worktree add -q -b side ../linked");
    assert_fails_whole(&writ, &mut Job::start_in(&writ, &linked, NARROW), "git merge other", "README");
}
