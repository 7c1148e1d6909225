//! Leases, and calls that a host sends again.

use crate::fixture::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_step_longer_than_the_lease_keeps_it,
        a_lease_lapses_although_status_is_polled_and_frees_the_workspace,
        a_lost_answer_is_recovered_exactly_without_running_again,
        a_repeat_of_a_running_call_joins_it,
        a_commit_is_replayed_only_while_the_files_are_as_it_left_them,
        an_effect_is_replayed_across_restarts_releases_and_grants_until_the_job_moves_on,
        with_a_key_the_key_alone_decides,
        a_call_that_had_no_effect_runs_again,
        repeated_start_and_finish_are_harmless,
        the_front_end_outlives_the_broker_and_says_whether_the_call_may_have_run,
    ]
}

const PAST_THE_LEASE: i64 = 31 * 60;

fn grant_a_neighbour(writ: &Writ) {
    writ.grant("id = 'neighbour'\ntitle = 'Below'\nworkspace = 'data'\nchecks.ok.run = ['true']");
}

fn a_step_longer_than_the_lease_keeps_it() {
    let mut scene = Scene::new();
    scene.grant(&format!("{}timeout = '2h'\n", scene.effects.step("long")));
    grant_a_neighbour(&scene.writ);
    let call = scene.stall("long", "x");
    scene.writ.shift_clock(PAST_THE_LEASE);
    scene.agent.status(JOB).has("state", "running");
    scene.agent.start("neighbour").refused("busy");
    scene.effects.answer();
    scene.agent.read(call).ok();
    scene.step("set", "new").ok();
}

fn a_lease_lapses_although_status_is_polled_and_frees_the_workspace() {
    let mut scene = Scene::new();
    grant_a_neighbour(&scene.writ);
    scene.writ.shift_clock(20 * 60);
    scene.step("set", "new").ok();
    scene.writ.shift_clock(20 * 60);
    scene.agent.status(JOB).has("state", "running");
    scene.writ.shift_clock(11 * 60);
    scene.agent.status(JOB).has("state", "reconciliation_required");
    scene.step("set", "newer").refused("reconciliation_required");

    scene.agent.start("neighbour").has("state", "running");
    scene.agent.reconcile(JOB).refused("busy");
    scene.writ.run(&["release", "neighbour"]).ok();
    scene.reconcile().has("state", "running");
    scene.step("set", "newer").ok();
}

/// A result, less what marks it as a replay.
fn substance(reply: &Reply) -> [Value; 7] {
    ["ok", "execution", "outcome", "exit_code", "output", "changed", "discarded"]
        .map(|field| reply[field].clone())
}

fn a_lost_answer_is_recovered_exactly_without_running_again() {
    let mut scene = Scene::new();
    let first = scene.step("both", "new").ok().has("replayed", false).has("output", "do new: 0\n");
    scene.writ.kill_all();
    scene.writ.restart();
    scene.agent = scene.writ.mcp();
    let again = scene.step("both", "new").has("replayed", true).says("key");
    assert_eq!(substance(&again), substance(&first));
    scene.agent.status(JOB).says(first.text("execution"));
    assert_eq!((scene.effects.count("new"), scene.writ.receipts().len()), (1, 1));
}

fn a_repeat_of_a_running_call_joins_it() {
    let mut scene = Scene::new();
    let call = scene.stall("blind", "x");
    let mut other = scene.writ.mcp();
    let peek = json!({ "job": JOB, "step": "blind", "params": word("x"), "wait": 0 });
    let running = other.call("work_step", peek).has("outcome", "running");
    let joined = other.send_step(JOB, "blind", word("x"));
    scene.effects.answer();
    let first = scene.agent.read(call).ok().has("execution", running.text("execution"));
    assert_eq!(substance(&other.read(joined)), substance(&first));
    assert_eq!(scene.effects.count("x"), 1);
}

fn a_commit_is_replayed_only_while_the_files_are_as_it_left_them() {
    let mut scene = Scene::new();
    scene.step("set", "one").has("replayed", false);
    scene.step("set", "one").has("replayed", true);
    scene.step("set", "two").ok();
    scene.step("set", "one").has("replayed", false);
    scene.writ.workspace.write("data/b", "mine\n");
    scene.step("set", "one").has("replayed", false);
    scene.assert_version("one");
}

fn an_effect_is_replayed_across_restarts_releases_and_grants_until_the_job_moves_on() {
    let mut scene = Scene::new();
    scene.step("blind", "x").ok();
    scene.writ.restart();
    scene.reconcile().ok();
    scene.step("blind", "x").has("replayed", true);
    scene.writ.run(&["release", JOB]).ok().says("released");
    scene.grant("");
    scene.agent.start(JOB).ok();
    scene.step("blind", "x").has("replayed", true);
    assert_eq!(scene.effects.count("x"), 1);

    scene.step("set", "new").ok();
    scene.step("blind", "x").has("replayed", false);
    scene.complete();
    scene.agent.start(JOB).ok();
    scene.step("blind", "x").has("replayed", false);
    assert_eq!(scene.effects.count("x"), 3);
}

fn with_a_key_the_key_alone_decides() {
    let mut scene = Scene::new();
    scene.keyed("blind", "x", "first").has("replayed", false);
    scene.keyed("blind", "x", "second").has("replayed", false);
    scene.step("set", "new").ok();
    scene.keyed("blind", "x", "first").has("replayed", true);
    scene.keyed("blind", "y", "first").refused("conflict");
    assert_eq!(scene.effects.done(), ["x", "x"]);
}

fn a_call_that_had_no_effect_runs_again() {
    let mut scene = Scene::new();
    scene
        .grant(&format!("{}read_only = true\n[steps.nothing]\nrun = ['true']\n", scene.effects.step("look")));
    for _ in 0..2 {
        scene.step("look", "x").ok().has("replayed", false);
        scene.agent.step(JOB, "nothing", json!({})).ok().has("replayed", false);
    }
    assert_eq!((scene.effects.count("x"), scene.writ.receipts().len()), (2, 4));
}

fn repeated_start_and_finish_are_harmless() {
    let mut scene = Scene::new();
    let attempt = scene.report()["attempt"].take();
    scene.agent.start(JOB).has("attempt", attempt);
    scene.complete();
    scene.agent.finish(JOB).ok().has("state", "completed");
    let count = |kind: &str| scene.writ.events().iter().filter(|event| event["kind"] == kind).count();
    assert_eq!((count("attempt_started"), count("attempt_completed")), (1, 1));
}

fn the_front_end_outlives_the_broker_and_says_whether_the_call_may_have_run() {
    let mut scene = Scene::new();
    let call = scene.stall("send", "x");
    scene.writ.crash();
    scene.agent.read(call).has("code", "broker_unavailable").has("ran", "unknown");
    scene.step("set", "new").refused("broker_unavailable");
    scene.effects.answer();
    scene.writ.restart();
    scene.reconcile().has("state", "running");
    scene.step("set", "new").ok();
}
