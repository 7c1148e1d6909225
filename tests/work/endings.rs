//! Review, block, release and `on_failure`.

use crate::{approve, begin, finish_as, job, prove, waiting, write};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        without_a_completion_grant_the_operator_accepts_even_after_expiry,
        revoking_the_completion_grant_sends_proven_work_to_review,
        acceptance_needs_the_proof_to_hold_and_the_grant_not_to_be_revoked,
        a_blocked_attempt_is_sent_back_with_a_note,
        on_failure_runs_when_an_attempt_is_released,
        on_failure_runs_once_when_the_agent_walks_away,
        on_failure_runs_in_the_grace_after_expiry,
        expiry_does_not_cut_on_failure_short,
        after_a_revocation_only_the_undo_runs,
    ]
}

fn without_a_completion_grant_the_operator_accepts_even_after_expiry() {
    let writ = Writ::start();
    writ.authorize(writ.operator, &writ.workspace.job_file(&job("")), false).ok();
    let mut agent = writ.mcp();
    agent.start("j").ok();
    prove(&mut agent);
    agent.finish("j").ok().has("state", "needs_review");
    write(&mut agent, "src/b", "x").refused("not_running");
    writ.shift_clock(9 * 3600);
    approve(&writ).ok();
    agent.status("j").has("state", "completed");
    assert!(
        writ.events().iter().any(|it| it["kind"] == "attempt_accepted" && it["operator"] == writ.operator)
    );
}

fn revoking_the_completion_grant_sends_proven_work_to_review() {
    let writ = Writ::start();
    let grant = writ.grant(&job(""));
    let mut agent = writ.mcp();
    agent.start("j").ok();
    writ.run(&["grants", "revoke", grant["completion_grant"].as_str().unwrap()]).ok();
    prove(&mut agent);
    agent.finish("j").has("state", "needs_review");
}

fn acceptance_needs_the_proof_to_hold_and_the_grant_not_to_be_revoked() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "review = true");
    finish_as(&mut agent, "review").refused("proof_missing");
    prove(&mut agent);
    agent.finish("j").has("state", "needs_review");
    writ.workspace.write("src/b", "slipped in");
    approve(&writ).fails("stale");
    writ.run(&["reject", waiting(&writ)["id"].as_str().unwrap(), "--reason", "verify again"]).ok();
    agent.status("j").has("state", "running").has("note", "verify again");

    agent.verify("j").has("passed", true);
    agent.finish("j").has("state", "needs_review");
    writ.run(&["grants", "revoke", "j"]).ok();
    approve(&writ).fails("revoked");
    writ.run(&["release", "j"]).ok();
    agent.status("j").has("state", "released");
}

fn a_blocked_attempt_is_sent_back_with_a_note() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "limits.duration = '1h'");
    finish_as(&mut agent, "block").has("state", "blocked");
    assert_eq!(waiting(&writ)["waiting"]["blocked"]["note"], "from the agent");
    writ.shift_clock(2 * 3600);
    writ.run(&["reject", waiting(&writ)["id"].as_str().unwrap(), "--reason", "try src/a"]).ok();
    agent.status("j").has("state", "running").has("note", "try src/a");
    prove(&mut agent);
}

/// A job that has edited a file and reloaded once, and that undoes and reloads when it ends badly.
fn edited(writ: &Writ, effects: &Effects) -> Mcp {
    let reload = format!(
        "run = {}\nsockets = [{:?}]\nrequires = ['valid']",
        effects.argv("do", "reload"),
        effects.socket
    );
    let more = format!(
        "{}\nexpires = '2h'\non_failure = ['undo', 'reload']\nchecks.valid.run = ['test', '-s', 'src/a']\n[steps.reload]\n{reload}",
        effects.tools()
    );
    let mut agent = begin(writ, &more);
    prove(&mut agent);
    agent.step("j", "reload", json!({})).ok();
    agent
}

fn on_failure_runs_when_an_attempt_is_released() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut agent = edited(&writ, &effects);
    finish_as(&mut agent, "release").has("state", "released");
    finish_as(&mut agent, "release").has("state", "released");
    assert_eq!((writ.workspace.read("src/a").as_str(), effects.count("reload")), ("bad\n", 2));
}

fn on_failure_runs_once_when_the_agent_walks_away() {
    let writ = Writ::start();
    let effects = writ.effects();
    drop(edited(&writ, &effects));
    writ.restart();
    assert_eq!(writ.workspace.read("src/a"), "good\n");
    writ.shift_clock(31 * 60);
    eventually("the reload", || effects.count("reload") == 2);
    writ.run(&["release", "j"]).ok();
    assert_eq!((writ.workspace.read("src/a").as_str(), effects.count("reload")), ("bad\n", 2));
}

fn on_failure_runs_in_the_grace_after_expiry() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut agent = edited(&writ, &effects);
    writ.shift_clock(2 * 3600);
    eventually("the reload", || effects.count("reload") == 2);
    assert_eq!(writ.workspace.read("src/a"), "bad\n");
    agent.step("j", "reload", json!({})).refused("grant_expired");
}

fn after_a_revocation_only_the_undo_runs() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut agent = edited(&writ, &effects);
    writ.run(&["grants", "revoke", "j"]).ok();
    eventually("on_failure ends", || writ.events().iter().any(|it| it["kind"] == "on_failure_failed"));
    assert_eq!((writ.workspace.read("src/a").as_str(), effects.count("reload")), ("bad\n", 1));
    agent.status("j").has("state", "failed").has("cause", "grant_revoked");
}

fn expiry_does_not_cut_on_failure_short() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut agent = edited(&writ, &effects);
    effects.withhold_answers();
    let release = agent.send("work_finish", json!({ "job": "j", "disposition": "release" }));
    eventually("the reload", || effects.count("reload") == 2);
    writ.shift_clock(2 * 3600);
    assert_eq!(writ.json(&["grants", "list"])[0]["state"], "expired");
    let status = writ.run(&["status"]).ok().says(" expired ");
    assert!(!status.stdout.contains("expired: its grant expired"), "{status}");
    effects.answer();
    agent.read(release).has("state", "released").has("unknown", json!([]));
    assert_eq!(writ.receipts().last().unwrap()["outcome"], "succeeded");
}
