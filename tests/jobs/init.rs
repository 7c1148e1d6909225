//! `writ init` on tiny real projects, whose tests then run in the sandbox on this machine's toolchains.

use std::os::unix::fs::MetadataExt;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_rust_project_is_fixed_under_the_job_that_init_wrote,
        a_python_project_is_fixed_under_the_job_that_init_wrote,
        a_python_venv_is_used_where_there_is_one,
        a_node_project_is_fixed_under_the_job_that_init_wrote,
        a_go_project_is_fixed_under_the_job_that_init_wrote,
        toolchains_in_the_home_directory_are_found_without_a_path,
        init_never_overwrites_and_names_its_templates,
    ]
}

/// Runs `init` and `authorize` as whoever runs the tests, since the toolchains are theirs. Then the
/// agent mends `source`, where `a - b` should be `a + b`.
fn fix(writ: &Writ, language: &str, source: &str) {
    writ.workspace.write(".env", "TOKEN=private");
    let as_tester = |args: &[&str]| {
        let mut command = writ.writ_as(rustix::process::geteuid().as_raw(), &[&["--json"], args].concat());
        for name in ["HOME", "PATH", "CARGO_HOME", "RUSTUP_HOME", "PYENV_VERSION"] {
            command.envs(std::env::var_os(name).map(|it| (name, it)));
        }
        command.run().ok().json()
    };
    assert_eq!(as_tester(&["init"])["template"], language);
    assert_eq!(writ.workspace.path("writ.toml").metadata().unwrap().uid(), writ.workspace.owner);
    let prepared = as_tester(&["prepare"]);
    as_tester(&["authorize", "--complete", "--digest", prepared["digest"].as_str().unwrap()]);
    let mut expected = writ.workspace.snapshot();
    expected.get_mut(std::path::Path::new(source)).unwrap().1 =
        writ.workspace.read(source).replace("a - b", "a + b").into();

    let (job, mut agent) = (prepared["job"].as_str().unwrap(), writ.mcp());
    let test = json!({ "job": job, "step": "test", "wait": 240 });
    agent.start(job).ok();
    agent.call("work_step", test.clone()).has("outcome", "failed").says("adds");
    assert_eq!(agent.step(job, "file.read", json!({ "path": ".env" })).body["ok"], false);
    agent.step(job, "file.edit", json!({ "path": source, "old": "a - b", "new": "a + b" })).ok();
    agent.call("work_step", test).has("outcome", "succeeded");
    agent.call("work_verify", json!({ "job": job, "wait": 240 })).has("passed", true);
    agent.finish(job).has("state", "completed");
    assert_eq!(writ.workspace.snapshot(), expected);
}

fn a_rust_project_is_fixed_under_the_job_that_init_wrote() {
    needs::program("cargo");
    let writ = Writ::start();
    writ.workspace
        .write("Cargo.toml", "[package]\nname = 'calc'\nversion = '0.1.0'\nedition = '2021'\n")
        .write("src/lib.rs", "pub fn add(a: i32, b: i32) -> i32 { a - b }\n")
        .write("tests/add.rs", "#[test]\nfn adds() { assert_eq!(calc::add(2, 1), 3); }\n");
    fix(&writ, "rust", "src/lib.rs");
}

fn python_project() -> Writ {
    needs::program("python3");
    let writ = Writ::start();
    let test = "import unittest, calc\nclass T(unittest.TestCase):\n    def test_adds(self):\n        assert calc.add(2, 1) == 3\n";
    writ.workspace
        .write("pyproject.toml", "[project]\nname = 'calc'\nversion = '1'\n")
        .write("src/calc/__init__.py", "def add(a, b):\n    return a - b\n")
        .write("tests/test_calc.py", test);
    writ
}

fn a_python_project_is_fixed_under_the_job_that_init_wrote() {
    fix(&python_project(), "python", "src/calc/__init__.py");
}

fn a_python_venv_is_used_where_there_is_one() {
    let writ = python_project();
    let mut venv = std::process::Command::new("python3");
    venv.args(["-m", "venv", "--without-pip"]).arg(writ.workspace.path(".venv")).run().ok();
    fix(&writ, "python", "src/calc/__init__.py");
    assert!(writ.workspace.read("writ.toml").contains("run = [\".venv/bin/python\""));
}

fn a_node_project_is_fixed_under_the_job_that_init_wrote() {
    needs::program("npm");
    let writ = Writ::start();
    let test = "require('node:test')('adds', () => require('node:assert').equal(require('..')(2, 1), 3));\n";
    writ.workspace
        .write("package.json", r#"{ "name": "calc", "scripts": { "test": "node --test" } }"#)
        .write("index.js", "module.exports = (a, b) => a - b;\n")
        .write("test/add.js", test);
    fix(&writ, "node", "index.js");
}

fn a_go_project_is_fixed_under_the_job_that_init_wrote() {
    needs::program("go");
    let writ = Writ::start();
    let test =
        "package calc\nimport \"testing\"\nfunc Test_adds(t *testing.T) { if Add(2, 1) != 3 { t.Fail() } }\n";
    writ.workspace
        .write("go.mod", "module calc\ngo 1.18\n")
        .write("calc.go", "package calc\nfunc Add(a, b int) int { return a - b }\n")
        .write("calc_test.go", test);
    fix(&writ, "go", "calc.go");
}

fn toolchains_in_the_home_directory_are_found_without_a_path() {
    let writ = Setup::default().stopped();
    let home = writ.home(writ.operator);
    let programs = ".cargo/bin/cargo .cargo/bin/rustup .pyenv/shims/python3 .pyenv/versions/3.12.4/bin/python3 \
        .nvm/versions/node/v20.9.0/bin/node .nvm/versions/node/v20.11.0/bin/node .nvm/versions/node/v22.1.0/bin/node";
    programs.split(' ').for_each(|it| _ = home.script(it, "#!/bin/sh\n"));
    home.mkdir(".rustup").write(".pyenv/version", "3.12\n").write(".nvm/alias/default", "20\n");
    let expected: [(&str, &[&str]); 3] = [
        (
            "rust",
            &["tools = [\"~/.rustup\"]", "\"~/.cargo/credentials.toml\"", "CARGO_TARGET_DIR = \"~/.cache/"],
        ),
        ("python", &["tools = [\"~/.pyenv/versions/3.12.4\"]"]),
        ("node", &["tools = [\"~/.nvm/versions/node/v20.11.0\"]"]),
    ];
    for (language, lines) in expected {
        writ.writ_as(writ.operator, &["init", language, "--out", language]).env("PATH", "").run().ok();
        let job = writ.workspace.read(language);
        assert!(lines.iter().all(|it| job.contains(it)), "{job}");
    }
}

fn init_never_overwrites_and_names_its_templates() {
    let writ = Setup::default().stopped();
    writ.run(&["init", "ngnix"]).fails("Did you mean `nginx`?");
    writ.run(&["init", "--list"]).ok().says("service-triage");
    writ.run(&["init"]).ok().says("put in your own test command");
    let first = writ.workspace.read("writ.toml");
    writ_protocol::jobfile::parse(first.as_bytes()).unwrap();
    writ.run(&["init", "nginx"]).fails("already exists");
    assert_eq!(writ.workspace.read("writ.toml"), first);
}
