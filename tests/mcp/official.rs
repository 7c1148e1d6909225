//! The official filesystem, git and everything servers.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use writ_testkit::needs::installed;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![filesystem_from_init_to_a_commit, git_reads_and_commits, everything_over_http_with_a_token]
}

const TOKEN: &str = "tok-3f9a1c7e5b2d";

fn filesystem_from_init_to_a_commit() {
    let writ = Writ::start();
    writ.workspace.write("docs/a.md", "one\n").write(".env", "KEY=1");
    let mut init = writ.writ_as(writ.operator, &["init", "mcp", "--"]);
    init.arg(installed("servers/node_modules/.bin/mcp-server-filesystem"))
        .arg(".")
        .current_dir(&writ.workspace.root);
    init.env("PATH", format!("{}:/usr/bin:/bin", installed("node/bin").display())).run().ok();
    let job = writ.workspace.read("writ.toml").replace("write = []", "write = ['docs/**']");
    let job = job.replace(
        "read_text_file]\nhold = true",
        "read_text_file]\nread_only = true\nparams.path.type = 'path'",
    );
    writ.grant(
        &job.replace("edit_file]\nhold = true", "edit_file]")
            .replace("move_file]\nhold = true", "move_file]"),
    );

    let mut agent = writ.mcp();
    agent.start("filesystem").ok();
    let prepared = agent
        .call("work_prepare", json!({ "job": "filesystem" }))
        .says("filesystem.write_file")
        .says("oldText");
    assert!(prepared["truncated"].is_null(), "{prepared}");
    let mut call = |tool: &str, arguments| agent.step("filesystem", &format!("filesystem.{tool}"), arguments);
    call("read_text_file", json!({ "path": "docs/a.md" }))
        .has("output", "one\n")
        .has("structured", json!({ "content": "one\n" }));
    call("read_text_file", json!({ "path": ".env" })).has("outcome", "failed");
    call("read_text_file", json!({ "path": "/etc/passwd" })).refused("path_denied");
    call("edit_file", json!({ "path": "docs/a.md", "edits": [{ "oldText": "one" }] }))
        .refused("invalid_params");
    let edit = json!({ "path": "docs/a.md", "edits": [{ "oldText": "one", "newText": "two" }] });
    call("edit_file", edit).ok().has("changed", json!(["docs/a.md"]));
    call("move_file", json!({ "source": "docs/a.md", "destination": "b.md" })).has("code", "path_denied");
    call("write_file", json!({ "path": "docs/a.md", "content": "three" })).has("held", true);
    call("read_text_file", json!({ "path": "docs/a.md" })).has("output", "two\n");
    assert_eq!(writ.workspace.read("docs/a.md"), "two\n");
}

fn git_reads_and_commits() {
    let writ = Writ::start();
    writ.workspace.write("a", "1\n").write(".env", "KEY=1\n");
    let identity = "git config user.name Ada && git config user.email ada@example.com";
    writ.sh(&writ.workspace, &format!("git init -q && {identity} && git add . && git commit -qm first"));
    let tool = |name: &str, keys: &str| {
        format!("[mcp.git.tools.git_{name}]\nparams.repo_path = {{ type = 'path', default = '.' }}\n{keys}\n")
    };
    for (round, hide) in ["", "hide = ['.env']"].into_iter().enumerate() {
        writ.grant(&format!(
            "id = 'j'\nworkspace = '.'\nwrite = ['a']\ntools = [{:?}]\n{hide}\n[mcp.git]\nrun = [{:?}]\nwrite = ['.git/**']\n{}",
            installed("git-server"),
            installed("git-server/bin/mcp-server-git"),
            [tool("status", "read_only = true"), tool("add", ""), tool("commit", "")].concat()
        ));
        let mut agent = writ.mcp();
        agent.start("j").ok();
        agent.step("j", "git.git_status", json!({})).ok().says("On branch");
        agent.step("j", "file.write", json!({ "path": "a", "content": format!("round {round}\n") })).ok();
        let status = agent.step("j", "git.git_status", json!({})).says("modified:   a");
        assert!(!status.text("output").contains(".env"), "{status}");
        agent.step("j", "git.git_reset", json!({})).refused("unknown_step");
        agent.step("j", "git.git_add", json!({ "files": ["a"] })).ok();
        agent.step("j", "git.git_commit", json!({ "message": format!("round {round}") })).ok();
        let log = writ.sh(
            &writ.workspace,
            "git fsck 2>&1 && git status --short a .env && git show --format=%s --name-only",
        );
        assert!(log.stdout.ends_with(&format!("round {round}\n\na\n")), "{}", log.stdout);
    }
}

/// The everything server at a port of this thread's own network.
struct Everything(Child);

impl Everything {
    const PORT: u16 = 3001;

    fn start() -> Self {
        let mut command = Command::new(installed("node/bin/node"));
        command.arg(installed("servers/node_modules/.bin/mcp-server-everything")).arg("streamableHttp");
        let server = Self(command.env_clear().stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("the server listens", || TcpStream::connect(("127.0.0.1", Self::PORT)).is_ok());
        server
    }
}

impl Drop for Everything {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// That server has no notion of a token, so this stands before it. writ opens a connection for each request.
fn admit(client: &TcpStream) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(client), String::new());
    while reader.read_line(&mut head)? > 2 {}
    if !head.to_lowercase().contains(&format!("authorization: bearer {TOKEN}\r\n")) {
        return { client }.write_all(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n");
    }
    let server = &TcpStream::connect(("127.0.0.1", Everything::PORT))?;
    { server }.write_all(head.as_bytes())?;
    std::thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut reader, &mut { server }).and_then(|_| server.shutdown(Shutdown::Both)));
        let _ = io::copy(&mut { server }, &mut { client });
        client.shutdown(Shutdown::Both)
    })
}

fn everything_over_http_with_a_token() {
    keep_to_loopback();
    let (mut server, writ, gate) =
        (Everything::start(), Writ::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", gate.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in gate.incoming().flatten() {
            std::thread::spawn(move || admit(&client));
        }
    });
    let set =
        |value| writ.writ_as(writ.operator, &["secret", "set", "token", "--for", &url]).run_with(value).ok();
    let job = format!(
        "id = 'j'\n[services.all]\nurl = '{url}'\nsecret = 'token'\nheader = 'Authorization: Bearer {{secret}}'\n\
         [mcp.all]\nservice = 'all'\npath = '/mcp'\ntools.echo.read_only = true\ntools.get-tiny-image.read_only = true\n\
         tools.get-structured-content.read_only = true\ntools.trigger-long-running-operation = {{}}\n\
         tools.get-sum.params.a = {{ type = 'integer', max = 10 }}"
    );
    set("another-token");
    writ.authorize(writ.operator, &writ.workspace.job_file(&job), false).fails("HTTP 401");
    set(TOKEN);
    writ.grant(&job);

    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent.step("j", "all.get-sum", json!({ "a": 2, "b": 3 })).ok().says("is 5");
    agent.step("j", "all.get-sum", json!({ "a": 11, "b": 3 })).refused("invalid_params");
    agent.step("j", "all.get-env", json!({})).refused("unknown_step");
    agent.step("j", "all.echo", json!({ "message": TOKEN })).has("output", "Echo: [secret]");
    let weather = agent.step("j", "all.get-structured-content", json!({ "location": "Chicago" })).ok();
    assert!(weather["structured"]["temperature"].is_number(), "{weather}");
    let image = json!({ "name": "work_step", "arguments": { "job": "j", "step": "all.get-tiny-image" } });
    let content = agent.request("tools/call", image)["result"]["content"].take();
    assert!(content[1]["data"].as_str().is_some_and(|data| data.starts_with("iVBORw0KGgo")), "{content}");
    assert_eq!(writ.receipts()[0]["ran"]["network"][0]["to"], "service:all");

    // A server that has forgotten the session gets a new one.
    drop(server);
    server = Everything::start();
    agent.step("j", "all.get-sum", json!({ "a": 1, "b": 1 })).ok().says("is 2");

    let long = json!({ "duration": 600, "steps": 600 });
    let call = json!({ "job": "j", "step": "all.trigger-long-running-operation", "params": long, "wait": 3 });
    agent.call("work_step", call).has("outcome", "running");
    drop(server);
    agent.call("work_status", json!({ "job": "j", "wait": 110 })).has("state", "reconciliation_required");
    agent.step("j", "all.echo", json!({ "message": "a" })).has("outcome", "failed").says("connection");
}
