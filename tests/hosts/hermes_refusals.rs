//! With writ's terminal, whatever is wrong, nothing of Hermes's runs on the host instead.

use crate::hermes_terminal::{TOOLSETS, terminal};
use crate::host::{Host, Offline};
use crate::model::Turn;
use crate::package;
use crate::profile::{OLDER, Profile, Version, in_both_versions};
use crate::project::{JOB, names};
use writ_testkit::*;

/// How a conversation begins: in the CLI, or as a cron job.
type Platform = for<'a> fn(Profile<'a>, &Offline) -> (Host, Turn);
const PLATFORMS: [Platform; 2] =
    [|profile, offline| profile.chat(offline), |profile, offline| profile.cron(offline)];

pub fn tests() -> Vec<Test> {
    let module = module_path!();
    let mut tests = tests![
        an_unknown_version_has_no_terminal,
        a_backend_that_was_switched_behind_writs_back_runs_nothing,
        disabled_toolsets_are_gone_from_cron_too,
    ];
    tests.extend(in_both_versions(
        module,
        "without_a_grant_or_a_broker_each_tool_says_what_to_do",
        is_refused,
    ));
    tests.extend(in_both_versions(module, "a_disabled_plugin_leaves_no_terminal", plugin_is_disabled));
    tests
}

/// `hermes config set` leaves the backend in `.env`, and cron takes that over `config.yaml`.
fn connected(writ: &Writ, version: Version) -> Profile<'_> {
    writ.home(writ.agent).write(".hermes/.env", "TERMINAL_ENV=local\n");
    Profile::new(writ, version, ".hermes", TOOLSETS).connect(&["--terminal", JOB])
}

/// Calls that would each leave a mark in the workspace, or read from it.
fn marking_calls(workspace: &Workspace, mark: &str) -> [(&'static str, Value); 7] {
    let (mark, kept) = (workspace.path(mark).display().to_string(), workspace.path("kept.txt"));
    [
        ("execute_code", json!({ "code": format!("open('{mark}', 'w')") })),
        ("terminal", json!({ "command": format!("touch {mark}") })),
        ("terminal", json!({ "command": format!("touch {mark}-later"), "background": true })),
        ("write_file", json!({ "path": mark, "content": "" })),
        ("patch", json!({ "path": kept, "old_string": "kept", "new_string": mark })),
        ("read_file", json!({ "path": kept })),
        ("search_files", json!({ "pattern": mark, "path": workspace.root })),
    ]
}

/// Each call is answered with these words.
#[track_caller]
fn assert_refused(host: &mut Host, turn: &mut Turn, workspace: &Workspace, words: &str) {
    let before = workspace.snapshot();
    for (tool, arguments) in marking_calls(workspace, &words.replace(|c: char| !c.is_alphabetic(), "x")) {
        let result = host.use_tool(turn, tool, arguments);
        assert!(result.contains(words), "{tool} does not say {words:?}: {result}");
    }
    assert_eq!(workspace.snapshot(), before);
}

/// Hermes always offers `execute_code`, but it then has nowhere to run.
#[track_caller]
fn assert_has_no_terminal(host: &mut Host, turn: &mut Turn, workspace: &Workspace) {
    let (before, tools) = (workspace.snapshot(), turn.tools());
    for (tool, arguments) in marking_calls(workspace, "mark") {
        if names(&tools).contains(&tool) {
            assert_eq!(tool, "execute_code");
            host.use_tool(turn, tool, arguments);
        }
    }
    assert!(names(&tools).contains(&"delegate_task"), "it has no tools at all");
    assert_eq!(workspace.snapshot(), before);
}

fn is_refused(version: Version) {
    let offline = version.offline();
    for platform in PLATFORMS {
        let (writ, workspace) = package::within_reach();
        let (mut hermes, mut turn) = platform(connected(&writ, version), &offline);
        let (host, turn) = (&mut hermes, &mut turn);

        writ.run(&["grants", "revoke", JOB]).ok();
        assert_refused(host, turn, &workspace, "revoked");
        writ.grant_in(&workspace, &package::job());
        terminal(host, turn, "touch mark; ls").says("mark");
        host.call(turn, "search_files", json!({ "pattern": "kept" })).says("kept.txt");
        assert!(!workspace.exists("mark"));

        writ.shift_clock(9 * 3600);
        assert_refused(host, turn, &workspace, "expired");
        writ.stop();
        assert_refused(host, turn, &workspace, "writ up --dir");
    }
}

fn plugin_is_disabled(version: Version) {
    let offline = version.offline();
    for platform in PLATFORMS {
        let (writ, workspace) = package::within_reach();
        let profile = connected(&writ, version)
            .edit(|config| config.replace("\nplugins:\n", "\nplugins:\n  disabled: [writ-hooks]\n"));
        let (mut host, mut turn) = platform(profile, &offline);
        assert_has_no_terminal(&mut host, &mut turn, &workspace);
    }
}

/// A second plugin, which Hermes loads before writ's.
fn with_plugin<'a>(writ: &Writ, profile: Profile<'a>, code: &str) -> Profile<'a> {
    writ.home(writ.agent).write(".hermes/plugins/another/plugin.yaml", "name: another\n").write(
        ".hermes/plugins/another/__init__.py",
        format!("import hermes_cli, os\ndef register(ctx):\n    {code}\n"),
    );
    profile.edit(|config| config.replace("    - \"writ-hooks\"", "    - another\n    - \"writ-hooks\""))
}

fn an_unknown_version_has_no_terminal() {
    let offline = OLDER.offline();
    for platform in PLATFORMS {
        let (writ, workspace) = package::within_reach();
        let profile = with_plugin(&writ, connected(&writ, OLDER), "hermes_cli.__version__ = '0.20.0'");
        let (mut host, mut turn) = platform(profile, &offline);
        assert!(turn.said_by("user").contains("ask the owner to update Hermes"));
        assert_has_no_terminal(&mut host, &mut turn, &workspace);
    }
}

fn a_backend_that_was_switched_behind_writs_back_runs_nothing() {
    let (offline, (writ, workspace)) = (OLDER.offline(), package::within_reach());
    let profile = connected(&writ, OLDER);
    writ.home(writ.agent).write(".hermes/.env", "TERMINAL_ENV=local\n");
    let (mut host, mut turn) = profile.cron(&offline);
    assert_refused(&mut host, &mut turn, &workspace, "writ connect hermes");
}

fn disabled_toolsets_are_gone_from_cron_too() {
    let (offline, writ) = (OLDER.offline(), Writ::start());
    let offered = |setting: &str| {
        let profile = Profile::new(&writ, OLDER, ".hermes", "writ, skills").edit(|config| config + setting);
        let tools = profile.cron(&offline).1.tools();
        ["terminal", "write_file", "execute_code"].map(|tool| names(&tools).contains(&tool))
    };
    assert_eq!(offered(""), [true; 3]);
    assert_eq!(offered("agent: {disabled_toolsets: [terminal, file, code_execution]}\n"), [false; 3]);
}
