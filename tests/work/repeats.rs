//! Which calls are replayed and which run again.

use crate::{begin, finish_as, job, prove, write};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_commit_is_replayed_until_anyone_changes_the_files,
        an_outside_effect_is_replayed_across_restarts_releases_and_grants,
        with_a_key_the_key_alone_decides,
        a_replay_does_not_stand_for_a_step_that_was_granted_differently,
        a_read_only_step_runs_again_even_when_it_changed_a_file,
        a_call_with_no_effect_and_a_read_only_step_run_again,
    ]
}

fn a_commit_is_replayed_until_anyone_changes_the_files() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "steps.append.run = ['sh', '-c', 'echo x >> src/log']");
    let first = agent.step("j", "append", json!({})).has("replayed", false);
    let again = agent.step("j", "append", json!({})).has("replayed", true).says("key");
    assert_eq!((&again["execution"], &again["changed"]), (&first["execution"], &json!(["src/log"])));
    assert_eq!(writ.workspace.read("src/log"), "x\n");

    write(&mut agent, "src/b", "x").ok();
    agent.step("j", "append", json!({})).has("replayed", false);
    writ.workspace.write("src/log", "");
    agent.step("j", "append", json!({})).has("replayed", false);
    assert_eq!(writ.workspace.read("src/log"), "x\n");
}

fn an_outside_effect_is_replayed_across_restarts_releases_and_grants() {
    let writ = Writ::start();
    let effects = writ.effects();
    let steps = format!("{}\n{}required = true", effects.tools(), effects.step("post"));
    let mut agent = begin(&writ, &steps);
    let post = |agent: &mut Mcp| agent.step("j", "post", json!({ "word": "a" })).ok();
    prove(&mut agent);
    post(&mut agent).has("replayed", false);
    writ.restart();
    post(&mut agent).has("replayed", true);
    finish_as(&mut agent, "release").has("state", "released");
    writ.grant(&job(&steps));
    agent.start("j").ok();
    post(&mut agent).has("replayed", true);
    assert_eq!(effects.count("a"), 1);

    // The replay counts as the required step, or the new attempt could never complete.
    agent.verify("j").has("passed", true);
    agent.finish("j").has("state", "completed");
    agent.start("j").ok();
    post(&mut agent).has("replayed", false);
    write(&mut agent, "src/b", "x").ok();
    post(&mut agent).has("replayed", false);
    assert_eq!(effects.count("a"), 3);
}

fn with_a_key_the_key_alone_decides() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut agent = begin(&writ, &format!("{}\n{}", effects.tools(), effects.step("post")));
    let post = |agent: &mut Mcp, word: &str, key: &str| {
        agent.call("work_step", json!({ "job": "j", "step": "post", "params": { "word": word }, "key": key }))
    };
    post(&mut agent, "a", "one").has("replayed", false);
    post(&mut agent, "a", "two").has("replayed", false);
    write(&mut agent, "src/b", "x").ok();
    post(&mut agent, "a", "one").has("replayed", true);
    post(&mut agent, "b", "one").refused("conflict");
    assert_eq!(effects.done(), ["a", "a"]);
}

fn a_read_only_step_runs_again_even_when_it_changed_a_file() {
    let writ = Writ::start();
    let mut agent = begin(
        &writ,
        "[steps.fetch]\nrun = ['sh', '-c', 'echo x >> src/log']\nnet = ['localhost:1']\nread_only = true",
    );
    for _ in 0..2 {
        agent.step("j", "fetch", json!({})).ok().has("replayed", false);
    }
    assert_eq!(writ.workspace.read("src/log"), "x\nx\n");
}

fn a_call_with_no_effect_and_a_read_only_step_run_again() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut agent = begin(
        &writ,
        &format!("{}\nsteps.idle.run = ['true']\n{}read_only = true", effects.tools(), effects.step("look")),
    );
    for _ in 0..2 {
        agent.step("j", "idle", json!({})).ok().has("replayed", false);
        agent.step("j", "look", json!({ "word": "a" })).ok().has("replayed", false);
    }
    assert_eq!(effects.count("a"), 2);
}

fn a_replay_does_not_stand_for_a_step_that_was_granted_differently() {
    let writ = Writ::start();
    let (wrong, right) = (writ.effects(), writ.effects());
    let steps = |to: &Effects| format!("{}\n{}required = true", to.tools(), to.step("post"));
    let mut agent = begin(&writ, &steps(&wrong));
    prove(&mut agent);
    agent.step("j", "post", json!({ "word": "a" })).ok();
    writ.grant(&job(&steps(&right)));
    agent.step("j", "post", json!({ "word": "a" })).has("replayed", true);
    agent.verify("j").has("passed", true);
    agent.finish("j").refused("proof_missing").says("key");
    agent
        .call("work_step", json!({ "job": "j", "step": "post", "params": { "word": "a" }, "key": "k" }))
        .ok();
    agent.finish("j").has("state", "completed");
    assert_eq!((wrong.count("a"), right.count("a")), (1, 1));
}
