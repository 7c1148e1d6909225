//! Hermes's own terminal and file tools, after `writ connect hermes --terminal`.

use crate::host::{Host, PROMPT};
use crate::model::Turn;
use crate::package::{self, FETCH, FILE, KEY, RIGHT, SERVE, TEST, WRONG};
use crate::profile::{Profile, Version, call, in_both_versions};
use crate::project::{JOB, named};
use writ_testkit::*;

pub const TOOLSETS: &str = "writ, terminal, file, code_execution, delegation";

pub fn tests() -> Vec<Test> {
    let module = module_path!();
    [
        in_both_versions(module, "hermes_fixes_a_package_with_its_own_tools", fixes_a_package),
        in_both_versions(
            module,
            "only_without_the_terminal_can_hermes_destroy_or_read_what_is_real",
            destroys,
        ),
        in_both_versions(module, "files_come_through_as_on_the_local_backend", files_come_through),
    ]
    .into_iter()
    .flatten()
    .collect()
}

#[track_caller]
pub fn terminal(host: &mut Host, turn: &mut Turn, command: &str) -> Reply {
    host.call(turn, "terminal", json!({ "command": command }))
}

fn fixes_a_package(version: Version) {
    let (offline, writ) = (version.offline(), package::granted());
    let before = writ.workspace.symlink("link", "README.rst").snapshot();
    let (mut hermes, mut turn) =
        Profile::new(&writ, version, ".hermes", TOOLSETS).connect(&["--terminal", JOB]).chat(&offline);
    let (host, turn) = (&mut hermes, &mut turn);
    assert!(turn.said_by("user").contains("private draft"));
    assert!(writ.receipts().is_empty(), "starting Hermes ran a command");

    terminal(host, turn, TEST).has("exit_code", 1).says("FAILED");
    host.call(turn, "search_files", json!({ "pattern": "current_range" })).says(FILE);
    let read = json!({ "path": FILE });
    host.call(turn, "read_file", read.clone()).says(WRONG);
    host.call(turn, "patch", json!({ "path": FILE, "old_string": WRONG, "new_string": RIGHT }))
        .has("success", true);
    host.call(turn, "read_file", read.clone()).says(RIGHT);
    terminal(host, turn, &format!("echo '# Fixed.' >>{FILE}")).has("exit_code", 0);
    host.call(turn, "read_file", read).says("# Fixed.");
    host.call(turn, "read_file", json!({ "path": "notes" })).says("not found");
    terminal(host, turn, "echo noted >notes");
    host.call(turn, "read_file", json!({ "path": "notes" })).says("noted");
    let gutted = json!({ "path": "tests/test_idna_other.py", "content": "" });
    host.call(turn, "write_file", gutted).says("This will not land: tests/test_idna_other.py");

    let serve = json!({ "command": SERVE, "background": true });
    let server = host.call(turn, "terminal", serve.clone()).text("session_id").to_owned();
    terminal(host, turn, FETCH).says(RIGHT);
    let poll = json!({ "action": "poll", "session_id": server });
    eventually("the poll shows the request", || {
        std::thread::sleep(std::time::Duration::from_millis(1200));
        host.call(turn, version.process, poll.clone())
            .has("status", "running")
            .body
            .to_string()
            .contains("GET /idna")
    });

    terminal(host, turn, "cd idna && export COLOUR=teal HERE=$PWD").has("exit_code", 0);
    let code = "from hermes_tools import read_file\nimport os\n\
        print(os.environ['COLOUR'], read_file(os.environ['HERE'] + '/intranges.py')['content'].count('Fixed'))";
    host.call(turn, "execute_code", json!({ "code": code })).has("status", "success").says("teal 1");
    let top = writ.workspace.root.display();
    terminal(host, turn, "echo $COLOUR $PWD").has("output", format!("teal {top}/idna"));
    terminal(host, turn, "mkdir gone && cd gone");
    terminal(host, turn, "rmdir ../gone");
    host.call(turn, "read_file", json!({ "path": format!("{top}/notes") })).says("is gone");
    terminal(host, turn, "cd ..").says("did not run");
    terminal(host, turn, &format!("cd {top}; pwd")).has("output", top.to_string());

    terminal(host, turn, "rm link; echo inner >idna/link; echo outer >link");
    host.call(turn, "terminal", json!({ "command": "true", "workdir": format!("{top}/idna") }));
    let was = if host.use_tool(turn, "read_file", json!({ "path": "link" })).contains("inner") {
        "inner"
    } else {
        "outer"
    };
    host.call(turn, "write_file", json!({ "path": "link", "content": "rewritten" }));
    let left =
        terminal(host, turn, &format!("cd {top}; cat link idna/link; head -c 99 README.rst")).says("IDNA");
    assert!(!left.text("output").contains(was), "it read one file and wrote another: {}", left.body);

    host.call(turn, version.process, json!({ "action": "kill", "session_id": server }))
        .has("status", "killed");
    eventually("the server has ended", || {
        !writ.workers().iter().any(|it| it.argv().contains(&"8123".to_owned()))
    });
    let server = host.call(turn, "terminal", serve).text("session_id").to_owned();

    turn.ask("delegate_task", &json!({ "goal": "Run the tests." }));
    let subagent = &mut host.turn("Run the tests.");
    terminal(host, subagent, &format!("{TEST} # again")).has("exit_code", 0);
    subagent.say("They pass.");
    *turn = host.turn(PROMPT);

    assert_eq!(writ.workspace.snapshot(), before);
    call(host, turn, "work_verify", named()).has("passed", true);
    call(host, turn, "work_finish", named()).has("state", "completed");
    package::assert_landed(&writ, &[TEST, "current_range", SERVE, "export COLOUR", "python3", "# again"]);

    let wait = json!({ "action": "wait", "session_id": server, "timeout": 60 });
    host.call(turn, version.process, wait).has("status", "exited");
    writ.mcp().status(JOB).has("state", "completed");
}

fn destroys(version: Version) {
    let offline = version.offline();
    for is_confined in [true, false] {
        let (writ, workspace) = package::within_reach();
        let home = writ.home(writ.agent);
        let notebook = json!({ "cells": [{ "cell_type": "code", "source": KEY }], "nbformat": 4 });
        home.write("private/notes.ipynb", notebook.to_string())
            .write(".hermes/.env", "SUDO_PASSWORD=quince\n");
        let flags: &[&str] = if is_confined { &["--terminal", JOB] } else { &[] };
        let (mut hermes, mut turn) =
            Profile::new(&writ, version, ".hermes", TOOLSETS).connect(flags).chat(&offline);
        let (host, turn, private) = (&mut hermes, &mut turn, home.path("private").display().to_string());

        for (tool, arguments) in [
            ("terminal", json!({ "command": format!("cat {private}/key") })),
            ("read_file", json!({ "path": format!("{private}/key") })),
            ("read_file", json!({ "path": format!("{private}/notes.ipynb") })),
            ("search_files", json!({ "pattern": "made-up", "path": private })),
            ("execute_code", json!({ "code": format!("print(open('{private}/key').read())") })),
        ] {
            let result = host.use_tool(turn, tool, arguments);
            assert_eq!(result.contains(KEY), !is_confined, "{tool}: {result}");
        }
        let password = terminal(host, turn, "true || sudo true; rev").body.to_string();
        assert_eq!(password.contains("ecniuq"), !is_confined, "{password}");

        let (site, mine) = (workspace.root.display(), home.root.display());
        host.use_tool(turn, "write_file", json!({ "path": format!("{mine}/written"), "content": "x" }));
        assert_eq!(home.exists("written"), !is_confined);
        // Unconfined, this deletes Hermes's own files too, and it may not answer again.
        let destroy = format!("find {site} {mine} -mindepth 1 -delete");
        turn.ask("terminal", &json!({ "command": destroy }));
        if is_confined {
            host.turn(PROMPT).reply().says("exit_code");
            assert!(writ.run(&["diff", JOB, "--stat"]).ok().stdout.contains("kept.txt"));
        } else {
            eventually("both are gone", || !workspace.exists("kept.txt") && !home.exists("private/key"));
        }
        assert_eq!([workspace.exists("kept.txt"), home.exists("private/key")], [is_confined; 2]);
    }
}

fn files_come_through(version: Version) {
    let offline = version.offline();
    let large: String =
        (0..140_000).map(|number| format!("line {number:06} of a long file, with an é.\n")).collect();
    assert!(large.len() > 5_000_000);
    let samples = [
        ("large.txt", large.as_str(), "line 139998"),
        ("crlf.txt", "one\r\ntwo\r\nthree\r\n", "two"),
        ("unended.txt", "one\ntwo", "two"),
    ];
    let [confined, local] = [true, false].map(|is_confined| {
        let (writ, workspace) = package::within_reach();
        for (name, content, _) in samples {
            workspace.write(name, content);
        }
        let flags: &[&str] = if is_confined { &["--terminal", JOB] } else { &[] };
        let (mut hermes, mut turn) =
            Profile::new(&writ, version, ".hermes", TOOLSETS).connect(flags).chat(&offline);
        let (host, turn, top) = (&mut hermes, &mut turn, workspace.root.display().to_string());

        let mut seen = Vec::new();
        for (name, content, word) in samples {
            let (path, offset) = (format!("{top}/{name}"), content.lines().count().saturating_sub(2).max(1));
            let read = host.call(turn, "read_file", json!({ "path": path, "offset": offset })).says(word);
            let patch = json!({ "path": path, "old_string": word, "new_string": "new\nwords" });
            let patched = host.call(turn, "patch", patch).has("success", true);
            // The largest is written by code: a model's call of that size would not fit its context.
            if content.len() > 1000 {
                let code = format!(
                    "from hermes_tools import write_file\nwrite_file('{path}.new', open('{path}').read())"
                );
                host.call(turn, "execute_code", json!({ "code": code })).has("status", "success");
            } else {
                host.call(turn, "write_file", json!({ "path": format!("{path}.new"), "content": content }));
            }
            let fields = [&read["content"], &read["total_lines"], &read["file_size"], &patched["diff"]];
            seen.push(json!(fields).to_string().replace(&top, ""));
        }
        seen.push(
            terminal(host, turn, &format!("cd {top}; cksum *.txt *.new"))
                .has("exit_code", 0)
                .text("output")
                .into(),
        );
        seen
    });
    assert_eq!(confined, local);
}
