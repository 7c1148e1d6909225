//! Taking changes back, and how long that stays possible.

use crate::fixture::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        undo_takes_back_one_execution_or_the_attempt_after_its_grant_has_ended,
        undo_changes_nothing_when_someone_has_edited_a_file_since,
        a_file_edited_while_the_step_ran_is_a_conflict_and_nothing_is_applied,
        output_and_undo_data_go_after_the_retention_and_receipts_stay,
    ]
}

fn undo_takes_back_one_execution_or_the_attempt_after_its_grant_has_ended() {
    let mut scene = Scene::new();
    let steps = ["one", "two", "three"].map(|version| scene.step("set", version).ok());
    scene.complete();
    scene.writ.run(&["grants", "revoke", JOB]).ok();
    scene.writ.restart();

    scene.writ.run(&["undo", steps[2].text("execution")]).ok().says("removed  data/only-three");
    scene.assert_version("two");
    let receipt = scene.writ.json(&["undo", JOB]);
    assert_eq!(receipt["about"], json!([steps[0]["execution"], steps[1]["execution"]]));
    scene.assert_version("old");
    scene.writ.run(&["undo", JOB]).fails("writ: ");
    scene.assert_version("old");
    scene.assert_accounted_for();
}

fn undo_changes_nothing_when_someone_has_edited_a_file_since() {
    let mut scene = Scene::new();
    scene.step("set", "new").ok();
    scene.writ.workspace.write("data/b", "mine\n");
    let before = scene.files();
    scene.writ.run(&["--json", "undo", JOB]).fails("conflict").says("data/b");
    assert_eq!(scene.files(), before);

    scene.writ.workspace.write("data/b", "new\n");
    scene.writ.run(&["undo", JOB]).ok();
    scene.assert_version("old");
}

fn a_file_edited_while_the_step_ran_is_a_conflict_and_nothing_is_applied() {
    let mut scene = Scene::new();
    let call = scene.stall("both", "new");
    scene.writ.workspace.write("data/b", "mine\n");
    let before = scene.files();
    scene.effects.answer();
    scene.agent.read(call).has("ok", false).has("code", "conflict");
    assert_eq!(scene.files(), before);
}

fn output_and_undo_data_go_after_the_retention_and_receipts_stay() {
    let mut scene = Scene::new();
    scene.grant("[steps.loud]\nrun = ['sh', '-c', 'yes kept-for-a-while | head -n 9000 | tee data/big']\n");
    let loud = scene.agent.step(JOB, "loud", json!({})).ok();
    scene.complete();
    let read = json!({ "job": JOB, "artifact": loud["artifact"] });
    let large_files = |writ: &Writ| {
        let mut find = writ.command_as(writ.owner(), "find");
        find.arg(writ.layout.root())
            .args(["-type", "f", "-size", "+100k", "!", "-name", "journal.db*"])
            .run()
            .stdout
    };
    scene.writ.run_as(scene.writ.owner(), &["config", "--retention", "2d"]).ok().says("retention  2d");

    scene.writ.shift_clock(86_400);
    scene.writ.restart();
    scene.agent.call("work_artifact_read", read.clone()).ok().says("kept-for-a-while");
    scene.writ.run(&["diff", JOB]).ok().says("+kept-for-a-while");
    assert_ne!(large_files(&scene.writ), "");

    scene.writ.shift_clock(86_401);
    scene.writ.restart();
    eventually("the attempt is pruned", || {
        scene.writ.events().iter().any(|it| it["kind"] == "attempt_pruned")
    });
    assert_eq!(large_files(&scene.writ), "");
    scene.agent.call("work_artifact_read", read).refused("not_found");
    scene.writ.run(&["undo", JOB]).fails("retention");
    assert_eq!(scene.receipt(loud.text("execution"))["committed"], true);
    scene.assert_accounted_for();
}
