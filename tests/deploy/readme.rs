//! The paths for a coding agent and for an MCP server, typed into a shell as the README has them.

use crate::shell::{Shell, page};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        the_readmes_steps_work_in_one_shell,
        the_readmes_steps_work_in_a_second_shell,
        the_path_for_an_mcp_server_works
    ]
}

const BROKEN: &str = "def add(a, b):\n    return a - b\n";
const TEST: &str = "import unittest\nfrom calc import add\n\n\nclass Add(unittest.TestCase):\n    \
    def test_add(self):\n        self.assertEqual(add(2, 3), 5)\n";

/// The section's commands, in order.
struct Steps {
    /// The first code block, which starts the instance.
    start: Vec<String>,
    /// The second, which ends with the agent connected.
    grant: Vec<String>,
    /// Those between backticks in the paragraph that follows.
    afterwards: Vec<String>,
}

impl Steps {
    fn read() -> Self {
        let readme = page("README.md");
        let (_, section) = readme.split_once("## Start\n").unwrap();
        let [_, start, _, grant, rest, ..] = section.split("```").collect::<Vec<_>>()[..] else {
            panic!("the section does not have two code blocks:\n{section}")
        };
        let lines = |block: &str| block.strip_prefix("sh\n").unwrap().lines().map(str::to_owned).collect();
        let paragraph = rest.trim_start().split("\n\n").next().unwrap();
        let afterwards = paragraph.split('`').skip(1).step_by(2).map(str::to_owned).collect();
        Self { start: lines(start), grant: lines(grant), afterwards }
    }
}

fn the_readmes_steps_work_in_one_shell() {
    follow_the_readme(false);
}

fn the_readmes_steps_work_in_a_second_shell() {
    follow_the_readme(true);
}

fn follow_the_readme(in_second_shell: bool) {
    needs::program("git");
    needs::program("python3");
    let steps = Steps::read();
    let writ = Setup { single_user: true, ..Setup::default() }.stopped();
    let project = &writ.workspace;
    project.write("calc.py", BROKEN).write("test_calc.py", TEST);
    writ.sh(project, "git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm a");

    let mut first = Shell::open(&writ);
    // The executable under test is on the shell's PATH, where `cargo install` would put it.
    for line in steps.start.iter().filter(|line| !line.starts_with("cargo install ")) {
        first.run(line, &[], 0);
    }
    let instance = first.await_instance();

    let mut second = in_second_shell.then(|| Shell::open(&writ));
    if let Some(second) = &mut second {
        second.run(steps.start.iter().find(|line| line.starts_with("export ")).unwrap(), &[], 0);
    }
    let shell = second.as_mut().unwrap_or(&mut first);
    for line in &steps.grant {
        match line.split_whitespace().nth(1).unwrap() {
            "try" => assert!(shell.run(line, &[], 1).contains("-1 != 5")),
            "authorize" => {
                shell.run(line, &[("Type AUTHORIZE", "AUTHORIZE"), ("Type COMPLETE", "COMPLETE")], 0);
            }
            "connect" => assert!(shell.run(line, &[("[y/N]", "y")], 0).contains("Connected")),
            _ => drop(shell.run(line, &[], 0)),
        }
    }

    let job = fix_the_project(&mut hermes(&writ));
    assert_eq!(project.read("calc.py"), BROKEN.replace('-', "+"));

    let [status, diff, undo, kill] = &steps.afterwards[..] else { panic!("{:?}", steps.afterwards) };
    assert!(shell.run(status, &[], 0).contains("completed"));
    assert!(shell.run(&diff.replace("JOB", &job), &[], 0).contains("+    return a + b"));
    shell.run(&undo.replace("JOB", &job), &[], 0);
    assert_eq!(writ.sh(project, "git status --porcelain").stdout, "?? writ.toml\n");
    first.run(kill, &[], 0);
    eventually("the instance has ended", || !instance.0.iter().any(|process| process.is_alive()));
}

fn the_path_for_an_mcp_server_works() {
    let (servers, node) = (needs::installed("servers"), needs::installed("node/bin"));
    let writ = Setup { single_user: true, ..Setup::default() }.stopped();
    writ.workspace.write("a.txt", "words");
    let mut shell = Shell::open(&writ);
    for line in Steps::read().start.iter().filter(|line| !line.starts_with("cargo install ")) {
        shell.run(line, &[], 0);
    }
    let _instance = shell.await_instance();

    let readme = page("README.md");
    let block = readme.split_once("### An MCP server\n").unwrap().1.split("```").nth(1).unwrap();
    for line in block.lines().skip(1) {
        match line.split_whitespace().nth(1).unwrap() {
            // This gives what npm would fetch.
            "install" => shell.run(
                &format!("cp -r {} ~/mcp; PATH={}:$PATH", servers.display(), node.display()),
                &[],
                0,
            ),
            "authorize" => shell.run(line, &[("Type AUTHORIZE", "AUTHORIZE"), ("Type COMPLETE", "")], 0),
            "connect" => shell.run(line, &[("[y/N]", "y")], 0),
            _ => shell.run(line, &[], 0),
        };
    }
    let mut agent = hermes(&writ);
    agent.start("filesystem").ok();
    let held =
        agent.step("filesystem", "filesystem.read_text_file", json!({ "path": "a.txt" })).has("held", true);
    shell.run(&format!("writ approve {}", held.text("execution")), &[("[y/N]", "y")], 0);
    assert_eq!(agent.status("filesystem")["last"]["output"], "words");
}

/// A client that starts the server as `writ connect` has told Hermes to.
fn hermes(writ: &Writ) -> Mcp {
    let config: Value = yaml_serde::from_str(&writ.home(writ.agent).read(".hermes/config.yaml")).unwrap();
    let server = &config["mcp_servers"]["writ"];
    let mut command = writ.command_as(writ.agent, server["command"].as_str().unwrap());
    command.env_clear().args(server["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()));
    for (name, value) in server["env"].as_object().unwrap() {
        command.env(name, value.as_str().unwrap());
    }
    Mcp::spawn(&mut command)
}

/// Does the job as an agent would, and returns its id.
fn fix_the_project(agent: &mut Mcp) -> String {
    let job = agent.call("work_list", json!({})).ok()["jobs"][0]["job"].as_str().unwrap().to_owned();
    agent.start(&job).ok();
    agent.step(&job, "test", json!({})).has("ok", false).says("-1 != 5");
    agent.step(&job, "file.edit", json!({ "path": "calc.py", "old": "a - b", "new": "a + b" })).ok();
    agent.verify(&job).has("passed", true);
    agent.finish(&job).has("state", "completed");
    job
}
