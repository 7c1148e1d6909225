//! `writ demo`: one job from review to diff, with real processes. Only the agent's choices are scripted.

mod stage;
pub mod web;

use crate::context::{Context, print};
use anyhow::{Context as _, Result, bail, ensure};
use rmcp::model::CallToolRequestParams;
use rmcp::service::RunningService;
use rmcp::{RoleClient, ServiceExt};
use serde_json::{Value, json};
use stage::Stage;
use std::cell::Cell;
use std::process::ExitCode;
use tokio::signal::unix::{SignalKind, signal};
use writ_protocol::instance::SINGLE_USER_WARNING;
use writ_protocol::text;

const JOB: &str = "leap-year";
const BUG: &str = "[ $(($1 % 4)) -eq 0 ]";
const FIX: &str = "[ $(($1 % 4 == 0 && $1 % 100 != 0 || $1 % 400 == 0)) -eq 1 ]";

pub fn run(context: &Context) -> Result<ExitCode> {
    let outcome = super::block_on(async {
        // Caught before there is anything to clean up.
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let stage = Stage::build()?;
        tokio::select! {
            outcome = play(&stage, context.json) => outcome,
            _ = interrupt.recv() => bail!("The demo was interrupted."),
            _ = terminate.recv() => bail!("The demo was stopped."),
        }
    })?;
    context.show(&outcome, || {
        "\nThat is the whole flow, and its directory is gone again.\n\
         For a job of your own, run `writ init --shell` in a project.\n"
            .to_owned()
    })
}

async fn play(stage: &Stage, quiet: bool) -> Result<Value> {
    let mut front_end =
        tokio::process::Command::from(stage.as_the_agent(&["mcp"])).kill_on_drop(true).spawn()?;
    let pipes = front_end.stdout.take().zip(front_end.stdin.take()).context("no pipes to `writ mcp`")?;
    let demo = Demo { stage, client: ().serve(pipes).await?, quiet, scene: Cell::new(0) };

    demo.say(&format!("A temporary instance is running in {}.", stage.root().display()))?;
    demo.say(&match stage.agent {
        Some(uid) => format!("The issuer, the broker, the job and the agent (uid {uid}) are separate users."),
        None => format!("Without root this is {SINGLE_USER_WARNING}."),
    })?;
    demo.grant().await?;
    demo.work().await?;

    demo.scene("The operator comes back, and sees what changed")?;
    let diff = demo.operator(&["diff", JOB])?;
    let file = std::fs::read_to_string(stage.workspace().join("src/leap.sh"))?;
    ensure!(diff.contains(FIX) && file.contains(FIX), "The fix is not in the diff and in the real file.");
    demo.operator(&["status"])?;
    Ok(json!({ "ok": true, "job": JOB, "state": "completed", "diff": diff }))
}

struct Demo<'a> {
    stage: &'a Stage,
    client: RunningService<RoleClient, ()>,
    quiet: bool,
    scene: Cell<u32>,
}

impl Demo<'_> {
    async fn grant(&self) -> Result<()> {
        self.scene("A project has a bug. The operator writes a job, and reads what it would allow")?;
        self.operator(&["prepare", "writ.toml", "--out", "../preview"])?;

        self.scene("Until it is signed, the agent can do nothing")?;
        self.agent("work_start", json!({}), ("code", json!("grant_missing"))).await?;

        self.scene("The operator signs. At a terminal, that is typing AUTHORIZE and COMPLETE")?;
        let preview: Value = serde_json::from_slice(&std::fs::read(self.stage.root().join("preview"))?)?;
        let digest = preview["digest"].as_str().context("`writ prepare` gave no digest")?;
        self.operator(&["authorize", "--preview", "../preview", "--digest", digest, "--complete"]).map(drop)
    }

    async fn work(&self) -> Result<()> {
        let edit = |path, old, new| json!({ "step": "file.edit", "params": { "path": path, "old": old, "new": new } });

        let shell = |line: &str| json!({ "step": "shell", "params": { "command": line } });

        self.scene("The agent starts on a private draft, and runs the tests in its shell. One fails")?;
        self.agent("work_start", json!({}), ("state", json!("running"))).await?;
        self.agent("work_step", shell("sh tests/run.sh"), ("exit_code", json!(1))).await?;

        self.scene("It tries two shortcuts: changing the test, and saying that it is done")?;
        self.agent("work_step", edit("tests/run.sh", "1900 no", "1900 yes"), ("code", json!("path_denied")))
            .await?;
        self.agent("work_finish", json!({}), ("code", json!("proof_missing"))).await?;

        self.scene("So it fixes the bug")?;
        self.agent("work_step", edit("src/leap.sh", BUG, FIX), ("changed", json!(["src/leap.sh"]))).await?;

        self.scene("It adds a test of its own. The owner's files are still untouched")?;
        let add_test = shell("echo 'sh src/leap.sh 2100 | grep -x no' > tests/far.sh; sh tests/far.sh");
        self.agent("work_step", add_test, ("changed", json!(["tests/far.sh"]))).await?;
        let real = std::fs::read_to_string(self.stage.workspace().join("src/leap.sh"))?;
        ensure!(real.contains(BUG), "The real file changed before the draft landed.");
        self.operator(&["diff", JOB, "--stat"])?;

        self.scene("The check passes on the draft, so it lands, and the job is completed")?;
        self.agent("work_verify", json!({}), ("passed", json!(true))).await?;
        self.agent("work_finish", json!({}), ("state", json!("completed"))).await
    }

    /// Calls a tool over MCP, and fails unless one field of the result is as `expected`.
    async fn agent(&self, tool: &'static str, arguments: Value, expected: (&str, Value)) -> Result<()> {
        let mut arguments = arguments.as_object().cloned().unwrap_or_default();
        let step = arguments.get("step").and_then(Value::as_str);
        let path =
            arguments.get("params").and_then(|params| params["path"].as_str().or(params["command"].as_str()));
        self.say(&["   agent>", tool].into_iter().chain(step).chain(path).collect::<Vec<_>>().join(" "))?;

        arguments.insert("job".to_owned(), json!(JOB));
        let reply = self.client.call_tool(CallToolRequestParams::new(tool).with_arguments(arguments)).await?;
        let reply =
            reply.content.first().and_then(|block| block.as_text()).context("a result with no text")?;
        let result: Value = serde_json::from_str(&reply.text)?;
        let (field, value) = expected;
        if result[field] != value {
            let why = [&result["message"], &result["next"]].map(|words| words.as_str().unwrap_or_default());
            bail!(
                "The demo cannot go on: `{field}` is {} and not {value}.\n{}",
                result[field],
                why.join("\n")
            );
        }
        self.quote(&text::visible_lines(&summary(&result)))
    }

    fn operator(&self, args: &[&str]) -> Result<String> {
        let shown: Vec<_> = args.iter().map(|arg| text::clip(arg, 19)).collect();
        self.say(&format!("   operator$ writ {}", shown.join(" ")))?;
        let output = self.stage.operator(args)?;
        self.quote(&output)?;
        Ok(output)
    }

    fn scene(&self, title: &str) -> Result<()> {
        self.scene.update(|number| number + 1);
        self.say(&format!("\n{}. {title}.", self.scene.get()))
    }

    fn quote(&self, lines: &str) -> Result<()> {
        lines.lines().try_for_each(|line| self.say(&format!("{}\n", format!("      {line}").trim_end())))
    }

    fn say(&self, lines: &str) -> Result<()> {
        if self.quiet { Ok(()) } else { print(lines) }
    }
}

/// The parts of a result that tell the story.
fn summary(result: &Value) -> String {
    let word = |value: &Value| writ_protocol::params::word(value);
    if result["ran"] == false {
        return format!("refused ({}): {}", word(&result["code"]), word(&result["message"]));
    }
    let told = |field: &&str| !result[field].is_null() && result[field] != json!([]);
    let fields = ["outcome", "exit_code", "changed", "passed", "state"].into_iter().filter(told);
    let fields: Vec<_> = fields.map(|field| format!("{field}: {}", word(&result[field]))).collect();
    let output = result["output"].as_str().or(result["evidence"][0]["output"].as_str());
    format!("{}\n{}", fields.join(", "), output.unwrap_or_default())
}
