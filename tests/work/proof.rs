//! Done means proven, on the files as they are now.

use crate::{approve, begin, job, prove, waiting, write};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        completion_is_refused_without_proof,
        a_job_with_nothing_required_cannot_be_proven,
        any_later_edit_by_anyone_makes_proof_stale,
        a_pass_on_files_that_changed_meanwhile_says_to_verify_again,
        completion_is_refused_after_a_pinned_file_changed,
        reads_go_on_after_a_pinned_file_changed_and_the_inbox_says_why,
        evidence_follows_only_its_inputs_and_its_age,
        a_commit_inside_git_leaves_evidence_fresh,
        a_required_step_is_part_of_the_proof_until_it_is_undone,
        a_step_runs_only_after_fresh_passes_of_what_it_requires,
        a_build_is_stale_if_its_sources_changed_while_it_ran,
        a_build_is_stale_if_its_sources_changed_before_its_commit_was_recorded,
        a_held_build_is_stale_if_its_sources_changed_before_the_approval,
        evidence_about_the_outside_goes_stale_with_each_effect,
        a_new_grant_keeps_the_attempt_and_not_its_evidence,
    ]
}

fn completion_is_refused_without_proof() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "[checks.extra]\nrun = ['false']\nrequired = false");
    agent.finish("j").refused("proof_missing");
    agent.verify("j").has("passed", false);
    agent.finish("j").refused("proof_missing").says("`good` failed");
    prove(&mut agent);
    agent.finish("j").has("state", "completed");

    // Nor does an earlier grant's completion count for a new one.
    writ.grant(&job(""));
    agent.finish("j").refused("not_running");
}

fn a_job_with_nothing_required_cannot_be_proven() {
    let writ = Writ::start();
    writ.grant(&job("").replace("[checks.good]", "[checks.good]\nrequired = false"));
    let mut agent = writ.mcp();
    agent.start("j").ok();
    prove(&mut agent);
    agent.finish("j").refused("proof_missing");
}

fn any_later_edit_by_anyone_makes_proof_stale() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "");
    prove(&mut agent);
    write(&mut agent, "src/b", "by the agent").ok();
    agent.finish("j").refused("proof_stale");

    for edit in ["echo x > outside-write", "chmod +x src/b", "mv src/b src/c", "rm src/c"] {
        agent.verify("j").has("passed", true);
        agent.status("j").has("stale", json!([]));
        writ.sh(&writ.workspace, edit);
        agent.status("j").has("stale", json!(["good"]));
        agent.finish("j").refused("proof_stale");
    }
    agent.verify("j").has("passed", true);
    agent.finish("j").has("state", "completed");
}

fn a_pass_on_files_that_changed_meanwhile_says_to_verify_again() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "[checks.slow]\nrun = ['sh', '-c', 'sleep 4249 || true']");
    for (edit, next) in [("echo 1 > src/a", "Verify again"), ("true", "Call work_finish")] {
        let call = agent.send("work_verify", json!({ "job": "j", "check": "slow" }));
        let sleeper = writ.worker("4249");
        writ.sh(&writ.workspace, edit);
        sleeper.kill();
        agent.read(call).has("passed", true).says(next);
    }
}

fn completion_is_refused_after_a_pinned_file_changed() {
    let writ = Writ::start();
    writ.workspace.write("tests/t", "strict");
    let mut agent = begin(&writ, "pin = ['tests/**']");
    prove(&mut agent);
    for (change, mend) in
        [("printf lax > tests/t", "printf strict > tests/t"), (": > tests/new", "rm tests/new")]
    {
        writ.sh(&writ.workspace, change);
        agent.finish("j").refused("pin_changed");
        agent.verify("j").refused("pin_changed");
        write(&mut agent, "src/b", "x").refused("pin_changed");
        writ.sh(&writ.workspace, mend);
    }
    agent.finish("j").has("state", "completed");
}

fn reads_go_on_after_a_pinned_file_changed_and_the_inbox_says_why() {
    let writ = Writ::start();
    writ.workspace.write("tests/t", "strict");
    let mut agent = begin(&writ, "pin = ['tests/**']");
    let read = |agent: &mut Mcp| agent.step("j", "file.read", json!({ "path": "src/a" })).ok();
    let assert_inbox_is_empty = || assert_eq!(writ.json(&["inbox"]), json!([]));
    read(&mut agent);
    assert_inbox_is_empty();

    writ.workspace.write("tests/new", "by the owner");
    read(&mut agent).says("bad").says("`tests/new`");
    agent.step("j", "file.list", json!({})).ok();
    agent.step("j", "file.search", json!({ "pattern": "owner" })).ok().says("tests/new");
    writ.run(&["inbox", waiting(&writ)["id"].as_str().unwrap()])
        .says("`tests/new`")
        .says("writ grants renew j");
    writ.run(&["status"]).says("writ grants renew j");
    approve(&writ).fails("`tests/new`");
    writ.sh(&writ.workspace, "rm tests/new");
    approve(&writ).ok();
    assert_inbox_is_empty();

    // A refused step tells the inbox too, and one that runs again clears it.
    writ.workspace.write("tests/t", "lax");
    write(&mut agent, "src/b", "x").refused("pin_changed");
    waiting(&writ);
    writ.workspace.write("tests/t", "strict");
    write(&mut agent, "src/b", "x").ok();
    assert_inbox_is_empty();

    writ.workspace.write("tests/new", "by the owner");
    agent.verify("j").refused("pin_changed");
    waiting(&writ);
    let digest = writ.json(&["grants", "renew", "j", "--show"])["digest"].take();
    writ.run(&["grants", "renew", "j", "--digest", digest.as_str().unwrap()]).ok();
    assert_inbox_is_empty();
    prove(&mut agent);
}

fn evidence_follows_only_its_inputs_and_its_age() {
    let writ = Writ::start();
    writ.grant(&(job("") + "inputs = ['src/**']\nmax_age = '10m'"));
    let mut agent = writ.mcp();
    agent.start("j").ok();
    prove(&mut agent);
    writ.shift_clock(601);
    agent.finish("j").refused("proof_stale").says("max_age");
    agent.verify("j").has("passed", true);
    writ.workspace.write("notes", "not an input");
    agent.finish("j").has("state", "completed");
}

fn a_commit_inside_git_leaves_evidence_fresh() {
    let writ = Writ::start();
    writ.workspace.write(".git/HEAD", "a");
    let mut agent =
        begin(&writ, "[steps.commit]\nrun = ['sh', '-c', 'echo b > .git/HEAD']\nwrite = ['.git/**']");
    prove(&mut agent);
    agent.step("j", "commit", json!({})).has("changed", json!([".git/HEAD"]));
    agent.finish("j").has("state", "completed");
}

fn a_required_step_is_part_of_the_proof_until_it_is_undone() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "[steps.stamp]\nrun = ['touch', 'src/stamp']\nrequired = true");
    prove(&mut agent);
    agent.finish("j").refused("proof_missing").says("stamp");
    let stamped = agent.step("j", "stamp", json!({})).ok();
    writ.run(&["undo", stamped.text("execution")]).ok();
    agent.verify("j").has("passed", true);
    agent.finish("j").refused("proof_missing").says("stamp");
    agent.step("j", "stamp", json!({})).ok().has("replayed", false);
    agent.verify("j").has("passed", true);
    agent.finish("j").has("state", "completed");
}

fn a_step_runs_only_after_fresh_passes_of_what_it_requires() {
    let writ = Writ::start();
    let mut agent = begin(
        &writ,
        "steps.build.run = ['sh', '-c', 'ls src > src/built']\n[steps.ship]\nrun = ['true']\nrequires = ['good', 'build']",
    );
    prove(&mut agent);
    agent.step("j", "ship", json!({})).refused("proof_missing").says("build");
    agent.step("j", "build", json!({})).ok();
    agent.verify("j").has("passed", true);
    agent.step("j", "ship", json!({})).ok();
    writ.workspace.write("src/b", "by someone else");
    agent.step("j", "ship", json!({})).refused("proof_stale").says("good");
    agent.verify("j").has("passed", true);
    agent.step("j", "ship", json!({})).refused("proof_stale").says("build");
    agent.call("work_step", json!({ "job": "j", "step": "build", "key": "again" })).ok();
    agent.verify("j").has("passed", true);
    agent.step("j", "ship", json!({})).ok();
}

/// `ship` requires `build`, which copies `src/a` to `dist/a` and then runs its parameter.
fn begin_with_a_build(writ: &Writ, more: &str) -> Mcp {
    let steps = "[steps.ship]\nrun = ['true']\nrequires = ['build']\n\
        [steps.build]\nrun = ['sh', '-c', 'mkdir -p dist; cp src/a dist/a; $1 || true', 'sh', '{then}']\n\
        params.then = { type = 'string' }\nwrite = ['dist/**']\n";
    begin(writ, &format!("{steps}{more}"))
}

fn a_build_is_stale_if_its_sources_changed_while_it_ran() {
    let writ = Writ::start();
    let mut agent = begin_with_a_build(&writ, "");
    let edits = ["echo 1 > src/a", "cp src/a b; echo 2 > src/a; cat b > src/a; rm b", ": > src/new", "true"];
    for (number, edit) in edits.into_iter().enumerate() {
        let seconds = format!("424{number}");
        let call = agent.send_step("j", "build", json!({ "then": format!("sleep {seconds}") }));
        let sleeper = writ.worker(&seconds);
        writ.sh(&writ.workspace, edit);
        sleeper.kill();
        agent.read(call).has("outcome", "succeeded");
        let shipped = agent.step("j", "ship", json!({}));
        if edit == "true" {
            shipped.ok()
        } else {
            shipped.refused("proof_stale").says("build")
        };
    }
}

fn a_build_is_stale_if_its_sources_changed_before_its_commit_was_recorded() {
    for (point, path) in
        [("broker.ran", "src/a"), ("broker.committed", "src/a"), ("broker.committed", "dist/a")]
    {
        let writ = Writ::start();
        let mut agent = begin_with_a_build(&writ, "");
        let paused = writ.pause_at(point);
        let call = agent.send_step("j", "build", json!({ "then": "true" }));
        paused.wait();
        writ.workspace.write(path, "by the owner");
        drop(paused);
        agent.read(call).has("outcome", "succeeded");
        agent.step("j", "ship", json!({})).refused("proof_stale");
    }
}

fn a_held_build_is_stale_if_its_sources_changed_before_the_approval() {
    let writ = Writ::start();
    let mut agent = begin_with_a_build(&writ, "hold = true");
    agent.step("j", "build", json!({ "then": "true" })).has("held", true);
    writ.workspace.write("src/a", "by the owner");
    approve(&writ).ok();
    assert_eq!(writ.workspace.read("dist/a"), "bad\n");
    agent.step("j", "ship", json!({})).refused("proof_stale");

    agent.step("j", "build", json!({ "then": "true again" })).has("held", true);
    approve(&writ).ok();
    agent.step("j", "ship", json!({})).ok();
}

fn evidence_about_the_outside_goes_stale_with_each_effect() {
    let writ = Writ::start();
    let effects = writ.effects();
    let probe =
        format!("[checks.probe]\nrun = {}\nsockets = [{:?}]", effects.argv("ask", "a"), effects.socket);
    let mut agent = begin(&writ, &format!("{}\n{}{probe}", effects.tools(), effects.step("post")));
    agent.step("j", "post", json!({ "word": "a" })).ok();
    prove(&mut agent);
    agent.step("j", "post", json!({ "word": "b" })).ok();
    agent.status("j").has("stale", json!(["probe"]));
    agent.finish("j").refused("proof_stale");
    agent.call("work_verify", json!({ "job": "j", "check": "probe" })).has("passed", true);
    agent.finish("j").has("state", "completed");
}

fn a_new_grant_keeps_the_attempt_and_not_its_evidence() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "");
    prove(&mut agent);
    let attempt = agent.status("j")["attempt"].clone();
    let newer = writ.grant(&job(""));
    agent.finish("j").refused("proof_stale").says("earlier grant");
    agent.verify("j").has("passed", true);
    agent.status("j").has("attempt", attempt).has("state", "running");

    // Revoking the new one uncovers nothing.
    writ.run(&["grants", "revoke", newer["grant"].as_str().unwrap()]).ok();
    agent.finish("j").refused("grant_revoked");
    agent.start("j").refused("grant_revoked");
}
