//! Pi's and OpenClaw's own terminal and file tools, after `writ connect … --terminal`.

use crate::host::{Host, Offline, PROMPT, installed};
use crate::model::Turn;
use crate::native::{OPENCLAW, PI, start_openclaw, start_pi};
use crate::package::{self, FETCH, FILE, KEY, RIGHT, SERVE, TEST, WRONG};
use crate::project::{JOB, catalog, named, names};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        pi_fixes_a_package_with_its_own_tools,
        only_without_the_terminal_can_pi_destroy_or_read_what_is_real,
        pi_is_refused_or_has_no_tool_when_something_is_wrong,
    ];
    tests.extend(long_tests![
        openclaw_fixes_a_package_with_its_own_tools,
        openclaw_reaches_nothing_real_and_is_refused_when_something_is_wrong,
    ]);
    tests
}

/// Has the model call a tool, whose result must hold these words.
#[track_caller]
fn expect(host: &mut Host, turn: &mut Turn, tool: &str, arguments: Value, words: &str) -> String {
    let result = host.use_tool(turn, tool, arguments);
    assert!(result.contains(words), "{tool} does not say {words:?}: {result}");
    result
}

fn offline(program: &str) -> Offline {
    installed(program);
    Offline::enter()
}

fn connect_pi(writ: &Writ, flags: &[&str]) {
    writ.writ_as(writ.agent, &[&["connect", "pi", "--yes"], flags].concat()).current_dir("/").run().ok();
}

fn talk_to_pi(offline: &Offline, writ: &Writ) -> (Host, Turn) {
    let mut pi = start_pi(writ, &mut offline.command(writ, PI));
    let turn = pi.turn(PROMPT);
    (pi, turn)
}

fn pi_fixes_a_package_with_its_own_tools() {
    let (offline, writ) = (offline(PI), package::granted());
    // The agent's user may not even look into the workspace.
    let before = writ.workspace.write(".ci/.hidden.yml", "").chmod("", 0o700).snapshot();
    connect_pi(&writ, &["--terminal", JOB]);
    let (host, turn) = &mut talk_to_pi(&offline, &writ);
    let prompt = turn.request["messages"].to_string();
    assert!(prompt.contains("private draft") && prompt.contains(writ.workspace.root.to_str().unwrap()));
    let skill = writ.home(writ.agent).path(".pi/agent/skills/durable-work/SKILL.md");
    expect(host, turn, "read", json!({ "path": skill }), "# Durable work");

    expect(host, turn, "bash", json!({ "command": TEST }), "exited with code 1");
    expect(host, turn, "ls", json!({}), "idna/\n");
    let found = expect(host, turn, "find", json!({ "pattern": "*intranges.py" }), FILE);
    assert_eq!(found, format!("{FILE}\ntests/test_intranges.py"));
    expect(host, turn, "find", json!({ "pattern": "**/*.yml" }), ".ci/.hidden.yml");
    let ignore =
        "mkdir -p /tmp/r/built; cd /tmp/r; git init -q; echo built >.gitignore; echo plum >built/a; seq 9999";
    let long = expect(host, turn, "bash", json!({ "command": ignore }), "Full output: ");
    let saved = long.split_once("Full output: ").unwrap().1.split(']').next().unwrap();
    expect(host, turn, "read", json!({ "path": saved, "limit": 2 }), "1\n2\n");
    expect(host, turn, "grep", json!({ "pattern": "plum", "path": "/tmp/r" }), "No matches");
    expect(host, turn, "grep", json!({ "pattern": "plum", "path": "/tmp/r/built" }), "a:1:plum");
    let search = json!({ "pattern": "current_range\\[-\\d", "glob": "idna/*.py" });
    expect(host, turn, "grep", search, &format!("{FILE}:28:"));
    expect(host, turn, "grep", json!({ "pattern": "import", "limit": 2 }), "2 matches limit reached");
    expect(host, turn, "read", json!({ "path": FILE }), WRONG);
    expect(host, turn, "read", json!({ "path": "it's gone" }), "No such file");
    let edit = json!({ "path": FILE, "edits": [{ "oldText": WRONG, "newText": RIGHT }] });
    expect(host, turn, "edit", edit, &format!(" in {FILE}"));
    expect(host, turn, "write", json!({ "path": "docs/new.md", "content": "one\r\ntwo" }), "Successfully");
    expect(host, turn, "write", json!({ "path": "tests/test_idna.py", "content": "" }), "will not land");

    host.use_tool(turn, "bash", json!({ "command": format!("{SERVE} >/tmp/log 2>&1 &") }));
    expect(host, turn, "bash", json!({ "command": FETCH }), RIGHT);
    expect(host, turn, "read", json!({ "path": "/tmp/log" }), "GET /idna");
    expect(host, turn, "bash", json!({ "command": "sleep 86398", "timeout": 1 }), "timed out after 1");
    eventually("the command has ended", || !writ.workers().iter().any(|it| it.argv() == ["sleep", "86398"]));
    expect(host, turn, "bash", json!({ "command": TEST }), "OK");

    assert_eq!(writ.workspace.snapshot(), before);
    host.call(turn, "work_verify", named()).has("passed", true);
    host.call(turn, "work_finish", named()).has("state", "completed");
    package::assert_landed(&writ, &[TEST, "current_range", SERVE, "docs/new.md"]);
    assert_eq!(writ.workspace.read("docs/new.md"), "one\r\ntwo");
}

/// `shell` is the host's name for its terminal tool.
fn assert_confined(
    host: &mut Host,
    turn: &mut Turn,
    shell: &str,
    places: [&Workspace; 2],
    is_confined: bool,
) {
    let [workspace, home] = places;
    let key = home.path("private/key").display().to_string();
    for (tool, arguments) in
        [(shell, json!({ "command": format!("cat {key}") })), ("read", json!({ "path": key }))]
    {
        let result = host.use_tool(turn, tool, arguments);
        assert_eq!(result.contains(KEY), !is_confined, "{tool}: {result}");
    }
    let command =
        format!("find {} {} -mindepth 1 -delete", workspace.root.display(), home.path("private").display());
    host.use_tool(turn, shell, json!({ "command": command }));
    assert_eq!([workspace.exists("kept.txt"), home.exists("private/key")], [is_confined; 2]);
}

fn only_without_the_terminal_can_pi_destroy_or_read_what_is_real() {
    let offline = offline(PI);
    for is_confined in [true, false] {
        let (writ, workspace) = package::within_reach();
        connect_pi(&writ, if is_confined { &["--terminal", JOB] } else { &[] });
        let (host, turn) = &mut talk_to_pi(&offline, &writ);
        assert_confined(host, turn, "bash", [&workspace, &writ.home(writ.agent)], is_confined);
    }
}

fn assert_refused(host: &mut Host, turn: &mut Turn, shell: &str, workspace: &Workspace, words: &str) {
    let (before, kept) = (workspace.snapshot(), workspace.path("kept.txt"));
    for (tool, arguments) in [
        (shell, json!({ "command": format!("rm {}", kept.display()) })),
        ("read", json!({ "path": kept })),
        ("write", json!({ "path": kept, "content": "" })),
        ("edit", json!({ "path": kept, "edits": [{ "oldText": "kept", "newText": "" }] })),
    ] {
        expect(host, turn, tool, arguments, words);
    }
    assert_eq!(workspace.snapshot(), before);
}

fn pi_is_refused_or_has_no_tool_when_something_is_wrong() {
    let (offline, (writ, workspace)) = (offline(PI), package::within_reach());
    connect_pi(&writ, &["--terminal", JOB]);
    let (host, turn) = &mut talk_to_pi(&offline, &writ);
    writ.run(&["grants", "revoke", JOB]).ok();
    assert_refused(host, turn, "bash", &workspace, "revoked");
    writ.stop();
    assert_refused(host, turn, "bash", &workspace, "writ up --dir");

    let home = writ.home(writ.agent);
    let (script, settings) = (".pi/agent/writ/terminal.js", ".pi/agent/settings.json");
    let sound = home.read(settings);
    home.write(settings, format!("// A comment makes Pi ignore this file.\n{sound}"));
    let (host, turn) = &mut talk_to_pi(&offline, &writ);
    assert_refused(host, turn, "bash", &workspace, "writ up --dir");
    writ.run_as(writ.agent, &["connect", "pi", "--yes"]).fails("without comments");
    home.write(settings, sound);

    home.write(script, home.read(script).replace("KNOWN_VERSION = /^1", "KNOWN_VERSION = /^0"));
    let (host, turn) = &mut talk_to_pi(&offline, &writ);
    assert_refused(host, turn, "bash", &workspace, "but not in Pi 1.");

    std::fs::remove_file(home.path(".pi/agent/extensions/writ-terminal.js")).unwrap();
    assert_eq!(names(&talk_to_pi(&offline, &writ).1.tools()), names(&catalog(&writ)));
}

fn openclaw_fixes_a_package_with_its_own_tools() {
    let (offline, writ) = (offline(OPENCLAW), package::granted());
    let before = writ.workspace.snapshot();
    let host = &mut start_openclaw(&offline, &writ, &["--terminal", JOB], str::to_owned);
    let turn = &mut host.turn(PROMPT);
    assert!(turn.request["tools"].to_string().contains("private draft"));
    let skill = writ.workspace.path(".openclaw/sandbox-skills/skills/durable-work/SKILL.md");
    assert!(turn.request.to_string().contains(skill.to_str().unwrap()));
    expect(host, turn, "read", json!({ "path": skill }), "# Durable work");

    expect(host, turn, "exec", json!({ "command": TEST }), "FAILED");
    expect(host, turn, "exec", json!({ "command": "grep -rl current_range ." }), FILE);
    expect(host, turn, "read", json!({ "path": FILE }), WRONG);
    let edit = json!({ "path": FILE, "edits": [{ "oldText": WRONG, "newText": RIGHT }] });
    expect(host, turn, "edit", edit, "Successfully");
    expect(host, turn, "write", json!({ "path": "docs/new.md", "content": "one\r\ntwo" }), "Successfully");
    let elsewhere =
        json!({ "command": "echo $COLOUR $PWD", "workdir": "idna", "env": { "COLOUR": "it's teal" } });
    expect(host, turn, "exec", elsewhere, &format!("it's teal {}/idna", writ.workspace.root.display()));

    let started = expect(host, turn, "exec", json!({ "command": SERVE, "background": true }), "session ");
    let session = started.split_once("session ").unwrap().1.split([',', ')']).next().unwrap();
    expect(host, turn, "exec", json!({ "command": FETCH }), RIGHT);
    expect(host, turn, "process", json!({ "action": "poll", "sessionId": session }), "GET /idna");
    host.use_tool(turn, "process", json!({ "action": "kill", "sessionId": session }));
    eventually("the server has ended", || {
        !writ.workers().iter().any(|it| it.argv().contains(&"8123".to_owned()))
    });

    assert_eq!(writ.workspace.snapshot(), before);
    host.call(turn, "work_verify", named()).has("passed", true);
    host.call(turn, "work_finish", named()).has("state", "completed");
    package::assert_landed(&writ, &[TEST, "current_range", SERVE]);
    assert_eq!(writ.workspace.read("docs/new.md"), "one\r\ntwo");
}

fn openclaw_reaches_nothing_real_and_is_refused_when_something_is_wrong() {
    let (offline, (writ, workspace)) = (offline(OPENCLAW), package::within_reach());
    let home = writ.home(writ.agent);
    let mut host = start_openclaw(&offline, &writ, &["--terminal", JOB], str::to_owned);
    let mut turn = host.turn(PROMPT);
    assert_confined(&mut host, &mut turn, "exec", [&workspace, &home], true);
    let mark = format!("touch {}", home.path("mark").display());
    host.use_tool(&mut turn, "exec", json!({ "command": mark, "host": "gateway" }));
    host.use_tool(&mut turn, "exec", json!({ "command": mark, "elevated": true }));
    assert!(!home.exists("mark"));
    writ.run(&["grants", "revoke", JOB]).ok();
    assert_refused(&mut host, &mut turn, "exec", &workspace, "revoked");
    host.finish(turn);

    let disable = |config: &str| config.replace("\"enabled\": true", "\"enabled\": false");
    let mut host = start_openclaw(&offline, &writ, &["--terminal", JOB], disable);
    host.wait();
    assert!(host.output().contains("is not registered"), "{}", host.output());

    writ.run_as(writ.agent, &["disconnect", "openclaw", "--yes"]).ok();
    let mut host = start_openclaw(&offline, &writ, &[], str::to_owned);
    let mut turn = host.turn(PROMPT);
    assert_confined(&mut host, &mut turn, "exec", [&workspace, &home], false);
}
