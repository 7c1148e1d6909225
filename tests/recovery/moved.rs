//! A workspace that is moved away, or replaced, at a bad moment.

use crate::fixture::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_half_applied_commit_stays_stuck_until_its_workspace_is_back,
        a_half_applied_commit_stays_stuck_while_one_of_its_files_cannot_be_read,
        giving_up_is_recorded_as_such_and_frees_the_job,
        a_commit_that_was_given_up_can_still_be_finished,
        a_workspace_made_afresh_gets_a_new_attempt,
        a_step_is_not_replayed_for_another_workspace,
    ]
}

/// Returns the execution whose commit is stuck.
fn tear_and_move_away(scene: &mut Scene) -> String {
    scene.tear_a_commit();
    scene.move_workspace_away();
    scene.writ.restart();
    scene.unknown()
}

fn a_half_applied_commit_stays_stuck_until_its_workspace_is_back() {
    for (finding, version) in [("--applied", "new"), ("--not-applied", "old")] {
        let mut scene = Scene::new();
        let execution = tear_and_move_away(&mut scene);
        scene.writ.run(&["resolve", &execution, finding]).fails("still half applied").says("--give-up");
        scene.writ.run(&["reject", &execution]).fails("still half applied");
        assert_eq!(scene.unknown(), execution);

        scene.move_workspace_back();
        scene.agent.finish(JOB).refused("reconciliation_required");
        scene.writ.run(&["resolve", &execution, finding]).ok();
        scene.assert_version(version);
        if version == "new" {
            scene.writ.run(&["diff", JOB]).ok().says("+new");
            scene.writ.run(&["undo", JOB]).ok();
            scene.assert_version("old");
        }
    }
}

fn a_half_applied_commit_stays_stuck_while_one_of_its_files_cannot_be_read() {
    let mut scene = Scene::new();
    scene.tear_a_commit();
    scene.writ.workspace.chmod("data/b", 0o000);
    scene.writ.restart();
    let execution = scene.unknown();
    scene.writ.run(&["resolve", &execution, "--applied"]).fails("`data/b`: Permission denied");

    scene.writ.workspace.chmod("data/b", 0o644);
    scene.writ.run(&["resolve", &execution, "--applied"]).ok();
    scene.assert_version("new");
}

fn giving_up_is_recorded_as_such_and_frees_the_job() {
    let mut scene = Scene::new();
    let execution = tear_and_move_away(&mut scene);
    scene.make_workspace();
    scene.grant("");
    scene.agent.start(JOB).has("state", "reconciliation_required");
    scene.writ.run(&["resolve", &execution, "--applied"]).fails("--give-up");

    scene.writ.run(&["resolve", &execution, "--give-up"]).ok().says("gave up");
    let kinds: Vec<Value> = scene.writ.events().into_iter().map(|mut event| event["kind"].take()).collect();
    assert!(kinds.contains(&json!("commit_given_up")) && !kinds.contains(&json!("outcome_settled")));
    scene.agent.start(JOB).has("state", "running");
    scene.step("set", "new").has("replayed", false);
    scene.assert_version("new");
    scene.complete();

    scene.agent.start(JOB).ok();
    let outside = scene.crash_after_effect("blind", "x");
    scene.writ.run(&["resolve", &outside, "--give-up"]).fails("not a half-applied commit");
}

fn a_commit_that_was_given_up_can_still_be_finished() {
    let mut scene = Scene::new();
    let execution = tear_and_move_away(&mut scene);
    scene.writ.run(&["resolve", &execution, "--give-up"]).ok();
    scene.move_workspace_back();
    assert_eq!(scene.version(), None);
    scene.writ.run(&["resolve", &execution, "--applied"]).ok();
    scene.assert_version("new");
    scene.writ.run(&["undo", &execution]).ok();
    scene.assert_version("old");
}

fn a_workspace_made_afresh_gets_a_new_attempt() {
    let mut scene = Scene::new();
    scene.step("set", "first").ok();
    let old_attempt = scene.report()["attempt"].take();
    scene.move_workspace_away();
    scene.make_workspace();
    scene.writ.run(&["doctor"]).says("is no longer the directory that `j` was granted for");

    scene.grant("");
    assert_ne!(scene.agent.start(JOB).has("state", "running")["attempt"], old_attempt);
    scene.step("set", "first").has("replayed", false);
    scene.assert_version("first");
    scene.writ.run(&["diff", JOB]).ok().says("+first");
    scene.writ.run(&["diff", old_attempt.as_str().unwrap()]).ok().says("+first");
    scene.writ.run(&["undo", JOB]).ok();
    scene.assert_version("old");
}

fn a_step_is_not_replayed_for_another_workspace() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    for name in ["one", "two"] {
        let workspace = writ.new_workspace(name);
        writ.grant_in(
            &workspace,
            "id = 'j'\ntitle = 't'\nworkspace = '.'\nwrite = ['a']\nchecks.ok.run = ['true']",
        );
        agent.start("j").ok();
        agent.step("j", "file.write", json!({ "path": "a", "content": "new" })).has("replayed", false);
        assert_eq!(workspace.read("a"), "new");
    }
}
