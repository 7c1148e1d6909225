//! Never sent is failed, sent with no whole reply is unknown, and nothing is sent twice by accident.

use crate::server::{ClosedPort, Handler, Out, Request, Server, hello, reply};
use crate::steps::*;
use std::io;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_request_that_was_never_sent_has_failed_and_may_run_again,
        a_request_with_no_whole_reply_is_unknown_and_is_not_sent_again,
        a_request_that_is_cancelled_or_revoked_in_flight_is_unknown,
        a_killed_egress_process_leaves_a_sent_request_unknown,
        a_resend_is_replayed_even_after_a_restart,
        a_request_found_not_applied_goes_again_under_the_same_idempotency_key,
        a_command_that_times_out_is_unknown_only_if_it_connected,
    ]
}

fn post(url: &str, keys: &str) -> String {
    format!(
        "services.api = {{ url = '{url}', allow = ['POST /', 'GET /seen'] }}
        [steps.post]\nhttp = {{ service = 'api', method = 'POST', json.text = '{{text}}' }}
        params.text = {{ type = 'string', default = 'hi' }}\n{keys}"
    )
}

fn posting(handler: impl Handler) -> (Writ, Server, Mcp) {
    let (writ, server) = (Writ::start(), Server::start(handler));
    let agent = begin(&writ, &post(&server.url, ""));
    (writ, server, agent)
}

/// Never finishes its reply, and ends when the client goes.
pub fn stall(_: &Request, out: Out) -> io::Result<()> {
    out.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")?;
    loop {
        out.write_all(b".")?;
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}

fn a_request_that_was_never_sent_has_failed_and_may_run_again() {
    let (writ, port) = (Writ::start(), ClosedPort::new());
    let mut agent = begin(&writ, &post(&format!("http://{}", port.at), ""));
    agent.run("post").has("outcome", "failed").says("Connection refused");
    assert_eq!(last_run(&writ)["left"], false);

    let server = port.open();
    agent.run("post").ok().has("replayed", false);
    assert_eq!(server.join().unwrap().body, br#"{"text":"hi"}"#);
}

fn a_request_with_no_whole_reply_is_unknown_and_is_not_sent_again() {
    let cut_chunks = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n";
    for sent in ["", "HTTP/1.1 200 OK\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nok", cut_chunks] {
        let (_writ, server, mut agent) = posting(move |_: &Request, out: Out| out.write_all(sent.as_bytes()));
        agent.run("post").has("outcome", "unknown").says("no complete reply");
        assert_eq!(agent.run("post")["ok"], false);
        agent.step("j", "post", json!({ "text": "other" })).refused("reconciliation_required");
        agent.reconcile("j").has("state", "reconciliation_required");
        assert_eq!((server.connections(), server.requests().len()), (1, 1));
    }
}

fn a_request_that_is_cancelled_or_revoked_in_flight_is_unknown() {
    for revoke in [false, true] {
        let (writ, server, mut agent) = posting(stall);
        let call = agent.send_step("j", "post", json!({}));
        eventually("the request arrives", || server.requests().len() == 1);
        match revoke {
            true => drop(writ.run(&["grants", "revoke", "j"]).ok()),
            false => drop(agent.call("work_cancel", json!({ "job": "j" }))),
        }
        agent.read(call).has("outcome", "unknown");
        assert!(last_run(&writ)["network"][0]["sent"].as_u64() > Some(0));
        assert_eq!((server.connections(), egress(&writ).is_some()), (1, false));
    }
}

fn a_killed_egress_process_leaves_a_sent_request_unknown() {
    let (writ, server, mut agent) = posting(stall);
    let call = agent.send_step("j", "post", json!({}));
    eventually("the request arrives", || server.requests().len() == 1);
    writ.kill(egress(&writ).unwrap());
    agent.read(call).has("outcome", "unknown");
    assert_eq!(server.connections(), 1);
}

fn a_resend_is_replayed_even_after_a_restart() {
    let (writ, server, mut agent) = posting(hello);
    agent.run("post").ok().has("replayed", false);
    agent.run("post").ok().has("replayed", true).has("output", "hello from outside");
    writ.restart();
    let mut agent = writ.mcp();
    agent.reconcile("j").has("state", "running");
    agent.run("post").ok().has("replayed", true);
    assert_eq!(server.requests().len(), 1);

    agent
        .call("work_step", json!({ "job": "j", "step": "post", "key": "once more" }))
        .ok()
        .has("replayed", false);
    let keys: Vec<_> = server.requests().iter().map(|it| it.header("idempotency-key").to_owned()).collect();
    assert!(keys.len() == 2 && !keys[0].is_empty() && keys[0] != keys[1], "{keys:?}");
}

fn a_request_found_not_applied_goes_again_under_the_same_idempotency_key() {
    needs::program("curl");
    let asked = std::sync::atomic::AtomicBool::new(false);
    let server = Server::start(move |request: &Request, out: Out| {
        match asked.fetch_or(request.method == "GET", std::sync::atomic::Ordering::SeqCst) {
            false if request.method == "POST" => Ok(()),
            _ => reply(out, 200, "", "no"),
        }
    });
    let readback =
        "readback = ['sh', '-c', 'curl -fsS $0/seen?$WRIT_IDEMPOTENCY_KEY | grep yes', '{service:api}']";
    let writ = Writ::start();
    let mut agent = begin(&writ, &post(&server.url, readback));
    agent.run("post").has("outcome", "unknown");
    agent.reconcile("j").has("state", "running");
    agent.run("post").ok().has("replayed", false);

    let [first, read_back, second] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    let key = first.header("idempotency-key");
    assert_eq!((&read_back.target, second.header("idempotency-key")), (&format!("/seen?{key}"), key));
}

fn a_command_that_times_out_is_unknown_only_if_it_connected() {
    needs::program("curl");
    let (writ, granted, other) = (Writ::start(), Server::start(hello), Server::start(hello));
    let step =
        "[steps.get]\nrun = ['sh', '-c', 'curl -s $0; exec sleep 600', '{url}']\nparams.url.type = 'string'";
    let mut agent = begin(&writ, &format!("{step}\ntimeout = '5s'\nnet = ['{}']", granted.at));
    agent.step("j", "get", json!({ "url": other.url })).has("outcome", "failed").says("allow_with");
    agent.step("j", "get", json!({ "url": granted.url })).has("outcome", "unknown");
    assert_eq!((granted.connections(), other.connections()), (1, 0));
}
