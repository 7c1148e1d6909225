//! Done means proven, on the files as they are now.

use crate::{begin, job, prove, write};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        completion_is_refused_without_proof,
        a_job_with_nothing_required_cannot_be_proven,
        any_later_edit_by_anyone_makes_proof_stale,
        completion_is_refused_after_a_pinned_file_changed,
        evidence_follows_only_its_inputs_and_its_age,
        a_commit_inside_git_leaves_evidence_fresh,
        a_required_step_is_part_of_the_proof_until_it_is_undone,
        a_step_runs_only_after_fresh_passes_of_what_it_requires,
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
