//! Revocation, pause and expiry end a running step, whatever else is broken.

use crate::fixture::*;
use rustix::process::Signal;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use writ_ipc::client::Door;
use writ_protocol::operator::Request;
use writ_testkit::process::Process;
use writ_testkit::*;

/// Three sleepers that ignore SIGTERM: one in its own session, one orphaned, and the step itself.
pub const STUBBORN: &str = "[steps.stubborn]\nrun = ['sh', '-c', '''trap '' TERM HUP INT; echo torn > data/a
    setsid sleep 601 & (sleep 602 &); exec sleep 603''']\n";

#[derive(Clone, Copy, Debug)]
enum Stop {
    Revoke,
    Pause,
    Expiry,
}

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        a_pause_survives_a_restart_and_holds_back_completion,
        a_stopped_supervisor_holds_up_neither_the_next_step_nor_a_restart,
        a_stopped_launcher_is_continued_for_the_next_job,
        a_stopped_launcher_ends_with_its_instance,
        operators_are_served_however_many_connections_agents_hold,
    ];
    for stop in [Stop::Revoke, Stop::Pause, Stop::Expiry] {
        for (with, damage) in [
            ("the_issuer_down", kill_issuer as fn(&Writ)),
            ("the_workspace_gone", remove_workspace),
            ("the_supervisor_stopped", stop_supervisors),
        ] {
            let name = format!("{stop:?}_ends_a_process_tree_within_a_second_with_{with}").to_lowercase();
            tests.push(Test::new(module_path!(), &name, move || {
                within_a_second(|| time_to_end(stop, damage))
            }));
        }
    }
    tests
}

fn kill_issuer(writ: &Writ) {
    writ.kill(writ.issuer());
}

fn remove_workspace(writ: &Writ) {
    std::fs::remove_dir_all(&writ.workspace.root).unwrap();
}

pub fn stop_supervisors(writ: &Writ) {
    for supervisor in [writ.jailers(), writ.supervisors()].concat() {
        supervisor.signal(Signal::STOP);
        eventually("the supervisor stops", || {
            !supervisor.is_alive() || supervisor.status("State").starts_with('T')
        });
    }
}

/// A busy machine can hold up any one try, so there are three.
#[track_caller]
pub fn within_a_second(mut measure: impl FnMut() -> Duration) {
    let slow: Vec<_> = (0..3).map(|_| measure()).take_while(|took| *took >= Duration::from_secs(1)).collect();
    assert!(slow.len() < 3, "it took {slow:?}");
}

/// Starts the step, and waits for all its processes.
pub fn start_stubborn(scene: &mut Scene) -> (u64, [Process; 3]) {
    let call = scene.agent.send_step(JOB, "stubborn", json!({}));
    (call, ["601", "602", "603"].map(|seconds| scene.writ.worker(seconds)))
}

pub fn wait_for_end(tree: [Process; 3]) {
    eventually("the step's processes have ended", || !tree.iter().any(|process| process.is_alive()));
}

fn time_to_end(stop: Stop, damage: fn(&Writ)) -> Duration {
    let mut scene = Scene::new();
    scene.grant(STUBBORN);
    let (call, tree) = start_stubborn(&mut scene);
    damage(&scene.writ);
    assert!(tree.iter().all(|process| process.is_alive()));

    let mut operator = scene.writ.connect_as(scene.writ.operator, Door::Operator);
    let start = Instant::now();
    let code = match stop {
        Stop::Revoke => operator.call::<Value>(&Request::Revoke { id: JOB.into() }).map(|_| "grant_revoked"),
        Stop::Pause => operator.call::<()>(&Request::Pause { job: None, paused: true }).map(|()| "paused"),
        Stop::Expiry => {
            scene.writ.shift_clock(8 * 3600);
            Ok("grant_expired")
        }
    };
    wait_for_end(tree);
    let (took, code) = (start.elapsed(), code.unwrap());

    scene.agent.read(call).has("outcome", "failed").has("code", code);
    scene.step("set", "new").refused(code);
    if scene.writ.workspace.root.exists() {
        scene.assert_version("old");
    }
    took
}

fn a_pause_survives_a_restart_and_holds_back_completion() {
    let mut scene = Scene::new();
    let name = scene.report()["agent"].as_str().unwrap().to_owned();
    let ways: [[&[&str]; 2]; 3] = [
        [&["pause"], &["resume"]],
        [&["pause", JOB], &["resume", JOB]],
        [&["agents", "pause", &name], &["agents", "resume", &name]],
    ];
    for [pause, resume] in ways {
        scene.agent.start(JOB).ok();
        scene.agent.verify(JOB).has("passed", true);
        scene.writ.run(pause).ok();
        scene.agent.finish(JOB).refused("paused").says(&resume.join(" "));
        scene.writ.restart();
        scene.step("set", "new").refused("paused");
        scene.writ.run(resume).ok();
        scene.reconcile().has("state", "running");
        scene.complete();
    }
}

fn a_stopped_supervisor_holds_up_neither_the_next_step_nor_a_restart() {
    let mut scene = Scene::new();
    scene.step("set", "one").ok();
    stop_supervisors(&scene.writ);
    scene.step("set", "two").has("outcome", "succeeded");

    for victim in [Victim::Broker, Victim::Launcher] {
        stop_supervisors(&scene.writ);
        victim.kill(&scene.writ, scene.agent.process());
        victim.revive(&mut scene);
        scene.reconcile().has("state", "running");
        scene.step("set", &format!("after-{victim:?}")).has("outcome", "succeeded");
    }
}

fn a_stopped_launcher_ends_with_its_instance() {
    let writ = Writ::start();
    let launcher = writ.launcher();
    launcher.signal(Signal::STOP);
    eventually("the launcher stops", || launcher.status("State").starts_with('T'));
    writ.stop();
    assert!(!launcher.is_alive());
}

fn a_stopped_launcher_is_continued_for_the_next_job() {
    let writ = Writ::start();
    writ.grant("id = 'j'\ntitle = 'T'\nworkspace = '.'\nsteps.idle.run = ['true']\nchecks.ok.run = ['true']");
    let (launcher, mut agent) = (writ.launcher(), writ.mcp());
    launcher.signal(Signal::STOP);
    eventually("the launcher stops", || launcher.status("State").starts_with('T'));
    agent.start("j").ok();
    agent.step("j", "idle", json!({})).has("outcome", "succeeded");
}

fn operators_are_served_however_many_connections_agents_hold() {
    let mut scene = Scene::new();
    scene.grant(STUBBORN);
    let broker = scene.writ.broker();
    let mut lower_limit = scene.writ.command_as(broker.uid().unwrap(), needs::program("prlimit"));
    lower_limit.args(["--nofile=80:80", &format!("--pid={}", broker.pid)]).run().ok();
    let (call, tree) = start_stubborn(&mut scene);

    let socket = scene.writ.layout.agent_socket();
    let connect = || (0..120).map(|_| UnixStream::connect(&socket).unwrap()).collect::<Vec<_>>();
    let _held = as_user(scene.writ.agent, connect);
    for arguments in [&["status"][..], &["grants", "revoke", JOB]] {
        let mut operator = scene.writ.command_as(scene.writ.operator, needs::program("timeout"));
        operator.args(["30", "writ"]).args(arguments).run().ok();
    }
    wait_for_end(tree);
    scene.agent.read(call).has("code", "grant_revoked");
}
