//! Where git cannot work in a step, the operator is told why, and what to write instead.

use crate::job::{self, Job};
use crate::{assert_says, one_line, owner, repository, review};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_folder_and_a_submodule_are_explained_and_the_advice_works,
        a_git_directory_or_objects_elsewhere_are_explained_and_the_advice_works,
        a_linked_worktree_needs_a_word_only_when_its_repository_is_gone,
    ]
}

/// Asserts that `git log` fails in `workspace`, and that both the review and the trial say `words`.
#[track_caller]
fn assert_explained(writ: &Writ, workspace: &Workspace, words: &[&str]) {
    let (review, file) = (review(writ, workspace, ""), workspace.job_file(&job::text("")));
    let trial = writ.run(&["try", file.to_str().unwrap(), "sh", "--param", "line=git log"]);
    assert_eq!(trial.code, Some(1));
    for words in words {
        assert_says(&review, words);
        assert_says(&one_line(&trial.stdout), words);
    }
}

fn a_folder_and_a_submodule_are_explained_and_the_advice_works() {
    let writ = repository();
    owner(
        &writ,
        "git clone -q . ~/library; git -c protocol.file.allow=always submodule -q add ~/library lib",
    );
    let top = format!("workspace = \"{}\"", writ.workspace.root.display());
    for (folder, cause) in
        [("src", "folder of a larger repository"), ("lib", "is a submodule"), ("lib/src", "folder of")]
    {
        let cwd = format!("cwd = \"{folder}\"");
        assert_explained(&writ, &writ.new_workspace(&format!("workspace/{folder}")), &[cause, &top, &cwd]);
        Job::start(&writ, &format!("steps.sh.{cwd}")).sh("git log").ok().says("first");
    }
    assert!(!review(&writ, &writ.workspace, "").contains("Git will not work"));
}

fn a_git_directory_or_objects_elsewhere_are_explained_and_the_advice_works() {
    let writ = repository();
    let (separate, shared) = (writ.new_workspace("separate"), writ.new_workspace("shared"));
    let store = writ.home(writ.operator).path("store");
    owner(&writ, "git clone -q --separate-git-dir ~/store . ../separate; git clone -q --shared . ../shared");
    for (workspace, tool) in [(separate, store), (shared, writ.workspace.path(".git/objects"))] {
        assert_explained(&writ, &workspace, &[tool.to_str().unwrap(), "`tools`"]);
        let tools = format!("tools = ['{}']", tool.display());
        assert!(!review(&writ, &workspace, &tools).contains("Git will not work"));
        Job::start_in(&writ, &workspace, &tools).sh("git log").ok().says("first");
    }
}

fn a_linked_worktree_needs_a_word_only_when_its_repository_is_gone() {
    let writ = repository();
    let linked = writ.new_workspace("linked");
    owner(&writ, "git worktree add -q -b side ../linked");
    assert!(!review(&writ, &linked, "").contains("Git will not work"));
    let top = format!("workspace = \"{}\"", linked.root.display());
    assert_explained(&writ, &writ.new_workspace("linked/src"), &["folder of", &top]);
    owner(&writ, "mkdir moved; mv .git moved");
    assert_explained(&writ, &linked, &["git worktree repair"]);
}
