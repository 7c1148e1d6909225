//! Git touches packs and shared indexes that it relies on. Under root, the view copies neither.

use crate::job::Job;
use crate::{COMMITS, owner, repository};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        git_add_works_beside_a_pack_above_the_disk_limit,
        an_index_that_was_only_touched_or_renamed_is_read
    ]
}

fn git_add_works_beside_a_pack_above_the_disk_limit() {
    needs::root();
    let writ = repository();
    owner(
        &writ,
        ": >empty; head -c 12M /dev/urandom >large; git add -A; git commit -qm large; git repack -adq",
    );
    let mut job = Job::start(&writ, &format!("{COMMITS}\nlimits.disk = '8MiB'"));
    job.sh(": >new; git add new").ok().has("changed", json!(["new", ".git/index"]));
    assert_eq!(owner(&writ, "git fsck --no-progress; git status --short"), "A  new\n");
    job.sh("head -c 9M /dev/zero >zeroes").has("code", "limit_reached");
    job.sh("truncate -s 9M sparse").has("code", "limit_reached");
}

/// A discarded file makes writ read the step's index, to see whether git tracks that file.
fn an_index_that_was_only_touched_or_renamed_is_read() {
    let writ = repository();
    owner(&writ, "git config splitIndex.maxPercentChange 100; git update-index --split-index");
    let mut job = Job::start(&writ, "write = ['src/**', '.git/**']");
    job.sh("echo b >src/b; git add src/b; echo x >log").ok();
    owner(&writ, "cp .git/index src/saved; git rm -q --cached src/b");
    job.sh("mv src/saved .git/index; echo x >log").ok();
    assert_eq!(owner(&writ, "git status --short"), "A  src/b\n");
}
