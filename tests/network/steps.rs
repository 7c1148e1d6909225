//! What most tests here do: store a secret, grant the job `j`, and look at what came of a step.

use std::path::{Path, PathBuf};
use writ_testkit::process::Process;
use writ_testkit::{Mcp, Output, Reply, Run, Value, Writ, json, needs};

/// Has characters that each encoding spells in its own way.
pub const CANARY: &str = "canary/7Kq2+Zx9=fE4w~Lm8?Tt5>Vb1";

pub fn set_secret(writ: &Writ, name: &str, value: &str, options: &[&str]) -> Output {
    writ.writ_as(writ.operator, &[&["secret", "set", name], options].concat()).run_with(format!("{value}\n"))
}

pub fn job(body: &str) -> String {
    format!("id = 'j'\ntitle = 't'\nworkspace = '.'\n{body}\n[checks.ok]\nrun = ['true']")
}

/// Grants the job `j` with this body, and starts it.
#[track_caller]
pub fn begin(writ: &Writ, body: &str) -> Mcp {
    writ.grant(&job(body));
    started(writ, "j")
}

/// For a job with `tools` that only the user who runs the tests can reach.
#[track_caller]
pub fn grant_as_owner(writ: &Writ, job: &str) {
    writ.authorize(writ.owner(), &writ.workspace.job_file(job), true).ok();
}

#[track_caller]
pub fn started(writ: &Writ, job: &str) -> Mcp {
    let mut agent = writ.mcp();
    agent.start(job).ok();
    agent
}

/// A step `sh` that runs any shell line, with these further keys.
pub fn shell_step(keys: &str) -> String {
    format!(
        "[steps.sh]\nrun = ['sh', '-ec', '{{line}}']\nparams.line.type = 'string'\nread_only = true\n{keys}\n"
    )
}

/// A service `api` that sends the secret `token` as a bearer token.
pub fn service(url: &str, keys: &str) -> String {
    format!(
        "[services.api]\nurl = '{url}'\nsecret = 'token'\nheader = 'Authorization: Bearer {{secret}}'\n{keys}\n"
    )
}

/// Gives a step the service `api` as `$API`.
pub const WITH_API: &str = "services = ['api']\nenv.API = '{service:api}'";

pub trait Steps {
    fn sh(&mut self, line: &str) -> Reply;
    fn run(&mut self, step: &str) -> Reply;
}

impl Steps for Mcp {
    fn sh(&mut self, line: &str) -> Reply {
        self.step("j", "sh", json!({ "line": line }))
    }

    fn run(&mut self, step: &str) -> Reply {
        self.step("j", step, json!({}))
    }
}

/// What the launcher saw of the latest execution.
pub fn last_run(writ: &Writ) -> Value {
    writ.receipts().pop().unwrap()["ran"].take()
}

pub fn egress(writ: &Writ) -> Option<Process> {
    writ.workers().into_iter().find(|it| it.argv() == ["writ", "egress"])
}

/// The toolchain that built these tests.
pub fn rust_toolchain() -> &'static str {
    let root = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    needs::that(root.join("bin/rustc").exists(), "needs rustc beside cargo");
    root.to_str().unwrap()
}

/// Something that `tests/network/install.sh` puts there.
pub fn installed(path: &str) -> PathBuf {
    let root = std::env::var_os("WRIT_TEST_NETWORK").unwrap_or("/opt/writ-test-network".into());
    let path = Path::new(&root).join(path);
    needs::that(path.exists(), "needs tests/network/install.sh");
    path
}

/// Every edit must apply, so that no step is left with a host beyond this machine.
#[track_caller]
pub fn template(writ: &Writ, name: &str, edits: &[(&str, &str)]) -> String {
    writ.run(&["init", name]).ok();
    let written = writ.workspace.read("writ.toml");
    std::fs::remove_file(writ.workspace.path("writ.toml")).unwrap();
    edits.iter().fold(written, |text, (old, new)| {
        assert!(text.contains(old), "the template has no {old}");
        text.replace(old, new)
    })
}
