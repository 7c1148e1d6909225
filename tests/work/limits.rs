//! Limits, order and leases.

use crate::{begin, finish_as, job, prove, write};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        spent_actions_stop_steps_and_not_finishing,
        attempts_are_counted_for_each_grant,
        a_spent_duration_fails_the_attempt_and_later_calls_say_so,
        a_rate_survives_a_restart_a_new_grant_and_a_clock_set_back,
        a_job_waits_for_those_that_it_comes_after,
        an_attempt_holds_its_workspace_until_its_lease_lapses,
    ]
}

fn spent_actions_stop_steps_and_not_finishing() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "limits.actions = 2");
    write(&mut agent, "README", "refused, so not counted").refused("path_denied");
    write(&mut agent, "src/b", "x").ok();
    prove(&mut agent);
    write(&mut agent, "src/c", "x").refused("limit_reached");
    agent.verify("j").has("passed", true);
    agent.finish("j").has("state", "completed");
}

fn attempts_are_counted_for_each_grant() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "limits.attempts = 2");
    let first = agent.start("j").ok();
    finish_as(&mut agent, "release").has("state", "released");
    write(&mut agent, "src/b", "x").refused("not_running");
    assert_ne!(agent.start("j").ok()["attempt"], first["attempt"]);
    finish_as(&mut agent, "release").has("state", "released");
    agent.start("j").refused("limit_reached");
    writ.grant(&job("limits.attempts = 2"));
    agent.start("j").ok();
}

fn a_spent_duration_fails_the_attempt_and_later_calls_say_so() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "limits.duration = '5m'\nsteps.slow.run = ['sleep', '987']");
    let call = agent.send_step("j", "slow", json!({}));
    writ.worker("987");
    writ.shift_clock(301);
    agent.read(call).has("outcome", "failed").has("code", "limit_reached");
    agent.status("j").has("state", "failed");
    write(&mut agent, "src/b", "x").refused("limit_reached").says("duration");
    agent.start("j").has("state", "running");
}

fn a_rate_survives_a_restart_a_new_grant_and_a_clock_set_back() {
    let writ = Writ::start();
    let step = "[steps.poke]\nrun = ['true']\nrate = '2/1h'";
    let mut agent = begin(&writ, step);
    agent.step("j", "poke", json!({})).ok();
    agent.step("j", "poke", json!({})).ok();
    agent.step("j", "poke", json!({})).refused("limit_reached").says("2 in 1h");
    writ.restart();
    writ.shift_clock(-7200);
    writ.grant(&job(step));
    agent.reconcile("j").has("state", "running");
    agent.step("j", "poke", json!({})).refused("limit_reached");
    writ.shift_clock(7200 + 3601);
    agent.reconcile("j").has("state", "running");
    agent.step("j", "poke", json!({})).ok();
}

fn a_job_waits_for_those_that_it_comes_after() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "");
    writ.grant_in(&writ.new_workspace("other"), &job("after = ['j']").replace("id = 'j'", "id = 'later'"));
    agent.start("later").refused("not_due");
    prove(&mut agent);
    agent.finish("j").has("state", "completed");
    agent.start("later").ok();
}

fn an_attempt_holds_its_workspace_until_its_lease_lapses() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "limits.lease = '10m'");
    writ.grant(&job("").replace("id = 'j'", "id = 'inner'").replace("workspace = '.'", "workspace = 'src'"));
    writ.shift_clock(400);
    agent.step("j", "file.list", json!({})).ok();
    writ.shift_clock(400);
    agent.start("inner").refused("busy");

    // Looking does not renew it.
    agent.status("j").has("state", "running");
    writ.shift_clock(400);
    write(&mut agent, "src/b", "x").refused("reconciliation_required");
    agent.start("inner").ok();
    agent.reconcile("j").refused("busy");
    writ.run(&["release", "inner"]).ok();
    agent.reconcile("j").has("state", "running");
}
