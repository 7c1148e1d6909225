//! A draft, its shell and its processes go on under an amended grant.

use crate::fixture::*;
use std::io::{Read, Write};
use std::net::TcpListener;
use writ_testkit::*;

const LASTING: &str = "86397";

pub fn tests() -> Vec<Test> {
    tests![
        what_was_discarded_lands_once_it_is_granted_and_processes_go_on,
        a_running_shell_gains_hosts_and_keeps_its_proxy,
        a_command_that_spans_an_amendment_keeps_its_changes,
        a_new_tool_starts_the_shell_anew_and_the_review_says_so,
    ]
}

#[track_caller]
fn grant(draft: &mut Draft, request: &Value) -> String {
    let asked = draft.agent.call("work_request", request.clone()).ok();
    let id = asked.text("request");
    let (review, shown) = (draft.writ.run(&["inbox", id]).ok().stdout, draft.writ.json(&["inbox", id]));
    draft.writ.run(&["approve", id, "--digest", shown["digest"].as_str().unwrap()]).ok();
    review
}

fn what_was_discarded_lands_once_it_is_granted_and_processes_go_on() {
    each_mode(|writ| {
        let mut draft = Draft::with(writ, "", "");
        draft.ok(&format!("echo new >src/new; echo kept >/tmp/kept; sleep {LASTING} &"));
        let process = draft.writ.worker(LASTING);
        let edited = draft.run("echo more >>README").has("discarded", json!(["README"]));
        assert!(!grant(&mut draft, &edited["request"]).contains("starts anew"));

        draft.run("cat /tmp/kept").ok().says("kept").has("changed", json!(["README"]));
        draft.agent.verify(JOB).has("passed", true);
        assert!(process.is_alive());
        draft.land();
        assert_eq!(
            [draft.writ.workspace.read("README"), draft.writ.workspace.read("src/new")],
            ["hello\nmore\n", "new\n"]
        );
    });
}

/// Gives the port of a server that answers each request with these words.
fn serve(words: &'static str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let _ = write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{words}", words.len());
        }
    });
    port
}

fn a_running_shell_gains_hosts_and_keeps_its_proxy() {
    needs::program("curl");
    each_mode(|writ| {
        let (mut draft, ports) = (Draft::with(writ, "", ""), [serve("plum"), serve("pear"), serve("fig")]);
        let [first, second, third] = ports.map(|port| format!("curl -fsS http://127.0.0.1:{port}/"));
        let more =
            |port| json!({ "job": JOB, "reason": "It is needed", "net": [format!("127.0.0.1:{port}")] });
        draft.run(&format!("sleep {LASTING} & {first}")).has("exit_code", 7);
        let process = draft.writ.worker(LASTING);

        grant(&mut draft, &more(ports[0]));
        assert_eq!(draft.ok(&first), "plum");
        let proxy = draft.ok("echo $http_proxy");
        let denied = draft.run(&second).has("ok", false);
        assert_eq!(denied["request"]["net"], more(ports[1])["net"]);

        grant(&mut draft, &denied["request"]);
        assert_eq!(draft.ok(&format!("{first}; {second}; echo $http_proxy")), format!("plumpear{proxy}"));
        draft.run(&third).has("ok", false);
        assert!(process.is_alive());
        draft.writ.run(&["grants", "revoke", JOB]).ok();
        eventually("the process has ended", || !process.is_alive());
    });
}

fn a_command_that_spans_an_amendment_keeps_its_changes() {
    let mut draft = Draft::new();
    let call = draft.send(&format!("echo >src/early; sleep {LASTING}; echo >late"));
    let sleeper = draft.writ.worker(LASTING);
    grant(&mut draft, &json!({ "job": JOB, "reason": "It is needed", "write": ["late"] }));
    sleeper.kill();
    draft.agent.read(call).ok().has("changed", json!(["late", "src/early"]));
    draft.land();
}

fn a_new_tool_starts_the_shell_anew_and_the_review_says_so() {
    let mut draft = Draft::new();
    let tools = draft.writ.new_workspace("tools");
    let read = format!("cat src/new {}", tools.write("data", "seen\n").path("data").display());
    draft.run(&format!("echo new >src/new; sleep {LASTING} & {read}")).has("exit_code", 1);
    let process = draft.writ.worker(LASTING);
    let review = grant(&mut draft, &json!({ "job": JOB, "reason": "It is needed", "tools": [tools.root] }));
    assert!(review.contains("starts anew"), "{review}");
    eventually("the process has ended", || !process.is_alive());
    draft.run(&read).ok().has("output", "new\nseen\n").says("new shell");
}
