//! Undo data shares what is identical, and gives way when its limit or the disk needs that.

use crate::job::{ID, Job};
use nix::mount::{MsFlags, mount};
use std::fs;
use writ_testkit::*;

const MIB: u64 = 1 << 20;

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        one_changed_byte_and_its_undo_cost_little_more_than_the_file,
        what_was_undone_gives_way_within_its_attempt,
        a_plan_whose_writer_was_killed_takes_no_space,
        a_dump_that_is_rotated_under_a_limit_runs_for_ever,
        a_delete_works_on_a_nearly_full_disk_and_says_that_it_cannot_be_undone,
        a_delete_on_a_nearly_full_disk_is_finished_or_taken_back_after_a_kill,
        the_undo_data_of_an_ended_attempt_gives_its_space_to_another_job,
        the_undo_data_of_an_ended_attempt_goes_when_something_else_fills_the_disk,
    ];
    tests.extend(long_tests![one_changed_byte_in_two_gigabytes_costs_little_more_than_the_file]);
    tests
}

/// The bytes that plans and their contents take.
fn undo_data(writ: &Writ) -> u64 {
    let mut du = writ.command_as(writ.owner(), "du");
    let counted = du.args(["-sb", "--exclude=views"]).arg(writ.layout.launcher_private()).run();
    counted.stdout.split_whitespace().next().unwrap().parse().unwrap()
}

fn checksum(writ: &Writ, file: &str) -> String {
    writ.sh(&writ.workspace, &format!("cksum {file}")).stdout
}

/// Completes the attempt, and returns its id.
fn complete(job: &mut Job) -> String {
    job.0.verify(ID).has("passed", true);
    job.0.finish(ID).has("state", "completed").text("attempt").to_owned()
}

fn change_one_byte(size: u64) {
    let writ = Writ::start();
    writ.sh(
        &writ.workspace,
        &format!("head -c {size} /dev/urandom >large; printf - | dd of=large conv=notrunc"),
    );
    let original = checksum(&writ, "large");
    let mut job = Job::start(&writ, &format!("write = ['**']\nlimits.disk = '{}MiB'", size / MIB * 2));
    for byte in ["a", "b"] {
        job.sh(&format!("printf {byte} | dd of=large conv=notrunc")).ok().has("changed", json!(["large"]));
        assert_ne!(checksum(&writ, "large"), original);
        writ.run(&["undo", ID]).ok();
        assert_eq!(checksum(&writ, "large"), original);
    }
    let kept = undo_data(&writ);
    assert!((size..size + 9 * MIB).contains(&kept), "{kept}");
}

fn one_changed_byte_and_its_undo_cost_little_more_than_the_file() {
    change_one_byte(20 * MIB);
}

fn one_changed_byte_in_two_gigabytes_costs_little_more_than_the_file() {
    change_one_byte(2000 * MIB);
}

fn what_was_undone_gives_way_within_its_attempt() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']\nlimits.disk = '8MiB'");
    job.sh("echo kept >small").ok();
    for _ in 0..3 {
        let step = job.sh("head -c 5M /dev/urandom >large").ok();
        writ.run(&["undo", step.text("execution")]).ok();
    }
    writ.run(&["undo", ID]).ok().says("small");
}

fn a_plan_whose_writer_was_killed_takes_no_space() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']");
    let paused = writ.pause_at("commit.staging");
    job.send("head -c 5M /dev/urandom >large");
    paused.wait();
    writ.kill_all();
    drop(paused);
    assert!(undo_data(&writ) > 5 * MIB);
    writ.restart();
    writ.mcp().reconcile(ID).has("state", "running");
    assert!(undo_data(&writ) < MIB);
}

fn a_dump_that_is_rotated_under_a_limit_runs_for_ever() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']\nlimits = { disk = '10MiB', attempts = 20 }");
    let mut attempts = Vec::new();
    for _ in 0..8 {
        job.0.start(ID).ok();
        job.sh("mv dump.1 dump.2 || true; mv dump dump.1 || true; head -c 2000000 /dev/urandom >dump").ok();
        assert!(undo_data(&writ) <= 11 * MIB);
        attempts.push(complete(&mut job));
    }
    // Five dumps fit, and each attempt holds four, of which it shares three with the one before.
    let dropped = &writ.json(&["status"])["jobs"][0]["undo_dropped"];
    assert_eq!((&dropped["attempts"], &dropped["latest"]), (&json!(6), &json!(attempts[5])), "{dropped}");
    writ.run(&["status"]).ok().says("6 attempts").says("limits.disk");
    writ.run(&["undo", &attempts[5]]).fails("limits.disk");
    writ.run(&["undo", &attempts[7]]).ok();
    writ.run(&["undo", &attempts[6]]).ok();
}

/// The instance and the workspace share a disk of 64 MiB.
fn on_a_small_disk(test: impl FnOnce(&Writ) + Send) {
    on_an_ext4("64M", |writ, disk| {
        let inside = disk.0.join("workspace");
        fs::create_dir(&inside).unwrap();
        std::os::unix::fs::chown(&inside, Some(writ.operator), Some(writ.operator)).unwrap();
        writ.stop();
        mount(Some(&inside), &writ.workspace.root, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
        let _workspace = Mounted(writ.workspace.root.clone());
        writ.restart();
        test(&writ);
        writ.stop();
    });
}

fn free(writ: &Writ) -> u64 {
    let disk = rustix::fs::statvfs(writ.layout.root()).unwrap();
    disk.f_bavail * disk.f_frsize
}

fn a_delete_works_on_a_nearly_full_disk_and_says_that_it_cannot_be_undone() {
    on_a_small_disk(|writ| {
        let mut job = Job::start(writ, "write = ['**']");
        let earlier = job.sh("echo x >note").ok();
        let one_large = "head -c 45M /dev/urandom >log";
        let many_small = "mkdir log; cd log; head -c 45M /dev/urandom | split -b 100K";
        for (fill, line) in
            [(one_large, "rm log"), (many_small, "rm -r log"), (one_large, "echo new >n; mv n log")]
        {
            writ.sh(&writ.workspace, fill);
            job.sh(line).ok().says("cannot be undone");
            assert!(free(writ) > 55 * MIB, "{line}");
        }
        assert_eq!(writ.sh(&writ.workspace, "ls -A; cat log").stdout, "job.toml\nlog\nnote\nnew\n");
        writ.run(&["diff", ID]).ok().says("log");
        writ.run(&["undo", ID]).fails("`log`");
        writ.run(&["undo", earlier.text("execution")]).ok();
    });
}

fn a_delete_on_a_nearly_full_disk_is_finished_or_taken_back_after_a_kill() {
    for (point, is_taken_back) in
        [("commit.between", false), ("commit.applied", false), ("commit.between", true)]
    {
        on_a_small_disk(|writ| {
            writ.sh(&writ.workspace, "mkdir logs; echo old >a; head -c 45M /dev/urandom >logs/large");
            let (mut job, original) = (Job::start(writ, "write = ['**']"), checksum(writ, "logs/large"));
            let paused = writ.pause_at(point);
            job.send("rm -r logs; echo new >a");
            paused.wait();
            writ.kill_all();
            drop(paused);
            assert!(!writ.workspace.exists("logs/large"));
            if is_taken_back {
                writ.workspace.write("a", "theirs");
            }
            writ.restart();
            writ.mcp().reconcile(ID);
            let listing = || writ.sh(&writ.workspace, "ls -A; cat a").stdout;
            if is_taken_back {
                let execution = writ.receipts().pop().unwrap()["execution"].take();
                writ.run(&["resolve", execution.as_str().unwrap(), "--not-applied"]).ok();
                assert_eq!(listing(), "a\njob.toml\nlogs\ntheirs");
                assert_eq!(checksum(writ, "logs/large"), original);
            } else {
                assert_eq!(listing(), "a\njob.toml\nnew\n", "{point}");
                assert!(free(writ) > 55 * MIB, "{point}");
            }
        });
    }
}

/// Leaves an ended attempt with 24 MiB of undo data.
fn delete_a_log_with_room(writ: &Writ) -> String {
    writ.sh(&writ.workspace, "head -c 24M /dev/urandom >log");
    let mut job = Job::start(writ, "write = ['**']");
    job.step("file.delete", json!({ "path": "log" })).ok();
    let attempt = complete(&mut job);
    assert!(undo_data(writ) > 24 * MIB);
    attempt
}

fn the_undo_data_of_an_ended_attempt_gives_its_space_to_another_job() {
    on_a_small_disk(|writ| {
        let attempt = delete_a_log_with_room(writ);
        writ.grant(&crate::job::text("write = ['**']").replace(&format!("'{ID}'"), "'other'"));
        let mut agent = writ.mcp();
        agent.start("other").ok();
        // The view, the plan and the workspace each need a copy, which is more than is free.
        assert!(free(writ) < 3 * 15 * MIB);
        agent.step("other", "sh", json!({ "line": "head -c 15M /dev/urandom >dump" })).ok();
        writ.run(&["status", ID]).ok().says(&attempt).says("space");
        writ.run(&["undo", ID]).fails("space");
    });
}

fn the_undo_data_of_an_ended_attempt_goes_when_something_else_fills_the_disk() {
    on_a_small_disk(|writ| {
        delete_a_log_with_room(writ);
        writ.sh(&writ.workspace, "cat /dev/zero >filler || true");
        eventually("the undo data is dropped", || {
            writ.json(&["status"])["jobs"][0]["undo_dropped"]["cause"] == "space"
        });
        assert!(undo_data(writ) < MIB);
    });
}
