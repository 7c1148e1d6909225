//! A full disk, a journal that cannot be used, and backups.

use crate::fixture::*;
use crate::stops::{STUBBORN, start_stubborn, wait_for_end};
use std::fs::{self, File};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        with_the_disk_full_nothing_runs_and_work_goes_on_once_there_is_room,
        a_result_that_meets_a_full_disk_is_recorded_later_and_not_run_again,
        a_full_disk_does_not_stop_a_revocation,
        on_failure_waits_for_room,
        with_the_journal_unwritable_nothing_runs_until_it_is_mended,
        a_corrupt_or_missing_journal_is_named_and_never_replaced,
        a_newer_schema_is_refused_by_name_and_left_alone,
        a_restored_backup_revives_no_grant,
    ]
}

/// A small tmpfs under the instance.
struct Disk(Mounted);

impl Disk {
    fn fill(&self) {
        let mut filler = File::options().append(true).create(true).open(self.0.0.join("filler")).unwrap();
        let error = std::io::copy(&mut std::io::repeat(0), &mut filler).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    /// Also takes away the room that the journal's log has in hand.
    fn fill_with_log(&self, writ: &Writ) {
        let journal = rusqlite::Connection::open(writ.layout.journal()).unwrap();
        let busy = journal.query_row("PRAGMA wal_checkpoint(TRUNCATE)", (), |row| row.get::<_, bool>(0));
        assert!(!busy.unwrap());
        self.fill();
    }

    fn make_room(&self) {
        fs::remove_file(self.0.0.join("filler")).unwrap();
    }
}

fn on_a_small_disk(test: fn(&mut Scene, &Disk)) {
    on_a_tmpfs("16m", |writ, tmpfs| test(&mut Scene::on(writ), &Disk(tmpfs)));
}

fn with_the_disk_full_nothing_runs_and_work_goes_on_once_there_is_room() {
    on_a_small_disk(|scene, disk| {
        disk.fill();
        scene.step("both", "new").refused("storage_unavailable").says("full");
        assert_eq!(scene.effects.count("new"), 0);
        scene.assert_version("old");

        disk.make_room();
        scene.step("both", "new").ok();
        scene.complete();
        scene.assert_accounted_for();
    });
}

fn a_result_that_meets_a_full_disk_is_recorded_later_and_not_run_again() {
    on_a_small_disk(|scene, disk| {
        let call = scene.stall("blind", "x");
        disk.fill_with_log(&scene.writ);
        scene.effects.answer();
        let answer = scene.agent.read(call).has("code", "storage_unavailable").says("full");
        assert_ne!(answer["ran"], false, "{answer}");

        disk.make_room();
        eventually("the result is recorded", || scene.writ.receipts().len() == 1);
        scene.step("blind", "x").ok().has("replayed", true);
        assert_eq!(scene.effects.count("x"), 1);
    });
}

fn a_full_disk_does_not_stop_a_revocation() {
    on_a_small_disk(|scene, disk| {
        scene.grant(STUBBORN);
        let (_, tree) = start_stubborn(scene);
        disk.fill_with_log(&scene.writ);
        scene.writ.run(&["grants", "revoke", JOB]).ok();
        wait_for_end(tree);

        // Ending the step has freed a little, and the broker may have used that. It must hold either way.
        disk.fill();
        scene.writ.kill_all();
        disk.make_room();
        scene.writ.restart();
        scene.agent.start(JOB).refused("grant_revoked");
        scene.assert_version("old");
    });
}

fn on_failure_waits_for_room() {
    on_a_small_disk(|scene, disk| {
        let (effects, writ) = (&scene.effects, &scene.writ);
        let (tools, argv, socket) = (effects.tools(), effects.argv("do", "tidy"), &effects.socket);
        writ.grant(&format!(
            "id = 'k'\n{tools}\non_failure = ['tidy']\n[checks.c]\nrun = ['true']\n\
             [steps.tidy]\nrun = {argv}\nsockets = [{socket:?}]"
        ));
        scene.agent.start("k").ok();
        disk.fill();
        scene.agent.call("work_finish", json!({ "job": "k", "disposition": "release" })).ok();
        scene.agent.call("work_status", json!({ "job": "k", "wait": 10 })).has("state", "released");
        assert_eq!(effects.count("tidy"), 0);

        disk.make_room();
        eventually("the step runs", || effects.count("tidy") == 1);
    });
}

fn with_the_journal_unwritable_nothing_runs_until_it_is_mended() {
    let mut scene = Scene::new();
    let (journal, aside) = (scene.writ.layout.journal(), scene.writ.layout.journal().with_extension("aside"));
    let other_program = rusqlite::Connection::open(&journal).unwrap();
    other_program.execute_batch("BEGIN IMMEDIATE").unwrap();
    scene.step("both", "new").refused("storage_unavailable").says("locked");
    drop(other_program);

    fs::rename(&journal, &aside).unwrap();
    scene.step("both", "new").refused("storage_unavailable").says("removed or replaced");
    assert_eq!(scene.effects.count("new"), 0);
    scene.assert_version("old");

    fs::rename(&aside, &journal).unwrap();
    scene.step("both", "new").ok();
    scene.assert_accounted_for();
}

fn a_corrupt_or_missing_journal_is_named_and_never_replaced() {
    let mut scene = Scene::new();
    scene.step("both", "new").ok();
    scene.writ.stop();
    let journal = scene.writ.layout.journal();
    let good = fs::read(&journal).unwrap();
    let scribbled = [&good[..8192], &vec![0xa5; good.len() - 8192]].concat();
    for (bytes, cause) in
        [(vec![0xa5; 8192], "not a database"), (scribbled, ""), (Vec::new(), "missing or empty")]
    {
        fs::write(&journal, &bytes).unwrap();
        scene.writ.up_command().run().fails("journal.db cannot be used").says(cause).says("writ backup");
        scene.step("send", "x").refused("broker_unavailable");
        assert!(fs::read(&journal).unwrap() == bytes, "the evidence was overwritten");
    }

    fs::write(&journal, good).unwrap();
    scene.writ.restart();
    scene.reconcile().has("state", "running");
    scene.step("both", "new").has("replayed", true);
    scene.complete();
}

fn a_newer_schema_is_refused_by_name_and_left_alone() {
    let writ = Writ::start();
    writ.stop();
    let journal = writ.layout.journal();
    rusqlite::Connection::open(&journal).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    let before = fs::read(&journal).unwrap();
    writ.up_command().run().fails("schema version 99").says("Upgrade writ");
    assert!(fs::read(&journal).unwrap() == before);

    let file = writ.layout.instance_file();
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("\"format\": 1", "\"format\": 7")).unwrap();
    writ.up_command().run().fails("format 7");
}

fn a_restored_backup_revives_no_grant() {
    let mut scene = Scene::new();
    let sent = scene.step("both", "new").ok();
    let envelope = scene.writ.run(&["grants", "show", JOB, "--envelope"]).ok().json();
    let backup = scene.writ.json(&["backup"])["path"].take();
    scene.step("set", "newer").ok();
    scene.writ.run(&["grants", "revoke", JOB]).ok();

    scene.writ.stop();
    let restore =
        format!("rm \"$WRIT_DIR\"/broker/journal.db* && cp -p {backup} \"$WRIT_DIR\"/broker/journal.db");
    scene.writ.command_as(scene.writ.owner(), "sh").args(["-ec", &restore]).run().ok();
    scene.writ.restart();
    scene.agent.start(JOB).refused("grant_revoked").says("restored");
    let again = json!({ "register": { "grant": envelope, "completion": null, "proposal": null } });
    let _ =
        scene.writ.connect_as(scene.writ.operator, writ_ipc::client::Door::Operator).call::<Value>(&again);
    scene.agent.start(JOB).refused("grant_revoked");
    assert_eq!(scene.receipt(sent.text("execution"))["outcome"], "succeeded");

    scene.grant("");
    scene.agent.start(JOB).has("state", "running");
    scene.complete();
    scene.assert_version("newer");
    scene.assert_accounted_for();
}
