//! `writ mcp` and `writ call`.

use crate::project::{self, JOB, SLOW, catalog, named, names};
use rustix::process::Signal;
use std::process::Stdio;
use writ_testkit::process::Process;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        tools_are_listed_with_no_broker_and_calls_say_that_it_is_down,
        a_narrow_mode_lists_less_and_an_unknown_one_does_not_start,
        soft_errors_never_set_is_error,
        nulls_and_a_hosts_own_argument_are_accepted_but_a_misspelt_one_is_not,
        one_front_end_outlives_a_broker_restart,
        a_call_lost_with_the_broker_is_not_said_to_have_failed,
        a_long_call_holds_up_neither_ping_nor_other_calls,
        a_cancelled_call_stops_its_step,
        an_interrupt_in_hermes_leaves_an_outside_effect_to_finish,
        a_cancellation_holds_when_the_front_end_is_killed_right_after,
        cancelling_a_call_that_waits_leaves_the_running_step_alone,
        the_end_of_input_ends_the_front_end_but_not_the_step,
        a_hosts_call_id_is_kept_in_the_receipt,
        a_request_with_a_long_id_is_refused_under_that_id,
        oversized_and_malformed_lines_do_not_end_the_connection,
        call_takes_json_as_an_argument_or_on_its_input,
        interrupting_call_stops_its_step,
    ]
}

/// A front end, its call of the slow step, and that step's process.
fn in_a_slow_step(writ: &Writ) -> (Mcp, u64, Process) {
    let mut agent = writ.mcp();
    agent.start(JOB).ok();
    let call = agent.send("work_step", project::slow());
    (agent, call, writ.worker(SLOW))
}

fn listed(agent: &mut Mcp) -> Vec<Value> {
    agent.request("tools/list", json!({}))["result"]["tools"].as_array().unwrap().clone()
}

fn tools_are_listed_with_no_broker_and_calls_say_that_it_is_down() {
    let writ = Setup::default().stopped();
    let mut agent = writ.mcp();
    let (listed, catalog) = (listed(&mut agent), catalog(&writ));
    assert_eq!(names(&listed), names(&catalog));
    assert!(listed.iter().zip(&catalog).all(|(mcp, ours)| mcp["inputSchema"] == ours["schema"]));
    assert!(agent.start(JOB).refused("broker_unavailable").says("writ up").is_error);
}

fn a_narrow_mode_lists_less_and_an_unknown_one_does_not_start() {
    let writ = project::granted();
    let mut observer = writ.mcp_as(writ.agent, &["--mode", "observer"]);
    let tools = listed(&mut observer);
    assert!(names(&tools).contains(&"work_status") && !names(&tools).contains(&"work_start"));
    observer.start(JOB).refused("not_permitted");
    assert_eq!(writ.run_as(writ.agent, &["mcp", "--mode", "admin"]).says("observer").code, Some(2));
}

fn soft_errors_never_set_is_error() {
    let writ = Writ::start();
    assert!(writ.mcp().start(JOB).refused("unknown_job").is_error);
    assert!(!writ.mcp_as(writ.agent, &["--soft-errors"]).start(JOB).refused("unknown_job").is_error);
}

fn nulls_and_a_hosts_own_argument_are_accepted_but_a_misspelt_one_is_not() {
    let writ = project::granted();
    let mut agent = writ.mcp_as(writ.agent, &["--compat", "openfunction"]);
    let added = json!({ "wait_for_previous": true, "toolCallId": "call_1", "task_progress": "- [ ] List" });
    for nothing in [Value::Null, json!(""), json!("{}"), json!([]), added] {
        agent.call("work_list", nothing).ok();
    }
    agent.call("work_start", Value::Null).refused("invalid_params").says("`job` is missing");
    agent.call("work_start", json!(named().to_string())).ok();
    agent.call("of_work_status", Value::Null).ok();
    agent.call("of_work_status", json!({ "workItemId": null, "wait_for_previous": false })).ok();
    let mut list = project::step("file.list", json!({ "glob": null }));
    (list["key"], list["wait_for_previous"]) = (Value::Null, json!(true));
    agent.call("work_step", list).ok();
    writ.run_as(writ.agent, &["call", "work_list", r#"{"wait_for_previous": true}"#]).ok();

    for (method, params) in [
        ("tools/call", json!({ "name": "work_list", "_meta": null })),
        ("tools/list", json!({ "cursor": null })),
        ("tools/list", Value::Null),
        ("ping", Value::Null),
        ("ping", json!([])),
    ] {
        let answer = agent.request(method, params);
        assert!(answer["result"].is_object(), "{method}: {answer}");
    }
    for tool in ["work_list", "of_work_status"] {
        agent.call(tool, json!({ "wait_for_previuos": true })).refused("invalid_params").says("previuos");
    }
}

fn one_front_end_outlives_a_broker_restart() {
    let writ = project::granted();
    let mut agent = writ.mcp();
    agent.call("work_list", json!({})).ok();
    writ.restart();
    agent.start(JOB).ok();
    writ.stop();
    agent.call("work_step", project::fix()).refused("broker_unavailable");
    writ.restart();
    agent.status(JOB).ok();
}

fn a_call_lost_with_the_broker_is_not_said_to_have_failed() {
    let writ = project::granted();
    let (mut agent, call, _) = in_a_slow_step(&writ);
    writ.crash();
    agent.read(call).has("code", "broker_unavailable").has("ran", "unknown").says("Verify before retrying");
}

fn a_long_call_holds_up_neither_ping_nor_other_calls() {
    let writ = project::granted();
    let (mut agent, call, _) = in_a_slow_step(&writ);
    assert_eq!(agent.request("ping", json!({}))["result"], json!({}));
    agent.status(JOB).ok();
    assert!(!agent.is_answered(call));
    agent.call("work_cancel", named()).ok();
    agent.read(call).has("outcome", "failed");
}

fn a_cancelled_call_stops_its_step() {
    let writ = project::granted();
    let (mut agent, call, step) = in_a_slow_step(&writ);
    agent.notify("notifications/cancelled", json!({ "requestId": call }));
    eventually("the step is stopped", || !step.is_alive() && !writ.receipts().is_empty());
    agent.call("work_step", project::fix()).ok();
}

fn an_interrupt_in_hermes_leaves_an_outside_effect_to_finish() {
    for (detaches, outcome) in [(true, "succeeded"), (false, "unknown")] {
        let writ = Writ::start();
        let effects = writ.effects();
        writ.grant(&(project::job(&writ, &effects.tools()) + &effects.step("send")));
        let config = writ.json(&["hermes-config"]);
        let flags =
            config["mcp_servers"]["writ"]["args"].as_array().unwrap()[1..].iter().filter_map(Value::as_str);
        let flags: Vec<_> = flags.filter(|flag| detaches || *flag != "--detach-on-cancel").collect();
        let mut agent = writ.mcp_as(writ.agent, &flags);
        agent.start(JOB).ok();

        effects.withhold_answers();
        let call = agent.send_step(JOB, "send", json!({ "word": "once" }));
        eventually("the effect happens", || effects.count("once") == 1);
        agent.notify("notifications/cancelled", json!({ "requestId": call }));
        agent.call("work_status", json!({ "job": JOB, "wait": 1 })).ok();
        if detaches {
            effects.answer();
        }
        assert_eq!(eventually_some("the step ends", || writ.receipts().pop())["outcome"], outcome);
        if detaches {
            agent.step(JOB, "send", json!({ "word": "once" })).has("replayed", true);
            let slow = agent.send("work_step", project::slow());
            let step = writ.worker(project::SLOW);
            agent.notify("notifications/cancelled", json!({ "requestId": slow }));
            agent.call("work_cancel", named()).has("cancelled", true);
            assert!(!step.is_alive());
        }
    }
}

fn a_cancellation_holds_when_the_front_end_is_killed_right_after() {
    let writ = project::granted();
    let (mut agent, call, step) = in_a_slow_step(&writ);
    // So the broker finds the word and the end of the connection waiting together.
    writ.broker().signal(Signal::STOP);
    agent.notify("notifications/cancelled", json!({ "requestId": call }));
    (0..3).for_each(|_| drop(agent.request("ping", json!({}))));
    drop(agent);
    writ.broker().signal(Signal::CONT);
    eventually("the step is stopped", || !step.is_alive());
}

fn cancelling_a_call_that_waits_leaves_the_running_step_alone() {
    let writ = project::granted();
    let (mut agent, running, step) = in_a_slow_step(&writ);
    let waiting = agent.send("work_step", project::fix());
    agent.status(JOB).ok();
    agent.notify("notifications/cancelled", json!({ "requestId": waiting }));
    eventually("the call has left the queue", || {
        writ.events().iter().any(|it| it["data"]["code"] == "cancelled")
    });
    assert!(step.is_alive() && writ.receipts().is_empty());

    agent.call("work_cancel", json!({ "job": JOB })).has("cancelled", true);
    agent.read(running).has("outcome", "failed");
    agent.call("work_step", project::fix()).has("replayed", false);
}

fn the_end_of_input_ends_the_front_end_but_not_the_step() {
    let writ = project::granted();
    writ.mcp().start(JOB).ok();
    writ.run_as(writ.agent, &["mcp"]).ok();
    let client = json!({ "name": "test", "version": "0" });
    let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
    let call = json!({ "name": "work_step", "arguments": project::slow() });
    let lines = [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call }),
    ];
    writ.writ_as(writ.agent, &["mcp"]).run_with(format!("{}\n{}\n", lines[0], lines[1])).ok();
    assert!(writ.worker(SLOW).is_alive());
    assert!(writ.mcp().status(JOB).ok()["running"].is_object());
}

fn a_hosts_call_id_is_kept_in_the_receipt() {
    let writ = project::granted();
    let mut agent = writ.mcp();
    agent.start(JOB).ok();
    let meta = json!({ "writ/callId": "host-7" });
    agent.request("tools/call", json!({ "name": "work_step", "arguments": project::fix(), "_meta": meta }));
    assert_eq!(writ.receipts().last().unwrap()["call_id"], "host-7");
}

fn a_request_with_a_long_id_is_refused_under_that_id() {
    let writ = Setup::default().stopped();
    let ping = |length: usize| json!({ "jsonrpc": "2.0", "id": "i".repeat(length), "method": "ping" });
    let client = json!({ "name": "test", "version": "0" });
    let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
    let hello = json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello });
    let said = |length| writ.writ_as(writ.agent, &["mcp"]).run_with(format!("{hello}\n{}\n", ping(length)));
    said(200).says(&format!(r#"{}","result":{{}}"#, "i".repeat(200)));
    said(201).says(&format!(r#"{}","error""#, "i".repeat(201))).says("at most 200 bytes");
}

fn oversized_and_malformed_lines_do_not_end_the_connection() {
    let writ = project::granted();
    let mut agent = writ.mcp();
    let mut write = |content: Value| {
        let arguments = project::step("file.write", json!({ "content": content }));
        agent.request("tools/call", json!({ "name": "work_step", "arguments": arguments }))["error"].take()
    };
    assert!(write(json!("x".repeat(writ_ipc::wire::MAX_FRAME))).is_object());
    assert!(write(json!(vec![0; 600_000]))["message"].as_str().unwrap().contains("JSON values"));
    assert!(agent.request("tools/call", json!({ "name": 7 }))["error"].is_object());
    agent.call("work_lsit", json!({})).refused("unknown_tool").says("work_list");
    agent.start(JOB).ok();
}

fn call_takes_json_as_an_argument_or_on_its_input() {
    let writ = project::granted();
    let call =
        |args: &[&str], input: &str| writ.writ_as(writ.agent, &[&["call"], args].concat()).run_with(input);
    assert_eq!(call(&["work_list"], "").ok().json()["jobs"][0]["job"], JOB);
    assert_eq!(call(&["work_start", &named().to_string()], "").ok().json()["state"], "running");
    call(&["work_step", "--call-id", "c-1"], &project::fix().to_string()).ok();
    assert_eq!(writ.receipts().last().unwrap()["call_id"], "c-1");
    assert_eq!(
        call(&["work_step", "-"], &project::cheat().to_string()).fails("").json()["code"],
        "path_denied"
    );
    assert_eq!(call(&["work_start", "{job: fix}"], "").fails("column 2").json()["code"], "invalid_params");
}

fn interrupting_call_stops_its_step() {
    let writ = project::granted();
    writ.mcp().start(JOB).ok();
    let mut call = writ.writ_as(writ.agent, &["call", "work_step", &project::slow().to_string()]);
    let call = call.stdout(Stdio::piped()).spawn().unwrap();
    let step = writ.worker(SLOW);
    Process::find(call.id()).unwrap().signal(Signal::INT);
    let result: Value = serde_json::from_slice(&call.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(result["outcome"], "failed", "{result}");
    assert!(!step.is_alive());
}
