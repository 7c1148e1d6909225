//! `writ demo --web`: a temporary instance with its page, and something of each kind in its inbox.

use super::stage::Stage;
use super::{BUG, FIX, JOB};
use crate::context::Context;
use crate::operate::style::shell_word;
use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use std::fs;
use std::net::TcpListener;
use std::process::ExitCode;

pub fn run(context: &Context) -> Result<ExitCode> {
    // Caught before there is anything to clean up.
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let stage = Stage::build()?;
    // It takes connections and never answers.
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let demo = Demo { stage: &stage, silent_port: silent.local_addr()?.port() };
    demo.review()?;
    demo.stuck_work()?;
    demo.requests()?;

    let origin = format!("http://localhost:{}", TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
    stage.operator(&["web", "enable", "--origin", &origin])?;
    let link = demo.operator(&["passkey", "add"])?["link"].take();
    let link = link.as_str().context("`writ passkey add` gave no link")?;
    let directory = stage.root().join("instance");
    context.show(&json!({ "link": link, "origin": origin, "dir": directory }), || {
        format!(
            "A temporary instance is running, with something of each kind in its inbox.\n\
             Open this in a browser on this machine, and add a passkey:\n\n    {link}\n\n\
             For commands, or another link: export WRIT_DIR={}\n\
             Ctrl-C stops the instance and removes it.",
            shell_word(&directory)
        )
    })?;
    signals.forever().next();
    Ok(ExitCode::SUCCESS)
}

struct Demo<'a> {
    stage: &'a Stage,
    silent_port: u16,
}

impl Demo<'_> {
    fn review(&self) -> Result<()> {
        let example = fs::read_to_string(self.stage.workspace().join("writ.toml"))?;
        self.start(JOB, &example.replace("10m", "8h"))?;
        self.step(JOB, "file.edit", json!({ "path": "src/leap.sh", "old": BUG, "new": FIX }))?;
        let add_test = "echo 'sh src/leap.sh 2100 | grep -x no' > tests/far.sh; sh tests/far.sh";
        self.step(JOB, "shell", json!({ "command": add_test }))?;
        self.agent("work_verify", json!({ "job": JOB }))?;
        let note = "1900 was taken for a leap year. I fixed the rule, and added a test for 2100.";
        self.agent("work_finish", json!({ "job": JOB, "note": note })).map(drop)
    }

    fn stuck_work(&self) -> Result<()> {
        let service = format!(
            "services.chat = {{ url = 'http://localhost:{}', allow = ['POST /'] }}",
            self.silent_port
        );
        let post =
            "steps.post = { http = { service = 'chat', method = 'POST', path = '/' }, timeout = '1s' }";
        self.start("announce", &job("announce", "Announce the release", &[&service, post]))?;
        self.step("announce", "post", json!({}))?;

        let stamp =
            "steps.stamp = { run = ['sh', '-c', 'echo 1.4.0 >VERSION'], write = ['VERSION'], hold = true }";
        self.start("release", &job("release", "Cut release 1.4.0", &[stamp]))?;
        self.agent("work_step", json!({ "job": "release", "step": "stamp", "wait": 1 }))?;

        self.start("migrate", &job("migrate", "Move the settings to the new format", &[]))?;
        let note = "Two settings have the same new name. I need to know which one wins.";
        self.agent("work_finish", json!({ "job": "migrate", "disposition": "block", "note": note }))?;

        self.start("tidy", &job("tidy", "Tidy the sources", &["write = ['src/**']", "pin = ['tests/**']"]))?;
        fs::write(self.stage.root().join("tidy/tests/run.sh"), "exit 0\n")?;
        self.agent("work_verify", json!({ "job": "tidy" })).map(drop)
    }

    fn requests(&self) -> Result<()> {
        self.start("docs", &job("docs", "Write the user's guide", &["write = ['docs/**']", "[shell]"]))?;
        let build = "for page in $(seq 600); do echo \"Building page $page\"; sleep 1; done";
        self.agent(
            "work_step",
            json!({ "job": "docs", "step": "shell", "params": { "command": build }, "wait": 1 }),
        )?;
        let reason = "The guide needs a theme from PyPI, and the README should link to it.";
        let net = ["pypi.org:443", "files.pythonhosted.org:443"];
        self.agent(
            "work_request",
            json!({ "job": "docs", "reason": reason, "write": ["README.md"], "net": net }),
        )?;

        let (title, workspace) = ("Lint the scripts", self.stage.add_project("lint")?);
        let parts = ["write = ['src/**', 'tests/**']", "steps.lint.run = ['sh', '-n', 'src/leap.sh']"];
        let file = job("lint", title, &parts).replace("'.'", &json!(workspace).to_string());
        let reason = "Nothing checks the scripts' syntax yet.";
        self.agent(
            "contract_propose",
            json!({ "type": "external_action", "title": title, "reason": reason, "job": file }),
        )?;
        let (title, reason) = ("Compare three date libraries", "One of them might replace our own rule.");
        let payload = json!({ "sources": ["their manuals"] });
        self.agent(
            "contract_propose",
            json!({ "type": "research", "title": title, "reason": reason, "payload": payload }),
        )?;
        let question = "Should the guide use British or American spelling?";
        self.agent("ask_owner", json!({ "job": "docs", "question": question, "wait": 0 })).map(drop)
    }

    /// Grants the job in a project of its own, with no completion grant, and starts it.
    fn start(&self, id: &str, job: &str) -> Result<()> {
        let file = self.stage.add_project(id)?.join("writ.toml");
        fs::write(&file, job)?;
        let file = file.to_string_lossy();
        let digest = self.operator(&["prepare", &file])?["digest"].take();
        self.operator(&["authorize", &file, "--digest", digest.as_str().unwrap_or_default()])?;
        let started = self.agent("work_start", json!({ "job": id }))?;
        ensure!(started["ok"] == true, "The demo cannot go on: {}", started["message"]);
        Ok(())
    }

    fn step(&self, job: &str, step: &str, params: Value) -> Result<Value> {
        self.agent("work_step", json!({ "job": job, "step": step, "params": params }))
    }

    /// A refusal is a result too, since some of what waits comes of one.
    fn agent(&self, tool: &str, arguments: Value) -> Result<Value> {
        let output = self.stage.as_the_agent(&["--json", "call", tool, &arguments.to_string()]).output()?;
        serde_json::from_slice(&output.stdout).with_context(|| format!("`writ call {tool}` gave no result"))
    }

    fn operator(&self, args: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&self.stage.operator(&[&["--json"], args].concat())?)?)
    }
}

fn job(id: &str, title: &str, parts: &[&str]) -> String {
    let check = "checks.syntax.run = ['sh', '-n', 'src/leap.sh']";
    format!(
        "id = '{id}'\ntitle = \"{title}\"\nworkspace = '.'\nexpires = '8h'\nlimits.lease = '8h'\n{check}\n{}\n",
        parts.join("\n")
    )
}
