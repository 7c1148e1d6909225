//! Real Pi and real OpenClaw, with the plugins that `writ connect` installs.

use crate::host::{Host, Offline, PROMPT, installed};
use crate::model::{Model, Turn};
use crate::project::{self, JOB, SLOW, catalog, named};
use rustix::process::Signal;
use std::process::{Command, Stdio};
use writ_testkit::*;

pub const PI: &str = "pi/node_modules/.bin/pi";
pub const OPENCLAW: &str = "openclaw/node_modules/.bin/openclaw";

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        pi_completes_a_job_and_counts_a_refusal_as_a_failure,
        pi_aborts_a_running_step,
        pi_loads_with_no_broker_and_is_told_to_verify_an_unknown_outcome,
    ];
    tests.extend(long_tests![
        openclaw_completes_a_job_and_counts_a_refusal_as_a_failure,
        openclaw_aborts_a_running_step,
        openclaws_plugin_outlasts_an_upgrade_that_adds_a_tool,
        openclaw_builds_and_validates_the_plugin,
    ]);
    tests
}

pub fn start_pi(writ: &Writ, pi: &mut Command) -> Host {
    let model = Model::listen();
    let provider = json!({ "baseUrl": model.url, "api": "openai-completions", "apiKey": "none", "models": [{ "id": "scripted" }] });
    writ.home(writ.agent)
        .write(".pi/agent/models.json", json!({ "providers": { "test": provider } }).to_string());

    pi.env("PI_OFFLINE", "1").args(["--mode", "rpc", "--no-session", "--model", "test/scripted"]);
    let mut host = Host::start(writ, model, pi.stdin(Stdio::piped()));
    host.type_line(&json!({ "type": "prompt", "message": PROMPT }));
    host
}

fn openclaw(offline: &Offline, writ: &Writ) -> Command {
    let mut command = offline.command(writ, OPENCLAW);
    command.env("OPENCLAW_OFFLINE", "1");
    command
}

/// Connects it with these flags, and then changes its configuration by `edit`.
pub fn start_openclaw(
    offline: &Offline,
    writ: &Writ,
    flags: &[&str],
    edit: impl FnOnce(&str) -> String,
) -> Host {
    let model = Model::listen();
    let models =
        json!([{ "id": "scripted", "name": "scripted", "contextWindow": 128_000, "maxTokens": 4096 }]);
    let provider =
        json!({ "baseUrl": model.url, "api": "openai-completions", "apiKey": "none", "models": models });
    let config = json!({
        "models": { "providers": { "test": provider } },
        "tools": { "toolSearch": false },
        "update": { "checkOnStart": false },
    });
    let (home, file) = (writ.home(writ.agent), ".openclaw/openclaw.json");
    home.write(file, format!("// JSON5\n{config:#}"));
    writ.run_as(writ.agent, &[&["connect", "openclaw", "--yes"], flags].concat()).ok();
    home.write(file, edit(&home.read(file)));
    // Only with a state directory does OpenClaw turn SIGINT into an abort. Without one it just dies.
    home.mkdir("state");
    let args = ["agent", "exec", PROMPT, "--json", "--model", "test/scripted", "--state-dir", "state"];
    Host::start_alone(writ, model, openclaw(offline, writ).args(args))
}

/// Sees that the model is offered the catalog as it is, then does the job with one refusal on the way.
fn do_the_job(writ: &Writ, host: &mut Host) -> Turn {
    let mut turn = host.turn(PROMPT);
    let offered = turn.tools();
    for tool in catalog(writ) {
        let Some(offered) = offered.iter().find(|it| it["name"] == tool["name"]) else { panic!("no {tool}") };
        assert_eq!(offered["description"], tool["description"]);
        assert_eq!(offered["parameters"]["properties"], tool["schema"]["properties"]);
        let required = |schema: &Value| {
            let names = schema["required"].as_array().into_iter().flatten();
            names.map(Value::to_string).collect::<std::collections::BTreeSet<_>>()
        };
        assert_eq!(required(&offered["parameters"]), required(&tool["schema"]));
    }
    assert!(turn.request.to_string().contains("Do, resume or propose a writ job"), "the skill is not shown");
    assert!(writ.json(&["status"])["jobs"][0]["attempt"].is_null(), "loading claimed the job");

    host.call(&mut turn, "work_start", named()).ok();
    host.call(&mut turn, "work_step", project::cheat()).refused("path_denied");
    let call_id = turn.ask("work_step", &project::fix());
    turn = host.turn(PROMPT);
    turn.reply().ok();
    assert_eq!(writ.receipts().last().unwrap()["call_id"], call_id);
    host.call(&mut turn, "work_verify", named()).has("passed", true);
    host.call(&mut turn, "work_finish", named()).has("state", "completed");
    assert_eq!(writ.workspace.read("src/answer"), "42\n");
    turn
}

fn abort_a_step(writ: &Writ, host: &mut Host, abort: impl FnOnce(&mut Host)) {
    let mut turn = host.turn(PROMPT);
    host.call(&mut turn, "work_start", named()).ok();
    turn.ask("work_step", &project::slow());
    let step = writ.worker(SLOW);
    abort(host);
    eventually("the step is stopped", || !step.is_alive() && !writ.receipts().is_empty());
    let receipt = writ.receipts().remove(0);
    assert!(receipt["outcome"] == "failed" && receipt["ran"]["end"] == "killed", "{receipt}");
}

fn connected_to_pi(writ: Writ) -> Writ {
    writ.run_as(writ.agent, &["connect", "pi", "--yes"]).ok();
    writ
}

fn pi_completes_a_job_and_counts_a_refusal_as_a_failure() {
    installed(PI);
    let offline = Offline::enter();
    let writ = connected_to_pi(project::granted());
    let mut pi = start_pi(&writ, &mut offline.command(&writ, PI));
    do_the_job(&writ, &mut pi).say("Done.");
    eventually("Pi ends its turn", || pi.output().contains(r#""agent_end""#));
    let events: Vec<Value> = pi.output().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let ends = events.iter().filter(|event| event["type"] == "tool_execution_end");
    assert_eq!(
        ends.map(|end| end["isError"] == true).collect::<Vec<_>>(),
        [false, true, false, false, false]
    );
}

fn pi_aborts_a_running_step() {
    installed(PI);
    let offline = Offline::enter();
    let writ = project::granted();
    // The package as it is in the repository, which finds writ by PATH and WRIT_DIR.
    let (home, mut pi) = (writ.home(writ.agent), offline.command(&writ, PI));
    home.write("pi/package.json", include_str!("../../plugins/pi/package.json"));
    home.write("pi/index.js", include_str!("../../plugins/pi/index.js"));
    home.write("pi/writ.js", include_str!("../../plugins/pi/writ.js"));
    let path = std::env::join_paths([installed("node/bin"), exe().with_file_name("")]).unwrap();
    pi.args(["--no-builtin-tools", "-e", "./pi"]).env("PATH", path).env("WRIT_DIR", writ.layout.root());
    abort_a_step(&writ, &mut start_pi(&writ, &mut pi), |pi| pi.type_line(&json!({ "type": "abort" })));
}

fn pi_loads_with_no_broker_and_is_told_to_verify_an_unknown_outcome() {
    installed(PI);
    let offline = Offline::enter();
    let writ = connected_to_pi(Writ::start());
    let effects = writ.effects();
    writ.grant(&(project::job(&writ, &effects.tools()) + &effects.step("send")));
    writ.stop();
    let mut pi = start_pi(&writ, &mut offline.command(&writ, PI));
    let mut turn = pi.turn(PROMPT);
    pi.call(&mut turn, "work_start", named()).refused("broker_unavailable");

    writ.restart();
    pi.call(&mut turn, "work_start", named()).ok();
    effects.withhold_answers();
    turn.ask("work_step", &project::step("send", json!({ "word": "once" })));
    eventually("the effect happens", || effects.count("once") == 1);
    writ.mcp().call("work_cancel", json!({ "job": JOB })).ok();
    let turn = pi.turn(PROMPT);
    assert!(turn.result().contains("verify before retrying"), "{}", turn.result());
    turn.reply().has("outcome", "unknown").has("execution", writ.receipts()[0]["execution"].clone());
}

fn openclaw_completes_a_job_and_counts_a_refusal_as_a_failure() {
    installed(OPENCLAW);
    let offline = Offline::enter();
    let writ = project::granted();
    let mut host = start_openclaw(&offline, &writ, &[], str::to_owned);
    let turn = do_the_job(&writ, &mut host);
    let output = host.finish(turn);
    let summary =
        output.split_once(r#""toolSummary":"#).unwrap_or_else(|| panic!("no summary in {output}")).1;
    let summary: Value = serde_json::Deserializer::from_str(summary).into_iter().next().unwrap().unwrap();
    assert!(summary["calls"] == 5 && summary["failures"] == 1, "{summary}");
}

fn openclaw_aborts_a_running_step() {
    installed(OPENCLAW);
    let offline = Offline::enter();
    let writ = project::granted();
    abort_a_step(&writ, &mut start_openclaw(&offline, &writ, &[], str::to_owned), |host| {
        host.process().signal(Signal::INT)
    });
}

fn openclaws_plugin_outlasts_an_upgrade_that_adds_a_tool() {
    installed(OPENCLAW);
    let (offline, writ) = (Offline::enter(), project::granted());
    let (home, manifest) = (writ.home(writ.agent), ".openclaw/writ/openclaw.plugin.json");
    let mut host = start_openclaw(&offline, &writ, &[], |config| {
        home.write(manifest, home.read(manifest).replace("\"work_request\",", ""));
        config.to_owned()
    });
    let mut turn = host.turn(PROMPT);
    host.call(&mut turn, "work_start", named()).ok();
    host.call(&mut turn, "ask_owner", json!({ "question": "Is it there?", "wait": 0 })).ok();
}

fn openclaw_builds_and_validates_the_plugin() {
    installed(OPENCLAW);
    let offline = Offline::enter();
    let writ = Writ::start();
    writ.run_as(writ.agent, &["connect", "openclaw", "--yes"]).ok();
    let (home, manifest) = (writ.home(writ.agent), ".openclaw/writ/openclaw.plugin.json");
    let shipped = home.read(manifest);
    for verb in ["build", "validate"] {
        let mut command = openclaw(&offline, &writ);
        command
            .current_dir(home.path(".openclaw/writ"))
            .args(["plugins", verb, "--entry", "./index.js"])
            .run()
            .ok();
    }
    assert_eq!(home.read(manifest), shipped);
}
