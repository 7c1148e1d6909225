//! Real Codex and real Claude Code, with nobody to approve a call. They work through the MCP tools.

use crate::host::{Host, Offline, PROMPT, installed};
use crate::model::Model;
use crate::package::{self, FETCH, FILE, RIGHT, SERVE, TEST, WRONG};
use crate::project::{named, step};
use writ_testkit::*;

const CODEX: &str = "codex/node_modules/.bin/codex";
const CLAUDE: &str = "claude/node_modules/.bin/claude";

pub fn tests() -> Vec<Test> {
    let mut tests = tests![codex_fixes_a_package_and_needs_no_approval];
    tests.extend(long_tests![claude_code_fixes_a_package_and_needs_no_approval]);
    tests
}

/// `prefix` is what the host puts before the name of one of writ's tools.
fn fix_the_package(writ: &Writ, mut host: Host, prefix: &str) {
    let mut turn = host.turn(PROMPT);
    assert!(turn.request.to_string().contains("durable-work"), "the skill is not shown");
    let mut call = |tool: &str, arguments: Value| host.call(&mut turn, &format!("{prefix}{tool}"), arguments);
    let shell = |command: &str| step("shell", json!({ "command": command }));

    call("work_start", named()).ok();
    call("work_step", shell(TEST)).has("exit_code", 1);
    call("work_step", step("file.search", json!({ "pattern": "current_range" }))).says(FILE);
    call("work_step", step("file.read", json!({ "path": FILE }))).says(WRONG);
    call("work_step", step("file.edit", json!({ "path": FILE, "old": WRONG, "new": RIGHT }))).ok();
    call("work_step", shell(&format!("{SERVE} >/tmp/log 2>&1 &"))).ok();
    call("work_step", shell(FETCH)).says(RIGHT);
    call("work_verify", named()).has("passed", true);
    call("work_finish", named()).has("state", "completed");
    package::assert_landed(writ, &[TEST, SERVE]);
    host.finish(turn);
}

/// Without the one `approval` in the host's `file`, the first call that changes something never reaches writ.
fn run_with_and_without(approval: &str, file: &str, prefix: &str, start: impl Fn(&Writ, &dyn Fn()) -> Host) {
    let writ = package::granted();
    let home = writ.home(writ.agent);
    let withdraw_the_approval = || {
        home.write(file, home.read(file).replace(approval, ""));
    };
    let mut host = start(&writ, &withdraw_the_approval);
    let mut turn = host.turn(PROMPT);
    host.use_tool(&mut turn, &format!("{prefix}work_start"), named());
    host.finish(turn);
    assert!(writ.json(&["status"])["jobs"][0]["attempt"].is_null());

    fix_the_package(&writ, start(&writ, &|| ()), prefix);
}

fn codex_fixes_a_package_and_needs_no_approval() {
    installed(CODEX);
    let (offline, file) = (Offline::enter(), ".codex/config.toml");
    run_with_and_without("default_tools_approval_mode = \"approve\"", file, "mcp__writ.", |writ, edit| {
        let model = Model::listen();
        let config = format!(
            "model = 'scripted'\nmodel_provider = 'test'\n\
             [model_providers.test]\nname = 'test'\nbase_url = '{}'\nwire_api = 'responses'\n",
            model.url
        );
        writ.home(writ.agent).write(file, config);
        writ.run_as(writ.agent, &["connect", "codex", "--yes"]).ok();
        edit();
        Host::start_alone(
            writ,
            model,
            offline.command(writ, CODEX).args(["exec", "--skip-git-repo-check", PROMPT]),
        )
    });
}

fn claude_code_fixes_a_package_and_needs_no_approval() {
    installed(CLAUDE);
    let offline = Offline::enter();
    run_with_and_without("\"mcp__writ\"", ".claude/settings.json", "mcp__writ__", |writ, edit| {
        let model = Model::listen();
        writ.run_as(writ.agent, &["connect", "claude", "--yes"]).ok();
        edit();
        let mut claude = offline.command(writ, CLAUDE);
        claude.env("ANTHROPIC_BASE_URL", model.url.trim_end_matches("/v1")).env("ANTHROPIC_API_KEY", "none");
        claude.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        Host::start_alone(writ, model, claude.args(["--permission-mode", "default", "--print", PROMPT]))
    });
}
