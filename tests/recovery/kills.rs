//! Each process is killed at each named point, and the job must come out whole.

use crate::drafts;
use crate::fixture::*;
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;
use writ_testkit::process::Process;
use writ_testkit::*;

/// Not a point in writ: the step has had its effect, and is still running.
pub const RUNNING: &str = "step.running";

/// From admission to answer, in order.
pub const IN_A_STEP: &[&str] = &[
    "front.before_send",
    "broker.admitted",
    "worker.allowed",
    "worker.built",
    "worker.started",
    RUNNING,
    "worker.ended",
    "commit.staging",
    "commit.staged",
    "worker.staged",
    "broker.ran",
    "broker.committing",
    "commit.begun",
    "commit.prepared",
    "commit.between",
    "commit.renamed",
    "commit.applied",
    "broker.committed",
    "broker.recorded",
    "front.before_answer",
];
const IN_RECOVERY: &[&str] =
    &["broker.recovering", "commit.recovering", "commit.between", "broker.recovered"];
const IN_AN_UNDO: &[&str] = &["commit.undo", "commit.between", "commit.applied"];
const IN_A_ROLLBACK: &[&str] = &["commit.rolling_back"];
/// A session comes here only when git's files have changed, so it has a test of its own.
const GIT_READER_STARTED: &str = "git.confined";
/// Only a step with a sign-in comes here, so the tests of token refresh kill the broker at it.
const TOKEN_ROTATED: &str = "broker.refreshed";
/// Other tests hold a process at these. No job has work under way there.
const OUTSIDE_A_JOB: [&str; 2] = ["broker.reading_proposal", "cli.agent_added"];

type Scenario = fn(&str, Victim);

const MATRIX: [(&str, &[&str], Scenario); 4] = [
    ("step", IN_A_STEP, in_a_step),
    ("recovery", IN_RECOVERY, in_recovery),
    ("undo", IN_AN_UNDO, in_an_undo),
    ("rollback", IN_A_ROLLBACK, in_a_rollback),
];

pub fn tests() -> Vec<Test> {
    let mut tests =
        tests![every_point_in_the_source_is_in_the_matrix, a_killed_git_reader_refuses_only_its_step];
    for (during, points, scenario) in MATRIX {
        for (&point, victim) in points.iter().flat_map(|point| Victim::ALL.map(|victim| (point, victim))) {
            let name =
                format!("{during}_survives_{victim:?}_killed_at_{point}").to_lowercase().replace('.', "_");
            tests.push(Test::new(module_path!(), &name, move || scenario(point, victim)));
        }
    }
    tests
}

fn a_killed_git_reader_refuses_only_its_step() {
    let mut scene = Scene::new();
    let paused = scene.writ.pause_at(GIT_READER_STARTED);
    let call = scene.agent.send_step(JOB, "set", word("new"));
    paused.wait();
    scene.writ.helpers("writ-git-reader")[0].kill();
    drop(paused);
    scene.agent.read(call).refused("sandbox_unavailable");
    scene.assert_version("old");
    scene.step("set", "new").has("outcome", "succeeded");
    scene.assert_version("new");
}

fn every_point_in_the_source_is_in_the_matrix() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    needs::that(root.join("Cargo.toml").exists(), "needs the source tree");
    let mut paths =
        ["broker", "cli", "ipc", "issuer", "mcp-front", "worker"].map(|it| root.join(it)).to_vec();
    let mut found = BTreeSet::from([RUNNING.to_owned()]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == "rs") {
            let source = std::fs::read_to_string(&path).unwrap();
            for call in source.split("fault::point").skip(1) {
                let name = call.strip_prefix("(\"").and_then(|rest| rest.split('"').next());
                found.insert(name.unwrap_or_else(|| panic!("{path:?} names a point indirectly")).to_owned());
            }
        }
    }
    let listed = MATRIX
        .iter()
        .flat_map(|row| row.1)
        .chain(&OUTSIDE_A_JOB)
        .chain([&GIT_READER_STARTED, &TOKEN_ROTATED]);
    let listed =
        listed.chain([drafts::IN_A_START, drafts::IN_A_COMMAND, drafts::IN_A_LANDING].into_iter().flatten());
    assert_eq!(found, listed.map(|&point| point.to_owned()).collect());
}

fn in_a_step(point: &str, victim: Victim) {
    let mut scene = Scene::new();
    let paused = scene.writ.pause_at(point);
    let call = if point == RUNNING {
        scene.stall("both", "new")
    } else {
        let call = scene.agent.send_step(JOB, "both", word("new"));
        paused.wait();
        call
    };
    victim.kill(&scene.writ, scene.agent.process());
    drop(paused);
    scene.effects.answer();
    let answer = scene.agent.read_unless_dead(call);
    victim.revive(&mut scene);

    scene.reconcile().has("state", "running");
    let committed = scene.writ.receipts().iter().any(|receipt| receipt["committed"] == true);
    scene.assert_version(if committed { "new" } else { "old" });
    if let Some(answer) = answer.filter(|answer| answer["execution"].is_string()) {
        assert_eq!(scene.receipt(answer.text("execution"))["outcome"], answer["outcome"]);
        assert_eq!(answer["outcome"] == "succeeded", committed, "{answer}");
    }
    if victim == Victim::Caller && point != "front.before_send" {
        assert!(committed, "a step belongs to the broker, and outlives its caller");
    }

    // The host sends the call again, as hosts do.
    let happened = scene.effects.count("new") > 0;
    let again = scene.step("both", "new").has("replayed", happened);
    assert_eq!(scene.effects.done(), ["new"], "{again}");
    scene.assert_version(if committed || !happened { "new" } else { "old" });
    scene.complete();
    scene.assert_accounted_for();
}

fn in_recovery(point: &str, victim: Victim) {
    let mut scene = Scene::new();
    scene.tear_a_commit();
    let paused = scene.writ.pause_at(point);
    scene.writ.launch();
    paused.wait();
    let call = scene.agent.send("work_reconcile", json!({ "job": JOB }));
    victim.kill(&scene.writ, scene.agent.process());
    drop(paused);
    scene.agent.read_unless_dead(call);
    victim.revive(&mut scene);

    assert!(scene.writ.ready());
    scene.reconcile().has("state", "running");
    scene.assert_version("new");
    scene.step("set", "new").ok().has("replayed", true);
    scene.complete();
    scene.assert_accounted_for();
}

/// Kills the victim while the operator's command is at the point.
fn interrupt(scene: &mut Scene, command: &[&str], point: &str, victim: Victim) {
    let paused = scene.writ.pause_at(point);
    let mut operator = scene.writ.writ_as(scene.writ.operator, command);
    let mut operator = operator.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    paused.wait();
    victim.kill(&scene.writ, Process::find(operator.id()).unwrap());
    drop(paused);
    operator.wait().unwrap();
    victim.revive(scene);
}

fn in_an_undo(point: &str, victim: Victim) {
    let mut scene = Scene::new();
    scene.step("set", "new").ok();
    interrupt(&mut scene, &["undo", JOB], point, victim);

    scene.reconcile().has("state", "running");
    if scene.writ.receipts().pop().unwrap()["committed"] == false {
        scene.assert_version("new");
        scene.writ.run(&["undo", JOB]).ok();
    }
    scene.assert_version("old");
    scene.complete();
    scene.assert_accounted_for();
}

fn in_a_rollback(point: &str, victim: Victim) {
    let mut scene = Scene::new();
    scene.tear_a_commit();
    scene.writ.workspace.write("data/b", "mine\n");
    scene.writ.restart();
    let execution = scene.unknown();
    let command = ["resolve", &execution, "--not-applied"];
    interrupt(&mut scene, &command, point, victim);

    eventually("the operator's word is taken", || scene.writ.run(&command).code == Some(0));
    scene.reconcile().has("state", "running");
    assert_eq!(scene.writ.workspace.read("data/b"), "mine\n");
    scene.writ.workspace.write("data/b", "old\n");
    scene.assert_version("old");
    scene.complete();
    scene.assert_accounted_for();
}
