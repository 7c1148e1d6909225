//! What is not committed is never reported as done, and each path is given its own reason.

use crate::job::{ID, Job, text};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_delete_that_is_too_large_to_commit_says_that_nothing_was_deleted,
        a_write_that_is_stopped_before_its_commit_gives_no_digest,
        a_built_in_step_whose_change_is_partly_discarded_fails_whole,
        a_fixer_that_exits_1_gets_a_reason_for_each_path_and_is_told_of_ok_exit,
        status_lists_a_discard_until_its_path_is_committed,
    ]
}

fn a_delete_that_is_too_large_to_commit_says_that_nothing_was_deleted() {
    let writ = Writ::start();
    writ.sh(&writ.workspace, "mkdir tree; truncate -s 5M tree/a tree/b");
    let mut job = Job::start(&writ, "write = ['**']\nlimits.disk = '8MiB'");
    let result = job.step("file.delete", json!({ "path": "tree" }));
    let result = result.has("code", "limit_reached").has("output", "Nothing was deleted.\n");
    assert_eq!(job.0.status(ID)["last"]["output"], result["output"]);
    let artifact = json!({ "job": ID, "artifact": result["execution"] });
    job.0.call("work_artifact_read", artifact).has("text", result.text("output"));
    writ.run(&["try", "job.toml", "file.delete", "--param", "path=tree"]).fails("Nothing was deleted.");
    job.step("file.delete", json!({ "path": "tree/a" })).ok().has("output", "Deleted `tree/a`.\n");
}

fn a_write_that_is_stopped_before_its_commit_gives_no_digest() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']");
    let edit = || _ = writ.workspace.write("a", "theirs");
    let revoke = || {
        let grant = writ.json(&["status"])["jobs"][0]["grant"]["id"].take();
        writ.run(&["grants", "revoke", grant.as_str().unwrap()]).ok();
    };
    let stops: [(&str, &dyn Fn()); 2] = [("conflict", &edit), ("grant_revoked", &revoke)];
    for (code, stop) in stops {
        let paused = writ.pause_at("commit.staged");
        let call = job.0.send_step(ID, "file.write", json!({ "path": "a", "content": "mine" }));
        paused.wait();
        stop();
        drop(paused);
        let result = job.0.read(call).has("code", code);
        for result in [&result.body, &job.0.status(ID)["last"]] {
            assert_eq!(
                (&result["output"], &result["digest"]),
                (&json!("Nothing was written.\n"), &json!(null))
            );
        }
        assert_eq!(writ.receipts().pop().unwrap()["ran"]["fields"], json!({}));
        assert_eq!(writ.workspace.read("a"), "theirs");
    }
}

fn a_built_in_step_whose_change_is_partly_discarded_fails_whole() {
    let writ = Writ::start();
    // Only the commit sees that the moved file would lie too deep.
    let deep = "d/".repeat(130) + "a";
    writ.workspace.write("a", "only copy").write("tool", "x").chmod("tool", 0o4755);
    let mut job = Job::start(&writ, "write = ['**']");
    let before = writ.workspace.snapshot();
    let result = job.step("file.move", json!({ "from": "a", "to": deep }));
    result.has("ok", false).has("code", "path_denied").has("output", "Nothing was moved.\n").says("too deep");
    job.step("file.write", json!({ "path": deep, "content": "x" }))
        .has("ok", false)
        .has("digest", json!(null));
    assert_eq!(writ.workspace.snapshot(), before);
    job.step("file.move", json!({ "from": "tool", "to": "moved" })).ok();
}

fn a_fixer_that_exits_1_gets_a_reason_for_each_path_and_is_told_of_ok_exit() {
    const FIX: &str = "echo fixed >src/a.py; mkdir .cache; echo x >.cache/index; exit 1";
    const REASONS: &str = "`src/a.py`: the step failed; `.cache/index`: it is outside `write`";
    let writ = Writ::start();
    writ.workspace.write("src/a.py", "broken\n");
    let mut job = Job::start(&writ, "write = ['src/**']");
    let result = job.sh(FIX).has("discarded_because", REASONS);
    assert!(result.text("next").contains("add 1 to the step's `ok_exit`"), "{result}");
    assert!(!job.sh("exit 1").text("next").contains("ok_exit"));
    writ.run(&["log"]).ok().says(REASONS).says("1 is not in `ok_exit`");
    let tried = writ.run(&["try", "job.toml", "sh", "--param", "line=echo fixed >src/a.py; exit 1"]);
    assert!(!tried.fails("`ok_exit`").says("src/a.py: the step failed").stdout.contains("`write`"));

    writ.grant(&text("write = ['src/**']\nsteps.sh.ok_exit = [0, 1]"));
    job.sh(FIX).ok().has("changed", json!(["src/a.py"])).has("discarded_because", "it is outside `write`");
}

fn status_lists_a_discard_until_its_path_is_committed() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['a']\nchecks.messy.run = ['touch', 'litter']");
    let discarded = || writ.json(&["status"])["jobs"][0]["discarded"].take();
    job.sh("touch a b; false");
    job.0.verify(ID).has("passed", true);
    assert_eq!(discarded()[0], json!({ "path": "a", "reason": "the step failed" }));
    job.sh("touch a b").ok();
    assert_eq!(discarded(), json!([{ "path": "b", "reason": "it is outside `write`" }]));
    job.sh("touch $(seq 300)").ok();
    assert_eq!(writ.json(&["status"])["jobs"][0]["discarded_total"], 301);
}
