//! Many callers, a greedy agent, and steps that have no measure.

use crate::fixture::*;
use crate::stops::{STUBBORN, start_stubborn, wait_for_end, within_a_second};
use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use writ_ipc::client::Door;
use writ_protocol::operator::Request;
use writ_protocol::tools::Call;
use writ_testkit::process::Process;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    let quick = tests![
        many_front_ends_lose_no_receipt_and_leave_nothing_growing,
        an_agent_that_floods_or_never_reads_starves_nobody_and_delays_no_revocation,
        a_step_that_prints_ten_gigabytes_meets_its_limit_in_bounded_memory,
        a_step_that_makes_a_million_files_meets_its_limit_in_bounded_memory,
    ];
    quick
        .into_iter()
        .chain(long_tests![
            a_hundred_thousand_steps_leave_nothing_growing,
            a_million_files_meet_the_default_limit_in_bounded_memory
        ])
        .collect()
}

const MILLION_FILES: &str = "cd data && seq 1000000 | xargs touch";
const JOBS: usize = 8;
const FRONT_ENDS: usize = 32;

fn many_front_ends_lose_no_receipt_and_leave_nothing_growing() {
    under_load(5, 5);
}

fn a_hundred_thousand_steps_leave_nothing_growing() {
    println!("{}", under_load(125, 3000));
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Usage {
    kibibytes: usize,
    descriptors: usize,
    mounts: usize,
    processes: usize,
}

fn kibibytes(process: Process, field: &str) -> usize {
    process.status(field).trim_end_matches(" kB").parse().unwrap_or(0)
}

/// Of the instance and its front ends, once sandboxes have stopped coming and going.
fn usage(writ: &Writ, front_ends: &[Mcp]) -> Usage {
    let sample = || {
        let processes: Vec<_> =
            writ.processes().into_iter().chain(front_ends.iter().map(Mcp::process)).collect();
        let sum = |count: &dyn Fn(Process) -> usize| processes.iter().copied().map(count).sum();
        let mounts =
            |it: Process| std::fs::read_to_string(format!("/proc/{}/mountinfo", it.pid)).unwrap_or_default();
        Usage {
            kibibytes: sum(&|it| kibibytes(it, "RssAnon")),
            descriptors: sum(&|it| {
                std::fs::read_dir(format!("/proc/{}/fd", it.pid)).map_or(0, Iterator::count)
            }),
            mounts: sum(&|it| mounts(it).lines().count()),
            processes: processes.len(),
        }
    };
    eventually_some("the instance is at rest", || {
        let first = sample();
        std::thread::sleep(Duration::from_millis(300));
        (sample() == first).then_some(first)
    })
}

/// Each front end runs `warm_up` steps, then `more`. One step in five commits a change.
fn under_load(warm_up: usize, more: usize) -> String {
    needs::root();
    let writ = Writ::start();
    let mut front_ends: Vec<Mcp> = (0..FRONT_ENDS).map(|_| writ.mcp()).collect();
    for job in (0..JOBS).map(|number| format!("j{number}")) {
        let text = format!(
            "id = '{job}'\ntitle = 'Load'\nworkspace = '.'\nwrite = ['out']\nlimits.actions = 100000\n\
             steps.nothing.run = ['true']\nchecks.ok.run = ['true']"
        );
        writ.grant_in(&writ.new_workspace(&job), &text);
        front_ends[0].start(&job).ok();
    }

    let start = Instant::now();
    let mut answered = run_steps(&mut front_ends, 0..warm_up);
    let before = usage(&writ, &front_ends);
    answered.extend(run_steps(&mut front_ends, warm_up..warm_up + more));
    let (took, after) = (start.elapsed(), usage(&writ, &front_ends));

    let figures = format!(
        "{} steps in {took:.0?}\nafter the warm-up: {before:?}\nat the end: {after:?}",
        answered.len()
    );
    assert_eq!(answered.len(), FRONT_ENDS * (warm_up + more));
    let verified = writ.json(&["audit", "verify"]);
    assert_eq!(verified["receipts"], answered.len());
    let log = writ.run(&["log"]).ok().stdout;
    let receipts = log.lines().filter(|line| line.contains("  receipt  ") && line.contains(": succeeded"));
    let recorded =
        receipts.filter_map(|line| Some(line.rsplit_once('(')?.1.trim_end_matches(')').to_owned()));
    assert!(recorded.collect::<BTreeSet<_>>() == answered, "an answered step has no receipt");

    // SQLite's page cache alone may fill to 2 MiB.
    assert!(after.kibibytes <= before.kibibytes + 6 * 1024, "{figures}");
    assert!(after.descriptors <= before.descriptors && after.mounts <= before.mounts, "{figures}");
    assert!(after.processes <= before.processes, "{figures}");
    figures
}

/// Returns the executions that were answered.
fn run_steps(front_ends: &mut [Mcp], rounds: std::ops::Range<usize>) -> BTreeSet<String> {
    let step = |number: usize, front_end: &mut Mcp, round: usize| {
        let key = format!("{number}-{round}");
        let (step, params) = match round % 5 {
            0 => ("file.write", json!({ "path": "out", "content": key })),
            _ => ("nothing", json!({})),
        };
        let call = json!({ "job": format!("j{}", number % JOBS), "step": step, "params": params, "key": key, "wait": 110 });
        let reply = eventually_some("the job takes a step", || {
            Some(front_end.call("work_step", call.clone())).filter(|reply| reply["code"] != "busy")
        });
        reply.has("outcome", "succeeded").has("replayed", false).text("execution").to_owned()
    };
    std::thread::scope(|scope| {
        let threads = front_ends.iter_mut().enumerate().map(|(number, front_end)| {
            let rounds = rounds.clone();
            scope.spawn(move || rounds.map(|round| step(number, front_end, round)).collect::<Vec<_>>())
        });
        threads.collect::<Vec<_>>().into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

/// Connections that are shut when this is dropped, which ends the threads that use them.
struct Flood(Vec<UnixStream>);

impl Flood {
    /// Every connection sends calls without pause. Half of them never read an answer.
    fn start(writ: &Writ, uid: u32) -> Self {
        let connect = || (0..200).map(|_| Door::Agent.connect(&writ.layout).unwrap()).collect();
        let flood = Self(as_user(uid, connect));
        let call = Call {
            tool: "work_list".into(),
            arguments: json!({}),
            call_id: None,
            mode: Default::default(),
            streams: false,
            no_start: false,
        };
        let calls = writ_ipc::wire::encode(1, &call).unwrap().repeat(100);
        for (number, stream) in flood.0.iter().enumerate().take(16) {
            let (mut writer, mut reader, calls) =
                (stream.try_clone().unwrap(), stream.try_clone().unwrap(), calls.clone());
            assert_ne!(writer.write(&calls).and_then(|_| reader.read(&mut [0])).unwrap(), 0);
            std::thread::spawn(move || while writer.write_all(&calls).is_ok() {});
            if number % 2 == 0 {
                std::thread::spawn(move || std::io::copy(&mut reader, &mut std::io::sink()));
            }
        }
        flood
    }
}

impl Drop for Flood {
    fn drop(&mut self) {
        for stream in &self.0 {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

fn an_agent_that_floods_or_never_reads_starves_nobody_and_delays_no_revocation() {
    needs::root();
    let mut scene = Scene::new();
    let greedy = scene.writ.stranger();
    scene.writ.run_as(0, &["agents", "add", &greedy.to_string()]).ok();
    let _flood = Flood::start(&scene.writ, greedy);

    scene.agent = scene.writ.mcp();
    for version in ["one", "two", "three"] {
        scene.step("set", version).ok();
    }
    within_a_second(|| {
        scene.grant(STUBBORN);
        scene.agent.start(JOB).ok();
        let (call, tree) = start_stubborn(&mut scene);
        let start = Instant::now();
        scene.writ.connect_as(0, Door::Operator).call::<Value>(&Request::Revoke { id: JOB.into() }).unwrap();
        wait_for_end(tree);
        let took = start.elapsed();
        scene.agent.read(call).has("code", "grant_revoked");
        took
    });
    assert_bounded_memory(&scene.writ);
}

#[track_caller]
fn assert_bounded_memory(writ: &Writ) {
    for process in
        [writ.broker(), writ.launcher()].into_iter().chain(writ.jailers()).chain(writ.supervisors())
    {
        let peak = kibibytes(process, "VmHWM");
        assert!(peak < 128 * 1024, "{:?} took {peak} KiB", process.argv());
    }
}

fn meets_its_limit(limits: &str, line: &str) {
    let mut scene = Scene::new();
    scene.grant(&format!("{limits}\n[steps.huge]\nrun = ['sh', '-c', {line:?}]\n"));
    let reply =
        scene.agent.step(JOB, "huge", json!({})).has("outcome", "failed").has("code", "limit_reached");
    assert!(reply.to_string().len() <= writ_protocol::tools::MAX_RESULT);
    assert_bounded_memory(&scene.writ);
    scene.assert_version("old");
    scene.step("set", "new").ok();
}

fn a_step_that_prints_ten_gigabytes_meets_its_limit_in_bounded_memory() {
    meets_its_limit("", "yes | head -c 10G");
}

fn a_step_that_makes_a_million_files_meets_its_limit_in_bounded_memory() {
    meets_its_limit("disk = '16MB'", MILLION_FILES);
}

fn a_million_files_meet_the_default_limit_in_bounded_memory() {
    meets_its_limit("", MILLION_FILES);
}
