//! Taking changes back, and finishing a commit that was cut short.

use crate::job::{ID, Job};
use std::time::SystemTime;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        undo_restores_everything_with_fresh_times_after_the_grant_is_revoked,
        one_execution_can_be_undone_alone,
        undo_lists_the_first_paths_and_counts_the_rest,
        undo_stops_at_a_file_that_someone_else_changed,
        undo_keeps_a_directory_that_holds_someone_elses_file,
        a_commit_killed_between_two_renames_is_finished,
        a_plan_that_two_stores_claim_is_not_undone,
        a_stuck_recovery_asks_and_then_finishes_or_rolls_back,
    ]
}

const EVERY_KIND: &str = "echo new >a; rm gone; mkdir -p made/empty; echo x >made/f; chmod 755 mode; \
                          rm -r dir; echo file >dir; rm file; mkdir file; echo x >file/f; ln -sfn mode link; echo new >z";

fn furnish(writ: &Writ) -> Job {
    for name in ["a", "gone", "mode", "dir/deep/f", "file", "z"] {
        writ.workspace.write(name, "old");
    }
    writ.workspace.symlink("link", "a");
    Job::start(writ, "write = ['**']")
}

fn undo_restores_everything_with_fresh_times_after_the_grant_is_revoked() {
    let writ = Writ::start();
    let (mut job, before) = (furnish(&writ), writ.workspace.snapshot());
    job.sh(EVERY_KIND).ok();
    job.sh("echo newer >a; mv made moved; touch -d 2001-01-01 a").ok();
    let modified = || -> SystemTime { writ.workspace.path("a").metadata().unwrap().modified().unwrap() };
    let committed = modified();
    assert!(committed.elapsed().unwrap_or_default().as_secs() < 3600, "the step's own time was kept");
    writ.run(&["diff", ID]).ok().says("+newer");
    let grant = writ.receipts()[0]["grant"].as_str().unwrap().to_owned();
    writ.run(&["grants", "revoke", &grant]).ok();
    writ.restart();
    writ.run(&["undo", ID]).ok();
    assert_eq!(writ.workspace.snapshot(), before);
    assert!(modified() > committed);
}

fn one_execution_can_be_undone_alone() {
    let writ = Writ::start();
    let mut job = furnish(&writ);
    let first = job.sh("echo new >a").ok();
    job.sh("echo new >z").ok();
    writ.run(&["undo", first.text("execution")]).ok();
    assert_eq!(["a", "z"].map(|it| writ.workspace.read(it)), ["old", "new\n"]);
}

fn undo_lists_the_first_paths_and_counts_the_rest() {
    let writ = Writ::start();
    let mut job = furnish(&writ);
    job.sh("seq 100 | xargs touch").ok();
    let undo = writ.run(&["undo", ID]).ok().says("100 files").says("and 60 more");
    assert_eq!(undo.stdout.matches("removed").count(), 40, "{undo}");
    job.sh("seq 101 200 | xargs touch").ok();
    assert_eq!(writ.json(&["undo", ID])["ran"]["changes"].as_array().unwrap().len(), 100);
}

fn undo_stops_at_a_file_that_someone_else_changed() {
    for between_steps in [false, true] {
        let writ = Writ::start();
        let mut job = furnish(&writ);
        job.sh("echo new >a; echo new >z").ok();
        writ.workspace.write("z", "theirs");
        if between_steps {
            job.sh("echo more >>z").ok();
        }
        let before = writ.workspace.snapshot();
        writ.run(&["undo", ID]).fails("`z`");
        assert_eq!(writ.workspace.snapshot(), before);
    }
}

fn undo_keeps_a_directory_that_holds_someone_elses_file() {
    let writ = Writ::start();
    furnish(&writ).sh("mkdir made; echo x >made/f").ok();
    writ.workspace.write("made/theirs", "theirs");
    writ.run(&["undo", ID]).ok();
    assert_eq!(writ.sh(&writ.workspace, "ls -A made").stdout, "theirs\n");
}

/// Kills the whole instance in the middle of committing `line`.
fn cut_short(writ: &Writ, point: &str, line: &str) {
    let mut job = furnish(writ);
    let paused = writ.pause_at(point);
    job.send(line);
    paused.wait();
    let supervisors = writ.supervisors();
    writ.broker().signal(rustix::process::Signal::STOP);
    supervisors.into_iter().for_each(|it| writ.kill(it));
    writ.crash();
}

/// The files in all the stores of plans.
fn stored(writ: &Writ) -> Vec<std::path::PathBuf> {
    let inside = |path: std::path::PathBuf| path.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let stores = inside(writ.layout.launcher_private().join("stores"));
    stores.flat_map(|store| inside(store.join("plans"))).filter(|path| path.is_file()).collect()
}

fn a_plan_that_two_stores_claim_is_not_undone() {
    let writ = Writ::start();
    furnish(&writ).sh("echo new >a").ok();
    writ.restart();
    let [plan] = &stored(&writ)[..] else { panic!("not one plan") };
    let other = writ.layout.launcher_private().join("stores/other");
    std::fs::create_dir_all(other.join("plans")).unwrap();
    let claim = other.join("plans").join(plan.file_name().unwrap());
    std::fs::write(&claim, "").unwrap();
    writ.run(&["undo", ID]).fails("stores/other");
    std::fs::rename(&claim, claim.with_extension("new")).unwrap();
    writ.run(&["undo", ID]).fails("stores/other");
    std::fs::remove_dir_all(other).unwrap();
    writ.run(&["undo", ID]).ok();
}

fn a_commit_killed_between_two_renames_is_finished() {
    let whole = Writ::start();
    furnish(&whole).sh(EVERY_KIND).ok();
    for point in ["commit.prepared", "commit.between", "commit.renamed"] {
        let writ = Writ::start();
        cut_short(&writ, point, EVERY_KIND);
        writ.restart();
        writ.mcp().reconcile(ID).ok();
        assert_eq!(writ.workspace.snapshot(), whole.workspace.snapshot(), "{point}");
    }
}

fn a_stuck_recovery_asks_and_then_finishes_or_rolls_back() {
    for (decision, others) in [("--applied", "new\n"), ("--not-applied", "old")] {
        let writ = Writ::start();
        cut_short(&writ, "commit.between", "for it in a mode z; do echo new >$it; done");
        writ.workspace.write("z", "theirs");
        writ.restart();
        let mut agent = writ.mcp();
        agent.reconcile(ID).says("reconciliation_required");
        let contents = || ["a", "mode", "z"].map(|it| writ.workspace.read(it));
        assert_eq!(contents(), ["new\n", "old", "theirs"]);
        let execution = writ.receipts().pop().unwrap()["execution"].take();
        writ.run(&["inbox", execution.as_str().unwrap()]).says("`z`");
        writ.run(&["resolve", execution.as_str().unwrap(), decision]).ok();
        assert_eq!(contents(), [others, others, "theirs"]);
        assert!(!writ.sh(&writ.workspace, "ls -A").stdout.contains(".writ"));
        agent.reconcile(ID).has("state", "running");
    }
}
