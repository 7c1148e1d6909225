//! A hidden file that git tracks stays tracked.

use crate::job::{Job, in_both_modes};
use crate::{COMMITS, assert_says, init, owner, review};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        it_stays_tracked_in_every_kind_of_index,
        it_stays_tracked_in_a_linked_worktree_and_in_a_submodule,
        a_step_that_would_have_git_change_it_fails_whole,
        a_hidden_directory_stays_tracked_however_it_is_named,
        the_review_says_that_history_shows_it,
        a_step_that_writes_too_many_indexes_is_refused,
    ];
    tests.extend(in_both_modes(module_path!(), "a_commit_keeps_a_tracked_hidden_file", commit_keeps_it));
    tests
}

fn with_hidden_file(writ: &Writ, options: &str) {
    writ.workspace.write("examples/.env", "canary\n").write("examples/app", "app\n");
    init(writ, options);
}

fn hiding() -> String {
    format!("{COMMITS}\nhide = ['**/.env']")
}

fn commit_keeps_it(writ: &Writ) {
    with_hidden_file(writ, "");
    let mut job = Job::start(writ, &hiding());
    job.sh("test ! -e examples/.env; git status --porcelain; git diff; git diff HEAD; echo end")
        .ok()
        .has("output", "end\n");
    job.sh("echo b >src/a; git commit -qam second").ok();
    job.sh("echo c >src/a; git stash -q; git stash pop -q; git add -A; git commit -qm third; git reset -q --hard").ok();
    assert_eq!(
        owner(writ, "git fsck --no-dangling; git status --porcelain; git show HEAD:examples/.env HEAD:src/a"),
        "canary\nc\n"
    );
    // The owner's git still sees the file, and a step still does not see the owner's edit.
    assert_eq!(owner(writ, "echo edited >examples/.env; git status --porcelain"), " M examples/.env\n");
    job.sh("git diff; echo end").ok().has("output", "end\n");
}

fn it_stays_tracked_in_every_kind_of_index() {
    for (options, setup, mark) in [
        ("--object-format=sha256", "true", "H"),
        ("", "git config feature.manyFiles true; git update-index --index-version 4; git status", "H"),
        (
            "",
            "git config core.splitIndex true; git update-index --split-index; echo x >>README; git commit -qam x",
            "H",
        ),
        ("", "git sparse-checkout set --sparse-index src examples", "H"),
        ("", "git update-index --skip-worktree examples/.env", "S"),
    ] {
        let writ = Writ::start();
        with_hidden_file(&writ, options);
        owner(&writ, setup);
        let mut job = Job::start(&writ, &hiding());
        job.sh("echo b >src/a; git commit -qam second; echo n >src/new; git add -A; git commit -qm third")
            .ok();
        let state = owner(
            &writ,
            "git fsck --no-dangling; git status --porcelain; git ls-files -v examples/.env; git show HEAD:examples/.env",
        );
        assert_eq!(state, format!("{mark} examples/.env\ncanary\n"), "{setup}");
    }
}

fn it_stays_tracked_in_a_linked_worktree_and_in_a_submodule() {
    let writ = Writ::start();
    with_hidden_file(&writ, "");
    let (linked, outer) = (writ.new_workspace("linked"), writ.new_workspace("outer"));
    owner(&writ, "git worktree add -q -b side ../linked");
    writ.sh(&outer, "git init -q; git -c protocol.file.allow=always submodule -q add ../workspace lib");
    for (workspace, top) in [(&linked, "."), (&outer, "lib")] {
        Job::start_in(&writ, workspace, &hiding())
            .sh(&format!("cd {top}; echo b >src/a; git commit -qam second"))
            .ok();
        let state = writ.sh(
            workspace,
            &format!("cd {top}; git ls-files -v examples/.env; git show HEAD:examples/.env HEAD:src/a"),
        );
        assert_eq!(state.stdout, "H examples/.env\ncanary\nb\n");
    }
}

fn a_step_that_would_have_git_change_it_fails_whole() {
    let writ = Writ::start();
    with_hidden_file(&writ, "");
    owner(
        &writ,
        "git switch -qc other; echo other >examples/.env; git commit -qam other; git switch -q main",
    );
    let mut job = Job::start(&writ, &hiding());
    let before = writ.workspace.snapshot();
    for line in [
        "git switch -q other",
        "git update-index --no-skip-worktree examples/.env; git commit -qam gone",
        "git read-tree --empty; git add -A; git commit -qm gone",
    ] {
        job.sh(line).has("ok", false).says("`examples/.env`, which is hidden");
        assert_eq!(writ.workspace.snapshot(), before, "{line}");
    }
}

fn a_hidden_directory_stays_tracked_however_it_is_named() {
    let writ = Writ::start();
    with_hidden_file(&writ, "");
    let absolute = writ.workspace.path("examples").display().to_string();
    for (number, pattern) in ["examples", "examples/**", "ex*/*", &absolute].iter().enumerate() {
        let mut job = Job::start(&writ, &format!("{COMMITS}\nhide = ['{pattern}']"));
        job.sh(&format!("test ! -e examples/app; echo {number} >src/a; git add -A; git commit -qm more"))
            .ok();
        assert_eq!(
            owner(&writ, "git status --porcelain; git show --name-only --format="),
            "src/a\n",
            "{pattern}"
        );
    }
}

fn the_review_says_that_history_shows_it() {
    let writ = Writ::start();
    with_hidden_file(&writ, "");
    let text = review(&writ, &writ.workspace, &hiding());
    assert_says(&text, "history still shows them to any step, as with `git show`: `examples/.env`");
    Job::start(&writ, &hiding()).sh("git show HEAD:examples/.env").has("output", "canary\n");
    let all_hidden = "hide = ['**/.env', '.git']";
    assert!(!review(&writ, &writ.workspace, all_hidden).contains("history"));
    Job::start(&writ, all_hidden).sh("git show HEAD:examples/.env").has("ok", false);
}

fn a_step_that_writes_too_many_indexes_is_refused() {
    let writ = Writ::start();
    with_hidden_file(&writ, "");
    let mut job = Job::start(&writ, &hiding());
    job.sh("touch .git/index; seq -f .git/sharedindex.%g 1000 | xargs touch")
        .has("code", "limit_reached")
        .has("changed", json!([]));
}
