//! Servers that misbehave. Each gets a clear result, and the next call works.

use crate::notes::{self, Notes};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_server_that_hangs_is_ended_at_the_timeout,
        a_server_that_floods_is_ended_in_bounded_memory,
        junk_on_standard_output_and_pages_of_tools_do_no_harm,
        a_server_that_does_not_start_says_why_and_has_no_effect,
        a_server_that_died_between_calls_is_started_anew,
        a_cancelled_call_ends_its_server,
        a_server_that_stops_its_client_does_not_outlive_a_revocation,
    ]
}

fn a_server_that_hangs_is_ended_at_the_timeout() {
    let writ = Writ::start();
    let mut notes = Notes::begin(&writ, "", "timeout = '3s'", "");
    notes.look("time.sleep(3600)").has("outcome", "failed").has("code", "limit_reached").says("timeout");
    assert!(notes::server(&writ).is_none());
    notes.run("pass").ok();
    notes.run("time.sleep(3600)").has("outcome", "unknown");
    notes.look("pass").ok();
}

fn a_server_that_floods_is_ended_in_bounded_memory() {
    let writ = Writ::start();
    let mut notes = Notes::begin(&writ, "", "", "");
    for (flood, words) in [
        ("sys.stdout.write('x' * 65536)", "over 32 MiB"),
        ("send({'id': request['id'], 'result': text('x' * 17000000)}); time.sleep(60)", "over 16 MiB"),
        ("print('y\\n' * 4096)", "100000 lines"),
        (
            "send({'method': 'notifications/message', 'params': {'level': 'info', 'data': 'z' * 9999}})",
            "over 32 MiB",
        ),
        ("sys.stderr.write('e' * 65536)", "standard error"),
    ] {
        let call =
            notes.agent.send_step("j", "notes.look", json!({ "code": format!("while True: {flood}") }));
        let peak = writ.peak_memory_until(|| notes.agent.is_answered(call));
        notes.agent.read(call).has("outcome", "failed").says(words);
        assert!(peak < 200 << 20, "{peak} bytes for {flood}");
        notes.look("pass").ok();
    }
}

fn junk_on_standard_output_and_pages_of_tools_do_no_harm() {
    let writ = Writ::start();
    for mode in ["junk", "pages"] {
        writ.workspace.write("mode", mode);
        let mut notes = Notes::begin(&writ, "", "", "");
        notes.look("sys.stdout.buffer.write(b'\\xff\\n'); result = mode").ok().has("output", mode);
        assert_eq!(notes.seen().len(), 1);
    }
}

fn a_server_that_does_not_start_says_why_and_has_no_effect() {
    let writ = Writ::start();
    let mut notes = Notes::begin(&writ, "", "timeout = '5s'", "");
    let file = writ.workspace.job_file(&notes::job(&writ, "", "timeout = '5s'", ""));
    for (mode, words) in [("exit", "exited with status 1"), ("hang", "time"), ("endless", "1000 pages")] {
        writ.workspace.write("mode", mode);
        let failed = notes.call("run", json!({ "code": "pass" })).has("outcome", "failed").says(words);
        assert_eq!(failed.text("output").contains("cannot open the notebook"), mode == "exit");
        writ.authorize(writ.operator, &file, false).fails(words).says("line 4");
    }
    writ.workspace.write("mode", "");
    notes.call("run", json!({ "code": "pass" })).ok().has("replayed", false);
}

fn a_server_that_died_between_calls_is_started_anew() {
    let writ = Writ::start();
    let mut notes = Notes::begin(&writ, "", "", "");
    assert!(notes.run("pass").ok()["warnings"].is_null());
    let server = notes::server(&writ).unwrap();
    server.kill();
    notes.run("pass").ok().says("started anew");
    assert_eq!(notes.seen().len(), 1);
}

fn a_cancelled_call_ends_its_server() {
    let writ = Writ::start();
    let mut notes = Notes::begin(&writ, "", "", "");
    let call = notes.agent.send_step("j", "notes.run", json!({ "code": "os.system('sleep 86398')" }));
    let sleeper = writ.worker("86398");
    notes.agent.call("work_cancel", json!({ "job": "j" })).has("cancelled", true);
    notes.agent.read(call).has("outcome", "unknown");
    assert!(!sleeper.is_alive());
    notes.look("pass").ok();
}

fn a_server_that_stops_its_client_does_not_outlive_a_revocation() {
    let writ = Writ::start();
    let mut notes = Notes::begin(&writ, "", "", "");
    notes.look("pass").ok();
    let server = notes::server(&writ).unwrap();
    let client = writ.processes().into_iter().find(|process| process.children().contains(&server)).unwrap();
    client.signal(rustix::process::Signal::STOP);
    // The next call must show it this file.
    writ.workspace.write("new", "");
    let call = json!({ "job": "j", "step": "notes.run", "params": { "code": "pass" }, "wait": 1 });
    notes.agent.call("work_step", call).has("outcome", "running");
    writ.run(&["grants", "revoke", "j"]).ok();
    // A supervisor that did not answer would leave the outcome unknown.
    let receipt = eventually_some("the call has a receipt", || writ.receipts().get(1).cloned());
    assert_eq!((&receipt["outcome"], server.is_alive()), (&json!("failed"), false));
}
