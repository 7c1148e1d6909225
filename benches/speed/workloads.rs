//! Real work in a step, beside the same work with no sandbox.

use crate::job::{Job, workspace};
use crate::measure::{Row, fetched, medians, paused, program, run};
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use writ_testkit::{Run, Workspace, Writ, json};

const GIGABYTE: usize = 1_000_000_000;

/// One for the job, and one to use directly.
fn two_copies(writ: &Writ, source: &Path) -> [Workspace; 2] {
    ["inside", "outside"].map(|name| {
        let copy = workspace(writ, name);
        run(Command::new("cp").arg("-r").arg(source.join(".")).arg(&copy.root));
        copy
    })
}

/// A job on one copy of a crate, whose file ends with `tables`, and `cargo test` on the other copy.
fn with_cargo(writ: &Writ, [_, outside]: &[Workspace; 2], tables: impl Fn(&str) -> String) -> (Job, Command) {
    let toolchain = Command::new("rustc").args(["--print", "sysroot"]).run().ok().stdout.trim().to_owned();
    let (cargo, path) = (format!("{toolchain}/bin/cargo"), format!("{toolchain}/bin:/usr/bin:/bin"));
    let keys = format!("tools = [{toolchain:?}]\ncache = ['target']\nenv.PATH = {path:?}");
    let job = Job::start(writ, "inside", &format!("{keys}\n{}", tables(&cargo)));
    let mut bare = writ.command_as(outside.owner, cargo);
    bare.args(["test", "--offline"]).env("PATH", path).current_dir(&outside.root);
    (job, bare)
}

pub fn cargo_test_in_the_shell() -> Result<Vec<Row>, String> {
    let (source, writ) = (fetched("crate")?, Writ::start());
    let copies = two_copies(&writ, &source);
    let (mut job, mut bare) = with_cargo(&writ, &copies, |_| "[shell]\nwrite = ['**']".to_owned());
    let mut ours = || {
        job.step("shell", json!({ "command": "echo // edited >> src/lib.rs" }));
        paused(|| job.step("shell", json!({ "command": "cargo test --offline" })))
    };
    let mut theirs = || {
        writ.sh(&copies[1], "echo // edited >> src/lib.rs");
        paused(|| run(&mut bare))
    };
    let [ours, theirs] = medians(21, [&mut ours, &mut theirs]);
    Ok(vec![Row::ratio(
        "`cargo test` of strsim after an edit, in the shell",
        ours,
        ("no sandbox", theirs),
        1.1,
    )])
}

pub fn cargo_test() -> Result<Vec<Row>, String> {
    let (source, writ) = (fetched("crate")?, Writ::start());
    let copies = two_copies(&writ, &source);
    let (mut job, mut bare) =
        with_cargo(&writ, &copies, |cargo| format!("[steps.test]\nrun = [{cargo:?}, 'test', '--offline']"));
    let [inside, outside] = copies;

    let edit = |copy: &Workspace| {
        copy.write("src/lib.rs", copy.read("src/lib.rs") + "// edited\n");
    };
    let mut ours = || {
        edit(&inside);
        paused(|| job.step("test", json!({})))
    };
    let mut theirs = || {
        edit(&outside);
        paused(|| run(&mut bare))
    };
    let [ours, theirs] = medians(21, [&mut ours, &mut theirs]);
    Ok(vec![Row::ratio("`cargo test` of strsim after an edit", ours, ("no sandbox", theirs), 1.1)])
}

pub fn python_suite() -> Result<Vec<Row>, String> {
    let (source, python, writ) = (fetched("python")?, program("python3")?, Writ::start());
    let mut commands = two_copies(&writ, &source).map(|copy| {
        let mut command = writ.command_as(copy.owner, &python);
        command.args(["-m", "unittest"]).current_dir(&copy.root);
        command
    });
    // Both copies get their bytecode, as a checkout that someone works in has.
    commands.iter_mut().for_each(run);
    let mut job = Job::start(&writ, "inside", &format!("[steps.test]\nrun = [{python:?}, '-m', 'unittest']"));
    let [ours, theirs] = medians(
        31,
        [&mut || paused(|| job.step("test", json!({}))), &mut || paused(|| run(&mut commands[1]))],
    );
    Ok(vec![Row::ratio("The Python suite of idna", ours, ("no sandbox", theirs), 1.1)])
}

pub fn tunnel() -> Result<Vec<Row>, String> {
    let (curl, server) = (program("curl")?, TcpListener::bind("127.0.0.1:0").unwrap());
    let address = server.local_addr().unwrap();
    std::thread::spawn(move || {
        let block = vec![0; GIGABYTE / 1000];
        for mut client in server.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let head =
                write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {GIGABYTE}\r\nConnection: close\r\n\r\n");
            let _: io::Result<()> = head.and_then(|()| (0..1000).try_for_each(|_| client.write_all(&block)));
        }
    });
    let (writ, url) = (Writ::start(), format!("http://{address}/"));
    let step = |name, flag| {
        let argv = format!("[{curl:?}, '-sSf', '{flag}', '-o', '/dev/null', {url:?}]");
        format!("[steps.{name}]\nrun = {argv}\nnet = ['{address}']\nread_only = true\n")
    };
    let steps =
        step("tunnel", "--proxytunnel") + &step("proxy", "--no-proxytunnel") + &step("tcp", "--noproxy', '*");
    let mut job = Job::start(&writ, "get", &steps);
    let mut direct = Command::new(&curl);
    direct.env_clear().args(["-sSf", "-o", "/dev/null", &url]);
    let row = |(name, measure)| {
        let [ours, theirs] =
            medians(7, [&mut || paused(|| job.step(name, json!({}))), &mut || paused(|| run(&mut direct))]);
        Row::ratio(measure, ours, ("direct", theirs), 2.0)
    };
    let ways = [
        ("tunnel", "A 1 GB download through a tunnel"),
        ("proxy", "The same by plain HTTP proxying"),
        ("tcp", "The same over plain TCP"),
    ];
    Ok(ways.map(row).into())
}
