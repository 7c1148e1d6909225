//! An effect that may or may not have happened.

use crate::fixture::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_readback_settles_an_unknown_in_a_separate_receipt,
        a_readback_that_finds_no_effect_lets_the_step_run_again,
        a_readback_that_cannot_tell_leaves_it_to_the_operator,
        without_a_readback_an_unknown_blocks_until_the_operator_resolves_it,
        an_effect_resolved_as_not_applied_may_run_again,
        only_a_step_that_reaches_outside_ends_unknown,
        steps_that_only_read_go_on_while_an_effect_is_unknown,
        nothing_reads_a_half_applied_commit,
        recovery_stops_and_asks_at_a_file_that_matches_neither_side,
    ]
}

fn a_readback_settles_an_unknown_in_a_separate_receipt() {
    let mut scene = Scene::new();
    let execution = scene.crash_after_effect("send", "x");
    let original = scene.receipt(&execution);
    assert_eq!(original["outcome"], "unknown");
    scene.reconcile().has("state", "running");

    let readback = scene.writ.receipts().pop().unwrap();
    assert_eq!(
        [&readback["target"], &readback["about"]],
        [&json!({ "readback": "send" }), &json!([execution])]
    );
    assert_eq!(scene.receipt(&execution), original);
    scene.step("send", "x").has("replayed", true);
    scene.complete();
    assert_eq!(scene.effects.count("x"), 1);
}

/// The broker dies before the step is sent, and cannot know that afterwards.
fn crash_before_effect(scene: &mut Scene, step: &str) -> String {
    let paused = scene.writ.pause_at("broker.admitted");
    scene.agent.send_step(JOB, step, word("x"));
    paused.wait();
    scene.writ.crash();
    drop(paused);
    scene.writ.restart();
    scene.unknown()
}

fn a_readback_that_finds_no_effect_lets_the_step_run_again() {
    let mut scene = Scene::new();
    crash_before_effect(&mut scene, "send");
    scene.reconcile().has("state", "running");
    assert_eq!(scene.effects.count("x"), 0);
    scene.step("send", "x").ok().has("replayed", false);
    assert_eq!(scene.effects.count("x"), 1);
}

fn a_readback_that_cannot_tell_leaves_it_to_the_operator() {
    let mut scene = Scene::new();
    scene.grant(&format!("{}readback = ['sh', '-c', 'exit 7']\n", scene.effects.step("murky")));
    let execution = scene.crash_after_effect("murky", "x");
    scene.reconcile().has("state", "reconciliation_required").says("writ resolve");
    assert_eq!(scene.unknown(), execution);
}

fn without_a_readback_an_unknown_blocks_until_the_operator_resolves_it() {
    let mut scene = Scene::new();
    let execution = scene.crash_after_effect("blind", "x");
    scene.reconcile().has("state", "reconciliation_required");
    scene.step("blind", "x").has("ok", false);
    scene.keyed("blind", "x", "fresh").refused("reconciliation_required");
    scene.step("set", "new").refused("reconciliation_required");
    scene.agent.finish(JOB).refused("reconciliation_required");
    scene.writ.run(&["release", JOB]).fails("writ resolve");
    let release = scene.writ.run(&["release", JOB]);
    assert!(!release.stderr.contains("work_reconcile"), "{release}");
    scene.writ.run(&["status"]).ok().says(&format!("writ resolve {execution}"));

    // Nor does a new grant and a new attempt get around it.
    scene.writ.run(&["grants", "revoke", JOB]).ok();
    scene.grant("");
    scene.agent.start(JOB);
    scene.keyed("blind", "x", "fresh").refused("reconciliation_required");

    scene.writ.run(&["resolve", &execution, "--applied"]).ok();
    scene.writ.run(&["resolve", &execution, "--not-applied"]).fails("not unknown");
    scene.reconcile().has("state", "running");
    scene.step("blind", "x").has("replayed", true);
    scene.complete();
    assert_eq!((scene.effects.count("x"), &scene.receipt(&execution)["outcome"]), (1, &json!("unknown")));
}

fn an_effect_resolved_as_not_applied_may_run_again() {
    let mut scene = Scene::new();
    let execution = crash_before_effect(&mut scene, "blind");
    assert_eq!(scene.writ.run(&["resolve", &execution]).code, Some(2));
    scene.writ.run(&["resolve", &execution, "--not-applied"]).ok();
    scene.reconcile().has("state", "running");
    scene.step("blind", "x").ok().has("replayed", false);
    assert_eq!(scene.effects.count("x"), 1);
}

fn steps_that_only_read_go_on_while_an_effect_is_unknown() {
    let mut scene = Scene::new();
    let (look, socket) = (scene.effects.step("look"), scene.effects.socket.clone());
    scene.grant(&format!(
        "[steps.show]\nrun = ['cat', 'data/a']\nwrite = []\n\
         [steps.save]\nrun = ['touch', 'data/saved']\nsockets = [{socket:?}]\nread_only = true\nwrite = ['data/**']\n\
         {look}read_only = true\n"
    ));
    let call = scene.stall("blind", "x");
    scene.agent.call("work_cancel", json!({ "job": JOB })).ok();
    scene.agent.read(call).has("outcome", "unknown").says("`read_only = true`");
    scene.effects.answer();

    scene.agent.step(JOB, "file.read", json!({ "path": "data/a" })).ok().says("old");
    scene.agent.step(JOB, "show", json!({})).ok().says("old");
    scene.step("look", "y").ok();
    scene.agent.step(JOB, "save", json!({})).has("outcome", "failed").has("code", "reconciliation_required");
    scene.step("set", "new").refused("reconciliation_required").says("`read_only = true`");
    scene.step("send", "z").refused("reconciliation_required");
    scene.assert_version("old");

    scene.reconcile().has("state", "reconciliation_required").says("`read_only = true`");
    scene.writ.run(&["resolve", &scene.unknown(), "--applied"]).ok();
    scene.reconcile().has("state", "running");
    scene.complete();
    scene.assert_accounted_for();
}

fn nothing_reads_a_half_applied_commit() {
    let mut scene = Scene::new();
    scene.tear_a_commit();
    scene.writ.workspace.write("data/c", "by the owner\n");
    scene.writ.restart();
    scene.unknown();
    let undo = scene.writ.run(&["undo", JOB]).fails("writ resolve");
    assert!(!undo.stderr.contains("work_reconcile"), "{undo}");
    scene.agent.step(JOB, "file.read", json!({ "path": "data/a" })).refused("reconciliation_required");
}

fn only_a_step_that_reaches_outside_ends_unknown() {
    let mut scene = Scene::new();
    let inside = "[steps.inside]\nrun = ['sh', '-c', 'echo torn > data/a; exec sleep 600']\n";
    scene.grant(&format!("{inside}{}read_only = true\n", scene.effects.step("look")));
    let cancel = |scene: &mut Scene, call, outcome: &str| {
        scene.agent.call("work_cancel", json!({ "job": JOB })).ok();
        scene.agent.read(call).has("outcome", outcome);
    };
    let call = scene.agent.send_step(JOB, "inside", json!({}));
    scene.writ.worker("600");
    cancel(&mut scene, call, "failed");
    let call = scene.stall("look", "y");
    cancel(&mut scene, call, "failed");
    scene.assert_version("old");

    let call = scene.stall("send", "x");
    cancel(&mut scene, call, "unknown");
    scene.reconcile().has("state", "running");
    let call = scene.stall("send", "z");
    scene.writ.kill(scene.writ.worker("z"));
    scene.agent.read(call).has("outcome", "unknown");
}

fn recovery_stops_and_asks_at_a_file_that_matches_neither_side() {
    let mut scene = Scene::new();
    scene.tear_a_commit();
    scene.writ.workspace.write("data/b", "mine\n");
    scene.writ.restart();
    let execution = scene.unknown();
    scene.reconcile().has("state", "reconciliation_required");
    scene.writ.run(&["inbox"]).ok().says(&execution);
    assert!(scene.receipt(&execution).to_string().contains("changed `data/b`"));

    scene.writ.run(&["resolve", &execution, "--applied"]).ok();
    assert_eq!(scene.writ.workspace.read("data/b"), "mine\n");
    scene.writ.workspace.write("data/b", "new\n");
    scene.assert_version("new");
    scene.reconcile().has("state", "running");
}
