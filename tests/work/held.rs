//! Steps that wait for the operator.

use crate::{approve, begin, job, prove, waiting};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_held_request_runs_once_and_only_when_approved,
        a_held_diff_is_committed_as_it_was_shown,
        a_held_diff_is_not_laid_over_a_later_edit,
        a_rejected_request_never_runs_and_the_agent_sees_why,
        a_new_grant_drops_what_was_held,
        a_held_request_is_not_run_on_other_files,
    ]
}

const EDIT: &str = "[steps.edit]\nrun = ['sh', '-c', 'echo good > src/a']\nhold = true";

fn held_post(writ: &Writ, effects: &Effects) -> Mcp {
    let mut agent = begin(writ, &format!("{}\n{}hold = true", effects.tools(), effects.step("post")));
    prove(&mut agent);
    agent.step("j", "post", json!({ "word": "a" })).ok().has("held", true).has("outcome", "running");
    agent
}

fn a_held_request_runs_once_and_only_when_approved() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut agent = held_post(&writ, &effects);
    agent.step("j", "post", json!({ "word": "a" })).has("held", true).has("replayed", true);
    agent.finish("j").refused("held");
    writ.restart();
    writ.shift_clock(3600);
    assert_eq!(waiting(&writ)["waiting"]["held"]["params"], json!({ "word": "a" }));
    assert_eq!(effects.count("a"), 0);

    approve(&writ).ok();
    agent.reconcile("j").has("state", "running");
    agent.step("j", "post", json!({ "word": "a" })).has("outcome", "succeeded").has("replayed", true);
    agent.finish("j").has("state", "completed");
    assert_eq!(effects.count("a"), 1);
}

fn a_held_diff_is_committed_as_it_was_shown() {
    let writ = Writ::start();
    let mut agent = begin(&writ, EDIT);
    let held = agent.step("j", "edit", json!({})).has("held", true).has("changed", json!([]));
    writ.restart();
    writ.run(&["diff", held.text("execution")]).ok().says("-bad\n+good");
    assert_eq!(writ.workspace.read("src/a"), "bad\n");
    approve(&writ).ok();
    assert_eq!(writ.workspace.read("src/a"), "good\n");
    assert_eq!(agent.status("j")["last"]["changed"], json!(["src/a"]));
}

fn a_held_diff_is_not_laid_over_a_later_edit() {
    let writ = Writ::start();
    let mut agent = begin(&writ, EDIT);
    agent.step("j", "edit", json!({})).has("held", true);
    writ.workspace.write("src/a", "mine\n");
    approve(&writ).says("did not succeed");
    assert_eq!(writ.workspace.read("src/a"), "mine\n");
    assert_eq!(agent.status("j")["last"]["code"], "conflict");
}

fn a_rejected_request_never_runs_and_the_agent_sees_why() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut agent = held_post(&writ, &effects);
    let poll = agent.send("work_status", json!({ "job": "j", "wait": 100 }));
    writ.run(&["reject", waiting(&writ)["id"].as_str().unwrap(), "--reason", "not today"]).ok();
    agent.read(poll).has("held", json!([])).says("not today");
    agent.finish("j").has("state", "completed");
    assert_eq!(effects.count("a"), 0);
}

fn a_new_grant_drops_what_was_held() {
    let writ = Writ::start();
    let mut agent = begin(&writ, EDIT);
    let held = agent.step("j", "edit", json!({})).has("held", true);
    writ.grant(&job(EDIT));
    assert_eq!(writ.json(&["inbox"]), json!([]));
    assert_ne!(agent.step("j", "edit", json!({})).has("held", true)["execution"], held["execution"]);
    assert_eq!(writ.workspace.read("src/a"), "bad\n");
}

fn a_held_request_is_not_run_on_other_files() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut agent = held_post(&writ, &effects);
    writ.workspace.write("src/a", "swapped");
    approve(&writ).fails("files have changed");
    assert_eq!(effects.count("a"), 0);
    agent.step("j", "post", json!({ "word": "a" })).has("held", true).has("replayed", false);
    approve(&writ).ok();
    assert_eq!(effects.count("a"), 1);
}
