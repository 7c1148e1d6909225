//! Random file operations in real steps. The step itself reports what its view holds at the end.

use crate::job::{ID, Job, in_both_modes};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use std::collections::BTreeMap;
use writ_protocol::Digest;
use writ_testkit::*;

const GRANTED: [&str; 2] = ["a/", "b/a/"];
const LIST: &str = "find . -mindepth 1 -printf '%P\t%y %m %l\n'; find . -type f -exec sha256sum {} +";

pub fn tests() -> Vec<Test> {
    let mut tests = long_tests![the_commit_equals_the_view_for_many_seeds];
    let name = "the_commit_equals_the_view_on_granted_paths_and_touches_nothing_else";
    tests.extend(in_both_modes(module_path!(), name, |writ| play(writ, 1, 30)));
    tests
}

fn the_commit_equals_the_view_for_many_seeds() {
    for seed in 2..42 {
        play(
            &Setup { single_user: seed % 2 == 0 || !needs::is_root(), ..Setup::default() }.start(),
            seed,
            50,
        );
    }
}

/// Few names, so that operations meet: a file where a directory was, a rename onto a deleted name.
fn operation() -> impl Strategy<Value = String> {
    let path = || {
        prop::collection::vec(prop::sample::select(&["a", "a", "b", "c"][..]), 1..=4)
            .prop_map(|it| it.join("/"))
    };
    (0..17, path(), path(), 0..1000_usize).prop_map(|(kind, p, q, n)| match kind {
        0 | 1 => format!("mkdir -p $(dirname {p}); echo {n} >{p}"),
        2 => format!("echo {n} >>{p}"),
        3 => format!("mkdir -p {p}"),
        4 => format!("rm -rf {p}"),
        5 => format!("rm -rf {p}; mkdir {p}"),
        6 => format!("rm -rf {p}; echo {n} >{p}"),
        7 | 8 => format!("mv -T {p} {q}"),
        9 => format!("mv -T {p} swap; mv -T {q} {p}; mv -T swap {q}"),
        10 => format!("rm -rf {q}; mv -T {p} {q}"),
        11 => format!("ln -sfT {} {p}", ["a", "b", "c/a"][n % 3]),
        12 => format!("ln -T {p} {q}"),
        13 => format!("test -f {p} && chmod {} {p}", [644, 755, 600, 444][n % 4]),
        14 => format!("test -d {p} && chmod {} {p}", [755, 700, 750, 555][n % 4]),
        15 => format!("touch {} {p}", ["-c", "-ch"][n % 2]),
        _ => format!("cp -rT {p} {q}"),
    })
}

type Listing = BTreeMap<String, String>;

fn parse(output: &str) -> Listing {
    let mut listing = Listing::new();
    for line in output.lines() {
        match (line.split_once('\t'), line.split_once("  ./")) {
            (Some((path, facts)), _) => drop(listing.insert(path.to_owned(), facts.to_owned())),
            (_, Some((digest, path))) => listing.get_mut(path).unwrap().push_str(&digest[..8]),
            _ => panic!("not part of a listing: {line}"),
        }
    }
    listing
}

fn real(workspace: &Workspace) -> Listing {
    let describe = |mode: u32, content: Vec<u8>| match mode >> 12 {
        0o04 => format!("d {:o} ", mode & 0o7777),
        0o12 => format!("l 777 {}", String::from_utf8(content).unwrap()),
        _ => format!("f {:o} {}", mode & 0o7777, &Digest::of(content).hex()[..8]),
    };
    workspace
        .snapshot()
        .into_iter()
        .map(|(path, it)| (path.display().to_string(), describe(it.0, it.1)))
        .collect()
}

fn play(writ: &Writ, seed: u64, steps: usize) {
    for path in ["a/a/a", "a/a/b/c", "a/b", "a/c/a", "b/a/a/b", "b/a/b", "b/b/a", "b/c", "c/a/a", "c/b"] {
        writ.workspace.write(path, path);
    }
    let mut job = Job::start(writ, "write = ['a/**', 'b/a/**']");
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
    let (first, mut commits, mut discards) = (real(&writ.workspace), 0, 0);
    for number in 0..steps {
        let script =
            prop::collection::vec(operation(), 4..16).new_tree(&mut runner).unwrap().current().join("\n");
        let before = real(&writ.workspace);
        let reply = job.sh(&format!("set +e # {number}\n{{\n{script}\n}} 2>/dev/null\n{LIST}")).ok();
        let is_granted = |path: &str| GRANTED.iter().any(|it| path.starts_with(it));
        let mut expected: Listing =
            parse(reply.text("output")).into_iter().filter(|it| is_granted(&it.0)).collect();
        expected.extend(before.into_iter().filter(|it| !is_granted(&it.0)));
        let mut after = real(&writ.workspace);
        // Whether `a` itself stays depends on what took its place, which `a/**` does not grant.
        for top in GRANTED.map(|it| it.trim_end_matches('/')) {
            assert!(after.remove(top).is_none_or(|it| it.starts_with('d')), "{top} after\n{script}");
            expected.remove(top);
        }
        assert_eq!(after, expected, "seed {seed}, step {number}:\n{script}\n{}", reply["discarded"]);
        let count = |field: &str| usize::from(reply[field].as_array().is_some_and(|it| !it.is_empty()));
        (commits, discards) = (commits + count("changed"), discards + count("discarded"));
    }
    assert!(
        commits >= steps / 4 && discards >= steps / 4,
        "too tame: {commits} commits, {discards} discards"
    );
    job.0.call("work_finish", json!({ "job": ID, "disposition": "release" })).ok();
    writ.run(&["undo", ID]).ok();
    assert_eq!(real(&writ.workspace), first, "seed {seed}, after undo");
}
