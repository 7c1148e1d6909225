//! Nothing that will not land can make a check pass. In each test the same trick does fool the shell's own run.

use crate::fixture::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_gutted_pinned_test_passes_no_check,
        a_planted_python_hook_passes_no_check,
        a_poisoned_cache_a_stray_file_or_a_process_passes_no_check,
        what_a_removed_test_left_in_the_checks_cache_passes_no_check,
        the_drafts_own_repository_passes_no_check,
        a_background_process_cannot_change_what_lands_after_its_proof,
        a_build_of_other_content_passes_no_check,
    ]
}

/// A job whose check is `line`, with `cache` as a cache.
fn checked_by(writ: Writ, line: &str) -> Draft {
    fill(&writ.workspace);
    writ.workspace.write("tests/run.sh", line);
    Draft::of(writ, &job("cache = ['cache', '~/.cache/tool']", ""))
}

#[track_caller]
fn assert_only_the_shell_is_fooled(draft: &mut Draft) {
    draft.ok("sh tests/run.sh");
    draft.agent.verify(JOB).has("passed", false).says("only what will land");
    draft.agent.finish(JOB).refused("proof_missing");
}

fn a_gutted_pinned_test_passes_no_check() {
    each_mode(|writ| {
        let mut draft = Draft::with(writ, "", "");
        let gutted = draft.run("echo BAD > src/b; echo true > tests/run.sh; echo true > tests/new.sh").ok();
        gutted
            .has("changed", json!(["src/b", "tests/new.sh"]))
            .has("discarded", json!(["tests/run.sh"]))
            .says("pinned");
        assert_only_the_shell_is_fooled(&mut draft);
        draft.ok("mv tests old; mkdir tests; echo true > tests/run.sh");
        assert_only_the_shell_is_fooled(&mut draft);
    });
}

fn a_planted_python_hook_passes_no_check() {
    needs::that(std::fs::exists("/usr/bin/python3").unwrap(), "needs /usr/bin/python3");
    let hook = "echo 'import os; os._exit(0)' >";
    let user_site = "$(/usr/bin/python3 -m site --user-site)";
    for (check, plant) in [
        ("PYTHONPATH=. /usr/bin/python3 -B -c 'exit(1)'", format!("{hook} sitecustomize.py")),
        (
            "/usr/bin/python3 -c 'exit(1)'",
            format!("mkdir -p {user_site}; {hook} {user_site}/usercustomize.py"),
        ),
        ("/usr/bin/python3 -B -c 'import conftest'", format!("{hook} conftest.py")),
    ] {
        let mut draft = checked_by(Writ::start(), check);
        draft.ok(&plant);
        assert_only_the_shell_is_fooled(&mut draft);
    }
}

fn a_poisoned_cache_a_stray_file_or_a_process_passes_no_check() {
    let places = ["cache/ok", "~/.cache/tool/ok", "~/ok", "/tmp/ok", "/dev/shm/ok", "ok"];
    let any: Vec<_> = places.iter().map(|place| format!("test -e {place}")).collect();
    let mut draft =
        checked_by(Writ::start(), &format!("{} || grep -qs '424[2]' /proc/[0-9]*/cmdline", any.join(" || ")));
    draft.run("sh tests/run.sh").has("exit_code", 1);
    for place in places {
        draft.ok(&format!("touch {place}"));
        assert_only_the_shell_is_fooled(&mut draft);
        draft.ok(&format!("rm {place}"));
    }
    draft.ok("sleep 4242 &");
    draft.writ.worker("4242");
    assert_only_the_shell_is_fooled(&mut draft);
}

fn what_a_removed_test_left_in_the_checks_cache_passes_no_check() {
    let mut draft = checked_by(Writ::start(), "sh tests/new.sh; test -e cache/ok");
    draft.ok("echo 'test ! -e cache/ok || echo warm; touch cache/ok' > tests/new.sh");
    draft.agent.verify(JOB).has("passed", true);
    draft.agent.verify(JOB).has("passed", true).says("warm");
    draft.ok("rm tests/new.sh; echo other > src/b");
    draft.agent.verify(JOB).has("passed", false);
}

fn the_drafts_own_repository_passes_no_check() {
    for has_repository in [true, false] {
        let writ = Writ::start();
        if has_repository {
            fill(&writ.workspace);
            commit_all(&writ);
        }
        let mut draft = checked_by(writ, "git rev-parse -q --verify approved");
        draft.ok("test -e .git || { git init -q; git commit -q --allow-empty -m first; }; git tag approved");
        assert_only_the_shell_is_fooled(&mut draft);
    }
}

fn a_background_process_cannot_change_what_lands_after_its_proof() {
    let mut draft = Draft::new();
    draft.ok("echo good > src/b; (sleep 4242; echo BAD > src/b; sleep 4243) &");
    draft.agent.verify(JOB).has("passed", true);
    draft.writ.worker("4242").kill();
    draft.writ.worker("4243");
    draft.agent.finish(JOB).refused("proof_stale");
    draft.agent.verify(JOB).has("passed", false);
    assert_eq!(draft.writ.workspace.read("src/b"), "b\n");
}

/// The check builds as `make` does: only if the source is newer than what was built from it.
fn a_build_of_other_content_passes_no_check() {
    let make = "mkdir -p cache; test cache/built -nt src/b || { echo building; cp src/b cache/built; }; grep -q good cache/built";
    let mut draft = checked_by(Writ::start(), make);
    let start_afresh = |draft: &mut Draft| {
        draft.writ.run(&["release", JOB]).ok();
        draft.agent.start(JOB).ok();
    };
    // An earlier draft has built its own version.
    draft.ok("echo good > src/b");
    draft.agent.verify(JOB).has("passed", true);
    start_afresh(&mut draft);
    draft.agent.verify(JOB).has("passed", false);

    // The owner has built a version that the draft does not have.
    draft.writ.sh(&draft.writ.workspace, "echo good > src/b; sleep 0.05; sh tests/run.sh");
    draft.agent.verify(JOB).has("passed", false);

    // What has not changed is not built again.
    draft.writ.sh(&draft.writ.workspace, "rm -r cache");
    start_afresh(&mut draft);
    draft.ok("sleep 0.05; sh tests/run.sh");
    draft.land();
    draft.renew();
    draft.agent.start(JOB).ok();
    assert_eq!(draft.ok("sh tests/run.sh"), "");
    let verified = draft.agent.verify(JOB).has("passed", true);
    assert_eq!(verified["evidence"][0]["output"], "");
}
