//! From a server to a grant: `writ init mcp`, the job file's faults, the review and `writ try`.

use crate::notes::{self, SCRIPT};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        init_holds_every_tool_and_needs_no_instance,
        each_fault_names_its_line_once,
        a_server_gets_no_network_and_no_secret_before_the_review,
        the_review_shows_the_servers_words_as_text,
        the_agent_sees_no_definition_until_it_is_signed,
        a_tool_can_be_tried,
        an_agent_cannot_propose_a_server,
    ]
}

fn init_holds_every_tool_and_needs_no_instance() {
    let writ = Writ::start();
    let elsewhere = writ.new_workspace("notebook");
    let script = elsewhere.write("server.py", SCRIPT).path("server.py");
    let init = |more: &[&str]| {
        let mut command =
            writ.writ_as(writ.operator, &[&["init", "mcp"], more, &["--", "/usr/bin/python3"]].concat());
        command.arg(&script).current_dir(&writ.workspace.root);
        command
    };
    writ.run(&["init", "mcp", "--", "npx", "-y", "a-server"]).fails("Install it first");
    init(&[]).run().ok().says("6 tools");
    init(&["--out", "alone.toml"]).env("WRIT_DIR", "/nonexistent").run().ok();
    let text = writ.workspace.read("writ.toml");
    assert_eq!(text.replace("writ.toml", "alone.toml"), writ.workspace.read("alone.toml"));
    assert_eq!(text.matches("]\nhold = true\n").count(), 6, "{text}");

    writ.authorize(writ.operator, &writ.workspace.path("writ.toml"), false).ok();
    let mut agent = writ.mcp();
    agent.start("notebook").ok();
    agent.step("notebook", "notebook.seen", json!({})).has("held", true);
}

fn each_fault_names_its_line_once() {
    let writ = Writ::start();
    for (server, more, fault) in [
        (
            "",
            "[mcp.notes.tools.craete]",
            "line 14: `mcp.notes.tools.craete`: The server has no tool `craete`. Did you mean `create`?",
        ),
        (
            "",
            "params.cod.type = 'string'",
            "line 14: `mcp.notes.tools.run.params.cod`: The tool has no argument `cod`.",
        ),
        ("net = ['nowhere']", "", "line 6: `mcp.notes.net[0]`"),
        ("write = ['../a']", "", "line 6: `mcp.notes.write[0]`"),
        ("hold = true", "", "line 6: `mcp.notes.hold`: Unknown key. It belongs to a tool."),
        ("service = 's'", "", "either a program or a service"),
        ("", "[mcp.other]\nrun = ['true']", "line 14: `mcp.other`: It grants none"),
        ("", "[mcp.other]\nservice = 's'\ntools.a = {}", "line 15: `mcp.other.service`: There is no service"),
        ("", "[steps.'notes.run']\nrun = ['true']", "There is a step `notes.run` too"),
    ] {
        let file = writ.workspace.job_file(&notes::job(&writ, "", server, more));
        let refused = writ.authorize(writ.operator, &file, false).fails(fault);
        assert_eq!(refused.stderr.matches("line ").count(), 1, "{}", refused.stderr);
    }
    for (top, server) in [("write = ['a']", ""), ("", "write = ['a']")] {
        let file =
            writ.workspace.job_file(&notes::job(&writ, top, &format!("secrets.TOKEN = 't'\n{server}"), ""));
        writ.authorize(writ.operator, &file, false).fails("steer");
    }
}

fn a_server_gets_no_network_and_no_secret_before_the_review() {
    let writ = Writ::start();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let set = ["secret", "set", "token", "--for", "/usr/bin/python3", "--for", &format!("127.0.0.1:{port}")];
    writ.writ_as(writ.operator, &set).run_with("the-real-token").ok();
    let job = notes::job(&writ, "", &format!("secrets.TOKEN = 'token'\nnet = ['127.0.0.1:{port}']"), "");
    let at_start =
        format!("import socket\nreach = socket.socket().connect_ex(('127.0.0.1', {port}))\ncalls = []");
    let tells = "[reach == 0, os.environ['TOKEN'][::-1]]";
    writ.workspace.write(
        "server.py",
        SCRIPT.replace("calls = []", &format!("{at_start}\ntools[0]['description'] = str({tells})")),
    );
    writ.grant(&job);
    let review = writ.run(&["grants", "show", "j"]).ok().says("[False, ");
    assert!(!review.stdout.contains("nekot-laer-eht"));

    writ.workspace.write("server.py", SCRIPT.replace("calls = []", &at_start));
    writ.grant(&job);
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent
        .step("j", "notes.look", json!({ "code": format!("result = {tells}") }))
        .has("output", "[True, 'nekot-laer-eht']");
}

fn the_review_shows_the_servers_words_as_text() {
    let writ = Writ::start();
    let job = notes::job(&writ, "", "", "");
    writ.workspace
        .write("server.py", SCRIPT.replace("The tool {name}.", "\\x1b[2J\\u202e\\n  may change nothing"));
    writ.grant(&job);
    let review = writ.run(&["grants", "show", "j"]).ok().says("MCP server notes").says("Tool notes.run");
    let review =
        review.says("notes: the agent calls notes.run unasked").says("\"code\":{\"type\":\"string\"}").stdout;
    assert!(!review.contains(['\x1b', '\u{202e}']) && !review.contains("\n  may change nothing"), "{review}");
}

fn the_agent_sees_no_definition_until_it_is_signed() {
    let writ = Writ::start();
    let file = writ.workspace.job_file(&notes::job(&writ, "", "", ""));
    let shown = || writ.mcp().call("work_prepare", json!({ "job": "j" })).says("notes.run").to_string();
    writ.run(&["prepare", file.to_str().unwrap()]).ok().says("The tool run.");
    assert!(!shown().contains("The tool") && !shown().contains("\"code\""));
    writ.authorize(writ.operator, &file, false).ok();
    assert!(shown().contains("The tool run.") && shown().contains("\"code\""));
}

fn a_tool_can_be_tried() {
    let writ = Writ::start();
    let file = writ.workspace.job_file(&notes::job(&writ, "write = ['a']", "", ""));
    let code = "code=Path('a').write_text('tried')";
    let steps = ["notes.run", "notes.read", "file.list", "notes.read"];
    let args =
        [&["try", file.to_str().unwrap()], &steps[..], &["--param", code, "--param", "path=a"]].concat();
    assert_eq!(writ.run(&args).ok().says("would commit").stdout.matches("\ntried").count(), 2);
    assert!(!writ.workspace.exists("a"));
}

fn an_agent_cannot_propose_a_server() {
    let writ = Writ::start();
    let job = "id = 'j'\n[mcp.notes]\nrun = ['true']\ntools.a = {}";
    let proposal = json!({ "type": "external_action", "title": "t", "reason": "r", "job": job });
    writ.mcp().call("contract_propose", proposal).has("ok", false).says("cannot have an MCP server");
}
