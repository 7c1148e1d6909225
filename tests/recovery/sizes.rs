//! No answer is so large that it leaves a job, or its operator, with no way on.

use crate::fixture::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        an_attempt_whose_changes_outgrow_a_message_is_shown_and_undone,
        an_inbox_that_outgrows_a_message_can_still_be_read_and_decided,
    ]
}

fn an_attempt_whose_changes_outgrow_a_message_is_shown_and_undone() {
    let mut scene = Scene::new();
    scene.grant(BULK);
    let files = scene.commit_in_bulk();
    assert_eq!(scene.report()["changed_total"], files);

    scene.writ.run(&["undo", JOB]).ok().says(&format!("Took back the changes to {files} files."));
    scene.assert_version("old");
    scene.step("set", "new").has("outcome", "succeeded");
    scene.complete();
    scene.assert_accounted_for();
}

fn an_inbox_that_outgrows_a_message_can_still_be_read_and_decided() {
    let mut scene = Scene::new();
    scene.grant(&format!(
        "[steps.large]\nrun = ['true']\nhold = true\nsockets = [{:?}]\n\
         params.word = {{ type = 'string', max_length = 2000000 }}\n",
        scene.effects.socket
    ));
    for number in 0..9 {
        scene.step("large", &number.to_string().repeat(2_000_000)).has("held", true);
    }
    let inbox = scene.writ.json(&["inbox"]);
    assert_eq!(inbox.as_array().unwrap().len(), 9);
    scene.writ.run(&["reject", inbox[0]["id"].as_str().unwrap()]).ok();
    assert_eq!(scene.writ.json(&["status"])["waiting"], 8);
}
