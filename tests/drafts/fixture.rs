//! A small repository, and a job with a shell on it.

use std::process::Command;
use writ_testkit::*;

pub const JOB: &str = "j";
/// The check fails if a source says BAD, and also if one says LEFT while another says RIGHT.
const SUITE: &str = "! grep -rq BAD src && ! { grep -rq LEFT src && grep -rq RIGHT src; }\n";
pub const CHECK: &str = "[checks.suite]\nrun = ['sh', 'tests/run.sh']";

pub struct Draft {
    pub agent: Mcp,
    pub writ: Writ,
}

/// One instance with separate uids where the test has root, and one in single-user mode.
pub fn each_mode(test: impl Fn(Writ)) {
    if needs::is_root() {
        test(Writ::start());
    }
    test(Setup { single_user: true, ..Setup::default() }.start());
}

/// Twenty numbered lines, with some of them replaced.
pub fn lines(replaced: &[(usize, &str)]) -> String {
    let line = |number| match replaced.iter().find(|(at, _)| *at == number) {
        Some((_, text)) => format!("{text}\n"),
        None => format!("{number}\n"),
    };
    (1..=20).map(line).collect()
}

pub fn fill(workspace: &Workspace) {
    workspace
        .write("src/a", lines(&[]))
        .write("src/b", "b\n")
        .write("tests/run.sh", SUITE)
        .write("README", "hello\n");
}

/// Makes the workspace a repository with one commit.
pub fn commit_all(writ: &Writ) {
    needs::program("git");
    let identity = "git config user.name n; git config user.email n@example.org";
    writ.sh(
        &writ.workspace,
        &format!(
            "git init -q -b main; {identity}; echo '*.toml' > .gitignore; git add .; git commit -qm first"
        ),
    );
}

/// `top` goes among the job's own keys, and `rest` continues `[shell]`.
pub fn job(top: &str, rest: &str) -> String {
    format!(
        "id = '{JOB}'\nworkspace = '.'\nwrite = ['src/**', 'tests/**']\npin_existing = ['tests/**']\n{top}\n{CHECK}\n[shell]\n{rest}\n"
    )
}

impl Draft {
    pub fn new() -> Self {
        Self::with(Writ::start(), "", "")
    }

    #[track_caller]
    pub fn with(writ: Writ, top: &str, rest: &str) -> Self {
        fill(&writ.workspace);
        Self::of(writ, &job(top, rest))
    }

    #[track_caller]
    pub fn of(writ: Writ, job: &str) -> Self {
        writ.grant(job);
        let mut agent = writ.mcp();
        agent.start(JOB).ok();
        Self { agent, writ }
    }

    pub fn send(&mut self, line: &str) -> u64 {
        self.agent.send_step(JOB, "shell", json!({ "command": line }))
    }

    #[track_caller]
    pub fn run(&mut self, line: &str) -> Reply {
        let call = self.send(line);
        self.agent.read(call)
    }

    /// Asserts success, and gives the output.
    #[track_caller]
    pub fn ok(&mut self, line: &str) -> String {
        self.run(line).ok().text("output").to_owned()
    }

    /// `writ sh`, as the agent's user.
    pub fn writ_sh(&self, line: &str) -> Command {
        self.writ.writ_as(self.writ.agent, &["sh", JOB, "-c", line])
    }

    #[track_caller]
    pub fn verify_and_finish(&mut self) -> Reply {
        self.agent.verify(JOB).has("passed", true);
        self.agent.finish(JOB)
    }

    #[track_caller]
    pub fn land(&mut self) {
        self.verify_and_finish().has("state", "completed");
        assert!(!self.writ.run(&["status", JOB]).ok().stdout.contains("suite stale"));
    }

    #[track_caller]
    pub fn report(&self) -> Value {
        self.writ.json(&["status", JOB])["jobs"][0].take()
    }

    /// The paths that `writ diff` shows.
    #[track_caller]
    pub fn diff(&self) -> Vec<String> {
        let files = self.writ.json(&["diff", JOB]);
        files.as_array().unwrap().iter().map(|file| file["path"].as_str().unwrap().to_owned()).collect()
    }

    /// The receipts of one kind: `command`, `step`, `merge` or `landing`.
    pub fn receipts(&self, kind: &str) -> Vec<Value> {
        self.writ.receipts().into_iter().filter(|receipt| receipt["draft"] == kind).collect()
    }

    #[track_caller]
    pub fn renew(&self) {
        let digest = self.writ.json(&["grants", "renew", JOB, "--show"])["digest"].take();
        self.writ.run(&["grants", "renew", JOB, "--digest", digest.as_str().unwrap(), "--complete"]).ok();
    }
}
